"""`cases` and `cpu_seconds`: what a judge needs."""

import re

import pytest

from harness import shell, wait_for, with_growing_timeout

BURN = "import sys, time\nwhile time.process_time() < float(sys.argv[1]): pass"


def burn(seconds, **fields):
    return shell(["python", "-c", BURN, str(seconds)], **fields)


def inputs(*texts):
    return [{"stdin": text} for text in texts]


@pytest.mark.parametrize("mode", ["clean", "ephemeral"])
def test_each_case_starts_from_nothing(worker, client, mode):
    worker(options={"mode": mode})
    result = client.shell(
        "ls /tmp; cat data; cat | tee /tmp/left data > out",
        files={"data": "given"},
        outputs=["out"],
        cases=[*inputs("a", "b" * 300_000), {}],
    )
    assert result["success"]
    cases = result["result"]["cases"]
    assert [(case["stdout"], case["files"]["out"]) for case in cases] == [
        ("given", "a"),
        ("given", "b" * 300_000),
        ("given", ""),
    ]
    assert result.metadata["cpu_ms"] == pytest.approx(sum(case["cpu_ms"] for case in cases))
    assert result.metadata["attempt"] == 1


def test_each_case_has_its_own_limits_and_verdict(worker, client):
    worker()
    programs = inputs("echo 1", "exit 3", "while :; do :; done", "echo 2")
    result = client.shell("sh", cases=programs, cpu_seconds=0.1)
    cases = result["result"]["cases"]
    assert [case.get("error_kind") for case in cases] == [None, "exit", "cpu_limit", None]
    assert [case["success"] for case in cases] == [True, False, False, True]
    assert [case["stdout"] for case in cases] == ["1\n", "", "", "2\n"]
    assert (result.kind, result["error"][:11]) == ("exit", "case 2 of 4")

    def verdicts(seconds):
        result = client.shell("sh", cases=inputs("echo 1; sleep 100", "echo 2"), timeout_seconds=seconds)
        return [(case.get("error_kind"), case["stdout"]) for case in result["result"]["cases"]]

    with_growing_timeout(verdicts, lambda seen: seen == [("timeout", "1\n"), (None, "2\n")])


def test_a_noisy_case_leaves_room_for_the_others(worker, client):
    worker({"max_result_bytes": 100_000})
    result = client.shell("sh", cases=inputs("seq 100000", "seq 100000", *["seq 100"] * 10))
    cases = result["result"]["cases"]
    assert len(result.raw) <= 100_000
    assert [case.get("truncated", False) for case in cases] == [True] * 2 + [False] * 10


def test_wrong_cases_are_refused(worker, client):
    worker()
    for extra, kind in [
        ({"cases": []}, "bad_envelope"),
        ({"cases": ["text"]}, "bad_envelope"),
        ({"cases": [{"input": ""}]}, "bad_envelope"),
        ({"cases": [{}], "stdin": ""}, "bad_envelope"),
        ({"cases": [{}, {}], "cwd": "/nowhere"}, "bad_envelope"),
        ({"cases": [{}] * 10_001}, "too_large"),
    ]:
        assert client.shell("true", **extra).kind == kind


def test_a_drain_lets_the_remaining_cases_run(worker, client, tmp_path):
    w = worker({"policy": {"rules": {"*": "local"}}})
    job = client.send_shell(f"touch {tmp_path}/began; sleep 0.1; cat", cases=inputs(*"abcdefgh"))
    wait_for((tmp_path / "began").exists)
    assert w.stop() == 0
    assert "".join(case["stdout"] for case in client.result(job)["result"]["cases"]) == "abcdefgh"


@pytest.mark.parametrize("mode", ["clean", "warm"])
def test_the_cpu_limit_counts_every_process_and_no_sleep(worker, client, mode):
    worker(options={"mode": mode, "nano_cpus": 0})
    assert client.shell("sleep 0.5", cpu_seconds=0.2)["success"]
    for command in (
        "while :; do /bin/true; done",
        "for i in 1 2 3 4 5 6; do (setsid sh -c 'while :; do :; done' &); done; sleep 100",
    ):
        result = client.shell(f"echo before; {command}", cpu_seconds=0.2)
        assert (result.kind, result["result"]["stdout"]) == ("cpu_limit", "before\n")
        assert result.metadata["cpu_ms"] > 200


@pytest.mark.plain
def test_verdicts_are_the_same_on_an_idle_worker_and_a_saturated_one(worker, client):
    worker(options={"mode": "warm", "calls_per_container": 32, "nano_cpus": 0})
    batch = [burn(seconds, cpu_seconds=0.15) for seconds in (0.04, 0.08, 0.2, 100)]
    idle = [client.call(envelope).kind for envelope in batch]
    saturated = client.results(client.send_many(batch * 6))
    assert idle == [None, None, "cpu_limit", "cpu_limit"]
    assert [result.kind for result in saturated] == idle * 6

    # A timeout of the same length would have failed some of those that passed.
    assert max(result.metadata["run_ms"] for result in saturated if result["success"]) > 150


def test_nothing_is_cut_while_everything_fits(worker, client):
    worker({"max_result_bytes": 200_000})
    cases = client.shell("cat", cases=inputs("x" * 60_000, *[""] * 100))["result"]["cases"]
    assert cases[0]["stdout"] == "x" * 60_000
    assert not any("truncated" in case for case in cases)


def test_verdicts_that_cannot_fit_end_the_call_early(worker, client):
    worker({"max_result_bytes": 10_000})
    result = client.shell("false", cases=[{}] * 10_000)
    assert (result.kind, result["result"]) == ("too_large", None)
    assert int(re.search(r"of (\d+) cases", result["error"])[1]) < 1000


@pytest.mark.parametrize("tool", ["shell", "python"])
def test_children_that_the_kernel_discards_count_too(worker, client, tool):
    worker(options={"nano_cpus": 0})
    code = """
import os, signal, time
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
for _ in range(40):
    if os.fork() == 0:
        while time.process_time() < 0.05: pass
        os._exit(0)
    try: os.wait()
    except ChildProcessError: pass
"""
    arguments = {"code": code} if tool == "python" else {"command": ["python", "-c", code]}
    result = client.call({"tool": tool, "arguments": arguments, "cpu_seconds": 0.3})
    assert (result.kind, result.metadata["cpu_ms"] > 300) == ("cpu_limit", True)
