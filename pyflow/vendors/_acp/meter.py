"""What a session spends, as deltas. Agents give cost as a running total, and tokens many ways."""

from dataclasses import replace

from pydantic import ValidationError

from pyflow.vendors._acp.profiles import Profile
from pyflow.vendors._acp.wire import Quota, Reply, Usage, UsageUpdate, dig
from pyflow.vendors._base import Spend


class Meter:
    def __init__(self, profile: Profile, *, fresh: bool) -> None:
        self._profile = profile
        # A reopened session's total may or may not hold what an earlier process was charged.
        self._charged: float | None = 0 if fresh else None
        self._total: float | None = None
        self._ticks = 0
        self._reported_model: str | None = None

    def note(self, update: UsageUpdate, *, in_turn: bool) -> None:
        if update.cost and update.cost.currency == "USD":
            self._total = update.cost.amount
            if self._charged is None and not in_turn:
                self._charged, self._total = self._total, None
        if in_turn and self._profile.ticks:
            self._ticks += update.used
        if isinstance(model := dig(update.meta, "_claude/model"), str):
            self._reported_model = model

    def settle(self, reply: Reply | None, model: str | None) -> list[Spend]:
        """What a prompt cost. It has no `reply` if it failed."""
        try:
            by_model = Quota.model_validate(dig(reply and reply.meta, "quota")).models
        except ValidationError:  # `_meta` is free for any agent to use in its own way
            by_model = []
        model = self._reported_model or (by_model[-1].model if by_model else model)
        if by_model and self._profile.usage == "by_model":
            spends = [tokens(each.tokens, each.model) for each in by_model]
        elif reply and reply.usage and self._profile.usage != "chunks":
            spends = [tokens(reply.usage, model)]
        else:
            spends = [Spend(input=self._ticks, model=model)] if self._ticks else []
        self._ticks = 0
        total, self._total = self._total, None
        if total is None:
            return spends
        charged, self._charged = self._charged, total
        # An agent that does not know its model's price says that the model is free.
        if charged is None or total == charged:
            return spends
        first, *others = spends or [Spend(model=model)]
        cost = total - charged if total > charged else total
        return [replace(first, cost_usd=cost), *(replace(each, cost_usd=0) for each in others)]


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
