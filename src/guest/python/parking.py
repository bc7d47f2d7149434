"""Lets a call's result go ahead of the unmapping of its interpreter, which takes longer than a short program.

A parent hears of an exit only after that. So a child that has nothing left to do but exit with 0 parks: it
takes a name that says so, and stops. The zygote learns its CPU time and memory from the stop, and kills it. A
program that does the same by itself gains nothing over an exit.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

NAME = b"toolq-parked"
PR_SET_NAME = 15
SYS_CLOSE_RANGE = 436


class Parker:
    """The child's side. Takes functions that keep the GIL, so that no other thread runs Python meanwhile."""

    def __init__(self, api: Any) -> None:
        self.syscall, self.prctl, self.kill, self.getpid = (
            api[name] for name in ("syscall", "prctl", "kill", "getpid")
        )
        self.pid = 0  # of the process that may park, and not its forks

    def park(self) -> None:
        """Closes its files first, so that no lock outlasts the result. If this returns, the child exits."""
        if self.getpid() == self.pid and self.syscall(SYS_CLOSE_RANGE, 0, -1, 0) == 0:
            self.prctl(PR_SET_NAME, NAME, 0, 0, 0)
            self.kill(self.pid, _signal.SIGSTOP)


def read_line(path: str) -> bytes:
    try:
        fd = os.open(path, os.O_RDONLY)
    except OSError:
        return b""
    try:
        return os.read(fd, 32)[:-1]
    finally:
        os.close(fd)


def is_parked(stopped: int) -> bool:
    return read_line(f"/proc/{stopped}/comm") == NAME


def is_newest(child: int) -> bool:
    """Whether no process or thread has been started since. An id is not given again until it is reaped."""
    return read_line("/proc/sys/kernel/ns_last_pid") == b"%d" % child
