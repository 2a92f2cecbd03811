"""What the operating system refuses, as an error that a person can act on."""

from collections.abc import Iterator
from contextlib import contextmanager

from pyflow.errors import FileError, FlowError


@contextmanager
def explained(action: str, kind: type[FlowError] = FileError) -> Iterator[None]:
    """Turn an `OSError` into an error of this `kind` that says "cannot <action>" and why."""
    try:
        yield
    except kind:
        raise
    except OSError as error:
        raise kind(f"cannot {action}: {error.strerror or error}") from None
