"""Watching processes from a test."""

import time
from pathlib import Path

import anyio
import psutil


def running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def pids_in(path: Path):
    """The ids written to `path` so far."""
    return [int(word) for word in path.read_text().split()] if path.exists() else []


async def eventually(condition, within=60):
    """What `condition()` gives once it is true. The limit only turns a hang into a failure."""
    deadline = time.monotonic() + within
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        await anyio.sleep(0.02)
    return value
