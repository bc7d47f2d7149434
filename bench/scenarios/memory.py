"""The worker's memory."""

from collections.abc import Iterator

from harness import shell

from ..census import peak_megabytes
from ..lab import COMMAND, NO_QUOTA, OUTPUT, Lab
from ..report import Row


def peak_with_backlog(lab: Lab, jobs: int) -> float:
    """The peak resident size of a worker that starts with this many jobs queued, and runs them all."""
    client = lab.redis.client()
    job_ids = client.send_many([shell(COMMAND)] * jobs)
    with lab.worker(nano_cpus=NO_QUOTA) as worker:
        if any(result.stdout != OUTPUT for result in client.results(job_ids)):
            raise RuntimeError("a call printed the wrong output")
        return peak_megabytes(worker)


def backlog(lab: Lab) -> Iterator[Row]:
    """The worker's peak memory while it clears 100,000 queued jobs"""
    jobs = lab.count(100_000)
    work = f"Worker memory, {jobs:,} jobs queued"
    many, one = peak_with_backlog(lab, jobs), peak_with_backlog(lab, 1)
    yield Row(work, "MB", many, "one job", one, figure_under=30)
