"""Flows whose agent's prompt is a shell line, in a repository that a teammate commits to."""

import subprocess

from pyflow._journal.file import NAME, Reader
from tests.support.vendors import Scripted

LINES = "".join(f"{number}\n" for number in range(1, 10))


def sh(folder, line):
    done = subprocess.run(["sh", "-ec", line], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def shell():
    def reply(request, emit):
        return sh(request.cwd, request.prompt) or "done"

    return Scripted(reply, simulated=False, virtual_time=False)


def subjects(repo, branch="HEAD"):
    return repo.git("log", "--format=%s", branch).splitlines()


def folders(repo):
    """Those of its worktrees."""
    listed = repo.git("worktree", "list", "--porcelain").splitlines()
    paths = [line.removeprefix("worktree ") for line in listed if line.startswith("worktree ")]
    return [type(repo.root)(path) for path in paths[1:]]


def said(repo, level="warning"):
    logs = Reader(repo.run_dir / NAME).catch_up().last.logs
    return " ".join(log.text for log in logs if log.level == level)
