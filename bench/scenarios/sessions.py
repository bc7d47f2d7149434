"""Calls in a session."""

import json
import time
import uuid
from collections.abc import Callable, Iterator
from functools import partial

from harness import shell

from ..lab import COMMAND, NO_QUOTA, OUTPUT, Lab
from ..report import Row
from ..timing import Timing

OPTIONS = {"mode": "warm", "nano_cpus": NO_QUOTA}
REFILL_SECONDS = 1  # long enough to remove a session's container and start the next spare


def through_another_worker(lab: Lab) -> Timing:
    """The owner takes only the first call, from a queue of its own."""
    names = {"requests": "owner:requests", "replies": "owner:replies"}
    envelope = shell(COMMAND, session_id="bench")
    apart = {"queues": [lab.redis.queue(**names)], "drain_seconds": 0}
    with lab.worker(**OPTIONS), lab.worker(apart, **OPTIONS) as owner:
        lab.redis.client(**names).call(envelope)
        if lab.redis.client().call(envelope).metadata["worker"] != owner.name:
            raise RuntimeError("the session is not on the worker that was meant to own it")
        return lab.load(["--envelope", json.dumps(envelope)], OUTPUT, lab.count(2000), lab.count(500), 1)


def first_calls(lab: Lab) -> dict[str, Timing]:
    client = lab.redis.client()

    def paced(**fields: str) -> float:
        time.sleep(REFILL_SECONDS)
        start = time.perf_counter()
        if client.shell(COMMAND, **fields).stdout != OUTPUT:
            raise RuntimeError("a call printed something else")
        return time.perf_counter() - start

    def first() -> float:
        session_id = uuid.uuid4().hex
        seconds = paced(session_id=session_id)
        client.call({"tool": "session_close", "session_id": session_id})
        return seconds

    def timing(call: Callable[[], float]) -> Timing:
        call()  # to warm up
        seconds = [call() for _ in range(lab.count(9))]
        return Timing.of_calls(sum(seconds), seconds)

    with lab.worker(**OPTIONS):
        return {"warm": timing(paced), "first": timing(first)}


def calls(lab: Lab) -> Iterator[Row]:
    """A session's call through another worker, and its first call, beside warm calls"""
    steady = lab.in_turns(
        warm=partial(lab.shell, calls=2000, warmup=500, **OPTIONS),
        relayed=partial(through_another_worker, lab),
    )
    work = "A session, through another worker, p50"
    yield Row(work, "ms", steady["relayed"].p50, "`warm`", steady["warm"].p50, ratio_at_most=1.5)

    paced = lab.in_rounds(partial(first_calls, lab))
    work = "A session's first call, spare ready, p50"
    yield Row(work, "ms", paced["first"].p50, "`warm`, same pauses", paced["warm"].p50, ratio_at_most=5)
