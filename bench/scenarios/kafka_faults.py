"""How many jobs run twice on Kafka, in a trial of scripts/chaos with only kills, drains and a restart."""

import sys
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

from chaos import checker
from chaos.brokers import Kafka
from chaos.faults import drain_worker, kill_worker
from chaos.trial import Trial

from ..lab import Lab
from ..report import Row

MIX = {"shell": 99, "slow": 1}  # the slow jobs leave finished ones behind an unfinished offset


def killed_workers(trial: Trial) -> set[str]:
    return {worker.name for worker in trial.workers.values() if worker.status_is_known}


def faults(lab: Lab) -> Iterator[Row]:
    """20,000 jobs and three workers, through kills, drains, joins and a restart of the broker"""
    at_restart: set[str] = set()

    def restart_broker(trial: Trial, *_: Any) -> None:
        trial.broker.server.stop()
        trial.listen()
        dead = killed_workers(trial)
        at_restart.update({job for job, worker in trial.marks() if worker not in dead} - trial.answered)
        trial.broker.server.start()

    plan = [kill_worker] * 3 + [drain_worker] * 2 + [restart_broker]
    with Trial(Kafka, lab.toolq, lab.engine, lab.seed, say=partial(print, "==>", file=sys.stderr)) as trial:
        record = trial.carry_out(lab.count(20_000), plan, MIX)
        killed = killed_workers(trial)
    if findings := checker.check(record):
        raise RuntimeError(f"the checker found: {findings}")

    answering = {(job, r["metadata"]["worker"]) for job, replies in record.replies.items() for r in replies}
    on_killed = {mark for mark in record.marks if mark.worker in killed}
    twice = {job for job, runs in Counter(job for job, _ in record.marks).items() if runs > 1}
    by_kills, at_kills = len(twice & {job for job, _ in on_killed}), len(on_killed - answering)
    work, near = "Kafka faults: run twice", partial(Row, ratio_at_most=2)
    yield Row(
        "Kafka faults: answered", "jobs", len(record.replies), "sent", len(record.jobs), ratio_at_least=1
    )
    yield Row(work, "jobs", len(twice), "in flight at kills", at_kills)
    yield near(f"{work}, by kills", "jobs", by_kills, "in flight at kills", at_kills)
    yield near(f"{work}, otherwise", "jobs", len(twice) - by_kills, "in flight at restart", len(at_restart))
