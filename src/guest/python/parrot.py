"""Runs ai-parrot's tools and toolkits through its own worker's code, so that the results are the same."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

WORKER = "parrot.cli.tool_worker"
RESOLVER = "parrot.tools.resolver"
CALLS_NEED = (
    "parrot.tools.executors.runner",
    "parrot.tools.toolkit",
    "parrot.auth.approval_token",
    "parrot.auth.confirmation",
)
REPL_NEEDS = ("numexpr", "parrot.security.python_sanitizer", "parrot.tools.repl_worker.inprocess")
TOOL, TOOLKIT = "parrot.tools.abstract.AbstractTool", "parrot.tools.toolkit.AbstractToolkit"

# ai-parrot sends what its base class was given, which is not always what the tool's own class takes.
CALLERS_OWN = ("output_dir", "static_dir", "webhook_callback_url", "remote_timeout_seconds")
LABELS = ("name", "description")


def preload_more(preloaded: str) -> None:
    """Follows a module of `preload` with what ai-parrot would otherwise import during each call."""
    if TOOL.rpartition(".")[0] not in sys.modules:
        return
    import contextlib

    names = [WORKER, *CALLS_NEED]
    if "parrot.tools.pythonrepl" in sys.modules:
        names += REPL_NEEDS
    for name in names:
        with contextlib.suppress(ImportError):  # not every release has them all
            __import__(name)

    # To construct a tool that is not its own, it imports hundreds of modules for a catalogue.
    if preloaded == RESOLVER or preloaded.partition(".")[0] not in ("parrot", "parrot_tools"):
        with contextlib.suppress(ImportError):
            __import__(RESOLVER)
            sys.modules[RESOLVER].get_toolkit_resolver().entries()


def derives(thing: object, *ancestors: str) -> bool:
    bases = thing.__mro__ if isinstance(thing, type) else ()
    return any(f"{base.__module__}.{base.__name__}" in ancestors for base in bases)


def is_tool_class(thing: object) -> bool:
    return derives(thing, TOOL, TOOLKIT)


def constructor_arguments(cls: type, sent: dict[str, Any]) -> dict[str, Any]:
    if not derives(cls, TOOL):
        return sent
    import inspect

    # A class that does not take a label may be passing one of its own to the base class.
    unwanted = {*CALLERS_OWN, *(set(LABELS) - set(inspect.signature(cls).parameters))}
    unwanted.update(key for key in (*LABELS, "base_url") if sent.get(key) is None)
    return {key: value for key, value in sent.items() if key not in unwanted}


def current_loop() -> Any:
    """A module that the call imported may have kept this loop, expecting to be run in it."""
    import asyncio

    try:
        return asyncio.get_event_loop()
    except RuntimeError:
        return asyncio.new_event_loop()


def run(cls: type, import_path: str, method_name: str | None, envelope: dict[str, Any]) -> Any:
    """Returns the ToolResult, as JSON's types."""
    import asyncio
    import json

    # PythonREPLTool would start three more interpreters, to get what this process already is: one to discard.
    os.environ.setdefault("PYTHON_REPL_EXECUTION_MODE", "inprocess")
    request = {
        "tool_import_path": import_path,
        "tool_init_kwargs": constructor_arguments(cls, envelope.get("tool_init_kwargs") or {}),
        "method_name": method_name,
        "arguments": envelope.get("arguments") or {},
    }
    __import__(WORKER)
    with asyncio.Runner(loop_factory=current_loop) as runner:  # ai-parrot needs Python 3.11
        result = runner.run(sys.modules[WORKER]._run(json.dumps(request)))
    asyncio.set_event_loop(None)
    return result
