"""`shell` in containers that are used again."""

from collections.abc import Iterator
from functools import partial

from ..baselines import bare_spawn, engine_exec
from ..lab import COMMAND, CORES, DEFAULT_QUOTA, NO_QUOTA, OUTPUT, PAUSE_MS, PING, Lab
from ..report import Row
from ..timing import fastest

MODES = ("warm", "clean")
SATURATING = 16 * CORES  # calls at once


def latency(lab: Lab) -> Iterator[Row]:
    """One call at a time, beside a bare spawn and an engine exec"""
    shell = partial(lab.shell, calls=2000, warmup=500, nano_cpus=NO_QUOTA)
    timings = lab.in_turns(
        spawn=partial(bare_spawn, lab, 2000),
        warm=partial(shell, mode="warm"),
        clean=partial(shell, mode="clean"),
        exec=partial(engine_exec, lab, 25, NO_QUOTA),
    )
    spawn = timings["spawn"]
    for mode in MODES:
        work, toolq = f"`shell`, `{mode}`", timings[mode]
        yield Row(f"{work}, p50", "ms", toolq.p50, "bare spawn", spawn.p50, ratio_at_most=2)
        yield Row(f"{work}, p50", "ms", toolq.p50, "engine exec", timings["exec"].p50, ratio_at_most=1 / 35)
        yield Row(f"{work}, p99", "ms", toolq.p99, "bare spawn", spawn.p99)


def paused(lab: Lab) -> Iterator[Row]:
    """One call at a time with pauses between, beside a bare spawn with the same pauses"""
    with lab.worker(mode="clean", nano_cpus=NO_QUOTA):
        lab.load(["--", COMMAND], OUTPUT, lab.count(500), 0, 1)
        for pause_ms in (1, PAUSE_MS):
            call = partial(lab.load, calls=lab.count(400), warmup=10, at_once=1, pause_ms=pause_ms)
            timings = lab.in_turns(
                spawn=partial(bare_spawn, lab, 400, 1, pause_ms),
                shell=partial(call, ["--", COMMAND], OUTPUT),
                ping=partial(call, PING, None),
            )
            spawn, apart = timings["spawn"].p50, f"{pause_ms} ms apart, p50"
            yield Row(
                f"`shell`, `clean`, {apart}",
                "ms",
                timings["shell"].p50,
                "bare spawn",
                spawn,
                ratio_at_most=1.5,
            )
            yield Row(f"`ping`, {apart}", "ms", timings["ping"].p50, "bare spawn", spawn)


def rate(lab: Lab) -> Iterator[Row]:
    """Saturated, beside bare spawns on all cores"""
    shell = partial(lab.shell, calls=5000, warmup=3000, at_once=SATURATING, nano_cpus=NO_QUOTA)
    timings = lab.in_turns(
        spawn=lambda: fastest(bare_spawn(lab, 3000, CORES), bare_spawn(lab, 3000, 4 * CORES)),
        warm=partial(shell, mode="warm"),
        clean=partial(shell, mode="clean"),
    )
    for mode in MODES:
        work = f"`shell`, `{mode}`, saturated"
        share = 0.65 if mode == "clean" else 0.5
        yield Row(work, "/s", timings[mode].rate, "bare spawn", timings["spawn"].rate, ratio_at_least=share)


def quota(lab: Lab) -> Iterator[Row]:
    """The same under the default quota of half a CPU, beside an engine exec"""
    single = partial(lab.shell, calls=600, warmup=200, nano_cpus=DEFAULT_QUOTA)
    saturated = partial(lab.shell, calls=2000, warmup=1500, at_once=SATURATING, nano_cpus=DEFAULT_QUOTA)
    timings = lab.in_turns(
        exec=partial(engine_exec, lab, 25, DEFAULT_QUOTA),
        warm=partial(single, mode="warm"),
        clean=partial(single, mode="clean"),
        exec_saturated=partial(engine_exec, lab, 40, DEFAULT_QUOTA, 2 * CORES),
        warm_saturated=partial(saturated, mode="warm"),
        clean_saturated=partial(saturated, mode="clean"),
    )
    for mode in MODES:
        work = f"`shell`, `{mode}`, default quota"
        yield Row(f"{work}, p50", "ms", timings[mode].p50, "engine exec", timings["exec"].p50)
        yield Row(f"{work}, p99", "ms", timings[mode].p99, "engine exec", timings["exec"].p99)
        toolq, baseline = timings[f"{mode}_saturated"], timings["exec_saturated"]
        yield Row(f"{work}, saturated", "/s", toolq.rate, "engine exec", baseline.rate)
