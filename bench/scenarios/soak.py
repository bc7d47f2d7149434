"""One worker and its guests through a million calls of every sort."""

import json
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from harness import Worker, python, shell

from ..census import container_processes, descriptors, private_megabytes
from ..lab import COMMAND, NO_QUOTA, Lab
from ..report import Row

ROUNDS = 50
CALLS_IN_A_ROUND = 20_000
PLACES: dict[str, dict[str, Any]] = {
    "warm": {"executor": "warm"},
    "clean": {"executor": "clean"},
    "session": {"session_id": "lasting"},
}
ALLOWED_GROWTH = {"MB": 1, "fds": 0}

Call = tuple[dict[str, Any], str | None]  # an envelope, and the error_kind that it must get
Sample = dict[tuple[str, str], float]  # by process and unit


def policy(lab: Lab) -> dict[str, Any]:
    """Each executor has one container, which therefore serves from the first round to the last."""
    rule = lab.config({"nano_cpus": NO_QUOTA, "spares": 0})["policy"]["rules"]["builtin"]
    executors = {
        mode: rule | {"options": rule["options"] | {"mode": mode, "max_containers": 1}}
        for mode in ("warm", "clean")
    }
    return {"rules": {"builtin": rule | {"allow_executors": list(executors)}}, "executors": executors}


def mixture(lab: Lab, name: str) -> list[Call]:
    """A round's calls, but for its pings. Its keys and its passing session have that name."""
    calls: list[Call] = []
    for place, where in PLACES.items():
        keyed = [shell(COMMAND, idempotency_key=f"{name} {place} {n}", **where) for n in range(lab.count(10))]
        calls += [(envelope, None) for envelope in keyed * 2]
        for a, b in ((f"a{n}", f"b{n}") for n in range(lab.count(20))):  # a session's calls share a directory
            calls.append(
                (shell(f"cat {a} - >{b}", files={a: "a" * 5000}, stdin="b", outputs=[b], **where), None)
            )
        for count, envelope, kind in [
            (150, shell(COMMAND), None),
            (50, python("print(1)"), None),
            (20, shell("echo a; echo b >&2", stream=True), None),
            (20, shell("exit 3"), "exit"),
            (10, python("raise ValueError"), "exit"),
            (5, shell("kill -9 $$"), "killed"),
            (5, shell(7), "bad_envelope"),
            (5, shell(COMMAND, expires_at="2001-01-01T00:00:00Z"), "expired"),
            # A timeout would retire the warm container.
            (0 if place == "warm" else 5, shell("sleep 60", timeout_seconds=0.01), "timeout"),
        ]:
            calls += [(envelope | where, kind)] * lab.count(count)
    for envelope in (
        shell(COMMAND, background=True),
        {"tool": "write_file", "arguments": {"path": "note", "content": name}},
        {"tool": "grep", "arguments": {"pattern": "round"}},
    ):
        calls += [(envelope | PLACES["session"], None)] * lab.count(5)
    return [*calls, (shell(COMMAND, session_id=name), None)]


def run_round(lab: Lab, name: str) -> None:
    client = lab.redis.client()
    calls = mixture(lab, name)
    pings = max(lab.count(CALLS_IN_A_ROUND) - len(calls) - 1, 10)
    with ThreadPoolExecutor() as threads:
        loads = [
            threads.submit(lab.load, ["--envelope", json.dumps({"tool": "ping"} | where)], None, count, 0, 16)
            for where, count in [(PLACES["clean"], pings // 5), (PLACES["warm"], pings - pings // 5)]
        ]
        results = client.results(client.send_many(envelope for envelope, _ in calls), 600)
        for load in loads:
            load.result()
    calls.append(({"tool": "session_close", "session_id": name}, None))
    results.append(client.call(calls[-1][0]))
    for (_, kind), result in zip(calls, results, strict=True):
        if result.kind != kind:
            raise RuntimeError(f"a call should have got {kind}: {result}")
    lab.redis.db.delete(client.reply_stream)


def find_containers(lab: Lab) -> dict[str, str]:
    client = lab.redis.client()
    return {
        place: client.call({"tool": "ping"} | where).metadata["container_id"]
        for place, where in PLACES.items()
    }


def take_sample(worker: Worker, containers: dict[str, str]) -> Sample:
    processes = {"worker": [worker.pid]}
    for place, container in containers.items():
        processes[f"{place} guest"] = container_processes(worker, container)
    return {
        (who, unit): measure(pids)
        for who, pids in processes.items()
        for unit, measure in [("MB", private_megabytes), ("fds", descriptors)]
    }


def soak(lab: Lab) -> Iterator[Row]:
    """Memory and descriptors of a worker and its guests, over a million mixed calls"""
    samples: list[Sample] = []
    with lab.worker({"policy": policy(lab)}) as worker:
        containers = find_containers(lab)
        for number in range(5 if lab.quick else ROUNDS):
            run_round(lab, f"round {number}")
            if find_containers(lab) != containers:
                raise RuntimeError(f"a container was replaced, which would hide a leak:\n{worker.log}")
            samples.append(take_sample(worker, containers))
            figures = ", ".join(f"{who} {value:.4g} {unit}" for (who, unit), value in samples[-1].items())
            print(f"==> Round {number + 1}: {figures}", file=sys.stderr)

    # The first fifth fills the pools. A leak raises the floor, and the least of several samples is the floor.
    fifth = len(samples) // 5
    for who, unit in samples[0]:
        early, late = (
            min(s[who, unit] for s in part) for part in (samples[fifth : 2 * fifth], samples[-fifth:])
        )
        yield Row(
            f"Soak: {who}, last fifth", unit, late, "second fifth", early, excess_at_most=ALLOWED_GROWTH[unit]
        )
