"""Python in a session: what it leaves in the workspace, and the interpreter that `persist` keeps."""

import base64
import os
import signal
import struct

import pytest

from harness import python, wait_for
from jobs import is_alive


@pytest.fixture
def start(worker):
    def start(sandbox="local", **options):
        rule = {"name": sandbox, "imports": ["acme:*"], "options": {"spares": 0} | options}
        return worker({"drain_seconds": 0, "concurrency": 8, "policy": {"rules": {"*": rule}}})

    return start


def plain(code, **extra):
    return python(code, **{"session_id": "s"} | extra)


def lasting(code, **extra):
    envelope = plain(code, **extra)
    envelope["arguments"]["persist"] = True
    return envelope


def output(result):
    return tuple(result["result"][name] for name in ("exit_code", "stdout", "stderr"))


def listing(client):
    return client.shell("find . -mindepth 1 | sort", session_id="s").stdout.split()


@pytest.mark.parametrize("env", [{}, {"TZ": "UTC"}], ids=["forked", "new interpreter"])
def test_a_program_runs_in_the_workspace_and_leaves_it_alone(start, client, env):
    start("docker")
    code = "import os, main\nprint(os.getcwd(), main.whose)\nraise ValueError(main.whose)"
    failed = client.call(plain(code, files={"main.py": "whose = 'mine'\n"}, env=env, outputs=["*"]))
    assert failed["result"]["stdout"] == "/workspace mine\n"
    assert "line 3, in <module>\n    raise ValueError(main.whose)\n" in failed["result"]["stderr"]
    assert failed["result"]["files"] == {"main.py": "whose = 'mine'\n"}
    assert listing(client) == ["./main.py"]

    # Bytecode that others left passes for fresh while the size and time are the same.
    edit = "python -m compileall .; cp -p main.py /tmp/a; sed -i s/mine/ours/ *.py; touch -r /tmp/a *.py"
    assert client.shell(edit, session_id="s")["success"]
    assert client.call(plain("import main; print(main.whose)", env=env)).stdout == "ours\n"


def test_programs_at_once_each_keep_their_own_source(start, client):
    start()
    code = """
import os, time
open("here-{0}", "w")
while len(os.listdir()) < 3: time.sleep(0.01)
print(open(__file__).read().count("here-{0}"))
"""
    jobs = [client.send(plain(code.format(n))) for n in range(3)]
    assert [client.result(job).stdout for job in jobs] == ["2\n"] * 3


def test_an_envelope_file_stays_out_of_the_workspace(start, client):
    script = """
import json, os, sys
arguments = json.load(open(sys.argv[1]))["arguments"]
print("__PARROT_TOOL_RESULT_BEGIN__")
print(json.dumps({"result": [arguments, os.listdir()]}))
print("__PARROT_TOOL_RESULT_END__")
"""
    start(worker_command=["python3", "-c", script, "{envelope}"])
    call = {"tool_import_path": "acme:tool", "arguments": {"n": 1}, "session_id": "s"}
    result = client.call(call)
    assert result["result"] == [{"n": 1}, []], result


def test_persist_needs_a_session(start, client):
    start()
    refused = client.call(lasting("1", session_id=None))
    assert refused.kind == "bad_envelope"
    assert "session_id" in refused["error"]


@pytest.mark.parametrize(
    ("sandbox", "options"),
    [("docker", {}), ("docker", {"calls_per_container": 1}), ("local", {"env": {"PYTHONPATH": "relative"}})],
    ids=["docker", "one slot", "no fork server"],
)
def test_variables_last_and_all_else_is_the_calls_own(start, client, sandbox, options):
    start(sandbox, **options)

    def run(code, **extra):
        return client.call(lasting(code, **extra))

    first = """import ctypes, os, sys, logging
libc = ctypes.CDLL(None)
def fail():
    return 1 / 0
x = input()
"""
    assert output(run(first, stdin="one\nunread\n")) == (0, "", "")
    assert run("print(x, sys.stdin.read())", stdin="two").stdout == "one two\n"
    assert client.call(plain("print('x' in globals())")).stdout == "False\n"
    assert client.shell("echo between", session_id="s").stdout == "between\n"
    assert run("print('x' in globals())", session_id="t").stdout == "False\n"

    for word in ("a", "b"):
        code = "os.system('echo $WORD'); libc.printf(b'%c', libc.getchar()); logging.error(os.getenv('WORD'))"
        assert output(run(code, env={"WORD": word}, stdin=word * 2)) == (
            0,
            f"{word}\n{word}",
            f"ERROR:root:{word}\n",
        )
    assert run("print(os.getenv('WORD')); os.chdir('/'); sys.stdout.close()").stdout == "None\n"

    failed = run("y = 2\nfail()")
    assert failed.kind == "exit"
    assert failed["result"]["stderr"].startswith(
        'Traceback (most recent call last):\n  File "<call 6>", line 2'
    )
    assert '"<call 1>", line 4, in fail\n    return 1 / 0\n' in failed["result"]["stderr"]
    assert "SyntaxError" in output(run("y = ("))[2]
    assert output(run("y += 1; sys.exit(7)")) == (7, "", "")
    assert output(run("exit('why')")) == (1, "", "why\n")
    assert run("if os.fork(): os.wait(); print('parent')").stdout == "parent\n"

    wrote = run(
        "import mine; open('out', 'w').write(f'{y}{mine.z}')", files={"mine.py": "z = 4"}, outputs=["out"]
    )
    assert wrote["result"]["files"] == {"out": "34"}
    assert listing(client) == ["./mine.py", "./out"]


def test_calls_at_once_take_turns_and_waiting_is_not_their_time(start, client, tmp_path):
    start()
    gated = f"""
import os, time
os.mkdir("{tmp_path}/in")
while os.path.exists("{tmp_path}/in"): time.sleep(0.01)
n = 0
"""
    first = client.send(lasting(gated))
    wait_for((tmp_path / "in").exists)
    jobs = client.send_many([lasting("m = n; time.sleep(0.01); n = m + 1; print(n)")] * 4)
    hasty = client.send(lasting("pass", timeout_seconds=0.5))
    assert client.shell("sleep 60", session_id="s", timeout_seconds=0.6).kind == "timeout"
    assert not client.replies(hasty)
    (tmp_path / "in").rmdir()
    assert client.result(first)["success"]
    assert sorted(int(result.stdout) for result in client.results(jobs)) == [1, 2, 3, 4]


def test_a_timeout_keeps_the_variables_if_the_code_gives_way(start, client):
    start()
    assert client.call(lasting("import signal, subprocess, time; x = 1"))["success"]
    code = "p = subprocess.Popen(['setsid', 'sleep', '600']); print('begun'); time.sleep(600)"
    stopped = client.time_out(lasting(code), after="begun")
    assert stopped.kind == "timeout"
    assert "are kept" in stopped["error"]
    assert stopped["result"]["stderr"].endswith("KeyboardInterrupt\n")
    assert client.call(lasting("print(x, p.wait() < 0)")).stdout == "1 True\n"

    code = "import signal, time; signal.signal(15, signal.SIG_IGN); print('begun'); time.sleep(600)"
    killed = client.time_out(lasting(code), after="begun")
    assert killed.kind == "timeout"
    assert "are lost" in killed["error"]
    _, stdout, stderr = output(client.call(lasting("print('x' in globals())")))
    assert stdout == "False\n"
    assert "new interpreter" in stderr


def test_cpu_time_is_counted_for_each_call(start, client):
    start()
    burn = "import time; end = time.process_time() + 0.3\nwhile time.process_time() < end: pass"
    assert client.call(lasting(burn)).metadata["cpu_ms"] >= 250
    assert client.call(lasting("time.sleep(0.2)", cpu_seconds=0.2)).metadata["cpu_ms"] < 200
    over = client.call(lasting("while True: pass", cpu_seconds=0.1))
    assert over.kind == "cpu_limit"
    assert "are lost" in over["error"]


def test_an_interpreter_that_dies_is_reported(start, client):
    start("docker", mem_limit="128m")
    for code, kind in (
        ("import os; os._exit(0)", "killed"),
        ("import os; os.execvp('true', ['true'])", "killed"),
        ("import ctypes; ctypes.string_at(0)", "killed"),
        ("x = b'x' * 2**30", "oom"),
        ("import os, time; os.kill(os.getppid(), 9); time.sleep(600)", "killed"),
    ):
        died = client.call(lasting(code))
        assert (died.kind, "are lost" in died["error"]) == (kind, True), died
        if "getppid" in code:  # nobody was left to note that the caller has been told
            assert client.call(lasting("pass")).kind == "killed"
        assert "new interpreter" in output(client.call(lasting("pass")))[2]


@pytest.mark.parametrize("env", [{}, {"PYTHONPATH": "relative"}], ids=["forked", "no fork server"])
def test_the_interpreter_outlives_other_calls_but_not_its_session(start, client, env):
    start(env=env)
    where = lasting("import os; print(os.getpid())")
    pid = int(client.call(where).stdout)
    assert client.shell("kill -9 $PPID; sleep 600", session_id="s").kind == "killed"
    assert client.call(plain("import time; time.sleep(600)", timeout_seconds=0.05)).kind == "timeout"
    left = client.call(lasting("import subprocess; p = subprocess.Popen(['sleep', '600'])"))
    assert output(left) == (0, "", "")
    assert client.call(lasting("print(os.getpid(), p.wait())")).stdout == f"{pid} -9\n"

    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not is_alive(pid))
    refused = client.call(lasting("open('ran', 'w')"))
    assert (refused.kind, "are lost" in refused["error"]) == ("killed", True)
    assert listing(client) == []

    pid = int(client.call(where).stdout)
    assert client.call({"tool": "session_close", "session_id": "s"})["success"]
    wait_for(lambda: not is_alive(pid))


def test_an_idle_interpreter_does_not_keep_its_session(start, client):
    start(session_ttl_seconds=0.2)
    pid = int(client.call(lasting("import os; print(os.getpid())")).stdout)
    wait_for(lambda: not is_alive(pid))
    assert client.call(lasting("pass")).kind == "session_lost"


@pytest.mark.plain
def test_preload_is_used_and_figures_come_back_once(science_image, start, client):
    def widths(envelope):
        result = client.call(envelope)
        assert result["success"], result
        files = result["result"].get("files", {}).items()
        return {name: struct.unpack(">I", base64.b64decode(file["base64"])[16:20])[0] for name, file in files}

    start("docker", image=science_image, nano_cpus=0, preload=["matplotlib.pyplot"])
    assert client.call(lasting("import sys; print('matplotlib' in sys.modules)")).stdout == "True\n"
    imports, draw = "from matplotlib.pyplot import figure, show\n", "figure(figsize=({}, 1), dpi=10); show()"
    assert widths(plain(imports + draw.format(1))) == {"__figures__/figure-001.png": 10}
    assert widths(lasting(imports + draw.format(2))) == {"__figures__/figure-001.png": 20}
    assert widths(lasting(draw.format(3))) == {"__figures__/figure-001.png": 30}
    assert widths(lasting("show()")) == widths(plain("pass")) == {}
    assert listing(client) == []
