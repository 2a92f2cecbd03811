"""A project's snapshot store: where it is, its size, and freeing what none of its runs needs."""

import os
from pathlib import Path

from pyflow._files import changed
from pyflow._files.paths import SNAPSHOTS
from pyflow._files.snapshots import SnapshotStore
from pyflow._isolation.applying import Ledger
from pyflow._journal import file
from pyflow._journal.fold import Run
from pyflow._store import places
from pyflow.errors import FileError, UsageError


def _store(project: Path) -> SnapshotStore:
    return SnapshotStore(places.runs_folder(project) / SNAPSHOTS)


def snapshots_of(run: Run, run_dir: Path) -> SnapshotStore:
    """The store that a run has used, to read from."""
    project = places.project_around(run_dir) or run.project
    return SnapshotStore(places.stores_of(project, run_dir) / SNAPSHOTS)


def snapshot_bytes(project: Path) -> int:
    return _store(project).size()


def free_snapshots(project: Path) -> int:
    """Free what none of the project's runs needs, and give the bytes. Or raise `FlowError`."""

    def needed() -> tuple[set[str], set[str]]:
        contents, snapshots = set[str](), set[str]()
        for name in places.entries(project):
            journal = places.runs_folder(project) / name / file.NAME
            try:
                os.stat(journal)
            except (FileNotFoundError, NotADirectoryError):
                continue
            run = file.Reader(journal).catch_up()
            if run.unknown:
                raise UsageError(f"{journal} has rows of a later pyflow")
            contents |= changed.contents_needed(run) | Ledger.of(journal.parent).contents()
            snapshots |= {log.snapshot for log in run.files.trees.values() if log.snapshot}
        return contents, snapshots

    if (freed := _store(project).collect(needed)) is None:
        raise FileError("a run is using them")
    return freed
