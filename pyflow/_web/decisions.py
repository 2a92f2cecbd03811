"""The decisions panel: what waits for a person, and what people have said."""

import sys
from dataclasses import asdict
from pathlib import Path

from pydantic import Field

from pyflow._api import history
from pyflow._api.suggestions import Answer, Suggestion, decisions_of
from pyflow._base.protocol import Json
from pyflow._web import runs, suggestions
from pyflow._web.endpoint import Form, Visit
from pyflow.errors import UsageError

_UNFINISHED = ("running", "paused", "interrupted", "braked")


class _Panel(Form):
    limit: int = Field(default=50, ge=1, le=10_000)


def panel(visit: Visit) -> Json:
    """What waits for an answer; then open suggestions; then all that is settled, newest first."""
    limit, flows = visit.query(_Panel).limit, visit.visitor.flows
    stored = decisions_of(visit.project, flows)
    entries: list[Answer | Suggestion] = [*stored.answers, *stored.suggestions.values()]
    entries.sort(key=lambda each: (_is_open(each), _last_touched(each)), reverse=True)
    page = history.list_runs(visit.project, limit=sys.maxsize, flows=flows, statuses=_UNFINISHED)
    waiting = [question for run in page.runs for question in _waiting_in(visit, run)]

    # Of a question's answers only the last can count, and not even that if it is asked again.
    counting = {(each.run_id, each.call): each for each in stored.answers}
    for question in waiting:
        if not question["answered"]:
            counting.pop((question["run_id"], question["id"]), None)

    def view(entry: Answer | Suggestion) -> Json:
        if isinstance(entry, Suggestion):
            return suggestions.view(visit, entry)
        return {**asdict(entry), "counts": counting.get((entry.run_id, entry.call)) is entry}

    return {
        "waiting": waiting,
        "open_suggestions": sum(map(_is_open, entries)),
        "entries": [view(each) for each in entries[:limit]],
        "has_more": len(entries) > limit,
        "damaged_lines": stored.damaged,
    }


def _is_open(entry: Answer | Suggestion) -> bool:
    return isinstance(entry, Suggestion) and entry.verdict is None


def _last_touched(entry: Answer | Suggestion) -> float:
    return entry.verdict.at if isinstance(entry, Suggestion) and entry.verdict else entry.at


def _waiting_in(visit: Visit, run: history.Summary) -> list[Json]:
    try:
        refusals = visit.followers.questions(Path(run.folder)).refusals
    except (UsageError, FileNotFoundError):  # It has been removed since it was listed.
        return []
    return runs.waiting_view(run.id, run.flow, Path(run.folder), refusals)
