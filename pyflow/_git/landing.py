"""Moving a checkout to a new commit, with its files and its index: wholly, or not at all.

A landing goes in these steps:

1. take git's own lock on the index, and have git prepare the new index and files aside;
2. write down the intent;
3. change the files;
4. move the branch, which is the moment at which the landing has happened;
5. put the new index in place, and clear up.

`settle` is step 5. It also takes back a landing that did not get through step 4. It goes by what is
on disk alone, so it does the same after a kill.
"""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from pyflow._base import atomic
from pyflow._base.git import GitError, git_dir_of, joined, names, top_around
from pyflow._files.scanning import parents
from pyflow._files.spelling import Spelling
from pyflow._files.staging import Staged
from pyflow._git.repository import ABSENT, SUBMODULE, Repository

_FOLDER = "pyflow-landing"
_LOCK_SECONDS = 10


class InTheWay(GitError):
    """There are uncommitted changes where a landing would write."""

    def __init__(self, paths: set[str]) -> None:
        super().__init__(f"there are uncommitted changes to {', '.join(sorted(paths))}")
        self.paths = paths


@dataclass(frozen=True)
class Landing:
    """A move of the branch `ref` from the commit `old` to `new`."""

    ref: str
    old: str
    new: str
    receipt: tuple[str, str] | None = None
    """The name and text of a file among the repository's notes, there only if this happened."""
    carries_edits: bool = False
    """Whether uncommitted edits to its files are merged with it, where they do not conflict."""


class _Way(NamedTuple):
    """The git trees that a landing goes by. Without edits to carry, they are its two commits."""

    index_from: str
    index_to: str
    files: str


def land(
    repository: Repository, landing: Landing, files_changed: Callable[[], object] = lambda: None
) -> None:
    """Move the branch, files and index of a locked checkout that is on `landing.ref`.

    `files_changed` is called while a kill would still take them back.
    """
    scratch = repository.git_dir / _FOLDER
    staged, index = Staged(scratch, repository.top), {"GIT_INDEX_FILE": str(scratch / "index")}
    try:
        staged.start()
        _lock_index(repository)
        way = check_way(repository, landing)
        shutil.copy2(repository.git_dir / "index", scratch / "index")
        repository.git("read-tree", "-m", "-i", way.index_from, way.index_to, env=index)
        paths = _not_skipped(repository, landing, index)
        _write(repository, way.files, paths, staged.new)
        staged.plan(paths)
        # Someone may have saved a file before it was planned.
        if (files := check_way(repository, landing).files) != way.files:
            raise InTheWay(set(repository.differences(way.files, files)))
        atomic.replace(scratch / "intent", json.dumps(asdict(landing)).encode())
        if left := staged.apply():
            raise InTheWay(set(left))
        files_changed()
        repository.git("update-index", "-q", "--refresh", env=index, ok=(0, 1))
        repository.git("update-ref", "-m", "pyflow", landing.ref, landing.new, landing.old)
    finally:
        settle(repository, was_killed=False)


def _not_skipped(repository: Repository, landing: Landing, index: dict[str, str]) -> list[str]:
    """The paths that change, but for those that a sparse checkout leaves out."""
    differences = repository.differences(landing.old, landing.new)
    if repository.git("config", "--type=bool", "core.sparseCheckout", ok=(0, 1)) == "true":
        added = {path: new for path, (old, new) in differences.items() if old.mode == ABSENT}
        # Only a checkout applies the patterns, so one is made of the new files alone.
        with tempfile.TemporaryDirectory() as scratch:
            os.mkdir(f"{scratch}/files")
            env = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_WORK_TREE": f"{scratch}/files"}
            files = repository.with_entries(repository.git("mktree"), added)
            repository.git("read-tree", "--reset", "-u", files, env=env)
            outside = joined(_skipped(repository, env))
        repository.git("update-index", "--skip-worktree", "-z", "--stdin", env=index, input=outside)
    skipped = differences.keys() & _skipped(repository, index)
    return [p for p in differences if p not in skipped or os.path.lexists(repository.top / p)]


def _skipped(repository: Repository, index: dict[str, str]) -> list[str]:
    listed = names(repository.git("ls-files", "-tz", env=index))
    return [line[2:] for line in listed if line.startswith("S")]


def _write(repository: Repository, files: str, paths: list[str], folder: Path) -> None:
    """Write those of `paths` that the git tree `files` has to `folder`, through any filters."""
    written = joined(repository.entries_in(files).keys() & paths)
    options = (f"--prefix={folder}/", "--force", "--ignore-skip-worktree-bits", "-z", "--stdin")
    with repository.index_of(files) as index:
        env = index | {"GIT_ATTR_SOURCE": files}
        repository.git("checkout-index", *options, env=env, input=written)


def check_way(repository: Repository, landing: Landing) -> _Way:
    """Raise `InTheWay` if the landing would overwrite anything, be it a file that git ignores."""
    differences = repository.differences(landing.old, landing.new)
    edited = set(repository.uncommitted(untracked=False)) & differences.keys()
    found = {
        path
        for path in edited
        if not (landing.carries_edits and all(side.is_file for side in differences[path]))
    }
    spelling = Spelling(repository.top)
    tracked = {spelling.of(path) for path, (old, _) in differences.items() if old.mode != ABSENT}
    for path, (old, new) in differences.items():
        if old.mode in (ABSENT, SUBMODULE) and new.mode not in (ABSENT, old.mode):
            found |= set(_occupants(repository.top, spelling.of(path))) - tracked
    if found:
        raise InTheWay(found)
    if edited:
        return _carrying(repository, landing, edited)
    return _Way(landing.old, landing.new, landing.new)


def _carrying(repository: Repository, landing: Landing, edited: set[str]) -> _Way:
    def edits_in(index: dict[str, str]) -> str:
        changes = repository.differences(landing.old, repository.git("write-tree", env=index))
        entries = {path: changes[path][1] for path in edited & changes.keys()}
        return repository.with_entries(landing.old, entries)

    def landed_on(edits: str) -> str:
        merged, conflicts = repository.three_way(landing.old, edits, landing.new)
        if conflicts:
            raise InTheWay(conflicts)
        return merged

    with repository.scratch_index() as index:
        staged = edits_in(index)
        reread = ("update-index", "--add", "--remove", "-z", "--stdin")
        repository.git(*reread, env=index, input=joined(edited))
        return _Way(staged, landed_on(staged), landed_on(edits_in(index)))


def settle(repository: Repository, *, was_killed: bool = True) -> None:
    """Finish or take back the landing that was begun in a locked checkout, if any."""
    scratch = repository.git_dir / _FOLDER
    if not scratch.exists():
        return
    if (scratch / "intent").exists():
        landing = Landing(**json.loads((scratch / "intent").read_bytes()))
        if was_killed and _has_index_lock(repository):
            _remove_ref_locks(repository, landing)
        head = repository.commit_of("HEAD")
        if repository.is_ancestor(landing.new, landing.ref):
            _finish(repository, landing, is_current=head == landing.new)
        elif head == landing.old:
            Staged(scratch, repository.top).take_back()
        (scratch / "intent").unlink()
    if _has_index_lock(repository):
        (repository.git_dir / "index.lock").unlink()
    shutil.rmtree(scratch)


def settle_after_a_kill(folder: Path) -> None:
    """Settle a landing that a kill cut short in the checkout around `folder`. Cheap if none was."""
    top = top_around(folder)
    if top and (git_dir := git_dir_of(top)) and os.path.exists(git_dir / _FOLDER):
        with Repository.at(top).locked() as repository:
            settle(repository)


def _finish(repository: Repository, landing: Landing, *, is_current: bool) -> None:
    index = repository.git_dir / _FOLDER / "index"
    if index.exists() and is_current:
        if _has_index_lock(repository):
            index.replace(repository.git_dir / "index")
        else:  # Someone removed the lock, and may have staged something since.
            repository.git("read-tree", "-m", "-i", landing.old, landing.new, ok=(0, 128))
    for path, (old, new) in repository.differences(landing.old, landing.new).items():
        with suppress(OSError):  # A submodule has a folder, and one with files in it stays.
            if is_current and new.mode == SUBMODULE:
                (repository.top / path).mkdir(parents=True)
            elif is_current and old.mode == SUBMODULE:
                (repository.top / path).rmdir()
    if landing.receipt:
        name, text = landing.receipt
        atomic.replace(repository.notes / name, text.encode(), durable=False)


def _occupants(top: Path, path: str) -> list[str]:
    """The files and links that would have to go for a new file to be at `path`."""
    for step in reversed([path, *parents(path)]):
        if not os.path.lexists(top / step):
            return []
        if (top / step).is_symlink() or not (top / step).is_dir():
            return [step]
    inside = (each for each in (top / path).rglob("*") if each.is_symlink() or not each.is_dir())
    return [str(each.relative_to(top)) for each in inside]


def _lock_index(repository: Repository) -> None:
    """Take git's lock on the index, waiting for editors that hold it briefly.

    Ours is a link, since that is made in one step and says whose it is.
    """
    lock, deadline = repository.git_dir / "index.lock", time.monotonic() + _LOCK_SECONDS
    while True:
        with suppress(FileExistsError):
            return lock.symlink_to(_FOLDER)
        if time.monotonic() > deadline:
            raise GitError(f"another git process has {lock}. If none is running, remove that file")
        time.sleep(0.05)


def _has_index_lock(repository: Repository) -> bool:
    lock = repository.git_dir / "index.lock"
    return lock.is_symlink() and os.readlink(lock) == _FOLDER


def _remove_ref_locks(repository: Repository, landing: Landing) -> None:
    """Remove the locks of a killed `update-ref`, which hold the new commit or nothing."""
    for lock in (repository.git_dir / "HEAD.lock", repository.common_dir / f"{landing.ref}.lock"):
        with suppress(FileNotFoundError, NotADirectoryError):
            if lock.read_text().strip() in ("", landing.new):
                lock.unlink()
    # A reftable's one lock does not say whose it is, but a living git soon gives it up.
    for folder in {repository.git_dir, repository.common_dir}:
        with suppress(FileNotFoundError):
            made = (lock := folder / "reftable/tables.list.lock").stat().st_mtime_ns
            time.sleep(_LOCK_SECONDS)
            if lock.stat().st_mtime_ns == made:
                lock.unlink()
