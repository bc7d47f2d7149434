"""Who holds a job on Redis: leases, attempts, dead workers and draining."""

import json
import signal

from harness import shell, wait_for
from jobs import PING, GatedJob, is_alive, local
from redis_jobs import REPLIES, REQUESTS, consumers, runs_begun

SHORT = {"lease_seconds": 1}
ENDLESS = {"lease_seconds": 3600}


def test_killing_one_of_two_workers_under_load_loses_nothing(worker, client, redis):
    # With a single container, the kill cannot come amid a start and leave that one to the sweep.
    settings = {"options": {"mode": "warm", "spares": 0, "max_containers": 1}, "queue": {"lease_seconds": 2}}
    victim, survivor = (worker({"concurrency": 4}, **settings) for _ in range(2))
    jobs = []

    def victim_is_at_work():
        jobs.extend(client.send_many(shell(f"sleep 0.05; echo {len(jobs) + n}") for n in range(8)))
        client.receive()
        has_answered = any(
            results[0].metadata["worker"] == victim.name for results in client.received.values()
        )
        return has_answered and any(e["consumer"].decode().startswith(victim.name) for e in client.pending())

    wait_for(victim_is_at_work)
    assert victim.containers()
    victim.kill()
    assert [result.stdout for result in client.results(jobs)] == [f"{n}\n" for n in range(len(jobs))]
    assert not client.pending()
    assert redis.db.xlen(REPLIES) == len(jobs)
    wait_for(lambda: not victim.containers())
    wait_for(lambda: all(name.startswith(survivor.name) for name in consumers(redis)))


def test_a_job_longer_than_two_leases_runs_once(worker, client, tmp_path):
    for _ in range(2):
        worker(local(), queue={"lease_seconds": 2})
    result = client.shell(f"echo ran >> {tmp_path}/runs; sleep 5; cat {tmp_path}/runs")
    assert result.stdout == "ran\n"
    assert result.metadata["attempt"] == 1


def test_a_worker_that_lost_its_lease_kills_the_call_and_stores_nothing(worker, client, redis, tmp_path):
    stopped = worker(local(), queue=SHORT)
    job = GatedJob(client, tmp_path)
    first_run = job.wait_run()
    wait_for(lambda: runs_begun(client) == [1])
    stopped.pause()
    heir = worker(local(), queue=SHORT)
    job.wait_run(2)
    stopped.resume()
    stopped.wait_log("lease was lost")
    wait_for(lambda: not is_alive(first_run))
    job.finish()
    metadata = client.result(job.id).metadata
    assert (metadata["worker"], metadata["attempt"]) == (heir.name, 2)
    assert stopped.stop() == 0
    assert redis.db.xlen(REPLIES) == 1


def test_a_late_result_is_not_stored_after_the_request_was_trimmed(worker, client, redis, tmp_path):
    stopped = worker(local(), queue=SHORT)
    job = GatedJob(client, tmp_path)
    job.wait_run()
    stopped.pause()
    job.finish()
    heir = worker(local(), queue=SHORT)
    assert client.result(job.id).metadata["worker"] == heir.name
    wait_for(lambda: redis.db.xlen(REQUESTS) == 0)
    stopped.resume()
    stopped.wait_log("lease was lost")
    assert stopped.stop() == 0
    assert redis.db.xlen(REPLIES) == 1


def test_a_job_out_of_attempts_is_buried_and_can_be_retried(worker, redis, tmp_path):
    client = redis.client(replies=f"{REPLIES}:mine")
    job = GatedJob(client, tmp_path, reply_to=client.reply_stream)
    [(_, request)] = redis.db.xrange(REQUESTS)
    for attempt in 1, 2:
        w = worker(local(max_attempts=2), queue=SHORT)
        job.wait_run(attempt)
        wait_for(lambda attempt=attempt: runs_begun(client) == [attempt])
        w.kill()

    worker(local(max_attempts=2), queue=SHORT)
    result = client.result(job.id)
    assert (result.kind, result.metadata["retryable"]) == ("worker_lost", True)
    assert len(job.runs) == 2
    assert not client.pending()
    [letter] = client.dead()
    assert json.loads(letter.pop("result")) == result
    assert letter == {name.decode(): value for name, value in request.items()}

    job.finish()
    redis.db.xadd(REQUESTS, letter)
    wait_for(lambda: len(client.replies(job.id)) == 2)
    assert client.replies(job.id)[1].stdout == "job\n"


def test_a_job_that_only_waited_is_not_charged(worker, client, tmp_path):
    running = GatedJob(client, tmp_path)
    waiting = client.send(PING)
    config = local(max_attempts=1, at_once=1)
    w = worker(config, queue=SHORT)
    wait_for(lambda: runs_begun(client) == [1, 0])
    w.kill()
    worker(config, queue=SHORT)
    assert client.result(running.id).kind == "worker_lost"
    assert client.result(waiting)["success"]
    assert client.result(waiting).metadata["attempt"] == 1


def test_a_new_worker_leaves_expired_leases_alone_for_a_lease(worker, client, redis):
    redis.db.xgroup_create(REQUESTS, "toolq", "0", mkstream=True)
    client.send(PING)
    [(_, [(entry_id, _)])] = redis.db.xreadgroup("toolq", "other", {REQUESTS: ">"})
    redis.db.xclaim(REQUESTS, "toolq", "other", 0, [entry_id], idle=10**8, justid=True)
    worker(local(), queue=ENDLESS)
    client.call(PING)  # a worker reclaims before it first reads
    assert [entry["consumer"] for entry in client.pending()] == [b"other"]


def test_a_request_deleted_under_a_dead_worker_does_not_stay_pending(worker, client, redis):
    redis.db.xgroup_create(REQUESTS, "toolq", "0", mkstream=True)
    client.send(PING)
    [(_, [(entry_id, _)])] = redis.db.xreadgroup("toolq", "dead", {REQUESTS: ">"})
    redis.db.xdel(REQUESTS, entry_id)
    worker(local(), queue=SHORT).wait_log("1 unfinished requests were deleted")
    assert not client.pending()


def test_a_drain_finishes_what_runs_and_hands_back_the_rest(worker, client, tmp_path):
    running = GatedJob(client, tmp_path)
    waiting = client.send(PING)
    leaving = worker(local(max_attempts=1, at_once=1), queue=ENDLESS)
    wait_for(lambda: runs_begun(client) == [1, 0])
    leaving.signal(signal.SIGTERM)
    wait_for(lambda: client.pending()[1]["consumer"] == b"handed-back")
    assert runs_begun(client) == [1, 0]

    heir = worker(local(max_attempts=1), queue=ENDLESS)
    metadata = client.result(waiting).metadata
    assert (metadata["worker"], metadata["attempt"]) == (heir.name, 1)
    running.finish()
    assert client.result(running.id).metadata["worker"] == leaving.name
    assert leaving.wait_exit() == 0


def test_a_job_that_outlasts_the_drain_moves_to_another_worker(worker, client, tmp_path):
    leaving = worker(local(drain_seconds=0.2), queue=ENDLESS)
    job = GatedJob(client, tmp_path)
    first_run = job.wait_run()
    assert leaving.stop() == 0
    wait_for(lambda: not is_alive(first_run))
    job.finish()
    worker(local(), queue=ENDLESS)
    assert client.result(job.id).stdout == "job\n"
    assert client.result(job.id).metadata["attempt"] == 2


def test_workers_that_come_and_go_under_load_strand_nothing(worker, client, redis):
    jobs = client.send_many([PING] * 4000)
    for _ in range(3):
        before = redis.db.xlen(REPLIES)
        w = worker(local(), queue=ENDLESS)
        wait_for(lambda before=before: redis.db.xlen(REPLIES) > before or before == len(jobs))
        assert w.stop() == 0
    worker(local(), queue=ENDLESS)
    assert all(result["success"] for result in client.results(jobs))
    assert redis.db.xlen(REPLIES) == len(jobs)
