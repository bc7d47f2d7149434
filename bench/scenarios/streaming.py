"""How soon live output reaches its caller."""

import time
from collections.abc import Iterator
from typing import Any

from toolq import Client, Event, Result

from ..lab import Lab
from ..report import Row
from ..timing import Timing
from .client import WARMUP, on_each_transport, one_by_one

CALLS = 200

# A container shares the host's monotonic clock. The sleep keeps the result from bringing the output.
PROGRAM = "import time; print(time.monotonic(), end=''); time.sleep(0.02)"


def delay(client: Client) -> float:
    items = client.stream("python", code=PROGRAM)
    first = next(items)
    arrived = time.monotonic()
    *_, result = first, *items
    if not (isinstance(first, Event) and isinstance(result, Result) and result.check().stdout == first.data):
        raise RuntimeError(f"wrong events: {first}, {result}")
    return arrived - float(first.data)


def delays(client: Client, calls: int) -> Timing:
    seconds = [delay(client) for _ in range(calls)]
    return Timing.of_calls(sum(seconds), seconds)


def measure(lab: Lab, name: str, _: list[str], **settings: Any) -> Iterator[Row]:
    calls = lab.count(CALLS)
    with Client(**settings) as client:
        one_by_one(client, lab.count(5 * WARMUP))
        delay(client)
        timings = lab.in_turns(event=lambda: delays(client, calls), call=lambda: one_by_one(client, calls))
    work = f"First streamed byte, {name}, p50"
    yield Row(work, "ms", timings["event"].p50, "A whole `shell` call", timings["call"].p50, figure_under=5)


def first_byte(lab: Lab) -> Iterator[Row]:
    """From a write in a container to its event at the caller, on each transport"""
    return on_each_transport(lab, measure)
