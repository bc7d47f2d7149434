"""Which container a call gets, and how many there are."""

import datetime
import os

import pytest

from harness import BUSYBOX_IMAGE, shell, wait_for, with_growing_timeout
from jobs import GatedJob, local


def container(result):
    assert result["success"], result
    return result.metadata["container_id"]


def gated(directory):
    """Options and a command for calls that announce themselves, then wait until `directory`/go exists."""
    directory.mkdir()
    directory.chmod(0o777)
    options = {"volumes": [f"{directory}:/gate"], "image": BUSYBOX_IMAGE}
    return options, "mktemp /gate/started.XXXXXX; until [ -e /gate/go ]; do sleep 0.1; done"


def started(directory):
    return len(list(directory.glob("started.*")))


def test_warm_containers_are_for_one_user_of_one_tenant(worker, client):
    worker(options={"mode": "warm"})
    callers = [
        {},
        {"tenant": "a", "user": "b"},
        {"tenant": "a", "user": "c"},
        {"tenant": "ab"},
        {"user": "ab"},
    ]
    for number, caller in enumerate(callers):
        assert client.shell(f"ls /tmp; echo {number} > /tmp/mine", **caller).stdout == ""
    for number, caller in enumerate(callers):
        assert client.shell("cat /tmp/mine", **caller).stdout == f"{number}\n"


def test_clean_containers_are_used_again_but_never_for_another_tenant(worker, client):
    worker(options={"mode": "clean"})
    jobs = {tenant: client.send_many([shell("true", tenant=tenant)] * 100) for tenant in "ab"}
    used = {tenant: {container(result) for result in client.results(ids)} for tenant, ids in jobs.items()}
    assert not used["a"] & used["b"]
    assert len(used["a"]) < 50


def test_an_ephemeral_container_runs_one_call_and_goes(worker, client, engine):
    worker(options={"mode": "ephemeral"})
    used = {container(result) for result in client.results(client.send_many([shell("true")] * 8))}
    assert len(used) == 8
    wait_for(lambda: not any(engine.inspect(id) for id in used))


def test_spares_are_started_ahead_and_replaced(worker, client):
    w = worker(options={"mode": "ephemeral", "spares": 3})

    def spares():
        running = {c["Id"] for c in w.containers() if c["State"] == "running"}
        return len(running) == 3 and running

    before = wait_for(spares)
    used = container(client.shell("true"))
    assert used in before
    wait_for(lambda: used not in (spares() or {used}))


def test_idle_containers_go_but_not_while_a_call_runs(worker, client):
    w = worker(options={"mode": "warm", "idle_ttl_seconds": 0.5})
    assert client.shell("sleep 1.5; echo done").stdout == "done\n"
    wait_for(lambda: not w.containers())
    assert client.shell("echo again").stdout == "again\n"


def test_a_second_warm_container_starts_only_when_the_first_is_full(worker, client, tmp_path):
    options, command = gated(tmp_path / "gate")
    w = worker(options=options | {"mode": "warm", "calls_per_container": 3, "spares": 0})
    jobs = client.send_many([shell(command)] * 3)
    wait_for(lambda: started(tmp_path / "gate") == 3)
    assert len(w.containers()) == 1
    jobs.append(client.send_shell(command))
    wait_for(lambda: started(tmp_path / "gate") == 4)
    (tmp_path / "gate/go").touch()
    assert len({container(result) for result in client.results(jobs)}) == 2


@pytest.mark.plain
def test_calls_that_sleep_get_a_container_each_up_to_the_concurrency(worker, client, tmp_path):
    options, command = gated(tmp_path / "gate")
    worker({"concurrency": 12}, options=options)
    jobs = client.send_many([shell(command)] * 24)
    wait_for(lambda: started(tmp_path / "gate") >= 12)
    assert started(tmp_path / "gate") == 12
    (tmp_path / "gate/go").touch()
    assert all(result["success"] for result in client.results(jobs))


def test_a_worker_takes_no_more_than_it_can_run(worker, client, tmp_path):
    worker(local(concurrency=4, drain_seconds=0))
    client.shell("true")  # while a sandbox is slow to start, the worker reads on
    jobs = [GatedJob(client, tmp_path, f"job{number}") for number in range(12)]
    jobs[3].wait_run()
    jobs[0].finish()
    jobs[4].wait_run()
    assert len(client.pending()) == 4


def test_a_timeout_retires_a_warm_container_once_its_other_calls_end(worker, client, engine, tmp_path):
    options, command = gated(tmp_path / "gate")
    worker(options=options | {"mode": "warm"})
    neighbour = client.send_shell(command)
    wait_for(lambda: started(tmp_path / "gate"))
    timed_out = client.shell("trap '' TERM; sleep 100", timeout_seconds=0.2)
    assert timed_out.kind == "timeout"
    retired = timed_out.metadata["container_id"]
    assert container(client.shell("true")) != retired
    (tmp_path / "gate/go").touch()
    assert container(client.result(neighbour)) == retired
    wait_for(lambda: not engine.inspect(retired))


def test_more_tenants_than_containers_take_turns(worker, client):
    w = worker({"max_containers": 2})
    jobs = client.send_many([shell("true", tenant=f"t{i % 6}") for i in range(60)])
    most = 0

    def finished():
        nonlocal most
        most = max(most, len(w.containers()))
        return all(client.replies(job) for job in jobs)

    wait_for(finished)
    assert len({container(result) for result in client.results(jobs)}) < len(jobs) / 2
    assert most <= 2


def test_a_busy_tenant_gives_way_to_one_with_no_container(worker, client):
    worker({"concurrency": 500}, options={"max_containers": 1, "spares": 0})
    backlog = client.send_many([shell("sleep 0.2", tenant="busy")] * 400)
    client.result(backlog[0])
    assert client.shell("echo mine", tenant="other").stdout == "mine\n"
    assert not client.replies(backlog[-1])


@pytest.mark.every_broker
def test_a_full_rule_does_not_hold_up_the_others(worker, client, tmp_path):
    options, command = gated(tmp_path / "gate")
    for limit in ({"concurrency": 1, "options": options}, {"options": options | {"max_containers": 1}}):
        w = worker(
            {"concurrency": 4, "policy": {"rules": {"shell": {"name": "docker"} | limit, "ping": "local"}}}
        )
        before = started(tmp_path / "gate")
        blocked = client.send_many([shell(command)] * 20)
        assert client.call({"tool": "ping"})["success"]
        assert wait_for(lambda before=before: started(tmp_path / "gate") - before) == 1
        (tmp_path / "gate/go").touch()
        assert all(result["success"] for result in client.results(blocked))
        (tmp_path / "gate/go").unlink()
        assert w.stop() == 0


def test_the_rule_caps_the_timeout(worker, client):
    worker({"policy": {"rules": {"*": {"name": "docker", "remote_timeout_seconds": 0.3}}}})
    for fields in ({}, {"timeout_seconds": 100}):
        result = client.shell("sleep 100", **fields)
        assert result.kind == "timeout"
        assert "0.3 s" in result["error"]


def test_a_frozen_container_still_times_out(worker, client, engine):
    worker(options={"mode": "warm", "spares": 0})
    frozen = container(client.shell("true"))
    engine.docker("pause", frozen)
    assert client.shell("true", timeout_seconds=0.1).kind == "timeout"
    assert container(client.shell("true")) != frozen
    wait_for(lambda: not engine.inspect(frozen))


def test_a_call_that_its_container_cannot_start_goes_to_another(worker, client, engine):
    worker({"drain_seconds": 0}, options={"mode": "warm", "pids_limit": 16, "spares": 0})
    crowded = container(client.shell("true"))
    hog = "import os, time\ntry:\n  while os.fork(): pass\nexcept OSError: pass\ntime.sleep(100)"
    client.send_shell(["python", "-c", hog])
    wait_for(lambda: len(engine.request("GET", f"/containers/{crowded}/top")["Processes"]) == 16)
    result = client.shell("true")
    assert container(result) != crowded
    assert result.metadata["attempt"] == 2


def test_a_warm_container_is_retired_while_the_late_call_is_still_dying(worker, client, tmp_path):
    options, _ = gated(tmp_path / "gate")
    worker(options=options | {"mode": "warm"})
    warned = tmp_path / "gate/term"

    def overrun(seconds):
        command = "trap 'touch /gate/term' TERM; while :; do sleep 0.1; done"
        job = client.send_shell(command, timeout_seconds=seconds)
        wait_for(lambda: warned.exists() or client.replies(job))
        return job

    late = with_growing_timeout(overrun, lambda _: warned.exists())
    assert container(client.shell("true")) != client.result(late).metadata["container_id"]


@pytest.mark.plain
def test_calls_that_need_cpu_wait_for_it_outside_the_containers(worker, client):
    cores = len(os.sched_getaffinity(0))
    worker()
    burn = shell(["python", "-c", "import time\nwhile time.process_time() < 0.1: pass"])
    results = client.results(client.send_many([burn] * 12 * cores), timeout=120)
    assert len({container(result) for result in results}) <= 6 * cores


@pytest.mark.plain
def test_endless_loops_do_not_shut_out_a_short_call(worker, client):
    worker({"drain_seconds": 0}, options={"nano_cpus": 0})
    loops = client.send_many([shell("while :; do :; done")] * 2 * len(os.sched_getaffinity(0)))
    assert client.shell("echo in").stdout == "in\n"
    assert not any(client.replies(job) for job in loops)


@pytest.mark.every_broker
def test_a_rule_with_no_image_fails_its_backlog_and_lets_others_by(worker, client):
    broken = {"name": "docker", "options": {"image": "absent:1", "pull_policy": "never"}}
    worker({"policy": {"rules": {"shell": broken, "ping": "docker"}}})
    doomed = client.send_many([shell("true")] * 2500)
    assert client.call({"tool": "ping"})["success"]
    assert {result.kind for result in client.results(doomed)} == {"image"}


@pytest.mark.every_broker
def test_a_rule_with_no_engine_keeps_its_backlog_and_lets_others_by(worker, client):
    rules = {"shell": "docker", "ping": "local"}
    worker({"concurrency": 4, "policy": {"rules": rules}}, engine=None)
    stuck = client.send_many([shell("true")] * 50)
    for _ in range(2):
        assert client.call({"tool": "ping"})["success"]
    assert not any(client.replies(job) for job in stuck)


@pytest.mark.every_broker
def test_a_waiting_job_is_answered_when_it_expires(worker, client):
    worker({"drain_seconds": 0, "policy": {"rules": {"*": {"name": "local", "concurrency": 1}}}})
    client.send_shell("sleep 100")
    soon = datetime.datetime.now(datetime.timezone.utc) + datetime.timedelta(seconds=1)
    assert client.shell("true", expires_at=soon.isoformat()).kind == "expired"


@pytest.mark.parametrize("mode", ["clean", "warm"])
def test_pings_of_any_size_mingle_with_programs_in_one_container(worker, client, mode):
    worker(options={"mode": mode, "max_containers": 1, "spares": 0})
    texts = [str(number) * (400_000 if number % 50 == 0 else 1) for number in range(200)]
    pings = [{"tool": "ping", "arguments": {"text": text}} for text in texts]
    hopeless = pings[100] | {"timeout_seconds": 0.000001}
    jobs = client.send_many([*pings[:100], shell("echo hi"), hopeless, *pings[100:]])
    *results, program, cut_short = client.results([*jobs[:100], *jobs[102:], *jobs[100:102]])
    assert [result["result"]["text"] for result in results] == texts
    assert program.stdout == "hi\n"
    assert cut_short.kind == "timeout" or cut_short["result"] == hopeless["arguments"]
    assert {result.metadata["attempt"] for result in results} == {1}


def test_many_large_pings_fit_in_a_small_container(worker, client):
    worker(options={"mem_limit": "16m", "max_containers": 1, "spares": 0})
    jobs = client.send_many([{"tool": "ping", "arguments": {"text": "x" * 500_000}}] * 64)
    assert {(result["success"], result.metadata["attempt"]) for result in client.results(jobs)} == {(True, 1)}
