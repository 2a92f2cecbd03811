"""Running git. These calls block, so the engine makes them in a thread."""

import os
import subprocess
from collections.abc import Collection, Mapping
from itertools import dropwhile
from pathlib import Path

from pyflow.errors import FlowError

# Set when pyflow is started from a git hook, and would point every command at that repository.
_REDIRECTIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
# These change what a path means, and some commands refuse to run with them.
_PATH_MODES = [f"GIT_{mode}_PATHSPECS" for mode in ("LITERAL", "GLOB", "NOGLOB", "ICASE")]


class GitError(FlowError):
    """git failed, or is not there."""


def environment() -> dict[str, str]:
    """This process's, less what would lead git away from the folder that it runs in."""
    return {name: value for name, value in os.environ.items() if name not in _REDIRECTIONS}


def attempt(
    folder: Path, *args: str, env: Mapping[str, str] | None = None, input: bytes = b""
) -> subprocess.CompletedProcess[bytes]:
    """Run git in `folder`, whatever it exits with."""
    inherited = {name: value for name, value in environment().items() if name not in _PATH_MODES}
    try:
        return subprocess.run(
            ["git", "-c", "core.quotepath=off", *args],
            cwd=folder,
            env={**inherited, "LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0", **(env or {})},
            input=input,
            capture_output=True,
            start_new_session=True,  # A Ctrl-C must not stop it halfway through a change.
        )
    except OSError as error:
        raise GitError(f"cannot run git in {folder}: {error.strerror}") from None


def git(
    folder: Path, *args: str, env: Mapping[str, str] | None = None, ok: Collection[int] = (0,)
) -> str:
    """What git printed, less its last line end."""
    done = attempt(folder, *args, env=env)
    if done.returncode not in ok:
        said = done.stderr.decode(errors="replace").strip()
        words = dropwhile(lambda word: word.startswith("-") or "=" in word, args)
        raise GitError(f"git {' '.join(words):.120} failed in {folder}: {said}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def fed(folder: Path, input: bytes, *args: str, env: Mapping[str, str] | None = None) -> bytes:
    """Every byte that git prints when it is given `input`."""
    done = attempt(folder, *args, env=env, input=input)
    if done.returncode:
        raise GitError(done.stderr.decode(errors="replace").strip()[:1000])
    return done.stdout


def succeeds(folder: Path, *args: str) -> bool:
    return attempt(folder, *args).returncode == 0


def names(output: str) -> list[str]:
    """The paths in the output of a command given `-z`."""
    return [name for name in output.split("\0") if name]
