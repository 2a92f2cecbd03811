"""What people have said to a project's flows: answers, suggestions, and verdicts on suggestions.

Nothing is ever rewritten. A verdict is an entry of its own that names its suggestion.
"""

from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter

from pyflow._store.append_only import AppendOnlyLog
from pyflow.errors import UsageError

Source = Literal["command line", "web", "viewer", "mcp"]
"""The front that a suggestion came through. `viewer` is the web page with a viewer's token."""
Outcome = Literal["answered", "approved", "edited", "rejected"]


@dataclass(frozen=True, kw_only=True)
class Answer:
    """A note of a decision on a question or checkpoint. The run's journal has the whole of it."""

    kind: Literal["answer"] = "answer"
    at: float
    flow: str
    run_id: str
    call: str
    question: str
    outcome: Outcome
    text: str
    """The start of the answer, of the edited text, or of the reason for a no."""
    by: str
    via: str


@dataclass(frozen=True, kw_only=True)
class Verdict:
    kind: Literal["verdict"] = "verdict"
    at: float
    suggestion: str
    status: Literal["accepted", "declined"]
    reason: str | None
    by: str
    via: str


@dataclass(frozen=True, kw_only=True)
class Suggestion:
    kind: Literal["suggestion"] = "suggestion"
    id: str
    at: float
    flow: str
    text: str
    reason: str | None
    label: str | None
    source: Source
    by: str
    on_behalf_of: str | None
    """The person that a bot says it speaks for. Nothing vouches for this."""
    inside_run: str | None
    """The run, or `RUN/CALL`, whose agent or command made the suggestion."""
    verdict: Verdict | None = None
    file: str | None = None
    """The `identity` of its flow. It is not shown."""

    @property
    def status(self) -> str:
        return self.verdict.status if self.verdict else "open"

    def to_dict(self) -> dict[str, Any]:
        shown = {name: value for name, value in asdict(self).items() if name != "file"}
        return {**shown, "status": self.status}


@dataclass
class Entries:
    """The store's contents, each kind oldest first."""

    answers: list[Answer] = field(default_factory=list)
    suggestions: dict[str, Suggestion] = field(default_factory=dict)
    damaged: int = 0
    """How many lines could not be used."""


_ENTRY: TypeAdapter[Answer | Suggestion | Verdict] = TypeAdapter(Answer | Suggestion | Verdict)


class DecisionStore:
    def __init__(self, project: Path) -> None:
        self._log = AppendOnlyLog(project, "decisions", _ENTRY)

    def read(self, flows: Collection[str] | None = None) -> Entries:
        """What has been said to these flows, or to all."""
        found = Entries()
        for entry in self._log.read():
            if entry is None:
                found.damaged += 1
            elif isinstance(entry, Verdict):
                if (judged := found.suggestions.get(entry.suggestion)) and not judged.verdict:
                    found.suggestions[judged.id] = replace(judged, verdict=entry)
            elif flows is not None and entry.flow not in flows:
                continue
            elif isinstance(entry, Answer):
                found.answers.append(entry)
            else:
                found.suggestions.setdefault(entry.id, entry)
        return found

    def add(self, entry: Answer | Suggestion) -> None:
        with self._log.writing() as append:
            append(entry)

    def judge(self, verdict: Verdict) -> Suggestion:
        """Give an open suggestion its one verdict."""
        with self._log.writing() as append:
            suggestion = self.read().suggestions[verdict.suggestion]
            if earlier := suggestion.verdict:
                raise UsageError(
                    f"suggestion {suggestion.id} was already {earlier.status} by {earlier.by}, "
                    "and a verdict stands. To reopen the matter, make a new suggestion"
                )
            append(verdict)
        return replace(suggestion, verdict=verdict)
