"""Other job queues on the same Redis, each in the fastest of the set-ups that docs/benchmarks.md lists."""

import contextlib
import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness import ROOT
from harness.process import Process

from .backlog import Backlog
from .lab import CORES, Lab

BULLMQ_CONCURRENCY = 50
CELERY_OPTIONS = ["--pool=solo", "--prefetch-multiplier=100"]

Argv = list[str | Path]


def install(peer: str) -> str:
    return subprocess.check_output([ROOT / "bench" / peer / "install"], text=True).strip()


@contextlib.contextmanager
def running(lab: Lab, argv: Argv, count: int) -> Iterator[list[Process]]:
    with contextlib.ExitStack() as stack:
        processes = [Process(argv, lab.toolq.new_path(".log")) for _ in range(count)]
        for process in processes:
            stack.callback(process.kill)
        yield processes


class Peer(Backlog):
    def __init__(self, workers: list[Process], results_url: str, filler: Argv) -> None:
        super().__init__(workers, results_url)
        self.filler = filler

    def fill(self, jobs: int) -> None:
        subprocess.run([*self.filler, str(jobs)], check=True)


class BullMQ(Peer):
    COMPLETED = "bull:ping:completed"

    def count_results(self) -> int:
        return int(self.db.zcard(self.COMPLETED))

    def take_results(self) -> list[int]:
        values = self.db.sort(self.COMPLETED, by="nosort", get="bull:ping:*->returnvalue")
        self.db.delete(self.COMPLETED, *self.db.keys("bull:ping:[0-9]*"))
        return [json.loads(value)["n"] for value in values]


class Celery(Peer):
    """Its results have a database to themselves."""

    def count_results(self) -> int:
        return int(self.db.dbsize())

    def take_results(self) -> list[int]:
        values = self.db.mget(self.db.keys())
        self.db.flushdb()
        return [json.loads(value)["result"]["n"] for value in values]


@contextlib.contextmanager
def bullmq(lab: Lab, url: str) -> Iterator[Backlog]:
    peer: Argv = ["node", install("bullmq")]
    with running(lab, [*peer, "work", url, str(BULLMQ_CONCURRENCY)], max(CORES // 2, 1)) as workers:
        yield BullMQ(workers, url, [*peer, "fill", url])


@contextlib.contextmanager
def celery(lab: Lab, url: str, results_url: str) -> Iterator[Backlog]:
    peer: Argv = [install("celery"), ROOT / "bench/celery/peer.py"]
    with running(lab, [*peer, "work", url, results_url, *CELERY_OPTIONS], CORES) as workers:
        yield Celery(workers, results_url, [*peer, "fill", url, results_url])
