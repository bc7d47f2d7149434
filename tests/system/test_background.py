"""Background commands, `process_output` and `process_kill`."""

import base64
import os
import signal
from pathlib import Path

import pytest

from harness import wait_for
from jobs import is_alive, until

LIMIT = 16
SLEEP = "echo $$; exec sleep 600"
FILL_WITH_PROCESSES = """
import os, signal
try:
    while os.fork():
        pass
except OSError:
    os.write(1, b"full")
signal.pause()
"""


class Session:
    def __init__(self, client, name="s"):
        self.client, self.name = client, name

    def envelope(self, tool, timeout_seconds=120, **arguments):
        return {
            "tool": tool,
            "arguments": arguments,
            "session_id": self.name,
            "timeout_seconds": timeout_seconds,
        }

    def call(self, tool, **arguments):
        return self.client.call(self.envelope(tool, **arguments))

    def result(self, tool, **arguments):
        reply = self.call(tool, **arguments)
        assert reply["success"], reply
        return reply["result"]

    def run(self, command):
        return self.result("shell", command=command)["stdout"]

    def start(self, command, **arguments):
        return self.result("shell", command=command, background=True, **arguments)["process_id"]

    def read(self, process, after=None, **arguments):
        offsets = {name: after[name] for name in ("stdout_offset", "stderr_offset")} if after else {}
        return self.result("process_output", process_id=process, **offsets, **arguments)

    def first_line(self, process):
        return self.read(process, filter="^", wait_seconds=60)["stdout"].splitlines()[0]

    def end(self, process):
        return self.read(process, filter="^never printed$", wait_seconds=60)

    def read_all(self, process, **arguments):
        reads = [self.read(process, wait_seconds=60, **arguments)]
        while reads[-1]["running"] or reads[-1]["more"]:
            reads.append(self.read(process, reads[-1], wait_seconds=60, **arguments))
        return reads

    def kill(self, process):
        return self.result("process_kill", process_id=process)


def local(**options):
    return {"policy": {"rules": {"*": {"name": "local", "options": options}}}, "drain_seconds": 0}


@pytest.fixture
def session(worker, client):
    def start(**options):
        started = Session(client)
        started.worker = worker(local(**options))
        return started

    return start


def test_a_server_is_used_by_later_calls_through_any_worker(worker, redis):
    sessions = []
    for name in "ab":
        names = {"requests": f"{name}:requests", "replies": f"{name}:replies"}
        worker(
            {"queues": [redis.queue(**names)], "drain_seconds": 0},
            options={"spares": 0, "calls_per_container": 1},
        )
        sessions.append(Session(redis.client(**names)))
    owner, other = sessions
    server = owner.start("python3 -um http.server -b 127.0.0.1 8000", files={"page": "hello"})
    ready = other.read(server, filter=r"port \d+", wait_seconds=60)
    assert ready["stdout"].startswith("Serving HTTP")
    assert (ready["running"], ready["exit_code"]) == (True, None)

    assert owner.call("shell", command="sleep 60", timeout_seconds=0.05).kind == "timeout"
    code = "import urllib.request as r; print(r.urlopen('http://127.0.0.1:8000/page').read().decode())"
    assert other.result("python", code=code)["stdout"] == "hello\n"
    assert '"GET /page' in other.read(server, ready, filter="GET", wait_seconds=60)["stderr"]

    state = {"process_id": server, "running": False, "exit_code": 143, "stopped_by": "process_kill"}
    assert other.kill(server) == owner.kill(server) == state
    assert "ConnectionRefusedError" in other.call("python", code=code)["result"]["stderr"]


def test_output_is_read_by_offset(session):
    s = session()
    process = s.start(
        f"cat; {until('a')}; echo $WORD >&2; {until('b')}; exit 3", stdin="one\n", env={"WORD": "two"}
    )
    first = s.read(process, wait_seconds=60)
    assert first == {
        "process_id": process, "running": True, "exit_code": None, "more": False,
        "stdout": "one\n", "stdout_offset": 4, "stdout_dropped": 0,
        "stderr": "", "stderr_offset": 0, "stderr_dropped": 0,
    }  # fmt: skip
    assert s.read(process) == first
    nothing = first | {"stdout": ""}
    assert s.read(process, first) == s.read(process, first, wait_seconds=0.05) == nothing
    assert s.read(process, first, wait_seconds=600, timeout_seconds=0.05) == nothing

    waiting = s.client.send(
        s.envelope("process_output", process_id=process, stdout_offset=4, wait_seconds=600)
    )
    s.run("touch a")
    second = s.client.result(waiting)["result"]
    assert (second["stdout"], second["stderr"], second["running"]) == ("", "two\n", True)
    s.run("touch b")
    last = s.read(process, second, wait_seconds=600)
    assert (last["stderr"], last["running"], last["exit_code"]) == ("", False, 3)
    assert s.kill(process) == {"process_id": process, "running": False, "exit_code": 3}
    assert s.read(process)["stdout"] == "one\n"


def test_characters_and_lines_are_not_split(session):
    s = session()
    process = s.start(rf"printf 'no\nid 1\r\nid \342\202'; {until('a')}; printf '\254\nid \342'")
    wait_for(lambda: s.read(process)["stdout_offset"] >= 12)
    raw = s.read(process)
    lines = s.read(process, filter=r"^id \S$")
    assert (raw["stdout"], raw["stdout_offset"]) == ("no\nid 1\r\nid ", 12)
    assert (lines["stdout"], lines["stdout_offset"]) == ("id 1\r\n", 9)
    s.run("touch a")
    s.end(process)
    assert base64.b64decode(s.read(process, raw)["stdout_base64"]) == "€\nid ".encode() + b"\xe2"
    assert s.read(process, lines, filter="^id")["stdout"] == "id €\nid \ufffd"

    text = "".join(f"{number} €€€€€€€\n" for number in range(9000))
    process = s.start(["cat"], stdin=text)
    s.end(process)
    for arguments in ({}, {"filter": "€"}):
        parts = [read["stdout"] for read in s.read_all(process, **arguments)]
        assert "".join(parts) == text and len(parts) > 3
    assert all(part.endswith("\n") for part in parts)

    long_line = "x" + "€" * 30_000 + "\n"
    process = s.start(["cat"], stdin=f"x1\n{long_line}x2\n")
    s.end(process)
    before, cut, after = s.read_all(process, filter="x")
    assert (before["stdout"], after["stdout"]) == ("x1\n", "x2\n")
    assert long_line.startswith(cut["stdout"])
    assert len(cut["stdout"].encode()) + cut["stdout_dropped"] == len(long_line.encode())


def test_only_the_latest_output_is_kept(session):
    s = session(max_output_bytes=1001)
    process = s.start("yes €€€ | head -n 20000000")
    s.end(process)
    for arguments, expected in (({}, "\n" + "€€€\n" * 100), ({"filter": "^"}, "€€€\n" * 100)):
        read = s.read(process, **arguments)
        assert read["stdout"] == expected
        assert read["stdout_offset"] == read["stdout_dropped"] + len(expected.encode()) == 200_000_000
    router = s.run("cut -d' ' -f4 /proc/$PPID/stat").strip()
    status = dict(line.split(":", 1) for line in Path(f"/proc/{router}/status").read_text().splitlines())
    assert status["Name"].strip() == "toolq-guest" and int(status["VmHWM"].split()[0]) < 50_000

    process = s.start(["cat"], stdin="€" * 1000)
    s.end(process)
    assert s.read(process)["stdout"] == "€" * 333

    for _ in range(8):
        assert s.read(process)["stdout"]
        s.end(s.start("yes | head -c 2000"))
    assert "forgotten" in s.call("process_output", process_id=process)["error"]


def test_the_last_processes_to_end_stay_readable(session):
    s = session()
    oldest = s.start(until("a"))
    ended = [s.end(s.start(["true"]))["process_id"] for _ in range(64)]
    s.run("touch a")
    s.end(oldest)
    kinds = [s.call("process_kill", process_id=process).kind for process in (oldest, *ended[:2])]
    assert kinds == [None, "tool_error", None]


def test_a_read_fits_in_a_result(worker, client):
    worker(local() | {"max_result_bytes": 8192})
    s = Session(client)
    reads = s.read_all(s.start("head -c 5000 /dev/zero | tee /dev/stderr"))
    assert (
        "".join(read["stdout"] for read in reads) == "".join(read["stderr"] for read in reads) == "\0" * 5000
    )


def test_daemons_belong_to_the_process(session):
    s = session()
    bystander = s.start(SLEEP)
    process = s.start(
        "echo $$ > main; (setsid sh -c 'trap \"\" TERM; echo $$ > deaf; exec sleep 600' >&- 2>&- &);"
        f"sh -c 'trap \"echo bye; exit\" TERM; echo $$ > polite; {until('never')}' &"
    )
    s.run("until [ -s deaf -a -s polite ]; do sleep 0.01; done")
    main, *daemons = map(int, s.run("cat main deaf polite").split())
    wait_for(lambda: not is_alive(main))
    assert s.read(process)["running"] and all(map(is_alive, daemons))
    assert not s.kill(process)["running"]
    assert not any(map(is_alive, daemons))
    assert s.read(process)["stdout"] == "bye\n"
    assert s.read(bystander)["running"]


def test_a_keeper_that_dies_takes_only_its_own_process(session):
    s = session()
    bystander, process = s.start(SLEEP), s.start("echo $$ $PPID; exec sleep 600")
    pid, keeper = map(int, s.first_line(process).split())
    os.kill(keeper, signal.SIGKILL)
    assert s.end(process)["exit_code"] == 137
    assert not is_alive(pid)
    assert s.read(process)["stdout"] == f"{pid} {keeper}\n"
    assert is_alive(int(s.first_line(bystander)))


@pytest.mark.parametrize("ending", ["close", "worker killed"])
def test_processes_are_limited_and_end_with_the_session(session, ending):
    s = session(calls_per_container=2)
    jobs = s.client.send_many([s.envelope("shell", command=SLEEP, background=True)] * (LIMIT + 2))
    replies = [s.client.result(job) for job in jobs]
    assert [reply.kind for reply in replies if not reply["success"]] == ["too_large"] * 2
    processes = [reply["result"]["process_id"] for reply in replies if reply["success"]]

    both = s.client.send_many(
        [s.envelope("shell", command=f"touch {a}; {until(b)}") for a, b in ("ab", "ba")]
    )
    assert all(s.client.result(job)["success"] for job in both)
    s.kill(processes.pop())
    processes.append(s.start(SLEEP))

    pids = {int(s.first_line(process)) for process in processes}
    assert len(pids) == LIMIT and all(map(is_alive, pids))
    if ending == "close":
        assert s.result("session_close") == {"closed": True}
    else:
        s.worker.kill()
    wait_for(lambda: not any(map(is_alive, pids)))


def test_a_process_has_no_timeout_and_keeps_its_session(session, tmp_path):
    s = session(session_ttl_seconds=0.3)
    process = s.start(f"echo $$ $PPID; {until(tmp_path / 'gate')}")
    pid, keeper = map(int, s.first_line(process).split())

    # Another session, which began later, shows that the time is up.
    witness = int(Session(s.client, "t").run("echo $PPID"))
    wait_for(lambda: not is_alive(witness))
    assert s.read(process)["running"] and is_alive(pid)
    (tmp_path / "gate").touch()
    wait_for(lambda: not is_alive(keeper))
    assert s.call("process_output", process_id=process).kind == "session_lost"


def test_a_process_at_the_limits_of_its_container(worker, client):
    worker({"drain_seconds": 0}, options={"spares": 0, "pids_limit": 24, "mem_limit": "64m"})
    s = Session(client)
    assert s.end(s.start(["python3", "-c", "b'x' * 2**28"]))["stopped_by"] == "mem_limit"
    busy = client.call(
        s.envelope("shell", command="while :; do :; done", background=True) | {"cpu_seconds": 0.05}
    )
    assert s.end(busy["result"]["process_id"])["stopped_by"] == "cpu_seconds"

    process = s.start(["python3", "-c", FILL_WITH_PROCESSES])
    assert s.read(process, wait_seconds=60)["stdout"] == "full"
    for refused in (
        s.call("shell", command="true"),
        s.call("process_output", process_id=process, filter="f"),
    ):
        assert "`pids_limit`" in refused["error"]
    assert not s.kill(process)["running"]
    assert s.run("echo room") == "room\n"


def test_a_slow_filter_holds_up_nothing(session):
    s = session()
    process = s.start(["cat"], stdin=("a" * 20 + "cb\n") * 40_000)
    s.end(process)
    slow = s.call("process_output", process_id=process, filter=r"^(a+)+\1b", timeout_seconds=0.2)
    assert slow.kind == "timeout"
    assert s.read(process, filter="cb")["more"]


def test_mistakes_are_explained(session):
    s = session()
    assert (
        "session_id"
        in s.client.call({"tool": "shell", "arguments": {"command": "true", "background": True}})["error"]
    )
    assert s.result("shell", command="echo here", background=False)["stdout"] == "here\n"
    process = s.start("no-such-program")
    assert s.end(process)["exit_code"] == 127
    start, known = {"command": "true", "background": True}, {"process_id": process}
    for tool, arguments, kind, words in [
        ("shell", start | {"command": ["no-such-program"]}, "exit", "command not found"),
        ("shell", start | {"cwd": "nowhere"}, "bad_envelope", "nowhere"),
        ("shell", start | {"outputs": ["*"]}, "bad_envelope", "`outputs`"),
        ("shell", start | {"cases": [{}]}, "bad_envelope", "`cases`"),
        ("process_kill", {}, "bad_envelope", "`process_id`"),
        ("process_kill", {"process_id": "p1x"}, "bad_envelope", "`process_id`"),
        ("process_kill", {"process_id": "p2"}, "tool_error", "no process p2"),
        ("process_output", {"process_id": "p2"}, "tool_error", "no process p2"),
        ("process_output", known | {"stdout_offset": 1}, "bad_envelope", "`stdout_offset` is past"),
        ("process_output", known | {"stderr_offset": -1}, "bad_envelope", "`stderr_offset`"),
        ("process_output", known | {"stderr_offset": 0.5}, "bad_envelope", "`stderr_offset`"),
        ("process_output", known | {"wait_seconds": -1}, "bad_envelope", "`wait_seconds`"),
        ("process_output", known | {"filter": "("}, "bad_envelope", "`filter`"),
        ("process_output", known | {"filter": "x" * 5000}, "too_large", "`filter`"),
    ]:
        reply = s.call(tool, **arguments)
        assert (reply.kind, words in reply["error"]) == (kind, True), reply
    other = Session(s.client, "t")
    other.run("true")
    assert other.call("process_output", **known).kind == "tool_error"


def test_a_full_session_holds_up_neither_its_own_ending_nor_other_sessions(worker, client, tmp_path):
    rule = {"name": "local", "options": {"calls_per_container": 1}}
    worker({"policy": {"rules": {"shell": rule, "other": "local"}}, "drain_seconds": 0, "concurrency": 4})
    s = Session(client)
    process = s.start("sleep 600")
    jobs = [client.send(s.envelope("shell", 600, command=f"touch {tmp_path}/full; sleep 600"))]
    wait_for((tmp_path / "full").exists)
    jobs += client.send_many([s.envelope("process_output", 600, process_id=process, wait_seconds=600)] * 20)
    assert client.shell("sleep 2", session_id="t")["success"]  # by when the line counts as long
    assert client.shell("true", session_id="t")["success"]
    assert s.kill(process)["stopped_by"] == "process_kill"
    assert s.result("session_close") == {"closed": True}
    assert {reply["error"] for reply in client.results(jobs)} == {
        "the session was closed before the call had ended"
    }


def test_a_missing_shell_is_explained(session):
    reply = session(shell=["/absent", "-c"]).call("shell", command="true", background=True)
    assert (reply.kind, "as an array" in reply["error"]) == ("bad_envelope", True)
