"""Large payloads, and how time and memory grow with them."""

import base64
import itertools
import json
import random
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

from harness import Result, shell, wait_for

from ..census import peak_megabytes
from ..lab import NO_QUOTA, Lab
from ..report import Row
from ..timing import Timing

MB = 1_000_000
SIZES = [100, 1000, 10_000, 100_000, MB, 10 * MB]
FILE_COUNTS = [1, 10, 100, 1000]
OPTIONS = {"nano_cpus": NO_QUOTA, "max_output_bytes": 16 * MB, "spares": 0}
SUCCESS = b'{"success":true'
VOCABULARY = (
    "the of and request worker returned value error count buffer index timeout 404 2.718 user_id=17 "
    "result, done. (see below) /var/log/app.log café größer 東京"
)
LINES = ["%s\n", "%s\n", "    %s\n", '\tprint("%s")\n', "%s ✓\n", '"%s",\n', "%s\r\n", "%s \\\n"]

Envelope = dict[str, Any]


def text(size: int, seed: int) -> str:
    """Lines of about 50 bytes, with quotes, tabs, backslashes and several scripts."""
    chance, words = random.Random(seed), VOCABULARY.split()
    lines = [
        chance.choice(LINES) % " ".join(chance.choices(words, k=chance.randint(1, 12)))
        for _ in range(min(size // 10 + 1, 5000))
    ]
    return "".join(chance.choices(lines, k=size // 30 + 10)).encode()[:size].decode(errors="ignore")


@dataclass(frozen=True)
class Echo:
    """A call whose `result` has these members, which are its own payload."""

    envelope: Envelope
    members: dict[str, Any]

    @property
    def request(self) -> bytes:
        return json.dumps(self.envelope, ensure_ascii=False).encode()

    def check(self, result: Result) -> None:
        if not result["success"] or any(
            result["result"][name] != self.members[name] for name in self.members
        ):
            raise RuntimeError(f"the payload did not come back: {result['error']}")


def ping(size: int, seed: int) -> Echo:
    arguments = {"text": text(size, seed)}
    return Echo({"tool": "ping", "arguments": arguments}, arguments)


def cat(size: int, seed: int) -> Echo:
    payload = text(size, seed)
    return Echo(shell("cat", stdin=payload), {"stdout": payload})


def returned(files: dict[str, Any]) -> Echo:
    return Echo(shell("true", files=files, outputs=["*"]), {"files": files})


def text_file(size: int, seed: int) -> Echo:
    return returned({"a.txt": text(size, seed)})


def binary_file(size: int, seed: int) -> Echo:
    encoded = base64.b64encode(random.Random(seed).randbytes(size)).decode()
    return returned({"a.bin": {"base64": encoded, "mode": "0644"}})


def many_files(count: int, seed: int) -> Echo:
    content = text(1000, seed)
    return returned({f"{number}.txt": f"{number}\n{content}" for number in range(count)})


Maker = Callable[[int, int], Echo]  # from an amount and a seed

ECHOES: dict[str, Maker] = {
    "`ping`": ping,
    "`cat`": cat,
    "A text file": text_file,
    "A binary file": binary_file,
}


class Caller:
    """The least that can speak to Redis. A library's own copying would hide part of the difference."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connection = connection
        self.input = connection.makefile("rb")

    def command(self, *words: bytes) -> Any:
        self.connection.sendall(b"*%d" % len(words))
        for word in words:
            self.connection.sendall(b"\r\n$%d\r\n" % len(word))
            self.connection.sendall(word)
        self.connection.sendall(b"\r\n")
        return self.reply()

    def reply(self) -> Any:
        line = self.input.readline()
        if line.startswith(b"*"):
            return [self.reply() for _ in range(int(line[1:]))]
        if line.startswith(b"$"):
            value = self.input.read(int(line[1:]))
            self.input.readline()
            return value
        if not line.startswith(b":"):
            raise RuntimeError(f"Redis said {line!r}")
        return int(line[1:])

    def add(self, stream: bytes, value: bytes, field: bytes) -> None:
        self.command(b"XADD", stream, b"*", b"job_id", b"large", field, value)

    def read(self, stream: bytes) -> bytes:
        ((_, ((_, (*_, value)),)),) = self.command(b"XREAD", b"BLOCK", b"60000", b"STREAMS", stream, b"0")
        return cast(bytes, value)

    def through_worker(self, request: bytes) -> bytes:
        self.add(b"toolq:requests", request, b"envelope")
        return self.read(b"toolq:replies")

    def with_no_worker(self, request: bytes, reply: bytes) -> bytes:
        self.add(b"bare:requests", request, b"envelope")
        self.read(b"bare:requests")
        self.add(b"bare:replies", reply, b"result")
        return self.read(b"bare:replies")

    def time(self, trip: Callable[[], bytes], calls: int) -> Timing:
        seconds = []
        for _ in range(calls):
            self.command(b"DEL", b"toolq:replies", b"bare:requests", b"bare:replies")
            start = time.perf_counter()
            reply = trip()
            seconds.append(time.perf_counter() - start)
            if not reply.startswith(SUCCESS):
                raise RuntimeError(f"a call failed: {reply[:300]!r}")
        self.command(b"DEL", b"toolq:replies")
        return Timing.of_calls(sum(seconds), seconds)


def beside_redis(lab: Lab, caller: Caller, echo: Echo) -> dict[str, Timing]:
    request = echo.request
    reply = caller.through_worker(request)
    echo.check(Result(reply))
    return lab.in_turns(
        toolq=partial(caller.time, partial(caller.through_worker, request), lab.count(7)),
        bare=partial(caller.time, partial(caller.with_no_worker, request, reply), lab.count(7)),
    )


def large(lab: Lab) -> Iterator[Row]:
    """10 MB in and 10 MB out, beside the same bytes through Redis with no worker"""
    size = MB if lab.quick else 10 * MB
    with lab.worker(**OPTIONS), socket.create_connection(lab.redis.address) as connection:
        caller = Caller(connection)
        for name, make in ECHOES.items():
            timings = beside_redis(lab, caller, make(size, lab.seed))
            work = f"{name}, {size // MB} MB in and out"
            yield Row(work, "ms", timings["toolq"].p50, "Redis alone", timings["bare"].p50, ratio_at_most=3)


def milliseconds(lab: Lab, target: Sequence[str], echo: Echo) -> float:
    """Checks one result whole, for `toolq bench` would take a truncated one for a success."""
    client = lab.redis.client()
    echo.check(client.call(echo.request))
    lab.redis.db.delete(client.reply_stream)
    path = lab.toolq.directory / "envelope.json"
    path.write_bytes(echo.request)
    calls = lab.count(min(max(20 * MB // path.stat().st_size, 3 * lab.rounds), 100))
    return lab.load([*target, "--envelope-file", str(path)], None, calls, 2, 1).p50


def steepest_step(work: str, unit: str, amounts: Sequence[int], times: Sequence[float]) -> Row:
    steps = itertools.pairwise(zip(amounts, times, strict=True))
    (less, before), (more, after) = max(steps, key=lambda step: step[1][1] / step[0][1])
    return Row(f"{work}, {more:,} {unit}", "ms", after, f"{less:,}", before, ratio_at_most=12)


def payload_sizes(lab: Lab) -> list[int]:
    return SIZES[:-2] if lab.quick else SIZES


def growth(lab: Lab, url: str) -> Iterator[Row]:
    def series(work: str, make: Maker, amounts: list[int], unit: str, *target: str) -> Row:
        times = [milliseconds(lab, target, make(amount, lab.seed)) for amount in amounts]
        return steepest_step(work, unit, amounts, times)

    for name, make in ECHOES.items():
        yield series(name, make, payload_sizes(lab), "bytes")
    yield series("`cat` over HTTP", cat, payload_sizes(lab), "bytes", "--url", url)
    yield series("In and out", many_files, FILE_COUNTS, "files")


def growth_of_redis(lab: Lab) -> Row:
    payloads = payload_sizes(lab)
    with socket.create_connection(lab.redis.address) as connection:
        caller = Caller(connection)
        requests = (cat(size, lab.seed).request for size in payloads)
        trips = (partial(caller.with_no_worker, request, SUCCESS + request) for request in requests)
        times = [caller.time(trip, lab.count(3 * lab.rounds)).p50 for trip in trips]
    return replace(steepest_step("Redis alone", "bytes", payloads, times), ratio_at_most=None)


def peak_with_backlog(lab: Lab, jobs: int) -> float:
    """Of a worker that starts with this many calls of 1 MB queued."""
    echo, client = cat(MB, lab.seed), lab.redis.client()
    client.send_many([echo.request] * jobs)
    with lab.worker(**OPTIONS) as worker:
        wait_for(lambda: lab.redis.db.xlen(client.reply_stream) == jobs, 300)
        ((_, last),) = lab.redis.db.xrevrange(client.reply_stream, count=1)
        echo.check(Result(last[b"result"]))
        return peak_megabytes(worker)


def sizes(lab: Lab) -> Iterator[Row]:
    """What ten times the payload or the files costs in time, and ten times the backlog in memory"""
    with lab.worker({"http": {"listen": "127.0.0.1:0"}}, **OPTIONS) as worker:
        yield from growth(lab, worker.url)
    yield growth_of_redis(lab)
    jobs = lab.count(100)
    few, many = (peak_with_backlog(lab, count) for count in (jobs, 10 * jobs))
    yield Row(f"Worker memory, {10 * jobs:,} MB queued", "MB", many, f"{jobs} MB", few)
