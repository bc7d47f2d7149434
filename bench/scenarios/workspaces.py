"""Sessions on several workers, kept apart."""

import contextlib
from collections.abc import Iterator

from workspace_trial import carry_out

from ..lab import Lab
from ..report import Row

WORKERS = 3
SESSIONS = 50
ROUNDS = 20


def apart(lab: Lab) -> Iterator[Row]:
    """Three workers and 50 busy sessions, none of which may see another's workspace"""
    sessions = 2 * WORKERS if lab.quick else SESSIONS
    with contextlib.ExitStack() as running:
        workers = [
            running.enter_context(lab.worker({"http": {"listen": "127.0.0.1:0"}})) for _ in range(WORKERS)
        ]
        tallies = carry_out(workers, lab.redis.url, sessions, lab.count(ROUNDS))
    calls, crossed = sum(t.calls for t in tallies), sum(t.crossed for t in tallies)
    yield Row(
        "Workspaces: saw only their own", "sessions", len(tallies), "opened", sessions, ratio_at_least=1
    )
    yield Row("Workspaces: crossed workers", "calls", crossed, "all calls", calls)
