"""Recording what a vendor reports of one call: its spending, its session and its tool calls."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Literal, Protocol

from msgspec import convert
from msgspec.structs import asdict

from pyflow._base.protocol import Json
from pyflow._base.text import headline
from pyflow._journal.events import Tool
from pyflow._journal.record import Cost, Record
from pyflow._scheduler.admission import Ticket
from pyflow._scheduler.pool import PooledVendor
from pyflow._scheduler.pricing import cost_of
from pyflow._scheduler.scheduler import Scheduler
from pyflow._scheduler.transcript import Transcript
from pyflow._store.spend_log import SpendLog
from pyflow.vendors import (
    Activity,
    Denied,
    Event,
    Notice,
    QuotaWindow,
    Request,
    SessionOpened,
    Spend,
    ToolCall,
    Used,
)

_MOST_DENIALS = 100
_HOW_TO_ALLOW = '; give it access="write" to allow that, or for a command allow=, or web=True'
_MOST_ACTIVITIES = 2000

State = Literal["queued", "working", "timer", "prompt", "person"]
"""What a live call is at: waiting for admission, real work, a timer, or a question that is being
asked at the terminal or that only `pyflow answer` can settle."""


class Caller(Protocol):
    """What the scheduler needs of a live call."""

    record: Record
    ticket: Ticket | None

    def note(self, **news: Json) -> None: ...

    def say(self, text: str, level: str = ...) -> None: ...

    def hide(self, text: str) -> str: ...

    def set_state(self, state: State | None) -> None: ...

    def waiting(self, state: State) -> AbstractContextManager[None]: ...


class Account:
    """Journals one call's events. `on_session` is told of the conversation of each turn."""

    def __init__(
        self,
        call: Caller,
        pooled: PooledVendor,
        scheduler: Scheduler,
        spend_log: SpendLog,
        on_session: Callable[[str], None] | None,
    ) -> None:
        self.session: str | None = None
        self.on_used: Callable[[Used | ToolCall], None] | None = None
        self._call, self._pooled, self._scheduler = call, pooled, scheduler
        self._spend_log, self._on_session = spend_log, on_session
        self._accounted = self._unpriced = False
        self._root = Path()
        self._activities = self._largest_spend = 0
        # A vendor that re-attaches tells of the call from its start, and part is journaled.
        record, repeats = call.record, pooled.vendor.capabilities.reattaches
        self._paid = replace(record.cost) if repeats else None
        self._cached_tokens = (0, 0) if repeats else record.cached_tokens
        self._journaled_starts = [tool.started for tool in record.tools]

    def begin_turn(self, request: Request) -> None:
        self._accounted = self._unpriced = False
        self._root = request.root
        if request.session is not None:
            self._opened(request.session)

    def end_turn(self) -> None:
        if not self._accounted:
            self._spent(Spend())
        if self._unpriced:
            self._scheduler.cannot_price(self._pooled.name)

    def cut_off(self) -> None:
        """A turn that is stopped before it has told its cost was not free for that."""
        can = self._pooled.vendor.capabilities
        if not (self._accounted or can.simulated or can.reattaches):
            self._spent(Spend())

    def hear(self, event: Event) -> None:
        call, record = self._call, self._call.record
        if record.finished and not isinstance(event, Spend):
            return
        match event:
            case Spend():
                self._spent(event)
            case Activity(doing) if doing and (doing := headline(doing, 120)) != record.doing:
                self._activities += 1
                if self._activities <= _MOST_ACTIVITIES:
                    call.note(doing=doing if self._activities < _MOST_ACTIVITIES else "working")
            case ToolCall():
                self._called_tool(event)
                if self.on_used:
                    self.on_used(event)
            case SessionOpened(session):
                self._opened(session)
            case Denied(action) if len(record.denials) < _MOST_DENIALS:
                hint = "" if record.access == "write" or "--allow" in action else _HOW_TO_ALLOW
                call.note(denied=headline(call.hide(action), 500) + hint)
            case Used() if self.on_used:
                self.on_used(event)
            case Notice(text):
                call.say(text)
            case QuotaWindow(name):
                self._pooled.windows[name] = event

    @cached_property
    def _transcript(self) -> Transcript:
        return Transcript(ToolCall(**asdict(tool)) for tool in self._call.record.tools)

    def _called_tool(self, told: ToolCall) -> None:
        if told.started and told.started in self._journaled_starts:
            return
        hide = self._call.hide  # Before the cut, which could leave a part of a secret.
        paths = [hide(str(path).removeprefix(f"{self._root}/")) for path in told.paths]
        told = replace(told, title=hide(str(told.title)), paths=paths, output=hide(told.output))
        if kept := self._transcript.add(told):
            self._call.note(tool=convert(kept, Tool, from_attributes=True))

    def _opened(self, session: str) -> None:
        self.session = session
        if session != self._call.record.session:
            self._call.note(session=session)
        if self._on_session:
            self._on_session(session)

    def _spent(self, spend: Spend) -> None:
        self._accounted = True
        usd = cost_of(spend, self._pooled.price)
        cost = Cost(usd or 0.0, spend.input, spend.output, usd is None)
        if (paid := self._paid) is not None:
            again = Cost(
                min(paid.usd, cost.usd), min(paid.input, cost.input), min(paid.output, cost.output)
            )
            paid.add(again, -1)
            cost.add(again, -1)
        self._unpriced |= usd is None
        self._pooled.has_priced |= usd is not None
        # A turn that breaks off may lose its figures. That says little about the vendor.
        if cost.tokens and not self._pooled.has_priced:
            self._scheduler.cannot_price(self._pooled.name)
        details = self._details_of(spend)
        if cost.usd or cost.tokens or cost.unpriced:
            spent = None if usd is None else cost.usd, cost.input, cost.output
            self._call.note(spend=spent, **details)
            self._spend_log.add(self._pooled.name, 0, cost)
            self._scheduler.spent(cost)
        elif details:
            self._call.note(**details)

    def _details_of(self, spend: Spend) -> dict[str, Json]:
        """What is news in `spend` besides its cost."""
        details: dict[str, Json] = {}
        if spend.cache_read or spend.cache_write:
            read, written = self._cached_tokens
            self._cached_tokens = read + spend.cache_read, written + spend.cache_write
            details["cached_tokens"] = self._cached_tokens
        # An agent may give its chores to a small model. The call's is the one that did the most.
        if spend.model and (size := spend.input + spend.output) >= self._largest_spend:
            self._largest_spend = size
            if spend.model != self._call.record.model:
                details["model"] = spend.model
        return details
