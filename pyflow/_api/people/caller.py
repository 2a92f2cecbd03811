"""Whether a person started this process, or an agent or a command inside a run."""

import os

from pyflow._base.config import user_name
from pyflow._base.guardian import MARKS
from pyflow._store import lineage
from pyflow.errors import UsageError

__all__ = ["enclosing_run", "require_person", "user_name"]


def enclosing_run() -> str | None:
    """`RUN`, `RUN/CALL` or `unknown`, if an agent or a command of a run started this process."""
    # The parent may be left blank, to start a run that has none. The mark stays.
    unnamed = "unknown" if os.environ.get(MARKS, "").strip() else None
    return os.environ.get(lineage.VARIABLE, "").strip() or unnamed


def require_person(to: str) -> None:
    """Refuse a bot or an agent inside a run. `to` completes "only a person may"."""
    if enclosing_run():
        raise UsageError(
            f"this process was started inside a run, and only a person may {to}. "
            "It can leave a suggestion with `pyflow suggest`"
        )
