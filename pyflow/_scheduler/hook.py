"""The policy hook: a program that is asked before every live agent call. It fails closed."""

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


async def consult(script: str, question: Json, project: Path) -> None:
    """Return if the hook allows the call; else raise its denial, or its fault."""
    from pyflow._base.process import run_bounded

    if problem := defect(script):
        raise _fault(script, problem)
    try:
        done = await run_bounded(
            [script], cwd=project, input=encode(question) + b"\n", timeout=SECONDS, keep=1 << 16
        )
    except OSError as error:
        raise _fault(script, f"could not be started: {error.strerror}. Check its #! line") from None
    said = done.stderr[:_REASON_BYTES].decode(errors="ignore")
    if done.exit_code == _DENY:
        raise AgentError(said or f"denied by {script}", kind="policy_denied", raw=said)
    if done.exit_code is None:
        raise _fault(script, f"took over {SECONDS} s and was killed", said)
    if done.exit_code != 0:
        raise _fault(script, f"exited with {done.exit_code}, where 0 allows and 2 denies", said)


def _fault(script: str, problem: str, said: str = "") -> AgentError:
    message = f"the policy hook {script} {problem}. It gave no verdict, so the call was not made"
    return AgentError(message, kind="policy_fault", raw=said)
