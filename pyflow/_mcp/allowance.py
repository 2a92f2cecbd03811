"""What the operator allows a client. Every call of every one of its runs passes through here.

The limits are those of one run, applied to all of the runs together, for as long as this process
lives. A client may ask for less for a run, and never for more.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import get_args

import anyio

from pyflow._api.reports import RunView
from pyflow._api.runs import RunOptions
from pyflow._base.clock import Clock
from pyflow._base.config import Limits, load_config
from pyflow._base.protocol import Access
from pyflow._engine.context import Job
from pyflow._engine.gate import Gate
from pyflow._journal.fold import Cost, Run
from pyflow._mcp.seats import Seats
from pyflow._scheduler.brakes import Brakes
from pyflow._workspace.grants import Grants
from pyflow.errors import AgentError, BrakeError, NotAllowed, UsageError

# A command answers to the grants, and a question touches no file, whatever their `access` says.
_ANY_ACCESS = ("command", "ask", "checkpoint")


def _exceeds(access: Access, most: Access) -> bool:
    return get_args(Access).index(access) > get_args(Access).index(most)


class Allowance:
    """`operator` holds the options that the server was started with."""

    def __init__(self, project: Path, operator: RunOptions, access: Access) -> None:
        config = load_config(project)
        self.project, self.operator, self.access = project, operator, access
        self.limits = (operator.limits or Limits())._over(config.limits)
        self.allow = list(dict.fromkeys([*config.allow, *operator.allow]))
        Grants(self.allow)  # A bad pattern is refused now, while the operator can see it.
        self._clock, self._total = Clock(), Run()
        self._brakes = Brakes(self.limits, self._total, self._clock)
        self._attempts: dict[tuple[str, int], Cost] = {}
        self.seats, self.hook_turn = Seats(self.limits), anyio.Lock()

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
            return BrakeError(
                f"{refusal}. This is over all of this server's agent calls and flow runs, "
                "and only its operator can lift that",
                kind=refusal.kind,
            )
        return None

    def options(
        self,
        *,
        access: Access | None = None,
        limits: Limits | None = None,
        allow: Sequence[str] | None = None,
        resuming: RunView | None = None,
    ) -> RunOptions:
        """Run options on the operator's terms or narrower ones, whatever an earlier attempt had."""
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
        return RunOptions(
            project=self.project,
            # A resumed run keeps its vendor, or the calls that it has paid for would not match.
            vendor=None if resuming else self.operator.vendor,
            model=None if resuming else self.operator.model,
            limits=self._narrowed(limits or Limits(), resuming),
            allow=allow,
            grants=allow,
            step=bool(self.operator.step),
            unconfined=bool(self.operator.unconfined),
            gate=_Gate(self, access or self.access),
        )

    def _narrowed(self, asked: Limits, run: RunView | None) -> Limits:
        """A run's own limits are no more than is left, so that `budget()` tells it the truth."""
        limits = self.limits.model_dump()
        for name, value in asked.model_dump(exclude_unset=True, exclude_none=True).items():
            if limits[name] is not None and value > limits[name]:
                raise UsageError(f"{name} is more than this server's {limits[name]:g}")
            limits[name] = value
        cost, agents = (run.total_cost, run.total_agents) if run else (Cost(), 0)
        before = {"max_agents": agents, "max_cost": cost.usd, "max_tokens": cost.tokens}
        for name, left in self.left().items():
            most = before.get(name, 0) + left
            limits[name] = min(most, limits[name]) if name in asked.model_fields_set else most
        return Limits(**limits)

    def check(self) -> None:
        if brake := self.brake():
            raise brake

    def charge(self, job: Job) -> None:
        """Count an agent call that is about to start, or refuse it."""
        self.check()
        run = job.context.run
        self._attempts[run.id, run.last.number] = run.last.cost
        self._total.agents += 1

    def learn(self, job: Job) -> None:
        """Take over what an agent call's run has found out about its vendor's prices."""
        self._brakes.unpriced = self._brakes.unpriced or job.context.brakes.unpriced


class _Gate(Gate):
    """How one run, with at most this `access`, draws on the allowance."""

    def __init__(self, allowance: Allowance, access: Access) -> None:
        super().__init__()
        self._allowance, self._access = allowance, access
        self.hook_turn = allowance.hook_turn

    @asynccontextmanager
    async def hold(self, job: Job) -> AsyncIterator[None]:
        call = job.call
        if call.kind not in _ANY_ACCESS and _exceeds(call.access, self._access):
            message = (
                f'`{call.label}` needs access="{call.access}", and this run has "{self._access}"'
            )
            raise AgentError(message, kind="tool_denied") if job.ticket else NotAllowed(message)
        if job.ticket is None:
            yield
            return
        async with self._allowance.seats.hold(job):
            self._allowance.check()  # The hook is not asked about a call that cannot start.
            try:
                yield
            finally:
                self._allowance.learn(job)

    def aside(self, job: Job) -> AbstractAsyncContextManager[None]:
        return self._allowance.seats.aside(job)

    def admit(self, job: Job) -> None:
        if job.call.kind == "agent":
            self._allowance.charge(job)

    def counts(self) -> dict[str, float]:
        usd, _, agents = self._allowance.tally().spent
        return {"agents": agents, "running": self._allowance.seats.running, "cost_usd": usd}
