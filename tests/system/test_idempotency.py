"""idempotency_key."""

import pytest

from harness import shell, wait_for
from jobs import is_alive, local, until


class Counted:
    """A call that notes each of its runs, and ends when there is a gate."""

    def __init__(self, directory, then="echo $$"):
        self.log = directory / "runs"
        self.gate = directory / "gate"
        self.log.touch()
        self.command = f"echo $$ >> {self.log}; {until(self.gate)}; {then}"

    def __call__(self, key="k", **extra):
        return shell(self.command, idempotency_key=key, **extra)

    @property
    def runs(self):
        return self.log.read_text().split()


@pytest.fixture
def call(tmp_path):
    return Counted(tmp_path)


@pytest.mark.parametrize("place", ["redis", "memory"])
def test_a_repeat_gets_the_first_result(worker, client, call, place):
    started = worker(local() if place == "redis" else local(queues=[]), http={})
    caller = client if place == "redis" else started.http()
    call.gate.touch()
    first = caller.call(call(env={"A": "1", "B": "2"}), job_id="first")
    again = caller.call(call(env={"B": "2", "A": "1"}, timeout_seconds=9), job_id="again")
    assert again == first | {"metadata": first.metadata | {"job_id": "again", "repeat_of": "first"}}
    assert len(call.runs) == 1

    other = caller.call(call(env={"A": "2", "B": "1"}))
    assert (other.kind, "idempotency_key" in other["error"]) == ("bad_envelope", True)
    for scope in ({"key": "another"}, {"tenant": "t"}, {"user": "u"}):
        assert "repeat_of" not in caller.call(call(**scope)).metadata
    assert len(call.runs) == 4


def test_repeats_wait_for_a_call_that_runs_and_hold_up_no_other(worker, client, redis, call):
    worker(local(concurrency=4), queue={"lease_seconds": 3})
    other = worker(local(queues=[], store_url=redis.url), http={}).http()
    first = client.send(call())
    wait_for(lambda: call.runs)
    repeats = [(caller, caller.send(call())) for caller in (client, other) for _ in range(20)]
    assert client.shell("sleep 3.5; echo passed").stdout == "passed\n"  # longer than an unrenewed claim lasts
    call.gate.touch()
    assert {caller.result(job).stdout for caller, job in [(client, first), *repeats]} == {f"{call.runs[0]}\n"}
    assert len(call.runs) == 1
    assert redis.db.ttl(redis.db.keys("toolq:once:*")[0]) == pytest.approx(86400, abs=600)


def test_only_what_ran_to_a_lasting_end_is_kept(worker, client, tmp_path):
    missing = {"name": "docker", "options": {"image": "toolq-test:absent", "pull_policy": "never"}}
    worker({"policy": {"rules": {"shell": "local", "ping": missing}}})
    for _ in range(2):
        retryable = client.call({"tool": "ping", "idempotency_key": "k"})
        assert (retryable.kind, "repeat_of" in retryable.metadata) == ("image", False)
    assert client.call({"tool": "shell", "idempotency_key": "k"}).kind == "bad_envelope"
    failing = Counted(tmp_path, then="exit 3")
    failing.gate.touch()
    assert [client.call(failing()).kind for _ in range(2)] == ["exit", "exit"]
    assert len(failing.runs) == 1


def test_a_dead_workers_key_passes_to_one_job(worker, client, call):
    first = worker(local(), queue={"lease_seconds": 2})
    jobs = [client.send(call())]
    pid = int(wait_for(lambda: call.runs)[0])
    first.kill()
    wait_for(lambda: not is_alive(pid))
    jobs.append(client.send(call()))
    call.gate.touch()
    worker(local(), queue={"lease_seconds": 2})
    assert {result.stdout for result in client.results(jobs)} == {f"{call.runs[1]}\n"}
    assert len(call.runs) == 2


def test_a_caller_who_hangs_up_frees_the_key(worker, call):
    caller = worker(local(queues=[]), http={}).http()
    first = caller.send(call())
    wait_for(lambda: call.runs)
    again = caller.send(call())
    caller.hang_up(first)
    wait_for(lambda: len(call.runs) == 2)
    call.gate.touch()
    assert caller.result(again).stdout == f"{call.runs[1]}\n"


def test_a_call_in_a_session_on_another_worker(worker, client, redis):
    worker(local(drain_seconds=0))
    other = worker(local(queues=[], store_url=redis.url), http={}).http()
    assert client.shell("true", session_id="s")["success"]
    for caller in (other, client, other):
        assert caller.shell("echo ran >> log", session_id="s", idempotency_key="k")["success"]
    assert client.shell("cat log", session_id="s").stdout == "ran\n"


def test_a_stopping_worker_hands_back_the_repeats(worker, client, call):
    first = worker(local())
    jobs = client.send_many([call()] * 3)
    wait_for(lambda: call.runs and len(client.pending()) == 3)
    first.signal(15)
    first.wait_log("draining")
    call.gate.touch()
    assert first.wait_exit() == 0
    worker(local())
    assert {result.stdout for result in client.results(jobs)} == {f"{call.runs[0]}\n"}
