"""What a timed run yields, and how runs are summed up."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass


@dataclass(frozen=True)
class Timing:
    rate: float  # calls a second
    p50: float  # milliseconds
    p99: float

    @staticmethod
    def of_calls(total_seconds: float, call_seconds: Sequence[float]) -> "Timing":
        """Percentiles are by nearest rank, as in `toolq bench`."""
        ordered = sorted(call_seconds)
        p50, p99 = (1000 * ordered[math.ceil(len(ordered) * rank / 100) - 1] for rank in (50, 99))
        return Timing(len(ordered) / total_seconds, p50, p99)

    @staticmethod
    def median(rounds: Sequence["Timing"]) -> "Timing":
        return Timing(
            statistics.median(timing.rate for timing in rounds),
            statistics.median(timing.p50 for timing in rounds),
            statistics.median(timing.p99 for timing in rounds),
        )


def fastest(*timings: Timing) -> Timing:
    return max(timings, key=lambda timing: timing.rate)


def time_calls(call: Callable[[], None], calls: int, at_once: int) -> Timing:
    """For calls of many milliseconds, beside which Python's own time is small."""

    def timed(_: int) -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    call()  # to warm up
    with ThreadPoolExecutor(at_once) as threads:
        start = time.perf_counter()
        seconds = list(threads.map(timed, range(calls)))
        return Timing.of_calls(time.perf_counter() - start, seconds)
