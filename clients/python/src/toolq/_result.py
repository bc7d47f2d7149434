"""A ToolResult."""

from dataclasses import dataclass
from typing import Any

from ._errors import CallFailed


@dataclass(frozen=True, slots=True)
class Result:
    """The answer to a call, whether it succeeded or not. `fields` is the whole ToolResult."""

    fields: dict[str, Any]

    @property
    def success(self) -> bool:
        return self.fields.get("success") is True

    @property
    def status(self) -> str:
        return str(self.fields["status"])

    @property
    def result(self) -> Any:
        """The tool's value, or on failure its output so far."""
        return self.fields.get("result")

    @property
    def error(self) -> str | None:
        return self.fields.get("error")

    @property
    def metadata(self) -> dict[str, Any]:
        return self.fields.get("metadata") or {}

    @property
    def error_kind(self) -> str | None:
        return self.metadata.get("error_kind")

    @property
    def retryable(self) -> bool:
        """Whether the infrastructure failed, and not the call."""
        return self.metadata.get("retryable") is True

    @property
    def stdout(self) -> str:
        return self._process.get("stdout") or ""

    @property
    def stderr(self) -> str:
        return self._process.get("stderr") or ""

    @property
    def exit_code(self) -> int | None:
        return self._process.get("exit_code")

    @property
    def _process(self) -> dict[str, Any]:
        value = self.result
        return value if isinstance(value, dict) else {}

    def check(self) -> "Result":
        """Returns itself, or raises CallFailed."""
        if not self.success:
            raise CallFailed(self)
        return self
