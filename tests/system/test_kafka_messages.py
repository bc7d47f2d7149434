"""What goes into and comes out of Kafka's topics: ids, reply topics, sizes and formats."""

import base64
import json

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from harness import python, shell, wait_for
from harness.kafka_mock import MockKafka
from jobs import until

LOCAL = {"policy": {"rules": {"*": "local"}}}
MIB = 1 << 20
LIMIT = 200_000


def ping(text="", **fields):
    return {"tool": "ping", "arguments": {"text": text}, **fields}


def printing(size):
    return shell(f"printf head; head -c {size} /dev/zero | tr '\\0' x; printf tail")


def limited(kafka, topic, size):
    """Makes the topic, which must come before the first client or worker."""
    kafka.server.create_topic(topic, config={"max.message.bytes": str(size)})
    return topic


def set_limit(kafka, topic, size):
    entry = ConfigEntry("max.message.bytes", str(size), incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource("topic", topic, incremental_configs=[entry])
    kafka.server.admin.incremental_alter_configs([resource])[resource].result()


def wait_messages(kafka, topic):
    return wait_for(lambda: topic in kafka.server.topic_names() and kafka.server.read(topic))


def test_job_ids_and_the_form_of_a_reply(kafka, worker, client):
    worker(LOCAL)
    inside = json.dumps(ping(job_id="inside")).encode()
    bare = json.dumps(ping()).encode()
    client.publish([(inside, {"job_id": "beside"}), (inside, {"job_id": None}), (bare, {"key": "ignored"})])
    ids = ["beside", "inside", f"{kafka.requests}:0:2"]
    assert [result.metadata["job_id"] for result in client.results(ids)] == ids
    replies = {message.key().decode(): message.headers() for message in kafka.server.read(kafka.replies)}
    assert replies == {each: [("job_id", each.encode())] for each in ids}


def test_missing_topics_are_made(kafka, worker):
    worker(LOCAL, queue={"partitions": 3})
    counts = [len(kafka.server.partitions_of(name)) for name in (kafka.requests, kafka.replies, kafka.dead)]
    assert counts == [3, 3, 1]

    client = kafka.client()
    text = "x" * (10 * MIB)
    assert client.call(ping(text))["result"] == {"text": text}


def test_reply_to(kafka, worker, client):
    w = worker(LOCAL)
    mine = kafka.client(replies=f"{kafka.replies}.mine")
    assert mine.call(ping(reply_to="overruled"), reply_to=mine.reply_topic)["success"]
    assert mine.call(ping(reply_to=mine.reply_topic))["success"]

    job = client.send(ping(), reply_to=f"{kafka.replies}.new")
    assert [message.key() for message in wait_messages(kafka, f"{kafka.replies}.new")] == [job.encode()]
    assert kafka.server.partitions_of(f"{kafka.replies}.new") == [0]
    assert kafka.server.read(kafka.replies) == []

    assert client.call(ping(), reply_to=kafka.requests).kind == "forbidden"
    for suffix in (":colon", "\0", "x" * 250):
        assert client.call(ping(), reply_to=kafka.replies + suffix)["success"]
    w.wait_log("cannot be a topic's name")

    # Kafka takes `.` and `_` for the same character.
    assert client.call(ping(), reply_to=f"{kafka.replies}_new")["success"]


def test_the_producer_does_not_collect_temporary_topics(kafka, worker, client):
    w = worker(LOCAL | {"concurrency": 128})
    payload = json.dumps(ping()).encode()
    jobs = [str(n) for n in range(120)]
    client.publish([(payload, {"job_id": n, "reply_to": f"{kafka.replies}.tmp-{n}"}) for n in jobs])
    client.results(jobs)
    w.wait_log("a new producer")
    assert client.call(ping())["success"]
    assert w.log.count("a new producer") == 1
    assert len(kafka.server.read(kafka.replies)) == 121


def test_dead_letters(kafka, worker):
    limited(kafka, kafka.dead, LIMIT)
    client = kafka.client(replies=f"{kafka.replies}.mine")
    w = worker({"policy": {"rules": {"*": {"name": "docker", "max_attempts": 1}}}})
    envelopes = [shell("sleep 60"), shell("sleep 60", padding="x" * LIMIT)]
    jobs = client.send_many(envelopes, reply_to=client.reply_topic)
    wait_for(lambda: [job["attempts"] for job in client.pending()] == [1, 1])

    def lost():
        w.engine.remove_all(w.label)
        return all(map(client.replies, jobs))

    wait_for(lost)
    letters = {letter["job_id"].decode(): letter for letter in client.dead()}
    for offset, job in enumerate(jobs):
        assert client.result(job).kind == "worker_lost"
        assert letters[job]["result"] == client.result(job).raw
        assert letters[job]["reply_to"].decode() == client.reply_topic
        assert letters[job]["position"].decode() == f"{kafka.requests}:0:{offset}"
    assert json.loads(letters[jobs[0]]["envelope"]) == envelopes[0]
    assert letters[jobs[1]]["envelope"] == b""


def test_a_replies_topic_that_is_deleted_is_made_again(kafka, worker, client):
    worker(LOCAL, queue={"partitions": 2})
    client.results(client.send_many([ping()] * 20))
    kafka.server.delete_topic(kafka.replies)
    jobs = client.send_many([ping()] * 100)
    wait_for(lambda: {message.key().decode() for message in wait_messages(kafka, kafka.replies)} == set(jobs))
    assert kafka.server.partitions_of(kafka.replies) == [0, 1]
    wait_for(lambda: client.ledgers()[0].offset == 120)


def test_replies_too_large_for_the_topic(kafka, worker):
    limited(kafka, kafka.replies, LIMIT)
    client = kafka.client()
    worker(LOCAL)
    large = {
        "text": printing(900_000),
        "control": shell("head -c 100000 /dev/zero"),
        "binary": shell("head -c 100000 /dev/zero | tr '\\0' '\\377' >&2; exit 3"),
        "cases": shell("cat", cases=[{"stdin": "small"}, {"stdin": "x" * 500_000}]),
        "python": python("print('é' * 300_000)"),
        "both": shell(f"head -c {LIMIT - 5000} /dev/zero | tr '\\0' x | tee f", outputs=["f"]),
        "value": ping("x" * LIMIT),
        "files": shell(f"head -c {LIMIT} /dev/zero | tr '\\0' x >f", outputs=["f"]),
    }
    small = [ping(str(n)) for n in range(20)]
    jobs = client.send_many([each for envelope in large.values() for each in (envelope, *small)])
    results = client.results(jobs)
    got = dict(zip(large, results[::21], strict=True))
    neighbours = [result["result"] for n, result in enumerate(results) if n % 21]
    assert neighbours == [envelope["arguments"] for envelope in small] * len(large)

    for name in ("text", "control", "binary", "python", "both"):
        assert got[name]["result"]["truncated"] and len(got[name].raw) > LIMIT / 2, name
    assert got["text"].stdout.replace("x", "") == "headtail"
    assert set(got["control"].stdout) == {"\0"}
    assert set(got["python"].stdout) == {"é", "\n"}
    binary = got["binary"]["result"]
    assert (got["binary"].kind, binary["exit_code"]) == ("exit", 3)
    assert base64.b64decode(binary["stderr_base64"]) == b"\xff" * len(binary["stderr"])
    assert [case.get("truncated", False) for case in got["cases"]["result"]["cases"]] == [False, True]
    assert got["cases"]["result"]["cases"][0]["stdout"] == "small"
    assert len(got["both"]["result"]["files"]["f"]) == LIMIT - 5000
    for name in ("value", "files"):
        assert (got[name].kind, got[name].metadata["attempt"]) == ("too_large", 1)
        assert kafka.replies in got[name]["error"]

    client.send(ping(), job_id="j" * LIMIT)
    assert client.result("j" * 1024)["success"]
    assert all(len(results) == 1 for results in client.received.values())


def test_a_limit_below_the_size_of_a_batch(kafka, worker):
    limited(kafka, kafka.replies, 2000)
    client = kafka.client()
    jobs = client.send_many([ping("x" * 3000), printing(3000), *[ping("x" * 1000)] * 20])
    worker(LOCAL)
    value, output, *neighbours = client.results(jobs)
    assert value.kind == "too_large"
    assert output["result"]["truncated"]
    assert [result["result"] for result in neighbours] == [{"text": "x" * 1000}] * 20


def test_a_topic_that_can_hold_no_reply(kafka, worker):
    limited(kafka, kafka.replies, 100)
    client = kafka.client()
    w = worker(LOCAL)
    job = client.send(ping("kept"))
    w.wait_log(f"cannot write to `{kafka.replies}`, and will keep trying: .*too large")
    set_limit(kafka, kafka.replies, LIMIT)
    assert client.result(job)["result"] == {"text": "kept"}

    tiny = limited(kafka, f"{kafka.replies}.tiny", 100)
    assert len(client.call(printing(5000), reply_to=tiny).stdout) == 5008


def test_compressed_batches_and_tombstones(kafka, worker, client):
    worker(LOCAL)
    expected = {}
    for codec in ("gzip", "snappy", "lz4", "zstd"):
        producer = Producer(kafka.server.settings({"compression.type": codec, "linger.ms": 1000}))
        for n in range(20):
            expected[f"{codec}{n}"] = text = codec * 100 + str(n)
            producer.produce(kafka.requests, json.dumps(ping(text)), headers={"job_id": f"{codec}{n}"})
        producer.produce(kafka.requests, None, key="gone", headers={"job_id": codec})
        assert producer.flush(30) == 0
        assert client.result(codec).kind == "bad_envelope"
    assert {job: client.result(job)["result"]["text"] for job in expected} == expected
    wait_for(lambda: client.ledgers()[0].offset == 84)


@pytest.mark.plain
def test_the_console_producer(kafka, worker, client):
    worker(LOCAL)
    lines = json.dumps(shell("echo hi")) + "\n\n" + json.dumps(ping(job_id="mine")) + "\r\n"
    arguments = ["--bootstrap-server", kafka.server.bootstrap, "--topic", kafka.requests]
    kafka.server.tool("org.apache.kafka.tools.ConsoleProducer", *arguments, stdin=lines)
    assert client.result(f"{kafka.requests}:0:0").stdout == "hi\n"
    assert client.result(f"{kafka.requests}:0:1").kind == "bad_envelope"
    assert client.result("mine")["success"]


def test_properties_reach_librdkafka(kafka, worker, client):
    w = worker(LOCAL, queue={"properties": {"client.id": "mine", "message.max.bytes": 5000}})
    assert client.call(ping("x" * 6000)).kind == "too_large"
    group = kafka.server.admin.describe_consumer_groups([kafka.group])[kafka.group].result()
    assert [member.client_id for member in group.members] == ["mine"]
    assert "librdkafka" not in w.log


@pytest.fixture
def mock():
    with MockKafka("toolq.requests", "toolq.replies", "toolq.dead") as cluster:
        yield cluster


def test_a_reply_outlasts_produce_errors(mock, toolq, tmp_path):
    with toolq.serve(LOCAL | {"queues": [{"url": mock.url}]}) as w:
        errors = ["NOT_ENOUGH_REPLICAS", "UNKNOWN", "INVALID_RECORD", "OUT_OF_ORDER_SEQUENCE_NUMBER"]
        for count, error in enumerate(errors, 1):
            command = f"until [ -e {tmp_path}/{error} ]; do sleep 0.01; done; echo {error} >>{tmp_path}/runs"
            mock.send("toolq.requests", json.dumps(shell(command, job_id=error)))
            mock.fail_produce(error)
            (tmp_path / error).touch()
            assert mock.wait_keys("toolq.replies", count) == errors[:count]
        assert (tmp_path / "runs").read_text().split() == errors
        assert "will keep trying" in w.log and w.log.count("a new producer") == 1


def test_a_refused_batch_is_sent_again_though_the_next_was_stored(mock, toolq, tmp_path):
    """A partition that knows nothing of a producer yet lets its second batch overtake its first."""
    config = LOCAL | {"queues": [{"url": mock.url, "properties": {"batch.num.messages": 1}}]}
    held = shell(f"echo >>{tmp_path}/begun; {until(tmp_path / 'go')}")
    (tmp_path / "begun").touch()
    for job in "ab":
        mock.send("toolq.requests", json.dumps(held | {"job_id": job}))
    with toolq.serve(config):
        wait_for(lambda: len((tmp_path / "begun").read_text()) == 2)
        mock.set_latency(200)
        mock.fail_produce("NOT_LEADER_FOR_PARTITION")
        (tmp_path / "go").touch()
        assert sorted(mock.wait_keys("toolq.replies", 2)) == ["a", "b"]
