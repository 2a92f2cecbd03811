"""The runs of a project: finding one, listing them, and clearing old ones away."""

import os
import sys
from pathlib import Path

from pyflow._journal import file
from pyflow._store.cleanup import GcVerdict, collect
from pyflow._store.freeing import free_snapshots, snapshot_bytes
from pyflow._store.index import Page, flows_run, list_runs
from pyflow._store.index_lines import Summary, read_line
from pyflow._store.places import find_run, new_run_id, run_ids, runs_folder

__all__ = [
    "GcVerdict",
    "Page",
    "Summary",
    "collect",
    "find_run",
    "flows_run",
    "free_snapshots",
    "list_runs",
    "new_run_id",
    "run_ids",
    "runs_folder",
    "snapshot_bytes",
]


def children_of(project: Path, run_id: str) -> list[Summary]:
    """Every run that was started directly under this one, the oldest first."""
    children = list_runs(project, limit=sys.maxsize, parent=run_id).runs
    return sorted(children, key=lambda child: child.started)


def summary_of(run_dir: Path) -> Summary | None:
    return seen.summary if (seen := read_line(run_dir)) else None


def has_journal(run_dir: Path) -> bool:
    return os.path.lexists(run_dir / file.NAME)


def is_running(run_dir: Path) -> bool:
    try:
        return file.is_live(run_dir / file.NAME)
    except FileNotFoundError:
        return False
