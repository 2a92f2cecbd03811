"""The flow's end of the pipes: its open calls, and the messages that it has yet to send."""

import itertools
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from pyflow._base.protocol import MAX_LINE, Json, pack
from pyflow._sandbox.flow import points
from pyflow._sandbox.flow.causality import current
from pyflow._sandbox.flow.writes import digest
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
    cancelled: bool = False
    is_timer: bool = False


class Link:
    """Collects one step's messages, and routes each outcome to its call."""

    def __init__(self) -> None:
        self.calls: dict[int, Call] = {}
        self.limits: dict[str, Any] = {}
        self.roles: list[str] = []  # Those that the config has.
        self.spent = (0.0, 0, 0)
        self.deliveries = 0
        self.troubled = False  # Whether any call has failed, or any task was cancelled.
        self.discarded: set[str] = set()  # Worktrees, by id.
        self.once: dict[str, Any] = {}  # What `once.py` keeps for each name.
        self._numbers = itertools.count(1)
        self._requests: dict[int, bytes] = {}
        self._others: list[bytes] = []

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
        call = Call(next(self._numbers), on_outcome, check, past.point)
        after, joins = points.name(past.point)
        if joins:
            self.say(op="join", number=after, after=joins)
        may_write = request.get("access") == "write" or request.get("allow")
        line = pack(
            {
                "op": "call",
                "number": call.number,
                "kind": kind,
                "request": request,
                "checked": check is not None,
                "phase": current_phase.get(),
                "task": strand.name,
                "line": strand.line,
                "previous": strand.previous,
                "progress": strand.progress,
                "writes": digest(past.writes),
                "after": after,
                "latest": past.latest[1],
                "failures": sorted(past.failures) if may_write else (),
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
            call.cancelled = True
            self.say(op="cancel", number=call.number)
        return False

    def deliver(self, outcome: dict[str, Any]) -> None:
        self.deliveries += 1
        self.troubled |= outcome["status"] != "ok"
        self.spent = max(self.spent, tuple(outcome["spent"]), key=sum)
        self.calls.pop(outcome["number"]).on_outcome(outcome)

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
        return b"\n".join(lines) if len(lines) > 2 else b"\n"
