"""Lines for a person: pieces of text with a tone each, and the one place where they become bytes.

Whatever an agent or a flow wrote goes into a line as it is. `render` makes all of it harmless, and
only then adds the escape codes of our own.
"""

import os
import re
import sys
import unicodedata
from collections.abc import Collection, Sequence
from typing import Literal, TextIO

import click

from pyflow._base.text import dollars, printable

Tone = Literal["", "bold", "dim", "red", "green", "yellow", "cyan"]
Piece = str | tuple[str, Tone]
Line = Sequence[Piece]

# A flag stays with its quoted value, so that the two can be copied together.
_WORD = re.compile(r" +|--[\w-]+ '[^']*'\S*|[^ ]+")
_STATUSES: dict[str, tuple[str, Tone]] = {
    "ok": ("✓", "green"),
    "reused": ("↺", "dim"),
    "cached": ("↺", "dim"),
    "restored": ("↺", "cyan"),
    "taken back": ("↶", "dim"),
    "running": ("▸", "cyan"),
    "waiting": ("·", "dim"),
    "not started": ("·", "dim"),
    "cancelled": ("-", "dim"),
    "skipped": ("-", "yellow"),
    "failed": ("✗", "red"),
    "unreadable": ("?", "red"),
}


def mark(status: str) -> tuple[str, Tone]:
    """The sign and the tone for the status of a call or a run."""
    return _STATUSES.get(status, ("!", "yellow"))


def is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


def can_ask() -> bool:
    """Whether a person would see a question, and could type the answer."""
    return is_terminal(sys.stdin) and is_terminal(sys.stderr)


def is_capable(stream: TextIO | None) -> bool:
    """Whether `stream` is a terminal that understands escape codes."""
    return is_terminal(stream) and os.environ.get("TERM") != "dumb"


def has_colour(stream: TextIO | None) -> bool:
    return is_capable(stream) and not os.environ.get("NO_COLOR")


def size_of(stream: TextIO) -> tuple[int, int]:
    """A terminal's columns and rows."""
    try:
        columns, rows = os.get_terminal_size(stream.fileno())
    except (OSError, ValueError):
        columns = rows = 0
    return columns or 80, rows or 24


def render(line: Line, *, colour: bool) -> str:
    return "".join(_styled(printable(text), tone if colour else "") for text, tone in _toned(line))


def _toned(line: Line) -> list[tuple[str, Tone]]:
    return [(piece, "") if isinstance(piece, str) else piece for piece in line]


def _styled(text: str, tone: Tone) -> str:
    if not (text and tone):
        return text
    if tone == "bold":
        return click.style(text, bold=True)
    if tone == "dim":
        return click.style(text, dim=True)
    return click.style(text, fg=tone)


def cells(text: str) -> int:
    """How many columns `text` takes up."""
    return len(text) if text.isascii() else sum(map(_cells_of, text))


def _cells_of(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):  # Accents, joiners and the like.
        return 0
    return 2 if unicodedata.east_asian_width(character) in ("W", "F") else 1


def width_of(line: Line) -> int:
    return sum(cells(printable(text)) for text, _ in _toned(line))


def fit(line: Line, width: int) -> Line:
    """`line` on one row of at most `width` columns, with an ellipsis where it is cut."""
    kept: list[Piece] = []
    for whole, tone in _toned(line):
        text = printable(whole[: 4 * width + 4].replace("\n", " ").replace("\t", " "))
        kept.append((text, tone))
        if (width := width - cells(text)) < 0:
            return _cut(_toned(kept), 1 - width)
    return kept


def _cut(pieces: list[tuple[str, Tone]], excess: int) -> Line:
    while pieces and excess > 0:
        text, tone = pieces.pop()
        while text and excess > 0:
            text, excess = text[:-1], excess - cells(text[-1])
        if excess <= 0:
            pieces.append((text + "…", tone))
    return pieces


def wrap(line: Line, width: int) -> list[Line]:
    """`line` broken between words. Text with lines of its own, and a bold command, stay whole."""
    pieces = _toned(line)
    if width_of(line) <= width or any("\n" in text for text, _ in pieces):
        return [line]
    first = pieces[0][0]
    indent = " " * (len(first) - len(first.lstrip(" ")) + 2)
    rows: list[list[Piece]] = [[]]
    used, gap = 0, ""
    for text, tone in pieces:
        for word in [text] if tone == "bold" else _WORD.findall(text):
            if word.isspace():
                gap += word
                continue
            length = width_of([word])
            if gap and used and used + len(gap) + length > width:
                rows.append([])
                used, gap = 0, indent
            rows[-1].append((gap + word, tone))
            used, gap = used + len(gap) + length, ""
    return list(rows)


def table(
    rows: Sequence[Sequence[Piece]], width: int | None, *, elastic: int, right: Collection[int] = ()
) -> list[Line]:
    """Rows in columns. The `elastic` column gives way if they are wider than `width`."""
    widths = [max(width_of([cell]) for cell in column) for column in zip(*rows, strict=True)]
    if rows and width is not None:
        excess = sum(widths) + 2 * (sum(map(bool, widths)) - 1) - width
        widths[elastic] = min(widths[elastic], max(widths[elastic] - excess, 8))
    lines: list[Line] = []
    for row in rows:
        line: list[Piece] = []
        gap = 0
        for number, (cell, room) in enumerate(zip(row, widths, strict=True)):
            shown = fit([cell], room)
            slack = room - width_of(shown)
            before, after = (slack, 0) if number in right else (0, slack)
            if slack < room:
                line += [" " * (gap + before), *shown]
                gap = after + 2
            elif room:
                gap += room + 2
        lines.append(line)
    return lines


def money(usd: float, unpriced: int = 0) -> str:
    """A cost that is partly unknown never reads as the whole of it."""
    if unpriced and not usd:
        return "$?"
    return dollars(usd) + ("+?" if unpriced else "")


def span(seconds: float) -> str:
    """`0.4s`, `12s`, `3m05s`, `2h10m`, `14d`."""
    whole = int(seconds)
    if whole < 10:
        return f"{max(seconds, 0):.1f}s"
    if whole < 60:
        return f"{whole}s"
    if whole < 3600:
        return f"{whole // 60}m{whole % 60:02}s"
    return f"{whole // 3600}h{whole // 60 % 60:02}m" if whole < 172_800 else f"{whole // 86_400}d"
