"""Who takes part in a pattern: each seat is a vendor's name, or some of `agent`'s options."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from pyflow._sandbox.flow.agents import Options

Seat: TypeAlias = "str | Options | None"


def seated(seats: int | Sequence[Seat], options: Options, name: str) -> list[Options]:
    """The options of each seat's call. A number stands for that many of the default vendor."""
    if isinstance(seats, str | Mapping):
        raise TypeError(f"{name} takes a list: write {name}=[{seats!r}]")
    each = [None] * seats if isinstance(seats, int) else list(seats)
    if not each:
        raise ValueError(f"{name}={seats!r} leaves nobody to ask")
    return [options | ({"vendor": seat} if isinstance(seat, str) else seat or {}) for seat in each]


def labelled(options: Options, text: str, mark: str) -> Options:
    """`options`, with a label that tells this seat's call from the others'."""
    label = options.get("label") or " ".join(text[:400].split())[:50]
    return options | {"label": f"{label} {mark}"}
