"""What `pyflow runs` and `pyflow --help` cost: python -m tests.bench.listing

It needs 1.2 GB of disk. Its runs are written by hand, so the first listing has to build the index
that real runs keep as they go.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pyflow._api.history import list_runs
from tests.bench.measure import environment, table, verdict
from tests.store.journals import append, call, end, write_run
from tests.support.project import PYFLOW

# The index takes a folder's time stamp on trust only once it is this old.
_SETTLING_SECONDS = 2.5


def many(project, runs):
    for number in range(runs):
        write_run(project, f"run-{number:05}", began=1000 + number)


def one_large(project):
    many(project, 9)
    run_dir = write_run(project, "large", began=2000, status=None, calls=0)
    for number in range(1000):
        append(run_dir, call(number, "x" * 1_000_000), 2001)
    append(run_dir, [end("ok")], 2002)


def milliseconds(action, times=7):
    """The best of several, since whatever else the machine does can only add."""
    taken = []
    for _ in range(times):
        began = time.perf_counter()
        action()
        taken.append(time.perf_counter() - began)
    return round(1000 * min(taken), 1)


def command(folder, *argv):
    options = {"cwd": folder, "env": environment(folder), "capture_output": True, "check": True}
    return lambda: subprocess.run(argv, **options)


def listing(name, fill):
    with tempfile.TemporaryDirectory() as folder:
        project, runs = Path(folder), command(folder, *PYFLOW, "runs")
        (project / "pyflow.toml").touch()
        fill(project)
        time.sleep(_SETTLING_SECONDS)
        first = milliseconds(runs, 1)
        whole, page = milliseconds(runs), milliseconds(lambda: list_runs(project))
        write_run(project, "new", began=50_000)
        return name, whole, page, milliseconds(lambda: list_runs(project), 3), first


def start_up():
    with tempfile.TemporaryDirectory() as folder:
        ours = milliseconds(command(folder, *PYFLOW, "--help"), 20)
        base = milliseconds(command(folder, sys.executable, "-c", "import asyncio"), 20)
    return ours, base, f"{ours / base:.2f}", verdict(ours < 3 * base)


if __name__ == "__main__":
    table(
        ("ms", "pyflow runs", "of which the page", "the page, after a new run", "with no index"),
        listing("10 runs", lambda project: many(project, 10)),
        listing("10,000 runs", lambda project: many(project, 10_000)),
        listing("10 runs, one of 1 GB", one_large),
    )
    table(("pyflow --help, ms", "import asyncio, ms", "ratio", "under 3"), start_up())
