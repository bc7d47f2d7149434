"""Connections to Redis, at the address in a URL or wherever its sentinels say that the master is."""

import collections
import contextlib
import re
import threading
from typing import Any
from urllib.parse import SplitResult, parse_qsl, unquote, urlencode

import redis

from ._transport import CONNECT_SECONDS

SILENCE_SECONDS = 10
SENTINEL_SILENCE_SECONDS = 2
SENTINEL_PORT = 26379
ASK_SECONDS = 0.5


def new_connection(url: SplitResult, silence_seconds: float = SILENCE_SECONDS) -> Any:
    options: dict[str, Any] = {"protocol": 2, "socket_timeout": silence_seconds}
    if url.scheme.endswith("unix"):
        text = f"unix://{url.netloc}{url.path}?{url.query}"
    elif url.hostname and re.fullmatch(r"/?\d*", url.path):
        text = url.geturl()
        options["socket_connect_timeout"] = min(CONNECT_SECONDS, silence_seconds)
    else:
        raise ValueError("a Redis URL is redis://[user:password@]host[:port][/database number]")
    if url.scheme == "rediss":
        options["ssl_check_hostname"] = True
    try:
        return redis.ConnectionPool.from_url(text, **options).make_connection()
    except TypeError as error:
        raise ValueError(f"the Redis URL has an unknown query parameter: {error}") from None


def execute(connection: Any, *command: object) -> Any:
    connection.send_command(*command)
    return connection.read_response()


class Sentinels:
    """Knows where the master is. One that was replaced accepts writes for a while, so this keeps asking."""

    def __init__(self, url: SplitResult) -> None:
        login, at, hosts = url.netloc.rpartition("@")
        name, _, database = url.path[1:].partition("/")
        if not name or not re.fullmatch(r"\d*", database) or not all(hosts.split(",")):
            raise ValueError(
                "a Sentinel URL is redis+sentinel://host[:port],.../master name[/database number]"
            )
        scheme = url.scheme.removesuffix("+sentinel")
        query = dict(parse_qsl(url.query))
        own = {key: value for key, value in query.items() if key.startswith("ssl_")}
        own |= {key: value for key in ("username", "password") if (value := query.pop(f"sentinel_{key}", ""))}
        self.master_url = SplitResult(
            scheme, f"{login}{at}master.invalid", f"/{database}", urlencode(query), ""
        )
        self._name = unquote(name)
        self._links = collections.deque(
            self._new_link(SplitResult(scheme, host, "", urlencode(own), "")) for host in hosts.split(",")
        )
        self._lock = threading.Lock()  # for the links
        self._master: tuple[str, int] | None = None

    @staticmethod
    def _new_link(url: SplitResult) -> Any:
        try:
            port = url.port
        except ValueError:  # which quotes what may be part of a password
            raise ValueError("a sentinel's port is malformed; percent-encode a password") from None
        link = new_connection(url, SENTINEL_SILENCE_SECONDS)
        link.port = port or SENTINEL_PORT
        return link

    def aim(self, connection: Any) -> None:
        """Makes the connection's next command go to the master."""
        master = self._master or self._ask()
        if (connection.host, connection.port) != master:
            connection.disconnect()
            connection.host, connection.port = master

    def distrust(self) -> None:
        """Has another sentinel asked next, for the last answer led nowhere."""
        with self._lock:
            self._links.rotate(-1)

    def watch(self, closed: threading.Event) -> None:
        while not closed.wait(ASK_SECONDS):
            with contextlib.suppress(redis.RedisError):
                self._ask()
        with self._lock:
            for link in self._links:
                link.disconnect()

    def _ask(self) -> tuple[str, int]:
        errors = []
        with self._lock:
            for _ in range(len(self._links)):
                try:
                    if answer := execute(self._links[0], "SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._name):
                        self._master = (answer[0].decode(), int(answer[1]))
                        return self._master
                    raise redis.ResponseError("it watches no master of the name in the URL")
                except redis.RedisError as error:
                    errors.append(error)
                    self._links[0].disconnect()
                    self._links.rotate(-1)
        raise type(errors[-1])(f"no sentinel names the master: {errors[-1]}")
