"""What a session spends, as deltas. Agents give cost as a running total, and tokens many ways."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pydantic import ValidationError

from pyflow.vendors._acp.profiles import Profile
from pyflow.vendors._acp.wire import Quota, Reply, Usage, UsageUpdate, dig
from pyflow.vendors._base import Spend

_COUNTS = ("input", "output", "cache_read", "cache_write")


class Meter:
    """Collects a session's usage updates, and turns them into `Spend` after each prompt."""

    def __init__(self, profile: Profile, *, fresh: bool) -> None:
        self._profile = profile
        # A reopened session's total may or may not hold what an earlier process was charged.
        self._charged: float | None = 0 if fresh else None
        self._total: float | None = None
        self._advanced = 0.0
        self._sizes: list[int] = []
        self._reported_model: str | None = None

    def note(self, update: UsageUpdate, *, in_turn: bool) -> None:
        if update.cost and update.cost.currency == "USD":
            self._total = update.cost.amount
            if self._charged is None and not in_turn:
                self._charged, self._total = self._total, None
        if in_turn and self._profile.ticks:
            self._sizes.append(update.used)
        if isinstance(model := dig(update.meta, "_claude/model"), str):
            self._reported_model = model

    def advance(self, model: str | None) -> Spend | None:
        """What the prompt has cost since this was last asked, if the agent says so as it goes."""
        if self._total is None or self._charged is None:
            return None
        if (cost := self._total - self._charged - self._advanced) <= 0:
            return None
        self._advanced += cost
        return Spend(cost_usd=cost, model=self._reported_model or model)

    def settle(self, reply: Reply | None, model: str | None, *, worked: bool) -> list[Spend]:
        """What a prompt cost. It has no `reply` if it failed, which it may do after it `worked`."""
        try:
            by_model = Quota.model_validate(dig(reply and reply.meta, "quota")).models
        except ValidationError:  # `_meta` is free for any agent to use in its own way
            by_model = []
        model = self._reported_model or (by_model[-1].model if by_model else model)
        sizes, self._sizes = self._sizes, []
        ticks, per_call = sum(sizes), self._profile.ticks or 1
        has_total = self._total is not None
        cost, advanced, self._advanced = self._cost(), self._advanced, 0.0
        cost = cost and max(cost - advanced, 0)
        if self._profile.usage == "chunks":
            spends = []
        elif by_model and self._profile.usage == "by_model":
            spends = [tokens(each.tokens, each.model) for each in by_model]
        elif reply and reply.usage and (reply.usage.total_tokens or not ticks):
            spends = [tokens(reply.usage, model)]
        elif ticks or worked:
            # With no tokens either, this says that the cost is unknown, which is not zero.
            spends = [Spend(input=ticks // per_call, model=model)]
            has_total = cost is not None
        else:
            spends = []
        if cost is None:
            if spends and not has_total:
                self._charged = None  # or the next total would charge this work again
            calls = [size for size in sizes[per_call - 1 :: per_call] if size]
            return [share for spend in spends for share in _by_call(spend, calls)]
        first, *others = spends or [Spend(model=model)]
        return [replace(first, cost_usd=cost), *(replace(each, cost_usd=0) for each in others)]

    def _cost(self) -> float | None:
        total, self._total = self._total, None
        if total is None:
            return None
        charged, self._charged = self._charged, total
        # An agent that does not know its model's price says that the model is free.
        if charged is None or total == charged:
            return None
        return total - charged if total > charged else total


def _by_call(spend: Spend, sizes: Sequence[int]) -> Iterator[Spend]:
    """A turn's tokens, shared among its model calls by their sizes.

    A long request has a higher price for each token, which a sum of short ones must not get.
    """
    for index, size in enumerate(sizes[:-1]):
        left = sum(sizes[index:])
        share = {name: getattr(spend, name) * size // left for name in _COUNTS}
        yield replace(spend, **share)
        spend = replace(spend, **{name: getattr(spend, name) - share[name] for name in _COUNTS})
    yield spend


def tokens(usage: Usage, model: str | None) -> Spend:
    """Agents differ on whether input includes the cache, and output thought. The total tells."""
    cache_read = usage.cached_read_tokens or usage.cached_input_tokens
    cached = cache_read + usage.cached_write_tokens
    rest = usage.total_tokens - usage.input_tokens - usage.output_tokens
    cache_apart = cached > usage.input_tokens or rest in (cached, cached + usage.thought_tokens)
    input = usage.input_tokens + (cached if cache_apart else 0)
    return Spend(
        input=input,
        output=max(usage.output_tokens, usage.total_tokens - input),
        cache_read=cache_read,
        cache_write=usage.cached_write_tokens,
        model=model,
    )
