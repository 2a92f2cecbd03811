"""Writing a file so that a crash leaves the old one or the new one, and never half of either."""

import fcntl
import os
import secrets
from contextlib import suppress
from pathlib import Path


def replace(path: Path, data: bytes, *, mode: int = 0o666, durable: bool = True) -> None:
    """Put `data` at `path`. A file that is there already keeps its owner and permissions."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name[:80]}.{secrets.token_hex(4)}.tmp")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            with suppress(FileNotFoundError):
                old = path.stat()
                copy_owner(old, file.fileno())  # First, since a new owner clears set-id bits.
                os.fchmod(file.fileno(), old.st_mode & 0o7777)
            file.write(data)
            file.flush()
            if durable:
                sync(file.fileno())
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
    if durable:
        sync_folder(path.parent)


def copy_owner(old: os.stat_result, descriptor: int) -> None:
    # One at a time: only root can give a file away, but a group's members can keep the group.
    for owner in ((-1, old.st_gid), (old.st_uid, -1)):
        with suppress(OSError):
            os.fchown(descriptor, *owner)


def sync(descriptor: int, *, data_only: bool = False) -> None:
    """Make what was written to a file outlast a power cut."""
    if full := getattr(fcntl, "F_FULLFSYNC", None):
        with suppress(OSError):  # Not every file system has it.
            fcntl.fcntl(descriptor, full)  # On macOS, fsync stops at the drive's cache.
            return
    (getattr(os, "fdatasync", os.fsync) if data_only else os.fsync)(descriptor)


def sync_folder(folder: Path) -> None:
    """Make the folder's list of names durable, where its file system can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            sync(descriptor)
        finally:
            os.close(descriptor)


def make_ignored(folder: Path) -> Path:
    """Make a folder that git leaves alone."""
    marker = folder / ".gitignore"
    if not marker.exists():
        replace(marker, b"*\n", durable=False)
    return folder
