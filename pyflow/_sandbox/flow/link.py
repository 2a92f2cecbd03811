"""The flow's end of the pipes: its open calls, and the messages that it has yet to send."""

import itertools
import zlib
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from pyflow._base.protocol import MAX_LINE, Json, pack
from pyflow._sandbox.flow.causality import current, points
from pyflow._sandbox.flow.causality.writes import digest
from pyflow.errors import FlowError

_LONGEST_LOG = 20_000

current_phase: ContextVar[str | None] = ContextVar("phase", default=None)


@dataclass(slots=True)
class Call:
    """A request that has no outcome yet."""

    number: int
    on_outcome: Callable[[dict[str, Any]], None]
    check: Callable[[Json], object] | None
    point: points.Point
    options: dict[str, Any] | None
    """For an agent call whose prompt and label are sure to be taken: the rest of its request."""
    cancelled: bool = False
    is_timer: bool = False


class Link:
    """Collects one step's messages, and routes each outcome to its call."""

    def __init__(self) -> None:
        self.calls: dict[int, Call] = {}
        self.limits: dict[str, Any] = {}
        self.roles: list[str] = []  # Those that the config has.
        self.checkout: dict[str, Any] = {}
        self.spent = (0.0, 0, 0)
        self.deliveries = 0
        self.troubled = False  # Whether any call has failed, or any task was cancelled.
        self.discarded: set[str] = set()  # Worktrees, by id.
        self.once: dict[str, Any] = {}  # What `once.py` keeps for each name.
        self.expected: list[int] = []
        """The checksum of each request that the flow made last time, by its number."""
        self._taken: dict[str, Any] | None = None
        """The options of the latest agent call that the host has answered."""
        self._is_unforeseen = False
        self._numbers = itertools.count(1)
        self._requests: dict[int, bytes] = {}
        self._others: list[bytes] = []
        FlowError._tell_the_run = lambda calls: self.say(op="dismiss", calls=calls)

    def submit(
        self,
        kind: str,
        request: dict[str, Any],
        on_outcome: Callable[[dict[str, Any]], None],
        check: Callable[[Json], object] | None = None,
    ) -> Call:
        """Ask the host for something. `check` raises for a value that the flow would not accept."""
        if request.get("tree") in self.discarded:
            raise FlowError("this worktree has been discarded, so no call can be made in it")
        strand = current()
        past = strand.past
        call = Call(next(self._numbers), on_outcome, check, past.point, _options_in(kind, request))
        after, joins = points.name(past.point)
        if joins:
            self.say(op="join", number=after, after=joins)
        line = pack(
            {
                "op": "call",
                "number": call.number,
                "kind": kind,
                "request": request,
                "checked": check is not None,
                "phase": current_phase.get(),
                "task": strand.name,
                "place": " > ".join(strand.place()),
                "line": strand.line,
                "previous": strand.previous,
                "progress": strand.progress,
                "writes": digest(past.writes),
                "after": after,
                "latest": past.latest[1],
            }
        )
        if len(line) > MAX_LINE:
            raise ValueError(f"this request is over the limit of {MAX_LINE >> 20} MiB")
        self._requests[call.number] = line
        self.calls[call.number] = call
        return call

    def cancel(self, call: Call) -> bool:
        """Call it off. True if the host never heard of it; otherwise an outcome will still come."""
        if self._requests.pop(call.number, None):
            del self.calls[call.number]
            return True
        if call.number in self.calls and not call.cancelled:
            call.cancelled = self._is_unforeseen = True
            self.say(op="cancel", number=call.number)
        return False

    def deliver(self, outcome: dict[str, Any]) -> None:
        self.deliveries += 1
        self.troubled |= outcome["status"] != "ok"
        self.spent = max(self.spent, tuple(outcome["spent"]), key=sum)
        call = self.calls.pop(outcome["number"])
        if call.options is not None and "id" in outcome:
            self._taken = call.options
        call.on_outcome(outcome)

    def has_done_as_foreseen(self, *, recorded: bool) -> bool:
        """Whether nothing in this step could make the host choose another outcome for the next.

        Among recorded outcomes, each request has to be as it was last time. Among live ones, it has
        to be one that the host is sure to take, since it answers any other at once.
        """
        if self._is_unforeseen:
            return False
        if recorded:
            made = self._requests.items()
            return all(self.expected[n : n + 1] == [zlib.crc32(line)] for n, line in made)
        options = (self.calls[number].options for number in self._requests)
        return all(each is not None and each == self._taken for each in options)

    def log(self, text: str, level: str = "info") -> None:
        if len(text) > _LONGEST_LOG:
            text = f"{text[:_LONGEST_LOG]}… ({len(text):,} characters)"
        self.say(op="log", text=text, level=level, phase=current_phase.get())

    def say(self, **message: Json) -> None:
        self._others.append(pack(message))

    def withhold_requests(self) -> None:
        """Forget this step's requests, so that a step known to be wrong costs nothing."""
        for number in self._requests:
            del self.calls[number]
        self._requests.clear()

    def drain(self) -> bytes:
        """The step's messages, and the empty line that ends them."""
        lines = [*self._requests.values(), *self._others, b"", b""]
        self._requests.clear()
        self._others.clear()
        self._is_unforeseen = False
        return b"\n".join(lines) if len(lines) > 2 else b"\n"


def _options_in(kind: str, request: dict[str, Any]) -> dict[str, Any] | None:
    if kind != "agent":
        return None
    texts = request["prompt"], request.get("label") or "-"
    is_plain = all(isinstance(text, str) and text and text.isascii() for text in texts)
    return {**request, "prompt": None, "label": type(request.get("label"))} if is_plain else None
