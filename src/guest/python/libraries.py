"""What particular libraries need before the server forks, and in each child."""

from __future__ import annotations

import gc
import os
import sys


class Libraries:
    def __init__(self) -> None:
        self.had_loop = False

    def put_to_rest(self) -> str | None:
        """Undoes what they start at import and can do without. Returns what stands in the way of a fork."""
        if "numexpr" in sys.modules:
            sys.modules["numexpr"].set_num_threads(1)
        return None if self.close_loop() else "an event loop in use"

    def close_loop(self) -> bool:
        """navconfig, which ai-parrot imports, makes a loop and never runs it. Fails if others kept that."""
        config = vars(sys.modules.get("navconfig", sys)).get("config")
        if not getattr(config, "_loop", None):
            return True
        loop = sys.modules["weakref"].ref(vars(config).pop("_loop"))
        loop().close()
        sys.modules["asyncio"].set_event_loop(None)
        gc.collect()
        self.had_loop = True
        return loop() is None

    def renew(self) -> None:
        """Gives the child its own of what modules chose at import. `random` does that by itself."""
        if "numpy.random" in sys.modules:
            sys.modules["numpy.random"].seed()
        if "multiprocessing.process" in sys.modules:
            sys.modules["multiprocessing.process"].current_process().authkey = os.urandom(32)
        if "threading" in sys.modules:
            sys.modules["threading"].main_thread()._native_id = os.getpid()
        if self.had_loop:
            asyncio = sys.modules["asyncio"]
            asyncio.set_event_loop(asyncio.new_event_loop())
