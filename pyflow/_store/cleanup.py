"""Which old runs may go. A run is deleted only when every reason to keep it has been ruled out.

Whatever could not be looked at is such a reason. A run that lives elsewhere is a link in the runs
folder: it is judged like any other, and only the link is ever removed.
"""

import json
import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, replace
from itertools import filterfalse
from pathlib import Path
from typing import Literal

from pyflow._base import atomic
from pyflow._base.git import GitError
from pyflow._git.checkouts import Checkout
from pyflow._git.leftovers import Leftovers
from pyflow._git.tree_folders import state_of
from pyflow._isolation.applying import Ledger, change_of, edited_by_hand
from pyflow._isolation.own_tree import checkout_of
from pyflow._journal import file
from pyflow._journal.fold import Run
from pyflow._journal.report import pending_in
from pyflow._store import places, spend_log
from pyflow._store.freeing import snapshots_of
from pyflow.errors import UsageError

LOG = ".gc.jsonl"
_TRASH = ".deleting-"
_BEGINNING_SECONDS = 3600

_Keep = tuple[str, str | Path]
"""A reason to keep a run, and the file, folder or branch that gives it."""


@dataclass(frozen=True)
class GcVerdict:
    run: str
    action: Literal["keep", "delete", "failed"]
    reason: str
    age: float | None
    """Seconds since the newest change in its tree, if that could be seen."""
    path: str
    """The file, folder or branch that decided it."""


def collect(
    project: Path, older_than: float, *, dry_run: bool, tell: Callable[[GcVerdict], None]
) -> None:
    """Pass each run's verdict to `tell`, then carry it out. A failure is a second verdict."""
    folder, judge = places.runs_folder(project), _Judge(project, older_than)
    for name in places.entries(project):
        with ExitStack() as locks:
            verdict = judge.verdict(folder / name, locks)
            tell(verdict)
            if dry_run:
                continue
            try:
                judge.clear_worktrees(verdict)
                if verdict.action == "delete":
                    _delete(folder / name, verdict)
            except GitError as error:
                tell(replace(verdict, action="failed", reason=str(error)))
            except OSError as error:
                reason, path = f"cannot delete it: {error.strerror}", _named(error, folder)
                tell(replace(verdict, action="failed", reason=reason, path=path))
    for place, why in stranded_worktrees(project).items():
        tell(GcVerdict(place.name, "keep", why, None, str(place)))
    if not dry_run:
        places.remove_empty_worktrees_folders()
        for trash in folder.glob(f"{_TRASH}*"):  # What a deletion that was cut short left.
            shutil.rmtree(trash, ignore_errors=True)
        spend_log.prune(folder)


class _Judge:
    def __init__(self, project: Path, older_than: float) -> None:
        self._project, self._older_than = project, older_than
        self._leftovers = _leftovers_of(project)
        self._clearable: dict[str, set[str]] = {}
        """For each run whose worktrees' folders may go, the ids that it has gone by."""

    def clear_worktrees(self, verdict: GcVerdict) -> None:
        for id in self._clearable.get(verdict.run, ()):
            self._leftovers.remove_folders(id)
            if verdict.action == "delete":
                self._leftovers.forget(id)

    def verdict(self, place: Path, locks: ExitStack) -> GcVerdict:
        """Judge a run. While `locks` is open it cannot be resumed, so the verdict stays true."""
        age = None
        try:
            is_live = _is_live(place / file.NAME, locks)
            changed, newest = max(_changes(place))
            age = max(0.0, time.time() - changed)
            if is_live:
                keep: _Keep | None = "it is running", place / file.NAME
            elif age < self._older_than:
                keep = "it is recent", newest
            else:
                keep = self._reason_to_keep(place, age)
        except OSError as error:
            keep = f"it cannot be read: {error.strerror}", _named(error, place)
        except UsageError:
            keep = "its journal cannot be read", place / file.NAME
        except GitError as error:
            keep = f"its branches cannot be read: {error}", self._project
        if keep:
            return GcVerdict(place.name, "keep", keep[0], age, str(keep[1]))
        reason = "it is old (only the link goes)" if place.is_symlink() else "it is old"
        return GcVerdict(place.name, "delete", reason, age, newest)

    def _reason_to_keep(self, place: Path, age: float) -> _Keep | None:
        journal = place / file.NAME
        run = file.Reader(journal).catch_up() if os.path.lexists(journal) else Run()
        if run.damaged:
            return "its journal is damaged", journal
        if run.unknown:
            return "its journal has rows of a later pyflow", journal
        if not run.attempts:
            if age < _BEGINNING_SECONDS:
                return "it has no journal yet", place
        elif run.last.status == "paused" or (not run.last.finished and pending_in(run, place)):
            return "it waits for a person", journal
        ids, leftovers = {place.name, run.id or place.name}, self._leftovers
        if own := checkout_of(run.header, self._project):
            if not _is_applied(run, place, own):
                return "it has work that is not applied", own.folder
            leftovers.applied[run.id] = own
        if folder := next(filter(None, map(leftovers.folder_with_work, ids)), None):
            return "it has unmerged work in a worktree", folder
        if kept := next(filterfalse(_is_folder, _below(places.kept_folder(place))), None):
            return "it has unmerged work in kept files", kept.path
        branch = next(filter(None, map(leftovers.unmerged_branch, ids)), None)
        self._clearable[place.name] = ids
        note = " (only its worktrees' folders go)" if any(map(leftovers.folders, ids)) else ""
        return (f"it has unmerged work on a branch{note}", branch) if branch else None


def _is_applied(run: Run, run_dir: Path, tree: Checkout) -> bool:
    """Whether nothing would be lost with an isolated run's tree, not even an edit by hand."""
    with snapshots_of(run, run_dir) as store:
        change = change_of(run, store)
    if change != Ledger.of(run_dir).change or edited_by_hand(run, change):
        return False
    files = [tree.root / path for path in tree.changed_paths()] if tree.is_whole() else []
    saved = (file.lstat().st_mtime for file in files if os.path.lexists(file))
    return max(saved, default=0) <= run.last.last_heard


def _is_live(journal: Path, locks: ExitStack) -> bool:
    try:
        fd = os.open(journal, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:
        return False
    locks.callback(os.close, fd)
    return not file.keep_writers_out(fd)


def _changes(place: Path) -> Iterator[tuple[float, str]]:
    yield place.lstat().st_mtime, str(place)
    for entry in _below(place):
        with suppress(FileNotFoundError):  # A live run's scratch file.
            yield entry.stat(follow_symlinks=False).st_mtime, entry.path


def _below(top: Path) -> Iterator[os.DirEntry[str]]:
    """All that is in `top` at any depth, links not followed."""
    folders = [str(top)]
    while folders:
        with suppress(FileNotFoundError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                if _is_folder(entry):
                    folders.append(entry.path)
                yield entry


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir(follow_symlinks=False)


def _named(error: OSError, otherwise: Path) -> str:
    return str(error.filename or otherwise)


def _delete(place: Path, verdict: GcVerdict) -> None:
    entry = {"format": 1, "at": round(time.time(), 3), **asdict(verdict)}
    with (place.parent / LOG).open("a") as log:
        print(json.dumps(entry), file=log, flush=True)
        atomic.sync(log.fileno())
    if place.is_symlink():
        place.unlink()
    else:
        # Moved first, so that half a run is never left to be resumed.
        shutil.rmtree(place.rename(place.with_name(_TRASH + secrets.token_hex(4))))


def stranded_worktrees(project: Path) -> dict[Path, str]:
    """The runs' folders with worktrees whose repository cannot be found, and what to do.

    Their work may exist nowhere else, and without their repository nothing can tell.
    """
    own, found = _leftovers_of(project), {}
    for tree in sorted(places.all_worktrees().glob("*/*/*")):
        if (state := state_of(tree)) and not state.exists() and tree not in own.elsewhere:
            owner = places.project_of_worktrees(tree.parents[1]) or "its project"
            found[tree.parent] = (
                f"it has worktrees of {owner}, which has moved or is gone. "
                "Resume or run gc there, or else delete this folder"
            )
    return found


def _leftovers_of(project: Path) -> Leftovers:
    homes = places.worktrees_folder(project), places.inner_worktrees_folder(project)
    return Leftovers(project, *homes)
