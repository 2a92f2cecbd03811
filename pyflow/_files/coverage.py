"""Which files a snapshot covers: those that git tracks or would offer to add. All of it blocks.

The snapshot after a write goes by the ignore rules from before it. Otherwise an agent that took
`.env` out of `.gitignore` would seem to have added that file, and `undo` would remove it.
"""

import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from pyflow._base.git import git, ignored, literally, names, prefix_of, top_around
from pyflow._files.objects import Objects
from pyflow._files.paths import real
from pyflow._files.scanning import parents

Rules = Mapping[str, str]
"""The text of each `.gitignore` by its path in the repository, and under "" all other rules."""

DRAFT = ".pyflow-{}.tmp"
"""The name of a file that is about to take another's place."""

_IGNORE = ".gitignore"
_OWN = ("**/.pyflow/runs", "**/.pyflow/worktrees", "**/.pyflow/cache", DRAFT.format("*"))
_KEYS = (".ssh", ".gnupg", ".aws")
_IN_A_HOME = (".*", "Library", "snap")


class Covered(Struct, frozen=True):
    """The paths that a snapshot covers, and the ignore rules that chose them."""

    paths: Collection[str]
    """A nested repository is one path, which may end in a slash."""
    rules: Rules


class _LsFiles(Struct, frozen=True):
    output: str
    paths: list[str]
    tracked: set[str]
    ignore_files: list[str]
    untracked_ignore_files: list[str]


class _GitSetup(Struct, frozen=True):
    env: Mapping[str, str]
    """Empty in a repository. Elsewhere it points git at the snapshot store, to list files by."""
    excludes: list[Path]


class Coverage:
    """Lists the files of one tree. `leave_out` has the folders that pyflow itself writes to."""

    def __init__(self, root: Path, objects: Objects, leave_out: Iterable[Path]) -> None:
        self._root, self._objects = root, objects
        places = (place.resolve() for place in (*leave_out, objects.folder))
        self._left_out = tuple(f"{p.relative_to(root)}/" for p in places if root in p.parents)
        self._setups: dict[bool, _GitSetup] = {}
        self._listed: _LsFiles | None = None

    def leaves_out(self, path: str) -> bool:
        return f"{path}/".startswith(self._left_out)

    def ignored(self, paths: Collection[str]) -> set[str]:
        return ignored(self._root, paths, self._setup().env)

    def now(self, start: Covered | None = None) -> Covered:
        """What is covered now: by today's rules, or by those of `start`."""
        setup = self._setup()
        # The last pattern lists even a `.gitignore` that ignores itself, as its rules count too.
        options = ("-t", "--cached", "--others", "--exclude-standard", f"--exclude=!{_IGNORE}")
        listed = self._parse(_ls_files(self._root, *options, env=setup.env))
        hidden = ignored(self._root, listed.untracked_ignore_files, setup.env)
        rules = self._rules(setup, listed.ignore_files)
        paths = [path for path in listed.paths if path not in hidden] if hidden else listed.paths
        if start:
            rules_then = {**self._rules_of_new_caches(hidden, rules, start), **start.rules}
            if rules != rules_then:
                everything = _ls_files(self._root, "-o", env=setup.env)
                paths = [*listed.tracked, *self._own(names(everything))]
            new = {path for path in paths if path not in start.paths}
            # `git add -f` does not bring in a file that was ignored.
            unsure = new & listed.tracked if rules == rules_then else new
            new -= self._ignored_by(rules_then, unsure)
            paths, rules = [*start.paths, *new], rules_then
        return Covered(_without_venvs(paths) if setup.env else paths, rules)

    def _parse(self, output: str) -> _LsFiles:
        """Parse the output of `ls-files -t`, unless it is the same as last time."""
        if self._listed is None or output != self._listed.output:
            lines = names(output)
            tracked = self._own(line[2:] for line in lines if line[0] != "?")
            others = self._own(line[2:] for line in lines if line[0] == "?")
            paths = tracked + others
            ignore_files = _ignore_files(paths), _ignore_files(others)
            self._listed = _LsFiles(output, paths, set(tracked), *ignore_files)
        return self._listed

    def within(self, folder: str) -> list[str]:
        """The files of a nested repository, listed without its own config or index."""
        place = self._root / folder
        if not os.path.lexists(place / ".git"):
            return []
        listed = _ls_files(place, "--others", "--exclude-standard", env=self._borrowed(place))
        return self._own(f"{folder}/{name}" for name in names(listed))

    def _own(self, paths: Iterable[str]) -> list[str]:
        return [path for path in paths if not f"{path}/".startswith(self._left_out)]

    def _setup(self) -> _GitSetup:
        has_own = os.path.lexists(self._root / ".git")  # A write may run `git init`.
        if has_own not in self._setups:
            env = {} if prefix_of(self._root) == "" else self._borrowed(self._root)
            config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
            setting = ("--path", f"--default={config}/git/ignore", "core.excludesFile")
            files = [
                git(self._root, "config", *setting, env=env),
                git(self._root, "rev-parse", "--git-path", "info/exclude", env=env),
            ]
            excludes = [self._root / file for file in files]
            self._setups[has_own] = _GitSetup(env, excludes)
        return self._setups[has_own]

    def _borrowed(self, top: Path) -> dict[str, str]:
        return {**self._objects.location, "GIT_WORK_TREE": str(top)}

    def _rules(self, setup: _GitSetup, ignore_files: list[str]) -> Rules:
        files = {path: self._root / path for path in ignore_files}
        rules = {name: _text(file) for name, file in files.items() if not file.is_symlink()}
        rules[""] = "\n".join(map(_text, setup.excludes))
        return {name: text for name, text in rules.items() if text}

    def _rules_of_new_caches(self, hidden: set[str], rules: Rules, start: Covered) -> Rules:
        """A new folder that ignores itself, as `.pytest_cache` does, is no part of a change."""
        new = hidden - start.rules.keys()
        if not new:
            return {}
        old = {"", *(folder for path in start.paths for folder in parents(path))}
        named = (path for path in new if path.rpartition("/")[0] not in old)
        return {name: rules[name] for name in named if name in rules}

    def _ignored_by(self, rules: Rules, paths: Collection[str]) -> set[str]:
        if not paths:
            return set()
        with self._objects.scratch() as scratch:
            top, excludes = scratch / "tree", scratch / "excludes"
            top.mkdir()
            for name, text in rules.items():
                file = top / name if name else excludes
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(os.fsencode(text))
            setting = ("-c", f"core.excludesFile={excludes}")
            return ignored(top, paths, self._borrowed(top), *setting)


def top_of(root: Path) -> Path:
    """The folder that a tree's snapshots cover: its whole repository, unless that holds a home."""
    top = top_around(root)
    is_own = top is None or top == root or real(Path.home()).is_relative_to(top)
    return top if top and not is_own and prefix_of(root) else root


def _ls_files(folder: Path, *options: str, env: Mapping[str, str]) -> str:
    """List no untracked file of pyflow's, nor any where programs keep a person's keys."""
    left_out = [*_OWN, *_KEYS]
    if (home := real(Path.home())).is_relative_to(folder):
        above = literally("".join(f"{name}/" for name in home.relative_to(folder).parts))
        left_out += [above + name for name in _IN_A_HOME]
    excludes = (f"--exclude={pattern}" for pattern in left_out)
    return git(folder, "-c", "core.fsmonitor=false", "ls-files", "-z", *excludes, *options, env=env)


def _without_venvs(paths: list[str]) -> list[str]:
    """Leave out virtual environments, which nobody ignores where there is no repository."""
    venvs = tuple(p.removesuffix("pyvenv.cfg") for p in paths if p.endswith("/pyvenv.cfg"))
    return [path for path in paths if not path.startswith(venvs)]


def _ignore_files(paths: list[str]) -> list[str]:
    return [p for p in paths if p.endswith(_IGNORE) and p.rpartition("/")[2] == _IGNORE]


def _text(file: Path) -> str:
    with suppress(OSError):  # git too goes on without rules that it cannot read.
        if file.is_file():
            return os.fsdecode(file.read_bytes()).removeprefix("\ufeff")
    return ""
