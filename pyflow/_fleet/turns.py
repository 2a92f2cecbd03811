"""A turn on a worker, and the report that it keeps of all that its vendor says."""

from dataclasses import dataclass, field, replace

import anyio

from pyflow._scheduler.pricing import cost_of
from pyflow._scheduler.transcript import Transcript
from pyflow.errors import AgentError
from pyflow.vendors._base import (
    Activity,
    Denied,
    Event,
    Notice,
    QuotaWindow,
    SessionOpened,
    Spend,
    Text,
    ToolCall,
    Used,
)
from pyflow.vendors._settings import Price
from pyflow.vendors._temporal import wire
from pyflow.vendors._temporal.wire import Address, Envelope, Fault, Job, Report

# A report has to fit one of Temporal's payloads, with room for the answer and the patch.
UNFINISHED_CHARS = 200_000
_USED_CHARS = 300_000
_MOST_REMARKS = 100
_REMARK_CHARS = 1000
_HEARTBEAT_CHARS = 4000
_TOO_MANY = Used("other", detail="it used more than a worker can report")


@dataclass(eq=False)
class LiveTurn:
    job: Job
    address: Address
    price: Price | None
    """From the worker's own config."""
    report: Report = field(default_factory=lambda: Report(used=[]))
    stop: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    has_begun: bool = False
    """Whether the agent has been given the turn."""
    _used: set[Used] = field(default_factory=set)
    _used_chars: int = 0
    _transcript: Transcript = field(default_factory=Transcript)

    def progress(self) -> Envelope:
        report = self.report
        text = report.text[:_HEARTBEAT_CHARS]
        so_far = replace(report, text=text, ending=None, patch=None, used=None, tools=[])
        return wire.seal(so_far, "the agent's reports")

    def emit(self, event: Event) -> None:
        report = self.report
        match event:
            case Activity(doing) if doing:
                report.doing = doing[:_REMARK_CHARS]
            case Text(text) if len(report.text) < UNFINISHED_CHARS:
                report.text += text[:UNFINISHED_CHARS]
            case SessionOpened(session):
                report.session = str(self.address._replace(session=session))
            case Spend():
                usd = cost_of(event, self.price) if self.price else event.cost_usd
                report.spends.append(replace(event, cost_usd=usd))
            case Denied(action) if len(report.denials) < _MOST_REMARKS:
                report.denials.append(action[:_REMARK_CHARS])
            case Notice(text) if len(report.notices) < _MOST_REMARKS:
                report.notices.append(text[:_REMARK_CHARS])
            case QuotaWindow(name):
                report.windows[name] = event
            case Used():
                self._note_used(event)
            case ToolCall() if kept := self._transcript.add(event):
                report.tools.append(kept)

    def _note_used(self, used: Used) -> None:
        if used not in self._used:
            self._used_chars += len(repr(used))
        if self._used_chars > _USED_CHARS:
            used = _TOO_MANY  # To leave one out in silence would let a stale answer pass.
        if used not in self._used and self.report.used is not None:
            self._used.add(used)
            self.report.used.append(used)

    def fail(self, error: AgentError) -> None:
        report = self.report
        report.ending, report.text = "failed", error.raw or report.text
        report.fault = Fault(str(error), error.kind, error.retry_after)
