"""Sessions: one workspace for a tenant, user and id, whichever worker takes the call."""

import pytest

from harness import shell, wait_for
from jobs import is_alive, until

CLOSE = {"tool": "session_close", "session_id": "s"}
LOCAL = {"policy": {"rules": {"*": "local"}}}


@pytest.fixture
def pool(worker, redis):
    """Starts workers that share a store, each on a queue of its own, so a test picks who takes a call."""

    def start(name, config=LOCAL, lease_seconds=30, **settings):
        names = {"requests": f"{name}:requests", "replies": f"{name}:replies"}
        queue = redis.queue(lease_seconds=lease_seconds, **names)
        started = worker({"queues": [queue], "drain_seconds": 0} | config | settings)
        started.client = redis.client(**names)
        return started

    return start


def gated(directory):
    """A command that says its process id in a file, and then waits for another."""
    return f"echo $$ > {directory}/pid; {until(directory / 'gate')}; echo through"


def wait_pid(directory):
    return int(wait_for(lambda: (directory / "pid").exists() and (directory / "pid").read_text()))


def test_a_session_keeps_its_workspace_until_it_is_closed(worker, client):
    w = worker({"drain_seconds": 0}, options={"spares": 0})
    first = client.shell("pwd; echo kept > note", session_id="s")
    assert first.stdout == "/workspace\n"
    assert first.metadata["mode"] == "session"
    assert client.shell("cat note", session_id="s").stdout == "kept\n"

    for other in (
        {"session_id": "t"},
        {"session_id": "s", "tenant": "a"},
        {"session_id": "s", "user": "a"},
        {},
    ):
        assert client.shell("ls /workspace 2>/dev/null; true", **other).stdout == ""

    assert client.shell("sleep 60", session_id="s", timeout_seconds=0.05).kind == "timeout"
    assert client.shell("cat note", session_id="s").stdout == "kept\n"

    for mode in ("644", "0"):
        assert client.shell(f"chmod {mode} .", session_id="s")["success"]
        assert client.shell("cat note", session_id="s").stdout == "kept\n"

    assert client.call(CLOSE)["result"] == {"closed": True}
    wait_for(lambda: first.metadata["container_id"] not in [c["Id"] for c in w.containers()])
    assert client.call(CLOSE)["result"] == {"closed": False}
    assert client.shell("ls", session_id="s").stdout == ""


def test_a_lost_container_is_never_an_empty_workspace(worker, client, engine):
    worker({"drain_seconds": 0}, options={"spares": 0})
    engine.kill(client.shell("true", session_id="s").metadata["container_id"])
    for _ in range(3):
        lost = client.shell("true", session_id="s")
        assert (lost.kind, lost.metadata["retryable"]) == ("session_lost", False)
    assert "session_close" in lost["error"]
    assert client.call(CLOSE)["result"] == {"closed": True}
    assert client.shell("echo again", session_id="s").stdout == "again\n"


def test_an_idle_session_expires(worker, client):
    w = worker(options={"spares": 0, "session_ttl_seconds": 0.3})
    assert client.shell("sleep 1; echo outlasted", session_id="s").stdout == "outlasted\n"
    wait_for(lambda: not w.containers())
    lost = client.shell("true", session_id="s")
    assert lost.kind == "session_lost"
    assert "session_ttl_seconds" in lost["error"]


def test_a_session_that_never_started_leaves_nothing(worker, client, redis):
    worker(options={"image": "toolq-test:absent", "pull_policy": "never"})
    assert client.call({"tool": "shell", "session_id": "s"}).kind == "bad_envelope"
    assert [client.shell("true", session_id="s").kind for _ in range(2)] == ["image", "image"]
    wait_for(lambda: not redis.db.keys("toolq:session:*"))


def test_the_first_rule_chooses_the_container(pool):
    other = {"name": "local", "options": {"env": {"A": "1"}}}
    client = pool("a", {"policy": {"rules": {"shell": "local", "ping": "local", "python": other}}}).client
    assert client.call(CLOSE)["result"] == {"closed": False}
    assert client.shell("true", session_id="s")["success"]
    assert client.call({"tool": "ping", "session_id": "s"})["success"]
    conflict = client.call({"tool": "python", "arguments": {"code": ""}, "session_id": "s"})
    assert conflict.kind == "session_conflict"
    assert "`shell`" in conflict["error"] and "`python`" in conflict["error"]
    assert client.call({"tool": "other", "session_id": "s"}).kind == "no_rule"
    assert client.call({"tool": "session_close"}).kind == "bad_envelope"
    assert client.call(CLOSE)["result"] == {"closed": True}


def test_a_session_is_never_evicted(pool):
    client = pool("a", max_containers=2).client
    for name in "st":
        assert client.shell(f"echo {name} > note", session_id=name)["success"]
    for refused in (client.shell("true", session_id="u"), client.shell("true")):
        assert (refused.kind, refused.metadata["retryable"]) == ("no_capacity", True)
    assert client.shell("cat note", session_id="t").stdout == "t\n"
    assert client.call(CLOSE)["success"]
    assert client.shell("true", session_id="u")["success"]


def test_sessions_leave_room_for_other_calls(pool):
    client = pool("a", max_containers=8).client
    kinds = [client.shell("true", session_id=str(number)).kind for number in range(8)]
    assert kinds == [None] * 7 + ["no_capacity"]
    assert client.shell("true")["success"]


def test_any_worker_hands_a_call_to_the_owner(pool, worker, redis, kafka):
    owner, other = pool("a"), pool("b")
    stranger = worker(LOCAL | {"queues": [kafka.queue()], "store_url": redis.url}, http={})
    assert owner.client.shell("echo kept > note", session_id="s")["success"]
    big = "\x01é" * 200_000
    for client in (other.client, kafka.client(), stranger.http()):
        result = client.call(shell("cat note; wc -c", stdin=big[:100_000], session_id="s"), job_id="mine")
        assert result.stdout == "kept\n150000\n"
        assert (result.metadata["worker"], result.metadata["job_id"]) == (owner.name, "mine")
    assert other.client.shell("cat", stdin=big, session_id="s").stdout == big

    assert other.client.call(CLOSE)["result"] == {"closed": True}
    assert owner.client.shell("ls", session_id="s").stdout == ""
    assert owner.client.call(CLOSE)["success"]
    assert other.client.shell("true", session_id="s").metadata["worker"] == other.name
    assert stranger.http().shell("true", session_id="s").metadata["worker"] == other.name
    wait_for(lambda: all(redis.db.xlen(key) == 0 for key in redis.db.keys("toolq:inbox:*")))


def test_first_calls_at_once_agree_on_one_owner(pool):
    workers = [pool(name, concurrency=2) for name in "abc"]
    sent = [
        (w.client, name, w.client.send_shell(f"echo {name} >> log", session_id=name))
        for name in "0123456789"
        for w in workers * 2
    ]
    owners = {(name, client.result(job).metadata["worker"]) for client, name, job in sent}
    assert len(owners) == 10
    for name, _ in owners:
        assert workers[0].client.shell("cat log", session_id=name).stdout == f"{name}\n" * 6


def test_a_dead_owner_strands_no_job(pool, tmp_path):
    owner, other = pool("a", lease_seconds=3), pool("b")
    assert owner.client.shell("true", session_id="s")["success"]
    running = other.client.send_shell(gated(tmp_path), session_id="s")
    wait_pid(tmp_path)
    owner.kill()
    later = other.client.send_shell("true", session_id="s")
    assert [result.kind for result in other.client.results([running, later])] == ["session_lost"] * 2
    wait_for(lambda: not other.client.pending())
    assert other.client.call(CLOSE)["result"] == {"closed": True}
    assert other.client.shell("true", session_id="s").metadata["worker"] == other.name


def test_an_owner_that_was_taken_for_dead_gives_its_session_up(pool):
    owner, other = pool("a", lease_seconds=3), pool("b")
    assert owner.client.shell("true", session_id="s")["success"]
    owner.pause()
    assert other.client.shell("true", session_id="s").kind == "session_lost"
    owner.resume()
    owner.wait_log("a session is given up")
    assert owner.client.shell("true", session_id="s").kind == "session_lost"


def test_a_draining_owner_serves_its_sessions_until_they_close(pool):
    owner, other = pool("a", drain_seconds=600), pool("b")
    assert owner.client.shell("echo kept > note", session_id="s")["success"]
    owner.signal(15)
    owner.wait_log("draining")
    assert other.client.shell("cat note", session_id="s").stdout == "kept\n"
    assert other.client.call(CLOSE)["result"] == {"closed": True}
    assert owner.wait_exit() == 0


def test_a_stopped_owner_says_so_at_once(pool, redis, tmp_path):
    owner, other = pool("a"), pool("b")
    assert owner.client.shell("true", session_id="s")["success"]
    running = other.client.send_shell(gated(tmp_path), session_id="s")
    wait_pid(tmp_path)
    assert owner.stop() == 0
    for lost in (other.client.result(running), other.client.shell("true", session_id="s")):
        assert lost.kind == "session_lost"
        assert "stopped" in lost["error"]
    assert len(redis.db.keys("toolq:worker:*")) == 1
    assert redis.db.ttl(redis.db.keys("toolq:session:*")[0]) == pytest.approx(86400, abs=600)


def test_a_caller_who_hangs_up_on_one_worker_ends_the_call_on_another(pool, worker, tmp_path):
    owner, other = pool("a"), worker(LOCAL, http={})
    assert owner.client.shell("true", session_id="s")["success"]
    caller = other.http()
    job = caller.send_shell(gated(tmp_path), session_id="s")
    pid = wait_pid(tmp_path)
    caller.hang_up(job)
    wait_for(lambda: not is_alive(pid))
    assert owner.client.shell("true", session_id="s")["success"]


def test_sessions_outlast_a_store_that_loses_its_data(pool, redis):
    owner, other = pool("a"), pool("b")
    assert owner.client.shell("echo kept > note", session_id="s")["success"]
    redis.restart(keep_data=False)
    wait_for(lambda: redis.db.keys("toolq:session:*"))
    assert other.client.shell("cat note", session_id="s").stdout == "kept\n"


def test_a_call_crosses_once_when_the_answer_is_lost(pool, redis, proxy, worker):
    link = proxy(redis)
    owner = pool("a")
    other = worker(LOCAL | {"queues": [], "store_url": f"redis://127.0.0.1:{link.port}"}, http={})
    caller = other.http()
    assert owner.client.shell("touch log", session_id="s")["success"]
    assert caller.shell("true", session_id="s")["success"]
    link.drop_answers()
    job = caller.send_shell("echo ran >> log", session_id="s")
    wait_for(lambda: owner.client.shell("cat log", session_id="s").stdout)
    link.restore()
    link.reset()
    assert caller.result(job)["success"]
    assert caller.shell("cat log", session_id="s").stdout == "ran\n"


def test_a_worker_with_no_broker_keeps_sessions_itself(worker):
    client = worker(LOCAL | {"queues": []}, http={}).http()
    assert client.shell("echo kept > note", session_id="s")["success"]
    assert client.shell("cat note", session_id="s").stdout == "kept\n"
    assert client.call(CLOSE)["result"] == {"closed": True}
    assert client.shell("ls", session_id="s").stdout == ""


def test_kafka_alone_cannot_keep_sessions(worker, kafka, client):
    worker(LOCAL)
    refused = client.shell("true", session_id="s")
    assert refused.kind == "forbidden"
    assert "store_url" in refused["error"]


def test_sessions_are_kept_where_session_close_is_forwarded(pool):
    far = pool("far", store_prefix="far:", http={"listen": "127.0.0.1:0"})
    forward = {"name": "qworker", "options": {"transport": "http", "endpoint": far.url}}
    near = pool("near", {"policy": {"rules": {"python": "local", "*": forward}}}).client
    assert near.shell("echo kept > note", session_id="s")["success"]
    assert far.client.shell("cat note", session_id="s").stdout == "kept\n"
    assert (
        near.call({"tool": "python", "arguments": {"code": ""}, "session_id": "s"}).kind == "session_conflict"
    )
    assert near.call(CLOSE)["result"] == {"closed": True}


@pytest.mark.parametrize("rule", ["*", "shell"])
def test_asking_after_a_process_opens_no_session(pool, rule):
    client = pool("a", {"policy": {"rules": {rule: "local"}}}).client
    for tool in ("process_output", "process_kill"):
        reply = client.call({"tool": tool, "arguments": {"process_id": "p1"}, "session_id": "s"})
        assert (reply.kind, "no such session" in reply["error"]) == ("tool_error", True)
    assert client.call(CLOSE)["result"] == {"closed": False}
