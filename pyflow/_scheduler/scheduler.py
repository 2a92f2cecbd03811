"""Whether and when an agent call may start: slots, brakes and the policy hook, in one place.

Every attempt has a `Scheduler`. Those of an MCP server all draw on one `SharedLimits`.
"""

import math
from collections.abc import Callable
from copy import copy

import anyio

from pyflow._base.clock import Clock
from pyflow._base.config import Limits
from pyflow._estimates.in_flight import InFlight
from pyflow._journal.fold import Run
from pyflow._journal.record import Cost
from pyflow._scheduler.admission import Admission, Capacity, Refusal, Ticket
from pyflow._scheduler.brakes import Brakes
from pyflow.errors import BrakeError


class SharedLimits:
    """The limits of one run, applied to several runs together for as long as this object lives."""

    # A run gives up for good on a quota with no known end. A server lives too long for that.
    quota_seconds = 600

    def __init__(self, limits: Limits) -> None:
        self.limits, self._clock = limits, Clock()
        self.total = Run()
        """Its `agents` and `cost` are those of all the runs."""
        self.capacity, self.hook_turn = Capacity(limits, self._clock.now), anyio.Lock()
        self.brakes = Brakes(limits, self.total, self._clock)
        self.in_flight = _under_max_cost(limits, self.total)
        self.turns: set[object] = set()

    def left(self) -> dict[str, float]:
        """What remains of each limit that is set."""
        usd, tokens, agents = self.total.spent
        used = {
            "max_agents": agents,
            "max_cost": usd,
            "max_tokens": tokens,
            "deadline": self._clock.now(),
        }
        return {
            name: max(0, round(limit - amount, 9))
            for name, amount in used.items()
            if (limit := getattr(self.limits, name)) is not None
        }

    def refusal(self) -> BrakeError | None:
        """Why no more agent calls may start."""
        if refusal := self.brakes.refusal():
            return BrakeError(
                f"{refusal}. This is over all of this server's agent calls and flow runs, "
                "and only its operator can lift that",
                kind=refusal.kind,
            )
        return None


class Scheduler:
    """One attempt's queue, brakes and policy hook, which may be at any of `hook_places`."""

    def __init__(
        self,
        limits: Limits,
        run: Run,
        clock: Clock,
        *,
        wake: Callable[[], None],
        hook_places: list[str],
        shared: SharedLimits | None,
    ) -> None:
        self.clock, self.brakes = clock, Brakes(limits, run, clock)
        self.capacity = shared.capacity if shared else Capacity(limits, clock.now)
        self.in_flight = _under_max_cost(limits, run) + (shared.in_flight if shared else [])
        """One for each limit on cost that applies."""
        self.admission = Admission(limits, self.capacity, self._brake_on, wake, self.in_flight)
        self.hook_turn = shared.hook_turn if shared else anyio.Lock()
        """Held from a question to the hook until the call is counted, so that no count lags."""
        self.quota_seconds = shared.quota_seconds if shared else math.inf
        self._run, self._shared, self.hook_places = run, shared, hook_places
        self.turns = shared.turns if shared else set()
        """The conversations that are in a turn."""

    def _brake_on(self, ticket: Ticket) -> BrakeError | None:
        shared = self._shared.refusal() if self._shared else None
        return shared or self.brakes.refusal(counted=ticket.counted)

    def check(self, ticket: Ticket) -> None:
        """Raise the limit or the spent quota that has come up since the call was admitted."""
        if refusal := ticket.lane.parked(self.capacity.now()) or self._brake_on(ticket):
            raise copy(refusal)  # Many calls share it, and each adds to its own.

    def charge(self, ticket: Ticket) -> None:
        """The last check before a call starts. The run's own count is kept by its journal."""
        self.check(ticket)
        if self._shared:
            self._shared.total.agents += 1

    def spent(self, cost: Cost) -> None:
        if self._shared:
            self._shared.total.cost.add(cost)

    def answered(self, ticket: Ticket | None) -> None:
        """A call has its answer, so its cost says what its like will cost."""
        if ticket and ticket.expense:
            for each in self.in_flight:
                each.learn(ticket.expense)

    def cannot_price(self, vendor: str) -> None:
        self.brakes.unpriced = vendor
        if self._shared:
            self._shared.brakes.unpriced = vendor

    def counts(self) -> dict[str, float]:
        """What the policy hook is told."""
        usd, _, agents = (self._shared.total if self._shared else self._run).spent
        return {"agents": agents, "running": len(self.turns), "cost_usd": usd}

    async def queue_again(self, ticket: Ticket, on_decided: Callable[[], None]) -> None:
        """Give up a slot or a place in the queue, and wait for a slot."""
        decided, refusals = anyio.Event(), []

        def decide(refusal: Refusal | None) -> None:
            refusals.append(refusal)
            on_decided()
            decided.set()

        self.admission.leave(ticket)
        ticket.decide = decide
        self.admission.enter(ticket)
        await decided.wait()
        if refusals[0] is not None:
            raise copy(refusals[0])


def _under_max_cost(limits: Limits, run: Run) -> list[InFlight]:
    return [] if limits.max_cost is None else [InFlight(limits.max_cost, run.cost)]
