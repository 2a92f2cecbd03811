"""What a flow is allowed beyond the project's own files.

| A grant      | Allows                                                   |
|--------------|----------------------------------------------------------|
| `pytest *`   | commands, matched argument by argument                   |
| `read:.env*` | reading ignored, secret or outside files                 |
| `env:PATH`   | giving a command a variable that changes what it runs    |
| `web`        | letting a read call fetch and search the web             |
"""

import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from pyflow._base.text import fits
from pyflow._files.globs import Glob
from pyflow.errors import NotAllowed, UsageError

_LONGEST = 4096
_WILDCARD = re.compile(r"[*?[]")
_WITH_SUBCOMMANDS = {"cargo", "docker", "gh", "git", "go", "kubectl", "npm", "pip", "pnpm", "uv"}
# Variables by which a granted program can be made to find, load or start other code.
_CHANGES_WHAT_RUNS = re.compile(
    r"""(LD_|DYLD_|GIT_|PYTHON|PYTEST_|BASH|NODE_|NPM_|YARN_|PERL|RUBY|GEM_|BUNDLE_|CARGO_|RUST[CDFU]
        |CGO_|PIP_|UV_|XDG_|SSH_|DOCKER_|LESS|MAKE|_?JAVA_|JDK_|MAVEN_|GRADLE_|DOTNET_|LUA_|PHP).*
    |.*(PATH|PAGER|EDITOR|BROWSER|ASKPASS|SHELL|HOME|CONFIG|CONFIG_DIR|CONFIG_FILE|FLAGS|_PROXY)
    |ENV|IFS|PS4|SHELLOPTS|PROMPT_COMMAND|ZDOTDIR|VISUAL|VIRTUAL_ENV|CC|CXX|CPP|LD|AR|OPENSSL_CONF
    |TAR_OPTIONS|GO(ROOT|ENV|PROXY|TOOLCHAIN)""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


class CommandPattern:
    """Such as `pytest *`. Each word is a glob for one argument, and a last `*` is for any more."""

    def __init__(self, pattern: str) -> None:
        with _validating(pattern):
            words = shlex.split(pattern)
            if not words:
                raise ValueError("it is empty")
        self._open = words[-1] == "*"
        self._words = words[:-1] if self._open else words

    def matches(self, argv: Sequence[str], *, and_more: bool = False) -> bool:
        """Whether it matches `argv`. With `and_more`, also whatever arguments may follow."""
        return self._takes(len(argv), and_more) and all(map(fits, argv, self._words))

    def covers(self, other: "CommandPattern") -> bool:
        """Whether it is sure to match every command that `other` matches."""
        takes_as_many = self._takes(len(other._words), other._open)
        return takes_as_many and all(map(_covers, self._words, other._words))

    def _takes(self, count: int, and_more: bool) -> bool:
        if self._open:
            return count >= len(self._words)
        return count == len(self._words) and not and_more


class Grants:
    """What a run holds. Each check raises `NotAllowed`, with the missing `grant` in it."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._commands: list[CommandPattern] = []
        self.reads: list[str] = []
        self._files: list[Glob] = []
        self._variables: list[str] = []
        self._web = False
        for pattern in patterns:
            with _validating(pattern):
                if pattern.startswith("read:"):
                    self.reads.append(pattern.removeprefix("read:").strip())
                    self._files.append(Glob(self.reads[-1]))
                elif pattern.startswith("env:"):
                    self._variables.append(_variable(pattern.removeprefix("env:").strip()))
                else:
                    # A program can be called `web` too.
                    self._web |= pattern.strip() == "web"
                    self._commands.append(CommandPattern(pattern))

    def check_command(self, argv: Sequence[str]) -> None:
        if not any(pattern.matches(argv) for pattern in self._commands):
            raise _missing(f"the command `{shlex.join(argv):.200}` is not granted", grant_for(argv))

    def check_ignored_file(self, path: str) -> None:
        if not any(glob.matches(path) for glob in self._files):
            raise _missing(f"{path} is ignored by git, and may hold secrets", f"read:{path}")

    def check_allow(self, pattern: str) -> None:
        """A call's `allow` may only pass on commands that the run could run itself."""
        asked = CommandPattern(pattern)
        if not any(held.covers(asked) for held in self._commands):
            raise _missing(f"an agent may run `{pattern:.200}` only if the run may", pattern)

    def check_web(self) -> None:
        if not self._web:
            raise _missing("web=True is not granted", "web")

    def check_variable(self, name: str) -> None:
        granted = any(fits(name, pattern) for pattern in self._variables)
        if _CHANGES_WHAT_RUNS.fullmatch(name) and not granted:
            raise _missing(f"the variable {name:.80} changes what a command runs", f"env:{name}")


def refusals(checks: Iterable[Callable[[], None]]) -> Iterator[NotAllowed]:
    """The error of each check that fails, so that a dry run can name every missing grant."""
    for check in checks:
        try:
            check()
        except NotAllowed as error:
            yield error


def grant_for(argv: Sequence[str]) -> str:
    """The grant to advise: `git diff *`, since `git *` would allow a push too."""
    words = 1
    if argv[0].startswith("python") and "-m" in argv[1:2]:
        words = 3
    elif argv[0] in _WITH_SUBCOMMANDS and not "".join(argv[1:2]).startswith("-"):
        words = 2
    return f"{shlex.join(argv[:words])} *"


def _missing(problem: str, grant: str) -> NotAllowed:
    return NotAllowed(f"{problem}: add --allow {shlex.quote(grant)}", grant=grant)


@contextmanager
def _validating(pattern: str) -> Iterator[None]:
    try:
        if len(pattern) > _LONGEST:
            raise ValueError(f"it is longer than {_LONGEST} characters")
        yield
    except ValueError as error:
        raise UsageError(f"the grant {pattern[:80]!r} is not valid: {error}") from None


def _variable(name: str) -> str:
    if not re.fullmatch(r"[^\s=]+", name):
        raise ValueError("name one variable, without a value, as in env:PYTHONPATH")
    return name


def _covers(glob: str, other: str) -> bool:
    if not _WILDCARD.search(other):
        return fits(other, glob)
    start = glob.removesuffix("*")
    return glob == other or (
        glob != start and not _WILDCARD.search(start) and other.startswith(start)
    )
