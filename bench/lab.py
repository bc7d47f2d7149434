"""The servers that scenarios share, and toolq's side of each comparison."""

import contextlib
import json
import os
import statistics
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import PYTHON_IMAGE, Engine, KafkaServer, RedisServer, Toolq, Worker, wait_for

from .timing import Timing

CORES = len(os.sched_getaffinity(0))
COMMAND = "echo hi"
OUTPUT = "hi\n"
PING = ["--envelope", '{"tool": "ping"}']  # for `toolq bench`
PAUSE_MS = 5  # between calls that come one at a time

# Values of nano_cpus. A bare spawn has no quota, so a container that is compared with one has none either.
NO_QUOTA = 0
DEFAULT_QUOTA = 500_000_000

# The heap and collector of Kafka's start script, and the JVM's normal JIT.
KAFKA_JVM = ["-Xms1g", "-Xmx1g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20"]


@dataclass(frozen=True)
class Snippet:
    """A Python program, where it can run, and what it prints."""

    image: str
    code: str
    output: str

    @property
    def envelope(self) -> str:
        return json.dumps({"tool": "python", "arguments": {"code": self.code}})


@dataclass(frozen=True)
class Lab:
    engine: Engine
    redis: RedisServer
    broker: Any  # what workers and callers use: `redis`, or topics of a Kafka
    toolq: Toolq
    rounds: int
    quick: bool
    seed: int

    def count(self, full: int) -> int:
        return max(full // 100, min(full, 3)) if self.quick else full

    def in_turns(self, **sides: Callable[[], Timing]) -> dict[str, Timing]:
        """Runs every side once in each round, so that noise falls on all alike, and returns their medians."""
        return self.in_rounds(lambda: {name: side() for name, side in sides.items()})

    def in_rounds(self, one_round: Callable[[], dict[str, Timing]]) -> dict[str, Timing]:
        rounds = [one_round() for _ in range(self.rounds)]
        return {name: Timing.median([timings[name] for timings in rounds]) for name in rounds[0]}

    def medians(self, **sides: Callable[[], float]) -> dict[str, float]:
        """As `in_turns`, for sides that measure one number."""
        rounds = [[side() for side in sides.values()] for _ in range(self.rounds)]
        return dict(zip(sides, map(statistics.median, zip(*rounds, strict=True)), strict=True))

    def kafka(self) -> KafkaServer:
        """A new broker, as a context manager. No JVM is about while other scenarios are timed."""
        return KafkaServer(self.toolq.new_path(".kafka"), jvm=KAFKA_JVM)

    def config(self, options: dict[str, Any]) -> dict[str, Any]:
        rule = {"name": "docker", "options": {"image": PYTHON_IMAGE} | options}
        return {"queues": [self.broker.queue()], "policy": {"rules": {"builtin": rule}}}

    @contextlib.contextmanager
    def worker(self, settings: dict[str, Any] | None = None, /, **options: Any) -> Iterator[Worker]:
        """A worker with these settings and docker options. It leaves nothing to slow the next measurement."""
        with self.toolq.serve(self.config(options) | (settings or {}), engine=self.engine) as worker:
            worker.wait_ready()
            yield worker
        wait_for(lambda: not worker.containers())
        self.redis.db.flushall()

    def shell(self, **settings: Any) -> Timing:
        return self.bench(["--", COMMAND], OUTPUT, **settings)

    def python(self, snippet: Snippet, **settings: Any) -> Timing:
        return self.bench(["--envelope", snippet.envelope], snippet.output, image=snippet.image, **settings)

    def bench(
        self,
        call: list[str],
        output: str,
        *,
        calls: int,
        warmup: int,
        at_once: int = 1,
        pause_ms: int = 0,
        **options: Any,
    ) -> Timing:
        """Times a call through a new worker with these docker options. It must always print `output`."""
        with self.worker(**options):
            return self.load(call, output, self.count(calls), self.count(warmup), at_once, pause_ms)

    def load(
        self, call: list[str], output: str | None, calls: int, warmup: int, at_once: int, pause_ms: int = 0
    ) -> Timing:
        """Runs `toolq bench` against the worker that is running."""
        load = {
            "calls": calls,
            "warmup": warmup,
            "concurrency": at_once,
            "pause-ms": pause_ms,
            "expect": output,
        }
        flags = [f"--{name}={value}" for name, value in load.items() if value is not None]
        done = self.toolq("bench", "--json", *flags, *call, config=self.config({}), timeout=600)
        if done.returncode != 0:
            raise RuntimeError(f"toolq bench failed:\n{done.stdout}{done.stderr}")
        report = json.loads(done.stdout)
        return Timing(report["calls_per_second"], report["latency_ms"]["p50"], report["latency_ms"]["p99"])


@contextlib.contextmanager
def open_lab(rounds: int, quick: bool, seed: int) -> Iterator[Lab]:
    with (
        tempfile.TemporaryDirectory(prefix="toolq-bench-") as directory,
        Engine() as engine,
        RedisServer(Path(directory) / "redis") as redis,
    ):
        yield Lab(engine, redis, redis, Toolq(Path(directory)), rounds, quick, seed)
