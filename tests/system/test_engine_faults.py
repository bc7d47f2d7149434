"""An engine that is absent, restarts, or is reached over a network that fails."""

import pytest

from harness import shell, wait_for

DOWN = "the Docker engine is unavailable"


def one_attempt(**options):
    """A config under which a job fails if an outage costs it an attempt."""
    return {"policy": {"rules": {"*": {"name": "docker", "max_attempts": 1, "options": options}}}}


@pytest.mark.every_broker
def test_work_waits_for_an_engine_that_is_absent_at_start_up(own_engine, worker, client):
    own_engine.stop()
    w = worker(one_attempt(), wait=False)
    job = client.send_shell("echo hi")
    w.wait_log(f"{DOWN}.*{own_engine.address}.*DOCKER_HOST")
    assert not client.replies(job)
    own_engine.start()
    result = client.result(job)
    assert (result.stdout, result.metadata["attempt"]) == ("hi\n", 1)
    assert w.log.count(DOWN) == 1


@pytest.mark.plain
def test_work_resumes_after_a_restart(own_engine, worker, client):
    w = worker(one_attempt(spares=0))
    first = client.shell("true").metadata["container_id"]
    own_engine.stop()
    w.wait_log(DOWN)
    jobs = client.send_many([shell("echo hi")] * 3)
    own_engine.start()
    for result in client.results(jobs):
        assert (result.stdout, result.metadata["attempt"]) == ("hi\n", 1)
    wait_for(lambda: not own_engine.inspect(first))


def test_a_restart_amid_starts_loses_no_job_and_leaves_no_container(own_engine, worker, client):
    w = worker(options={"mode": "ephemeral", "read_only": True})
    jobs = client.send_many([shell(f"echo {number}") for number in range(12)])
    client.result(jobs[0])
    own_engine.restart()
    assert [result.stdout for result in client.results(jobs)] == [f"{number}\n" for number in range(12)]
    assert w.stop() == 0
    assert w.containers() == []


@pytest.mark.plain
def test_a_restart_leaves_none_of_our_volumes_and_all_of_other_peoples(own_engine, worker, client):
    theirs = own_engine.request("POST", "/volumes/create", {})["Name"]
    before = own_engine.volumes()
    w = worker(options={"workdir": "/workspace", "mode": "warm", "read_only": True, "spares": 0})
    assert client.shell("true")["success"]
    ours = own_engine.volumes() - before
    assert len(ours) == 2
    own_engine.stop()
    w.wait_log(DOWN)
    own_engine.start()
    wait_for(lambda: not ours & own_engine.volumes())
    own_engine.request("DELETE", f"/volumes/{theirs}")  # fails if it is gone


def test_a_volume_that_outlasted_its_container_is_swept(worker, engine):
    name = engine.request("POST", "/volumes/create", {"Labels": {"toolq.managed": "true"}})["Name"]
    worker(options={"spares": 0}).wait_log(f"removed the abandoned volume {name[:12]}")
    assert name not in engine.volumes()


def test_a_start_whose_answer_is_lost_is_no_failure(worker, client, engine, proxy):
    link = proxy(engine)
    w = worker(options={"docker_host": f"tcp://127.0.0.1:{link.port}", "spares": 0})
    link.drop_answers_after(b"/start ")
    job = client.send_shell("echo hi")
    (started,) = wait_for(lambda: [c["Id"] for c in w.containers() if c["State"] == "running"])
    next(each for each in link.links if each.drops_answers).reset()
    assert client.result(job).metadata["container_id"] == started


def test_a_container_used_before_its_start_is_answered_goes_by_itself(worker, client, engine, proxy):
    link = proxy(engine)
    worker(options={"docker_host": f"tcp://127.0.0.1:{link.port}", "spares": 0, "mode": "ephemeral"})
    link.drop_answers_after(b"/start ")
    container = client.shell("true").metadata["container_id"]
    wait_for(lambda: not engine.inspect(container))
    link.drop_answers_after(b"/wait?condition=removed ")  # a forced removal would end at its 404
    next(each for each in link.links if each.drops_answers).reset()
    wait_for(lambda: not link.triggers)


def test_a_call_cut_off_by_a_stopping_engine_blames_the_engine(own_engine, worker, client):
    w = worker(one_attempt(spares=0, max_containers=1))
    container = client.shell("true").metadata["container_id"]
    job = client.send_shell("exec sleep 100")
    wait_for(lambda: "sleep 100" in str(own_engine.request("GET", f"/containers/{container}/top")))
    own_engine.stop()
    result = client.result(job)
    assert result.metadata["retryable"]
    assert DOWN in result["error"]
    assert w.stop() == 0


@pytest.mark.every_broker
def test_a_reset_connection_costs_the_container_and_not_the_job(worker, client, engine, proxy):
    link = proxy(engine)
    worker(
        options={"docker_host": f"tcp://127.0.0.1:{link.port}", "spares": 0},
        env={"http_proxy": "127.0.0.1:1"},
    )
    first = client.shell("true").metadata["container_id"]
    link.reset()
    wait_for(lambda: not engine.inspect(first))
    assert client.shell("echo hi").stdout == "hi\n"


def test_a_silent_engine_is_noticed(worker, client, engine, proxy):
    link = proxy(engine)
    w = worker(one_attempt(docker_host=f"tcp://127.0.0.1:{link.port}", spares=0))
    link.silence()
    job = client.send_shell("echo hi")
    w.wait_log(DOWN)
    link.restore()
    link.reset()
    assert client.result(job).stdout == "hi\n"


def test_run_says_how_to_get_an_engine(toolq):
    done = toolq("run", "--", "true")
    assert done.returncode != 0
    assert "no-engine: No such file or directory" in done.stderr
    assert "DOCKER_HOST" in done.stderr


def test_something_else_listening_is_not_taken_for_an_engine(toolq, redis):
    done = toolq("run", "--", "true", env={"DOCKER_HOST": f"tcp://127.0.0.1:{redis.port}"})
    assert done.returncode != 0
    assert DOWN in done.stderr
