"""The runs of a project: listing them, looking into one, and clearing old ones away."""

import sys
from collections.abc import Collection
from pathlib import Path

from pyflow._base.text import suggest
from pyflow._journal.report import CallRecord, Report, describe
from pyflow._store import history, places
from pyflow._store.cleanup import Verdict, collect
from pyflow._store.history import Page
from pyflow._store.summary import Summary
from pyflow.errors import UsageError

__all__ = ["Page", "Summary", "Verdict", "children_of", "collect", "find_call", "list_runs"]


def list_runs(
    project: Path,
    *,
    limit: int = 20,
    before: str | None = None,
    flows: Collection[str] | None = None,
    parent: str | None = None,
) -> Page:
    """A page of runs: of these `flows` alone, or the children of the run `parent`, if given."""
    return history.page(places.runs_folder(project), limit, before, flows, parent)


def children_of(project: Path, run_id: str) -> list[Summary]:
    """Every run that hangs directly under this one, the oldest first."""
    children = list_runs(project, limit=sys.maxsize, parent=run_id).runs
    return sorted(children, key=lambda child: child.started)


def find_call(report: Report, name: str) -> CallRecord:
    """The call with this label in the last attempt, or this id or start of one in any attempt."""
    run = report._run
    found = [record for record in run.last.records if record.label == name] or [
        record for id, record in run.records.items() if name and id.startswith(name)
    ]
    if len(found) > 1:
        ids = ", ".join(record.id for record in found[:5]) + (", …" if len(found) > 5 else "")
        raise UsageError(f"{name!r:.80} could be any of {len(found)} calls. Give an id: {ids}")
    if not found:
        close = suggest(name, [record.label for record in run.last.records[:1000]])
        raise UsageError(f"run {run.id} has no call {name!r:.80}{close}. `pyflow show` lists them")
    return describe(found[0], found[0].used_in)
