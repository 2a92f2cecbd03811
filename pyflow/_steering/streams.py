"""What each call's agent says and does, as it happens: its latest lines, in a file of their own."""

import time
from collections import deque
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec

from pyflow._base.atomic import replace
from pyflow._journal.redaction import Redactor
from pyflow.vendors import Activity, Event, Text, ToolCall

_MOST_LINES = 200
_LINE_CHARS = 500
_MOST_HELD_CHARS = 10_000
_QUIET_SECONDS = 0.5
_KEY_BEGINS, _KEY_ENDS = "-----BEGIN", "-----END"

Kind = Literal["text", "tool", "act"]


class Line(msgspec.Struct, frozen=True):
    number: int
    """Counts the call's lines, with those that are no longer kept."""
    kind: Kind
    text: str


def read(run_dir: Path, call_id: str) -> list[Line]:
    try:
        return msgspec.json.decode(_file(run_dir, call_id).read_bytes(), type=list[Line])
    except (OSError, msgspec.DecodeError):
        return []


def _file(run_dir: Path, call_id: str) -> Path:
    return run_dir / "streams" / f"{call_id}.json"


class Stream:
    """Words come in pieces, which may split a secret. So they are held until that is ruled out."""

    def __init__(self, run_dir: Path, call_id: str, redactor: Redactor) -> None:
        self._place, self._redactor = (run_dir, call_id), redactor
        self._held = self._doing = ""
        self._heard_at = 0.0
        self._is_saved = True

    @cached_property
    def _lines(self) -> deque[Line]:
        return deque(read(*self._place), _MOST_LINES)

    def hear(self, event: Event) -> None:
        match event:
            case Text(text):
                self._held, self._doing = self._held + text, ""
                self._heard_at = time.monotonic()
            case Activity(doing) if doing and doing != self._doing:
                self._doing = doing
                self.add("tool", doing)
            case ToolCall(kind, title, status=status) if status != "completed":
                self.add("tool", f"{title or kind} ({status})")
            case ToolCall(kind, title) if title != self._doing:
                self.add("tool", title or kind)

    def add(self, kind: Kind, text: str) -> None:
        self._release(len(self._held))
        self._append(kind, text)

    def save(self, *, is_over: bool = False) -> None:
        self._release(len(self._held) if is_over else self._ripe())
        if not self._is_saved:
            self._is_saved = True
            with suppress(OSError):  # No call fails because it cannot be watched.
                lines = msgspec.json.encode([*self._lines])
                replace(_file(*self._place), lines, mode=0o600, durable=False)

    def _ripe(self) -> int:
        """How much of the held text to show: whole lines, or more if the next is long in coming."""
        held = self._held
        if len(held) > _MOST_HELD_CHARS or time.monotonic() > self._heard_at + _QUIET_SECONDS:
            end = len(held)
        else:
            end = held.rfind("\n" if len(held) < _LINE_CHARS / 2 else " ") + 1
        key = held.rfind(_KEY_BEGINS, 0, end)
        if key >= 0 and held.find(_KEY_ENDS, key, end) < 0 and end - key < _MOST_HELD_CHARS:
            end = key
        starts = (_start_of(secret, held, end) for secret in self._redactor.values if end)
        return min(starts, default=end)

    def _release(self, end: int) -> None:
        text, self._held = self._held[:end], self._held[end:]
        self._append("text", text)

    def _append(self, kind: Kind, text: str) -> None:
        text = self._redactor.text(text.encode(errors="replace").decode()) if text else ""
        for line in filter(str.strip, text[-_MOST_LINES * _LINE_CHARS :].splitlines()):
            for start in range(0, len(line), _LINE_CHARS):
                number = self._lines[-1].number + 1 if self._lines else 1
                self._lines.append(Line(number, kind, line[start : start + _LINE_CHARS]))
                self._is_saved = False


def _start_of(secret: str, text: str, end: int) -> int:
    """Where `secret` may begin that a cut of `text` at `end` would split. Otherwise `end`."""
    for start in range(max(0, end - len(secret) + 1), end):
        if text[start] != secret[0] or not secret.startswith(text[start : start + len(secret)]):
            continue
        # The last letters of an ordinary word would often pass for its first.
        if len(text) - start > 3 or not text[start - 1 : start].isalnum():
            return start
    return end
