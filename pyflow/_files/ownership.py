"""Whose change a difference is. No I/O.

`docs/changes.md` has the table that `attribute` goes through.
"""

from collections.abc import Collection, Mapping
from typing import Literal

from msgspec import Struct

from pyflow._files.states import Change, State, alike, content_of
from pyflow._journal.file_log import TreeLog

AfterDeath = Mapping[str, Literal["surely", "perhaps"]]
"""The paths that changed after a kill had ended pyflow's processes."""


class Attribution(Struct):
    """Differences, sorted into the calls', someone else's, and nobody's."""

    by: dict[tuple[str, ...], dict[str, tuple[State, State]]] = {}
    unsure: set[str] = set()
    edits: dict[str, tuple[State, State]] = {}
    nobodys: dict[str, State] = {}
    by_products: list[str] = []


def attribute(
    log: TreeLog,
    found: Change,
    exempt: Collection[str],
    after_death: AfterDeath,
    *,
    is_private: bool,
) -> Attribution:
    """`exempt` paths are known to be someone else's, unless a call has named them."""
    claims, result = log.claims, Attribution()
    writers = tuple(id for id in claims if claims[id].reach == "anything")
    readers = tuple(id for id in claims if claims[id].reach == "existing")
    for path, (was, now) in found.items():
        named = tuple(id for id in claims if path in claims[id].paths)
        foretold = tuple(id for id in named if now and claims[id].content == content_of(now))
        is_the_persons = path in exempt or after_death.get(path) == "surely"
        is_by_product = was is None or path in log.by_products
        if named:
            owners, is_sure = foretold or named, bool(foretold) or path not in after_death
        elif (writers or (readers and not is_by_product)) and not is_the_persons:
            owners, is_sure = writers or readers, is_private and path not in after_death
        elif readers and not is_the_persons:
            result.nobodys[path] = now
            result.by_products.append(path)
            continue
        elif alike(was, now) or (log.is_blind and path not in after_death):
            result.nobodys[path] = now
            continue
        else:
            result.edits[path] = was, now
            continue
        result.by.setdefault(owners, {})[path] = was, now
        if not is_sure:
            result.unsure.add(path)
    return result
