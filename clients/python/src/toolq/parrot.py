"""An executor for ai-parrot. Importing this module lets an `execution_policy` name it, as `toolq`."""

import functools
import inspect
import json
from datetime import datetime, timedelta, timezone
from typing import Any

try:
    from parrot.tools.abstract import AbstractTool, ToolResult
    from parrot.tools.executors.abstract import AbstractToolExecutor, ToolExecutionEnvelope
    from parrot.tools.executors.policy import EXECUTOR_REGISTRY
    from pydantic_core import to_jsonable_python
except ImportError as error:
    raise ImportError(f"{error}: ToolqExecutor needs the extra `toolq[parrot]`", name=error.name) from error

from ._client import AsyncClient
from ._errors import Refused, ToolqError

__all__ = ["ToolqExecutor"]

GRACE_SECONDS = 30  # for a sandbox to start, and for the result to travel

EXECUTOR_REGISTRY.setdefault("toolq", f"{__name__}:ToolqExecutor")


def name_of_sender(envelope: ToolExecutionEnvelope) -> str | None:
    """The name of the tool that made this very envelope, and is awaiting its result.

    The envelope holds no name, and none follows from its class, so the tool is looked for among the callers.
    Anything less than a sure match gives None, which leaves the naming to the worker's `aliases`.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "execute":
            tool = frame.f_locals.get("self")
            if isinstance(tool, AbstractTool) and any(value is envelope for value in frame.f_locals.values()):
                return str(tool.name)
    return None


class ToolqExecutor(AbstractToolExecutor):  # type: ignore[misc]
    """Runs tools on toolq's workers. The arguments are AsyncClient's."""

    def __init__(self, url: str, **settings: Any) -> None:
        self._new_client = functools.partial(AsyncClient, url, **settings)
        self._client = self._new_client()

    async def execute(self, envelope: ToolExecutionEnvelope) -> ToolResult:
        # pydantic's own JSON would turn NaN into null, and refuse a lone surrogate.
        fields = json.loads(json.dumps(envelope.model_dump(), default=to_jsonable_python))
        if name := name_of_sender(envelope):
            fields["tool"] = name

        # An agent is waiting. A call gets its timeout to start in, and as much again to run.
        timeout = envelope.timeout_seconds
        start_by = datetime.now(timezone.utc) + timedelta(seconds=timeout)
        client = self._client.using(
            expires_at=None if envelope.webhook_callback_url else start_by,
            wait_seconds=2 * timeout + GRACE_SECONDS,
        )
        try:
            return ToolResult(**(await client.call(fields)).fields)
        except ToolqError as error:
            metadata = {"executor": "toolq", "retryable": not isinstance(error, Refused)}
            return ToolResult(success=False, status="error", result=None, error=str(error), metadata=metadata)

    async def close(self) -> None:
        """Tools keep their executor, so a later call connects again."""
        client, self._client = self._client, self._new_client()
        await client.close()
