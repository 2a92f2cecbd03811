"""One agent call's turns: as many repairs, retries and waits as its answer takes."""

import time
from collections.abc import Awaitable, Callable
from copy import copy
from dataclasses import replace

from pyflow._base.protocol import Json
from pyflow._scheduler import replies
from pyflow._scheduler.account import Account, Caller
from pyflow._scheduler.pool import PooledVendor
from pyflow._scheduler.scheduler import Scheduler
from pyflow._scheduler.turns import TurnRunner
from pyflow.errors import AgentError
from pyflow.vendors import Activity, Emit, Event, Exchange, Request, Text
from pyflow.vendors._schemas import repair_prompt

_WORTH_ANOTHER_TRY = ("crashed", "stalled", "vendor")
_SECONDS_TO_ANSWER = 2

Check = Callable[[Json], Awaitable[str | None]]
"""Says what is wrong with a value, if anything."""


class Conversation:
    def __init__(
        self, scheduler: Scheduler, pooled: PooledVendor, call: Caller, account: Account, tell: Emit
    ) -> None:
        """`tell` hears every event too."""
        self._tell = tell
        self._scheduler, self._pooled, self._call, self._account = scheduler, pooled, call, account
        self._turns = TurnRunner(pooled.name, pooled.vendor, scheduler.clock)
        self._retries = 0
        self._max_cost: float | None = None
        self._answers: dict[str, None] = {}

    @property
    def session(self) -> str | None:
        """The vendor's conversation, until it is released."""
        return self._account.session

    async def answer(self, request: Request, check: Check) -> Json:
        self._retries, self._max_cost = request.retries, request.max_cost
        try:
            value = await self._converse(request, check)
        except AgentError as error:
            # Whatever came back is kept: the first answer may hold most of the work.
            error.raw = "\n\n".join({**self._answers, error.raw: None}).strip("\n")
            raise
        self._tell_of_the_cost()
        return value

    def _overspent(self) -> AgentError | None:
        if self._max_cost is None or round(usd := self._call.record.cost.usd, 9) <= self._max_cost:
            return None
        return AgentError(f"it cost ${usd:.4g}, past max_cost={self._max_cost:g}", kind="cost")

    def _hear(self, event: Event) -> None:
        self._account.hear(event)
        self._tell(event)
        if error := self._overspent():
            # Many vendors tell the cost just before they give the answer, which is then paid for.
            goes_on = isinstance(event, Text) or (isinstance(event, Activity) and event.doing)
            self._turns.stop(error, within=0 if goes_on else _SECONDS_TO_ANSWER)

    def _tell_of_the_cost(self) -> None:
        record = self._call.record
        if error := self._overspent():
            self._call.say(f"`{record.label}` answered, but {error}", "warning")
        elif self._max_cost is not None and record.cost.unpriced:
            self._call.say(
                f"max_cost could not hold `{record.label}`, whose cost is unknown. "
                f"Set a price in [vendors.{self._pooled.name}]",
                "warning",
            )

    async def _converse(self, request: Request, check: Check) -> Json:
        while True:
            try:
                text = await self._take(request)
            except AgentError as error:
                request = await self._after_failure(error, request)
                continue
            self._pooled.lane.succeeded()
            if request.schema is None:
                return text
            try:
                value = replies.value_of(text, request.schema, repaired=bool(self._answers))
            except ValueError as doubt:
                problem: str | None = str(doubt)
            else:
                problem = await check(value)
            if problem is None:
                return value
            self._answers[text] = None
            if not self._retries:
                raise AgentError(f"the answer does not fit the schema: {problem}", kind="schema")
            self._retries -= 1
            request = replace(
                request,
                prompt=repair_prompt(problem, request.schema),
                turn=request.turn + 1,
                session=self._account.session,
                history=[*request.history, Exchange(request.prompt, text)],
                interrupted=False,
                needs_session=False,
            )

    async def _take(self, request: Request) -> str:
        if error := self._overspent():
            raise error
        self._account.begin_turn(request)
        self._scheduler.turns.add(self)
        try:
            text = await self._turns.take(request, self._hear)
        finally:
            self._scheduler.turns.remove(self)
            if self._turns.was_cut_off:
                self._account.cut_off()
        self._account.end_turn()
        return text

    async def _after_failure(self, error: AgentError, request: Request) -> Request:
        """The request to try next. Raises `error` if there is none."""
        again = replace(request, turn=request.turn + 1)
        if error.kind == "rate_limit":
            await self._wait_out(error, request)
            session = self._account.session
            return replace(again, session=session, interrupted=session is not None)
        self._pooled.lane.accepted()
        if error.kind == "quota":
            raise self._park(error)
        if error.kind not in _WORTH_ANOTHER_TRY or request.access == "write" or not self._retries:
            raise error
        self._call.note(doing=f"trying again after: {error!s:.200}")
        await self.release()
        await self._scheduler.clock.sleep(min(2 ** (request.retries - self._retries) / 4, 30))
        self._retries -= 1
        return replace(again, session=None, interrupted=False)

    def _park(self, error: AgentError) -> AgentError:
        when, wait = "The vendor did not say when it resets", self._scheduler.quota_seconds
        if error.retry_after is not None:
            wait = error.retry_after
            at = time.localtime(time.time() + min(wait, 1e9))
            when = f"It resets at {time.strftime('%Y-%m-%d %H:%M %Z', at)}"
        message = f"the quota of {self._pooled.name} is used up: {str(error).rstrip('.')}. {when}"
        parked = AgentError(message, kind="quota", retry_after=error.retry_after)
        self._pooled.lane.park(parked, self._scheduler.capacity.now() + wait)
        return AgentError(message, kind="quota", raw=error.raw, retry_after=error.retry_after)

    async def _wait_out(self, error: AgentError, request: Request) -> None:
        call, lane, now = self._call, self._pooled.lane, self._scheduler.capacity.now()
        lane.rate_limited(now, copy(error))
        if lane.exhausts(now, request.timeout):
            raise error
        call.note(doing=f"rate limited: waiting {lane.cool_until - now:.0f} s")
        assert call.ticket is not None
        call.ticket.under_way = True
        with call.waiting("queued"):
            await self._scheduler.queue_again(call.ticket, lambda: call.set_state("working"))

    async def release(self) -> None:
        session, self._account.session = self._account.session, None
        if session is not None:
            await self._pooled.release(session)
