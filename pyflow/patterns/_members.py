"""Who takes part in a pattern: each member is a vendor's name, or some of `agent`'s options."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from pyflow._sandbox.flow.agents import Options

Member: TypeAlias = "str | Options | None"


def options_of_each(members: int | Sequence[Member], options: Options, name: str) -> list[Options]:
    """The options of each member's call. A number stands for that many of the default vendor."""
    if isinstance(members, str | Mapping):
        raise TypeError(f"{name} takes a list: write {name}=[{members!r}]")
    each = [None] * members if isinstance(members, int) else list(members)
    if not each:
        raise ValueError(f"{name}={members!r} leaves nobody to ask")
    return [options | ({"vendor": one} if isinstance(one, str) else one or {}) for one in each]


def labelled(options: Options, text: str, mark: str) -> Options:
    """`options`, with a label that tells this member's call from the others'."""
    label = options.get("label") or " ".join(text[:400].split())[:50]
    return options | {"label": f"{label} {mark}"}
