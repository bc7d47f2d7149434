"""toolq cancel."""

import json

import pytest

from harness import shell, wait_for
from jobs import PING, GatedJob, is_alive, local


@pytest.fixture
def cancel(toolq, store):
    def run(*job_ids):
        done = toolq("cancel", "--json", "--", *job_ids, config=store)
        assert (done.returncode, json.loads(done.stdout)) == (0, {"cancelled": list(job_ids)}), done.stderr

    return run


def spin(directory):
    return f"trap 'echo termed; exit' TERM; echo begun; touch {directory}/begun; while :; do sleep 0.02; done"


@pytest.mark.every_broker
def test_running_waiting_and_queued_jobs(worker, client, store, cancel, tmp_path):
    early = client.send_shell(f"touch {tmp_path}/ran")
    cancel(early)
    worker(local(at_once=1) | store)
    assert (client.result(early).kind, client.result(early).metadata["attempt"]) == ("cancelled", 0)

    running = client.send_shell(spin(tmp_path))
    wait_for((tmp_path / "begun").exists)
    waiting, spared = client.send_shell(f"touch {tmp_path}/ran"), client.send_shell("echo spared")
    cancel(waiting, "no such job")
    assert client.result(waiting).kind == "cancelled"
    cancel(running)
    result = client.result(running)
    assert (result.kind, result.metadata["retryable"]) == ("cancelled", False)
    assert result["result"]["stdout"] == "begun\ntermed\n"
    assert client.result(spared).stdout == "spared\n"
    assert not (tmp_path / "ran").exists()
    assert client.dead() == []


def test_an_id_that_is_used_again_runs(worker, client, cancel):
    cancel("again")
    worker(local())
    assert client.call(PING, job_id="again")["success"]


def test_later_cases_do_not_run(worker, client, cancel, tmp_path):
    worker(local())
    command = f"read n; echo $n; [ $n = 1 ] && exit 3; {spin(tmp_path)}"
    job = client.send_shell(command, cases=[{"stdin": f"{number}\n"} for number in (1, 2, 3)])
    wait_for((tmp_path / "begun").exists)
    cancel(job)
    result = client.result(job)
    assert result.kind == "cancelled"
    assert [case["error_kind"] for case in result["result"]["cases"]] == ["exit", "cancelled"]


def test_a_call_in_a_session_on_another_worker(worker, client, cancel, store, tmp_path):
    worker(local(drain_seconds=0))
    caller = worker(local(queues=[]) | store, http={}).http()
    assert client.shell("echo kept > note", session_id="s")["success"]
    job = caller.send(shell(spin(tmp_path), session_id="s"))
    wait_for((tmp_path / "begun").exists)
    cancel(job)
    assert (caller.result(job).kind, caller.result(job)["result"]["stdout"]) == (
        "cancelled",
        "begun\ntermed\n",
    )
    assert caller.shell("cat note", session_id="s").stdout == "kept\n"


def test_a_dead_workers_job_is_not_run_again(worker, client, cancel, tmp_path):
    first = worker(local(), queue={"lease_seconds": 1})
    job = GatedJob(client, tmp_path)
    pid = job.wait_run()
    first.kill()
    wait_for(lambda: not is_alive(pid))
    cancel(job.id)
    worker(local(), queue={"lease_seconds": 1})
    assert client.result(job.id).kind == "cancelled"
    assert len(job.runs) == 1


def test_what_stands_in_the_way_is_named(toolq, redis, store):
    assert toolq("cancel", config=store).returncode == 2
    no_store = toolq("cancel", "j", config={"queues": [{"url": "kafka://127.0.0.1:1"}]})
    assert (no_store.returncode, "store_url" in no_store.stderr) == (2, True)
    redis.stop()
    down = toolq("cancel", "j", config=store)
    assert (down.returncode, down.stdout) == (1, "")
    assert "Connection refused" in down.stderr
