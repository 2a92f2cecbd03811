"""Making new files: all of them or none, each one whole, and never over another."""

import os
import secrets
from collections.abc import Mapping
from pathlib import Path

from pyflow.errors import UsageError


def create(files: Mapping[Path, str]) -> None:
    for path in filter(os.path.lexists, files):
        raise UsageError(f"{path} exists already, and nothing was written. Choose another name")
    made: list[Path] = []
    try:
        for path, text in files.items():
            _create(path, text.encode())
            made.append(path)
    except OSError as error:
        for each in made:
            each.unlink()
        raise UsageError(f"cannot create {path}: {error.strerror}. Nothing was written") from None


def _create(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(4)}.tmp")
    try:
        draft.write_bytes(data)
        try:
            # Unlike a rename, a link fails if the name has been taken in the meantime.
            os.link(draft, path)
        except FileExistsError:
            raise
        except OSError:  # A file system without links: claim the name, and then fill it.
            path.touch(exist_ok=False)
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
