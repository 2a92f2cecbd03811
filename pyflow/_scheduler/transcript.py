"""How much of an agent's tool calls is kept. Runs and workers both use this."""

import time
from collections.abc import Iterable
from dataclasses import replace

from pyflow.vendors import ToolCall

_OUTPUT_END_CHARS = 1000
_LINE_CHARS = 300
_MOST_PATHS = 20
_OUTPUT_UNTIL_CHARS = 200_000
_CALLS_UNTIL_CHARS = 300_000
_ROW_CHARS = 200
"""What a tool call takes in the journal besides its texts."""

_NO_OUTPUT = "[not kept: the transcript is too long]"
_NO_MORE = ToolCall("other", "[later tool calls are not kept]", status="unfinished")


class Transcript:
    """One call's tool calls, cut so that together they take a bounded room."""

    def __init__(self, earlier: Iterable[ToolCall] = ()) -> None:
        self._chars = 0
        self._is_full = False
        for call in earlier:
            self.add(call)

    def add(self, call: ToolCall) -> ToolCall | None:
        """What to keep of a tool call that has just ended. Cutting it again changes nothing."""
        if self._is_full:
            return None
        output, end = call.output, _OUTPUT_END_CHARS
        if output and self._chars > _OUTPUT_UNTIL_CHARS:
            output = _NO_OUTPUT
        elif len(output) > 2 * end:
            output = f"{output[:end]}\n[...]\n{output[-end:]}"
        kind, title, *paths = map(_shortened, (call.kind, call.title, *call.paths[:_MOST_PATHS]))
        self._chars += _ROW_CHARS + sum(map(len, (kind, title, output, *paths)))
        if self._chars > _CALLS_UNTIL_CHARS or title == _NO_MORE.title:
            self._is_full = True
            return replace(_NO_MORE, started=time.time())
        started = call.started or round(time.time() - (call.seconds or 0), 6)
        return ToolCall(kind, title, paths, call.status, call.seconds, output, started)


def _shortened(told: object) -> str:
    text = str(told)
    return text if len(text) <= _LINE_CHARS else f"{text[: _LINE_CHARS - 1]}…"
