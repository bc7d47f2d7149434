"""Run tool calls in toolq's sandboxes, over HTTP, Redis or Kafka."""

from typing import TYPE_CHECKING

from ._client import AsyncClient, AsyncSession, Client, Session
from ._errors import CallFailed, NoResult, NoWorker, Refused, ToolqError, Unavailable
from ._result import Result
from ._stream import Event

__all__ = [
    "AsyncClient",
    "AsyncSession",
    "CallFailed",
    "Client",
    "Event",
    "NoResult",
    "NoWorker",
    "Refused",
    "Result",
    "Session",
    "ToolqError",
    "Unavailable",
]

if TYPE_CHECKING:
    from .parrot import ToolqExecutor as ToolqExecutor
else:

    def __getattr__(name: str) -> object:
        """ai-parrot takes seconds to import, so only those who ask for the executor get it."""
        if name != "ToolqExecutor":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from .parrot import ToolqExecutor

        return ToolqExecutor
