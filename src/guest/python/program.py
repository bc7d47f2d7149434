"""Runs main.py as `python main.py` would.

The interpreter's own PyRun_SimpleFile does the work, so that encodings, syntax errors, tracebacks and
SystemExit need no imitation. It has to be called with no Python frame beneath it, or the program would find
one in its stack, its warnings and its recursion limit. The one place where an interpreter calls out with an
empty stack, and is still whole, is `sys.excepthook`: so that is set to the C function, and an exception
unwinds all of toolq's frames.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, NoReturn

SCRIPT = "main.py"
BoundMethod: Any = type((lambda: None).__get__(0))  # a partial() that needs no import, and has no frame


class Unwind(BaseException):
    pass


def has_user_site() -> bool:
    site = sys.modules.get("site")
    return bool(site and site.ENABLE_USER_SITE and os.access(site.USER_SITE, os.F_OK))


def renew_main() -> None:
    main = type(sys)("__main__")
    vars(main).update(item for item in vars(sys.modules["__main__"]).items() if item[0].startswith("__"))
    main.__doc__ = None
    sys.modules["__main__"] = main
    sys.argv[:] = [SCRIPT]
    if sys.version_info >= (3, 10):
        sys.orig_argv[1:] = [SCRIPT]


class Launcher:
    """All that can be made ready before the call is known."""

    def __init__(self, ctypes: Any, on_status: Callable[[int | None], None]) -> None:
        self.on_status = on_status
        self.usual_hook = sys.excepthook
        self.open_file = ctypes.CDLL(None).fopen
        self.open_file.restype = ctypes.c_void_p
        self.run_file = ctypes.pythonapi["PyRun_SimpleFileExFlags"]
        self.run_file.errcheck = self.conclude

        # The hook's own three arguments go through from_param(), and the C function ignores them.
        self.run_file.argtypes = (ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int, ctypes.c_void_p) + (
            self,
        ) * 3
        if (3, 9) <= sys.version_info < (3, 12):
            ctypes.pythonapi.Py_LeaveRecursiveCall()  # these count the hook's call against the limit

    def from_param(self, _: object) -> None:
        """Removes the traces of the unwinding, just before the program starts."""
        sys.excepthook = self.usual_hook
        for name in ("last_type", "last_value", "last_traceback", "last_exc"):
            vars(sys).pop(name, None)

    def conclude(self, failed: int, *_: object) -> None:
        """To return is to exit with 1, or by SIGINT after a KeyboardInterrupt."""
        if not failed:
            self.on_status(0)
            raise SystemExit(0)
        if not isinstance(vars(sys).get("last_value"), KeyboardInterrupt):
            self.on_status(1)

    def launch(self, script: str) -> NoReturn:
        path = os.fsencode(script)
        file = self.open_file(path, b"rbe")
        if not file:
            sys.exit(f"{sys.executable}: can't open file {SCRIPT!r}")

        renew_main()
        self.hook = self.run_file  # kept here, for the interpreter only borrows it
        for argument in (file, path, 1, 0):
            self.hook = BoundMethod(self.hook, argument)
        self.usual_hook, sys.excepthook = sys.excepthook, self.hook
        raise Unwind

    def rehearse(self, script: str, **dunders: object) -> None:
        """Runs a script that cannot fail, with `dunders` among its globals, and undoes the launch."""
        main, argv, orig_argv = sys.modules["__main__"], sys.argv[:], getattr(sys, "orig_argv", [])[:]
        sys.modules["__main__"] = type(sys)("__main__")
        vars(sys.modules["__main__"]).update(dunders)
        try:
            try:
                self.launch(script)
            except Unwind:
                self.hook(None, None, None)
        except SystemExit:
            pass
        finally:
            vars(sys.modules["__main__"]).clear()
            sys.modules["__main__"], sys.argv[:], getattr(sys, "orig_argv", [])[:] = main, argv, orig_argv
            self.on_status(None)
