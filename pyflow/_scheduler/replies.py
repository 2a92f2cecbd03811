"""From an agent's reply to the JSON values that it may mean.

The caller takes the first candidate that fits its schema. A missed value costs one repair turn,
but a wrong one passes for the answer: `[]` fits every list schema, and reads as "nothing found".
So whatever is doubtful is left out. Every scan goes forward only, and so takes linear time.
"""

import math
import re
from collections import deque
from collections.abc import Iterator
from typing import Any

from pydantic_core import from_json

from pyflow._base.protocol import MAX_NESTING

_MOST = 4
"""How many fenced blocks are tried, and how many values in prose."""
_FLOOD = 50_000
"""After this many values, prose is given up on, as if it had been cut short."""

_SCALAR = r"(?:[-+.\d][-+.\deE]*+|true|false|null|True|False|None|NaN)"
# A bracket that begins something like JSON, as those of a link or of `[0, 5)` do not.
_OPENING = re.compile(
    rf"""\{{\s*+(?:["'}}/]|\w++\s*+:|\Z)"""
    rf"""|\[\s*+(?:{_SCALAR}\s*+,\s*+)*+(?:["'{{\[\]]|//|/\*|(?:{_SCALAR}\s*+)?(?:\]|\Z))"""
)
_TO_BRACKET = re.compile(r'(?:[^"{}\[\]]++|"(?:[^"\\]++|\\.)*+")*+([{}\[\]])', re.DOTALL)
_GOES_ON = re.compile(r"""\s*+(?:,\s*+)?[\]}]|\s*+,\s*+(?=["{\[])""")
_ASIDE = re.compile(r"\[[\d\s,]*+\]|\{\s*+\}")
_LINE_END = re.compile(r"[ \t\r]*+(?:\n|\Z)")
_FENCE = re.compile(r"^[ \t]*+(`{3,}+|~{3,}+)[ \t]*+([^\s`]*+)[^\n`]*+$", re.MULTILINE)
_WORDS = {"true": "true", "yes": "true", "false": "false", "no": "false", "none": "null"}


def candidates(text: str) -> Iterator[Any]:
    """The values that `text` may mean, best first. The last is always the text itself."""
    text = text.removeprefix("\ufeff").strip()
    if text.startswith("<think>"):
        # Open reasoning models put their drafts before the answer.
        text = text.partition("</think>")[2].lstrip()
    try:
        values = [_parse(text)]
    except ValueError:
        values = []
        for piece in dict.fromkeys(_pieces(text)):
            try:
                values.append(_parse(piece))
            except ValueError:
                continue
    yield from values
    yield text


def is_too_deep(text: str) -> bool:
    """Whether more brackets open in a row than any value may have around it."""
    return "[" * (MAX_NESTING + 1) in re.sub(r"[^][{}]+", "", text).replace("{", "[")


def _parse(source: str) -> Any:
    """The value in `source`, or a `ValueError` if there is none that a journal could hold."""
    value = from_json(source.encode(), allow_inf_nan=False)
    level = [value]
    for _ in range(MAX_NESTING + 1):
        if any(isinstance(item, float) and not math.isfinite(item) for item in level):
            raise ValueError("a number is too large")
        nested = [item for item in level if isinstance(item, list | dict)]
        if not nested:
            return value
        level = [x for item in nested for x in (item.values() if isinstance(item, dict) else item)]
    raise ValueError("nested too deeply")


def _pieces(text: str) -> Iterator[str]:
    """The parts of `text` that may be its answer, best first.

    An aside is a `[]` or a `[1]` within a sentence. It counts only if there is no other value,
    not even a broken one, which is kept as `""`.
    """
    values: deque[str] = deque(maxlen=_MOST)
    asides: deque[str] = deque(maxlen=_MOST)
    cut = 0
    for count, (start, end, whole) in enumerate(_spans(text)):
        if end is None or count == _FLOOD:
            # The answer was cut short, and whatever came before it was a draft or an example.
            values, cut = deque([""]), start
            break
        piece, before = text[start:end], text[max(0, start - 40) : start]
        lead = before.rstrip(" \t`*")[-1:]
        if before[-1:].isalnum() or before.endswith(("_", ")", "]")):
            continue  # A subscript: `row[0]`.
        if not _ASIDE.fullmatch(piece) or (lead in ("", "\n") and _LINE_END.match(text, end)):
            values.append(piece if whole else "")
        elif whole and (piece[1:-1].strip() or lead in ("", ":")):
            asides.append(piece)
    yield from reversed(deque(_fenced(text, cut), maxlen=_MOST))
    yield from reversed(values or asides)
    word = text.strip("*_`").rstrip(".!").strip("*_`")
    yield _WORDS.get(word.lower(), word)


def _spans(text: str) -> Iterator[tuple[int, int | None, bool]]:
    """Each outermost bracket's start, its end if it has one, and whether it stands on its own."""
    position, sequel = 0, -1
    while opening := _OPENING.search(text, position):
        start = opening.start()
        end = _closing(text, start)
        if end is None:
            yield start, None, False
            return
        goes_on = _GOES_ON.match(text, end)
        yield start, end, not goes_on and start != sequel
        position, sequel = end, goes_on.end() if goes_on else -1


def _closing(text: str, position: int) -> int | None:
    """Where the bracket at `position` is closed."""
    expected: list[str] = []
    while len(expected) <= MAX_NESTING and (found := _TO_BRACKET.match(text, position)):
        position = found.end()
        if found[1] in "[{":
            expected.append("]" if found[1] == "[" else "}")
        elif found[1] != expected.pop():
            return None
        elif not expected:
            return position
    return None


def _fenced(text: str, after: int) -> Iterator[str]:
    """The blocks past `after` that are fenced as JSON, or as no language at all."""
    opened = None
    for fence in _FENCE.finditer(text):
        if opened is None:
            opened = fence
        elif not fence[2] and fence[1].startswith(opened[1]):
            if opened.end() > after and opened[2].lower() in ("", "json", "jsonc", "json5"):
                yield text[opened.end() : fence.start()].strip()
            opened = None
