"""Judges a trial by what the broker, the engine and the jobs' marks show. It reads no worker's log."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple


class Mark(NamedTuple):
    """One run of a job, as the job itself wrote it down."""

    job_id: str
    worker: str


@dataclass
class Record:
    jobs: list
    replies: dict  # job id: its results, oldest first
    may_repeat_replies: bool
    dead: dict  # job id: the envelope in its dead letter
    marks: list
    runs_at_risk: int  # how many there would be if every fault had cut off every worker's calls
    unsettled: list
    containers: list
    volumes: list
    crashed: list


def error_kind(result):
    return result["metadata"].get("error_kind")


def is_lost(result):
    return error_kind(result) == "worker_lost"


def is_own(job, result):
    """Whether it is what a run of this job gives."""
    return (error_kind(result), result["result"]) == job.outcome and result["success"] == (not job.outcome[0])


def lost_jobs(record):
    """Those whose first answer, which is the one that a caller keeps, is worker_lost."""
    return [job for job in record.jobs if any(map(is_lost, record.replies.get(job.id, [])[:1]))]


def judge_reply(job, result, marks):
    metadata = result["metadata"]
    if metadata["job_id"] != job.id or not (is_lost(result) or is_own(job, result)):
        yield "wrong result", f"{job.id}: {result}"
    elif is_lost(result) and metadata["attempt"] < job.max_attempts:
        yield "lost with attempts left", job.id
    elif not is_lost(result) and job.leaves_mark and (job.id, metadata["worker"]) not in marks:
        yield "answered without a run", job.id


def judge_jobs(record):
    marks = set(record.marks)
    runs = Counter(mark.job_id for mark in record.marks)
    for job in record.jobs:
        replies = record.replies.get(job.id, [])
        if not replies:
            yield "unanswered", job.id
        if len(replies) > 1 and not record.may_repeat_replies:
            yield "answered twice", job.id
        if job.max_attempts == 1 and runs[job.id] > 1:
            yield "run twice despite max_attempts 1", job.id
        if any(map(is_lost, replies)) and record.dead.get(job.id) != job.envelope:
            yield "lost without a dead letter", job.id
        # Where a reply is not stored in one step with its dead letter, a crash can come between them.
        if job.id in record.dead and not any(map(is_lost, replies)) and not record.may_repeat_replies:
            yield "dead letter of a job that was not lost", job.id
        for result in replies:
            yield from judge_reply(job, result, marks)


def check(record):
    """Returns what is wrong: for each kind of finding, its cases."""
    findings = {
        "answer to no job": sorted(
            (record.replies.keys() | record.dead.keys()) - {j.id for j in record.jobs}
        ),
        "left unsettled": record.unsettled,
        "container left": record.containers,
        "volume left": record.volumes,
        "worker ended badly": record.crashed,
    }
    spent = sum(job.max_attempts for job in lost_jobs(record))
    if spent > record.runs_at_risk:
        findings["more lost than the faults explain"] = [f"{spent} attempts"]
    for kind, case in judge_jobs(record):
        findings.setdefault(kind, []).append(case)
    return {kind: cases for kind, cases in findings.items() if cases}


def count(record):
    runs = Counter(mark.job_id for mark in record.marks)
    lost = lost_jobs(record)
    return {
        "jobs": len(record.jobs),
        "answered with their own result": sum(
            is_own(job, record.replies[job.id][0]) for job in record.jobs if job.id in record.replies
        ),
        "worker_lost, after their one attempt": sum(job.max_attempts == 1 for job in lost),
        "worker_lost, after several": sum(job.max_attempts > 1 for job in lost),
        "answered more than once": sum(len(replies) > 1 for replies in record.replies.values()),
        "jobs that leave marks": sum(job.leaves_mark for job in record.jobs),
        "of those, run more than once": sum(times > 1 for times in runs.values()),
        "jobs with max_attempts 1": sum(job.max_attempts == 1 for job in record.jobs),
    }
