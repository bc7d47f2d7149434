"""The two clients. They differ only in how they wait."""

import asyncio
import contextlib
import copy
import os
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Generator, Iterable, Mapping
from concurrent.futures import TimeoutError as StillWaiting
from datetime import datetime
from typing import Any, TypeVar

from ._call import Call
from ._errors import ToolqError
from ._link import Link, parse_url
from ._result import Result
from ._stream import Event, follow, follow_async
from ._transport import Settings

WINDOW = 128

Self = TypeVar("Self", bound="BaseClient")
AnySession = TypeVar("AnySession", bound="BaseSession")
Arguments = Mapping[str, Any]


def given(**values: object) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def envelope_for(tool: str, arguments: Arguments) -> dict[str, Any]:
    return {"tool_import_path" if ":" in tool else "tool": tool, "arguments": {**arguments}}


class BaseClient:
    def __init__(
        self,
        url: str,
        *,
        token: str | None = None,
        requests: str | None = None,
        replies: str | None = None,
        group: str | None = None,
        properties: Mapping[str, object] | None = None,
        patience_seconds: float = 60,
    ) -> None:
        """Connects at the first call.

        `token` is for HTTP. `requests`, `replies`, and for Kafka `group` and `properties`, are as in the
        workers' queue. Calls fail once the server, or every worker, has been away for `patience_seconds`.
        """
        if not patience_seconds > 0:
            raise ValueError("`patience_seconds` must be above 0")
        settings = Settings(parse_url(url), token, requests, replies, group, properties, patience_seconds)
        self._link = Link(settings)
        self._patience_seconds = patience_seconds
        self._fields: dict[str, Any] = {}
        self._wait_seconds: float | None = None

    def using(
        self: Self,
        *,
        timeout_seconds: float | None = None,
        cpu_seconds: float | None = None,
        tenant: str | None = None,
        user: str | None = None,
        executor: str | None = None,
        expires_at: datetime | None = None,
        traceparent: str | None = None,
        webhook_callback_url: str | None = None,
        fields: Mapping[str, Any] | None = None,
        wait_seconds: float | None = None,
    ) -> Self:
        """Returns a view that puts these in each envelope, and shares this client's connections.

        `fields` takes any other field of the envelope. `wait_seconds` is not sent: it limits the caller's
        wait for each result, queueing included.
        """
        view = copy.copy(self)
        view._fields = self._fields | dict(fields or {})
        view._fields |= given(
            timeout_seconds=timeout_seconds,
            cpu_seconds=cpu_seconds,
            executor=executor,
            expires_at=expires_at and expires_at.astimezone().isoformat(),
            trace_context=traceparent and {"traceparent": traceparent},
            webhook_callback_url=webhook_callback_url,
        )
        if identity := given(tenant_id=tenant, user_id=user):
            context = view._fields.get("permission_context") or {}
            session = (context.get("session") or {}) | identity
            view._fields["permission_context"] = context | {"session": session}
        if wait_seconds is not None:
            view._wait_seconds = wait_seconds
        return view

    def _send(self, envelope: Mapping[str, Any]) -> Call:
        call = Call({**self._fields, **envelope}, self._wait_seconds)
        self._link.send(call)
        return call

    def _send_to(self, tool: str, arguments: Arguments) -> Call:
        return self._send(envelope_for(tool, arguments))

    def _session(self, kind: type[AnySession], session_id: str | None) -> AnySession:
        if session_id == "":
            raise ValueError("`session_id` is empty: leave it out to get a new one")
        view = object.__new__(kind)
        vars(view).update(vars(self))
        view._fields = self._fields | {"session_id": session_id or os.urandom(16).hex()}
        return view


class BaseSession(BaseClient):
    @property
    def session_id(self) -> str:
        return str(self._fields["session_id"])

    def _send_close(self) -> Call:
        """Takes only what names the session: the view's deadlines or webhook could keep it from closing."""
        names = given(**{name: self._fields.get(name) for name in ("session_id", "permission_context")})
        call = Call({"tool": "session_close", **names}, self._patience_seconds)
        self._link.send(call)
        return call

    @staticmethod
    def _leaving(error_type: object) -> contextlib.AbstractContextManager[None]:
        """A failure to close must not hide the error that ended the block."""
        return contextlib.suppress(ToolqError) if error_type else contextlib.nullcontext()


class Window:
    """The calls of a `map` whose results are not yet handed out, oldest first.

    An error in the input is held back until the calls before it have had their turn.
    """

    def __init__(self, size: int) -> None:
        if size < 1:
            raise ValueError("`window` must be at least 1")
        self.size = size
        self.calls: deque[Call] = deque()
        self.end: Exception | None = None  # what stopped the input

    def has_room(self) -> bool:
        return self.end is None and len(self.calls) < self.size

    def has_next(self) -> bool:
        if self.end and not self.calls and not isinstance(self.end, StopIteration | StopAsyncIteration):
            raise self.end
        return bool(self.calls)

    def close(self) -> None:
        for call in self.calls:
            call.cancel()


class Client(BaseClient):
    """Any number of threads may share one."""

    def run(self, tool: str, /, **arguments: Any) -> Result:
        """Runs a tool, given by name or as `module:qualname`. A tool that fails still returns a Result."""
        return self._wait(self._send_to(tool, arguments))

    def call(self, envelope: Mapping[str, Any]) -> Result:
        """Runs a whole envelope."""
        return self._wait(self._send(envelope))

    def stream(self, tool: str, /, **arguments: Any) -> Generator[Event | Result, None, None]:
        """As `run`, but yields the output as it comes, and the Result last."""
        return follow(self._link.send, self._fields | envelope_for(tool, arguments), self._wait_seconds)

    def map(
        self, tool: str, arguments: Iterable[Arguments], *, window: int = WINDOW
    ) -> Generator[Result, None, None]:
        """Runs a tool for each item, reading at most `window` ahead, and yields the results in order."""
        items = iter(arguments)
        with contextlib.closing(Window(window)) as ahead:
            while True:
                try:
                    while ahead.has_room():
                        ahead.calls.append(self._send_to(tool, next(items)))
                except Exception as end:
                    ahead.end = end
                if not ahead.has_next():
                    return
                yield self._wait(ahead.calls.popleft())

    def session(self, session_id: str | None = None) -> "Session":
        """Returns a view whose calls share a workspace, by default a new one. Its first call opens it."""
        return self._session(Session, session_id)

    def close(self) -> None:
        """Fails the calls that still wait, and removes the reply stream or topic. Views close with it."""
        self._link.close()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @staticmethod
    def _wait(call: Call) -> Result:
        try:
            call.exception(call.seconds_left())
        except StillWaiting:
            call.time_out()
        except BaseException:
            call.cancel()
            raise
        return call.result()


class AsyncClient(BaseClient):
    """As Client. Any number of tasks may share one, on any event loops, and none of those is blocked."""

    async def run(self, tool: str, /, **arguments: Any) -> Result:
        return await self._wait(self._send_to(tool, arguments))

    async def call(self, envelope: Mapping[str, Any]) -> Result:
        return await self._wait(self._send(envelope))

    def stream(self, tool: str, /, **arguments: Any) -> AsyncGenerator[Event | Result, None]:
        return follow_async(self._link.send, self._fields | envelope_for(tool, arguments), self._wait_seconds)

    async def map(
        self, tool: str, arguments: Iterable[Arguments] | AsyncIterable[Arguments], *, window: int = WINDOW
    ) -> AsyncGenerator[Result, None]:
        items = aiter(arguments) if isinstance(arguments, AsyncIterable) else as_async(arguments)
        with contextlib.closing(Window(window)) as ahead:
            while True:
                try:
                    while ahead.has_room():
                        ahead.calls.append(self._send_to(tool, await anext(items)))
                except Exception as end:
                    ahead.end = end
                if not ahead.has_next():
                    return
                yield await self._wait(ahead.calls.popleft())

    def session(self, session_id: str | None = None) -> "AsyncSession":
        return self._session(AsyncSession, session_id)

    async def close(self) -> None:
        await asyncio.to_thread(self._link.close)

    async def __aenter__(self: Self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @staticmethod
    async def _wait(call: Call) -> Result:
        if call.done():
            return call.result()
        seconds = call.seconds_left()
        timer = None if seconds is None else asyncio.get_running_loop().call_later(seconds, call.time_out)
        try:
            return await asyncio.wrap_future(call)  # which passes a cancellation on
        finally:
            if timer:
                timer.cancel()


class Session(BaseSession, Client):
    def close(self) -> None:
        """Ends the session, with all that runs in it. The client stays open."""
        self._wait(self._send_close()).check()

    def __exit__(self, *error: object) -> None:
        with self._leaving(error[0]):
            self.close()


class AsyncSession(BaseSession, AsyncClient):
    async def close(self) -> None:
        """As Session.close. It goes on even if the task is cancelled."""
        (await asyncio.shield(self._wait(self._send_close()))).check()

    async def __aexit__(self, *error: object) -> None:
        with self._leaving(error[0]):
            await self.close()


async def as_async(items: Iterable[Arguments]) -> AsyncIterator[Arguments]:
    for item in items:
        yield item
