"""Redis Streams. One thread sends requests, and another follows the client's own reply stream."""

import contextlib
import itertools
import os
import queue
import re
import threading
import time
from collections.abc import Callable
from typing import Any

import redis

from ._call import Call
from ._errors import NoWorker, Refused, Unavailable
from ._redis_connection import Sentinels, execute, new_connection
from ._transport import CONNECT_SECONDS, Settings, Transport, pauses

BLOCK_MS = 1000
MOST_AT_ONCE = 256
BATCH_BYTES = 1 << 20
TRIM_BYTES = 1 << 20

# Adds a batch of requests, and returns their ids. The receipt makes it safe to send a batch again when its
# answer is lost. It is written first, since Redis refuses a script for memory only at its first write.
SEND = """
local batch, reply_to = ARGV[1], ARGV[2]
local last, ids = (redis.call('GET', KEYS[2]) or '0 '):match('(%d+) (.*)')
if tonumber(last) >= tonumber(batch) then return ids end
redis.call('SET', KEYS[2], batch .. ' ', 'EX', 86400)
ids = {}
for i = 3, #ARGV, 2 do
  ids[#ids + 1] = redis.call('XADD', KEYS[1], '*', 'job_id', ARGV[i], 'reply_to', reply_to,
                             'envelope', ARGV[i + 1])
end
ids = table.concat(ids, ' ')
redis.call('SET', KEYS[2], batch .. ' ' .. ids, 'KEEPTTL')
return ids
"""

# While requests wait, any worker that is there holds some job. If none does, and no reply is unread, this
# deletes the given requests and returns 1. A caller who may not look takes it that there is a worker.
WITHDRAW = """
local groups = redis.pcall('XINFO', 'GROUPS', KEYS[1])
if groups.err and not groups.err:find('no such key') then return 0 end
for _, group in ipairs(groups) do
  for i = 1, #group, 2 do
    if group[i] == 'pending' and group[i + 1] > 0 then return 0 end
  end
end
if redis.call('XREAD', 'COUNT', 1, 'STREAMS', KEYS[2], ARGV[1]) then return 0 end
for i = 2, #ARGV do redis.call('XDEL', KEYS[1], ARGV[i]) end
return 1
"""


def will_pass(error: Exception) -> bool:
    if isinstance(error, redis.AuthenticationError):
        return False
    passing = redis.ConnectionError | redis.TimeoutError | redis.ReadOnlyError | redis.OutOfMemoryError
    return isinstance(error, passing) or bool(re.search(r"\b(OOM|READONLY|BUSY|UNBLOCKED)\b", str(error)))


class RedisTransport(Transport):
    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        settings.allow_only("requests", "replies")
        self._requests = settings.requests or "toolq:requests"
        self._replies = f"{settings.replies or 'toolq:replies'}:{os.urandom(16).hex()}"
        self._receipt = f"{self._replies}:receipt"
        self._sentinels = Sentinels(settings.url) if settings.url.scheme.endswith("+sentinel") else None
        url = self._sentinels.master_url if self._sentinels else settings.url
        self._writer = new_connection(url)
        self._reader = new_connection(url)
        self._unsent: queue.SimpleQueue[Call | None] = queue.SimpleQueue()
        self._sent = threading.Event()  # rouses a reader that had nothing to wait for
        self._last_id = b"0-0"
        self._untrimmed = 0  # bytes that have been read
        self._worker_seen = 0.0

    def _send(self, call: Call) -> None:
        if not self._threads:
            self._reading = self._start(self._read)
            self._start(self._write)
            if sentinels := self._sentinels:
                self._start(lambda: sentinels.watch(self.closed))
        self._unsent.put(call)

    def _wake(self) -> None:
        self._unsent.put(None)
        self._sent.set()

    def _persist(self, connection: Any, calls: Callable[[], list[Call]], command: Callable[[], Any]) -> Any:
        """Tries a command until it works, or returns None once none of the calls that need it is left."""
        since = None
        for pause in pauses():
            try:
                if self._sentinels:
                    self._sentinels.aim(connection)
                answer = command()
            except redis.RedisError as error:
                connection.disconnect()
                if self._sentinels:
                    self._sentinels.distrust()
                since = since or time.monotonic()
                if will_pass(error):
                    self._fail(self._out_of_patience(calls(), since), Unavailable, str(error))
                else:
                    self._fail(calls(), Refused, str(error))
                if all(call.done() for call in calls()) or self.closed.wait(pause):
                    return None
            else:
                self.reached = True
                return answer

    def _write(self) -> None:
        for number in itertools.count(1):
            batch = self._next_batch()
            if self.closed.is_set():
                break
            if batch:
                self._add(number, batch)
        self._clean_up()

    def _next_batch(self) -> list[Call]:
        batch, size = [], 0
        while call := self._unsent.get():
            if not call.done():
                batch.append(call)
                size += len(call.payload)
            if self._unsent.empty() or len(batch) == MOST_AT_ONCE or size >= BATCH_BYTES:
                break
        return batch

    def _add(self, number: int, batch: list[Call]) -> None:
        def add() -> None:
            wanted = [call for call in batch if not call.done()]
            requests = [part for call in wanted for part in (call.job_id, call.payload)]
            keys = (self._requests, self._receipt)
            ids = execute(self._writer, "EVAL", SEND, len(keys), *keys, number, self._replies, *requests)
            if len(ids := ids.split()) == len(wanted):  # else they are those of an earlier, longer try
                for call, entry_id in zip(wanted, ids, strict=True):
                    call.ticket = entry_id

        self._persist(self._writer, lambda: batch, add)
        if not self._sent.is_set():
            self._sent.set()

    def _clean_up(self) -> None:
        if self.reached:
            with contextlib.suppress(redis.RedisError):
                execute(self._writer, "XADD", self._replies, "*", "closed", "")  # ends the blocked read
            self._reading.join(CONNECT_SECONDS)
            with contextlib.suppress(redis.RedisError):
                execute(self._writer, "DEL", self._replies, self._receipt)
        self._writer.disconnect()

    def _read(self) -> None:
        self._sent.wait()
        while not self.closed.is_set():
            if not self._persist(self._reader, self._waiting, self._read_once):
                self._sent.clear()
                if not self._calls and not self.closed.is_set():
                    self._sent.wait()
        self._reader.disconnect()

    def _read_once(self) -> bool:
        """Returns whether anything came."""
        limits = ("COUNT", MOST_AT_ONCE, "BLOCK", BLOCK_MS)
        streams = execute(self._reader, "XREAD", *limits, "STREAMS", self._replies, self._last_id)
        for entry_id, pairs in streams[0][1] if streams else ():
            self._last_id = entry_id
            fields = dict(zip(pairs[::2], pairs[1::2], strict=True))
            if reply := fields.get(b"result") or fields.get(b"event"):
                self._untrimmed += len(reply)
                self._deliver(fields.get(b"job_id", b""), reply, is_event=b"result" not in fields)
        if self._untrimmed >= (TRIM_BYTES if streams else 1):
            ms, sequence = map(int, self._last_id.split(b"-"))
            execute(self._reader, "XTRIM", self._replies, "MINID", f"{ms}-{sequence + 1}")
            self._untrimmed = 0
        if streams:
            self._worker_seen = time.monotonic()
        elif self._calls:
            self._watch_workers()
        return bool(streams)

    def _watch_workers(self) -> None:
        stranded = [call for call in self._out_of_patience(self._waiting(), self._worker_seen) if call.ticket]
        keys, ids = (self._requests, self._replies), [call.ticket for call in stranded]
        if execute(self._reader, "EVAL", WITHDRAW, len(keys), *keys, self._last_id, *ids):
            reason = f"no worker took the call from `{self._requests}` in {self.patience:g} s"
            self._fail(stranded, NoWorker, f"{reason}, so it was withdrawn: is `toolq serve` running?")
        else:
            self._worker_seen = time.monotonic()
