"""`POST /run`. Each call in flight has a connection and a thread, and both are kept for later calls."""

import contextlib
import http.client
import json
import queue
import re
import selectors
import socket
import ssl
import time
from collections import deque
from concurrent.futures import CancelledError
from concurrent.futures import TimeoutError as StillWaiting
from urllib.parse import quote

from ._call import Call
from ._errors import Refused, ToolqError, Unavailable
from ._transport import CONNECT_SECONDS, Settings, Transport, pauses

MOST_CONNECTIONS = 256
IDLE_SECONDS = 2  # well within any server's limit, lest a request cross its hang-up


class Line:
    """A connection, and the way to hand its thread a call."""

    def __init__(self, connection: http.client.HTTPConnection) -> None:
        self.connection = connection
        self.inbox: queue.SimpleQueue[Call | None] = queue.SimpleQueue()
        self.call: Call | None = None  # whose reply is being waited for
        self.used = 0.0

    def open(self) -> None:
        """Connects, unless the last connection can be trusted with a request that must not be repeated."""
        link = self.connection.sock
        if link is not None and time.monotonic() < self.used + IDLE_SECONDS and not has_hung_up(link):
            return
        self.connection.close()
        self.connection.connect()
        self.connection.sock.settimeout(None)  # a call takes as long as it takes
        self.connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)

    def exchange(self, request: bytes, call: Call) -> tuple[http.client.HTTPResponse, bytes]:
        """Sends in one write, where `HTTPConnection.request` would wake the server twice."""
        # A server may refuse a request, and say why, before it has read all of it.
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            self.connection.sock.sendall(request)
        with http.client.HTTPResponse(self.connection.sock) as response:
            response.begin()
            is_stream = response.getheader("Content-Type", "").startswith("text/event-stream")
            body = read_events(response, call) if is_stream else response.read()
        if response.will_close:
            self.connection.close()
        return response, body

    def abandon(self, call: object) -> None:
        """From any thread: stops waiting for the reply to a call that has ended otherwise."""
        if self.call is call and (link := self.connection.sock) is not None:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(link, socket.SHUT_RDWR)  # beneath TLS, which is the reader's


def read_events(response: http.client.HTTPResponse, call: Call) -> bytes:
    """Passes on the output, and returns the result."""
    name = result = b""
    for line in response:
        label, _, value = line.rstrip().partition(b": ")
        if label == b"event":
            name = value
        elif label == b"data" and line.endswith(b"\n"):
            if name == b"output":
                call.hear(value)
            elif name == b"result":
                result = value
    if not result:
        raise http.client.HTTPException("the events ended with no result")
    return result


def has_hung_up(link: socket.socket) -> bool:
    with getattr(selectors, "PollSelector", selectors.SelectSelector)() as selector:
        selector.register(link, selectors.EVENT_READ)
        return bool(selector.select(0))


def reason_of(response: http.client.HTTPResponse, body: bytes) -> str:
    with contextlib.suppress(ValueError, LookupError, TypeError):
        return f"HTTP {response.status}: {json.loads(body)['error']}"
    return f"HTTP {response.status} {response.reason}"


def is_too_large(response: http.client.HTTPResponse, body: bytes) -> bool:
    """Whether this is the `too_large` result that a broker would bring too, and not a proxy's page."""
    return response.status == http.HTTPStatus.REQUEST_ENTITY_TOO_LARGE and b'"too_large"' in body


def retry_after(response: http.client.HTTPResponse) -> float:
    seconds = response.getheader("Retry-After", "").strip()
    return min(int(seconds), 3600) if seconds.isdecimal() else 1


class HttpTransport(Transport):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        settings.allow_only("token")
        url, token = settings.url, settings.token
        if not re.fullmatch(r"(\[[\w:.]+\]|[\w-]{1,63}(\.[\w-]{1,63})*\.?)(:\d+)?", url.netloc) or url.query:
            raise ValueError("an HTTP URL is http[s]://host[:port][/prefix]; a token goes in `token`")
        if token and not (token.isascii() and token.isprintable()):
            raise ValueError("`token` must be printable ASCII: does it end in a newline?")
        self._address = url.netloc
        self._tls = ssl.create_default_context() if url.scheme == "https" else None
        path = quote(url.path.rstrip("/").removesuffix("/run"), safe="/%")
        head = [f"POST {path}/run HTTP/1.1", f"Host: {url.netloc}", "Content-Type: application/json"]
        if token:
            head.append(f"Authorization: Bearer {token}")
        self._head = "\r\n".join(head).encode()
        self._idle: list[Line] = []
        self._backlog: deque[Call] = deque()

    def _send(self, call: Call) -> None:
        if self._idle:
            self._idle.pop().inbox.put(call)
        elif len(self._threads) < MOST_CONNECTIONS:
            line = Line(self._new_connection())
            line.inbox.put(call)
            self._start(lambda: self._serve(line))
        else:
            self._backlog.append(call)

    def _new_connection(self) -> http.client.HTTPConnection:
        if self._tls:
            return http.client.HTTPSConnection(self._address, timeout=CONNECT_SECONDS, context=self._tls)
        return http.client.HTTPConnection(self._address, timeout=CONNECT_SECONDS)

    def _wake(self) -> None:
        with self._lock:
            for line in self._idle:
                line.inbox.put(None)

    def _serve(self, line: Line) -> None:
        with contextlib.closing(line.connection):
            while call := line.inbox.get():
                call.add_done_callback(line.abandon)
                reply = self._run(line, call)
                self._release(line)  # first, so that the caller's next call finds this line
                if reply is not None:
                    call.answer(reply)
                    if not call.done():
                        self._fail([call], ToolqError, "the policy sends this call's result to a webhook")

    def _release(self, line: Line) -> None:
        with self._lock:
            if self.closed.is_set():
                line.inbox.put(None)
            elif self._backlog:
                line.inbox.put(self._backlog.popleft())
            else:
                self._idle.append(line)

    def _run(self, line: Line, call: Call) -> bytes | None:
        """Returns the reply, or None if the call has ended. Sends again only what surely did not run."""
        since = None
        backoff = pauses()
        while not call.done():
            try:
                response, body = self._post(line, call)
            except ssl.SSLCertVerificationError as error:
                self._fail([call], Refused, str(error))
            except OSError as error:
                since = since or time.monotonic()
                reason = f"cannot connect: {error}: is `toolq serve` running?"
                self._fail(self._out_of_patience([call], since), Unavailable, reason)
                rest(call, next(backoff))
            except ToolqError as error:
                self._fail([call], type(error), str(error))
            else:
                if response.status == http.HTTPStatus.OK or is_too_large(response, body):
                    return body
                if response.status == http.HTTPStatus.TOO_MANY_REQUESTS:
                    since = None  # a full worker is waited for without limit, as in a queue
                else:
                    since = since or time.monotonic()
                    self._turned_away(call, response, body, since)
                rest(call, retry_after(response))
        return None

    def _turned_away(self, call: Call, response: http.client.HTTPResponse, body: bytes, since: float) -> None:
        reason = reason_of(response, body)
        if response.status == http.HTTPStatus.SERVICE_UNAVAILABLE and response.getheader("Retry-After"):
            self._fail(self._out_of_patience([call], since), Unavailable, reason)
        elif response.status == http.HTTPStatus.UNAUTHORIZED:
            self._fail([call], Refused, f"{reason} (pass the worker's `http.token` as `token`)")
        else:
            self._fail([call], Unavailable if response.status >= 500 else Refused, reason)

    def _post(self, line: Line, call: Call) -> tuple[http.client.HTTPResponse, bytes]:
        """OSError means that nothing was sent."""
        try:
            line.open()
        except OSError:
            line.connection.close()
            raise
        self.reached = True
        line.call = call
        try:
            if call.done():  # before `abandon` could see it
                raise ConnectionAbortedError
            return line.exchange(
                b"%b\r\nContent-Length: %d\r\n\r\n%b" % (self._head, len(call.payload), call.payload), call
            )
        except (OSError, http.client.HTTPException) as error:
            line.connection.close()
            raise Unavailable(f"no reply came, and job {call.job_id} may have run: {error!r}") from None
        finally:
            line.call = None
            line.used = time.monotonic()


def rest(call: Call, seconds: float) -> None:
    """Sleeps, unless the call ends."""
    with contextlib.suppress(StillWaiting, CancelledError):
        call.exception(seconds)
