"""The files of a project or a worktree, and which a flow may touch. Everything here blocks."""

import os
import stat
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from pyflow._base import atomic, git
from pyflow._base.os_errors import explained
from pyflow._base.protocol import MAX_TEXT
from pyflow._base.text import NotText, WrongEncoding, decode, encode
from pyflow._files.globs import Glob
from pyflow._files.grants import Grants
from pyflow._files.paths import PRIVATE, PathRules
from pyflow.errors import FileError, FileMissing, NotAllowed

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_Rules = list[tuple[str, "GitIgnoreSpec"]]


class Workspace:
    """Paths are relative to `root`, and never lead outside it, through links or not."""

    def __init__(
        self, root: Path, protected: Sequence[Path] = (), project: Path | None = None
    ) -> None:
        rules = PathRules(root, protected, project)
        self.root, self.locate, self.writable = rules.root, rules.locate, rules.writable

    def glob(self, pattern: str) -> list[str]:
        pattern = pattern.removeprefix(f"{self.root}/")
        if os.path.isabs(pattern) or ".." in pattern.split("/"):
            raise NotAllowed(f"the pattern {pattern} leads outside the project")
        wanted = Glob(pattern)
        return [path for path in self.listing() if wanted.matches(path) and self._is_own_file(path)]

    def _is_own_file(self, path: str) -> bool:
        real = Path(os.path.realpath(self.root / path))
        return real.is_relative_to(self.root) and os.path.isfile(real)

    def listing(self) -> list[str]:
        """Every path that is not ignored, sorted."""
        paths = _listed_by_git(self.root) if self._in_git else self._walk(self.root, [])
        return sorted({path for path in paths if PRIVATE.isdisjoint(path.split("/"))})

    def read(self, path: str, grants: Grants | None = None, encoding: str | None = None) -> str:
        """A file's text. With `grants`, one that is ignored needs to be among them."""
        real = self.locate(path)
        name = real.relative_to(self.root).as_posix()
        if grants is not None and self.is_ignored(name):
            grants.check_ignored_file(name)
        with explained(f"read {path}"):
            try:
                with open(real, "rb", opener=_without_blocking) as file:
                    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                        raise FileError(f"{path} is not a regular file")
                    data = file.read(MAX_TEXT + 1)
            except FileNotFoundError:
                raise FileMissing(f"there is no file {path}") from None
        if len(data) > MAX_TEXT:
            raise FileError(f"{path} is over the limit of {MAX_TEXT >> 20} MiB")
        try:
            return decode(data, path, encoding)
        except WrongEncoding as error:
            advice = f'name its encoding, as in read_text({path!r}, encoding="cp1252")'
            raise FileError(f"{error}; {advice}") from None
        except NotText as error:
            raise FileError(str(error)) from None

    def encoded(self, path: str, text: str, encoding: str | None = None) -> bytes:
        """The bytes to put in a file. One that exists keeps its encoding and its line ends."""
        real, old = self.writable(path), b""
        with explained(f"write {path}"):
            if real.exists():
                if not real.is_file():
                    raise FileError(f"{path} is not a regular file")
                with real.open("rb") as file:
                    old = file.read(MAX_TEXT)
        try:
            return encode(text, old, real.name, encoding)
        except UnicodeError as error:
            raise FileError(f"cannot write {path}: {error}") from None

    def write(self, path: str, data: bytes) -> None:
        """Replace a file in one step."""
        with explained(f"write {path}"):
            atomic.replace(self.writable(path), data)

    @cached_property
    def _in_git(self) -> bool:
        """Whether git can say what is ignored: not for a folder that is itself ignored."""
        try:
            return bool(git.top_around(self.root)) and git.prefix_of(self.root) is not None
        except git.GitError:
            return False

    def is_ignored(self, name: str) -> bool:
        if not PRIVATE.isdisjoint(name.casefold().split("/")):
            return True
        if not self._in_git:
            rules: _Rules = []
            for folder in reversed(Path(name).parents):
                if folder.parts and _excluded(f"{folder}/", rules):
                    return True
                rules = self._with_rules_of(self.root / folder, rules)
            return _excluded(name, rules)
        # Asked from the file's own folder, which may belong to a submodule.
        file = self.root / name
        folder = next(each for each in file.parents if os.path.isdir(each))
        asked = git.attempt(folder, "check-ignore", "-q", "--", f"./{file.relative_to(folder)}")
        if asked.returncode != 1:
            return True
        return folder != self.root and self._in_ignored_repository(folder)

    def _in_ignored_repository(self, folder: Path) -> bool:
        inner = [
            f for f in (folder, *folder.parents) if self.root in f.parents and (f / ".git").exists()
        ]
        return bool(inner) and git.succeeds(self.root, "check-ignore", "-q", "--", str(inner[-1]))

    def _walk(self, folder: Path, rules: _Rules) -> Iterator[str]:
        rules = self._with_rules_of(folder, rules)
        with explained(f"list {folder}"):
            entries = list(os.scandir(folder))
        for entry in entries:
            name = Path(entry.path).relative_to(self.root).as_posix()
            if not entry.is_dir(follow_symlinks=False):
                if not _excluded(name, rules):
                    yield name
            elif not (
                entry.name in PRIVATE
                or _excluded(f"{name}/", rules)
                or os.path.exists(f"{entry.path}/pyvenv.cfg")
            ):
                yield from self._walk(Path(entry.path), rules)

    def _with_rules_of(self, folder: Path, rules: _Rules) -> _Rules:
        if not os.path.isfile(folder / ".gitignore"):
            return rules
        from pathspec import GitIgnoreSpec

        lines = self.read(str(folder / ".gitignore")).splitlines()
        prefix = "" if folder == self.root else f"{folder.relative_to(self.root).as_posix()}/"
        return [(prefix, GitIgnoreSpec.from_lines(lines)), *rules]


def _without_blocking(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)  # Or a named pipe would hang the run.


def _excluded(name: str, rules: _Rules) -> bool:
    for prefix, spec in rules:
        if (verdict := spec.check_file(name.removeprefix(prefix)).include) is not None:
            return verdict
    return False


def _listed_by_git(folder: Path) -> Iterator[str]:
    listed = git.git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in git.names(listed):
        inner = os.path.join(folder, name)
        if os.path.exists(f"{inner}/.git") and not os.path.islink(inner):
            yield from (f"{name.rstrip('/')}/{each}" for each in _listed_by_git(Path(inner)))
        else:
            yield name
