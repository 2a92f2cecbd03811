"""The host's time: every wait in a run is an alarm on one clock, so a test can skip them all."""

import heapq
import itertools
import time
from collections.abc import Callable
from contextvars import ContextVar

import anyio
from msgspec import Struct

_LATE = 0.25
_LONGEST_GRACE = 2.0


def grace(lateness: float) -> float:
    """How much longer to wait, on noticing this many seconds late that time is up.

    Then the process was suspended or starved, and what it waits for may have come in time and lie
    unread in a pipe.
    """
    return min(lateness, _LONGEST_GRACE) if lateness > _LATE else 0.0


class Alarm(Struct):
    ring: Callable[[], None] | None

    def cancel(self) -> None:
        self.ring = None


class Clock:
    """Seconds that the run has been going. Whoever owns it calls `ring_due` as time passes.

    A `virtual` one may skip ahead while all that the run does is wait. A `steady` one moves only
    when it is told to, which makes a schedule repeatable.
    """

    def __init__(
        self,
        start: float = 0.0,
        *,
        wake: Callable[[], None] = lambda: None,
        virtual: bool = False,
        steady: bool = False,
    ) -> None:
        self.sleepers = 0
        self.virtual, self.steady = virtual, steady
        self._wake = wake
        self._ticks: Callable[[], float] = (lambda: 0.0) if steady else time.monotonic
        self._offset = start - self._ticks()
        self.skipped = 0.0
        self._alarms: list[tuple[float, int, Alarm]] = []
        self._order = itertools.count()
        self._tidy_at = 1024
        self._held_until: float | None = None

    def now(self) -> float:
        return self._ticks() + self._offset + self.skipped

    def call_at(self, when: float, ring: Callable[[], None]) -> Alarm:
        if len(self._alarms) > self._tidy_at:
            self._alarms = sorted(entry for entry in self._alarms if entry[2].ring)
            self._tidy_at = 2 * len(self._alarms) + 1024
        alarm = Alarm(ring)
        heapq.heappush(self._alarms, (when, next(self._order), alarm))
        if when < self.now() + 1:
            self._wake()
        return alarm

    async def sleep(self, seconds: float) -> None:
        woken = anyio.Event()

        def ring() -> None:
            # Counted here and not by the sleeper, or time would skip on before it has had its turn.
            self.sleepers -= 1
            woken.set()

        self.sleepers += 1
        alarm = self.call_at(self.now() + seconds, ring)
        self._wake()
        try:
            await woken.wait()
        finally:
            if not woken.is_set():
                alarm.cancel()
                self.sleepers -= 1

    def until_next(self) -> float | None:
        """Seconds until the next alarm, if there is one."""
        while self._alarms and self._alarms[0][2].ring is None:
            heapq.heappop(self._alarms)
        if not self._alarms:
            return None
        return max(0.0, (self._held_until or self._alarms[0][0]) - self.now())

    def skip(self, seconds: float) -> None:
        self.skipped += seconds

    def ring_due(self) -> None:
        if self._held_until is None and not self.virtual and self.until_next() == 0:
            self._held_until = self.now() + grace(self.now() - self._alarms[0][0])
        if self._held_until is not None and self.now() < self._held_until:
            return
        self._held_until = None
        while self._alarms and self._alarms[0][0] <= self.now() + 1e-6:
            if ring := heapq.heappop(self._alarms)[2].ring:
                ring()


current_clock: ContextVar[Clock | None] = ContextVar("clock", default=None)


async def sleep(seconds: float) -> None:
    """Sleep on the current run's clock, or in real time outside a run."""
    clock = current_clock.get()
    await (clock.sleep(seconds) if clock else anyio.sleep(seconds))
