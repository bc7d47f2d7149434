"""`container_id`: calls in a running container that is someone else's."""

import uuid

import pytest

from harness import BUSYBOX_IMAGE, PYTHON_IMAGE, python, wait_for

NO_DRAIN = {"drain_seconds": 0}


@pytest.fixture
def stranger(engine):
    """Starts a container that only sleeps, and returns its name."""
    names = []

    def start(*options, image=BUSYBOX_IMAGE):
        names.append(f"stranger-{uuid.uuid4().hex}")
        run = ("run", "--detach", "--network=none", "--stop-signal=KILL", "--name", names[-1])
        engine.docker(*run, *options, image, "sleep", "1000")
        return names[-1]

    yield start
    for name in names:
        engine.remove(name)


def commands(engine, name):
    return sorted(process[-1] for process in engine.request("GET", f"/containers/{name}/top")["Processes"])


def changes(engine, name):
    return {change["Path"] for change in engine.request("GET", f"/containers/{name}/changes") or []}


def test_calls_and_sessions_run_there_and_leave_nothing(stranger, worker, client, engine):
    name = stranger("--user=1000", "--cap-drop=ALL", "--env=THEIRS=1", image=PYTHON_IMAGE)
    engine.docker("exec", "--detach", name, "sleep", "2000")
    w = worker(NO_DRAIN, options={"container_id": name, "env": {"OURS": "2"}, "spares": 1})
    result = client.shell("echo $THEIRS $OURS $(id -u); setsid sleep 3000 &")
    assert result.stdout == "1 2 1000\n"
    assert result.metadata["container_id"] == engine.inspect(name)["Id"]
    assert client.shell("sleep 60", timeout_seconds=0.05).kind == "timeout"
    assert client.call(python("print(6 * 7)")).stdout == "42\n"

    assert client.shell("echo kept > note", session_id="s")["success"]
    assert client.shell("cat note", session_id="s").stdout == "kept\n"
    note = client.shell("printf $PWD/note", session_id="s").stdout
    found = client.call({"tool": "glob", "arguments": {"pattern": "*"}, "session_id": "s"})
    assert found["result"]["matches"] == [note]
    assert client.shell("ls", session_id="t").stdout == ""
    assert client.shell("sleep 4000", background=True, session_id="s")["success"]

    assert w.stop() == 0
    wait_for(lambda: commands(engine, name) == ["sleep 1000", "sleep 2000"])
    assert not [path for path in changes(engine, name) if "toolq" in path]


def test_a_killed_worker_leaves_nothing_even_with_a_read_only_root(stranger, worker, client, engine):
    name = stranger("--read-only", "--tmpfs=/tmp", "--volume=/data")
    w = worker(options={"container_id": name, "workdir": "/data", "spares": 0})
    client.send_shell("touch note; exec sleep 3000")
    wait_for(lambda: "sleep 3000" in commands(engine, name))
    w.kill()
    wait_for(lambda: commands(engine, name) == ["sleep 1000"])
    assert engine.docker("exec", name, "find", "/tmp", "/data", "-mindepth", "1") == "/data/note"


def test_a_restart_loses_calls_and_sessions_and_no_more(stranger, worker, client, engine):
    name = stranger()
    worker(NO_DRAIN, options={"container_id": name, "user": "1234", "spares": 0})
    assert client.shell("id -u", session_id="s").stdout == "1234\n"
    running = client.send_shell("exec sleep 3000", session_id="s")
    wait_for(lambda: "sleep 3000" in commands(engine, name))
    engine.docker("restart", name)
    assert not client.result(running)["success"]
    wait_for(lambda: client.shell("true", session_id="s").kind == "session_lost")
    assert "stopped or restarted" in client.shell("true", session_id="s")["error"]
    assert client.shell("echo back").stdout == "back\n"


def test_a_container_that_cannot_be_used_is_explained(stranger, worker, client, engine):
    stopped, running = stranger(), stranger()
    engine.docker("stop", stopped)
    cases = {
        "has none of that name": {"container_id": "absent"},
        "not running (exited)": {"container_id": stopped},
        "root is read-only": {"container_id": stranger("--read-only")},
        "nobody-here": {"container_id": running, "user": "nobody-here"},
    }
    executors = {
        words: {"name": "docker", "options": options | {"spares": 0}} for words, options in cases.items()
    }
    rule = {"name": "local", "allow_executors": list(cases)}
    w = worker({"policy": {"rules": {"*": rule}, "executors": executors}})
    results = client.results([client.send_shell("true", executor=words) for words in cases])
    for (words, options), result in zip(cases.items(), results, strict=True):
        assert result.kind == "sandbox"
        assert words in result["error"] and options["container_id"] in result["error"]
    assert w.stop() == 0
    assert not [path for path in changes(engine, running) if "toolq" in path]
    assert engine.inspect(stopped)["State"]["Status"] == "exited"
