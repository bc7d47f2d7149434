"""The fork server: imports once, and then only forks.

    server ──► zygote, one for each slot ──► child, one for each call

Each has a socket on descriptor 3: the server's leads to the guest (server.c), and a zygote's to its slot's
keeper (zygote.c). A zygote forks its child ahead of the call, and reaps all that the call starts. The child
takes the call from the zygote's socket, so the other two never hold anything of one.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import gc
import os
import resource
import struct
import sys

from . import call, libraries, orders, parking, parrot, rehearsal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER = 1, 4, 36
WAIT_ALL = 0x40000000
PEEK = _socket.MSG_PEEK | _socket.MSG_DONTWAIT
MAX_VERDICT_BYTES = 1800
REHEARSALS = 10  # enough for the interpreter to specialize the code

# Real-time signals are left to kill, which the guest recovers from. Blocked, they would pile up.
BLOCKED = range(1, 32)

REPORT = struct.Struct("6q")  # struct zygote_report in zygote.h
FORKED, REAPED, REAPED_LAST, KILLED_LAST = 1, 2, 3, 4
FORK_NEXT = b"n"

# What the server tells the guest, as the first byte of a message
READY, UNFORKABLE, FAILED = b"R", b"U", b"F"


def give_up(channel: _socket.socket, verdict: bytes, reason: str) -> NoReturn:
    channel.send(verdict + reason.encode(errors="replace")[:MAX_VERDICT_BYTES])
    os._exit(0)


def list_shared_state() -> dict[str, set[str]]:
    """What a fork would lose, or would share with other calls."""
    tasks = {}
    for task in os.listdir("/proc/self/task"):
        with open(f"/proc/self/task/{task}/comm", "rb") as name:
            tasks[task] = name.read()
    with open("/proc/self/maps", "rb") as maps:
        shared = {line.split()[0].decode() for line in maps if line.split()[1].startswith(b"rw-s")}
    return {
        # jemalloc, as in pyarrow, does without its thread after a fork.
        "a thread running": {task for task, name in tasks.items() if not name.startswith(b"jemalloc")},
        "memory shared": shared,
        "a process running": {"some"} if has_children() else set(),
    }


def list_descriptors() -> set[tuple[int, int, int]]:
    found = set()
    for fd in range(1024):
        try:
            status = os.fstat(fd)
        except OSError:
            continue
        found.add((fd, status.st_dev, status.st_ino))
    return found


def fork_inherits(descriptors: set[tuple[int, int, int]]) -> bool:
    """Makes a trial fork. Libraries that are ready for one, such as libuv, renew their descriptors in it."""
    child = os.fork() or os._exit(bool(descriptors & list_descriptors()))
    return os.waitpid(child, 0)[1] != 0


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT | WAIT_ALL)
    except ChildProcessError:
        return False
    return True


def wait_for_any(options: int) -> tuple[int, int, Any]:
    """os.wait4() imports `resource`, which must neither stay, nor be looked for where a call has written."""
    if "resource" in sys.modules:
        return os.wait4(-1, WAIT_ALL | options)
    sys.modules["resource"] = resource
    ended = os.wait4(-1, WAIT_ALL | options)
    del sys.modules["resource"]
    return ended


def import_all(channel: _socket.socket, preload: list[str], loaded: libraries.Libraries) -> None:
    before, usual_descriptors = list_shared_state(), list_descriptors()
    for name in preload:
        try:
            __import__(name)
            parrot.preload_more(name)
        except BaseException as error:
            give_up(channel, FAILED, f"cannot import `{name}` of `preload`: {type(error).__name__}\n{error}")
    if obstacle := loaded.put_to_rest():
        give_up(channel, UNFORKABLE, f"`preload` leaves {obstacle}")
    gc.collect()
    if fork_inherits(list_descriptors() - usual_descriptors):
        give_up(channel, UNFORKABLE, "`preload` leaves a file or socket open")

    # OpenBLAS and its like have stopped their threads at that first fork.
    for what, now in list_shared_state().items():
        if now - before[what]:
            give_up(channel, UNFORKABLE, f"`preload` leaves {what}")


class Zygote:
    def __init__(
        self,
        runner: call.Runner,
        channel: _socket.socket,
        in_container: bool,
        mask: Any,
        loaded: libraries.Libraries,
        parker: parking.Parker,
    ) -> None:
        self.runner = runner
        self.libraries = loaded
        self.channel = channel
        self.in_container = in_container
        self.usual_mask = mask
        self.prctl, self.recv = runner.libc.prctl, runner.libc.recv
        self.parker = parker
        self.rehearsal = rehearsal.Rehearsal(runner)

    def serve(self) -> None:
        """Returns only in a child."""
        os.setsid()
        self.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        pid = os.getpid()
        while child := os.fork():
            self.channel.send(REPORT.pack(FORKED, child, pid, 0, 0, 0))
            self.reap(child)
            while (message := self.channel.recv(1)) != FORK_NEXT:  # skips what a dead child left unread
                if not message:
                    os._exit(0)

    def report_end(self, kind: int, pid: int, status: int, usage: Any) -> None:
        cpu_us = round((usage[0] + usage[1]) * 1e6)
        self.channel.send(REPORT.pack(kind, pid, 0, status, cpu_us, usage[2] * 1024))

    def reap(self, child: int) -> None:
        kind, parked, at_first = REAPED, 0, os.WNOHANG
        while kind == REAPED:
            pid, status, usage = wait_for_any(os.WUNTRACED | at_first)
            at_first = 0
            if not pid:  # rehearses, for the fork has made its own pages fault too
                parking.is_parked(child)
                parking.is_newest(child)
            elif not os.WIFSTOPPED(status):
                kind = REAPED if has_children() else REAPED_LAST
                if pid == parked:
                    parked, usage = 0, (0, 0, 0)  # it has been counted, and the keeper has its status
                self.report_end(kind, pid, status, usage)
            elif pid == child and parking.is_parked(pid):
                os.kill(pid, _signal.SIGKILL)  # first, for then it can start nothing
                self.report_end(KILLED_LAST if parking.is_newest(pid) else REAPED, pid, 0, usage)
                parked = pid

    def is_idle(self) -> bool:
        return bool(self.recv(call.GUEST_FD, None, 0, PEEK) < 0)

    def await_call(self) -> tuple[int, list[str], dict[bytes, bytes]]:
        """In the child: becomes the call's main process, and gives its order."""
        os.setsid()
        self.libraries.renew()
        self.rehearsal.run(self.is_idle)

        fds = orders.receive(self.channel)
        if not fds:
            os._exit(0)
        *stdio, directory, order = fds
        words, variables = orders.read(order)  # from here on, the keeper takes the call as begun
        if words[0] == "park":
            self.parker.pid = os.getpid()
            del words[0]
        self.channel.close()
        orders.move_in(stdio, directory)
        self.drop_protection()
        return order, words, variables

    def drop_protection(self) -> None:
        self.prctl(PR_SET_DUMPABLE, 1, 0, 0, 0)
        if self.in_container:
            try:
                score = os.open("/proc/self/oom_score_adj", os.O_WRONLY)
                os.write(score, b"1000")
                os.close(score)
            except OSError:
                pass  # not every kernel has it
        orders.discard_signals()
        _signal.pthread_sigmask(_signal.SIG_SETMASK, self.usual_mask)


def protect(runner: call.Runner, channel: _socket.socket) -> None:
    if not runner.libc or runner.libc.prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) != 0:
        give_up(channel, UNFORKABLE, "the image's Python has no working `ctypes`")
    if not all(map(os.path.isabs, (os.environ.get("PYTHONPATH") or "/").split(":"))):
        give_up(channel, UNFORKABLE, "PYTHONPATH has a relative entry")
    runner.libc.prctl(PR_SET_PDEATHSIG, _signal.SIGKILL, 0, 0, 0)


def prepare(
    runner: call.Runner, channel: _socket.socket, preload: list[str], loaded: libraries.Libraries
) -> None:
    usual = set(sys.modules)
    if preload:
        sys.argv[:] = [""]
        import_all(channel, preload, loaded)
    runner.preloaded.update(set(sys.modules) - usual)
    __import__("json")
    for name in set(sys.modules) - usual - runner.preloaded:
        runner.tool_modules[name] = sys.modules.pop(name)

    # A call may make a directory that was missing.
    for path in [path for path, finder in sys.path_importer_cache.items() if finder is None]:
        del sys.path_importer_cache[path]
    sys.stdout.flush()
    sys.stderr.flush()
    runner.libc.fflush(None)
    gc.collect()


def serve(runner: call.Runner, in_container: bool, preload: list[str]) -> NoReturn:
    channel = _socket.socket(fileno=call.GUEST_FD)
    channel.setblocking(True)
    loaded = libraries.Libraries()
    protect(runner, channel)
    parker = parking.Parker(runner.python_api)
    runner.end_quickly(parker.park)
    prepare(runner, channel, preload, loaded)
    usual_mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, BLOCKED)
    zygote = Zygote(runner, channel, in_container, usual_mask, loaded, parker)
    on_child = _signal.signal(_signal.SIGCHLD, _signal.SIG_IGN)  # zygotes need no reaping
    gc.freeze()
    for _ in range(REHEARSALS):
        zygote.rehearsal.run(lambda: True)
    gc.freeze()
    try:
        channel.send(READY)
        fork_zygotes(channel)
        _signal.signal(_signal.SIGCHLD, on_child or _signal.SIG_DFL)
        zygote.serve()
        order = zygote.await_call()
    except BaseException:
        os._exit(1)  # exit handlers are for calls to run
    runner.run_forked(*order)


def fork_zygotes(channel: _socket.socket) -> None:
    """Returns only in a zygote, whose socket has then taken the place of the server's."""
    while fds := orders.receive(channel):
        try:
            is_zygote = os.fork() == 0
        except OSError:
            is_zygote = False  # the keeper sees its socket close
        if is_zygote:
            os.dup2(fds[0], call.GUEST_FD)
        os.close(fds[0])
        if is_zygote:
            return
    os._exit(0)
