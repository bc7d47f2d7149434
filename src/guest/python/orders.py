"""How the guest hands a call to an interpreter.

An order is a file of words that each end with NUL: those below, an empty word, and the variables to set.

    program [DIRECTORY]         main.py and the figures are in DIRECTORY, or else the working directory
    tool IMPORT_PATH [METHOD]   the answer is written after the order, in the same file
    resident first|replacement  stay, and run the programs of calls with `persist`

For a forked child, `park` may come before them: see parking.py.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from _socket import socket

CONTROL_BYTES = 64  # room for the five descriptors of a call


def read(fd: int) -> tuple[list[str], dict[bytes, bytes]]:
    words, _, rest = os.read(fd, os.fstat(fd).st_size).partition(b"\0\0")
    variables = dict(variable.split(b"=", 1) for variable in rest.split(b"\0")[:-1])
    return words.decode(errors="replace").split("\0"), variables


def receive(channel: socket) -> list[int]:
    """The descriptors that come with the next message."""
    _, extras, _, _ = channel.recvmsg(1, CONTROL_BYTES)
    return memoryview(extras[0][2]).cast("i").tolist() if extras else []


def discard_signals() -> None:
    """Those that came, blocked, before the call did."""
    while pending := _signal.sigpending():
        _signal.sigwait(pending)


def move_in(stdio: list[int], directory: int) -> None:
    for target, fd in enumerate(stdio):
        os.dup2(fd, target)
        os.close(fd)
    os.fchdir(directory)
    os.close(directory)
