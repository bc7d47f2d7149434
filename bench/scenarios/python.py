"""The `python` tool in `clean` mode."""

from collections.abc import Iterator
from functools import partial

from harness import PYTHON_IMAGE, SCIENCE_IMAGE

from ..baselines import bare_python, llm_sandbox_pool
from ..lab import NO_QUOTA, PAUSE_MS, Lab, Snippet
from ..report import Row

PRINT = Snippet(PYTHON_IMAGE, "print(1)", "1\n")
SCIENCE = Snippet(
    SCIENCE_IMAGE,
    """
import numpy as np
import pandas as pd
numbers = np.arange(100)
frame = pd.DataFrame({"n": numbers, "square": numbers**2})
print(numbers.mean(), frame["square"].sum())
""",
    "49.5 328350\n",
)


def start(lab: Lab) -> Iterator[Row]:
    """print(1), beside a new interpreter and llm-sandbox's pool"""
    clean = partial(lab.python, PRINT, mode="clean", nano_cpus=NO_QUOTA)
    timings = lab.in_turns(
        bare=partial(bare_python, lab, PRINT, 150),
        bare_paused=partial(bare_python, lab, PRINT, 150, PAUSE_MS),
        paused=partial(clean, calls=500, warmup=100, pause_ms=PAUSE_MS),
        toolq=partial(clean, calls=1000, warmup=300),
        pool=partial(llm_sandbox_pool, lab, PRINT, 11),
    )
    work, toolq, bare = "`python` `print(1)`, `clean`", timings["toolq"], timings["bare"]
    paused, fastest = timings["paused"], min(bare.p50, timings["bare_paused"].p50)
    yield Row(f"{work}, with pauses, p50", "ms", paused.p50, "new interpreter", fastest, ratio_at_most=1 / 8)
    yield Row(f"{work}, p50", "ms", toolq.p50, "new interpreter", bare.p50, ratio_at_most=1 / 3)
    yield Row(
        f"{work}, p50", "ms", toolq.p50, "llm-sandbox's pool", timings["pool"].p50, ratio_at_most=1 / 50
    )
    yield Row(f"{work}, p99", "ms", toolq.p99, "new interpreter", bare.p99)


def preloaded(lab: Lab) -> Iterator[Row]:
    """numpy and pandas, preloaded, beside a new interpreter that imports them"""
    lab.engine.load("science")
    options = {"mode": "clean", "nano_cpus": NO_QUOTA, "preload": ["numpy", "pandas"]}
    timings = lab.in_turns(
        bare=partial(bare_python, lab, SCIENCE, 7),
        toolq=partial(lab.python, SCIENCE, calls=150, warmup=50, **options),
    )
    work, toolq, bare = "`python` with numpy and pandas, p50", timings["toolq"], timings["bare"]
    yield Row(work, "ms", toolq.p50, "new interpreter", bare.p50, ratio_at_most=1 / 20)
