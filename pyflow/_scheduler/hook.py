"""Finding and running hooks. The policy hook is asked before each live call, and fails closed."""

import os
import shlex
from pathlib import Path

from pyflow._base.config import user_folder
from pyflow._base.protocol import Json, encode
from pyflow.errors import AgentError

SECONDS = 3
_REASON_BYTES = 2000
_DENY = 2


def places(project: Path, name: str = "pre-agent", *, user: bool = True) -> list[str]:
    """Where a hook may be. The first that exists is the only one that counts."""
    folders = [project / ".pyflow", *([user_folder()] if user else [])]
    return [str(folder / "hooks" / name) for folder in folders]


def find(places: list[str]) -> str | None:
    for place in places:
        try:
            os.lstat(place)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            pass  # It cannot be seen, which is not the same as its not being there.
        return place
    return None


def defect(script: str) -> str | None:
    """What can be seen to be wrong with the hook without running it, and the fix."""
    try:
        with open(os.open(script, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            first = file.read(256)
    except OSError as error:
        return f"cannot be read: {error.strerror}"
    if not os.access(script, os.X_OK):
        return f"is not executable: run chmod +x {shlex.quote(script)}"
    if first.startswith((b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")):
        return "begins with a byte-order mark: save it as plain UTF-8"
    if not first.startswith(b"#!") and b"\0" not in first:
        return "does not begin with a #! line, such as #!/bin/sh"
    # Left to run, an interpreter that trips over the CR can exit with 2, which is a denial.
    if first.startswith(b"#!") and first.partition(b"\n")[0].endswith(b"\r"):
        return "has CRLF line ends: save it with LF"
    return None


async def run(script: str, data: Json, project: Path, seconds: float) -> tuple[int | str, str]:
    """Give `data` to a hook. Gives its exit code, or why it has none; and what it said."""
    from pyflow._base.process import run_bounded  # psutil is slow to import.

    if problem := defect(script):
        return problem, ""
    line = encode(data) + b"\n"
    try:
        done = await run_bounded([script], cwd=project, input=line, timeout=seconds, keep=1 << 16)
    except OSError as error:
        return f"could not be started: {error.strerror}. Check its #! line", ""
    ending = f"took over {seconds} s and was killed" if done.exit_code is None else done.exit_code
    return ending, done.stderr[:_REASON_BYTES].decode(errors="ignore")


async def consult(script: str, question: Json, project: Path) -> None:
    """Return if the policy hook allows the call; else raise its denial, or its fault."""
    ending, said = await run(script, question, project, SECONDS)
    if ending == _DENY:
        raise AgentError(said or f"denied by {script}", kind="policy_denied", raw=said)
    if ending:
        if isinstance(ending, int):
            ending = f"exited with {ending}, where 0 allows and 2 denies"
        message = f"the policy hook {script} {ending}. It gave no verdict, so the call was not made"
        raise AgentError(message, kind="policy_fault", raw=said)
