"""Whether ten times the calls cost ten times the time, and how much memory they take."""

import tempfile
import time
from contextlib import suppress
from itertools import product
from pathlib import Path

import psutil

from tests.bench.measure import start, table, verdict


def run(job):
    """Its seconds, and the peak megabytes of its host and of its flow added together."""
    peaks = {}
    with tempfile.TemporaryDirectory() as folder:
        began, host = time.perf_counter(), start("pyflow", Path(folder), job)
        while host.poll() is None:
            with suppress(psutil.Error):
                own = psutil.Process(host.pid)
                for each in (own, *own.children()):
                    peaks[each.pid] = max(peaks.get(each.pid, 0), each.memory_info().rss)
            time.sleep(0.05)
        assert host.returncode == 0
        return time.perf_counter() - began, sum(peaks.values()) / 1e6


def main():
    rows = []
    for access, width in product(("read", "write"), (1, 32)):
        job = {"access": access, "width": width}
        # The short one goes before and after, since the disk's speed drifts.
        runs = (run(job | {"steps": steps}) for steps in (10_000, 100_000, 10_000))
        (before, _), (many, megabytes), (after, _) = runs
        few = (before + after) / 2
        name = f"{access}s, {'in a row' if width == 1 else '32 at a time'}"
        met = verdict(many <= 12 * few and megabytes < 600)
        figures = f"{few:.1f} s", f"{many:.1f} s", f"{many / few:.1f}x", f"{megabytes:.0f} MB"
        rows.append([name, *figures, met])
    table(["Calls", "10,000", "100,000", "Ratio", "Memory", "At most 12x and 600 MB"], *rows)


if __name__ == "__main__":
    main()
