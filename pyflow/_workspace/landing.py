"""Moving a checkout to a new commit, with its files and its index: wholly, or not at all.

git alone stops where it fails, with some files changed. So a landing goes in these steps:

1. take git's own lock on the index, and copy the index and each file that will change;
2. write down the intent;
3. have git change the files, and the copy of the index;
4. move the branch, which is the moment at which the landing has happened;
5. put the new index in place, and clear up.

`settle` is step 5. It also takes back a landing that did not get through step 4, with no need of a
filter or of room on the disk. It goes by what is on disk alone, so it does the same after a kill.
"""

import filecmp
import json
import os
import shutil
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from pyflow._base import atomic
from pyflow._workspace.git import GitError, attempt, names, top_around
from pyflow._workspace.repository import ABSENT, LINK, PLAINLY, SUBMODULE, Repository, TreeEntry
from pyflow._workspace.scanning import parents

_FOLDER = "pyflow-landing"
_INDEX_LOCK_SECONDS = 10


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


def land(repository: Repository, landing: Landing) -> None:
    """Move the branch, files and index of a locked checkout that is on `landing.ref`."""
    scratch = repository.git_dir / _FOLDER
    differences = repository.differences(landing.old, landing.new)
    scratch.mkdir()
    try:
        _lock_index(repository)
        index = {"GIT_INDEX_FILE": str(scratch / "index")}
        shutil.copy2(repository.git_dir / "index", scratch / "index")
        check_way(repository, landing, env=index)
        for number, path in enumerate(differences):
            if _is_file(repository.top, path):
                shutil.copy2(repository.top / path, scratch / str(number), follow_symlinks=False)
        atomic.replace(scratch / "intent", json.dumps(asdict(landing)).encode(), durable=False)
        repository.git("read-tree", "-m", "-u", landing.old, landing.new, env=index)
        repository.git("update-ref", "-m", "pyflow", landing.ref, landing.new, landing.old)
    finally:
        settle(repository)


def check_way(repository: Repository, landing: Landing, env: dict[str, str] | None = None) -> None:
    """Raise `InTheWay` if the landing would overwrite anything, be it a file that git ignores."""
    differences = repository.differences(landing.old, landing.new)
    status = ("status", "--porcelain", "--no-renames", "--ignore-submodules", "-uno", "-z")
    # With no index of ours to refresh, git would lock the person's, and a kill would leave that.
    said = repository.git(*status, env=env or {"GIT_OPTIONAL_LOCKS": "0"})
    dirty = {entry[3:] for entry in names(said)}
    found = dirty & differences.keys()
    for path, (old, new) in differences.items():
        if old.mode in (ABSENT, SUBMODULE) and new.mode not in (ABSENT, old.mode):
            found |= {
                each
                for each in _occupants(repository.top, path)
                if each not in differences or differences[each][0].mode == ABSENT
            }
    if found:
        raise InTheWay(found)


def settle(repository: Repository) -> None:
    """Finish or take back the landing that was begun in a locked checkout, if any."""
    scratch = repository.git_dir / _FOLDER
    if not scratch.exists():
        return
    if (scratch / "intent").exists():
        landing = Landing(**json.loads((scratch / "intent").read_bytes()))
        if _has_index_lock(repository):
            _remove_ref_locks(repository, landing)
        head = repository.commit_of("HEAD")
        if repository.is_ancestor(landing.new, landing.ref):
            _finish(repository, landing, is_current=head == landing.new)
        elif head == landing.old:
            _take_back(repository, landing)
        (scratch / "intent").unlink()
    if _has_index_lock(repository):
        (repository.git_dir / "index.lock").unlink()
    shutil.rmtree(scratch)


def put_right(folder: Path) -> None:
    """Settle a landing that a kill cut short in the checkout around `folder`. Cheap if none was."""
    if (top := top_around(folder)) is None:
        return
    git_dir = top / ".git"
    with suppress(OSError):  # In a worktree it is a file that names the real one.
        git_dir = top / os.fsdecode(git_dir.read_bytes()).removeprefix("gitdir:").strip()
    if os.path.exists(git_dir / _FOLDER):
        with Repository.at(top).locked() as repository:
            settle(repository)


def _finish(repository: Repository, landing: Landing, *, is_current: bool) -> None:
    index = repository.git_dir / _FOLDER / "index"
    if index.exists() and is_current:
        if _has_index_lock(repository):
            index.replace(repository.git_dir / "index")
        else:  # Someone removed the lock, and may have staged something since.
            repository.git("read-tree", "-m", "-i", landing.old, landing.new, ok=(0, 128))
    if landing.receipt:
        name, text = landing.receipt
        atomic.replace(repository.notes / name, text.encode(), durable=False)


def _take_back(repository: Repository, landing: Landing) -> None:
    """Put the old files back. One that is neither old nor new is a later edit, and stays."""
    top, scratch = repository.top, repository.git_dir / _FOLDER
    differences = repository.differences(landing.old, landing.new)
    copies = {path: scratch / str(number) for number, path in enumerate(differences)}
    for path, (old, new) in differences.items():
        # A copy that is gone has been put back already, or was of a file that was not there.
        if old.mode == ABSENT or os.path.lexists(copies[path]):
            if _was_written(repository, path, new, copies[path]):
                (top / path).unlink()
            if old.mode == ABSENT:
                _remove_empty_folders(top, path)
    for path, copy in copies.items():
        if os.path.lexists(copy) and not _occupants(top, path):
            _remove_empty_folders(top, path)
            (top / path).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(copy, top / path)


def _was_written(repository: Repository, path: str, new: TreeEntry, copy: Path) -> bool:
    """Whether the file is what git would write there, or as much of it as git got to write."""
    file = repository.top / path
    if new.mode in (ABSENT, SUBMODULE) or not _is_file(repository.top, path):
        return False
    if file.is_symlink():
        target = os.readlink(file)
        return new.mode == LINK and target == repository.git("cat-file", "-p", new.object)
    is_copied = copy.is_file() and not copy.is_symlink()
    if is_copied and file.stat().st_mode == copy.stat().st_mode and filecmp.cmp(file, copy, False):
        return False
    data = file.read_bytes()
    forms = (("blob",), ("--filters", f"--path={path}"))
    shown = (attempt(repository.top, *PLAINLY, "cat-file", *form, new.object) for form in forms)
    return any(each.stdout.startswith(data) for each in shown)


def _is_file(top: Path, path: str) -> bool:
    """Whether a file or a link is there, and not by way of a link to a folder."""
    return _occupants(top, path) == [path]


def _occupants(top: Path, path: str) -> list[str]:
    """The files and links that would have to go for a new file to be at `path`."""
    for step in reversed([path, *parents(path)]):
        if not os.path.lexists(top / step):
            return []
        if (top / step).is_symlink() or not (top / step).is_dir():
            return [step]
    inside = (each for each in (top / path).rglob("*") if each.is_symlink() or not each.is_dir())
    return [str(each.relative_to(top)) for each in inside]


def _remove_empty_folders(top: Path, path: str) -> None:
    for folder in (path, *parents(path)):
        if os.path.realpath(top / folder) == str(top / folder):
            with suppress(OSError):
                (top / folder).rmdir()


def _lock_index(repository: Repository) -> None:
    """Take git's lock on the index, waiting for editors that hold it briefly.

    Ours is a link, since that is made in one step and says whose it is.
    """
    lock, deadline = repository.git_dir / "index.lock", time.monotonic() + _INDEX_LOCK_SECONDS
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
        with suppress(FileNotFoundError):
            if lock.read_text().strip() in ("", landing.new):
                lock.unlink()
