"""toolq bench."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_for, with_growing_timeout

LOCAL = {"policy": {"rules": {"*": "local"}}}


@pytest.fixture
def bench(toolq, broker):
    return lambda *arguments: toolq("bench", *arguments, config={"queues": [broker.queue()]})


@pytest.mark.parametrize(("calls", "concurrency"), [(1, 1), (40, 8), (3, 16)])
def test_each_call_is_sent_once(bench, worker, tmp_path, calls, concurrency):
    worker(LOCAL)
    marks = tmp_path / "marks"
    done = bench("-n", calls, "-j", concurrency, "--warmup", 5, "--json", "--", f"echo >>{marks}")
    assert done.returncode == 0, done.stderr
    assert len(marks.read_text()) == calls + 5

    report = json.loads(done.stdout)
    assert (report["calls"], report["concurrency"], report["failures"]) == (calls, concurrency, 0)
    assert report["calls_per_second"] == pytest.approx(calls / report["seconds"], rel=0.01)
    latencies = list(report["latency_ms"].values())
    assert latencies == sorted(latencies) and latencies[0] > 0


@pytest.mark.every_broker
def test_calls_overlap(bench, worker, tmp_path):
    worker(LOCAL)
    meet = f"echo >>{tmp_path}/marks; until [ $(wc -l <{tmp_path}/marks) = 3 ]; do sleep 0.01; done"
    assert bench("-n3", "-j3", "--warmup=0", "--", meet).returncode == 0


def test_times_cover_the_call_and_the_pauses(bench, worker):
    worker(LOCAL)
    report = json.loads(bench("-n3", "--warmup=0", "--pause-ms=100", "--json", "--", "sleep 0.05").stdout)
    assert report["latency_ms"]["min"] >= 50
    assert report["seconds"] >= 3 * 0.05 + 2 * 0.09


@pytest.mark.every_broker
def test_a_rate_does_not_wait_for_results(bench, worker, tmp_path):
    worker(LOCAL)
    meet = f"echo >>{tmp_path}/marks; until [ $(wc -l <{tmp_path}/marks) = 5 ]; do sleep 0.01; done"
    done = bench("-n4", "--warmup=1", "--rate=20", "--json", "--", meet)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["seconds"] >= 3 / 20


def test_a_call_that_leaves_late_is_timed_from_when_it_was_due(bench, worker):
    worker(LOCAL)
    report = json.loads(bench("-n4", "-j1", "--warmup=0", "--rate=1000", "--json", "--", "sleep 0.05").stdout)
    assert report["seconds"] >= 4 * 0.05
    assert report["latency_ms"]["max"] == pytest.approx(report["seconds"] * 1000 - 3, abs=0.01)


@pytest.mark.parametrize(
    "call",
    [
        ["--expect", "hi\n"],
        ["--expect", 'a  "$b"\n', "--", "echo", 'a  "$b"'],
        ["--envelope", '{"tool": "ping"}'],
    ],
)
def test_ways_to_give_the_call(bench, worker, call):
    worker(LOCAL)
    done = bench("-n2", "--warmup=0", *call)
    assert done.returncode == 0, done.stderr
    assert "calls/s" in done.stdout and "p99" in done.stdout


@pytest.mark.parametrize(("call", "reason"), [(["--", "exit 37"], "37"), (["--expect", "bye"], "--expect")])
def test_failed_calls_fail_the_run(bench, worker, call, reason):
    worker(LOCAL)
    done = bench("-n3", "--warmup=1", "--json", *call)
    assert done.returncode == 1
    assert json.loads(done.stdout)["failures"] == 4
    assert "4 of 4 calls failed" in done.stderr and reason in done.stderr


def test_repeated_and_stray_replies_are_not_counted(bench, redis):
    def answer(number):
        _, request = wait_for(lambda: redis.db.xrange("toolq:requests")[number:])[0]
        for job_id, result in [
            ("99999999999999999999999", "{}"),
            ("", "{}"),
            (request[b"job_id"], '{"success": true}'),
            (request[b"job_id"], '{"success": false}'),
        ]:
            replies.xadd(request[b"reply_to"], {"job_id": job_id, "result": result})
        replies.execute()

    replies = redis.db.pipeline()
    with ThreadPoolExecutor() as threads:
        done = threads.submit(bench, "-n2", "--warmup=0")
        answer(0)
        answer(1)
    assert done.result().returncode == 0, done.result().stderr


@pytest.mark.every_broker
def test_no_worker(bench):
    done = with_growing_timeout(
        lambda seconds: bench("--patience-seconds", seconds),
        lambda done: "the broker did not answer" not in done.stderr,
        seconds=1,
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert "toolq serve" in done.stderr


def test_no_broker(bench, broker):
    broker.stop()
    done = bench("--patience-seconds=1")
    assert (done.returncode, done.stdout) == (1, "")
    assert str(broker.port) in done.stderr


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["-n0"], "--calls"),
        (["-n1.5"], "whole number"),
        (["--rate=0"], "--rate"),
        (["--rate=10", "--pause-ms=1"], "not both"),
        (["-j", "many"], "--concurrency"),
        (["--envelope", "{"], "not JSON"),
        (["--envelope", "{}", "--", "true"], "only one"),
        (["--envelope", "{}", "--envelope-file", "call.json"], "only one"),
        (["--envelope-file", "/nowhere/call.json"], "cannot read /nowhere/call.json"),
        (["--envelope-file", "/dev/null"], "not JSON"),
        ([], "`queues`"),
    ],
)
def test_wrong_usage(toolq, arguments, named):
    done = toolq("bench", *arguments)
    assert done.returncode == 2
    assert named in done.stderr
