"""What the transports share. They do their I/O on threads of their own, so each serves both clients."""

import abc
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from urllib.parse import SplitResult

from ._call import Call
from ._errors import ToolqError

CONNECT_SECONDS = 5
CLOSE_SECONDS = 5


@dataclass(frozen=True, repr=False)
class Settings:
    url: SplitResult
    token: str | None
    requests: str | None
    replies: str | None
    group: str | None
    properties: Mapping[str, object] | None
    patience_seconds: float

    @property
    def name(self) -> str:
        """The URL, less what may be secret."""
        return self.url._replace(netloc=self.url.netloc.rpartition("@")[2], query="").geturl()

    def allow_only(self, *names: str) -> None:
        for name in ("token", "requests", "replies", "group", "properties"):
            if name not in names and getattr(self, name) is not None:
                raise ValueError(f"`{name}` does not apply to a {self.url.scheme}:// URL")


def pauses() -> Iterator[float]:
    """Seconds to wait between tries."""
    yield from (0.01, 0.05, 0.1, 0.25)
    while True:
        yield 0.5


class Transport(abc.ABC):
    """Keeps the calls that await an outcome. Nothing is started or connected before the first one."""

    def __init__(self, settings: Settings) -> None:
        self.name = settings.name
        self.patience = settings.patience_seconds
        self.closed = threading.Event()
        self.reached = False  # until then, a failure is taken for a wrong address, and not waited out
        self._lock = threading.RLock()
        self._calls: dict[str, Call] = {}
        self._threads: list[threading.Thread] = []

    @abc.abstractmethod
    def _send(self, call: Call) -> None:
        """Runs on the caller's thread, under the lock, and must not block."""

    @abc.abstractmethod
    def _wake(self) -> None:
        """Lets the threads see `closed`."""

    def send(self, call: Call) -> None:
        with self._lock:
            if self.closed.is_set():
                raise ToolqError("the client is closed")
            if call.job_id in self._calls:
                raise ValueError(f"this client is already waiting for a job with the id {call.job_id!r}")
            self._calls[call.job_id] = call
            call.on_end = self._forget
            self._send(call)

    def close(self) -> None:
        with self._lock:
            self.closed.set()
        self._fail(self._waiting(), ToolqError, "the client was closed before the result came")
        self._wake()
        deadline = time.monotonic() + CLOSE_SECONDS
        for thread in self._threads:
            if thread is not threading.current_thread():  # the garbage collector may run on any
                thread.join(max(0, deadline - time.monotonic()))

    def _start(self, work: Callable[[], None]) -> threading.Thread:
        def guarded() -> None:
            try:
                work()
            except Exception as error:  # a bug, which must not leave callers waiting for ever
                self.closed.set()
                self._fail(self._waiting(), ToolqError, f"the client broke down: {error!r}")
                self._wake()
                raise

        thread = threading.Thread(target=guarded, name="toolq", daemon=True)
        thread.start()
        self._threads.append(thread)
        return thread

    def _forget(self, call: Call) -> None:
        with self._lock:
            if self._calls.get(call.job_id) is call:
                del self._calls[call.job_id]

    def _deliver(self, job_id: bytes, reply: bytes, *, is_event: bool = False) -> None:
        """A repeated reply finds no call."""
        if call := self._calls.get(job_id.decode(errors="replace")):
            (call.hear if is_event else call.answer)(reply)

    def _waiting(self) -> list[Call]:
        with self._lock:
            return list(self._calls.values())

    def _out_of_patience(self, calls: Iterable[Call], since: float) -> list[Call]:
        """Those that have borne, for too long, a trouble that began at `since`."""
        limit = time.monotonic() - (self.patience if self.reached else 0)
        return [call for call in calls if max(call.started, since) <= limit]

    def _fail(self, calls: Iterable[Call], kind: type[ToolqError], reason: str) -> None:
        for call in calls:
            call.fail(kind(f"{self.name}: {reason}"))
