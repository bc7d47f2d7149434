"""The worker's memory."""

from collections.abc import Iterator

from harness import shell

from ..lab import COMMAND, NO_QUOTA, OUTPUT, Lab
from ..report import Row


def peak_megabytes(lab: Lab, jobs: int) -> float:
    """The peak resident size of a worker that starts with this many jobs queued, and runs them all."""
    client = lab.redis.client()
    job_ids = client.send_many([shell(COMMAND)] * jobs)
    with lab.worker(nano_cpus=NO_QUOTA) as worker:
        if any(result.stdout != OUTPUT for result in client.results(job_ids)):
            raise RuntimeError("a call printed the wrong output")
        return float(worker.peak_memory_bytes()) / 1e6


def backlog(lab: Lab) -> Iterator[Row]:
    """The worker's peak memory while it clears 100,000 queued jobs"""
    jobs = lab.count(100_000)
    work = f"Worker memory, {jobs:,} jobs queued"
    yield Row(work, "MB", peak_megabytes(lab, jobs), "one job", peak_megabytes(lab, 1), figure_under=30)
