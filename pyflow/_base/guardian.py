"""Finding the processes of a tree, and the guardian that kills the trees of a host that died.

Parent links alone lose a process whose parent has gone, and sessions alone lose one that began
its own. So each tree also has a mark, handed down in the environment. A process belongs to a tree
if it carries the mark, is in the leader's session, or descends from one that belongs.

Run as a script, this is the guardian. It reads `MARK LEADER` (watch) and `MARK` (forget) lines
from the host. However the host ends, the kernel closes that pipe, and what is still watched dies.
Then it touches each file that a `touch PATH` line has named, in hex, and no `leave PATH` since.
"""

import os
import sys
from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import psutil

MARKS = "PYFLOW_TREES"


def members(mark: str, leader: int | None, strangers: Collection[int] = ()) -> set[psutil.Process]:
    """The live processes of a tree. `strangers` are ids that need not be looked at."""
    found = []
    children = defaultdict(list)
    for pid in psutil.pids():
        if pid in strangers or pid == os.getpid():
            continue
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            children[process.ppid()].append(process)
            if os.getsid(pid) == leader or mark in process.environ().get(MARKS, "").split():
                found.append(process)
    for process in found:
        found.extend(children.pop(process.pid, ()))
    return set(filter(alive, found))


def alive(process: psutil.Process) -> bool:
    """A zombie counts as dead: in a container with no init, nobody ever reaps it."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def kill(
    mark: str,
    leader: int | None,
    strangers: Collection[int] = (),
    known: Collection[psutil.Process] = (),
) -> set[psutil.Process]:
    """Kill a tree and its `known` members, until a look finds nobody who was forked meanwhile."""
    killed: set[psutil.Process] = set()
    while fresh := members(mark, leader, strangers).union(known) - killed:
        for process in fresh:
            with suppress(psutil.Error):
                process.kill()
        killed |= fresh
    return killed


def _guard() -> None:
    watched: dict[str, int | None] = {}
    files: set[str] = set()
    for line in sys.stdin:
        match line.split():
            case ["touch", file]:
                files.add(file)
            case ["leave", file]:
                files.discard(file)
            case [mark, leader]:
                watched[mark] = int(leader) or None
            case [mark]:
                watched.pop(mark, None)
    for tree in watched.items():
        kill(*tree)
    for file in files:
        with suppress(OSError):
            Path(os.fsdecode(bytes.fromhex(file))).touch()


if __name__ == "__main__":
    _guard()
