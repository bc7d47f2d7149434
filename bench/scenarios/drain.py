"""The cost of the queue alone, beside other job queues."""

from collections.abc import Iterator
from functools import partial

from ..backlog import Pings, database_url
from ..lab import NO_QUOTA, Lab
from ..peers import bullmq, celery
from ..report import Row


def drain(lab: Lab) -> Iterator[Row]:
    """A backlog of `ping` jobs with replies stored, beside BullMQ and Celery"""
    url = partial(database_url, lab)
    with (
        lab.worker({"queues": [{"url": url(0)}]}) as default,
        lab.worker({"queues": [{"url": url(1)}]}, nano_cpus=NO_QUOTA) as free,
        bullmq(lab, url(2)) as bull,
        celery(lab, url(3), url(4)) as tasks,
    ):
        sides = {
            "default settings": partial(Pings(default, url(0)).rate, lab.count(25_000)),
            "no CPU quota": partial(Pings(free, url(1)).rate, lab.count(25_000)),
            "BullMQ": partial(bull.rate, lab.count(25_000)),
            "Celery": partial(tasks.rate, lab.count(1000)),
        }
        for warm_up in sides.values():
            warm_up()
        rates = lab.medians(**sides)
    work, rate = "`ping` backlog, default settings", rates["default settings"]
    yield Row(work, "/s", rate, "BullMQ", rates["BullMQ"], ratio_at_least=2)
    yield Row(work, "/s", rate, "Celery", rates["Celery"])
    yield Row("`ping` backlog, no CPU quota", "/s", rates["no CPU quota"], "BullMQ", rates["BullMQ"])
