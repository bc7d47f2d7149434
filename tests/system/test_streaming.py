"""`stream: true`: live output on each transport, through other workers, in the client and in `toolq run`."""

import asyncio
import contextlib
import json
import os
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

from harness import RedisServer, Toolq, shell, wait_for
from harness.process import PATIENCE
from jobs import PING, is_alive, until
from toolq import AsyncClient, Client, Event, NoResult

LOCAL = {"policy": {"rules": {"*": "local"}}}
LISTEN = {"listen": "127.0.0.1:0"}
MIB = 1 << 20
LINES = 300_000
NUMBERS = "".join(f"{number}\n" for number in range(1, LINES + 1))  # about 2 MB


def text(events, stream="stdout"):
    """Of events that must have no gap."""
    assert not any(event.dropped for event in events)
    return "".join(event.data for event in events if event.stream == stream)


def check_live(caller, gate):
    """The call cannot end until its first output has reached the caller."""
    events = caller.stream("shell", command=f"echo one; {until(gate)}; echo two >&2; exit 3")
    assert next(events) == Event("stdout", 0, "one\n", b"one\n", 0, 1, None)
    gate.touch()
    second, result = events
    assert (second.stream, second.offset, second.data) == ("stderr", 0, "two\n")
    assert (result.exit_code, result.stdout, result.stderr) == (3, "one\n", "two\n")


def connect(url, **settings):
    return Client(url, **settings).using(wait_seconds=2 * PATIENCE)


@contextlib.contextmanager
def serving(directory, config):
    with Toolq(directory).serve(config) as worker:
        worker.wait_ready()
        yield worker


@pytest.fixture(scope="module", params=["redis", "kafka", "http"])
def settings(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param)
    with contextlib.ExitStack() as stack:
        if request.param == "redis":
            server = stack.enter_context(RedisServer(directory / "redis"))
            config, settings = {"queues": [server.queue()]}, {"url": server.url}
        elif request.param == "kafka":
            topics = stack.enter_context(request.getfixturevalue("kafka_server").topics(partitions=1))
            config = {"queues": [topics.queue()]}
            settings = {name: getattr(topics, name) for name in ("url", "requests", "replies", "group")}
        else:
            config, settings = {"http": LISTEN}, {}
        worker = stack.enter_context(serving(directory, LOCAL | config))
        yield settings or {"url": worker.url}


@pytest.fixture(scope="module")
def caller(settings):
    with connect(**settings) as shared:
        yield shared


@pytest.fixture(scope="module")
def listener(tmp_path_factory):
    """A worker, for what is the same on every transport."""
    http = LISTEN | {"max_buffer_bytes": 2 * MIB}
    with serving(tmp_path_factory.mktemp("listener"), LOCAL | {"http": http}) as worker:
        yield worker


@pytest.fixture
def over_http(listener):
    with connect(listener.url) as made:
        yield made


def test_output_comes_while_the_call_runs(caller, tmp_path):
    check_live(caller, tmp_path / "gate")


def test_output_goes_on_past_what_the_result_keeps(caller):
    *events, result = caller.stream("shell", command=f"seq {LINES}")
    assert text(events) == NUMBERS
    assert result.result["truncated"]


def test_a_caller_that_only_waits_gets_the_result(caller):
    assert caller.using(fields={"stream": True}).run("shell", command="echo hi").check().stdout == "hi\n"
    (refusal,) = caller.stream("shell", commands="misspelt")
    assert refusal.error_kind == "bad_envelope"


@pytest.mark.plain
def test_the_async_client(settings, tmp_path):
    async def follow():
        async with AsyncClient(**settings) as client:
            events = client.stream("shell", command=f"echo one; {until(tmp_path / 'gate')}")
            first = await anext(events)
            (tmp_path / "gate").touch()
            (result,) = [item async for item in events]
            assert (first.data, result.stdout) == ("one\n", "one\n")

    asyncio.run(asyncio.wait_for(follow(), 2 * PATIENCE))


def test_characters_stay_whole_and_other_bytes_are_kept(over_http, tmp_path):
    gate = tmp_path / "gate"
    events = over_http.stream("shell", command=rf"printf 'a\342\202'; {until(gate)}; printf '\254\377\342'")
    assert next(events).raw == b"a"
    gate.touch()
    *rest, result = events
    assert rest[0].offset == 1
    assert b"".join(event.raw for event in rest) == "€".encode() + b"\xff\xe2"
    assert "a" + text(rest) == result.stdout == "a€\ufffd\ufffd"

    *events, _ = over_http.stream("python", code="print('€😀' * 100_000)")
    assert text(events) == "€😀" * 100_000 + "\n"


def test_each_case_has_its_index_and_offsets(over_http):
    *events, _ = over_http.stream("shell", command="cat", cases=[{"stdin": "ab"}, {}, {"stdin": "c"}])
    assert [(event.case, event.offset, event.data) for event in events] == [(0, 0, "ab"), (2, 0, "c")]


def test_python_prints_at_once_and_is_still_forked(over_http, tmp_path):
    program = "import os, time\nprint(os.getppid(), end='')\n"
    waits = f"while not os.path.exists('{tmp_path}/gate'): time.sleep(0.01)"
    events = over_http.stream("python", code=program + waits)
    parent = next(events).data
    assert b"python" in Path(f"/proc/{parent}/cmdline").read_bytes().split(b"\0")[0]
    (tmp_path / "gate").touch()
    assert list(events)[-1].check().stdout == parent
    assert over_http.run("python", code="import sys; print(sys.stdout.write_through)").stdout == "False\n"


@pytest.mark.plain
def test_so_does_a_python_that_persists(over_http, tmp_path):
    with over_http.session() as session:
        session.run("python", code="import os, time; word = 'kept'", persist=True).check()
        code = f"print(word, end='')\nwhile not os.path.exists('{tmp_path}/gate'): time.sleep(0.01)"
        events = session.stream("python", code=code, persist=True)
        assert next(events).data == "kept"
        (tmp_path / "gate").touch()
        assert list(events)[-1].check().stdout == "kept"


def test_small_writes_are_gathered(over_http):
    code = "import os, time\nfor _ in range(1000): os.write(1, b'.'); time.sleep(0.0002)"
    *events, result = over_http.stream("python", code=code)
    assert text(events) == "." * 1000
    assert len(events) <= 12 + result.metadata["run_ms"] / 10


def test_the_wait_can_be_limited_and_leaving_kills_the_call(over_http):
    with pytest.raises(NoResult):
        list(over_http.using(wait_seconds=0.05).stream("shell", command="sleep 100"))
    events = over_http.stream("shell", command="echo $$; sleep 100")
    pid = int(next(events).data)
    events.close()
    wait_for(lambda: not is_alive(pid))


@contextlib.contextmanager
def posted(worker, envelope):
    """The response, on a connection that has little room for what is not read."""
    with contextlib.closing(worker.http().connect()) as connection:
        connection.connect()
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 128 * 1024)
        connection.request("POST", "/run", json.dumps(envelope, indent=1))
        with connection.getresponse() as response:
            assert response.getheader("Content-Type") == "text/event-stream"
            yield response


def read_events(response):
    """Returns the output events, and the result."""
    blocks = [block.split(b"\n") for block in response.read().split(b"\n\n")[:-1] if block[:1] != b":"]
    assert [name for name, _ in blocks] == [b"event: output"] * (len(blocks) - 1) + [b"event: result"]
    *events, result = (json.loads(data.removeprefix(b"data: ")) for _, data in blocks)
    return events, result


def test_server_sent_events(listener, tmp_path):
    with posted(listener, shell(f"{until(tmp_path / 'gate')}; echo hi", stream=True)) as response:
        assert response.readline() + response.readline() == b": keep-alive\n\n"
        (tmp_path / "gate").touch()
        events, result = read_events(response)
    assert events == [{"stream": "stdout", "offset": 0, "data": "hi\n", "attempt": 1}]
    assert result["success"]

    with posted(listener, PING | {"stream": True, "arguments": {"on": ["many", "lines"]}}) as response:
        assert read_events(response)[1]["result"] == {"on": ["many", "lines"]}


def flood(directory):
    """Writes 40 MiB, and then waits."""
    command = f"yes {'y' * 99} | head -c {40 * MIB}; touch {directory}/written; {until(directory / 'gate')}"
    return shell(command, stream=True)


def check_flood(events, most_bytes):
    ends = [event["offset"] + len(event["data"]) for event in events]
    assert all(event["offset"] >= end for event, end in zip(events[1:], ends, strict=False))
    assert ends[-1] == 40 * MIB
    assert MIB < sum(len(event["data"]) for event in events) <= most_bytes


def test_a_slow_reader_loses_output_and_holds_nobody_up(listener, over_http, tmp_path):
    with posted(listener, flood(tmp_path)) as response:
        wait_for((tmp_path / "written").exists)
        assert over_http.run("ping").success
        (tmp_path / "gate").touch()
        events, result = read_events(response)
    assert result["success"]
    check_flood(events, 14 * MIB)  # the backlog, and what the sockets hold


def test_a_stopping_worker_ends_the_events_with_a_result(toolq):
    with (
        serving(toolq.directory, LOCAL | {"http": LISTEN, "drain_seconds": 0}) as w,
        connect(w.url) as caller,
    ):
        events = caller.stream("shell", command="echo begun; sleep 100")
        assert next(events).data == "begun\n"
        os.kill(w.pid, signal.SIGTERM)
        (result,) = events
        assert result.retryable
        assert w.wait_exit() == 0


def stored_events(redis):
    return [
        json.loads(fields[b"event"]) for _, fields in redis.db.xrange("toolq:replies") if b"event" in fields
    ]


def test_a_refusing_redis_costs_a_bounded_backlog(redis, client, tmp_path):
    with serving(tmp_path, LOCAL | {"queues": [redis.queue()]}):
        redis.db.set("toolq:replies", "not a stream")
        job = client.send(flood(tmp_path))
        wait_for((tmp_path / "written").exists)
        redis.db.delete("toolq:replies")
        (tmp_path / "gate").touch()
        assert client.result(job)["success"]
    check_flood(stored_events(redis), 5 * MIB)


def test_more_events_than_a_batch_are_tried_again_only_after_a_pause(redis, client, tmp_path):
    def refusals():
        return redis.db.info("commandstats")["cmdstat_xadd"]["failed_calls"]

    with serving(tmp_path, LOCAL | {"queues": [redis.queue()]}):
        redis.db.set("toolq:replies", "not a stream")
        started = time.monotonic()
        cases = [{"stdin": ""}] * 300 + [{"stdin": str(tmp_path / "written")}]
        job = client.send_shell(
            'echo a; echo b >&2; read f; [ -z "$f" ] || touch $f', cases=cases, stream=True
        )
        wait_for((tmp_path / "written").exists)
        so_far = refusals()
        wait_for(lambda: refusals() > so_far)
        assert refusals() <= 5 + 4 * (time.monotonic() - started)
        redis.db.delete("toolq:replies")
        assert client.result(job)["success"]
    assert [event["case"] for event in stored_events(redis)] == sorted([*range(301)] * 2)


def test_in_a_container_and_a_session_at_another_worker(worker, redis):
    owner = worker({"drain_seconds": 0}, options={"spares": 0}, http={}, queue={"requests": "owner"})
    other = worker(options={"spares": 0}, queue={"requests": "other"})
    with connect(owner.url) as near, connect(redis.url, requests="other") as far:
        near, far = near.session("s"), far.session("s")
        near.run("shell", command="true").check()
        events = far.stream("shell", command=f"echo one; {until('gate')}; seq {LINES}")
        assert next(events) == Event("stdout", 0, "one\n", b"one\n", 0, 1, None)
        near.run("shell", command="touch gate").check()
        *rest, result = events
        (started,) = far.stream("shell", command="echo unseen", background=True)
    assert "process_id" in started.check().result
    assert text(rest) == NUMBERS
    assert result.metadata["worker"] == owner.name != other.name


@pytest.mark.parametrize("transport", ["http", "redis"])
def test_through_another_pool(redis, tmp_path, transport):
    (tmp_path / "far").mkdir()
    with serving(tmp_path / "far", LOCAL | {"queues": [redis.queue()], "http": LISTEN}) as far:
        way = {"endpoint": far.url}
        if transport == "redis":
            streams = {"request_stream": "toolq:requests", "result_stream": "toolq:replies"}
            way = {"transport": "redis", "redis_url": redis.url} | streams
        config = {"http": LISTEN, "policy": {"rules": {"*": {"name": "qworker", "options": way}}}}
        with serving(tmp_path, config) as near, connect(near.url) as caller:
            check_live(caller, tmp_path / "gate")
            *events, _ = caller.stream("shell", command=f"seq {LINES}")
            assert text(events) == NUMBERS


def test_a_second_attempt_starts_again_from_zero(redis, tmp_path):
    config = {"queues": [redis.queue()], "policy": {"rules": {"*": {"name": "local", "max_attempts": 2}}}}
    with connect(redis.url) as caller:
        events = caller.stream("shell", command=f"echo one; {until(tmp_path / 'gate')}")
        with serving(tmp_path, config | {"drain_seconds": 0}):
            assert next(events).attempt == 1
        (tmp_path / "gate").touch()
        with serving(tmp_path, config):
            again, result = events
    assert (again.attempt, again.offset, again.data) == (result.metadata["attempt"], 0, "one\n")
    assert again.attempt == 2


def test_run_shows_output_as_it_comes_and_once(toolq, tmp_path):
    argv = toolq.argv(
        ["run", "--", f"echo one; {until(tmp_path / 'gate')}; seq {LINES}; echo two >&2"], LOCAL
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(argv, env=toolq.env, bufsize=0, **pipes) as run:
        try:
            assert run.stdout.readline() == b"one\n"
        finally:
            (tmp_path / "gate").touch()
        assert run.communicate(timeout=PATIENCE) == (NUMBERS.encode(), b"two\n")
    assert run.returncode == 0


def test_run_ends_the_call_when_its_reader_leaves(toolq):
    argv = toolq.argv(["run", "--", "while echo more; do sleep 0.01; done"], LOCAL)
    with subprocess.Popen(argv, env=toolq.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        run.stdout.close()
        assert run.wait(PATIENCE) == 1
        assert b"cannot write the output" in run.stderr.read()


@pytest.mark.parametrize("kept", [MIB, 40 * MIB])
def test_run_takes_from_the_result_what_events_dropped(toolq, kept):
    rule = {"name": "local", "options": {"max_output_bytes": kept}}
    config = {"max_result_bytes": 64 * MIB, "policy": {"rules": {"*": rule}}}
    whole = "".join(f"{number:0999}\n" for number in range(1, 20_001))
    done = toolq("run", "--", "seq -f %0999.0f 20000", config=config)
    if kept > len(whole):
        assert (done.stdout == whole, done.stderr) == (True, "")
    else:
        head, tail = done.stdout[: -kept // 2], done.stdout[-kept // 2 :]
        assert (len(head) > 15 * MIB, whole.startswith(head), whole.endswith(tail)) == (True, True, True)
        assert "dropped" in done.stderr
