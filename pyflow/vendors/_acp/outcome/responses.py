"""How the model ended each response, for agents that end their turn as if all were well.

opencode, gemini and qwen do not pass the reason on, but each can be made to log its model's
responses. Not all name the session there, so an answer is traced by its text.
"""

import json
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from pyflow.vendors._acp.wire import dig

Ending = Literal["whole", "cut", "blocked", "broken", "unseen"]
_ENDINGS: dict[str, Ending] = {
    **dict.fromkeys(("stop", "tool_calls", "tool-calls"), "whole"),
    **dict.fromkeys(("length", "max_tokens"), "cut"),
    **dict.fromkeys(("safety", "recitation", "blocklist", "prohibited_content", "spii"), "blocked"),
    **dict.fromkeys(("content_filter", "content-filter"), "blocked"),
}
_KEPT = 1000


class Responses:
    """A private folder that an agent logs to: lines of `responses.jsonl`, or a file for each."""

    def __init__(self) -> None:
        self._scratch = TemporaryDirectory(prefix="pyflow-", ignore_cleanup_errors=True)
        self.folder, self.close = Path(self._scratch.name), self._scratch.cleanup
        self._recent: deque[tuple[int, str, Ending]] = deque(maxlen=_KEPT)
        self._count = self._offset = 0

    def count(self) -> int:
        """How many there have been so far."""
        for entry in self._new_entries():
            text, reason = _read(entry)
            self._count += 1
            self._recent.append((self._count, text.strip(), _ENDINGS.get(reason.lower(), "broken")))
        return self._count

    def ending(self, message: str, *, after: int) -> Ending:
        """How the responses that make up `message` ended. It is empty if the last had no text."""
        self.count()
        recent = [(text, ending) for number, text, ending in self._recent if number > after]
        rest = message.strip()
        if not rest:
            return next((how for text, how in recent if not text and how != "whole"), "whole")
        while parts := [(text, how) for text, how in recent if text and rest.endswith(text)]:
            text, ending = max(parts, key=lambda part: (len(part[0]), part[1] != "whole"))
            rest = rest.removesuffix(text).rstrip()
            if ending != "whole" or not rest:
                return ending
        # What is left over is from a stream that broke off, after which the agent asked again.
        return "unseen" if rest == message.strip() else "broken"

    def _new_entries(self) -> Iterator[Any]:
        with suppress(FileNotFoundError), (self.folder / "responses.jsonl").open("rb") as file:
            file.seek(self._offset)
            *lines, _unfinished = file.read().split(b"\n")
            for line in lines:
                self._offset += len(line) + 1
                with suppress(ValueError):
                    yield json.loads(line)
        for path in sorted(self.folder.glob("*.json")):
            with suppress(ValueError):  # It is still being written.
                yield json.loads(path.read_bytes())
                path.unlink()


def _read(entry: Any) -> tuple[str, str]:
    """A response's text and its finish reason, from OpenAI's form or from Google's chunks."""
    text = reason = ""
    match dig(entry, "response"):
        case {"choices": [choice, *_]}:
            text, reason = dig(choice, "message", "content"), dig(choice, "finish_reason")
        case [*chunks]:
            for candidate in (each for chunk in chunks for each in dig(chunk, "candidates") or ()):
                parts = dig(candidate, "content", "parts") or ()
                text += "".join(part.get("text", "") for part in parts if not part.get("thought"))
                reason = dig(candidate, "finishReason") or reason
        case _:  # A request that failed, or one that the agent made for itself.
            reason = "stop"
    return text or "", reason or ""
