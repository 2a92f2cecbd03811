"""Which paths may be written: one set of rules for flows, agents' edits and workers' patches.

Protected are git's own files, the configs, the policy hooks, the runs' folders and the cache.
Whoever could write those could choose the next run's grants or answers.
"""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from pyflow._base.config import user_folder
from pyflow._files.runs_folder import runs_folder
from pyflow._files.spelling import Spelling
from pyflow._journal.file import NAME as JOURNAL
from pyflow.errors import FileError, NotAllowed

PRIVATE = frozenset({".git", ".pyflow"})
"""Folders that a flow does not list or write, at any depth."""
SNAPSHOTS = ".snapshots"
"""The snapshot store's name in the runs folder."""


def protected(project: Path, run_dir: Path | None = None, *caches: Path) -> list[Path]:
    """The protected paths, and a worktree's copies of them, which a merge would bring in."""
    user, runs = user_folder(), runs_folder(project)
    places = [project / "pyflow.toml", project / ".pyflow/hooks", project / ".pyflow/cache", runs]
    places += [user / "config.toml", user / "hooks", *caches]
    with suppress(OSError), os.scandir(runs) as entries:
        places += [Path(entry) for entry in entries if entry.is_symlink()]  # Runs kept elsewhere.
    if run_dir:
        # A run's folder that holds the project cannot be protected whole.
        places += [run_dir, run_dir / JOURNAL, run_dir / "inbox"]
    return places


def real(path: Path | str) -> Path:
    """Where `path` leads, through any links."""
    return Path(os.path.realpath(os.fspath(path).replace("\0", "")))


def as_spelled(place: Path, root: Path) -> Path:
    """A place below `root` by the name that the disk lists, which matters if that ignores case."""
    spelling = Spelling(root)
    return root / spelling.of(place.relative_to(root).as_posix()) if spelling.matters else place


def links_to(path: Path, root: Path) -> list[str]:
    """The links below `root` that opening `path` goes through. Each decides what is found there."""
    links: dict[Path, None] = {}
    ways = [path]
    while ways:
        way = ways.pop()
        for step in filter(os.path.islink, (way, *way.parents)):
            if (link := real(step.parent) / step.name) not in links:
                links[link] = None
                with suppress(OSError):
                    ways.append(link.parent / link.readlink())
    return [link.relative_to(root).as_posix() for link in links if link.is_relative_to(root)]


class PathRules:
    """The rules for the tree at `root`, which is `project` itself or a worktree of it."""

    def __init__(
        self, root: Path, protected: Sequence[Path] = (), project: Path | None = None
    ) -> None:
        self.root = real(root)
        self._given, self._project = protected, project or root

    def locate(self, path: str) -> Path:
        """Where a path that a flow names really is. It never leaves the tree."""
        if "\0" in path:
            raise FileError(f"{path!r} is not a possible path")
        place = real(self.root / path)
        if not place.is_relative_to(self.root):
            raise NotAllowed(f"{path} is outside the project, which a flow cannot leave")
        return as_spelled(place, self.root)

    def writable(self, path: str) -> Path:
        """`locate`, for a path that a flow is to write."""
        place = self.locate(path)
        # A flow has no shell, so unlike an agent it can be kept from other projects' files too.
        if self.protects(place) or self._has_name(place, {*PRIVATE, "pyflow.toml"}):
            raise NotAllowed(f"{path} belongs to git or to pyflow, and a flow never writes it")
        return place

    def objection_to_edit(self, named: str, cwd: Path) -> str | None:
        """Why an agent in `cwd` may not edit the path that it `named`: "is protected", say."""
        cwd = real(cwd)
        if named.startswith("~") or "\0" in named:
            return f"is outside {cwd}"
        # Some agents tidy `link/..` away before they open a path, and some do not.
        places = (real(cwd / named), real(os.path.normpath(cwd / named)))
        return next(filter(None, (self.objection(place, cwd) for place in places)), None)

    def objection(self, place: Path, cwd: Path) -> str | None:
        """The same for a place that is taken as it is: if it is a link, the link is replaced."""
        if not place.is_relative_to(cwd):
            return f"is outside {cwd}"
        return "is protected" if self.protects(place) else None

    def protects(self, place: Path) -> bool:
        """Whether `place` is protected, under any name, or is a folder that holds such a path."""
        if self._has_name(place, {".git"}):
            return True
        name, is_inner = _folded(place), self.root in place.parents
        for each in map(_folded, self.protected):
            if name.startswith(each) or (is_inner and each.startswith(name)):
                return True
        # A hard link, or a folder that is mounted twice.
        aliases = _inodes([place, *place.parents])
        return not aliases.isdisjoint(_inodes(self.protected))

    @cached_property
    def protected(self) -> set[Path]:
        """With a worktree's copies of them, since a merge would bring those in."""
        inside = (path for path in self._given if path.is_relative_to(self._project))
        copies = [self.root / path.relative_to(self._project) for path in inside]
        forms = {
            form
            for path in (*self._given, *copies)
            for form in (real(path), real(path.parent) / path.name)
        }
        # A tree may itself lie in a protected folder.
        return {form for form in forms if not self.root.is_relative_to(form)}

    def _has_name(self, place: Path, names: set[str]) -> bool:
        below = place.relative_to(self.root) if place.is_relative_to(self.root) else place
        return not names.isdisjoint(part.casefold() for part in below.parts)


def _folded(path: Path) -> str:
    """A path as a prefix to compare, in one case since some file systems ignore case."""
    return f"{path}/".casefold()


def _inodes(paths: Iterable[Path]) -> set[tuple[int, int]]:
    found = set()
    for path in paths:
        with suppress(OSError):
            info = os.lstat(path)
            found.add((info.st_dev, info.st_ino))
    return found
