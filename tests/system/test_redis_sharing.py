"""A worker does not sit on jobs that another could run."""

import signal

from harness import shell, wait_for

TWO_RULES = {"concurrency": 4, "policy": {"rules": {"shell": "docker", "ping": "local"}}}


def test_jobs_whose_engine_is_down_go_to_another_worker(worker, redis):
    client = redis.client()
    worker(TWO_RULES, env={"DOCKER_HOST": "unix:///nonexistent/docker.sock"}, engine=None)
    jobs = client.send_many([shell("true")] * 200)
    assert client.call({"tool": "ping"})["success"]
    healthy = worker(TWO_RULES)
    facts = {(result.metadata["worker"], result.metadata["attempt"]) for result in client.results(jobs)}
    assert facts == {(healthy.name, 1)}


def test_jobs_that_wait_aside_go_to_a_worker_that_joins(worker, redis, tmp_path):
    client = redis.client()
    rules = {"shell": {"name": "local", "concurrency": 1}, "ping": "local"}
    config = {"concurrency": 4, "policy": {"rules": rules}}
    first = worker(config)
    blocker = client.send_shell(f"until [ -e {tmp_path}/go ]; do sleep 0.1; done")
    jobs = client.send_many([shell("true")] * 100)
    assert client.call({"tool": "ping"})["success"]
    worker(config)
    wait_for(lambda: sum(bool(client.replies(job)) for job in jobs) >= 90)
    (tmp_path / "go").touch()
    assert client.result(blocker).metadata["worker"] == first.name
    assert all(result["success"] for result in client.results(jobs))


def test_jobs_handed_back_after_a_flush_are_queued_anew(worker, redis, tmp_path):
    client = redis.client()
    config = {"policy": {"rules": {"*": {"name": "local", "concurrency": 1}}}}
    first = worker(config)
    jobs = client.send_many([shell(f"until [ -e {tmp_path}/go ]; do sleep 0.1; done")] * 5)
    wait_for(lambda: len(client.pending()) == 5)
    redis.db.flushall()
    first.signal(signal.SIGHUP)
    first.wait_log("the policy is reloaded")
    first.signal(signal.SIGTERM)
    first.wait_log("draining")
    (tmp_path / "go").touch()
    assert first.wait_exit() == 0
    worker(config)
    assert all(result["success"] for result in client.results(jobs))
