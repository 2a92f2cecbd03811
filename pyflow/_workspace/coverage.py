"""Which files a snapshot covers: those that git tracks or would offer to add. All of it blocks.

The snapshot after a write goes by the ignore rules from before it. Otherwise an agent that took
`.env` out of `.gitignore` would seem to have added that file, and `undo` would remove it.
"""

import os
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from pyflow._workspace.git import git, ignored, names, prefix_of
from pyflow._workspace.objects import Objects
from pyflow._workspace.scanning import parents

Rules = Mapping[str, str]
"""The text of each `.gitignore` by its path in the repository, and under "" all other rules."""

DRAFT = ".pyflow-{}.tmp"
"""The name of a file that is about to take another's place."""

_IGNORE = ".gitignore"
_OWN = ("**/.pyflow/runs", "**/.pyflow/worktrees", "**/.pyflow/cache", DRAFT.format("*"))
_LIST = ("-c", "core.fsmonitor=false", "ls-files", "-z", *(f"--exclude={own}" for own in _OWN))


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
    prefix: str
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

    def now(self, start: Covered | None = None) -> Covered:
        """What is covered now: by today's rules, or by those of `start`."""
        setup = self._setup()
        # The last pattern lists even a `.gitignore` that ignores itself, as its rules count too.
        options = ("-t", "--cached", "--others", "--exclude-standard", f"--exclude=!{_IGNORE}")
        listed = self._parse(git(self._root, *_LIST, *options, env=setup.env))
        hidden = ignored(self._root, listed.untracked_ignore_files, setup.env)
        rules = self._rules(setup, listed.ignore_files)
        paths = [path for path in listed.paths if path not in hidden] if hidden else listed.paths
        if start:
            rules_then = {**self._rules_of_new_caches(setup, hidden, rules, start), **start.rules}
            if rules != rules_then:
                everything = self._own(names(git(self._root, *_LIST, "-o", env=setup.env)))
                paths = [*listed.tracked, *everything]
            new = {path for path in paths if path not in start.paths}
            # `git add -f` does not bring in a file that was ignored.
            unsure = new & listed.tracked if rules == rules_then else new
            new -= self._ignored_by(rules_then, unsure, setup.prefix)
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
        listed = git(place, *_LIST, "--others", "--exclude-standard", env=self._borrowed(place))
        return self._own(f"{folder}/{name}" for name in names(listed))

    def _own(self, paths: Iterable[str]) -> list[str]:
        return [path for path in paths if not f"{path}/".startswith(self._left_out)]

    def _setup(self) -> _GitSetup:
        has_own = os.path.lexists(self._root / ".git")  # A write may run `git init`.
        if has_own not in self._setups:
            prefix = prefix_of(self._root)
            env = self._borrowed(self._root) if prefix is None else {}
            config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
            setting = ("--path", f"--default={config}/git/ignore", "core.excludesFile")
            files = [
                git(self._root, "config", *setting, env=env),
                git(self._root, "rev-parse", "--git-path", "info/exclude", env=env),
            ]
            excludes = [self._root / file for file in files]
            self._setups[has_own] = _GitSetup(env, prefix or "", excludes)
        return self._setups[has_own]

    def _borrowed(self, top: Path) -> dict[str, str]:
        return {**self._objects.location, "GIT_WORK_TREE": str(top)}

    def _rules(self, setup: _GitSetup, ignore_files: list[str]) -> Rules:
        prefix = setup.prefix
        files = {f"{prefix}{path}": self._root / path for path in ignore_files}
        for above, folder in zip(Path(prefix).parents, self._root.parents, strict=False):
            files[str(above / _IGNORE)] = folder / _IGNORE
        rules = {name: _text(file) for name, file in files.items() if not file.is_symlink()}
        rules[""] = "\n".join(map(_text, setup.excludes))
        return {name: text for name, text in rules.items() if text}

    def _rules_of_new_caches(
        self, setup: _GitSetup, hidden: set[str], rules: Rules, start: Covered
    ) -> Rules:
        """A new folder that ignores itself, as `.pytest_cache` does, is no part of a change."""
        new = {path for path in hidden if f"{setup.prefix}{path}" not in start.rules}
        if not new:
            return {}
        old = {"", *(folder for path in start.paths for folder in parents(path))}
        named = (f"{setup.prefix}{p}" for p in new if p.rpartition("/")[0] not in old)
        return {name: rules[name] for name in named if name in rules}

    def _ignored_by(self, rules: Rules, paths: Collection[str], prefix: str) -> set[str]:
        if not paths:
            return set()
        with self._objects.scratch() as scratch:
            top, excludes = scratch / "tree", scratch / "excludes"
            (top / prefix).mkdir(parents=True)
            for name, text in rules.items():
                file = top / name if name else excludes
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(os.fsencode(text))
            setting = ("-c", f"core.excludesFile={excludes}")
            return ignored(top / prefix, paths, self._borrowed(top), *setting)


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
