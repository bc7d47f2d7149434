"""From a URL to a transport, which a client and its views share."""

import os
import weakref
from urllib.parse import SplitResult, urlsplit

from ._call import Call
from ._transport import Settings, Transport

REDIS_SCHEMES = ("redis", "rediss", "redis+unix", "unix", "redis+sentinel", "rediss+sentinel")


def parse_url(url: str) -> SplitResult:
    """Errors do not quote the URL, which may hold a password."""
    try:
        parts = urlsplit(url.strip())
        if parts.scheme != "kafka" and not parts.scheme.endswith("+sentinel"):  # those list hosts
            _ = parts.port
    except ValueError:
        raise ValueError("the URL's host or port is malformed; percent-encode a password") from None
    if parts.scheme not in ("http", "https", "kafka", *REDIS_SCHEMES):
        raise ValueError(
            "the URL must start with http[s]://, redis[s][+sentinel]://, redis+unix:// or kafka://"
        )
    return parts


def new_transport(settings: Settings) -> Transport:
    extra = "redis" if settings.url.scheme in REDIS_SCHEMES else settings.url.scheme
    try:
        if extra == "redis":
            from ._redis import RedisTransport

            return RedisTransport(settings)
        if extra == "kafka":
            from ._kafka import KafkaTransport

            return KafkaTransport(settings)
    except ImportError as error:
        raise ImportError(f"{error}: this URL needs the extra `toolq[{extra}]`", name=error.name) from None
    from ._http import HttpTransport

    return HttpTransport(settings)


def close_if_ours(transport: Transport, pid: int) -> None:
    if pid == os.getpid():
        transport.close()


class Link:
    """Closes its transport when it is collected, or at exit. A forked child gets a transport of its own."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._transports: dict[int, Transport] = {}  # by process id
        self._transport()

    def _transport(self) -> Transport:
        pid = os.getpid()
        if pid not in self._transports:
            transport = self._transports.setdefault(pid, new_transport(self._settings))
            weakref.finalize(self, close_if_ours, transport, pid)
        return self._transports[pid]

    def send(self, call: Call) -> None:
        self._transport().send(call)

    def close(self) -> None:
        self._transport().close()
