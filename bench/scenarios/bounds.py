"""What one Redis, one worker and one engine can carry."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass

from harness import Worker

from ..census import cpu_ms
from ..lab import COMMAND, CORES, NO_QUOTA, PING, Lab
from ..report import Row

AT_ONCE = 256
IDLE_WORKERS = 20


@dataclass(frozen=True)
class Cost:
    rate: float  # calls a second
    redis_us: float  # CPU for each call
    worker_us: float


def redis_cpu_ms(lab: Lab) -> float:
    cpu = lab.redis.db.info("cpu")
    return 1000 * float(cpu["used_cpu_sys"] + cpu["used_cpu_user"])


def cost(lab: Lab, worker: Worker, call: list[str], calls: int, at_once: int) -> Cost:
    calls = lab.count(calls)
    redis, own = redis_cpu_ms(lab), cpu_ms([worker.pid])
    rate = lab.load(call, None, calls, 0, at_once).rate
    return Cost(rate, (redis_cpu_ms(lab) - redis) * 1000 / calls, (cpu_ms([worker.pid]) - own) * 1000 / calls)


def resting_cost(lab: Lab, workers: int) -> float:
    """The milliseconds of Redis's CPU in each second, with this many idle workers."""
    seconds = 0.1 if lab.quick else 4
    with contextlib.ExitStack() as stack:
        for _ in range(workers):
            stack.enter_context(lab.toolq.serve(lab.config({"spares": 0}), engine=lab.engine)).wait_ready()
        before = redis_cpu_ms(lab)
        time.sleep(seconds)
        return (redis_cpu_ms(lab) - before) / seconds


def bounds(lab: Lab) -> Iterator[Row]:
    """What a call costs Redis and the worker, and how fast one engine starts containers"""
    with lab.worker(nano_cpus=NO_QUOTA) as worker:
        cost(lab, worker, PING, 20_000, AT_ONCE)  # to start its containers
        batched = cost(lab, worker, PING, 40_000, AT_ONCE)
        single = cost(lab, worker, PING, 4000, 1)
        shell = cost(lab, worker, ["--", COMMAND], 3000, AT_ONCE)
    yield Row("Redis's CPU for a `ping`, saturated", "µs", batched.redis_us, "one at a time", single.redis_us)
    yield Row("Redis's CPU for a `shell`, saturated", "µs", shell.redis_us, "`ping`", batched.redis_us)
    yield Row(
        "Worker's CPU for a `ping`, saturated", "µs", batched.worker_us, "one at a time", single.worker_us
    )
    yield Row("Worker's CPU for a `shell`, saturated", "µs", shell.worker_us, "`ping`", batched.worker_us)

    idle, alone = resting_cost(lab, IDLE_WORKERS), resting_cost(lab, 0)
    yield Row(f"Redis's CPU with {IDLE_WORKERS} idle workers", "ms/s", idle, "with none", alone)

    starts = lab.shell(calls=30, warmup=10, at_once=4 * CORES, mode="ephemeral", nano_cpus=NO_QUOTA)
    yield Row("Containers started and removed", "/s", starts.rate, "`shell` in reused ones", shell.rate)
