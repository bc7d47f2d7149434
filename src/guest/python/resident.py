"""A session's lasting interpreter, which runs one call's code after another in the same `__main__`.

It starts with the steward's socket (steward.c) as standard input. For each call, that brings the socket of
the call's keeper, which brings the descriptors and the order, as for a zygote's child.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import os
import sys

from . import figures, orders, program

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType
    from typing import Any, NoReturn

SURVIVED = b"{}"  # the answer that tells src/sandbox/python.c that the variables are kept
REPLACED = b"toolq: this is a new interpreter; the variables of earlier calls were lost\n"


def without_own_frames(first: TracebackType | None) -> TracebackType | None:
    kept = []
    while first:
        if not first.tb_frame.f_code.co_filename.startswith("<toolq "):
            kept.append(first)
        first = first.tb_next
    for entry in reversed(kept):
        entry.tb_next, first = first, entry
    return first


def exit_code(request: SystemExit) -> int:
    if request.code is None or isinstance(request.code, int):
        return (request.code or 0) & 0xFF
    print(request.code, file=sys.stderr)
    return 1


class Streams:
    """The objects stay, for the code may have kept them. What they had buffered, or became, does not."""

    def __init__(self, ctypes: Any) -> None:
        self.libc = ctypes and ctypes.CDLL(None)
        self.streams: list[Any] = [sys.__stdin__, sys.__stdout__, sys.__stderr__]
        self.codecs = [(stream.encoding, stream.errors) for stream in self.streams]
        self.nothing = os.open(os.devnull, os.O_RDWR)
        if self.libc:
            self.c_input = ctypes.c_void_p.in_dll(self.libc, "stdin")

    def renew(self) -> None:
        unbuffered = bool(os.environ.get("PYTHONUNBUFFERED"))
        for fd, stream in enumerate(self.streams):
            buffering = 0 if fd and unbuffered else -1
            file = open(fd, "wb" if fd else "rb", buffering, closefd=False)  # noqa: SIM115
            stream.__init__(file, *self.codecs[fd], "\n", line_buffering=True, write_through=unbuffered)
        sys.stdin, sys.stdout, sys.stderr = self.streams
        if self.libc:
            self.libc["__fpurge"](self.c_input)
            self.libc.clearerr(self.c_input)

    def flush(self) -> None:
        for stream in (sys.stdout, sys.stderr, *self.streams[1:]):
            try:
                stream.flush()
            except Exception:
                continue  # the code closed it, or put something else there
        if self.libc:
            self.libc.fflush(None)

    def release(self) -> None:
        for fd in range(len(self.streams)):
            os.dup2(self.nothing, fd)


class Resident:
    def __init__(self, ctypes: Any, first_environment: dict[bytes, bytes], is_replacement: bool) -> None:
        """Must come before the workspace is on `sys.path`, where it could shadow these modules."""
        import _socket
        import linecache
        import traceback

        self.socket, self.linecache, self.traceback = _socket.socket, linecache, traceback
        self.steward = self.socket(fileno=os.dup(0))
        self.streams = Streams(ctypes)
        self.first_environment = first_environment
        self.notice = REPLACED if is_replacement else b""
        self.album = figures.Album("")
        self.sources: dict[str, Any] = {}  # as linecache has them
        self.pid = os.getpid()
        self.is_running = self.is_interrupted = False

    def interrupt(self, *_: object) -> None:
        self.is_interrupted = True
        if self.is_running:
            raise KeyboardInterrupt

    def leave_to_parent(self) -> None:
        """In a process that the code has forked."""
        self.steward.close()
        if _signal.getsignal(_signal.SIGTERM) == self.interrupt:
            _signal.signal(_signal.SIGTERM, _signal.SIG_DFL)

    def serve(self) -> NoReturn:
        program.renew_main()
        self.main = sys.modules["__main__"]
        figures.capture(self.album)
        os.register_at_fork(after_in_child=self.leave_to_parent)
        try:
            self.streams.release()
            while fds := orders.receive(self.steward):
                _signal.signal(_signal.SIGTERM, self.interrupt)
                self.is_interrupted = False
                self.steward.send(b"\0")
                keeper = self.socket(fileno=fds[0])
                keeper.setblocking(True)  # whatever default timeout the code has set
                fds = orders.receive(keeper)
                keeper.close()
                self.steward.send(bytes([self.take_call(*fds) if fds else 0]))
        except BaseException:
            self.traceback.print_exc()
        finally:
            os._exit(1)  # without waiting for the code's threads

    def take_call(self, *fds: int) -> int:
        *stdio, directory, order = fds
        os.set_inheritable(order, False)
        (_, self.album.directory), variables = orders.read(order)
        orders.move_in(stdio, directory)
        own = {name: value for name, value in variables.items() if self.first_environment.get(name) != value}
        earlier = {name: os.environb[name] for name in own if name in os.environb}
        os.environb.update(own)
        self.streams.renew()
        os.write(2, self.notice)
        self.notice = b""

        code = self.run(f"{self.album.directory}/{program.SCRIPT}")
        self.streams.flush()
        if os.getpid() != self.pid:
            os._exit(code)

        self.streams.release()
        for name in own:
            os.environb.pop(name, None)
        os.environb.update(earlier)
        os.write(order, SURVIVED)
        os.close(order)
        return code

    def load(self, script: str) -> Any:
        with open(script, "rb") as file:
            source = file.read()
        name = f"<call {len(self.sources) + 1}>"
        lines = [line.decode("utf-8-sig", "replace") + "\n" for line in source.splitlines()]
        self.sources[name] = (len(source), None, lines, name)
        self.linecache.cache.update(self.sources)
        return compile(source, name, "exec", dont_inherit=True)

    def run(self, script: str) -> int:
        try:
            try:
                notice_new_modules()
                code = self.load(script)
                self.is_running = True
                if self.is_interrupted:
                    raise KeyboardInterrupt
                exec(code, vars(self.main))
            finally:
                self.is_running = False
        except BaseException as error:
            try:
                return exit_code(error) if isinstance(error, SystemExit) else self.show(error)
            except BaseException:
                return 1  # the code has broken stderr, or its hook
        return 0

    def show(self, error: BaseException) -> int:
        frames = error.__traceback__ = without_own_frames(error.__traceback__)
        is_usual = sys.excepthook is sys.__excepthook__  # which looks for the source in files alone
        (self.traceback.print_exception if is_usual else sys.excepthook)(type(error), error, frames)
        return 128 + _signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1


def notice_new_modules() -> None:
    """Other calls may have written or installed some."""
    site = sys.modules.get("site")
    if site and program.has_user_site() and site.USER_SITE not in sys.path:
        site.addsitedir(site.USER_SITE)
    for finder in sys.meta_path:
        if hasattr(finder, "invalidate_caches"):
            finder.invalidate_caches()
