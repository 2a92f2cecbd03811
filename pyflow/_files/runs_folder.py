"""A project's runs are at `.pyflow/runs`. In a repository, that is a link into git's own folder.

`git clean -x` and `git stash -a` clear away all else that git does not track. This way they take
only the link, which is made again. So whoever keeps a path for long resolves it first.
"""

import os
import secrets
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from pyflow._base import atomic
from pyflow._base.git import GitError, exclude, git, git_dir_of, prefix_of, succeeds, top_around

_LINK = ".pyflow/runs"
_STORE = "pyflow-runs"
_WAY_BACK = ".project"
RECORDS = (
    *("journal*.jsonl*", ".reserve", "output.log", "review-*.diff", "pyflow-fault-*"),
    *("inbox", "kept", "streams", "applied.json", ".secrets"),
)
"""What pyflow puts in a run's folder, besides the artifacts and the stores of an isolated run."""


def runs_folder(project: Path) -> Path:
    """It may not exist yet."""
    link = project / _LINK
    with suppress(OSError):  # A project that is copied without its repository has no runs.
        if link.readlink().name.startswith(_STORE) and not link.exists():
            link.unlink()
    if not os.path.islink(link) and (store := _store_of(project)) and os.path.isdir(store):
        with suppress(OSError, GitError):
            _link(project, store)
        return link if os.path.islink(link) else store
    return link


def make_runs_folder(project: Path) -> Path:
    """Make it if need be. Runs that lie among the project's files move into git's folder."""
    link = runs_folder(project)
    if store := _store_of(project):
        with suppress(OSError, GitError):  # Where git's folder will not have them, they stay.
            if not store.exists() and _may_move(project):
                link.rename(store) if link.exists() else store.mkdir(exist_ok=True)
            if (folder := runs_folder(project)).resolve() == store:
                _note_way_back(folder, os.fsencode(os.path.relpath(project.resolve(), store)))
    elif not (link / ".ignore").exists():  # Outside a repository, ripgrep heeds no `.gitignore`.
        atomic.replace(link / ".ignore", b"*\n", durable=False)
    return atomic.make_ignored(runs_folder(project))


def stores_around(project: Path) -> set[Path]:
    """The runs folder of `project`, and those of the other projects in its repository."""
    stores = {(project / _LINK).resolve()}
    if own := _store_of(project):
        for place in ("", "worktrees/*/", "modules/*/"):
            stores.update(own.parent.glob(f"{place}{_STORE}*"))
    return stores


def records_elsewhere(stores: set[Path], *run_dirs: Path) -> set[Path]:
    """What pyflow has put in these folders, and in those of the runs that `stores` link to."""
    links = (each for store in stores for each in store.glob("*") if each.is_symlink())
    places = {each.resolve() for each in (*links, *run_dirs)}
    folders = (each for each in places if each.parent not in stores)
    names = (*RECORDS, ".snapshots", ".sessions")
    return {found for folder in folders for name in names for found in folder.glob(name)}


def project_around(run_dir: Path) -> Path | None:
    """The project in whose runs folder `run_dir` lies, if it does."""
    folder = run_dir.resolve().parent
    if folder.match(_LINK):
        return folder.parents[1]
    if folder.name.startswith(_STORE):
        with suppress(OSError):
            return (folder / os.fsdecode((folder / _WAY_BACK).read_bytes())).resolve(strict=True)
    return None


def as_listed(run_dir: Path) -> Path:
    """A run's folder by the path that people know, if it has one."""
    project = run_dir.parent.name.startswith(_STORE) and project_around(run_dir)
    return runs_folder(project) / run_dir.name if project else run_dir


def _store_of(project: Path) -> Path | None:
    project = project.resolve()
    if not (top := top_around(project)) or not (git_dir := git_dir_of(top)):
        return None
    return git_dir / quote(str(_STORE / project.relative_to(top)), safe="")


def _may_move(project: Path) -> bool:
    """Not if a person has linked or committed the folder, or the repository ignores the project."""
    if os.path.islink(project / _LINK) or prefix_of(project) is None:
        return False
    return not git(project, "ls-files", _LINK)


def _note_way_back(folder: Path, way: bytes) -> None:
    if not (file := folder / _WAY_BACK).exists() or file.read_bytes() != way:
        atomic.replace(file, way)


def _link(project: Path, store: Path) -> None:
    link = project / _LINK
    exclude(project, [f"**/{_LINK}"])
    if link.is_dir() and not link.is_symlink():  # As from a copy that followed the link.
        found = link.rename(store / f".found-{secrets.token_hex(4)}")
        for entry in found.iterdir():
            if not os.path.lexists(store / entry.name):
                entry.rename(store / entry.name)
    # A stash that holds the link could not be popped over a new one.
    if not succeeds(project, "cat-file", "-e", f"refs/stash^3:./{_LINK}"):
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(os.path.relpath(store, link.parent.resolve()), target_is_directory=True)
