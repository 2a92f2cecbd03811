"""The limits that refuse new work. They are charged as a call starts, and never stop one."""

from collections.abc import Mapping

from pyflow._base.clock import Clock
from pyflow._base.config import Limits
from pyflow._base.text import count
from pyflow._journal.fold import Run
from pyflow._journal.record import Record
from pyflow.errors import BrakeError

_TO_FILL_IN = {"max_agents": "N", "max_cost": "USD", "max_tokens": "N"}


class Brakes:
    def __init__(self, limits: Limits, run: Run, clock: Clock) -> None:
        self._limits, self._run, self._clock = limits, run, clock
        self._began = clock.now()
        self.unpriced: str | None = None
        """A vendor that has shown, in this attempt, that its cost cannot be known."""
        # A turn that was cut short has no price, though its vendor has.
        answered = [each for each in run.records.values() if each.status == "ok"]
        self._were_unpriced = {_model_of(each) for each in answered if each.cost.unpriced}
        self._were_unpriced -= {_model_of(each) for each in answered if each.cost.usd}

    def was_unpriced(self, vendor: str, call: Record) -> bool:
        """Whether an earlier attempt found that this vendor and the call's model have no price."""
        return (vendor, call.request.get("model")) in self._were_unpriced

    def refusal(self, *, counted: bool = False) -> BrakeError | None:
        """Why no agent call may start now. One that is `counted` began in an earlier attempt."""
        limits, cost = self._limits, self._run.cost
        if not counted and self._run.agents >= limits.max_agents:
            message = f"the limit of {count(limits.max_agents, 'agent call')} is reached"
            return BrakeError(message, kind="max_agents")
        if limits.max_cost is not None and cost.usd >= limits.max_cost - 1e-9:
            message = f"${cost.usd:.4g} is spent, of a limit of ${limits.max_cost:g}"
            return BrakeError(message, kind="max_cost")
        if limits.max_cost is not None and self.unpriced:
            return BrakeError(
                f"the cost of {self.unpriced} is unknown, so a limit on cost cannot be kept. "
                f"Set its price under [vendors.{self.unpriced}]; a price of 0 leaves it out",
                kind="max_cost",
            )
        if limits.max_tokens is not None and cost.tokens >= limits.max_tokens:
            message = f"{cost.tokens:,} tokens are used, of {limits.max_tokens:,}"
            return BrakeError(message, kind="max_tokens")
        return self.overdue()

    def overdue(self) -> BrakeError | None:
        deadline = self._limits.deadline
        if deadline is not None and self._clock.now() - self._began >= deadline:
            return BrakeError(f"the deadline of {deadline:g} s has passed", kind="deadline")
        return None


def _model_of(call: Record) -> tuple[str | None, str | None]:
    return call.vendor, call.request.get("model")


def loosened(limits: Limits) -> Limits:
    """A dry run goes past the limits to show by how much. It still has to end."""
    return Limits(max_agents=max(10_000, 2 * limits.max_agents), parallel=limits.parallel)


def flag_to_raise(limit: str | None, raised: Mapping[str, float] | None = None) -> str:
    """What to add to `pyflow resume` to get past this limit, with the values that are known."""
    values = {limit: _TO_FILL_IN[limit]} if limit in _TO_FILL_IN else {}
    values |= {name: f"{value:.12g}" for name, value in (raised or {}).items()}
    return "".join(f" --{name.replace('_', '-')} {value}" for name, value in values.items())


def way_on(limit: str | None, run_id: str, raised: Mapping[str, float] | None = None) -> str:
    """How to go on from a brake, raising `limit` if that will help."""
    return f"To go on: pyflow resume {run_id}{flag_to_raise(limit, raised)}"
