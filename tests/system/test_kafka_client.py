"""toolq submit and toolq bench, over Kafka."""

import contextlib
import json
import signal
from collections import Counter

import pytest

from harness import free_port, wait_for
from test_submit import LOCAL, Batch, check_ids_and_payloads, each, ping


@pytest.fixture
def queued(toolq, tmp_path, kafka):
    with contextlib.ExitStack() as cleanup:
        batch = Batch(toolq, tmp_path, cleanup)
        batch.config = {"queues": [kafka.queue(partitions=4)]}
        yield batch
        batch.release()


def reply_topics(kafka):
    return [name for name in kafka.server.topic_names() if name.startswith(f"{kafka.replies}.")]


def test_a_batch_is_spread_and_leaves_no_topic(kafka, queued, worker):
    worker(LOCAL, queue={"partitions": 4})
    check_ids_and_payloads(queued)
    shares = Counter(message.partition() for message in kafka.server.read(kafka.requests))
    assert len(shares) == 4 and max(shares.values()) < 1000
    wait_for(lambda: not reply_topics(kafka))


def test_bench(kafka, worker, toolq, tmp_path):
    worker(LOCAL)
    options = ("-n", 40, "-j", 8, "--warmup", 5, "--json")
    done = toolq("bench", *options, "--", f"echo >>{tmp_path}/marks", config={"queues": [kafka.queue()]})
    assert (done.returncode, done.stderr) == (0, "")
    assert (json.loads(done.stdout)["calls"], len((tmp_path / "marks").read_text())) == (40, 45)
    wait_for(lambda: not reply_topics(kafka))


def test_a_line_too_large_for_the_topic(kafka, queued, worker):
    kafka.server.create_topic(kafka.requests, config={"max.message.bytes": "100000"})
    worker(LOCAL)
    queued.write([ping(n, padding="x" * 200_000 * (n % 50 == 7)) for n in range(200)])
    assert queued.run().returncode == 1
    results = queued.results()
    assert each(results, "error_kind") == ["too_large" if n % 50 == 7 else None for n in range(200)]
    assert kafka.requests in results[7]["error"]


def test_a_topic_too_small_for_a_batch_blames_no_line(kafka, queued, worker):
    kafka.server.create_topic(kafka.requests, config={"max.message.bytes": "1000"})
    worker(LOCAL)
    queued.write(map(ping, range(100)))
    queued.config["queues"][0]["properties"] = {"linger.ms": 100}
    done = queued.run()
    assert done.returncode == 1 and "lower `batch.size`" in done.stderr
    queued.config["queues"][0]["properties"] = {"batch.size": 1000}
    assert queued.run("--resume").returncode == 0
    assert len(queued.results()) == 100


def test_ctrl_c_and_resume(kafka, queued, worker):
    worker(LOCAL)
    queued.write([queued.marked("a"), queued.marked("b", held=True), queued.marked("c")])
    process = queued.start(*queued.files, "-j1")
    wait_for(lambda: queued.runs() == ["a", "b"])
    process.send_signal(signal.SIGINT)
    queued.wait_log("in flight")
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 128 + signal.SIGINT
    assert queued.printed() == ["a"]
    wait_for(lambda: not reply_topics(kafka))

    # The late reply does not bring the topic back.
    queued.release()
    (late,) = wait_for(lambda: kafka.server.read(kafka.replies))
    assert json.loads(late.value())["result"]["stdout"] == "b"
    assert not reply_topics(kafka)

    assert queued.run("--resume").returncode == 0
    assert (queued.printed(), queued.runs()) == (["a", "b", "c"], ["a", "b", "b", "c"])


@pytest.mark.parametrize("arguments", [("submit", "-"), ("bench",)], ids=lambda arguments: arguments[0])
def test_no_broker(toolq, arguments):
    url = f"kafka://127.0.0.1:{free_port()}"
    done = toolq(*arguments, config={"queues": [{"url": url}]}, stdin=json.dumps(ping(1)))
    assert (done.returncode, done.stdout) == (1, "")
    last = done.stderr.splitlines()[-1]
    assert last.count(url) == 1 and "Connection refused" in last
