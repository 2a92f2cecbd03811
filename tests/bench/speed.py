"""pyflow beside LangGraph, DBOS and a floor, on steps that answer at once."""

import shutil
import statistics
import tempfile
from pathlib import Path

from tests.bench.measure import seconds, table, verdict

NAMES = {"pyflow": "pyflow", "langgraph": "LangGraph", "dbos": "DBOS", "floor": "Floor"}
PEERS = ("langgraph", "dbos")
STEPS = 10_000
WORK = [
    ("1 call, cold", {"steps": 1, "width": 1}, False, 2),
    ("10,000 in a row", {"steps": STEPS, "width": 1}, False, 5),
    ("10,000, 32 at a time", {"steps": STEPS, "width": 32}, False, 12),
    ("replay of 10,000", {"steps": STEPS, "width": 1}, True, 4),
]


def median_seconds(contender, job, replays):
    """Of 9 runs for one call. For more, of 3; or of 1 for a peer, whose runs take long."""
    rounds = 9 if job["steps"] == 1 else 1 if contender in PEERS else 3
    with tempfile.TemporaryDirectory() as scratch:
        before, folder, times = Path(scratch, "before"), Path(scratch, "now"), []
        before.mkdir()
        if replays:
            seconds(contender, before, job | {"crash": True})
        for _ in range(rounds):
            shutil.copytree(before, folder)
            times.append(seconds(contender, folder, job))
            shutil.rmtree(folder)
    return statistics.median(times)


def main():
    rows = []
    for name, job, replays, target in WORK:
        took = {each: median_seconds(each, job, replays) for each in NAMES}
        ratio = min(took[peer] for peer in PEERS) / took["pyflow"]
        times = [f"{each:.2f} s" for each in took.values()]
        rows.append([name, *times, f"{ratio:.1f}x", f"{target}x, {verdict(ratio >= target)}"])
    table(["Work", *NAMES.values(), "Against the faster peer", "Target"], *rows)


if __name__ == "__main__":
    main()
