"""Runs in a sandbox for `toolq aliases`, and prints the names of the ai-parrot tools that it finds there.

Standard input has the packages to search, one on each line.
"""

import importlib
import inspect
import json
import os
import pkgutil
import signal
import sys
from collections.abc import Callable, Iterator
from typing import Any

USUAL_PACKAGES = ("parrot.tools", "parrot_tools")
PATIENCE_SECONDS = 60  # for one import or constructor


class Failure(Exception):
    pass


def interrupt(*_: object) -> None:
    raise TimeoutError(f"not done after {PATIENCE_SECONDS} s")


def attempt(action: Callable[..., Any], *arguments: object) -> Any:
    signal.alarm(PATIENCE_SECONDS)
    try:
        return action(*arguments)
    except BaseException as error:
        raise Failure(ascii(f"{type(error).__name__}: {error}")[1:-1][:200]) from None
    finally:
        signal.alarm(0)


def walk(module: Any, notes: list[str]) -> Iterator[Any]:
    yield module
    for child in pkgutil.iter_modules(getattr(module, "__path__", ()), f"{module.__name__}."):
        if child.name.rpartition(".")[2] in ("__main__", "tests"):
            continue
        try:
            yield from walk(attempt(importlib.import_module, child.name), notes)
        except Failure as failure:
            notes.append(f"left out {child.name}: {failure}")


def name_of(cls: Any, is_toolkit: bool) -> str:
    """A constructor may choose the name. If it cannot be run without arguments, the class must have one."""
    try:
        thing = attempt(cls)
    except Failure as failure:
        if not is_toolkit and not cls.name:
            raise Failure(f"only an instance knows its name ({failure})") from None
        thing = cls
    name = (thing.tool_prefix or "") if is_toolkit else thing.name
    if not isinstance(name, str):
        raise Failure("only an instance knows its name")
    if is_toolkit and name and thing.prefix_separator != "_":
        raise Failure("its `prefix_separator` is not `_`")
    return name


def search(packages: list[str], notes: list[str]) -> dict[str, str]:
    tool = attempt(importlib.import_module, "parrot.tools.abstract").AbstractTool
    toolkit = attempt(importlib.import_module, "parrot.tools.toolkit").AbstractToolkit
    if not packages:
        installed = {module.name for module in pkgutil.iter_modules()}
        packages = [name for name in USUAL_PACKAGES if name.partition(".")[0] in installed]
    modules = [found for name in packages for found in walk(attempt(importlib.import_module, name), notes)]
    classes = {
        f"{cls.__module__}:{cls.__qualname__}": cls
        for module in modules
        for cls in list(vars(module).values())
        if isinstance(cls, type) and cls.__module__ == module.__name__ and not cls.__name__.startswith("_")
        if {tool, toolkit} & set(cls.__mro__[1:]) and not inspect.isabstract(cls)
    }
    aliases = {}
    for path, cls in sorted(classes.items()):
        try:
            aliases[path] = name_of(cls, toolkit in cls.__mro__)
        except Failure as failure:
            notes.append(f"left out {path}: {failure}")
    return aliases


def main() -> int:
    packages = sys.stdin.read().split()
    with open(os.dup(1), "w") as table, open(os.dup(2), "w") as remarks, open(os.devnull, "w") as nowhere:
        for fd in (1, 2):  # imports print
            os.dup2(nowhere.fileno(), fd)
        signal.signal(signal.SIGALRM, interrupt)
        notes: list[str] = []
        try:
            aliases = search(packages, notes)
        except Failure as failure:
            print(f"toolq: cannot search the image: {failure}", file=remarks)
            return 1
        remarks.writelines(f"toolq: {note}\n" for note in notes)
        print(json.dumps(aliases, indent=2), file=table)
    return 0


if __name__ == "__main__":
    os._exit(main())  # whatever threads the tools have started
