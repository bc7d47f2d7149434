"""`shell` through a worker's HTTP listener."""

from collections.abc import Iterator
from functools import partial

from ..lab import COMMAND, NO_QUOTA, OUTPUT, Lab
from ..report import Row
from ..timing import Timing
from .shell import SATURATING


def over_http(lab: Lab, *, calls: int, warmup: int, at_once: int = 1) -> Timing:
    with lab.worker({"queues": [], "http": {"listen": "127.0.0.1:0"}}, nano_cpus=NO_QUOTA) as worker:
        call = ["--url", worker.url, "--", COMMAND]
        return lab.load(call, OUTPUT, lab.count(calls), lab.count(warmup), at_once)


def beside_redis(lab: Lab) -> Iterator[Row]:
    """`shell` over HTTP, beside the same over Redis"""
    single = {"calls": 2000, "warmup": 500}
    saturated = {"calls": 5000, "warmup": 3000, "at_once": SATURATING}
    timings = lab.in_turns(
        http=partial(over_http, lab, **single),
        redis=partial(lab.shell, nano_cpus=NO_QUOTA, **single),
        http_saturated=partial(over_http, lab, **saturated),
        redis_saturated=partial(lab.shell, nano_cpus=NO_QUOTA, **saturated),
    )
    http, redis = timings["http"], timings["redis"]
    yield Row("`shell` over HTTP, p50", "ms", http.p50, "over Redis", redis.p50, ratio_at_most=1)
    yield Row("`shell` over HTTP, p99", "ms", http.p99, "over Redis", redis.p99)
    http, redis = timings["http_saturated"], timings["redis_saturated"]
    yield Row("`shell` over HTTP, saturated", "/s", http.rate, "over Redis", redis.rate, ratio_at_least=1)
