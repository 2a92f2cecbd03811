"""The size of a project's snapshot store, and freeing what none of its runs needs."""

import os
from pathlib import Path

from pyflow._journal import file
from pyflow._store import places
from pyflow._workspace import changed
from pyflow._workspace.paths import SNAPSHOTS
from pyflow._workspace.snapshots import SnapshotStore
from pyflow.errors import FileError, UsageError


def _store(project: Path) -> SnapshotStore:
    return SnapshotStore(places.runs_folder(project) / SNAPSHOTS)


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
            contents |= changed.contents_needed(run)
            snapshots |= {log.snapshot for log in run.files.trees.values() if log.snapshot}
        return contents, snapshots

    if (freed := _store(project).collect(needed)) is None:
        raise FileError("a run is using them")
    return freed
