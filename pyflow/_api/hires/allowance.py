"""What the operator allows a client. Every call of every one of its runs passes through here.

The limits are those of one run, applied to all of the runs together, for as long as this process
lives. A client may ask for less for a run, and never for more.
"""

import math
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import anyio

from pyflow._clock import Clock
from pyflow._config import Limits, load_config
from pyflow._engine.brakes import Brakes
from pyflow._engine.context import Job
from pyflow._engine.grants import Grants
from pyflow._engine.plan import Order
from pyflow._journal.fold import Cost, Run
from pyflow._protocol import Access
from pyflow.errors import AgentError, BrakeError, NotAllowed, UsageError

# A command answers to the grants, and a question touches no file, whatever their `access` says.
_ANY_ACCESS = ("command", "ask", "checkpoint")


def _exceeds(access: Access, most: Access) -> bool:
    return get_args(Access).index(access) > get_args(Access).index(most)


class Allowance:
    """`operator` is an order with no flow: the options that the server was started with."""

    def __init__(self, project: Path, operator: Order, access: Access) -> None:
        config = load_config(project)
        self.project, self.operator, self.access = project, operator, access
        self.limits = (operator.limits or Limits())._over(config.limits)
        self.allow = list(dict.fromkeys([*config.allow, *operator.allow]))
        Grants(self.allow)
        self._clock, self._total = Clock(), Run()
        self._brakes = Brakes(self.limits, self._total, self._clock)
        self._attempts: dict[tuple[str, int], Cost] = {}
        self._places = anyio.Semaphore(self.limits.parallel)
        self._slots: dict[str | None, anyio.Semaphore] = {}
        self._next_spawn = -math.inf

    def tally(self) -> Run:
        """Its `agents` and `cost` are those of all the runs, as of now."""
        self._total.cost = Cost()
        for cost in self._attempts.values():
            self._total.cost.add(cost)
        return self._total

    def left(self) -> dict[str, float]:
        """What remains of each limit that is set."""
        usd, tokens, agents = self.tally().spent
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

    def brake(self) -> BrakeError | None:
        """Why no more agent calls may start."""
        self.tally()
        if refusal := self._brakes.refusal():
            scope = (
                "over all of this server's hires and flow runs, and only its operator can lift that"
            )
            return BrakeError(f"{refusal}. This is {scope}", kind=refusal.kind)
        return None

    def order(
        self,
        *,
        access: Access | None = None,
        limits: Limits | None = None,
        allow: Sequence[str] | None = None,
        resuming: Run | None = None,
    ) -> Order:
        """An order on the operator's terms or narrower ones, whatever an earlier attempt had."""
        if access is not None and _exceeds(access, self.access):
            raise UsageError(
                f'access="{access}" is more than this server allows, which is "{self.access}". '
                f"Its operator can start it with --access {access}"
            )
        allow = self.allow if allow is None else allow
        if extra := [pattern for pattern in allow if pattern not in self.allow]:
            raise UsageError(
                f"{extra[0]!r:.200} is not one of this server's grants, which are {self.allow}. "
                "Its operator can add it with --allow"
            )
        return Order(
            project=self.project,
            # A resumed run keeps its vendor, or the calls that it has paid for would not match.
            vendor=None if resuming else self.operator.vendor,
            model=None if resuming else self.operator.model,
            limits=self._narrowed(limits or Limits(), resuming or Run()),
            allow=allow,
            grants=allow,
            step=bool(self.operator.step),
            unconfined=bool(self.operator.unconfined),
            gate=_Gate(self, access or self.access),
        )

    def _narrowed(self, asked: Limits, run: Run) -> Limits:
        """A run's own limits are no more than is left, so that `budget()` tells it the truth."""
        limits = self.limits.model_dump()
        for name, value in asked.model_dump(exclude_unset=True, exclude_none=True).items():
            if limits[name] is not None and value > limits[name]:
                raise UsageError(f"{name}={value:g} is more than this server's {limits[name]:g}")
            limits[name] = value
        usd, tokens, agents = run.spent
        before = {"max_agents": agents, "max_cost": usd, "max_tokens": tokens, "deadline": 0}
        for name, left in self.left().items():
            most = before[name] + left
            limits[name] = min(most, limits[name]) if name in asked.model_fields_set else most
        return Limits(**limits)

    @asynccontextmanager
    async def seat(self, job: Job) -> AsyncIterator[None]:
        """Admission over again, for an agent call that its own run has admitted."""
        assert job.ticket is not None
        vendor = job.call.request.get("vendor") or job.context.plan.pins.default_vendor
        async with AsyncExitStack() as held:
            if (slots := job.ticket.lane.slots) < math.inf:
                await held.enter_async_context(
                    self._slots.setdefault(vendor, anyio.Semaphore(int(slots)))
                )
            await held.enter_async_context(self._places)
            if brake := self.brake():
                raise brake
            if job.ticket.spawns:
                now = self._clock.now()  # Up to a second's worth may start at once.
                self._next_spawn = max(now - 1, self._next_spawn + 1 / self.limits.spawn_rate)
                await anyio.sleep(max(0, self._next_spawn - now))
            try:
                yield
            finally:
                self._brakes.unpriced = self._brakes.unpriced or job.context.brakes.unpriced

    def charge(self, job: Job) -> None:
        """Count an agent call that is about to start, or refuse it."""
        if brake := self.brake():
            raise brake
        run = job.context.run
        self._attempts[run.id, run.last.number] = run.last.cost
        self._total.agents += 1


@dataclass
class _Gate:
    allowance: Allowance
    access: Access

    @asynccontextmanager
    async def hold(self, job: Job) -> AsyncIterator[None]:
        call = job.call
        if call.kind not in _ANY_ACCESS and _exceeds(call.access, self.access):
            message = (
                f'`{call.label}` needs access="{call.access}", and this run has "{self.access}"'
            )
            raise AgentError(message, kind="tool_denied") if job.ticket else NotAllowed(message)
        async with self.allowance.seat(job) if job.ticket else nullcontext():
            yield

    def admit(self, job: Job) -> None:
        if job.call.kind == "agent":
            self.allowance.charge(job)
