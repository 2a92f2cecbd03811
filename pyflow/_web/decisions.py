"""The decisions panel: what waits for a person, and what people have said."""

import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from pydantic import PositiveInt

from pyflow._api.people.suggestions import Answer, Suggestion
from pyflow._base.protocol import Json
from pyflow._web import runs, suggestions
from pyflow._web.endpoint import Visit
from pyflow.errors import UsageError

_UNFINISHED = ("running", "paused", "interrupted", "braked")


def panel(visit: Visit, limit: PositiveInt = 50) -> Json:
    """What waits for an answer; then open suggestions; then all that is settled, newest first."""
    stored = suggestions.visible(visit)
    entries: list[Answer | Suggestion] = [*stored.answers, *stored.suggestions.values()]
    entries.sort(key=lambda each: (_is_open(each), _last_touched(each)))
    entries.reverse()  # Of two with one time, the later entry comes first as well.
    waiting, undecided = [], []
    for run in runs.visible(visit, limit=sys.maxsize, statuses=_UNFINISHED).runs:
        with suppress(UsageError, FileNotFoundError):  # It has been removed since it was listed.
            asked = visit.followers.glimpse(Path(run.folder))
            waiting += runs.waiting_view(run.id, run.flow, Path(run.folder), asked.refusals)
            if asked.stale and run.status == "paused":
                undecided.append({"run_id": run.id, "flow": run.flow, "stale": asked.stale})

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
        "undecided": undecided,
        "open_suggestions": sum(map(_is_open, entries)),
        "entries": [view(each) for each in entries[:limit]],
        "has_more": len(entries) > limit,
        "damaged_lines": stored.damaged,
    }


def _is_open(entry: Answer | Suggestion) -> bool:
    return isinstance(entry, Suggestion) and entry.verdict is None


def _last_touched(entry: Answer | Suggestion) -> float:
    return entry.verdict.at if isinstance(entry, Suggestion) and entry.verdict else entry.at
