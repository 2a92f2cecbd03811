"""Who this process acts for: a person, or a run that started it."""

import getpass
import os

from pyflow._store import lineage
from pyflow.errors import UsageError


def user_name() -> str:
    try:
        return getpass.getuser()
    except (OSError, KeyError):
        return "unknown"


def enclosing_run() -> str | None:
    """`RUN` or `RUN/CALL`, if an agent or a command of a run started this process."""
    return os.environ.get(lineage.VARIABLE, "").strip() or None


def require_person(to: str) -> None:
    """Refuse a bot or an agent inside a run. `to` completes "only a person may"."""
    if enclosing_run():
        raise UsageError(
            f"this process was started inside a run, and only a person may {to}. "
            "It can leave a suggestion with `pyflow suggest`"
        )
