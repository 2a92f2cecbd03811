"""Admission over again, across runs: a call that its own run has admitted still needs a seat.

A call always takes its run's slot before its seat, and gives up both to wait, so that no two calls
can each hold what the other needs.
"""

import math
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import anyio

from pyflow._base.config import Limits
from pyflow._engine.context import Job
from pyflow.errors import AgentError

# A run gives up for good on a quota with no known end. A server lives too long for that.
_QUOTA_SECONDS = 600


class Seats:
    def __init__(self, limits: Limits) -> None:
        self._places = anyio.Semaphore(limits.parallel)
        self._slots: dict[str | None, anyio.Semaphore] = {}
        self._taken: dict[Job, AsyncExitStack] = {}
        self._spawn_gap, self._next_spawn = 1 / limits.spawn_rate, -math.inf
        self._used_up: dict[str | None, tuple[str, float]] = {}

    @property
    def running(self) -> int:
        return sum(job.record.status == "running" for job in self._taken)

    @asynccontextmanager
    async def hold(self, job: Job) -> AsyncIterator[None]:
        vendor = _vendor_of(job)
        try:
            async with self._taken.setdefault(job, AsyncExitStack()):
                await self._take(job)
                await self._pace(job)
                why, until = self._used_up.get(vendor, ("", -math.inf))
                if (wait := until - time.monotonic()) > 0:
                    raise AgentError(why, kind="quota", retry_after=wait)
                yield
        except AgentError as error:
            if error.kind == "quota":
                wait = _QUOTA_SECONDS if error.retry_after is None else error.retry_after
                self._used_up[vendor] = str(error), time.monotonic() + wait
            raise
        finally:
            del self._taken[job]

    @asynccontextmanager
    async def aside(self, job: Job) -> AsyncIterator[None]:
        await self._taken[job].aclose()
        yield
        await self._take(job)

    async def _take(self, job: Job) -> None:
        assert job.ticket is not None
        if (slots := job.ticket.lane.slots) < math.inf:
            lane = self._slots.setdefault(_vendor_of(job), anyio.Semaphore(int(slots)))
            await self._taken[job].enter_async_context(lane)
        await self._taken[job].enter_async_context(self._places)

    async def _pace(self, job: Job) -> None:
        if job.ticket and job.ticket.spawns:
            now = time.monotonic()  # Up to a second's worth may start at once.
            self._next_spawn = max(now - 1, self._next_spawn + self._spawn_gap)
            await anyio.sleep(max(0, self._next_spawn - now))


def _vendor_of(job: Job) -> str | None:
    return job.call.request.get("vendor") or job.context.plan.pins.default_vendor
