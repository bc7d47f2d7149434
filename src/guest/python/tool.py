"""Runs the function or class that `tool_import_path` names.

The envelope is on standard input. The answer is a JSON object with one member: `result`, `tool_result`,
`error` or `forbidden`. It goes to a file of its own, so nothing that the tool prints can be taken for it.
"""

from __future__ import annotations

import os
import sys

from . import parrot

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable
    from typing import Any, BinaryIO

MAX_TRACEBACK_CHARACTERS = 16000


class Forbidden(Exception):
    pass


class Misuse(Exception):
    """A mistake that a traceback would not help with."""


def check_public(name: str, field: str) -> None:
    if not name.isidentifier() or name.startswith("_"):
        raise Forbidden(f"`{field}` may hold only public names, and {name!r} is not one")


def is_defined_in(thing: object, module_name: str) -> bool:
    home = getattr(thing, "__module__", None)
    return isinstance(home, str) and f"{home}.".startswith(f"{module_name}.")


def resolve(import_path: str) -> Any:
    """The policy has allowed a name. What a module merely imported is not what that name was meant for."""
    module_name, _, qualname = import_path.partition(":")
    packages = module_name.split(".")
    if not qualname or not all(part.isidentifier() for part in packages):
        raise Misuse(f"`tool_import_path` must look like `package.module:name`, not {import_path!r}")
    if "__main__" in packages:
        raise Forbidden("`tool_import_path` may not import a `__main__`")
    first, *inner = qualname.split(".")
    for name in (first, *inner):
        check_public(name, "tool_import_path")

    __import__(module_name)
    module = sys.modules[module_name]
    thing = getattr(module, first)
    is_exported = first in getattr(module, "__all__", ()) and not isinstance(thing, type(sys))
    if not is_exported and not is_defined_in(thing, module_name):
        raise Forbidden(f"`{first}` is not defined in `{module_name}`, nor listed in its `__all__`")
    for name in inner:
        owner, thing = thing, getattr(thing, name) if isinstance(thing, type) else None
        if thing is None or not is_defined_in(thing, owner.__module__):
            raise Forbidden(f"`{qualname}` leads out of the classes that `{module_name}` defines")
    return thing


def find_method(owner: type, name: str) -> None:
    """Allows what a class has as a method, and not what it or its instances only refer to."""
    check_public(name, "method_name")
    member = next((vars(base)[name] for base in owner.__mro__ if name in vars(base)), None)
    if member is None:
        raise Misuse(f"`{owner.__name__}` has no method `{name}`")
    if not hasattr(type(member), "__get__") or not callable(getattr(owner, name)):
        raise Forbidden(f"`{name}` is not a method of `{owner.__name__}`")


def bind(thing: Any, method_name: str | None, init_kwargs: dict[str, Any]) -> Any:
    """Gives what to call with the arguments."""
    is_class = isinstance(thing, type)
    if method_name:
        find_method(thing if is_class else type(thing), method_name)
    instance = thing(**init_kwargs) if is_class else thing
    function = getattr(instance, method_name) if method_name else instance
    if not callable(function):
        raise Misuse(f"a `{type(instance).__name__}` cannot be called: give a `method_name`")
    return function


def settle(value: Any) -> Any:
    if not hasattr(type(value), "__await__"):
        return value
    import asyncio

    async def wait(awaitable: Awaitable[Any]) -> Any:
        return await awaitable

    return asyncio.run(wait(value))


def simplify(value: Any) -> Any:
    """Stands in for the common values that JSON lacks."""
    if isinstance(value, (set, frozenset)):
        return list(value)
    if hasattr(type(value), "__dataclass_fields__"):
        return sys.modules["dataclasses"].asdict(value)
    for converter in ("model_dump", "tolist", "isoformat"):
        if hasattr(type(value), converter):
            return getattr(value, converter)()
    raise Misuse(f"the tool returned a `{type(value).__name__}`, which JSON cannot hold")


def with_any_integer(convert: Callable[[], Any]) -> Any:
    """Lifts the limit on digits, which the tool itself still gets."""
    if not hasattr(sys, "set_int_max_str_digits"):
        return convert()
    limit = sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(0)
    try:
        return convert()
    finally:
        sys.set_int_max_str_digits(limit)


def describe(error: BaseException) -> str:
    import traceback

    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
    half = MAX_TRACEBACK_CHARACTERS // 2
    return text if len(text) <= 2 * half else f"{text[:half]}\n...\n{text[-half:]}"


def invoke(import_path: str, method_name: str | None, envelope: dict[str, Any]) -> dict[str, Any]:
    thing = resolve(import_path)
    if not parrot.is_tool_class(thing):
        function = bind(thing, method_name, envelope.get("tool_init_kwargs") or {})
        return {"result": settle(function(**envelope.get("arguments") or {}))}
    if method_name:
        check_public(method_name, "method_name")
        if hasattr(thing, method_name):  # some toolkits make their methods as they are constructed
            find_method(thing, method_name)
    return {"tool_result": parrot.run(thing, import_path, method_name, envelope)}


def answer(source: BinaryIO, import_path: str, method_name: str | None) -> str:
    import json

    try:
        envelope = with_any_integer(lambda: json.loads(source.read()))
        reply = invoke(import_path, method_name, envelope)
        return str(with_any_integer(lambda: json.dumps(reply, default=simplify)))
    except Forbidden as refusal:
        return json.dumps({"forbidden": str(refusal)})
    except Misuse as mistake:
        return json.dumps({"error": str(mistake)})
    except BaseException as error:
        return json.dumps({"error": describe(error)})


def run(answer_fd: int, import_path: str, method_name: str | None = None) -> None:
    pid = os.getpid()
    sys.argv[:] = [import_path]
    os.set_inheritable(answer_fd, False)
    text = answer(sys.stdin.buffer, import_path, method_name)
    if os.getpid() == pid:  # and not a fork of the tool's that has returned as well
        with open(answer_fd, "wb") as file:
            file.write(text.encode())
