"""Sessions that outlive their run, and the last turn of each of a vendor's conversations."""

import json
from hashlib import sha256
from pathlib import Path
from typing import Any

from pyflow._base.atomic import replace
from pyflow._base.protocol import encode

_FIELDS = {"history", "vendor", "session", "last_turn"}


class Conversations:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def save(self, session_id: str, state: dict[str, Any]) -> None:
        replace(self._path("session", session_id), encode(state), mode=0o600)

    def load(self, session_id: str) -> dict[str, Any] | None:
        try:
            state = json.loads(self._path("session", session_id).read_bytes())
        except (OSError, ValueError):
            return None
        return state if isinstance(state, dict) and state.keys() >= _FIELDS else None

    def advance(self, conversation: str, call_id: str) -> None:
        """Note that `call_id` is the last turn that the vendor's `conversation` has had."""
        replace(self._path("head", conversation), call_id.encode(), mode=0o600, durable=False)

    def head(self, conversation: str) -> str | None:
        try:
            return self._path("head", conversation).read_text()
        except OSError:
            return None

    def _path(self, kind: str, name: str) -> Path:
        return self._folder / f"{kind}-{sha256(encode(name)).hexdigest()[:32]}"
