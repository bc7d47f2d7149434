"""Kafka workers that join, leave, stall and die, and a broker that goes away."""

import signal
import time

import pytest

from harness import shell, wait_for
from jobs import PING, GatedJob, is_alive, local
from kafka_jobs import SHORT, attempts, paused, wait_assigned, wait_committed

ATTENTIVE = {"properties": {"heartbeat.interval.ms": "100"}}


@pytest.fixture
def client(kafka):
    """On two partitions."""
    kafka.partitions = 2
    return kafka.client()


def one_on_each_partition(client, directory):
    jobs = [GatedJob(client, directory, f"job{number}", partition=number) for number in (0, 1)]
    for job in jobs:
        job.wait_run()
    return jobs


def test_running_jobs_finish_before_a_newcomer_gets_their_partition(kafka, worker, client, tmp_path):
    first = worker(local(max_attempts=1, at_once=2), queue=ATTENTIVE)
    running = one_on_each_partition(client, tmp_path)
    waiting = [client.send(PING, partition=number) for number in (0, 1)]
    second = worker(local(max_attempts=1), queue=ATTENTIVE)
    first.wait_log("rebalancing")
    for job in running:
        job.finish()
        assert client.result(job.id).metadata["worker"] == first.name
    facts = {(r["success"], r.metadata["worker"], r.metadata["attempt"]) for r in client.results(waiting)}
    assert facts == {(True, first.name, 1), (True, second.name, 1)}
    for number, job in enumerate(running):
        wait_committed(client, 2, number)
        assert (len(job.runs), len(client.replies(job.id))) == (1, 1)


@pytest.mark.parametrize("max_attempts", [1, 2])
def test_a_job_that_outlasts_the_grace_goes_on_or_moves_with_its_partition(
    kafka, worker, client, tmp_path, max_attempts
):
    first = worker(local(max_attempts, drain_seconds=0.2), queue=ATTENTIVE)
    jobs = one_on_each_partition(client, tmp_path)
    second = worker(local(max_attempts), queue=ATTENTIVE)
    [moved] = wait_for(lambda: [job for job in jobs if not is_alive(job.runs[0])])
    [kept] = [job for job in jobs if job is not moved]
    for job in jobs:
        job.finish()

    result = client.result(kept.id)
    assert (result["success"], result.metadata["worker"], len(kept.runs)) == (True, first.name, 1)
    result = client.result(moved.id)
    assert (result.kind, result.metadata["worker"]) == (
        None if max_attempts > 1 else "worker_lost",
        second.name,
    )
    assert len(moved.runs) == max_attempts
    for number, job in enumerate(jobs):
        wait_committed(client, 1, number)
        assert len(client.replies(job.id)) == 1


def test_a_drain_finishes_what_runs_and_leaves_the_rest_uncharged(kafka, worker, client, tmp_path):
    running = GatedJob(client, tmp_path, partition=0)
    waiting = client.send(PING, partition=0)
    leaving = worker(local(max_attempts=1, at_once=1))
    running.wait_run()
    leaving.signal(signal.SIGTERM)
    leaving.wait_log("draining")
    heir = worker(local(max_attempts=1))
    running.finish()
    assert leaving.wait_exit() == 0
    metadata = client.result(waiting).metadata
    assert (metadata["worker"], metadata["attempt"]) == (heir.name, 1)
    assert [r.metadata["worker"] for r in client.replies(running.id)] == [leaving.name]


def test_workers_that_come_and_go_under_load_run_each_job_once(kafka, worker, client):
    jobs = []

    def load():
        jobs.extend(client.send_many([PING] * 100))
        client.result(jobs[-100])

    workers = [worker(local(), queue=ATTENTIVE)]
    for _ in range(3):
        workers.append(worker(local(), queue=ATTENTIVE, wait=False))
        wait_for(lambda: load() or "serving 1 partition" in workers[-1].log)
        leaving = workers.pop(0)
        leaving.signal(signal.SIGTERM)
        wait_for(lambda leaving=leaving: load() or not leaving.running)
    assert all(result["success"] for result in client.results(jobs))
    wait_for(lambda: sum(ledger.offset for ledger in client.ledgers().values()) == len(jobs))
    assert len(kafka.server.read(kafka.replies)) == len(jobs)


@pytest.mark.plain
def test_a_job_longer_than_the_poll_interval_runs_once_on_a_full_worker(kafka, worker, client):
    properties = SHORT["properties"] | {"max.poll.interval.ms": "3000"}
    w = worker(local(concurrency=1), queue={"properties": properties})
    jobs = client.send_many([shell("sleep 5"), PING, PING], partition=0)
    assert [(r["success"], r.metadata["attempt"]) for r in client.results(jobs)] == [(True, 1)] * 3
    assert "poll interval" not in w.log


def test_a_worker_that_lost_its_place_kills_its_calls_and_serves_again(kafka, worker, client, tmp_path):
    stalled = worker(local(), queue=SHORT)
    jobs = one_on_each_partition(client, tmp_path)
    with paused(stalled):
        heir = worker(local(drain_seconds=0), queue=ATTENTIVE)
        for job in jobs:
            job.wait_run(2)
    stalled.wait_log("lost its place")
    wait_for(lambda: not any(is_alive(job.runs[0]) for job in jobs))
    wait_for(lambda: any(len(job.runs) == 3 for job in jobs))
    for job in jobs:
        job.finish()
    attempts_by_worker = {
        r.metadata["worker"]: r.metadata["attempt"] for r in client.results(j.id for j in jobs)
    }
    assert attempts_by_worker == {heir.name: 2, stalled.name: 3}


def test_a_worker_that_lost_its_place_does_not_repeat_an_only_attempt(kafka, worker, client, tmp_path):
    running = GatedJob(client, tmp_path, "running", partition=0)
    waiting = GatedJob(client, tmp_path, "waiting", partition=0)
    stalled = worker(local(max_attempts=1, at_once=1), queue=SHORT)
    wait_for(lambda: attempts(client) == {0: 1, 1: 0})
    running.wait_run()
    with paused(kafka.server):
        running.finish()
        stalled.wait_log("lost its place")
        stalled.pause()

    # Its claim to the attempt reaches the broker late, and as a rule is refused. Another then makes the same.
    other = worker(local(max_attempts=1), queue=SHORT)
    wait_for(lambda: waiting.runs or client.replies(waiting.id))
    other.kill()
    waiting.finish()
    stalled.resume()
    assert client.result(waiting.id).kind == "worker_lost"
    wait_committed(client, 2)
    assert len(waiting.runs) <= 1


def test_a_worker_with_no_engine_leaves_the_group_until_it_is_back(kafka, own_engine, worker, client):
    w = worker(options={"spares": 0})
    wait_assigned(w)
    own_engine.stop()
    jobs = [client.send(shell("echo hi"), partition=number) for number in (0, 1)]
    wait_for(lambda: client.members() == [])
    own_engine.start()
    assert [(r.stdout, r.metadata["attempt"]) for r in client.results(jobs)] == [("hi\n", 1)] * 2


def stop_with_work_unrecorded(worker, job):
    job.finish()
    wait_for(lambda: not is_alive(job.runs[-1]))
    began = time.monotonic()
    assert worker.stop() == 0
    assert time.monotonic() - began < 20, "it waited for one of librdkafka's timeouts"


def test_a_worker_can_stop_while_the_broker_is_silent(kafka, worker, client, tmp_path):
    w = worker(local(at_once=1, drain_seconds=0.2))
    job = GatedJob(client, tmp_path, partition=0)
    client.send(PING, partition=0)
    job.wait_run()
    with paused(kafka.server):
        stop_with_work_unrecorded(w, job)


def test_a_broker_that_goes_away_costs_nothing(own_kafka, worker, tmp_path):
    """One test, because a broker takes seconds to start."""
    server = own_kafka.server
    queues = {name: server.topics() for name in ("patient", "stopped", "late")}
    with queues["patient"], queues["stopped"], queues["late"]:
        clients = {name: topics.client() for name, topics in queues.items()}
        jobs = {name: GatedJob(client, tmp_path, name) for name, client in clients.items()}
        behind = {name: client.send(PING) for name, client in clients.items()}

        def start(name, **options):
            return worker(local(at_once=1, drain_seconds=0.2, queues=[queues[name].queue()]), **options)

        start("patient")
        stopped = start("stopped")
        for name in "patient", "stopped":
            wait_for(lambda name=name: attempts(clients[name]) == {0: 1, 1: 0})
            jobs[name].wait_run()
        server.stop()

        late, impatient = start("late", wait=False), start("late", wait=False)
        jobs["patient"].finish()
        jobs["late"].finish()
        impatient.wait_log("warning")
        impatient.signal(signal.SIGTERM)
        stop_with_work_unrecorded(stopped, jobs["stopped"])
        assert impatient.wait_exit() == 0
        assert "ready" not in late.log

        server.start()
        for name in "patient", "late":
            assert client_result(clients[name], jobs[name].id) == (True, 1)
            assert client_result(clients[name], behind[name]) == (True, 1)
            wait_committed(clients[name], 2)
            assert len(jobs[name].runs) == len(clients[name].replies(jobs[name].id)) == 1
        assert attempts(clients["stopped"]) == {0: 1, 1: 0}


def client_result(client, job_id):
    result = client.result(job_id, timeout=60)
    return result["success"], result.metadata["attempt"]
