"""What a snapshot costs: python -m tests.bench.snapshots [FILES...]"""

import os
import random
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import patch

from pyflow._base.config import Config
from pyflow._files.snapshots import SnapshotStore
from tests.bench.measure import environment, table, verdict
from tests.support.project import Project

# For so many files: the most seconds for the first snapshot, and for a later one.
TARGETS = {1_000: (0.4, 0.02), 50_000: (10, 0.3)}
WRITERS = 32


def timed(action, *args):
    began = time.perf_counter()
    action(*args)
    return time.perf_counter() - began


def row(project, files):
    dice = random.Random(0)
    for number in range(files):
        source = "".join(f"value_{n} = {dice.random()}\n" for n in range(100))
        project.write(f"src/{number // 500}/{number // 20}/{number}.py", source)
    project.git("init", "-q")
    project.git("add", "-A")
    with SnapshotStore.of(project.root, Config()) as store, ThreadPoolExecutor(WRITERS) as pool:
        tree = store.tree(project.root)
        first = timed(tree.take)
        later = statistics.median(timed(tree.take) for _ in range(11))
        edited = []
        for number in range(11):
            before = tree.take()
            project.write("src/0/0/0.py", str(number))
            edited.append(timed(lambda start: store.change(start, tree.take(start)), before))
        together = timed(lambda: list(pool.map(lambda _: tree.take(), range(WRITERS))))
    with SnapshotStore.of(project.root, Config()) as store:
        next_run = timed(store.tree(project.root).take)
    times = (first, later, statistics.median(edited), together, next_run)
    most = TARGETS.get(files)
    met = verdict(first <= most[0] and later <= most[1]) if most else ""
    return f"{files:,}", *(f"{1000 * t:.0f} ms" for t in times), f"{store.size() >> 20} MB", met


def main(sizes):
    rows = []
    for files in sizes:
        with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, environment(folder)):
            rows.append(row(Project(Path(folder, "project")), files))
    heading = ("Files", "First", "Later", "After an edit", f"{WRITERS} at once", "In the next run")
    table((*heading, "Store", "Target"), *rows)


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or TARGETS)
