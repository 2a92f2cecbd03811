"""What can happen in a run. A journal is a list of these events, one to a row.

An event's tag is its row's `type`, and its fields are the row's, in order. A field that has its
default is left out of the row, so a new optional field changes no old one.
"""

import time
from typing import Any, Literal, NotRequired, TypedDict

from msgspec import Struct, field

from pyflow._base.protocol import Access, Failure, Json, Program

Spent = tuple[float, int, int]
"""The run's dollars, tokens and agent calls so far."""
Outcome = Literal["ok", "failed", "cancelled"]
EndStatus = Literal["ok", "partial", "failed", "braked", "paused", "interrupted"]


def now() -> float:
    return time.time_ns() // 1000 / 1e6


class Event(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    at: float = field(default_factory=now)


class Header(Event, tag="run", frozen=True, kw_only=True):
    """The first row."""

    format: int
    run_id: str
    flow: str
    seed: str
    project: str | None = None
    dry_run: bool = False
    parent: str | None = None
    parent_call: str | None = None
    depth: int | None = None
    exported: bool = False
    redacted: bool = False


class AttemptBegan(Event, tag="attempt", frozen=True, kw_only=True):
    """A start or a resume, with the records that it sets aside."""

    revision: int
    fingerprint: str = ""
    path: str | None = None
    args: dict[str, Json]
    options: dict[str, Any]
    limits: dict[str, Any]
    pins: dict[str, Any]
    void: dict[str, str] = {}
    retired: list[str] = []
    program: Program | None = None


class CallEvent(Event, frozen=True, kw_only=True):
    """An event about the call with this execution id."""

    id: str


class Called(CallEvent, tag="call", frozen=True, kw_only=True):
    """A request goes live."""

    kind: str
    key: str
    access: Access
    label: str
    phase: str | None = None
    number: int
    task: str
    previous: str
    follows: tuple[str, ...] = ()
    replaces: str | None = None
    stands_for: str | None = None
    """The earlier call that `why` compares it with, if it does not replace that one."""
    why: str | None = None
    request: dict[str, Any]


class Reused(CallEvent, tag="reuse", frozen=True, kw_only=True):
    """An earlier result is delivered again."""

    label: str
    phase: str | None = None
    number: int
    task: str
    previous: str
    follows: tuple[str, ...] = ()


class Started(CallEvent, tag="start", frozen=True, kw_only=True):
    """The call's work begins. An agent call has passed admission."""

    vendor: str | None = None


class Question(TypedDict):
    """What a call puts to a person. `path` names a checkpoint's file."""

    question: str
    schema: dict[str, Any] | None
    path: str | None
    waits: bool
    refused: NotRequired[str]
    """Why the flow did not accept the last answer."""


class Noted(CallEvent, tag="note", frozen=True, kw_only=True):
    """News of a running call."""

    session: str | None = None
    doing: str | None = None
    denied: str | None = None
    cancels: tuple[str, ...] | None = None
    question: Question | None = None
    spend: tuple[float | None, int, int] | None = None


class Finished(CallEvent, tag="result", frozen=True, kw_only=True):
    """How a call ended. The order of these events is the order of delivery."""

    status: Outcome
    elapsed: float
    skipped: float | None = None
    spent: Spent
    error: Failure | None = None
    value: Json = None


class Logged(Event, tag="log", frozen=True, kw_only=True):
    """A line for a person."""

    text: str
    level: str
    phase: str | None = None


class FilesSeen(Event, tag="files", frozen=True, kw_only=True):
    """Digests of the files that the run had read, as they were when it stopped."""

    seen: dict[str, str]
    stopped: float | None = None


class Raised(Struct, frozen=True):
    type: str
    message: str
    traceback: str


class Braked(Struct, frozen=True, omit_defaults=True):
    kind: str
    message: str
    reason: str = ""
    """The message without its advice on how to go on."""


class AttemptEnded(Event, tag="end", frozen=True, kw_only=True):
    """`finished` says whether the flow itself came to an end, by returning or raising."""

    status: EndStatus
    result: Json = None
    error: Raised | None = None
    finished: bool
    brake: Braked | None = None
    seconds: float | None = None


AnyEvent = (
    Header
    | AttemptBegan
    | Called
    | Reused
    | Started
    | Noted
    | Finished
    | Logged
    | FilesSeen
    | AttemptEnded
)
