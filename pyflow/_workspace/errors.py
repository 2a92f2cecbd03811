"""What the operating system refuses, as an error that a person can act on."""

from collections.abc import Iterator
from contextlib import contextmanager

from pyflow.errors import FileError


@contextmanager
def explained(action: str) -> Iterator[None]:
    """Turn an `OSError` into a `FileError` that says "cannot <action>" and why."""
    try:
        yield
    except FileError:
        raise
    except OSError as error:
        raise FileError(f"cannot {action}: {error.strerror or error}") from None
