"""Delivery through Kafka while workers come and go. The witness is a file to which every run adds a line."""

import contextlib
import itertools
import json
import random
import signal
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from harness import KafkaServer, Worker, shell, wait_for

from ..lab import NO_QUOTA, Lab
from ..report import Row

WORKERS = 3
CONCURRENCY = 32
PARTITIONS = 12
SESSION_MS = 3000  # how long the group waits for a killed worker
PATIENCE_SECONDS = 120
DEPARTURES = ["kill", "kill", "kill", "drain", "drain"]

SLOW_SHARE = 0.01  # these jobs leave finished ones behind an unfinished offset


class Run(NamedTuple):
    job: str
    worker: str  # the value of $WORKER in its containers


class Trial:
    def __init__(self, lab: Lab, server: KafkaServer, cleanup: contextlib.ExitStack) -> None:
        self.lab = replace(lab, broker=cleanup.enter_context(server.topics(PARTITIONS)))
        self.server = server
        self.cleanup = cleanup
        self.random = random.Random(lab.seed)
        self.client = self.lab.broker.client()
        self.jobs: list[str] = []
        self.runs: list[Run] = []
        self.workers: dict[str, Worker] = {}
        self.serving: set[str] = set()
        self.killed: set[str] = set()
        self.in_flight_at_restart = 0

        self.witness_path = lab.toolq.new_path(".runs")
        self.witness_path.touch()
        self.witness_path.chmod(0o666)
        self.witness = cleanup.enter_context(self.witness_path.open())
        self.unfinished_line = ""

    def config(self, name: str) -> dict[str, Any]:
        options = {"mode": "warm", "nano_cpus": NO_QUOTA, "calls_per_container": CONCURRENCY, "spares": 0}
        config = self.lab.config(
            options | {"env": {"WORKER": name}, "volumes": [f"{self.witness_path}:/runs"]}
        )
        config["policy"]["rules"]["builtin"]["max_attempts"] = len(DEPARTURES) + 2
        config["queues"][0]["properties"] = {"session.timeout.ms": str(SESSION_MS)}
        return config | {"concurrency": CONCURRENCY}

    def send(self, count: int) -> list[str]:
        jobs = [f"job{len(self.jobs) + number}" for number in range(count)]
        requests = []
        for job in jobs:
            pause = " && sleep 1" if self.random.random() < SLOW_SHARE else ""
            command = f"echo {job} $WORKER >>/runs && echo {job}{pause}"
            requests.append((json.dumps(shell(command)).encode(), {"job_id": job}))
        self.client.publish(requests)
        self.jobs += jobs
        return jobs

    def read_runs(self) -> None:
        *lines, self.unfinished_line = (self.unfinished_line + self.witness.read()).split("\n")
        self.runs += [Run(*line.split()) for line in lines]

    def await_flow(self, jobs: list[str]) -> None:
        """Returns when some of these jobs have begun and others wait."""
        waiting = set(jobs)
        few_enough = len(jobs) * self.random.uniform(0.4, 0.8)

        def flowing() -> bool:
            known = len(self.runs)
            self.read_runs()
            waiting.difference_update(run.job for run in self.runs[known:])
            return len(waiting) <= few_enough

        wait_for(flowing, PATIENCE_SECONDS, "jobs to run")

    def join(self) -> None:
        name = f"w{len(self.workers)}"
        worker = self.lab.toolq.serve(self.config(name), engine=self.lab.engine)
        self.workers[name] = self.cleanup.enter_context(worker)
        self.serving.add(name)
        worker.wait_ready()

    def choose_leaver(self) -> str:
        """One that has begun a job lately, if any has."""
        busy = self.serving & {run.worker for run in self.runs[-WORKERS * CONCURRENCY :]}
        name = self.random.choice(sorted(busy or self.serving))
        self.serving.remove(name)
        return name

    def kill(self) -> None:
        name = self.choose_leaver()
        self.killed.add(name)
        self.workers[name].kill()

    def drain(self) -> None:
        self.workers[self.choose_leaver()].signal(signal.SIGTERM)

    def restart(self) -> None:
        self.server.stop()
        self.client.receive()
        self.read_runs()
        living = {run for run in self.runs if run.worker not in self.killed}
        self.in_flight_at_restart = len(living - self.answered_runs())
        self.server.start()

    def plan(self) -> list[str]:
        """A join follows each departure, and the broker's restart can fall anywhere."""
        departures = self.random.sample(DEPARTURES, len(DEPARTURES))
        events = list(itertools.chain.from_iterable((departure, "join") for departure in departures))
        events.insert(self.random.randint(0, len(events)), "restart")
        return events

    def carry_out(self, jobs: int) -> None:
        """Each event has a share of the jobs, and strikes while they run."""
        events = self.plan()
        print(f"==> Seed {self.lab.seed}: {', '.join(events)}", file=sys.stderr)
        for _ in range(WORKERS):
            self.join()
        for worker in self.workers.values():
            worker.wait_log(r"serving \d+ partition")
        for event in events:
            self.await_flow(self.send(jobs // (len(events) + 1)))
            getattr(self, event)()
        self.send(jobs - len(self.jobs))
        self.client.results(self.jobs, PATIENCE_SECONDS)

        # A job can have a reply and still be due to run again, until that is committed.
        def committed() -> bool:
            return jobs == sum(int(ledger.offset) for ledger in self.client.ledgers().values())

        wait_for(committed, PATIENCE_SECONDS, "every job to be committed")
        self.client.replies(self.jobs[-1])  # catches up with the topic
        self.read_runs()

    def check(self) -> None:
        """Every reply, repeats too, must hold its job's own output, from a run that the witness saw."""
        if strays := self.client.received.keys() - set(self.jobs):
            raise RuntimeError(f"replies came for jobs that were never sent: {sorted(strays)[:5]}")
        for job, replies in self.client.received.items():
            for reply in replies:
                if not reply["success"] or reply.stdout != f"{job}\n" or reply.metadata["job_id"] != job:
                    raise RuntimeError(f"{job} got a wrong result: {reply}")
        if unseen := self.answered_runs() - set(self.runs):
            raise RuntimeError(f"replies came from runs that did not happen: {sorted(unseen)[:5]}")

    def answered_runs(self) -> set[Run]:
        names = {worker.name: name for name, worker in self.workers.items()}
        return {
            Run(job, names[reply.metadata["worker"]])
            for job, replies in self.client.received.items()
            for reply in replies
        }

    def rows(self) -> Iterator[Row]:
        answered, sent = len(self.client.received), len(self.jobs)
        yield Row("Kafka faults: answered", "jobs", answered, "sent", sent, ratio_at_least=1)

        twice = {job for job, count in Counter(run.job for run in self.runs).items() if count > 1}
        runs_on_killed = {run for run in self.runs if run.worker in self.killed}
        by_kills = len(twice & {run.job for run in runs_on_killed})
        at_kills, at_restart = len(runs_on_killed - self.answered_runs()), self.in_flight_at_restart
        work = "Kafka faults: run twice"
        near = partial(Row, ratio_at_most=2)
        yield Row(work, "jobs", len(twice), "in flight at kills", at_kills)
        yield near(f"{work}, by kills", "jobs", by_kills, "in flight at kills", at_kills)
        yield near(f"{work}, otherwise", "jobs", len(twice) - by_kills, "in flight at restart", at_restart)


def faults(lab: Lab) -> Iterator[Row]:
    """20,000 jobs and three workers, through kills, drains, joins and a restart of the broker"""
    with lab.kafka() as server, contextlib.ExitStack() as cleanup:
        trial = Trial(lab, server, cleanup)
        trial.carry_out(lab.count(20_000))
        trial.check()
    yield from trial.rows()
