"""Where runs, their worktrees and the cache are kept, and how a name finds a run."""

import os
import re
import secrets
import shutil
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from pyflow._base.atomic import make_ignored, replace
from pyflow._base.config import CacheSettings, user_folder
from pyflow._base.git import GitError, exclude, ignored, literally, prefix_of, top_around
from pyflow._base.os_errors import explained
from pyflow._files.paths import SNAPSHOTS, real
from pyflow._files.runs_folder import RECORDS
from pyflow._files.runs_folder import make_runs_folder as make_runs_folder
from pyflow._files.runs_folder import project_around as project_around
from pyflow._files.runs_folder import runs_folder as runs_folder
from pyflow._journal.events import Header
from pyflow._journal.file import NAME as JOURNAL
from pyflow._journal.rows import from_line
from pyflow.errors import UsageError

CACHE_ANSWERS = "answers-1"
"""All that pyflow keeps in the cache's folder. The number is that of the format."""


_OWNER = ".project"
_IN_A_RUN = (*RECORDS, "artifacts")


def all_worktrees() -> Path:
    """Outside every project, so that no tool which searches upward finds the checkout's files."""
    return real(user_folder() / "worktrees")


def worktrees_folder(project: Path) -> Path:
    digest = sha256(bytes(real(project))).hexdigest()[:8]
    return all_worktrees() / f"{re.sub(r'[^A-Za-z0-9_]+', '-', project.name)[:24]}-{digest}"


def inner_worktrees_folder(project: Path) -> Path:
    """Where a worktree is whose recorded path lies in the project."""
    return project / ".pyflow" / "worktrees"


def make_room_for(worktree: Path, project: Path) -> None:
    """Make the folder of a project's worktrees, with a note of whose they are."""
    folder = worktree.parents[1]
    folder.mkdir(0o700, parents=True, exist_ok=True)
    make_ignored(folder)  # `PYFLOW_HOME` may lie in a repository.
    if project_of_worktrees(folder) != project:
        replace(folder / _OWNER, bytes(project), durable=False)


def remove_empty_worktrees_folders() -> None:
    """Those of projects that are no longer where they were."""
    for folder in all_worktrees().glob("*/"):
        with suppress(OSError):
            owner = project_of_worktrees(folder)
            if owner and not owner.exists() and {*os.listdir(folder)} <= {_OWNER, ".gitignore"}:
                shutil.rmtree(folder)


def project_of_worktrees(folder: Path) -> Path | None:
    """Where the project was when it last used this folder of worktrees."""
    with suppress(OSError):
        return Path(os.fsdecode((folder / _OWNER).read_bytes()))
    return None


def kept_folder(run_dir: Path) -> Path:
    """Where vendors put work that could not be brought into the project."""
    return run_dir / "kept"


def artifacts_folder(run_dir: Path) -> Path:
    return run_dir / "artifacts"


def stores_of(project: Path, run_dir: Path) -> Path:
    """The folder with a run's snapshot store. An isolated run has one of its own."""
    return run_dir if (run_dir / SNAPSHOTS).is_dir() else runs_folder(project)


def new_run_id() -> str:
    """Sorts by time."""
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(3)}"


def register(project: Path, run_id: str, run_dir: Path) -> None:
    """Let a run that lives outside the project's runs folder be found by its id, through a link."""
    place = make_runs_folder(project) / run_id
    if not os.path.lexists(place):
        place.symlink_to(run_dir, target_is_directory=True)


def keep_out_of_git(run_dir: Path) -> None:
    """Have git ignore a run's folder; or, if other files lie there too, what pyflow puts in it."""
    if not top_around(run_dir) or project_around(run_dir):
        return
    if all(any(map(entry.match, _IN_A_RUN)) for entry in run_dir.iterdir()):
        make_ignored(run_dir)
        return
    with suppress(GitError):  # Then git will not commit there either.
        if (prefix := prefix_of(run_dir)) is not None and not ignored(run_dir, [JOURNAL], {}):
            exclude(run_dir, [literally(prefix) + name for name in _IN_A_RUN])


def header_of(run_dir: Path) -> Header | None:
    """A run's first row, if it can be read."""
    try:
        with (run_dir / JOURNAL).open("rb") as file:
            first = from_line(file.readline(1 << 16))
    except OSError:
        return None
    return first if isinstance(first, Header) else None


def find_run(project: Path, name: str | os.PathLike[str] | None) -> Path:
    """The folder of the run with this id, unique prefix or path. With no name, the latest."""
    folder = runs_folder(project)
    if name is None:
        return _latest(project)
    text = os.fspath(name)
    for place in (folder / text, Path(text)) if text else ():
        if os.path.isfile(place / JOURNAL):
            return place.resolve()
    matches = run_ids(project, text) if text else []
    if len(matches) > 1:
        raise UsageError(f"{text!r} could be any of these runs: {', '.join(matches[-5:])}")
    if not matches:
        raise UsageError(f"there is no run {text!r} in {folder}. `pyflow runs` lists them")
    return (folder / matches[0]).resolve()


def entries(project: Path) -> list[str]:
    """The names in the runs folder, less pyflow's own, which begin with a dot."""
    folder = runs_folder(project)
    with explained(f"list the runs in {folder}", UsageError), suppress(FileNotFoundError):
        return sorted(name for name in os.listdir(folder) if not name.startswith("."))
    return []


def run_ids(project: Path, start: str = "") -> list[str]:
    folder = runs_folder(project)
    names = (name for name in entries(project) if name.startswith(start))
    return [name for name in names if os.path.isfile(folder / name / JOURNAL)]


def _latest(project: Path) -> Path:
    folder, changed = runs_folder(project), {}
    for name in entries(project):
        with suppress(OSError):
            changed[name] = os.stat(f"{folder}/{name}/{JOURNAL}").st_mtime_ns
    for name in sorted(changed, key=changed.__getitem__, reverse=True):
        header = header_of(folder / name)
        if not (header and header.dry_run):
            return (folder / name).resolve()
    raise UsageError(f"there is no run in {folder} yet. Start one with `pyflow run FLOW`")


def cache_folder(project: Path, settings: CacheSettings, given: str | None = None) -> Path:
    """The cache's folder. Nothing else may live there, if it is in the project."""
    folder = Path(os.path.realpath(given or project / os.path.expanduser(settings.dir)))
    if project.is_relative_to(folder):
        raise UsageError(f"the cache cannot be in {folder}, which holds the project")
    is_inner = folder.is_relative_to(project) and not folder.is_relative_to(project / ".pyflow")
    if is_inner and not os.path.lexists(folder / CACHE_ANSWERS):
        with suppress(OSError):
            if others := sorted({*os.listdir(folder)} - {".gitignore", ".gitkeep", ".DS_Store"}):
                raise UsageError(
                    f"the cache needs a folder of its own, and {folder} holds {others[0]}"
                )
    return folder
