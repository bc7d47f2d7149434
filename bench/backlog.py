"""Timing workers as they clear a backlog of jobs that return their own number."""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import redis

from harness.process import PATIENCE, Process

from .lab import Lab

POLL_SECONDS = 0.005

QUEUE_PINGS = """
local jobs, tenants, in_a_row = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local run = redis.call('INCR', 'runs')
for n = 0, jobs - 1 do
    local context = ''
    if tenants > 0 then
        local tenant = math.floor(n / in_a_row) % tenants
        context = ',"permission_context":{"session":{"tenant_id":"t' .. tenant .. '"}}'
    end
    local envelope = '{"tool":"ping","arguments":{"n":' .. n .. '}' .. context .. '}'
    redis.call('XADD', 'toolq:requests', '*', 'job_id', run .. '-' .. n, 'envelope', envelope)
end
"""


def database_url(lab: Lab, number: int) -> str:
    return f"redis://127.0.0.1:{lab.redis.port}/{number}"


class Backlog(ABC):
    """A queue, its running workers, and the database in which they store results."""

    def __init__(self, workers: Sequence[Process], results_url: str) -> None:
        self.workers = workers
        self.db: Any = redis.Redis.from_url(results_url)

    @abstractmethod
    def fill(self, jobs: int) -> None: ...

    @abstractmethod
    def count_results(self) -> int: ...

    @abstractmethod
    def take_results(self) -> list[int]:
        """Removes the stored results, and returns the number in each."""

    def drain(self, jobs: int) -> float:
        """Holds the workers while the jobs are queued. Returns the seconds until all have results."""
        for worker in self.workers:
            worker.pause()
        self.fill(jobs)
        seconds = self.release(jobs)
        if sorted(self.take_results()) != list(range(jobs)):
            raise RuntimeError(f"{type(self).__name__} did not answer each job once")
        return seconds

    def rate(self, jobs: int) -> float:
        return jobs / self.drain(jobs)

    def release(self, jobs: int) -> float:
        start = time.perf_counter()
        for worker in self.workers:
            worker.resume()
        while (count := self.count_results()) < jobs:
            if time.perf_counter() - start > 10 * PATIENCE or not all(w.running for w in self.workers):
                raise RuntimeError(f"{count} of {jobs} jobs were answered:\n{self.workers[0].log}")
            time.sleep(POLL_SECONDS)
        return time.perf_counter() - start


class Pings(Backlog):
    """toolq's. With `tenants`, they take turns to send, each `in_a_row` jobs."""

    def __init__(self, worker: Process, url: str, tenants: int = 0, in_a_row: int = 1) -> None:
        super().__init__([worker], url)
        self.senders = [tenants, in_a_row]

    def fill(self, jobs: int) -> None:
        self.db.eval(QUEUE_PINGS, 0, jobs, *self.senders)

    def count_results(self) -> int:
        return int(self.db.xlen("toolq:replies"))

    def take_results(self) -> list[int]:
        replies = self.db.xrange("toolq:replies")
        self.db.delete("toolq:replies")
        return [json.loads(fields[b"result"])["result"]["n"] for _, fields in replies]
