"""Goes through the motions of a call, with a made-up one, and leaves the interpreter as it was.

Most of a short call's time is page faults: a forked child must copy each page that it writes to, if only to
count a reference, and map each page of code anew. A child that rehearses while it waits has had them. A
server that has rehearsed has filled the interpreter's caches, so its children write to fewer pages at all.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import io
import os
import struct
import sys

from . import call, figures, orders, tool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

ORDER = b"program\0\0NAME=value\0"
ENVELOPE = b'{"tool_import_path": "posixpath:basename", "arguments": {"p": "a/b"}, "timeout_seconds": 1.5}'

# What most programs have: the point is to reach the common parts of the parser, compiler and evaluator.
PROGRAM = b"""
def describe(name, count=2):
    return f"{name}: {count * 1.5}"

totals = {"a": [n + 1 for n in range(3)]}
for key in totals:
    if len(totals[key]) > 1:
        print(describe(key.upper()), 1, file=__sink__)
__sink__.flush()
"""


class Rehearsal:
    def __init__(self, runner: call.Runner) -> None:
        self.runner = runner
        self.opened: list[int] = []
        memory: Any = io.BytesIO()
        self.sink = io.TextIOWrapper(io.BufferedWriter(memory), "utf-8")

    def run(self, is_wanted: Callable[[], bool]) -> None:
        """Asks before each step whether to go on."""
        for step in (self.take_order, self.run_program, self.end, self.run_tool):
            if not is_wanted():
                return
            try:
                step()
            except Exception:
                return  # as when short of descriptors; calls do not depend on it
            finally:
                while self.opened:
                    os.close(self.opened.pop())

    def hold(self, fd: int) -> int:
        """Has it closed after the present step."""
        self.opened.append(fd)
        return fd

    def file_of(self, content: bytes) -> int:
        fd = self.hold(os.memfd_create("rehearsal"))
        os.write(fd, content)
        os.lseek(fd, 0, os.SEEK_SET)
        return fd

    def take_order(self) -> None:
        """The descriptors that it moves in are the ones that the process has."""
        fds = struct.pack("5i", 0, 1, 2, self.hold(os.open(".", os.O_PATH)), self.file_of(ORDER))
        near, far = _socket.socketpair()
        try:
            far.sendmsg([b"c"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, fds)])
            *stdio, directory, order = orders.receive(near)
        finally:
            near.close()
            far.close()
        orders.move_in(stdio, directory)
        orders.read(self.hold(order))
        _signal.raise_signal(_signal.SIGCONT)  # the keeper sends one
        orders.discard_signals()
        _signal.pthread_sigmask(_signal.SIG_BLOCK, ())
        self.runner.is_outdated()

    def run_program(self) -> None:
        script = os.path.join(os.getcwd(), f"/proc/self/fd/{self.file_of(PROGRAM)}")
        figures.ImportWatcher(figures.Album(script))
        self.runner.launcher.rehearse(script, __builtins__=globals()["__builtins__"], __sink__=self.sink)

    def end(self) -> None:
        if self.runner.ending:
            self.runner.ending.rehearse()

    def run_tool(self) -> None:
        sys.modules.update(self.runner.tool_modules)
        try:
            with open(self.file_of(ENVELOPE), "rb", closefd=False) as envelope:
                tool.answer(envelope, "posixpath:basename", None)
        finally:
            for name in self.runner.tool_modules:
                del sys.modules[name]
