"""Ten times the rules, calls at once, backlog or tenants."""

import signal
import statistics
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from harness import PYTHON_IMAGE, Worker

from ..backlog import Pings
from ..census import cpu_ms, peak_megabytes
from ..lab import NO_QUOTA, PING, Lab
from ..report import Row

KEYS = ["tool_{}", "Kit{}Toolkit", "kit{}_*", "*_v{}"]


def steps(work: str, unit: str, figures: dict[int, float]) -> Iterator[Row]:
    """Compares each size with the one before. Ten times the work may take 12 times as much."""
    for (few, baseline), (many, figure) in pairwise(figures.items()):
        limit = 12 * many / few / 10
        yield Row(work.format(f"{many:,}"), unit, figure, f"{few:,}", baseline, ratio_at_most=limit)


def policy_of(count: int) -> dict[str, Any]:
    """Every rule has a spec of its own. `ping` matches the last, and only in the last tier of wildcards."""
    rules = {
        KEYS[n % len(KEYS)].format(n): {"name": "docker", "options": {"env": {"RULE": str(n)}, "spares": 0}}
        for n in range(count - 1)
    }
    return {"defaults": {"image": PYTHON_IMAGE, "nano_cpus": NO_QUOTA}, "rules": rules | {"built*": "docker"}}


def reload_ms(worker: Worker) -> float:
    reloads, before = worker.log.count("is reloaded"), cpu_ms([worker.pid])
    worker.signal(signal.SIGHUP)
    worker.wait_until(lambda: worker.log.count("is reloaded") > reloads, "a reload")
    return cpu_ms([worker.pid]) - before


def microseconds_a_job(lab: Lab, pings: Pings) -> float:
    jobs = lab.count(10_000)
    pings.drain(jobs)  # to warm up
    return lab.medians(job=lambda: pings.drain(jobs) / jobs * 1e6)["job"]


def rules(lab: Lab) -> Iterator[Row]:
    start, reload, job = {}, {}, {}
    for count in (1, 100, 1000):
        with lab.worker({"policy": policy_of(count)}) as worker:
            start[count] = cpu_ms([worker.pid])
            job[count] = microseconds_a_job(lab, Pings(worker, lab.redis.url))
            reload[count] = statistics.median(reload_ms(worker) for _ in range(9))
    yield from steps("{} rules: CPU to start", "ms", start)
    yield from steps("{} rules: CPU to reload", "ms", reload)
    yield from steps("{} rules: a job of a backlog", "µs", job)


def calls_at_once(lab: Lab) -> Iterator[Row]:
    with lab.worker({"concurrency": 1000, "http": {"listen": "127.0.0.1:0"}}, nano_cpus=NO_QUOTA) as worker:
        idle = peak_megabytes(worker)
        lab.load(PING, None, lab.count(15_000), 0, 64)  # to start its containers
        for transport, call in {"Redis": PING, "HTTP": ["--url", worker.url, *PING]}.items():
            p50 = {
                n: lab.load(call, None, lab.count(2000 + 15 * n), 2 * n, n).p50 for n in (1, 10, 100, 1000)
            }
            yield from steps(f"{{}} at once over {transport}, p50", "ms", p50)
        yield Row("1,000 at once: worker memory", "MB", peak_megabytes(worker), "none", idle)


def backlog(lab: Lab) -> Iterator[Row]:
    with lab.worker(nano_cpus=NO_QUOTA) as worker:
        pings = Pings(worker, lab.redis.url)
        pings.drain(lab.count(15_000))  # to start its containers
        warm = peak_megabytes(worker)
        times = {jobs: 1000 * pings.drain(jobs) for jobs in map(lab.count, (1000, 10_000, 100_000))}
        yield from steps("A backlog of {}", "ms", times)
        yield Row("That backlog: worker memory", "MB", peak_megabytes(worker), "before", warm)


def scale(lab: Lab) -> Iterator[Row]:
    """Ten times the rules, calls at once, and backlog"""
    yield from rules(lab)
    yield from calls_at_once(lab)
    yield from backlog(lab)


def tenants(lab: Lab) -> Iterator[Row]:
    """Ten times the tenants, within `max_containers` and beyond it"""
    with lab.worker(nano_cpus=NO_QUOTA) as worker:
        job = {n: microseconds_a_job(lab, Pings(worker, lab.redis.url, n)) for n in (1, lab.count(10))}
    yield from steps("{} tenants in turn: a job of a backlog", "µs", job)

    times, memory = {}, {}
    few, many = (2, 20) if lab.quick else (20, 200)
    for count in (few, many):
        with lab.worker({"max_containers": 8}, nano_cpus=NO_QUOTA) as worker:
            times[count] = Pings(worker, lab.redis.url, count, in_a_row=5).drain(5 * count)
            memory[count] = peak_megabytes(worker)
    yield from steps("{} tenants in 8 containers", "s", times)
    yield Row(f"{many} tenants: worker memory", "MB", memory[many], str(few), memory[few])
