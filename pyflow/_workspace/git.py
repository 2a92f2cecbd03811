"""The one way to run git.

Every function here blocks. Async code hands a whole piece of work to `anyio.to_thread.run_sync`,
which costs one hop however many commands it takes, and which a cancellation cannot cut in two.
"""

import os
import subprocess
from collections.abc import Collection, Iterable, Mapping
from itertools import dropwhile
from pathlib import Path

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
    """This process's, less what would lead git away from the folder that it runs in."""
    return {name: value for name, value in os.environ.items() if name not in _REDIRECTIONS}


def attempt(
    folder: Path,
    *args: str,
    env: Mapping[str, str] | None = None,
    input: bytes = b"",
    pass_fds: Collection[int] = (),
) -> subprocess.CompletedProcess[bytes]:
    """Run git in `folder`, whatever it exits with. `env` is added to the environment."""
    inherited = {name: value for name, value in environment().items() if name not in _PATH_MODES}
    try:
        done = subprocess.run(
            ["git", "-c", "core.quotepath=off", *args],
            cwd=folder,
            env={**inherited, "LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0", **(env or {})},
            input=input,
            capture_output=True,
            pass_fds=pass_fds,
            start_new_session=True,  # A Ctrl-C must not stop it halfway through a change.
        )
    except OSError as error:
        raise GitError(f"cannot run git in {folder}: {error.strerror}") from None
    # git exits as it does where there is no repository, which callers would take for an answer.
    if done.returncode == 128 and b"--add safe.directory" in done.stderr:
        raise UntrustedRepository(f"git refuses to work in {folder}: {complaint(done)}")
    return done


def git_bytes(
    folder: Path,
    *args: str,
    env: Mapping[str, str] | None = None,
    input: bytes = b"",
    pass_fds: Collection[int] = (),
    ok: Collection[int] = (0,),
) -> bytes:
    """Every byte that git printed. An exit code that is not `ok` raises, with git's reason."""
    done = attempt(folder, *args, env=env, input=input, pass_fds=pass_fds)
    if done.returncode not in ok:
        words = dropwhile(lambda word: word.startswith("-") or "=" in word, args)
        raise GitError(f"git {' '.join(words):.120} failed in {folder}: {complaint(done)}")
    return done.stdout


def git(
    folder: Path,
    *args: str,
    env: Mapping[str, str] | None = None,
    input: bytes = b"",
    pass_fds: Collection[int] = (),
    ok: Collection[int] = (0,),
) -> str:
    """What git printed, decoded as paths are, less its last line end."""
    output = git_bytes(folder, *args, env=env, input=input, pass_fds=pass_fds, ok=ok)
    return os.fsdecode(output).removesuffix("\n")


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
