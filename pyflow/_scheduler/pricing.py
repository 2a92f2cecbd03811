"""What a turn cost: by the config's price, else the vendor's figure, else the list price.

A cost that none of them gives is unknown, which is never the same as zero.
"""

import math
import re

from pyflow.vendors import Price, Spend


def cost_of(spend: Spend, price: Price | None) -> float | None:
    """The cost of `spend` in USD, or `None` if it cannot be known."""
    reported = spend.cost_usd
    is_free = price is not None and not (price.input or price.output)
    if not (spend.input or spend.output or reported is not None or is_free):
        return None  # The vendor could not tell what the turn used.
    if reported is not None and not 0 <= reported < math.inf:
        reported = None
    read, written = max(spend.cache_read, 0), max(spend.cache_write, 0)
    output = max(spend.output, 0)
    fresh = max(spend.input - read - written, 0)
    if price is not None:
        # A figure that comes without tokens adds nothing: they are charged when they come.
        return (
            fresh * price.input
            + read * (price.input if price.cache_read is None else price.cache_read)
            + written * (price.input if price.cache_write is None else price.cache_write)
            + output * price.output
        ) / 1e6
    if reported is not None or not spend.model:
        return reported
    return _list_price(spend.model, fresh, read, written, output)


def _list_price(model: str, fresh: int, read: int, written: int, output: int) -> float | None:
    """By the table that ships in genai-prices, for `NAME`, `PROVIDER:NAME` or `PROVIDER/NAME`."""
    from genai_prices import Usage, calc_price

    usage = Usage(
        input_tokens=fresh + read + written,
        cache_read_tokens=read,
        cache_write_tokens=written,
        output_tokens=output,
    )
    prefixed = re.fullmatch(r"([\w-]+)[:/](.+)", model)
    provider, name = prefixed.groups() if prefixed else (None, model)
    try:
        return float(calc_price(usage, name, provider_id=provider).total_price)
    except (LookupError, ValueError):
        return None
