"""Live output: its events, and their way from a transport's thread to the caller."""

import asyncio
import base64
import contextlib
import json
import queue
from collections.abc import AsyncGenerator, Callable, Generator, Mapping
from dataclasses import dataclass
from typing import Any

from ._call import Call
from ._errors import ToolqError
from ._result import Result


@dataclass(frozen=True, slots=True)
class Event:
    """A piece of a call's output."""

    stream: str  # "stdout" or "stderr"
    offset: int  # in bytes, within this attempt and case
    data: str  # with U+FFFD for what is not UTF-8
    raw: bytes  # exactly as it was written
    dropped: int  # how many bytes are missing just before it
    attempt: int
    case: int | None


class StreamingCall(Call):
    """Gives `put` each event once, and then None."""

    def __init__(
        self, envelope: Mapping[str, Any], wait_seconds: float | None, put: Callable[[Event | None], None]
    ) -> None:
        super().__init__({**envelope, "stream": True}, wait_seconds)
        self._put = put
        self._ends: dict[tuple[int, int | None, str], int] = {}
        self.add_done_callback(lambda _: put(None))

    def hear(self, event: bytes) -> None:
        try:
            self._take(json.loads(event))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            self.fail(ToolqError(f"an event of job {self.job_id} is not readable: {error!r}"))

    def _take(self, fields: dict[str, Any]) -> None:
        attempt, case, stream = track = fields["attempt"], fields.get("case"), fields["stream"]
        offset, data = fields["offset"], fields["data"]
        raw = base64.b64decode(fields["data_base64"]) if "data_base64" in fields else data.encode()
        dropped = offset - self._ends.get(track, 0)
        if dropped >= 0:  # else the broker stored it twice
            self._ends[track] = offset + len(raw)
            self._put(Event(stream, offset, data, raw, dropped, attempt, case))


def follow(
    send: Callable[[Call], None], envelope: Mapping[str, Any], wait_seconds: float | None
) -> Generator[Event | Result, None, None]:
    events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
    call = StreamingCall(envelope, wait_seconds, events.put)
    try:
        send(call)
        while event := events.get(timeout=call.seconds_left()):
            yield event
    except queue.Empty:
        call.time_out()
    finally:
        call.cancel()
    yield call.result()


async def follow_async(
    send: Callable[[Call], None], envelope: Mapping[str, Any], wait_seconds: float | None
) -> AsyncGenerator[Event | Result, None]:
    loop = asyncio.get_running_loop()
    events: asyncio.Queue[Event | None] = asyncio.Queue()

    def put(event: Event | None) -> None:
        with contextlib.suppress(RuntimeError):  # the loop is closed
            loop.call_soon_threadsafe(events.put_nowait, event)

    call = StreamingCall(envelope, wait_seconds, put)
    timer = None if wait_seconds is None else loop.call_later(wait_seconds, call.time_out)
    try:
        send(call)
        while event := await events.get():
            yield event
    finally:
        call.cancel()
        if timer:
            timer.cancel()
    yield call.result()
