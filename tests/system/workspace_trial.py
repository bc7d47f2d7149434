"""Many sessions at work at once on several workers, with a check of all that each call sees.

The benchmark `workspaces` runs it at full size. Every session uses the same paths, and pairs of them the same
id under different tenants, so only the token that each writes can tell them apart.
"""

import contextlib
import itertools
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from threading import Barrier, BrokenBarrierError
from typing import Any

from harness import Engine, Worker
from toolq import Client

PATIENCE_SECONDS = 300
WATCHER = "cat note.txt; exec sleep 3600"


@dataclass(frozen=True)
class Door:
    """A way in. `worker` takes what comes by it, and is None for the broker, where any may."""

    client: Client
    worker: str | None


@dataclass
class Tally:
    calls: int = 0
    crossed: int = 0  # came by the listener of one worker, and ran in the container of another
    container: str = ""
    owner: str = ""


class Agent:
    """The work of one session. Each call goes by the next door."""

    def __init__(self, number: int, doors: Sequence[Door], engine: Engine) -> None:
        self.tenant, self.session_id = f"tenant-{number % 2}", f"task-{number // 2}"
        self.token = f"token-{number}-{os.urandom(4).hex()}"
        self.doors = itertools.islice(itertools.cycle(doors), number, None)
        self.engine = engine
        self.tally = Tally()

    def expect(self, seen: object, wanted: object) -> None:
        if seen != wanted:
            raise RuntimeError(f"{self.tenant}'s {self.session_id} saw {seen!r}, and not {wanted!r}")

    def run(self, tool: str, **arguments: Any) -> Any:
        door = next(self.doors)
        view = door.client.using(tenant=self.tenant, wait_seconds=PATIENCE_SECONDS)
        result = view.session(self.session_id).run(tool, **arguments).check()
        tally = self.tally
        if not tally.container:
            tally.container = result.metadata["container_id"]
            tally.owner = self.engine.inspect(tally.container)["Config"]["Labels"]["toolq.worker"]
        if tool != "session_close":
            self.expect(result.metadata["container_id"], tally.container)
        tally.calls += 1
        tally.crossed += door.worker not in (None, tally.owner)
        return result.result

    def poll(self, process_id: str) -> str:
        output = ""
        while not output.endswith("\n"):
            state = self.run(
                "process_output", process_id=process_id, stdout_offset=len(output), wait_seconds=60
            )
            self.expect(state["running"], True)
            output += state["stdout"]
        return output

    def one_round(self, number: int) -> None:
        mine, line = f"{self.token}.txt", f"{self.token} final {number}\n"
        self.run("write_file", path="note.txt", content=f"{self.token} draft {number}\n")
        self.run(
            "edit_file", path="note.txt", old_string=f"{self.token} draft", new_string=f"{self.token} final"
        )
        self.expect(self.run("read_file", path="note.txt")["content"], line)
        listing = self.run("shell", command=f"cat note.txt >> {mine}; ls -A; wc -l < {mine}")["stdout"]
        self.expect(listing, f"note.txt\n{mine}\n{number + 1}\n")
        self.expect(self.run("glob", pattern="token-*")["matches"], [f"/workspace/{mine}"])
        process_id = self.run("shell", command=WATCHER, background=True)["process_id"]
        self.expect(self.poll(process_id), line)
        self.expect(self.run("process_kill", process_id=process_id)["running"], False)
        self.expect(self.run("shell", command="ps -e -o comm= | grep -c sleep; true")["stdout"], "0\n")

    def work(self, rounds: int, together: Barrier) -> Tally:
        """No session begins its rounds, or closes, until all have come that far."""
        try:
            self.expect(self.run("shell", command="ls -A")["stdout"], "")
            together.wait()
            for number in range(rounds):
                self.one_round(number)
            together.wait()
            self.expect(self.run("session_close"), {"closed": True})
        except BaseException:
            together.abort()
            raise
        return self.tally


def carry_out(workers: Sequence[Worker], broker_url: str, sessions: int, rounds: int) -> list[Tally]:
    """The workers share the broker and an engine, and each has a listener. Raises at anything amiss."""
    with contextlib.ExitStack() as clients, ThreadPoolExecutor(sessions) as threads:
        doors = [Door(clients.enter_context(Client(worker.url)), worker.name) for worker in workers]
        doors.append(Door(clients.enter_context(Client(broker_url)), None))
        together = Barrier(sessions)
        work = [
            threads.submit(Agent(n, doors, workers[0].engine).work, rounds, together) for n in range(sessions)
        ]
    # The first cause comes before the broken barriers that it led to.
    work.sort(key=lambda done: isinstance(done.exception(), BrokenBarrierError))
    tallies = [done.result() for done in work]
    if len({tally.container for tally in tallies}) != sessions:
        raise RuntimeError("two sessions shared a container")
    if {tally.owner for tally in tallies} != {worker.name for worker in workers}:
        raise RuntimeError("a worker owned no session")
    if not all(tally.crossed for tally in tallies):
        raise RuntimeError("a session had no call that crossed workers")
    return tallies
