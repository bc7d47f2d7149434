"""Carries out a call's order, in a forked child or in an interpreter of the call's own.

An order is words that each end with NUL: those below, then an empty word, then the variables to set.

    program [DIRECTORY]         main.py and the figures are in DIRECTORY, or else the working directory
    tool IMPORT_PATH [METHOD]   the answer is written after the order, in the same file
"""

from __future__ import annotations

import os
import sys

from . import ending, figures, program, tool, workspace

try:
    import ctypes
except ImportError:
    ctypes = None  # type: ignore[assignment]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

GUEST_FD = 3


def read_order(fd: int) -> tuple[list[str], list[bytes]]:
    words, _, variables = os.read(fd, os.fstat(fd).st_size).partition(b"\0\0")
    return words.decode(errors="replace").split("\0"), variables.split(b"\0")[:-1]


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
        self.user_site = self.find_user_site()
        self.libc: Any = ctypes and ctypes.CDLL(None)
        self.ending: ending.Ending | None = None
        if self.libc:
            self.launcher = program.Launcher(ctypes, self.note_status)

    def end_quickly(self) -> None:
        ctypes.pythonapi.Py_IncRef.argtypes = (ctypes.py_object,)
        self.ending = ending.Ending(ctypes.pythonapi, self.preloaded)
        self.ending.register()

    def note_status(self, status: int) -> None:
        if self.ending:
            self.ending.status = status

    @staticmethod
    def find_user_site() -> bool:
        site = sys.modules.get("site")
        return bool(site and site.ENABLE_USER_SITE and os.access(site.USER_SITE, os.F_OK))

    def is_outdated(self) -> bool:
        """Whether a new interpreter would import something other than this one has, or would."""
        if self.preloaded and not self.preloaded.isdisjoint(map(module_name, os.listdir())):
            return True
        return self.find_user_site() != self.user_site

    def start_anew(self, words: list[str], environment: dict[bytes, bytes]) -> NoReturn:
        os.dup2(os.memfd_create("order", 0), GUEST_FD)
        os.pwrite(GUEST_FD, self.bundle + "\0".join([*words, "\0"]).encode(), 0)
        command = f"bundle=__import__('posix').read(3,{len(self.bundle)});exec(bundle.split(b'\\0')[0])"
        os.execve(sys.executable, [sys.executable, "-c", command], environment)

    def run_forked(self, order_fd: int, words: list[str], variables: list[bytes]) -> NoReturn:
        wanted = dict(variable.split(b"=", 1) for variable in variables)
        for name, value in wanted.items():
            if self.first_environment.get(name) != value:  # else keep what a preload made of it
                os.environb[name] = value
        if wanted.get(b"PYTHONUNBUFFERED"):
            unbuffer()
        if words[0] == "program":
            os.close(order_fd)
            if self.is_outdated():
                self.start_anew(words, {**self.first_environment, **wanted})
            self.run_program(*words[1:])

        # The keeper sees from the order's offset that the call has begun. A tool that could rewind it would
        # be started again, perhaps on a new server that loads what the tool has written.
        answer_fd = os.open(f"/proc/self/fd/{order_fd}", os.O_WRONLY | os.O_APPEND)
        os.close(order_fd)
        sys.modules.update(self.tool_modules)
        self.run_tool(answer_fd, words)

    def run_alone(self) -> NoReturn:
        words, _ = read_order(GUEST_FD)
        if words[0] == "program":
            os.close(GUEST_FD)
            self.run_program(*words[1:])
        self.run_tool(GUEST_FD, words)

    def settle_in(self, directory: str) -> None:
        if self.searches_script_directory:
            sys.path.insert(0, directory)
        if "multiprocessing.process" in self.preloaded:
            vars(sys.modules["multiprocessing.process"])["ORIGINAL_DIR"] = directory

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
