"""Counting the calls in flight toward `max_cost`, each at what it is likely to cost. No I/O."""

from collections import Counter, defaultdict
from typing import NamedTuple

from pyflow._estimates.prices import Basis
from pyflow._journal.record import Cost, Record

_FEW = 8
"""So many calls at most are in flight before any price is known."""
_GROWTH = 10
"""More start on the word of earlier runs only if their prices could grow so many times."""
_PRESUMED_USD = 5.0
"""A call with nothing to go by counts as this much, or as the dearest so far if that is more."""


class Expense(NamedTuple):
    """A call, and the mean cost of its like in earlier runs and attempts, if there were any."""

    call: Record
    basis: Basis
    usual: float | None


class InFlight:
    """The calls under way that will add to `spent`, under a `limit` on it."""

    def __init__(self, limit: float, spent: Cost) -> None:
        self._limit, self._spent = limit, spent
        self.expenses: set[Expense] = set()
        self._answered = Counter[Basis]()
        self._paid: dict[Basis, float] = defaultdict(float)
        self._dearest = 0.0

    def has_room(self) -> bool:
        """Whether another call may start. If not, it waits for some of these to end."""
        likely = {each: self._likely(each) for each in self.expenses}
        if not self._answered and len(likely) >= _FEW:
            if sum(usd is None for usd in likely.values()) >= _FEW:
                return False
            likely = {each: usd and _GROWTH * usd for each, usd in likely.items()}
        presumed = max(_PRESUMED_USD, self._dearest)
        to_come = sum(
            max((presumed if usd is None else usd) - each.call.cost.usd, 0)
            for each, usd in likely.items()
        )
        return not likely or self._spent.usd + to_come < self._limit - 1e-9

    def learn(self, answered: Expense) -> None:
        if not (cost := answered.call.cost).unpriced:
            self._answered[answered.basis] += 1
            self._paid[answered.basis] += cost.usd
            self._dearest = max(self._dearest, cost.usd)

    def _likely(self, expense: Expense) -> float | None:
        """The higher of its costs then and now, since a prompt may have grown."""
        if answered := self._answered[expense.basis]:
            return max(self._paid[expense.basis] / answered, expense.usual or 0)
        return expense.usual
