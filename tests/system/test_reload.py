"""HUP."""

import json
import signal

import pytest

from harness import PYTHON_IMAGE, RedisServer, shell, wait_for
from jobs import PING, GatedJob, local, readiness

LISTENER = {"listen": "127.0.0.1:0"}


def saying(word, **settings):
    return {"name": "local", "options": {"env": {"WORD": word}}} | settings


@pytest.fixture
def service(redis, tmp_path, toolq, engine):
    """Starts a worker on these rules. Its reload() writes the file anew, and returns the log's verdict."""
    path = tmp_path / "config.json"

    def write(rules, **settings):
        config = {"queues": [redis.queue()], "policy": {"rules": rules}, "drain_seconds": 0} | settings
        path.write_text(json.dumps(config) if isinstance(rules, dict) else rules)

    def reload(rules, **settings):
        before = len(started.log)
        write(rules, **settings)
        started.signal(signal.SIGHUP)
        return wait_for(lambda: "reloaded" in (news := started.log[before:]) and news)

    def start(rules, **settings):
        nonlocal started
        write(rules, **settings)
        started = toolq.serve(path, engine=engine)
        started.reload = reload
        started.wait_ready()
        return started

    started = None
    yield start
    with started:
        pass


def test_no_call_is_dropped_and_new_ones_follow_the_new_policy(service, client, tmp_path):
    worker = service({"shell": saying("0")})
    running = GatedJob(client, tmp_path)
    running.wait_run()
    jobs = []
    for number in range(1, 6):
        jobs += client.send_many([shell("echo $WORD")] * 40)
        assert "is reloaded" in worker.reload({"ping": "local", "sh*": saying(str(number))})
        assert client.shell("echo $WORD").stdout == f"{number}\n"
    assert all(result["success"] for result in client.results(jobs))
    assert client.call(PING)["success"]
    running.finish()
    assert client.result(running.id).metadata["rule"] == "shell"
    assert len(running.runs) == 1


def test_a_bad_file_leaves_the_old_policy(service, client):
    worker = service({"shell": saying("old")})
    assert "line 1" in worker.reload("{")
    assert "did you mean `docker`" in worker.reload({"shell": "dokcer"})
    assert client.shell("echo $WORD").stdout == "old\n"
    assert "only at a restart" in worker.reload({"shell": saying("new")}, concurrency=3)
    assert client.shell("echo $WORD").stdout == "new\n"


def test_a_rules_limit_counts_the_calls_from_before(service, client, tmp_path):
    worker = service({"shell": saying("old", concurrency=1), "ping": "local"})
    first = GatedJob(client, tmp_path, "first")
    first.wait_run()
    worker.reload({"shell": saying("new", concurrency=1), "ping": "local"})
    second = GatedJob(client, tmp_path, "second")
    assert client.call(PING)["success"]
    assert second.runs == []
    worker.reload({"shell": saying("new", concurrency=2), "ping": "local"})
    second.wait_run()
    for job in (first, second):
        job.finish()
        assert client.result(job.id)["success"]


def test_a_session_keeps_its_container(service, client):
    worker = service({"builtin": saying("old")})
    assert client.shell("echo kept > note", session_id="s")["success"]
    worker.reload({"builtin": saying("new")})
    assert client.shell("true", session_id="s").kind == "session_conflict"
    read = {"tool": "read_file", "arguments": {"path": "note"}, "session_id": "s"}
    assert client.call(read)["result"]["content"] == "kept\n"
    worker.reload({"sh*": saying("old")})
    assert client.shell("cat note", session_id="s").stdout == "kept\n"


def test_containers_follow_the_policy(service, client):
    def rule(word):
        return {"name": "docker", "options": {"image": PYTHON_IMAGE, "spares": 1, "env": {"WORD": word}}}

    worker = service({"shell": rule("old"), "ping": rule("same")})
    same = [client.call(call).metadata["container_id"] for call in (shell("true"), PING)][1]
    worker.reload({"ping": rule("same")})
    wait_for(lambda: {container["Labels"]["toolq.rule"] for container in worker.containers()} == {"ping"})
    assert same in [container["Id"] for container in worker.containers()]


def test_an_engine_that_no_rule_names_counts_for_nothing(service, client, tmp_path):
    absent = {"name": "docker", "options": {"docker_host": f"unix://{tmp_path}/absent.sock"}}
    worker = service({"shell": "local", "ping": absent}, http=LISTENER)
    running = GatedJob(client, tmp_path)
    running.wait_run()
    assert readiness(worker) == (True, ["engine"])
    worker.reload({"ping": "local"})
    wait_for(lambda: readiness(worker) == (True, []))

    worker.reload({"ping": absent})
    wait_for(lambda: readiness(worker) == (True, ["engine"]))
    running.finish()
    assert client.result(running.id)["success"]
    wait_for(lambda: readiness(worker) == (False, ["engine"]))
    worker.reload({"ping": "local"})
    assert client.call(PING)["success"]


def test_a_far_pool_that_no_rule_names_is_left_after_its_calls(service, worker, client, tmp_path):
    with RedisServer(tmp_path / "far") as far:
        options = {"transport": "redis", "redis_url": far.url, "request_stream": "toolq:requests"}
        forwarding = {"*": {"name": "qworker", "options": options}}
        far_worker = worker(local(queues=[far.queue()]))
        near = service(forwarding)
        running = GatedJob(client, tmp_path)
        running.wait_run()
        near.reload({"*": "local"})
        assert client.call(PING).metadata["executor"] == "local"
        running.finish()
        assert client.result(running.id)["success"]
        assert far_worker.stop() == 0
        wait_for(lambda: len(far.db.client_list()) == 1)

        near.reload(forwarding)
        far_worker = worker(local(queues=[far.queue()]))
        assert client.call(PING).metadata["forwarded_to"]["worker"] == far_worker.name
        assert far_worker.stop() == 0
