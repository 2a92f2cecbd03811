"""Which waiting agent call starts next. Tickets and times in, verdicts out, no I/O.

A call needs a place under the run's cap, a slot in its vendor's lane, and, if it opens a session,
a token from the spawn bucket. The call whose task has come furthest goes first, then the oldest,
so that a limit leaves finished items rather than many half-done ones.
"""

import heapq
import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field

from pyflow.errors import AgentError, BrakeError

_LONGEST_COOLDOWN = 600
_MOST_PATIENCE = 256

Refusal = AgentError | BrakeError


@dataclass(eq=False)
class Lane:
    """One vendor's queue, and how hard that vendor can be driven."""

    slots: float = math.inf
    running: int = 0
    queue: list[tuple[int, int, "Ticket"]] = field(default_factory=list)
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
        """Its rate limit, if that outlasts a call's `timeout`."""
        if self._limited is None or timeout is None or now >= self.cool_until:
            return None
        error, since = self._limited
        return error if self.cool_until - since > timeout else None

    def closed_for(self, now: float) -> float:
        return max(0.0, self.cool_until - now, self._parked[1] - now if self._parked else 0)


@dataclass(slots=True, eq=False)
class Ticket:
    """A call's claim on a slot. `decide` is told once, of a refusal or of none."""

    lane: Lane
    progress: int
    number: int
    spawns: bool
    decide: Callable[[Refusal | None], None]
    counted: bool = False
    """It has been charged to `max_agents` already."""
    timeout: float | None = None
    under_way: bool = False
    """It has started, and is only waiting out a rate limit, so no brake applies."""
    queued: bool = False
    holding: bool = False


class Admission:
    def __init__(self, parallel: int, spawn_rate: float) -> None:
        self.running = 0
        self._parallel = parallel
        self._lanes: dict[Lane, None] = {}
        self._rate = spawn_rate
        self._tokens = self._burst = max(1.0, spawn_rate)
        self._filled_at = 0.0

    def enter(self, ticket: Ticket) -> None:
        ticket.queued = True
        self._lanes[ticket.lane] = None
        heapq.heappush(ticket.lane.queue, (-ticket.progress, ticket.number, ticket))

    def leave(self, ticket: Ticket) -> None:
        """Give up a place in the queue, or a slot."""
        ticket.queued = False
        if ticket.holding:
            ticket.holding = False
            ticket.lane.running -= 1
            self.running -= 1

    def admit(self, now: float, refusal: Callable[[Ticket], BrakeError | None]) -> float | None:
        """Decide all that can be decided. Gives the time at which more might be, if any."""
        self._tokens = min(self._burst, self._tokens + (now - self._filled_at) * self._rate)
        self._filled_at = now
        while True:
            heads = [lane.queue[0] for lane in self._lanes if self._has_head(lane, now, refusal)]
            ready = [head for head in heads if self._may_start(head[2], now)]
            if not ready:
                return min(
                    filter(None, (self._opens_at(head[2], now) for head in heads)), default=None
                )
            ticket = heapq.heappop(min(ready)[2].lane.queue)[2]
            ticket.queued, ticket.holding = False, True
            ticket.lane.running += 1
            self.running += 1
            self._tokens -= ticket.spawns
            ticket.decide(None)

    def _has_head(
        self, lane: Lane, now: float, refusal: Callable[[Ticket], BrakeError | None]
    ) -> bool:
        while lane.queue:
            ticket = lane.queue[0][2]
            if ticket.queued:
                closed = lane.parked(now) or lane.exhausts(now, ticket.timeout)
                error = closed or (None if ticket.under_way else refusal(ticket))
                if error is None:
                    return True
                ticket.queued = False
                ticket.decide(error)
            heapq.heappop(lane.queue)
        return False

    def _may_start(self, ticket: Ticket, now: float) -> bool:
        has_token = not ticket.spawns or self._tokens >= 1 - 1e-9
        return self.running < self._parallel and ticket.lane.has_room(now) and has_token

    def _opens_at(self, ticket: Ticket, now: float) -> float | None:
        if ticket.lane.cool_until > now:
            return ticket.lane.cool_until
        if ticket.spawns and self._tokens < 1 - 1e-9:
            return now + (1 - self._tokens) / self._rate
        return None
