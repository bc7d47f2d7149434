"""scripts/chaos in small, and its checker against records that have been doctored."""

import copy

import pytest

from chaos import checker, faults, sabotage
from chaos.brokers import Kafka, Redis
from chaos.checker import Mark, Record
from chaos.jobs import Job
from chaos.trial import Trial

pytestmark = pytest.mark.plain

JOBS = 3000

# Kafka is too slow to start twice, and the engine's faults are the same under either broker.
ON_KAFKA = [
    faults.kill_worker,
    faults.pause_worker,
    faults.reset_broker_link,
    faults.drop_broker_answers,
    faults.remove_container,
]


@pytest.mark.parametrize(
    ("kind", "plan"), [(Redis, list(faults.FULL)), (Kafka, ON_KAFKA)], ids=["redis", "kafka"]
)
def test_no_job_is_lost(toolq, own_engine, kind, plan):
    with Trial(kind, toolq, own_engine, seed=1) as trial:
        record = trial.carry_out(JOBS, plan)
    assert checker.check(record) == {}
    assert checker.count(record)["answered with their own result"] > JOBS * 0.9


@pytest.mark.parametrize("name", sabotage.BREAKAGES)
def test_a_breakage_still_fits_the_source(name):
    assert sabotage.patched_files(name)


def reply(job_id, result, kind=None, attempt=1):
    metadata = {"job_id": job_id, "worker": "w", "attempt": attempt, "error_kind": kind}
    return {"success": not kind, "result": result, "metadata": metadata}


def output(token):
    return {"exit_code": 0, "stdout": f"{token}\n", "stderr": ""}


LOST = Job("lost", "shell", "d")
SOUND = Record(
    jobs=[Job("ping", "ping", "a"), Job("shell", "shell", "b"), Job("once", "once", "c"), LOST],
    replies={
        "ping": [reply("ping", {"token": "a"})],
        "shell": [reply("shell", output("b"), attempt=2)],
        "once": [reply("once", output("c"))],
        "lost": [reply("lost", None, "worker_lost", attempt=3)],
    },
    may_repeat_replies=False,
    dead={"lost": LOST.envelope},
    marks=[Mark("shell", "killed"), Mark("shell", "w"), Mark("once", "w")],
    runs_at_risk=3,
    unsettled=[],
    containers=[],
    volumes=[],
    crashed=[],
)

DOCTORINGS = [
    ("unanswered", lambda r: r.replies.pop("ping")),
    ("answered twice", lambda r: r.replies["ping"].extend(r.replies["ping"])),
    ("answer to no job", lambda r: r.replies.update(other=r.replies["ping"])),
    ("wrong result", lambda r: r.replies["shell"][0].update(result=output("c"))),
    ("wrong result", lambda r: r.replies["shell"][0].update(success=False)),
    ("wrong result", lambda r: r.replies["shell"][0]["metadata"].update(job_id="once")),
    ("wrong result", lambda r: r.replies.update(ping=[reply("ping", None, "sandbox")])),
    ("answered without a run", lambda r: r.marks.remove(Mark("shell", "w"))),
    ("run twice despite max_attempts 1", lambda r: r.marks.append(Mark("once", "killed"))),
    ("lost with attempts left", lambda r: r.replies["lost"][0]["metadata"].update(attempt=2)),
    ("lost without a dead letter", lambda r: r.dead.clear()),
    ("lost without a dead letter", lambda r: r.dead.update(lost={})),
    ("dead letter of a job that was not lost", lambda r: r.dead.update(ping={})),
    ("more lost than the faults explain", lambda r: setattr(r, "runs_at_risk", 2)),
    ("left unsettled", lambda r: r.unsettled.append("1-0")),
    ("container left", lambda r: r.containers.append("9f2c")),
    ("volume left", lambda r: r.volumes.append("86ba")),
    ("worker ended badly", lambda r: r.crashed.append("toolq-1.log")),
]


@pytest.mark.parametrize(("finding", "doctor"), DOCTORINGS, ids=[finding for finding, _ in DOCTORINGS])
def test_the_checker_names_what_was_doctored(finding, doctor):
    record = copy.deepcopy(SOUND)
    doctor(record)
    assert list(checker.check(record)) == [finding]


def test_where_replies_may_repeat_each_must_still_be_right():
    record = copy.deepcopy(SOUND)
    record.may_repeat_replies = True
    record.replies["ping"].append(reply("ping", {"token": "a"}))
    assert checker.check(record) == {}
    record.replies["ping"].append(reply("ping", {"token": "b"}))
    assert list(checker.check(record)) == ["wrong result"]
