"""An estimate in words, and the limits that would let a run finish. Pure."""

import math
from collections.abc import Mapping
from typing import Any

from pyflow._base.text import count, dollars
from pyflow._journal.events import Estimate, Spent


def in_words(estimate: Estimate) -> str:
    """`about $9.00 ($6.00 to $13.50), from 3 calls`."""
    cost, low, high = estimate.cost_usd, estimate.low_usd, estimate.high_usd
    if cost is None or low is None or high is None:
        return "an unknown amount, since no such call has been priced yet"
    if not estimate.calls:
        return "nothing"
    said = f"about {dollars(cost)} ({dollars(low)} to {dollars(high)})"
    said += f", from {count(estimate.based_on, 'call')}"
    if estimate.unknown:
        said += f", plus {count(estimate.unknown, 'call')} with no price to go by"
    return said


def limits_for(
    rest: Estimate, spent: Spent, limits: Mapping[str, Any], reached: str | None
) -> dict[str, float]:
    """New values for the limit that was `reached`, and for any other that the `rest` would pass."""
    usd, tokens, agents = spent
    share = rest.calls / max(agents, 1)
    # With nothing better to go by, calls count as the run's own so far, with room to spare.
    likely_usd, most_usd = usd * share, 1.5 * usd * share
    if rest.cost_usd is not None and rest.high_usd is not None and rest.calls:
        with_unknown = rest.calls / (rest.calls - rest.unknown)
        likely_usd, most_usd = rest.cost_usd * with_unknown, rest.high_usd * with_unknown
    needs = {
        "max_agents": (agents + rest.calls, agents + rest.calls),
        "max_cost": (usd + likely_usd, _rounded_up(usd + most_usd)),
        "max_tokens": (tokens * (1 + share), round(_rounded_up(tokens * (1 + 1.5 * share)))),
    }
    return {
        name: enough
        for name, (likely, enough) in needs.items()
        if (limit := limits.get(name)) is not None
        if enough > limit and (name == reached or likely > limit)
    }


def _rounded_up(amount: float) -> float:
    """To two digits."""
    if amount <= 0:
        return 0
    unit = 10.0 ** (math.floor(math.log10(amount)) - 1)
    return round(math.ceil(amount / unit) * unit, 9)
