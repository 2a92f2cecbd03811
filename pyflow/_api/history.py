"""Listing the runs of a project."""

from collections.abc import Collection
from pathlib import Path

from pyflow._store import history, places
from pyflow._store.history import Page
from pyflow._store.summary import Summary

__all__ = ["Page", "Summary", "list_runs"]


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
