"""Ends a forked interpreter without taking apart what it inherited, where nobody could tell the difference.

Finalizing writes to every object, and so copies every page of the server's: it costs more than a short
program does.
"""

from __future__ import annotations

import atexit
import gc
import sys
from io import IOBase

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

GENERATOR: Any = type(_ for _ in ())

# Their objects write when freed, and have no __del__. From 3.10, the collector at least knows of SQLite's.
DATABASES = frozenset(("_gdbm", "_dbm") if sys.version_info >= (3, 10) else ("_gdbm", "_dbm", "_sqlite3"))


def has_work_left(thing: Any) -> bool:
    if isinstance(thing, GENERATOR):
        return bool(thing.gi_frame)
    is_plain_file = isinstance(thing, IOBase) and type(thing).__module__ == "_io"
    return not (is_plain_file and thing.closed)


def needs_finalizing() -> bool:
    """Whether anything made since the fork would act on being freed. What was inherited is frozen."""
    things = gc.get_objects()
    connection = getattr(sys.modules.get("_sqlite3"), "Connection", ())
    kinds = {
        kind for kind in set(map(type, things)) if hasattr(kind, "__del__") or issubclass(kind, connection)
    }
    if kinds and any(has_work_left(thing) for thing in things if type(thing) in kinds):
        return True
    return not DATABASES.isdisjoint(sys.modules)


def flush_streams() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        if stream is not None:
            stream.flush()


class Ending:
    def __init__(self, api: Any, preloaded: set[str], park: Callable[[], None]) -> None:
        self.status: int | None = None  # stays None if only the interpreter knows it, as after sys.exit()
        self.flush_c_streams, self.exit, self.exit_at_once = api["fflush"], api["exit"], api["_exit"]
        self.usual_modules = len(sys.modules)
        self.keep_forever = api.Py_IncRef
        self.preloaded = preloaded
        self.park = park

    def register(self) -> None:
        """Comes before any other exit handler is registered, so that it runs after them all."""
        atexit.register(self.cut_short)

    def loaded_native_code(self) -> bool:
        """Looks only at what the call imported, for to touch the other modules would copy their pages."""
        count = len(sys.modules) - self.usual_modules - len(self.preloaded)
        newest = zip(range(count), reversed(sys.modules.values()))
        return any(str(getattr(module, "__file__", "")).endswith(".so") for _, module in newest)

    def rehearse(self) -> None:
        needs_finalizing()
        flush_streams()
        self.loaded_native_code()
        self.flush_c_streams(None)

    def cut_short(self) -> None:
        try:
            may_have_frozen = "gc" in sys.modules and "gc" not in self.preloaded
            if may_have_frozen or needs_finalizing():
                gc.unfreeze()
                return
            flush_streams()
            # C's exit handlers take milliseconds with numpy loaded: skip them unless there may be new ones.
            leave = self.exit if self.loaded_native_code() else self.exit_at_once
        except Exception:
            return  # the interpreter will meet the same trouble, and report it in its own way
        if self.status is not None:
            self.flush_c_streams(None)
            if self.status == 0 and leave is self.exit_at_once:
                self.park()
            leave(self.status)
        self.keep_forever([sys.modules.pop(name, None) for name in self.preloaded])
