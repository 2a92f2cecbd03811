"""One call's turns at its vendor: watched for silence and for time, and accounted for."""

import math
from dataclasses import replace

import anyio

from pyflow._base.clock import Alarm
from pyflow._base.protocol import MAX_TEXT, check_size
from pyflow._base.text import headline
from pyflow._engine.context import Job
from pyflow._journal.fold import Cost
from pyflow._scheduler.pool import PooledVendor
from pyflow._scheduler.pricing import cost_of
from pyflow.errors import AgentError, BrakeError
from pyflow.vendors import (
    Activity,
    Denied,
    Event,
    Notice,
    QuotaWindow,
    Request,
    SessionOpened,
    Spend,
    Text,
)

_MOST_DENIALS = 100


class Turns:
    def __init__(self, job: Job, hired: PooledVendor, *, keeps_session: bool) -> None:
        self.session: str | None = None
        self._job, self._context, self._hired = job, job.context, hired
        self._keeps_session = keeps_session
        self._worked = self._heard_at = 0.0
        self._streamed: list[str] = []
        self._room = MAX_TEXT
        self._accounted = self._unpriced = False
        # A vendor that re-attaches tells of its spending from the start, and part is journaled.
        reattached = hired.vendor.capabilities.reattaches
        self._paid = replace(job.record.cost) if reattached else None
        self._context.ledger.add(hired.name, 1, Cost())

    async def take(self, request: Request) -> str:
        """One turn's text. Anything that goes wrong with it is an `AgentError`."""
        began = self._heard_at = self._context.clock.now()
        self._streamed, self._room = [], MAX_TEXT
        self._accounted = self._unpriced = False
        self._context.agents_running += 1
        if request.session is not None:
            self._opened(request.session)
        try:
            text = await self._watched(request, began)
            if not isinstance(text, str):
                raise TypeError(f"its turn() gave {type(text).__name__}, not text")
            if not self._accounted:
                self._spent(Spend())
            if self._unpriced:
                self._context.brakes.unpriced = self._hired.name
            check_size(text, "its answer")
            return text
        except AgentError as error:
            error.raw = (error.raw or "".join(self._streamed))[:MAX_TEXT]
            raise
        except (Exception, BrakeError) as error:
            message = f"the vendor {self._hired.name} failed: {type(error).__name__}: {error}"
            raise AgentError(message, kind="vendor", raw="".join(self._streamed)) from error
        finally:
            self._context.agents_running -= 1
            self._worked += self._context.clock.now() - began

    async def _watched(self, request: Request, began: float) -> str:
        clock = self._context.clock
        due = began + (request.timeout or math.inf) - self._worked
        patience = request.idle_timeout or math.inf

        alarm: Alarm | None = None

        def look() -> None:
            nonlocal alarm
            next_look = min(due, self._heard_at + patience)
            if next_look <= clock.now() + 1e-6:
                scope.cancel()
            elif next_look < math.inf:
                alarm = clock.call_at(next_look, look)

        try:
            with anyio.CancelScope() as scope:
                look()
                return await self._hired.vendor.turn(request, self._emit)
        except anyio.get_cancelled_exc_class():
            self._cut_off()
            raise
        finally:
            if alarm is not None:
                alarm.cancel()
        self._cut_off()
        if due <= self._heard_at + patience:
            raise AgentError(f"no answer within timeout={request.timeout:g}", kind="timeout")
        raise AgentError(f"no sign of life for idle_timeout={patience:g}", kind="stalled")

    def _cut_off(self) -> None:
        """A turn that is stopped before it has told its cost was not free for that."""
        can = self._hired.vendor.capabilities
        if not (self._accounted or can.simulated or can.reattaches):
            self._spent(Spend())

    def _emit(self, event: Event) -> None:
        job = self._job
        self._heard_at = self._context.clock.now()
        if job.record.finished and not isinstance(event, Spend):
            return
        match event:
            case Spend():
                self._spent(event)
            case Text(text) if self._room > 0:
                self._streamed.append(text)
                self._room -= len(text)
            case Activity(doing) if doing and (doing := headline(doing, 120)) != job.record.doing:
                job.note(doing=doing)
            case SessionOpened(session):
                self._opened(session)
            case Denied(action) if len(job.record.denials) < _MOST_DENIALS:
                hint = (
                    "" if job.call.access == "write" else '; give it access="write" to allow that'
                )
                job.note(denied=headline(action, 300) + hint)
            case Notice(text):
                self._context.recorder.say(text)
            case QuotaWindow(name):
                self._hired.windows[name] = event

    def _opened(self, session: str) -> None:
        self.session = session
        if session != self._job.record.session:
            self._job.note(session=session)
        if self._keeps_session:
            self._context.conversations.advance(session, self._job.record.id)

    def _spent(self, spend: Spend) -> None:
        self._accounted = True
        told = spend.input or spend.output or spend.cost_usd is not None
        price = self._hired.price
        is_free = price is not None and not (price.input or price.output)
        usd = cost_of(spend, price) if told or is_free else None
        if usd is not None and not 0 <= usd < math.inf:
            usd = None
        cost = Cost(usd or 0.0, spend.input, spend.output, usd is None)
        if (paid := self._paid) is not None:
            again = Cost(
                min(paid.usd, cost.usd), min(paid.input, cost.input), min(paid.output, cost.output)
            )
            paid.add(again, -1)
            cost.add(again, -1)
        self._unpriced |= usd is None
        self._hired.has_priced |= usd is not None
        # A turn that breaks off may lose its figures. That says little about the vendor.
        if cost.tokens and not self._hired.has_priced:
            self._context.brakes.unpriced = self._hired.name
        if cost.usd or cost.tokens or cost.unpriced:
            self._job.note(spend=(None if usd is None else cost.usd, cost.input, cost.output))
            self._context.ledger.add(self._hired.name, 0, cost)

    async def release(self, *, for_good: bool = False) -> None:
        """Free the vendor's conversation, unless a session is to go on in it."""
        if self.session is not None and (for_good or not self._keeps_session):
            session, self.session = self.session, None
            await self._hired.release(session)
