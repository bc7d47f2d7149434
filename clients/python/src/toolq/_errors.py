"""What can be raised in place of a result."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._result import Result


class ToolqError(Exception):
    """The base of this package's errors."""


class Unavailable(ToolqError):
    """The broker or the HTTP endpoint could not be reached, or was lost."""


class NoWorker(Unavailable):
    """The broker answers, but no worker serves the queue."""


class Refused(ToolqError):
    """The broker or the HTTP endpoint turned the caller or the request away. Trying again will not help."""


class NoResult(ToolqError, TimeoutError):
    """`wait_seconds` passed. The call may be running, or may yet run."""


class CallFailed(ToolqError):
    """From `Result.check`."""

    def __init__(self, result: "Result") -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return f"{self.result.error_kind or self.result.status}: {self.result.error}"
