"""A tool of ai-parrot's, called by ai-parrot: through toolq, and through its own DockerToolExecutor."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from harness import PARROT_IMAGE, Engine, Parrot, free_port, parrot_engine, wait_for

from ..lab import CORES, Lab
from ..report import Row
from ..timing import Timing

CALLER = """
import asyncio, time
from parrot.tools.executors import DockerToolExecutor, QworkerToolExecutor
from parrot_tools.math import MathTool

async def time_load(tool, calls, at_once=1, pause=0):
    turns, seconds = asyncio.Semaphore(at_once), []

    async def call(number):
        async with turns:
            await asyncio.sleep(pause)
            start = time.perf_counter()
            answer = await tool.execute(a=number, b=2, operation="multiply")
            seconds.append(time.perf_counter() - start)
            assert answer.status == "success" and answer.result["result"] == 2 * number, answer

    start = time.perf_counter()
    await asyncio.gather(*map(call, range(calls)))
    return time.perf_counter() - start, seconds

async def main(options, loads):
    executor = (DockerToolExecutor if "image" in options else QworkerToolExecutor)(**options)
    try:
        return [await time_load(MathTool(executor=executor), **load) for load in loads]
    finally:
        await executor.close()
"""

Load = dict[str, float]


def timed(parrot: Parrot, options: dict[str, Any], *loads: Load) -> list[Timing]:
    """Runs the loads in turn, after one untimed call."""
    reports = parrot.run(CALLER, timeout=600, options=options, loads=[{"calls": 1}, *loads])
    return [Timing.of_calls(*report) for report in reports[1:]]


def stock(parrot: Parrot, engine: Engine, mode: str, *loads: Load) -> list[Timing]:
    options = {"image": PARROT_IMAGE, "docker_host": engine.host, "mode": mode, "network_mode": "none"}
    return timed(parrot, options, *loads)


def ours(lab: Lab, parrot: Parrot, engine: Engine, *loads: Load, **options: Any) -> list[Timing]:
    address = f"127.0.0.1:{free_port()}"
    rule = {"name": "docker", "options": {"image": PARROT_IMAGE, "preload": ["parrot_tools.math"]} | options}
    config = {"http": {"listen": address}, "policy": {"rules": {"*": rule}}}
    with lab.toolq.serve(config, engine=engine) as worker:
        worker.wait_ready()
        timings = timed(parrot, {"endpoint": f"http://{address}"}, *loads)
    wait_for(lambda: not worker.containers())
    return timings


def compare(lab: Lab) -> Iterator[Row]:
    """ai-parrot's MathTool, beside its DockerToolExecutor"""

    def load(calls: int, at_once: int = 1, pause: float = 0) -> Load:
        return {"calls": max(at_once, calls // 5) if lab.quick else calls, "at_once": at_once, "pause": pause}

    with tempfile.TemporaryDirectory() as directory, parrot_engine() as engine:
        parrot = Parrot(Path(directory))
        through_toolq = partial(ours, lab, parrot, engine)
        name = "DockerToolExecutor"

        their_one, their_many = stock(parrot, engine, "warm", load(3), load(2, 2))
        one, many = through_toolq(load(100), load(100, 2), mode="warm", max_containers=1)
        yield Row("ai-parrot tool, `warm`, p50", "ms", one.p50, name, their_one.p50, ratio_at_most=1 / 50)
        yield Row("ai-parrot tool, `warm`, rate", "/s", many.rate, name, their_many.rate, ratio_at_least=50)

        crowd = 2 * CORES  # at half a CPU each
        their_one, their_many = stock(parrot, engine, "ephemeral", load(3), load(2 * crowd, crowd))

        # A spare takes about as long to start as one of their calls. The first crowd uses up the spares.
        paced = load(3, pause=2 * their_one.p50 / 1000)
        one, _, many = through_toolq(paced, load(crowd, crowd), load(2 * crowd, crowd), mode="ephemeral")
        work = "ai-parrot tool, `ephemeral`"
        yield Row(f"{work}, p50", "ms", one.p50, name, their_one.p50, ratio_at_most=1 / 10)
        yield Row(f"{work}, sustained", "/s", many.rate, name, their_many.rate)
