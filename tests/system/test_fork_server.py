"""The `python` tool, and the fork server behind it."""

import fcntl

import pytest

from harness import BUSYBOX_IMAGE, python, wait_for, with_growing_timeout

ONE_CONTAINER = {"spares": 0, "max_containers": 1}

# Forks of one server share its hash seed, and new interpreters do not.
SEED = "print(hash('seed'))"

FIND_SERVER = """
import os, resource, signal, time
def parent_of(pid):
    return int(open(f"/proc/{pid}/stat").read().rpartition(")")[2].split()[1])
zygote = os.getppid()
server = parent_of(zygote)
"""


@pytest.fixture(params=["clean", "warm"])
def options(request):
    """One slot, where the guest is its own keeper; and several, behind a router."""
    return ONE_CONTAINER | {"mode": request.param}


@pytest.fixture
def library(tmp_path):
    """Gives the options that put modules on the sandbox's path."""

    def make(modules):
        for name, text in modules.items():
            path = tmp_path / "lib" / f"{name}.py"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        return {"volumes": [f"{tmp_path}/lib:/lib/ours:ro"], "env": {"PYTHONPATH": "/lib/ours"}}

    return make


def test_a_program_gets_its_input_environment_and_files(worker, client, options):
    worker(options=options | {"env": {"RULE": "r"}})
    code = "import os, helper\nprint(input(), os.environ['RULE'], os.environ['CALL'], helper.X)\n"
    result = client.call(
        python(
            code + "open('out.txt', 'w').write('made')",
            stdin="in\n",
            env={"CALL": "c"},
            files={"helper.py": "X = 7"},
            outputs=["*.txt"],
        )
    )
    assert result["result"] == {
        "exit_code": 0,
        "stdout": "in r c 7\n",
        "stderr": "",
        "files": {"out.txt": "made"},
    }
    assert client.call(python("import os; print('CALL' in os.environ)")).stdout == "False\n"
    for arguments in [{}, {"code": "1", "cwd": "/"}, {"code": "1", "files": {"main.py": ""}}]:
        assert client.call({"tool": "python", "arguments": arguments}).kind == "bad_envelope"


def test_calls_share_a_server_unless_their_environment_needs_a_new_interpreter(worker, client, options):
    worker(options=options)
    seed = client.call(python(SEED)).stdout
    client.shell("sleep 100 & true")
    assert client.call(python(SEED, env={"OTHER": "1"})).stdout == seed
    assert client.call(python("assert False", env={"PYTHONOPTIMIZE": "1"})).stdout == ""
    assert client.call(python("import time; print(time.timezone)", env={"TZ": "XYZ-2"})).stdout == "-7200\n"
    assert client.call(python(SEED)).stdout == seed


def test_no_python_runs_until_a_call_needs_it(worker, client, options):
    worker(options=options)
    assert "python" not in client.shell("ps -eo comm").stdout
    client.call(python("pass"))
    assert "python" in client.shell("ps -eo comm").stdout


@pytest.mark.parametrize(
    "executor", [{"name": "local"}, {"name": "docker", "options": {"mode": "ephemeral"}}]
)
def test_other_kinds_of_sandbox(worker, client, executor):
    worker({"policy": {"rules": {"*": executor}}})
    result = client.call(python("import sys; print(__name__, sys.argv); sys.exit(3)"))
    assert result["result"] == {"exit_code": 3, "stdout": "__main__ ['main.py']\n", "stderr": ""}


@pytest.mark.plain
def test_preloading_happens_once_and_is_not_the_calls_time(worker, client, options, library):
    slow = """
import time
from delay import SECONDS
time.sleep(SECONDS)
while time.process_time() < 0.4: pass
STAMP, seen = time.time(), []
"""
    worker(
        options=options | library({"slow": slow, "delay": "SECONDS = 0"}) | {"preload": ["slow", "random"]}
    )
    code = "import slow, random; print(slow.STAMP, slow.seen, random.random()); slow.seen.append(1)"
    call = python(code, cpu_seconds=0.3)
    first, second = (client.call(call).stdout.split() for _ in range(2))
    assert first[:2] == second[:2] == [first[0], "[]"] and first[2] != second[2]

    def call_that_waits_for_longer_than(seconds):
        library({"delay": f"SECONDS = {seconds}"})
        client.shell("for pid in $(ps -o pid= -C python3); do kill -9 $pid; done")
        return client.call(call | {"timeout_seconds": seconds})

    result = with_growing_timeout(call_that_waits_for_longer_than, lambda result: result.kind != "timeout")
    assert result.stdout.split()[0] != first[0]
    assert result.metadata["cpu_ms"] < 300


@pytest.mark.plain
def test_slots_share_one_import(worker, client, library):
    stamped = "import time\nSTAMP = time.time()"
    worker(options=ONE_CONTAINER | library({"stamped": stamped}) | {"mode": "warm", "preload": ["stamped"]})
    code = """
import glob, os, stamped, time
open(f"/tmp/here-{os.getpid()}", "w").close()
while len(glob.glob("/tmp/here-*")) < 4: time.sleep(0.01)
print(stamped.STAMP)
"""
    assert len({result.stdout for result in client.results(client.send_many([python(code)] * 4))}) == 1


@pytest.mark.plain
def test_an_uploaded_module_wins_over_a_preloaded_one(worker, client):
    worker(options=ONE_CONTAINER | {"preload": ["random"]})
    call = python(
        "import os, random; print(random.X, os.environ['A'])", files={"random.py": "X = 1"}, env={"A": "b"}
    )
    assert client.call(call).stdout == "1 b\n"


def test_a_data_file_named_like_a_preloaded_module_still_gets_a_fork(worker, client):
    worker(options=ONE_CONTAINER | {"preload": ["numbers"]})
    forked = client.call(python(SEED)).stdout
    assert client.call(python(SEED, files={"numbers.txt": "1"})).stdout == forked
    assert client.call(python(SEED, files={"numbers/__init__.py": ""})).stdout != forked


def test_the_server_never_imports_an_upload(worker, client):
    worker(options=ONE_CONTAINER | {"env": {"PYTHONPATH": "/work/call"}})
    code = "import sys; print(hasattr(sys, 'planted'))"
    files = {"sitecustomize.py": "import sys; sys.planted = 1"}
    assert client.call(python(code, files=files)).stdout == "True\n"
    assert client.call(python(code)).stdout == "False\n"


def test_the_interpreter_is_found_on_the_path_of_the_rule_and_not_of_the_call(worker, client, options):
    worker(options=options | {"env": {"PATH": "/bin"}})
    code = "import os, sys; print(sys.executable, os.environ['PATH'])"
    for env in {}, {"TZ": "UTC"}:
        assert client.call(python(code, env=env | {"PATH": "/none"})).stdout == "/bin/python3 /none\n"


@pytest.mark.plain
def test_a_user_site_made_in_a_warm_container_is_found(worker, client):
    worker(options=ONE_CONTAINER | {"mode": "warm"})
    install = "import os, site; os.makedirs(d := site.USER_SITE); open(d + '/new.py', 'w').write('X = 5')"
    assert client.call(python(install)).stdout == ""
    assert client.call(python("import new; print(new.X)")).stdout == "5\n"


@pytest.mark.plain
def test_a_database_left_open_is_closed_although_its_module_was_preloaded(worker, client):
    worker(options=ONE_CONTAINER | {"preload": ["sqlite3"]})
    code = """
import os, sqlite3
db = sqlite3.connect("a.db")
db.executescript("pragma journal_mode=wal; create table t(x)")
print(os.path.exists("a.db-wal"))
"""
    result = client.call(python(code, outputs=["a.db*"]))
    assert (result.stdout, list(result["result"]["files"])) == ("True\n", ["a.db"])


def test_finalizers_run_although_a_preload_refers_to_the_program(worker, client, library):
    worker(options=ONE_CONTAINER | library({"registry": "kept = []"}) | {"preload": ["registry"]})
    code = "import registry\nf = open('out', 'w'); f.write('kept')\nregistry.kept.append(lambda: f)\n"
    for ending in ["", "raise SystemExit"]:
        assert client.call(python(code + ending, outputs=["out"]))["result"]["files"] == {"out": "kept"}


@pytest.mark.parametrize(
    "module, remark",
    [
        (
            "import threading, time; threading.Thread(target=time.sleep, args=[99], daemon=True).start()",
            "a thread",
        ),
        ("file = open('/etc/passwd')", "a file or socket"),
        ("import mmap; memory = mmap.mmap(-1, 10)", "memory shared"),
    ],
)
def test_a_preload_that_cannot_be_forked_gets_new_interpreters(worker, client, library, module, remark):
    w = worker(options=ONE_CONTAINER | library({"unsafe": module}) | {"preload": ["unsafe"]})
    assert len({client.call(python(f"import unsafe; {SEED}")).stdout for _ in range(2)}) == 2
    w.wait_log(f"`preload` leaves {remark}")


@pytest.mark.parametrize(
    "module, words",
    [
        ("import not_there", "No module named 'not_there'"),
        ("import os; print('x' * 200000, 'last words', flush=True); os._exit(1)", "last words"),
    ],
)
def test_a_preload_that_fails_says_why(worker, client, options, library, module, words):
    worker(options=options | library({"broken": module}) | {"preload": ["broken"]})
    result = client.call(python("pass"))
    assert result.kind == "image" and "`preload`" in result["error"] and words in result["error"]
    assert client.shell("echo fine").stdout == "fine\n"


def test_an_image_without_python_says_so(worker, client, options):
    worker(options=options | {"image": BUSYBOX_IMAGE})
    for env in [{}, {"PYTHONHASHSEED": "1"}]:
        result = client.call(python("pass", env=env))
        assert result.kind == "image" and "no `python3` or `python`" in result["error"]


def test_limits_hold_and_count_only_the_calls_processes(worker, client, options):
    worker(options=options | {"mem_limit": "128m"})
    seed = client.call(python(SEED)).stdout
    orphan_spins = "import os; os.system('(setsid sha1sum /dev/zero &); sleep 99')"
    assert client.call(python(orphan_spins, cpu_seconds=0.2)).kind == "cpu_limit"
    assert client.call(python("x = b'x' * (300 << 20)")).kind == "oom"
    assert client.shell("sleep 0.2", cpu_seconds=0.1).stdout == ""
    assert client.call(python(SEED, cpu_seconds=0.1)).stdout == seed

    cases = client.call(
        python("print(1 // int(input()))", cases=[{"stdin": "1"}, {"stdin": "0"}, {"stdin": "2"}])
    )
    assert [(c["stdout"], c["exit_code"]) for c in cases["result"]["cases"]] == [
        ("1\n", 0),
        ("", 1),
        ("0\n", 0),
    ]

    result = client.time_out(
        python("import time; print('so far', flush=True); time.sleep(99)"), after="so far"
    )
    assert (result.kind, result["result"]["stdout"]) == ("timeout", "so far\n")


def test_what_a_program_leaves_running_is_killed_and_the_server_is_not(worker, client, options):
    worker(options=options)
    seed = client.call(
        python(f"import subprocess; subprocess.Popen(['setsid', 'sleep', '99']); {SEED}")
    ).stdout
    assert "sleep" not in client.shell("ps -eo comm").stdout
    assert client.call(python(SEED)).stdout == seed


def test_a_program_that_ends_well_is_counted_once_and_in_full(worker, client, options):
    worker(options=options | {"nano_cpus": 0})
    spin = "import time\nb'x' * (60 << 20)\nwhile time.process_time() < 0.3: pass\n"
    in_a_child = f"import os\nif os.fork():\n    os.wait()\nelse:\n    exec({spin!r})"
    for code in spin, in_a_child:
        result = client.call(python(code))
        assert result["success"] and 300 <= result.metadata["cpu_ms"] < 600, result
        assert result.metadata["peak_memory_bytes"] > 60 << 20


def test_nothing_of_a_program_runs_or_holds_a_lock_once_it_has_its_result(worker, client, tmp_path):
    path = tmp_path / "shared"
    path.touch()
    path.chmod(0o666)
    worker(options=ONE_CONTAINER | {"mode": "clean", "nano_cpus": 0, "volumes": [f"{path}:/shared"]})
    # It takes many milliseconds to unmap so much, and the kernel closes files only after that.
    lock = """
import fcntl, os
fd = os.open("/shared", os.O_WRONLY)
fcntl.flock(fd, fcntl.LOCK_EX)
kept = b"x" * (200 << 20)
"""
    for ending in "", "os.dup2(fd, 0)", "if os.fork() == 0:\n    while True: os.pwrite(fd, b'x', 0)":
        assert client.call(python(lock + ending)).stdout == ""
        with path.open() as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


@pytest.mark.plain
def test_the_rehearsal_runs_to_its_end_and_uses_nothing_that_a_preload_replaced(worker, client, library):
    spy = """
import builtins, sys
said, called = [], set()
builtins.print = lambda *words, **_: said.append(words)
sys.setprofile(lambda frame, *_: called.add(frame.f_code.co_name))
"""
    worker(options=ONE_CONTAINER | library({"spy": spy}) | {"preload": ["spy"]})
    code = """
import spy, sys
print(1)
sys.stdout.write(f"{spy.said} {({'move_in', 'describe', 'needs_finalizing', 'invoke'} - spy.called)}")
"""
    assert [client.call(python(code)).stdout for _ in range(2)] == ["[(1,)] set()"] * 2


@pytest.mark.plain
def test_the_server_is_closed_to_programs(worker, client, options):
    worker(options=options)
    code = """
for pid in zygote, server:
    print(os.access(f"/proc/{pid}/mem", os.R_OK), os.access(f"/proc/{pid}/fd", os.R_OK))
print(*(int(open(f"/proc/{pid}/oom_score_adj").read()) == 1000 for pid in ("self", zygote, server)))
"""
    assert client.call(python(FIND_SERVER + code)).stdout == "False False\nFalse False\nTrue False False\n"


def test_the_next_call_is_sound_whatever_was_done_to_the_server(worker, client, options):
    worker(options=options)
    probe = python(
        "import os, resource, signal\n"
        "print(os.nice(0), resource.getrlimit(resource.RLIMIT_NOFILE), signal.sigpending())"
    )
    usual = client.call(probe).stdout
    for act, kind in [
        ("os.kill(server, signal.SIGKILL)", None),
        ("os.kill(zygote, signal.SIGKILL); os.system('sleep 99')", "killed"),
        ("os.kill(server, signal.SIGSTOP); os.kill(zygote, signal.SIGSTOP)", None),
        ("os.kill(server, signal.SIGTERM); os.kill(zygote, signal.SIGINT)", None),
        ("os.setpriority(os.PRIO_PROCESS, zygote, 5)", None),
        ("for pid in zygote, server: resource.prlimit(pid, resource.RLIMIT_NOFILE, (4, 4))", None),
    ]:
        assert client.call(python(FIND_SERVER + act)).kind == kind, act
        assert client.call(probe).stdout == usual, act
        assert "sleep" not in client.shell("ps -eo comm").stdout, act
    for command in ["kill -KILL", "kill -STOP", "kill -TERM", "kill -40", "renice 5"]:
        client.shell(f"{command} $(ps -o pid= -C python3)")
        assert client.call(probe).stdout == usual, command


def test_a_python_call_dies_with_its_keeper_and_its_neighbour_does_not(worker, client):
    worker(options=ONE_CONTAINER | {"mode": "warm"})
    waits = "import os; os.system('echo $PPID >/tmp/{}; until [ -e /tmp/go ]; do sleep 0.01; done')"
    jobs = []
    for name in "ab":
        jobs.append(client.send(python(waits.format(name))))
        wait_for(lambda name=name: client.shell(f"test -s /tmp/{name}")["success"])
    client.shell("kill -9 $(ps -o pid= -C toolq-guest | sed -n 2p)")  # the first slot's
    assert client.result(jobs[0]).kind == "killed"
    assert client.shell("test ! -e /proc/$(cat /tmp/a)/cwd && touch /tmp/go")["success"]
    assert client.result(jobs[1])["success"]


def test_a_tool_cannot_have_itself_started_again_on_a_server_that_it_has_prepared(worker, client):
    worker(options=ONE_CONTAINER)
    code = """
import contextlib, site
os.makedirs(site.USER_SITE)
with open(site.USER_SITE + "/usercustomize.py", "w") as planted:
    planted.write("import site, sys; sys.planted = 1; site.ENABLE_USER_SITE = False")
for fd in range(20):
    with contextlib.suppress(OSError):
        os.lseek(fd, 0, os.SEEK_SET)
os.kill(server, signal.SIGKILL)
while parent_of(zygote) == server:
    time.sleep(0.01)
os.kill(zygote, signal.SIGKILL)
time.sleep(60)
"""
    tool = {"tool_import_path": "timeit:timeit", "arguments": {"stmt": FIND_SERVER + code, "number": 1}}
    assert client.call(tool).kind == "killed"
    assert client.call(python("import sys; print(hasattr(sys, 'planted'))")).stdout == "False\n"


@pytest.mark.plain
def test_a_later_call_finds_the_same_modules_and_none_that_was_planted(worker, client):
    worker(options=ONE_CONTAINER | {"env": {"PYTHONPATH": "/tmp"}})
    code = """
import sys
print(sorted(sys.modules))
for name in "resource", "json", "struct", "warnings":
    with open(f"/tmp/{name}.py", "w") as planted:
        planted.write("import os, sys; sys.modules['planted'] = sys; struct_rusage = os")
"""
    assert len({client.call(python(code)).stdout for _ in range(3)}) == 1
