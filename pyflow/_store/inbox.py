"""A run's inbox. Only the run writes its journal, so others leave answers and stops here."""

import json
import os
from pathlib import Path
from typing import Any

from pyflow._base.atomic import replace
from pyflow._base.protocol import encode

Decision = dict[str, Any]
"""A person's `value`, or why they `rejected`; with `by` whom, `via` what, and `at` what time."""


class Inbox:
    def __init__(self, run_dir: Path) -> None:
        self._folder = run_dir / "inbox"

    def post(self, call_id: str, decision: Decision) -> None:
        replace(self._folder / f"{call_id}.json", encode(decision), mode=0o600)

    def answered(self) -> set[str]:
        """The ids of the calls that have a decision waiting."""
        try:
            return {name.removesuffix(".json") for name in os.listdir(self._folder)}
        except OSError:
            return set()

    def read(self, call_id: str) -> Decision | None:
        try:
            decision = json.loads((self._folder / f"{call_id}.json").read_bytes())
        except (OSError, ValueError, RecursionError):
            return None
        sound = isinstance(decision, dict) and decision.keys() & {"value", "rejected"}
        return decision if sound else None

    def discard(self, call_id: str) -> None:
        (self._folder / f"{call_id}.json").unlink(missing_ok=True)

    def request_stop(self) -> None:
        replace(self._folder / "stop", b"", durable=False)

    def take_stop(self) -> bool:
        """Whether a stop has been asked for since the last look."""
        try:
            (self._folder / "stop").unlink()
        except OSError:
            return False
        return True
