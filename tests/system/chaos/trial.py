"""One run: it feeds the jobs, strikes while they run, and gathers the record."""

import contextlib
import heapq
import itertools
import json
import random
import signal
import time

from harness import Proxy
from harness.product import check_sanitizers

from . import jobs
from .checker import Mark, Record
from .faults import LONGEST_SECONDS, SHORTEST_SECONDS

SEATS = 3
CONCURRENCY = 32
DRAIN_SECONDS = 5
PATIENCE_SECONDS = 120


class Trial(contextlib.ExitStack):
    """As a context manager, it has a broker of that class. Its workers keep `engine` to themselves."""

    def __init__(self, broker_class, toolq, engine, seed, patience=PATIENCE_SECONDS, say=print):
        super().__init__()
        self.broker_class = broker_class
        self.toolq = toolq
        self.engine = engine
        self.random = random.Random(seed)
        self.patience = patience
        self.say = say
        self.workers = {}  # all there have been, by the name in their marks
        self.seats = [None] * SEATS
        self.answered = set()
        self.due = []  # a heap of what ends the faults that last
        self.numbers = itertools.count()
        self.started_at = time.monotonic()
        self.marks_path = toolq.new_path(".marks")

    def __enter__(self):
        self.marks_path.touch()
        self.marks_path.chmod(0o666)
        self.earlier_volumes = self.engine.volumes()
        self.broker = self.broker_class(self.toolq.new_path(".broker"), SEATS, self)
        self.engine_link = self.enter_context(Proxy(self.engine.address))
        return self

    def replace(self, seat):
        """Starts a worker in the seat, and returns the one that had it. The first seat's engine is remote."""
        name = f"w{len(self.workers)}"
        config = {
            "queues": [self.broker.queue(seat)],
            "policy": jobs.policy(self.marks_path, name, CONCURRENCY),
            "concurrency": CONCURRENCY,
            "drain_seconds": DRAIN_SECONDS,
        }
        env = {"DOCKER_HOST": f"tcp://127.0.0.1:{self.engine_link.port}"} if seat == 0 else None
        leaver = self.seats[seat]
        self.seats[seat] = self.workers[name] = self.toolq.serve(config, env, self.engine)
        self.callback(self.workers[name].kill)
        return leaver

    def report(self, event):
        self.say(f"{time.monotonic() - self.started_at:5.0f} s {len(self.answered):>7,} answered: {event}")

    def after(self, seconds, action):
        heapq.heappush(self.due, (time.monotonic() + seconds, next(self.numbers), action))

    def listen(self):
        """Returns whether a job has got its first answer."""
        while self.due and self.due[0][0] <= time.monotonic():
            heapq.heappop(self.due)[-1]()
        known = len(self.answered)
        self.answered.update(job_id for job_id, _ in self.broker.client.collect(0))
        return len(self.answered) > known

    def wait(self, condition):
        """Gives up when no answer comes for too long. What is then amiss is for the checker to find."""
        moved_at = time.monotonic()
        while not condition() and time.monotonic() - moved_at < self.patience:
            time.sleep(0.05)
            if self.listen():
                moved_at = time.monotonic()

    def feed(self, share, fraction):
        """Sends the jobs, and returns when that fraction of them have answers."""
        self.broker.client.publish([(json.dumps(job.envelope).encode(), {"job_id": job.id}) for job in share])
        ids = {job.id for job in share}
        self.wait(lambda: len(ids & self.answered) >= fraction * len(ids))

    def carry_out(self, count, faults, mix=jobs.MIX):
        """Each fault has an equal share of the jobs, and the last share has none. Returns the Record."""
        sent = jobs.draw(self.random, count, mix)
        shares = [sent[start :: len(faults) + 1] for start in range(len(faults) + 1)]
        for seat in range(SEATS):
            self.replace(seat)
        for fault in self.random.sample(faults, len(faults)):
            self.feed(shares.pop(), self.random.uniform(0.1, 0.6))
            seat = self.random.randrange(SEATS)
            self.report(f"{fault.__name__} (seat {seat})")
            fault(self, seat, self.random.uniform(SHORTEST_SECONDS, LONGEST_SECONDS))
        self.feed(shares.pop(), 0)
        self.wait(lambda: len(self.answered) >= count and not self.due and not self.broker.unsettled())
        self.report("winding down")
        self.wind_down()
        return self.record(sent, faults)

    def has_strays(self):
        """Whether there are containers or volumes that it takes a living worker to sweep up."""
        living = {worker.name for worker in self.seats}
        containers = self.engine.containers()
        mounted = {mount.get("Name") for container in containers for mount in container["Mounts"]}
        return not mounted.issuperset(self.new_volumes()) or any(
            container["State"] != "running" or container["Labels"]["toolq.worker"] not in living
            for container in containers
        )

    def new_volumes(self):
        """An engine that exits while it makes a volume leaves that empty, and without the label asked for."""
        volumes = self.engine.request("GET", "/volumes")["Volumes"] or []
        return sorted({volume["Name"] for volume in volumes if volume["Labels"]} - self.earlier_volumes)

    def wind_down(self):
        self.wait(lambda: all(worker.is_ready for worker in self.seats) and not self.has_strays())
        for worker in self.workers.values():
            if worker in self.seats:
                worker.signal(signal.SIGTERM)
            worker.wait()
            check_sanitizers(worker.log)
        self.wait(lambda: not self.engine.containers() and not self.new_volumes())

    def marks(self):
        names = {name: worker.name for name, worker in self.workers.items()}
        whole_lines = self.marks_path.read_text().split("\n")[:-1]
        return [Mark(job_id, names[name]) for job_id, name in map(str.split, whole_lines)]

    def record(self, sent, faults):
        replies = {}
        for job_id, result in self.broker.replies():
            replies.setdefault(job_id, []).append(json.loads(result))
        return Record(
            jobs=sent,
            replies=replies,
            may_repeat_replies=self.broker.repeats_replies,
            dead={
                letter["job_id"].decode(): json.loads(letter["envelope"])
                for letter in self.broker.client.dead()
            },
            marks=self.marks(),
            runs_at_risk=len(faults) * SEATS * CONCURRENCY,
            unsettled=self.broker.unsettled(),
            containers=[container["Id"][:12] for container in self.engine.containers()],
            volumes=self.new_volumes(),
            crashed=[
                worker.log_path.name
                for worker in self.workers.values()
                if worker.popen.returncode != 0 and not worker.status_is_known
            ],
        )
