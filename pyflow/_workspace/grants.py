"""What a flow is allowed beyond the project's own files: commands, and files that git ignores."""

import shlex
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from pyflow._workspace.globs import Glob
from pyflow.errors import NotAllowed, UsageError

_LONGEST = 4096
_WITH_SUBCOMMANDS = {"cargo", "docker", "gh", "git", "go", "kubectl", "npm", "pip", "pnpm", "uv"}


class Grants:
    """`pytest *` is matched argument by argument; `read:.env*` is a glob."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._commands: list[list[str]] = []
        self._files: list[Glob] = []
        for pattern in patterns:
            try:
                if len(pattern) > _LONGEST:
                    raise ValueError(f"it is longer than {_LONGEST} characters")
                if pattern.startswith("read:"):
                    self._files.append(Glob(pattern.removeprefix("read:").strip()))
                elif words := shlex.split(pattern):
                    self._commands.append(words)
                else:
                    raise ValueError("it is empty")
            except ValueError as error:
                raise UsageError(f"the grant {pattern[:80]!r} is not valid: {error}") from None

    def check_command(self, argv: Sequence[str]) -> None:
        if not any(_matches(words, argv) for words in self._commands):
            grant = shlex.quote(grant_for(argv))
            raise NotAllowed(
                f"the command `{shlex.join(argv):.200}` is not granted: add --allow {grant}"
            )

    def check_ignored_file(self, path: str) -> None:
        if not any(glob.matches(path) for glob in self._files):
            grant = shlex.quote(f"read:{path}")
            raise NotAllowed(f"{path} is ignored by git, and may hold secrets: add --allow {grant}")


def grant_for(argv: Sequence[str]) -> str:
    """The grant to advise: `git diff *`, since `git *` would allow a push too."""
    words = 1
    if argv[0].startswith("python") and "-m" in argv[1:2]:
        words = 3
    elif argv[0] in _WITH_SUBCOMMANDS and not "".join(argv[1:2]).startswith("-"):
        words = 2
    return f"{shlex.join(argv[:words])} *"


def _matches(words: list[str], argv: Sequence[str]) -> bool:
    if words[-1] == "*":
        words, argv = words[:-1], argv[: len(words) - 1]
    return len(words) == len(argv) and all(
        given == word or fnmatchcase(given, word) for word, given in zip(words, argv, strict=True)
    )
