"""Faults in pyflow itself. They are never swallowed, and never blamed on a flow or a vendor."""

import os
import sys
import tempfile
import traceback
from pathlib import Path


class InternalError(Exception):
    """A bug in pyflow. Not a `FlowError`, so that nothing takes it for a call's failure."""


def internal_error(error: BaseException, folder: Path | None = None) -> InternalError:
    """`error` as a request for a report, with its traceback in a file in `folder`."""
    if isinstance(error, InternalError):
        return error
    details = f"Python {sys.version}\n{''.join(traceback.format_exception(error))}"
    try:
        fd, name = tempfile.mkstemp(prefix="pyflow-fault-", suffix=".txt", dir=folder)
        with os.fdopen(fd, "w", encoding="utf-8", errors="backslashreplace") as file:
            file.write(details)
        where = f"the file {name}"
    except OSError:
        where = f"this:\n{details}"
    return InternalError(
        f"internal error ({type(error).__name__}: {error}). This is a bug in pyflow, not in your "
        f"flow. Please report it, with {where}"
    )
