"""The Kafka queue with one worker at a time: concurrency, commits, attempts and offsets."""

import json
import os
import signal
import time

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, Producer, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from harness import shell, wait_for
from jobs import PING, GatedJob, is_alive, local
from kafka_jobs import SEAT, SHORT, attempts, paused, wait_assigned, wait_committed

MIB = 1 << 20

# The sanitizer's quarantine would count as the program's memory.
MEASURED = {"ASAN_OPTIONS": "quarantine_size_mb=1"}


def reset_offset(kafka, offset):
    """As an operator does, while the group is empty."""
    kafka.server.commits(kafka.group)  # waits for the coordinator
    request = ConsumerGroupTopicPartitions(kafka.group, [TopicPartition(kafka.requests, 0, offset)])
    [answer] = (
        kafka.server.admin.alter_consumer_group_offsets([request])[kafka.group].result().topic_partitions
    )
    assert not answer.error


def configure_topic(kafka, topic, name, value):
    entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource("topic", topic, incremental_configs=[entry])
    kafka.server.admin.incremental_alter_configs([resource])[resource].result()


def reply_counts(client, jobs):
    client.replies(jobs[0])
    return [len(client.received.get(job, [])) for job in jobs]


def test_jobs_of_one_partition_run_at_once_and_finish_in_any_order(kafka, worker, client, tmp_path):
    jobs = [GatedJob(client, tmp_path, f"job{n}") for n in range(8)]
    worker(local(concurrency=8))
    for job in jobs:
        job.wait_run()
    for offset in reversed(range(8)):
        wait_for(lambda offset=offset: attempts(client) == dict.fromkeys(range(offset + 1), 1))
        jobs[offset].finish()
        assert client.result(jobs[offset].id).stdout == f"job{offset}\n"
    wait_committed(client, 8)
    assert reply_counts(client, [job.id for job in jobs]) == [1] * 8


def test_a_slow_job_blocks_nothing_and_a_crash_reruns_only_the_unfinished(kafka, worker, client, tmp_path):
    first = worker(local(), queue=SEAT)
    slow, quick = [], []
    for name in "ab":
        slow.append(GatedJob(client, tmp_path, name))
        quick += client.send_many([PING] * 2000)
    client.results(quick)
    wait_for(lambda: client.ledgers() == {0: (0, {0: 1, 2001: 1}, 4002)})
    first.kill()

    worker(local(), queue=SEAT)
    for job in slow:
        job.wait_run(2)
        job.finish()
        assert client.result(job.id).metadata["attempt"] == 2
    wait_committed(client, 4002)
    assert set(reply_counts(client, quick)) == {1}


def test_a_job_is_committed_only_once_its_reply_is_stored(kafka, worker):
    kafka.server.create_topic(kafka.replies, config={"max.message.bytes": "64"})
    client, other = kafka.client(), kafka.client(replies=f"{kafka.replies}.other")
    w = worker(local())
    job = client.send(PING)
    w.wait_log(f"cannot write to `{kafka.replies}`")
    assert other.call(PING, reply_to=other.reply_topic)["success"]
    wait_for(lambda: client.ledgers() == {0: (0, {0: 1}, 2)})
    assert not client.replies(job)
    configure_topic(kafka, kafka.replies, "max.message.bytes", str(MIB))
    assert client.result(job)["success"]
    wait_committed(client, 2)


def test_an_only_attempt_starts_once_it_is_committed(kafka, worker, client, tmp_path):
    # Far enough into the partition that nothing else makes the worker wait for a commit.
    client.send_many([PING] * 120)
    running, waiting = GatedJob(client, tmp_path, "running"), GatedJob(client, tmp_path, "waiting")
    w = worker(local(max_attempts=1, at_once=1), queue=SHORT)
    wait_for(lambda: attempts(client) == {120: 1, 121: 0})
    running.wait_run()
    with paused(kafka.server):
        running.finish()
        w.wait_log("lost its place")
        wait_for(lambda: not is_alive(running.runs[0]))
        assert waiting.runs == []
    waiting.finish()
    assert client.result(waiting.id).stdout == "waiting\n"
    wait_committed(client, 122)
    assert (len(running.runs), len(waiting.runs)) == (1, 1)


def test_a_crash_costs_an_only_attempt_that_ran_and_not_one_that_waited(kafka, worker, client, tmp_path):
    running = GatedJob(client, tmp_path)
    waiting = client.send(PING)
    config = local(max_attempts=1, at_once=1)
    w = worker(config, queue=SEAT)
    running.wait_run()
    w.kill()
    worker(config, queue=SEAT)
    assert client.result(running.id).kind == "worker_lost"
    assert (client.result(waiting)["success"], client.result(waiting).metadata["attempt"]) == (True, 1)
    assert len(running.runs) == 1


def test_a_job_out_of_attempts_is_buried_and_can_be_retried(kafka, worker, tmp_path):
    client = kafka.client(replies=f"{kafka.replies}.mine")
    job = GatedJob(client, tmp_path, reply_to=client.reply_topic)
    for attempt in 1, 2:
        w = worker(local(max_attempts=2), queue=SEAT)
        job.wait_run(attempt)
        assert attempts(client) == {0: attempt}
        w.kill()

    worker(local(max_attempts=2), queue=SEAT)
    result = client.result(job.id)
    assert (result.kind, result.metadata["retryable"], len(job.runs)) == ("worker_lost", True, 2)
    wait_committed(client, 1)
    [letter] = client.dead()
    assert json.loads(letter["result"]) == result
    assert letter["position"].decode() == f"{kafka.requests}:0:0"

    job.finish()
    client.send(letter.pop("envelope"), **letter | {"job_id": letter["job_id"].decode()})
    wait_for(lambda: len(client.replies(job.id)) == 2)
    assert client.replies(job.id)[1].stdout == "job\n"


@pytest.mark.parametrize(("count", "padding"), [(20_000, 8000), (80, 3 * MIB)])
@pytest.mark.plain
def test_a_backlog_stays_in_the_broker_while_the_worker_is_full(
    kafka, worker, client, tmp_path, count, padding
):
    w = worker(local(at_once=1, drain_seconds=0), env=MEASURED)
    blocker = GatedJob(client, tmp_path)
    blocker.wait_run()
    before = w.peak_memory_bytes()
    payload = json.dumps(PING | {"padding": "x" * padding}).encode()
    for _ in range(10):
        jobs = client.send_many([payload] * (count // 10))
    time.sleep(1)  # nothing marks the end of fetching, and librdkafka looks again once a second
    assert w.peak_memory_bytes() - before < count * padding * 0.5
    assert not client.replies(jobs[0])


@pytest.mark.parametrize("deleted", [False, True])
def test_a_worker_reads_no_more_than_a_commit_can_list(kafka, worker, client, tmp_path, deleted):
    rules = {"shell": {"name": "local", "concurrency": 1}, "ping": "local"}
    blocker = GatedJob(client, tmp_path)
    client.send_many([shell("true")] * 2500)
    w = worker({"concurrency": 4096, "policy": {"rules": rules}}, queue=SEAT)
    wait_for(lambda: len(attempts(client)) > 1900)
    ledger = client.ledgers()[0]
    assert list(ledger.attempts) == list(range(ledger.frontier)) and ledger.frontier < 2048

    if deleted:
        w.kill()
        [deletion] = kafka.server.admin.delete_records([TopicPartition(kafka.requests, 0, 2501)]).values()
        deletion.result()
        worker(local(), queue=SEAT)
        assert client.call(PING)["success"]
        wait_committed(client, 2502)
    else:
        blocker.finish()
        wait_for(lambda: client.ledgers()[0].frontier > 2048)
        assert "cannot commit" not in w.log


def test_transactions_leave_gaps_and_aborted_requests_do_not_run(kafka, worker, client, tmp_path):
    first = worker(local(), queue=SEAT)
    slow = GatedJob(client, tmp_path)
    producer = Producer(kafka.server.settings({"transactional.id": kafka.group}))
    producer.init_transactions()
    for name in "kept", "aborted", "last":
        producer.begin_transaction()
        producer.produce(kafka.requests, json.dumps(PING), headers={"job_id": name})
        producer.flush()
        (producer.abort_transaction if name == "aborted" else producer.commit_transaction)()
    wait_for(lambda: client.ledgers() == {0: (0, {0: 1}, 6)})
    first.kill()

    worker(local(), queue=SEAT)
    slow.wait_run(2)
    slow.finish()
    assert client.call(PING)["success"]
    wait_committed(client, 8)
    assert reply_counts(client, ["kept", "aborted", "last"]) == [1, 0, 1]


def test_an_unfinished_job_that_is_compacted_away_is_let_go(kafka, worker, tmp_path):
    compact = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
    kafka.server.create_topic(kafka.requests, config=compact)
    client = kafka.client()
    first = worker(local(), queue=SEAT)
    job = GatedJob(client, tmp_path, key="same")
    job.wait_run()
    first.kill()
    later = []

    def compacted():
        later.append(client.send(PING, key="same"))
        return kafka.server.read(kafka.requests)[0].offset() > 0

    wait_for(compacted)
    worker(local(), queue=SEAT)
    assert client.result(later[-1])["success"]
    wait_committed(client, 1 + len(later))
    assert len(job.runs) == 1


def test_after_an_operators_reset_everything_from_the_new_offset_runs(kafka, worker, client, tmp_path):
    slow = GatedJob(client, tmp_path)
    jobs = client.send_many([PING] * 4)
    w = worker(local(drain_seconds=0))
    wait_for(lambda: client.ledgers() == {0: (0, {0: 1}, 5)})
    assert w.stop() == 0

    wait_for(lambda: not client.members())
    reset_offset(kafka, 3)
    worker(local())
    wait_committed(client, 5)
    assert reply_counts(client, [slow.id, *jobs]) == [0, 1, 1, 2, 2]


@pytest.mark.parametrize("count", [2, 20])
def test_a_topic_that_is_deleted_and_remade_is_read_from_its_start(kafka, worker, client, count):
    w = worker(local(), queue={"properties": {"topic.metadata.refresh.interval.ms": "200"}})
    client.results(client.send_many([PING] * 10))
    wait_committed(client, 10)
    kafka.server.delete_topic(kafka.requests)
    w.wait_log("Unknown topic|not available|does not exist")
    with paused(w):
        client = kafka.client()
        jobs = client.send_many([PING] * count)
    assert all(result["success"] for result in client.results(jobs))
    wait_committed(client, count)


def test_redis_and_kafka_share_a_worker_by_weight(kafka, redis, worker, tmp_path):
    starts = tmp_path / "starts"
    starts.touch()
    queues = [kafka.queue(weight=3), redis.queue(weight=1)]
    clients = {"kafka": kafka.client(), "redis": redis.client()}
    w = worker(local(concurrency=8, drain_seconds=0, queues=queues))
    wait_assigned(w)
    for name, client in clients.items():
        client.send_many([shell(f"echo {name} $$ >>{starts}; exec sleep 100")] * 2000)
    shares = []

    def end_the_oldest_call():
        running = wait_for(lambda: (rest := starts.read_text().splitlines()[len(shares) :])[7:] and rest)
        names, pids = zip(*map(str.split, running), strict=True)
        shares.append((names.count("kafka"), names.count("redis")))
        os.kill(int(pids[0]), signal.SIGKILL)

    # A queue lends its share for as long as its broker is slow to deliver, as Kafka is at first.
    wait_for(lambda: end_the_oldest_call() or shares[-16:] == [(6, 2)] * 16, what=shares)
