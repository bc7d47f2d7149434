"""Latency when calls arrive on a schedule."""

from collections.abc import Iterator
from functools import partial

from ..lab import COMMAND, DEFAULT_QUOTA, NO_QUOTA, OUTPUT, Lab
from ..report import Row
from ..timing import Timing
from .shell import SATURATING


def at_half_of_saturation(lab: Lab, nano_cpus: int) -> Timing:
    call = ["--", COMMAND]
    with lab.worker(mode="clean", nano_cpus=nano_cpus):
        saturated = lab.load(call, OUTPUT, lab.count(2000), lab.count(2500), SATURATING)
        scheduled = [f"--rate={max(1, round(saturated.rate / 2))}", *call]
        return lab.load(scheduled, OUTPUT, lab.count(2500), lab.count(200), at_once=10_000)


def tail(lab: Lab) -> Iterator[Row]:
    """p99 beside p50, with calls arriving at half of the saturated rate"""
    timings = lab.in_turns(
        free=partial(at_half_of_saturation, lab, NO_QUOTA),
        limited=partial(at_half_of_saturation, lab, DEFAULT_QUOTA),
    )
    for side, quota, target in [("free", "no quota", 3), ("limited", "default quota", None)]:
        timing = timings[side]
        work = f"`shell` at {timing.rate:,.0f}/s, {quota}, p99"
        yield Row(work, "ms", timing.p99, "its p50", timing.p50, ratio_at_most=target)
