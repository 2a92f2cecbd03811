"""pyflow beside LangGraph, DBOS and a floor, on steps that answer at once."""

import shutil
import statistics
import tempfile
from itertools import product
from pathlib import Path

from tests.bench.measure import seconds, table, verdict

NAMES = {"pyflow": "pyflow", "langgraph": "LangGraph", "dbos": "DBOS", "floor": "Floor"}
PEERS = ("langgraph", "dbos")
STEPS = 10_000
WORK = [
    ("1 call, cold", {"steps": 1, "width": 1}, False, 2),
    ("10,000 in a row", {"steps": STEPS, "width": 1}, False, 5),
    ("10,000, 32 at a time", {"steps": STEPS, "width": 32}, False, 12),
    ("replay of 10,000", {"steps": STEPS, "width": 1}, True, 8),
]


def medians(job, replays):
    """The contenders take turns, so that a slow spell hits all. A peer's long runs go once."""
    times = {contender: [] for contender in NAMES}
    with tempfile.TemporaryDirectory() as scratch:
        for contender in NAMES:
            (before := Path(scratch, contender)).mkdir()
            if replays:
                seconds(contender, before, job | {"crash": True})
        for round, contender in product(range(31 if job["steps"] == 1 else 5), NAMES):
            if job["steps"] == 1 or contender not in PEERS or round == 2:
                folder = shutil.copytree(Path(scratch, contender), Path(scratch, "now"))
                times[contender].append(seconds(contender, folder, job))
                shutil.rmtree(folder)
    return {contender: statistics.median(each) for contender, each in times.items()}


def main():
    rows = []
    for name, job, replays, target in WORK:
        took = medians(job, replays)
        ratio = min(took[peer] for peer in PEERS) / took["pyflow"]
        times = [f"{each:.2f} s" for each in took.values()]
        rows.append([name, *times, f"{ratio:.1f}x", f"{target}x, {verdict(ratio >= target)}"])
    table(["Work", *NAMES.values(), "Against the faster peer", "Target"], *rows)


if __name__ == "__main__":
    main()
