"""`shell` with a container for each call."""

from collections.abc import Iterator
from functools import partial

from ..baselines import engine_lifecycle
from ..lab import CORES, NO_QUOTA, Lab
from ..report import Row
from ..timing import fastest

REFILL_MS = 400  # long enough to remove a container and start the next spare


def spare(lab: Lab) -> Iterator[Row]:
    """An ephemeral call with a spare ready, beside a warm one"""
    paced = partial(lab.shell, calls=11, warmup=2, pause_ms=REFILL_MS, nano_cpus=NO_QUOTA)
    timings = lab.in_turns(
        ephemeral=partial(paced, mode="ephemeral"),
        paced=partial(paced, mode="warm"),
        unpaced=partial(lab.shell, calls=500, warmup=500, mode="warm", nano_cpus=NO_QUOTA),
    )
    work, figure = "`ephemeral`, spare ready, p50", timings["ephemeral"].p50
    yield Row(work, "ms", figure, "`warm`, same pauses", timings["paced"].p50, ratio_at_most=5)
    yield Row(work, "ms", figure, "`warm`, no pauses", timings["unpaced"].p50)


def sustained(lab: Lab) -> Iterator[Row]:
    """Ephemeral calls without a break, beside create, start, wait and remove"""
    lifecycle = partial(engine_lifecycle, lab, 40, NO_QUOTA)
    timings = lab.in_turns(
        engine=lambda: fastest(lifecycle(CORES), lifecycle(4 * CORES)),
        toolq=partial(
            lab.shell, calls=100, warmup=30, at_once=4 * CORES, mode="ephemeral", nano_cpus=NO_QUOTA
        ),
    )
    toolq, engine = timings["toolq"].rate, timings["engine"].rate
    yield Row("`ephemeral`, sustained", "/s", toolq, "engine API", engine, ratio_at_least=1.75)
