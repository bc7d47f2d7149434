"""Python in a session: what it leaves in the workspace, and the interpreter that `persist` keeps."""

import pytest

from harness import python


@pytest.fixture
def start(worker):
    def start(sandbox="local", **options):
        rule = {"name": sandbox, "imports": ["acme:*"], "options": {"spares": 0} | options}
        return worker({"drain_seconds": 0, "concurrency": 8, "policy": {"rules": {"*": rule}}})

    return start


def plain(code, **extra):
    return python(code, **{"session_id": "s"} | extra)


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
    edit = "python -m compileall -q .; cp -p main.py /tmp; sed -i s/mine/ours/ main.py; touch -r /tmp/main.py main.py"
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
