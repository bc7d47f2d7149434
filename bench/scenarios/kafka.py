"""Speed through Kafka."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from harness import BINARY, KafkaServer, shell
from harness.process import Process

from ..baselines import reported_timing
from ..census import all_threads_cpu_ms
from ..lab import COMMAND, NO_QUOTA, OUTPUT, Lab
from ..report import Row
from ..timing import Timing

ECHO = BINARY.with_name("kafka_echo")
AT_ONCE = 256  # four times what a worker runs, so that calls on their way leave no slot empty

# An envelope, and what a good reply holds. An echo of the first passes too.
PING = (json.dumps({"tool": "ping", "arguments": {"say": "hi"}}), '{"say": "hi"}')
SHELL = (json.dumps(shell(COMMAND)), f'"stdout":{json.dumps(OUTPUT)}')


def rate(lab: Lab) -> Iterator[Row]:
    """Saturated through one Kafka partition, beside the same through Redis"""

    def saturate(side: Lab) -> Timing:
        return side.shell(calls=6000, warmup=3000, at_once=AT_ONCE, mode="clean", nano_cpus=NO_QUOTA)

    with lab.kafka() as server:

        def through_kafka() -> Timing:
            return saturate(replace(lab, broker=server.topics(partitions=1)))

        # For the JIT: a batched load makes too few requests to warm it, and single calls miss its paths.
        round_trips(lab, server)
        through_kafka()
        timings = lab.in_turns(redis=partial(saturate, lab), kafka=through_kafka)
    work = "Kafka: `shell`, `clean`, saturated"
    yield Row(work, "/s", timings["kafka"].rate, "Redis", timings["redis"].rate, ratio_at_least=0.8)


def saturate_with_pings(lab: Lab, broker_pid: int, warmup: int) -> list[float]:
    """The rate, and the microseconds of CPU that the worker and the broker spend on a call."""
    call, calls = ["--envelope", PING[0]], lab.count(40_000)
    with lab.worker({"concurrency": 512}, nano_cpus=NO_QUOTA) as worker:
        lab.load(call, None, lab.count(warmup), 0, 2048)
        before = {pid: all_threads_cpu_ms(pid) for pid in (worker.pid, broker_pid)}
        rate = lab.load(call, None, calls, 0, 2048).rate
        return [rate, *((all_threads_cpu_ms(pid) - ms) * 1000 / calls for pid, ms in before.items())]


def partition(lab: Lab) -> Iterator[Row]:
    """The most `ping` calls through one Kafka partition, beside the same through Redis"""
    with lab.kafka() as server:
        side = replace(lab, broker=server.topics(partitions=1))
        kafka = saturate_with_pings(side, server.process.pid, warmup=100_000)  # for the JIT
    redis = saturate_with_pings(lab, lab.redis.process.pid, warmup=20_000)
    measures = {"one partition": "/s", "the worker's CPU": "µs", "the broker's CPU": "µs"}
    for (name, unit), figure, baseline in zip(measures.items(), kafka, redis, strict=True):
        yield Row(f"Kafka: `ping`, saturated, {name}", unit, figure, "Redis", baseline)


def round_trips(lab: Lab, server: KafkaServer) -> dict[str, Timing]:
    """One caller and two new topics, served first by a worker and then by the bare echo."""
    topics = server.topics(partitions=1)
    route = [server.bootstrap, topics.requests, topics.replies]

    def call(envelope: str, expected: str) -> Timing:
        counts = [str(lab.count(500)), str(lab.count(1500))]
        return reported_timing([ECHO, "call", *route, *counts, envelope, expected])

    with replace(lab, broker=topics).worker(mode="clean", nano_cpus=NO_QUOTA):
        timings = {"ping": call(*PING), "shell": call(*SHELL)}
    echo = Process([ECHO, "serve", *route], lab.toolq.new_path(".log"))
    try:
        echo.wait_until(lambda: "ready" in echo.log, "the echo to start")
        return timings | {"echo": call(*PING)}
    finally:
        echo.kill()


def latency(lab: Lab) -> Iterator[Row]:
    """One call at a time through Kafka, beside a bare librdkafka echo"""
    with lab.kafka() as server:
        round_trips(lab, server)  # for the JIT
        timings = lab.in_rounds(partial(round_trips, lab, server))
    echo = timings["echo"]
    for tool in ("ping", "shell"):
        work, toolq = f"Kafka: `{tool}`, `clean`", timings[tool]
        yield Row(f"{work}, p50", "ms", toolq.p50, "bare echo", echo.p50, excess_at_most=1.5)
        yield Row(f"{work}, p99", "ms", toolq.p99, "bare echo", echo.p99)
