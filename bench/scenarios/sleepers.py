"""A short call beside a thousand that sleep."""

import contextlib
import fcntl
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from harness import Worker, shell, wait_for

from ..census import container_processes, cpu_ms
from ..lab import COMMAND, NO_QUOTA, OUTPUT, Lab
from ..report import Row
from ..timing import Timing

SLEEPERS = 1000
CALLS = 2000
PATIENCE_SECONDS = 300


class Cost(NamedTuple):
    timing: Timing
    worker_ms: float  # of CPU, for each short call
    guests_ms: float


def processes(worker: Worker) -> list[int]:
    return [pid for container in worker.containers() for pid in container_processes(worker, container["Id"])]


def count_waiters(gate: Path) -> int:
    """The processes that the kernel has put to sleep on that file's lock."""
    lines = Path("/proc/locks").read_text().splitlines()
    return sum("->" in line and f":{gate.stat().st_ino} " in line for line in lines)


@contextlib.contextmanager
def sleeping(lab: Lab, gate: Path, count: int) -> Iterator[None]:
    """That many calls are asleep throughout, and succeed afterwards."""
    client = lab.redis.client()
    with gate.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        jobs = client.send_many([shell(["flock", "--shared", "/gate", "echo", "hi"])] * count)
        wait_for(lambda: count_waiters(gate) == count, PATIENCE_SECONDS, "all the calls to be asleep")
        yield
        if count_waiters(gate) != count:
            raise RuntimeError("some calls did not stay asleep")
    if any(result.stdout != OUTPUT or result.metadata["attempt"] != 1 for result in client.results(jobs)):
        raise RuntimeError("a sleeping call went wrong")


def short_calls(lab: Lab, worker: Worker) -> Cost:
    calls = lab.count(CALLS)
    lab.load(["--", COMMAND], OUTPUT, calls // 4, 0, 1)
    groups = [[worker.pid], processes(worker)]
    before = [cpu_ms(pids) for pids in groups]
    timing = lab.load(["--", COMMAND], OUTPUT, calls, 0, 1)
    worker_ms, guests_ms = (
        (cpu_ms(pids) - start) / calls for pids, start in zip(groups, before, strict=True)
    )
    return Cost(timing, worker_ms, guests_ms)


def idle_percent(worker: Worker) -> float:
    """Of one core, that the worker and its guests use while no call comes or goes."""
    pids, seconds = [worker.pid, *processes(worker)], 2
    before = cpu_ms(pids)
    time.sleep(seconds)
    return (cpu_ms(pids) - before) / seconds / 10


def compare(lab: Lab, slots: int) -> Iterator[Row]:
    count = lab.count(SLEEPERS)
    gate = lab.toolq.new_path(".gate")
    gate.touch()
    gate.chmod(0o644)
    with lab.worker(
        {"concurrency": SLEEPERS + 64},
        mode="warm",
        calls_per_container=slots,
        pids_limit=4 * slots,
        mem_limit="2g",
        nano_cpus=NO_QUOTA,
        spares=0,
        volumes=[f"{gate}:/gate:ro"],
    ) as worker:
        alone, idle_alone = short_calls(lab, worker), idle_percent(worker)
        with sleeping(lab, gate, count):
            beside, idle_beside = short_calls(lab, worker), idle_percent(worker)
    work = f"{count:,} asleep, {slots:,} to a container"
    yield Row(f"{work}: p50", "ms", beside.timing.p50, "none", alone.timing.p50, ratio_at_most=1.2)
    yield Row(f"{work}: p99", "ms", beside.timing.p99, "none", alone.timing.p99)
    yield Row(f"{work}: worker's CPU", "ms", beside.worker_ms, "none", alone.worker_ms)
    yield Row(f"{work}: guests' CPU", "ms", beside.guests_ms, "none", alone.guests_ms)
    yield Row(f"{work}: CPU at rest", "%", idle_beside, "none", idle_alone)


def sleepers(lab: Lab) -> Iterator[Row]:
    """A short call beside 1,000 sleeping ones on one worker, in many containers and in one"""
    yield from compare(lab, 64)
    yield from compare(lab, 1024)
