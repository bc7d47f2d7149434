"""Carries out a call's order (orders.py), in a forked child or in an interpreter of the call's own."""

from __future__ import annotations

import os
import sys

from . import ending, figures, orders, program, resident, tool, workspace

try:
    import ctypes
except ImportError:
    ctypes = None  # type: ignore[assignment]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

GUEST_FD = 3


def module_name(file_name: str) -> str | None:
    """What a file or directory could be imported as."""
    name, dot, _ = file_name.partition(".")
    return name if not dot or file_name.endswith((".py", ".pyc", ".so")) else None


def unbuffer() -> None:
    """Does what PYTHONUNBUFFERED does at start-up. It keeps the objects, to which a preload may refer."""
    stream: Any
    for stream in (sys.__stdout__, sys.__stderr__):
        if hasattr(stream.buffer, "raw"):
            encoding, errors = stream.encoding, stream.errors
            stream.__init__(stream.detach().detach(), encoding, errors, "\n", write_through=True)


class Runner:
    def __init__(self, bundle: bytes, searches_script_directory: bool) -> None:
        self.bundle = bundle
        self.searches_script_directory = searches_script_directory
        self.first_environment = dict(os.environb)
        self.preloaded: set[str] = set()  # the modules that a new interpreter would not have
        self.tool_modules: dict[str, Any] = {}  # imported ahead for tool.py, and hidden from programs
        self.user_site = program.has_user_site()
        self.libc: Any = ctypes and ctypes.CDLL(None)
        self.python_api: Any = ctypes and ctypes.pythonapi
        self.ending: ending.Ending | None = None
        if self.libc:
            self.launcher = program.Launcher(ctypes, self.note_status)

    def end_quickly(self, park: Callable[[], None]) -> None:
        self.python_api.Py_IncRef.argtypes = (ctypes.py_object,)
        self.ending = ending.Ending(self.python_api, self.preloaded, park)
        self.ending.register()

    def note_status(self, status: int | None) -> None:
        if self.ending:
            self.ending.status = status

    def is_outdated(self) -> bool:
        """Whether a new interpreter would import something other than this one has, or would."""
        if self.preloaded and not self.preloaded.isdisjoint(map(module_name, os.listdir())):
            return True
        return program.has_user_site() != self.user_site

    def start_anew(self, words: list[str], environment: dict[bytes, bytes]) -> NoReturn:
        os.dup2(os.memfd_create("order", 0), GUEST_FD)
        os.pwrite(GUEST_FD, self.bundle + "\0".join([*words, "\0"]).encode(), 0)
        command = f"bundle=__import__('posix').read(3,{len(self.bundle)});exec(bundle.split(b'\\0')[0])"
        os.execve(sys.executable, [sys.executable, "-c", command], environment)

    def run_forked(self, order_fd: int, words: list[str], wanted: dict[bytes, bytes]) -> NoReturn:
        for name, value in wanted.items():
            if self.first_environment.get(name) != value:  # else keep what a preload made of it
                os.environb[name] = value
        if wanted.get(b"PYTHONUNBUFFERED"):
            unbuffer()
        if words[0] != "tool":
            os.close(order_fd)
            if self.is_outdated():
                self.start_anew(words, {**self.first_environment, **wanted})
            self.run_code(*words)

        # The keeper sees from the order's offset that the call has begun. A tool that could rewind it would
        # be started again, perhaps on a new server that loads what the tool has written.
        answer_fd = os.open(f"/proc/self/fd/{order_fd}", os.O_WRONLY | os.O_APPEND)
        os.close(order_fd)
        sys.modules.update(self.tool_modules)
        if self.ending:
            self.ending.usual_modules += len(self.tool_modules)
        self.run_tool(answer_fd, words)

    def run_alone(self) -> NoReturn:
        words, _ = orders.read(GUEST_FD)
        if words[0] != "tool":
            os.close(GUEST_FD)
            self.run_code(*words)
        self.run_tool(GUEST_FD, words)

    def settle_in(self, directory: str) -> None:
        if self.searches_script_directory:
            sys.path.insert(0, directory)
        if "multiprocessing.process" in self.preloaded:
            vars(sys.modules["multiprocessing.process"])["ORIGINAL_DIR"] = directory

    def run_code(self, kind: str, *details: str) -> NoReturn:
        if kind == "program":
            self.run_program(*details)
        interpreter = resident.Resident(ctypes, self.first_environment, "replacement" in details)
        self.settle_in(os.getcwd())
        workspace.import_afresh(os.getcwd())
        interpreter.serve()

    def run_program(self, aside: str | None = None) -> NoReturn:
        directory = os.getcwd()
        script = f"{aside}/{program.SCRIPT}" if aside else program.SCRIPT
        if not self.libc:
            if aside:
                os.environ["PYTHONPATH"] = ":".join(filter(None, (directory, os.environ.get("PYTHONPATH"))))
                os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
            os.execv(sys.executable, [sys.executable, script])
        self.settle_in(directory)
        if aside:
            workspace.import_afresh(directory)
        figures.capture(figures.Album(aside or directory))
        self.launcher.launch(os.path.join(directory, script) if sys.version_info >= (3, 9) else script)

    def run_tool(self, order_fd: int, words: list[str]) -> NoReturn:
        tool.run(order_fd, *words[1:])
        self.note_status(0)
        sys.exit(0)
