"""What a flow, or a program that runs one, can catch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, get_args

__all__ = [
    "AgentError",
    "BrakeError",
    "CommandError",
    "CommandResult",
    "ErrorKind",
    "FileError",
    "FileMissing",
    "FlowError",
    "Incomplete",
    "MergeConflict",
    "NotAllowed",
    "Rejected",
    "UsageError",
]

ErrorKind = Literal[
    "unavailable",
    "auth",
    "rate_limit",
    "quota",
    "timeout",
    "stalled",
    "crashed",
    "model_refused",
    "too_long",
    "tool_denied",
    "schema",
    "policy_denied",
    "policy_fault",
    "vendor",
    "cost",
    "skipped",
]


class FlowError(Exception):
    """The base of every pyflow error but `BrakeError`."""

    _calls: tuple[str, ...] = ()
    """The ids of the calls that this is the failure of."""
    _tell_the_run: ClassVar[Callable[[tuple[str, ...]], None] | None] = None
    """Set in a flow's process."""

    def dismiss(self) -> None:
        """The flow has got past this failure: the run can end `ok`, and a resume keeps it."""
        if self._calls and FlowError._tell_the_run:
            FlowError._tell_the_run(self._calls)

    def __reduce__(self) -> tuple[Any, ...]:
        # The default calls the class with `args`, which keyword-only fields do not survive.
        return type(self).__new__, (type(self),), {**vars(self), "args": self.args}


class UsageError(FlowError):
    """Bad usage, config, arguments or flow file. Nothing was spent."""


class AgentError(FlowError):
    """An agent call failed.

    `raw` is whatever text came back. `retry_after` is the seconds until a rate limit or a quota
    lifts, when the vendor said.
    """

    def __init__(
        self, message: str, *, kind: ErrorKind, raw: str = "", retry_after: float | None = None
    ) -> None:
        if kind not in get_args(ErrorKind):
            raise ValueError(f"kind={kind!r} is not one of {', '.join(get_args(ErrorKind))}")
        super().__init__(message)
        self.kind = kind
        self.raw = raw
        self.retry_after = retry_after


class BrakeError(BaseException):
    """A limit refused a call. Not an `Exception`, so that no fallback swallows it by accident."""

    def __init__(self, message: str, *, kind: str = "") -> None:
        super().__init__(message)
        self.kind = kind


class NotAllowed(FlowError):
    """The flow asked for something that it may not have. `grant` would allow it, if any would."""

    def __init__(self, *args: object, grant: str | None = None) -> None:
        super().__init__(*args)
        self.grant = grant


class FileError(FlowError, OSError):
    """A file could not be read or written as text."""


class FileMissing(FileError, FileNotFoundError):
    """Lets `except FileNotFoundError` work around `read_text`, as it does around `open`."""


@dataclass(frozen=True)
class CommandResult:
    """How a command ended, and what it printed."""

    exit_code: int
    stdout: str = ""
    stderr: str = ""


class CommandError(FlowError):
    """A command exited with a code other than zero."""

    def __init__(self, message: str, *, result: CommandResult) -> None:
        super().__init__(message)
        self.result = result


class MergeConflict(FlowError):
    """A worktree does not merge cleanly. The checkout is untouched; the work is on its branch."""

    def __init__(self, message: str, *, paths: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.paths = list(paths)


class Incomplete(FlowError):
    """For a flow to raise when it has done part of its job. The run fails, and keeps `result`."""

    def __init__(self, message: str, *, result: object = None) -> None:
        super().__init__(message)
        self.result = result


class Rejected(FlowError):
    """A person said no to a checkpoint or a question."""

    def __init__(self, message: str, *, comment: str = "") -> None:
        super().__init__(message)
        self.comment = comment
