"""Which waiting agent call starts next. Tickets and times in, verdicts out, no I/O.

A call needs a place under its run's cap, a slot in its vendor's lane, room under `max_cost` beside
the calls in flight, and, if it opens a session, a token from the spawn bucket. The call whose task
has come furthest goes first, then the oldest, so that a limit leaves finished items rather than
many half-done ones. Runs that share a `Capacity` share its lanes, keep to its cap as well as their
own, and take turns.
"""

import heapq
import math
import random
from collections.abc import Callable, Sequence
from itertools import takewhile

from msgspec import Struct

from pyflow._base.config import Limits
from pyflow._estimates.in_flight import Expense, InFlight
from pyflow.errors import AgentError, BrakeError

_LONGEST_COOLDOWN = 600
_MOST_PATIENCE = 256

Refusal = AgentError | BrakeError


class Lane(Struct, eq=False):
    """One vendor's slots, and its back-off after a rate limit or a spent quota."""

    slots: float = math.inf
    running: int = 0
    cool_until: float = 0.0
    _limited: tuple[AgentError, float] | None = None
    """What it last said, and since when it has refused everything."""
    _window: float = math.inf
    _strikes: int = 0
    _successes: int = 0
    _patience: int = 1
    _probing: bool = False
    _parked: tuple[AgentError, float] | None = None

    def has_room(self, now: float) -> bool:
        return now >= self.cool_until and self.running < min(self.slots, self._window)

    def rate_limited(self, now: float, error: AgentError) -> None:
        """One of its running calls was refused: cool down, and run no more than were accepted."""
        self._window = max(1, min(self._window, self.running - 1))
        self._successes = 0
        if self._probing:
            self._patience, self._probing = min(self._patience * 4, _MOST_PATIENCE), False
        self._limited = error, self._limited[1] if self._limited else now
        if error.retry_after is not None:
            self.cool_until = max(self.cool_until, now + max(error.retry_after, 0.01))
        elif now >= self.cool_until:  # The rest of a burst is no further strike.
            pause = 2 ** min(self._strikes, 10) * random.uniform(1, 1.5)
            self.cool_until = now + min(pause, _LONGEST_COOLDOWN)
            self._strikes += 1

    def accepted(self) -> None:
        """A turn was not refused, whatever else became of it."""
        self._strikes, self._limited = 0, None

    def succeeded(self) -> None:
        """Widen again, the more slowly the more often that has gone wrong."""
        self.accepted()
        self._successes += 1
        if self._successes >= self._patience:
            if self._probing:
                self._patience = max(1, self._patience // 2)
            self._window, self._successes, self._probing = self._window + 1, 0, True

    def park(self, error: AgentError, until: float) -> None:
        self._parked = error, until

    def parked(self, now: float) -> AgentError | None:
        return self._parked[0] if self._parked and now < self._parked[1] else None

    def exhausts(self, now: float, timeout: float | None) -> AgentError | None:
        """The rate limit's error, if it lasts longer than a call's `timeout`."""
        if self._limited is None or timeout is None or now >= self.cool_until:
            return None
        error, since = self._limited
        return error if self.cool_until - since > timeout else None

    def closed_for(self, now: float) -> float:
        return max(0.0, self.cool_until - now, self._parked[1] - now if self._parked else 0)


class Ticket(Struct, eq=False):
    """A call's claim on a slot. `decide` is told once, of a refusal or of none."""

    lane: Lane
    progress: int
    number: int
    spawns: bool
    decide: Callable[[Refusal | None], None]
    counted: bool = False
    """It has been charged to `max_agents` already."""
    timeout: float | None = None
    expense: Expense | None = None
    """What it counts as under a limit on cost, if there is one."""
    under_way: bool = False
    """It has started, and is only waiting out a rate limit, so no brake applies."""
    queued: bool = False
    holding: bool = False


class Cap:
    """How many calls may run at once, and how fast they may open sessions."""

    def __init__(self, limits: Limits) -> None:
        self.running = 0
        self._parallel, self._rate = limits.parallel, limits.spawn_rate
        self._tokens = self._burst = max(1.0, limits.spawn_rate)
        self._filled_at = 0.0

    def has_room(self, ticket: Ticket, now: float) -> bool:
        return self.running < self._parallel and not self.wait_for_token(ticket, now)

    def wait_for_token(self, ticket: Ticket, now: float) -> float:
        if not ticket.spawns:
            return 0.0
        self._tokens = min(self._burst, self._tokens + (now - self._filled_at) * self._rate)
        self._filled_at = now
        return 0.0 if self._tokens >= 1 - 1e-9 else (1 - self._tokens) / self._rate

    def take(self, ticket: Ticket) -> None:
        self.running += 1
        self._tokens -= ticket.spawns


class Capacity:
    """The vendors' lanes and one cap, for one run or for several."""

    def __init__(self, limits: Limits, now: Callable[[], float]) -> None:
        self.cap, self.now = Cap(limits), now
        self.line: dict[Admission, None] = {}
        """The runs that draw on it, in the order of their turns."""
        self._lanes: dict[str, Lane] = {}

    def lane(self, vendor: str, slots: float) -> Lane:
        return self._lanes.setdefault(vendor, Lane(slots))


class Admission:
    """One run's queue. `brake` may refuse a ticket; `wake` asks the run to call `admit`."""

    def __init__(
        self,
        limits: Limits,
        capacity: Capacity,
        brake: Callable[[Ticket], BrakeError | None],
        wake: Callable[[], None],
        in_flight: Sequence[InFlight] = (),
    ) -> None:
        self._in_flight = in_flight
        self._capacity, self._brake, self._wake = capacity, brake, wake
        self._caps = Cap(limits), capacity.cap
        self._queues: dict[Lane, list[tuple[float, int, Ticket]]] = {}

    def enter(self, ticket: Ticket) -> None:
        ticket.queued = True
        queue = self._queues.setdefault(ticket.lane, [])
        progress = math.inf if ticket.under_way else ticket.progress
        heapq.heappush(queue, (-progress, ticket.number, ticket))
        if ticket.under_way:  # It goes first, since the others may be waiting for it to end.
            self._count_cost(ticket)

    def _count_cost(self, ticket: Ticket) -> None:
        if ticket.expense is not None:
            for each in self._in_flight:
                each.expenses.add(ticket.expense)

    def leave(self, ticket: Ticket) -> None:
        """Give up a place in the queue, or a slot."""
        ticket.queued = False
        for each in self._in_flight:
            each.expenses.discard(ticket.expense)
        if ticket.holding:
            ticket.holding = False
            for holder in (ticket.lane, *self._caps):
                holder.running -= 1
            self._wake_the_others()

    def call_out(self, number: int) -> None:
        """Let the call with this number out of the queue with no slot, to attend to an order."""
        for queue in self._queues.values():
            for _, its_number, ticket in queue:
                if its_number == number and ticket.queued:
                    ticket.queued = False
                    ticket.decide(None)

    def close(self) -> None:
        """The run will admit nothing more, so no other run need wait for it."""
        self._capacity.line.pop(self, None)
        self._wake_the_others()

    def admit(self) -> float | None:
        """Decide all that can be decided. Gives the seconds until more might be, if any."""
        now, line = self._capacity.now(), self._capacity.line
        line.setdefault(self)
        while True:
            heads = [queue[0] for queue in self._queues.values() if self._has_head(queue, now)]
            ready = [head for head in heads if self._may_start(head[2], now)]
            if not ready:
                return min(filter(None, [self._wait(head[2], now) for head in heads]), default=None)
            if len(line) > 1 and not self._takes_its_turn(now):
                return None
            ticket = heapq.heappop(self._queues[min(ready)[2].lane])[2]
            ticket.queued, ticket.holding = False, True
            ticket.lane.running += 1
            for cap in self._caps:
                cap.take(ticket)
            self._count_cost(ticket)
            ticket.decide(None)

    def _takes_its_turn(self, now: float) -> bool:
        """Go to the end of the line, unless a run further up has a call that can start."""
        line = self._capacity.line
        self._wake_the_others()
        for other in takewhile(lambda each: each is not self, line):
            heads = (queue[0][2] for queue in other._queues.values() if queue)
            if any(ticket.queued and other._may_start(ticket, now) for ticket in heads):
                return False
        line[self] = line.pop(self)
        return True

    def _wake_the_others(self) -> None:
        for other in self._capacity.line:
            if other is not self and any(other._queues.values()):
                other._wake()

    def _has_head(self, queue: list[tuple[float, int, Ticket]], now: float) -> bool:
        while queue:
            ticket = queue[0][2]
            if ticket.queued:
                closed = ticket.lane.parked(now) or ticket.lane.exhausts(now, ticket.timeout)
                error = closed or (None if ticket.under_way else self._brake(ticket))
                if error is None:
                    return True
                ticket.queued = False
                ticket.decide(error)
            heapq.heappop(queue)
        return False

    def _may_start(self, ticket: Ticket, now: float) -> bool:
        own, shared = self._caps
        return (
            ticket.lane.has_room(now)
            and own.has_room(ticket, now)
            and shared.has_room(ticket, now)
            and (ticket.under_way or all(each.has_room() for each in self._in_flight))
        )

    def _wait(self, ticket: Ticket, now: float) -> float:
        if ticket.lane.cool_until > now:
            return ticket.lane.cool_until - now
        return max(cap.wait_for_token(ticket, now) for cap in self._caps)
