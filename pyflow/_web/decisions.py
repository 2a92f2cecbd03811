"""The decisions panel: what waits for a person, and what people have said."""

from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from pydantic import Field

from pyflow._api import answers, history
from pyflow._api.reports import Pending
from pyflow._api.suggestions import Answer, Suggestion, decisions_of
from pyflow._base.protocol import Json
from pyflow._web import suggestions
from pyflow._web.endpoint import Form, Visit
from pyflow.errors import UsageError

_RUNS_SEARCHED = 200


class _Panel(Form):
    limit: int = Field(default=50, ge=1, le=10_000)


def panel(visit: Visit) -> Json:
    """What waits for an answer; then open suggestions; then all that is settled, newest first."""
    limit, flows = visit.query(_Panel).limit, visit.visitor.flows
    stored = decisions_of(visit.project, flows)
    entries: list[Answer | Suggestion] = [*stored.answers, *stored.suggestions.values()]
    entries.sort(key=lambda each: (_is_open(each), _last_touched(each)), reverse=True)
    page = history.list_runs(visit.project, limit=_RUNS_SEARCHED, flows=flows)
    return {
        "waiting": [question for run in page.runs for question in _waiting_in(visit, run)],
        "runs_searched": len(page.runs),
        "older_runs": page.has_more,
        "open_suggestions": sum(map(_is_open, entries)),
        "entries": [
            asdict(each) if isinstance(each, Answer) else suggestions.view(visit, each)
            for each in entries[:limit]
        ],
        "has_more": len(entries) > limit,
        "damaged_lines": stored.damaged,
    }


def _is_open(entry: Answer | Suggestion) -> bool:
    return isinstance(entry, Suggestion) and entry.verdict is None


def _last_touched(entry: Answer | Suggestion) -> float:
    return entry.verdict.at if isinstance(entry, Suggestion) and entry.verdict else entry.at


def _waiting_in(visit: Visit, run: history.Summary) -> list[Json]:
    pending: list[Pending] = []
    if run.status in ("running", "paused"):
        with suppress(UsageError, FileNotFoundError):  # It has been removed since it was listed.
            pending = visit.followers.questions(Path(run.folder))
    unanswered = [each.id for each in pending if not answers.is_answered(Path(run.folder), each.id)]
    return [{"run_id": run.id, "flow": run.flow, "id": id} for id in unanswered]
