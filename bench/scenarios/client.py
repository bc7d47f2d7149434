"""The Python client on each transport."""

import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from toolq import Client, Result

from ..lab import COMMAND, NO_QUOTA, OUTPUT, Lab
from ..report import Row
from ..timing import Timing, time_calls

WINDOW = 128
CALLS = 1000
WARMUP = 300
BATCH = 4000


def check(result: Result) -> None:
    if result.check().stdout != OUTPUT:
        raise RuntimeError(f"wrong output: {result}")


def one_by_one(client: Client, calls: int) -> Timing:
    return time_calls(lambda: check(client.run("shell", command=COMMAND)), calls, at_once=1)


def mapped(client: Client, calls: int) -> Timing:
    """Only the rate has meaning."""
    start = time.perf_counter()
    for result in client.map("shell", itertools.repeat({"command": COMMAND}, calls), window=WINDOW):
        check(result)
    return Timing(calls / (time.perf_counter() - start), 0, 0)


def compare(lab: Lab, name: str, target: list[str], **settings: Any) -> Iterator[Row]:
    """Against the worker that is running. `target` is what sends `toolq bench` the same way."""
    call = [*target, "--", COMMAND]
    calls, warmup, batch = map(lab.count, (CALLS, WARMUP, BATCH))
    with Client(**settings) as client:
        mapped(client, batch)
        one_by_one(client, calls)
        timings = lab.in_turns(
            run=lambda: one_by_one(client, calls),
            single=lambda: lab.load(call, OUTPUT, calls, warmup, 1),
            map=lambda: mapped(client, batch),
            saturated=lambda: lab.load(call, OUTPUT, batch, warmup, WINDOW),
        )
    yield Row(f"Client, {name}: `run`, p50", "ms", timings["run"].p50, "`toolq bench`", timings["single"].p50)
    yield Row(f"Client, {name}: `map`", "/s", timings["map"].rate, "`toolq bench`", timings["saturated"].rate)


def on_each_transport(lab: Lab, measure: Callable[..., Iterator[Row]]) -> Iterator[Row]:
    """Starts a worker for each, and gives `measure` the arguments that `compare` takes."""
    with lab.worker(nano_cpus=NO_QUOTA):
        yield from measure(lab, "Redis", [], url=lab.redis.url)
    with lab.worker({"queues": [], "http": {"listen": "127.0.0.1:0"}}, nano_cpus=NO_QUOTA) as worker:
        yield from measure(lab, "HTTP", ["--url", worker.url], url=worker.url)
    with lab.kafka() as server:
        topics = server.topics(partitions=1)
        names = {"requests": topics.requests, "replies": topics.replies, "group": topics.group}
        through_kafka = replace(lab, broker=topics)
        with through_kafka.worker(nano_cpus=NO_QUOTA):
            yield from measure(through_kafka, "Kafka", [], url=topics.url, **names)


def transports(lab: Lab) -> Iterator[Row]:
    """`shell` through the Python client on each transport, beside `toolq bench`"""
    return on_each_transport(lab, compare)
