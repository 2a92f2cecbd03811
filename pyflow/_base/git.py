"""The one way to run git.

Every function here blocks. Async code hands a whole piece of work to `anyio.to_thread.run_sync`,
which costs one hop however many commands it takes, and which a cancellation cannot cut in two.
"""

import os
import re
import subprocess
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path
from typing import TypedDict, Unpack

from pyflow._base.os_errors import explained
from pyflow.errors import FlowError

# Set when pyflow is started from a git hook, and would point every command at that repository.
_REDIRECTIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
# These change what a path means, and some commands refuse to run with them.
_PATH_MODES = [f"GIT_{mode}_PATHSPECS" for mode in ("LITERAL", "GLOB", "NOGLOB", "ICASE")]


class GitError(FlowError):
    """git failed, or is not there."""


class UntrustedRepository(GitError):
    """git refuses to work in a repository that another user owns."""


def environment() -> dict[str, str]:
    """This process's variables, less those that would lead git to another repository."""
    return {name: value for name, value in os.environ.items() if name not in _REDIRECTIONS}


class _GitOptions(TypedDict, total=False):
    env: Mapping[str, str] | None
    """Added to the environment."""
    input: bytes
    pass_fds: Collection[int]


def attempt(
    folder: Path, *args: str, **options: Unpack[_GitOptions]
) -> subprocess.CompletedProcess[bytes]:
    """Run git in `folder`, whatever it exits with."""
    env = {name: value for name, value in environment().items() if name not in _PATH_MODES}
    with explained(f"run git in {folder}", GitError):
        done = subprocess.run(
            ["git", "-c", "core.quotepath=off", *args],
            cwd=folder,
            env={**env, "LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0", **(options.get("env") or {})},
            input=options.get("input", b""),
            capture_output=True,
            pass_fds=options.get("pass_fds", ()),
            start_new_session=True,  # A Ctrl-C must not stop it halfway through a change.
        )
    # git exits as it does where there is no repository, which callers would take for an answer.
    if done.returncode == 128 and b"--add safe.directory" in done.stderr:
        raise UntrustedRepository(f"git refuses to work in {folder}: {complaint(done)}")
    return done


def git_bytes(
    folder: Path, *args: str, ok: Collection[int] = (0,), **options: Unpack[_GitOptions]
) -> bytes:
    """Every byte that git printed. An exit code that is not `ok` raises, with git's reason."""
    done = attempt(folder, *args, **options)
    if done.returncode not in ok:
        words = dropwhile(lambda word: word.startswith("-") or "=" in word, args)
        raise GitError(f"git {' '.join(words):.120} failed in {folder}: {complaint(done)}")
    return done.stdout


def git(
    folder: Path, *args: str, ok: Collection[int] = (0,), **options: Unpack[_GitOptions]
) -> str:
    """What git printed, decoded as paths are, less its last line end."""
    return os.fsdecode(git_bytes(folder, *args, ok=ok, **options)).removesuffix("\n")


def complaint(done: subprocess.CompletedProcess[bytes]) -> str:
    """The end of what git said on stderr, which is where it gives its reason."""
    return done.stderr.decode(errors="replace").strip()[-1000:] or f"exit code {done.returncode}"


def succeeds(folder: Path, *args: str) -> bool:
    return attempt(folder, *args).returncode == 0


def names(output: str) -> list[str]:
    """The paths in the output of a command given `-z`."""
    return [name for name in output.split("\0") if name]


def joined(paths: Iterable[str]) -> bytes:
    """Paths as the input of a command given `-z`."""
    return b"".join(os.fsencode(path) + b"\0" for path in paths)


def top_around(folder: Path) -> Path | None:
    """The nearest folder at or above `folder` that has a `.git`. It does not run git."""
    places = (folder, *folder.parents)
    return next((place for place in places if os.path.lexists(place / ".git")), None)


def git_dir_of(top: Path) -> Path | None:
    """Git's own folder for the checkout at `top`. It does not run git."""
    folder = top / ".git"
    with suppress(OSError):  # In a worktree or a submodule it is a file, which names the folder.
        folder = top / os.fsdecode(folder.read_bytes()).removeprefix("gitdir: ").rstrip("\r\n")
    return folder.resolve() if os.path.exists(folder / "HEAD") else None


def exclude(folder: Path, patterns: Iterable[str]) -> None:
    """Have the repository around `folder` ignore these, through no file that git shows."""
    file = folder / git(folder, "rev-parse", "--git-path", "info/exclude")
    file.parent.mkdir(exist_ok=True)
    with file.open("a+b") as rules:
        rules.seek(0)
        known = rules.read().splitlines()
        if new := [line for line in map(os.fsencode, patterns) if line not in known]:
            rules.write(b"\n".join([b"", b"# pyflow's own", *new, b""]))


def literally(path: str) -> str:
    """The ignore pattern that matches this path alone."""
    return "/" + re.sub(r"[][*?\\ ]", r"\\\g<0>", path)


def prefix_of(folder: Path) -> str | None:
    """The path of `folder` within its repository. `None` if it has none, or is ignored there."""
    found = attempt(folder, "rev-parse", "--show-prefix")
    prefix = os.fsdecode(found.stdout).removesuffix("\n")
    is_ignored = prefix and succeeds(folder, "check-ignore", "-q", ".")
    return None if found.returncode or is_ignored else prefix


def place_in_repository(project: Path) -> dict[str, str | list[str]]:
    """The fields of a flow's `Checkout` that are not as usual."""
    top = top_around(project)
    prefix = prefix_of(project) if top and top != project else ""
    absent = set()
    if top and prefix is not None and os.path.exists(f"{git_dir_of(top)}/info/sparse-checkout"):
        for entry in names(git(project, "ls-files", "-z", "-t", "--sparse")):
            path = Path(entry[2:])
            missing = (
                x for x in [*reversed(path.parents), path] if not os.path.lexists(project / x)
            )
            if entry.startswith("S ") and (first := next(missing, None)):
                absent.add(f"{first}/" if first != path or entry.endswith("/") else str(first))
    if top and prefix is not None and os.path.exists(top / ".gitmodules"):
        entries = (entry.split("\t", 1) for entry in names(git(project, "ls-files", "-zs")))
        submodules = (path for about, path in entries if about.startswith("160000"))
        absent |= {f"{path}/" for path in submodules if not any((project / path).glob("*"))}
    fields: dict[str, str | list[str]] = {"prefix": prefix or "", "absent": sorted(absent)}
    return {name: value for name, value in fields.items() if value}


def ignored(folder: Path, paths: Collection[str], env: Mapping[str, str], *flags: str) -> set[str]:
    """Those of `paths` that the ignore rules match, tracked or not. `flags` are git's own."""
    if not paths:
        return set()
    asked = joined(f"./{path}" for path in paths)  # Or a name like ":x" would be a pattern.
    command = (*flags, "check-ignore", "--no-index", "-z", "--stdin")
    return {name[2:] for name in names(git(folder, *command, input=asked, env=env, ok=(0, 1)))}
