"""One agent call's side of steering.

An order cancels whatever the call is waiting for, and the call's own task then carries it out. The
order stays in the inbox until its act is in the journal, so a kill at any instant loses none. What
the agent is asked next follows from those acts, in the same way with a resume as without.
"""

from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import replace

import anyio
import msgspec

from pyflow._base.protocol import Json
from pyflow._engine.effect import LiveCall
from pyflow._journal.events import Act, now
from pyflow._journal.record import Record
from pyflow._scheduler.conversation import Check, Conversation
from pyflow._scheduler.pool import PooledVendor
from pyflow._scheduler.scheduler import Scheduler
from pyflow._steering.orders import Order
from pyflow._steering.streams import Stream
from pyflow.errors import AgentError
from pyflow.vendors import Event, Exchange, Request, SessionOpened, Text, ToolCall
from pyflow.vendors._schemas import instructions

_SAID_CHARS = 20_000


class Stopped(Exception):
    """The call's work has been stopped, for an order that takes its change back."""


def raise_if_skipped(record: Record) -> None:
    if record.steered and record.steered[-1].act == "skip":
        raise AgentError(f"`{record.label}` was skipped", kind="skipped")


class Helm:
    """`carry_out` does an order, or gives the reason why not."""

    def __init__(
        self,
        call: LiveCall,
        pooled: PooledVendor,
        scheduler: Scheduler,
        stream: Stream,
        orders: deque[Order],
        carry_out: Callable[[Order], Awaitable[str | None]],
    ) -> None:
        self.stream = stream
        self.is_in_turn = False
        self.call_off: Callable[[], Awaitable[None]] | None = None
        """Stops a turn that has outlived an earlier attempt."""
        self._call, self._pooled, self._scheduler = call, pooled, scheduler
        self._orders, self._carry_out = orders, carry_out
        self._scope: anyio.CancelScope | None = None
        self._is_retried = self._vendor_skips = False
        self._has_prompt = call.record.session is not None and not call.record.told
        """Whether the agent has all that it has been asked so far."""
        self._saying = ""
        self._said: dict[float, str] = {}
        """What the agent had said and done when each `tell` came, by that act's time."""

    def interrupt(self) -> None:
        if self._scope:
            self._scope.cancel()

    def hear(self, event: Event) -> None:
        self.stream.hear(event)
        if isinstance(event, SessionOpened):
            self._has_prompt = True
        elif isinstance(event, Text):
            self._saying = (self._saying + event.text)[-_SAID_CHARS:]
        elif isinstance(event, ToolCall):
            self._saying += f"\n[{event.kind}, {event.status}: {event.title:.200}]\n"

    async def get_ready(self, *, at_work: bool = False) -> None:
        """Obey the orders that wait, and get a slot. `at_work`, only a `tell` can be obeyed."""
        call, ticket = self._call, self._call.ticket
        assert ticket is not None
        while self._orders or not ticket.holding:
            if not self._orders:
                with anyio.CancelScope() as self._scope, call.waiting("queued"):
                    await self._scheduler.queue_again(ticket, lambda: call.set_state("working"))
            elif at_work and self._orders[0].act.act != "tell":
                raise Stopped
            else:
                await self._obey(self._orders.popleft())

    async def _obey(self, order: Order) -> None:
        if self.call_off and order.act.act == "skip":
            await self.call_off()
        interrupts = self._has_prompt and order.act.act == "tell"
        act = msgspec.structs.replace(order.act, interrupts=interrupts)
        self._said[act.at], self._saying, self._has_prompt = self._saying, "", False
        refusal = await self._carry_out(msgspec.structs.replace(order, act=act))
        if refusal and self._vendor_skips:  # To go on would only bring the same answer.
            raise AgentError(f"it cannot be skipped: {refusal}", kind="vendor")
        if not refusal:
            self.stream.add("act", ": ".join(filter(None, (f"{act.act} by {act.by}", act.text))))
            self._is_retried |= act.act == "retry"
            raise_if_skipped(self._call.record)

    async def answer(
        self, conversation: Conversation, first: Request, check: Check, *, keep_session: bool
    ) -> Json:
        """The call's answer, over as many turns as it is told things. Raises `Stopped`."""
        if self._is_retried:
            first, self._is_retried = replace(first, interrupted=False), False
        try:
            while True:
                await self.get_ready(at_work=True)
                if conversation.session:
                    first = replace(first, session=conversation.session)
                self.is_in_turn, self._has_prompt = True, first.session is None
                self.call_off = None  # From here on, cancelling this turn does that.
                with anyio.CancelScope() as self._scope:
                    return await self._ask(conversation, self._steered(first), check)
        except Stopped:
            keep_session = False
            raise
        finally:
            self.is_in_turn = False
            if not keep_session:
                await conversation.release()

    async def _ask(self, conversation: Conversation, request: Request, check: Check) -> Json:
        try:
            return await conversation.answer(request, check)
        except AgentError as error:
            if error.kind != "skipped":
                raise
        # This is how a test's fake plays the person.
        self._vendor_skips = True
        act = Act(act="skip", by=self._pooled.name, at=now())
        self._orders.appendleft(Order(self._call.record.id, act, even_unsure=True))
        raise Stopped

    def _steered(self, request: Request) -> Request:
        """The turn to take: the call's first, with all that it has been told."""
        for act in self._call.record.told:
            if act.interrupts:
                request = self._told(request, act)
            else:
                request = replace(request, prompt=f"{request.prompt}\n\n{act.text}")
        return request

    def _told(self, request: Request, act: Act) -> Request:
        said = f"{self._said.get(act.at, '')}\n[interrupted]".lstrip()
        prompt = act.text
        if request.schema is not None and not self._pooled.vendor.capabilities.structured:
            prompt += instructions(request.schema)
        history = [*request.history, Exchange(request.prompt, said)]
        return replace(
            request, prompt=prompt, turn=request.turn + 1, history=history, interrupted=True
        )
