"""A call on its way: its bytes, and the future that its caller waits on."""

import contextlib
import json
import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, InvalidStateError
from typing import Any

from ._errors import NoResult, ToolqError
from ._result import Result

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Call(Future[Result]):
    """The first outcome stands, from whichever thread. Cancelling it tells the transport to forget it."""

    def __init__(self, envelope: Mapping[str, Any], wait_seconds: float | None) -> None:
        super().__init__()
        self.job_id = str(envelope.get("job_id") or os.urandom(16).hex())
        # A lone surrogate is all that UTF-8 cannot hold, and Python's escape for it is also JSON's.
        self.payload = _encode({**envelope, "job_id": self.job_id}).encode(errors="backslashreplace")
        self.has_webhook = bool(envelope.get("webhook_callback_url"))
        self.wait_seconds = wait_seconds
        self.started = time.monotonic()
        self.ticket: bytes | None = None  # the broker's name for the request, once it has one
        self.on_end: Callable[[Call], None] | None = None

    def answer(self, reply: bytes) -> None:
        """Takes a ToolResult, unless it only says that one will follow."""
        try:
            result = Result(json.loads(reply))
            is_final = result.status != "pending" or self.has_webhook
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            self.fail(ToolqError(f"the reply to job {self.job_id} is not a readable ToolResult: {error}"))
            return
        if is_final:
            self._end(self.set_result, result)

    def hear(self, event: bytes) -> None:
        """Takes a piece of live output, which a plain call has no use for."""

    def fail(self, error: ToolqError) -> None:
        self._end(self.set_exception, error)

    def cancel(self) -> bool:
        self._announce_end()
        return super().cancel()

    def _end(self, set_outcome: Callable[[Any], None], outcome: object) -> None:
        self._announce_end()
        with contextlib.suppress(InvalidStateError):
            set_outcome(outcome)

    def _announce_end(self) -> None:
        """Comes before the caller wakes, who may use the job id again at once."""
        if self.on_end:
            self.on_end(self)

    def seconds_left(self) -> float | None:
        if self.wait_seconds is None:
            return None
        return max(0, self.started + self.wait_seconds - time.monotonic())

    def time_out(self) -> None:
        self.fail(NoResult(f"no result for job {self.job_id} in {self.wait_seconds:g} s; it may still run"))
