"""JSON data laid out for a person: aligned fields, bullets, tables, wrapped text."""

import json
import textwrap
from typing import Any

from pyflow._base.protocol import Json
from pyflow._base.text import printable
from pyflow._cli.styles import Line, Piece, cells, table, width_of

_WIDEST_KEY = 24
_NARROWEST = 20


def pretty(value: Json, width: int) -> list[Line]:
    """Text alone is left as it is. Nothing is cut short, however deep or long."""
    return [[line] for line in value.split("\n")] if isinstance(value, str) else _any(value, width)


def _any(value: Json, width: int) -> list[Line]:
    width = max(width, _NARROWEST)
    if _is_flat(value):
        return _text(value, width)
    if isinstance(value, dict):
        return _fields(value, width)
    return _table(value, width) or _items(value, width)


def _is_flat(value: Json) -> bool:
    return not (value and isinstance(value, dict | list))


def _word(value: Json) -> Piece:
    if value and isinstance(value, str):
        return value
    is_nothing = value is None or value in ("", [], {})
    return json.dumps(value), "dim" if is_nothing else "cyan"


def _text(value: Json, width: int) -> list[Line]:
    if not isinstance(word := _word(value), str):
        return [[word]]
    lines: list[Line] = []
    for line in printable(word).rstrip("\n").expandtabs(4).split("\n"):
        # A path or an address stays whole, so that it can be clicked or copied.
        room = width * len(line) // max(cells(line), 1)
        parts = textwrap.wrap(line, room or 1, break_long_words=False, break_on_hyphens=False)
        lines += [[part] for part in parts or [""]]
    return lines


def _fields(fields: dict[str, Json], width: int) -> list[Line]:
    keys = [width_of([key]) for key, value in fields.items() if _is_flat(value)]
    column = max((key for key in keys if key <= min(_WIDEST_KEY, width // 2)), default=0) + 2
    lines: list[Line] = []
    for key, value in fields.items():
        slack = column - width_of([key])
        if _is_flat(value) and slack >= 2:
            lines += _indented([(key, "bold"), " " * slack], _any(value, width - column))
        else:
            lines += [[(key, "bold")], *_indented(["  "], _any(value, width - 2))]
    return lines


def _items(items: list[Json], width: int) -> list[Line]:
    blocks = [_indented([("• ", "dim")], _any(item, width - 2)) for item in items]
    gap: list[Line] = [[]] if any(len(block) > 2 for block in blocks) else []
    return [line for block in blocks for line in (*gap, *block)][len(gap) :]


def _table(items: list[Any], width: int) -> list[Line] | None:
    """For records with the same short fields, if they fit side by side."""
    keys = list(items[0]) if isinstance(items[0], dict) else []
    if not keys or not all(isinstance(item, dict) and list(item) == keys for item in items):
        return None
    values = [value for item in items for value in item.values()]
    if not all(_is_flat(value) and str(value).isprintable() for value in values):
        return None
    rows: list[list[Piece]] = [[(key, "dim") for key in keys]]
    rows += [[_word(value) for value in item.values()] for item in items]
    numbers = [n for n, key in enumerate(keys) if type(items[0][key]) in (int, float)]
    lines = table(rows, None, elastic=0, right=numbers)
    return lines if max(map(width_of, lines)) <= width else None


def _indented(lead: Line, block: list[Line]) -> list[Line]:
    indent = [" " * width_of(lead)]
    return [line and [*(indent if n else lead), *line] for n, line in enumerate(block)]
