"""What a replay test costs, and what the plugin adds to a pytest run that does not use it."""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from xml.etree import ElementTree

from tests.bench.measure import environment, table, verdict

ROOT = Path(__file__).parents[2]
TESTS, ROUNDS = 100, 15
SUITE = f"""
import pytest

@pytest.mark.parametrize("case", range({TESTS}))
async def test_audit(flow, case):
    report = await flow.run("flows/audit.py", args={{"path": "tests/sample"}})
    assert report.status == "ok" and report.calls.reused
"""


def pytest_seconds(folder, *args):
    argv = [sys.executable, "-m", "pytest", "-q", "-o", "asyncio_mode=auto", *args]
    began = time.perf_counter()
    done = subprocess.run(argv, cwd=folder, env=environment(folder), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return time.perf_counter() - began


def replay_seconds(folder):
    """Of each test, with its setup and teardown. Each replays its own copy of the audit."""
    shutil.copytree(ROOT / "flows", folder / "flows")
    journals = folder / "journals/test_suite"
    journals.mkdir(parents=True)
    for case in range(TESTS):
        recorded = ROOT / "tests/flows/journals/test_audit_replay/test_audit.jsonl"
        shutil.copy(recorded, journals / f"test_audit[{case}].jsonl")
    (folder / "test_suite.py").write_text(SUITE)
    pytest_seconds(folder, "test_suite.py", "--junitxml=times.xml")
    cases = ElementTree.parse(folder / "times.xml").iter("testcase")
    return [float(case.attrib["time"]) for case in cases]


def idle_seconds(folder):
    """The quickest run of one empty test with the plugin, and without it."""
    (folder / "test_empty.py").write_text("def test_empty(): pass")
    rounds = [
        [pytest_seconds(folder, "test_empty.py", *args) for args in ([], ["-p", "no:pyflow"])]
        for _ in range(ROUNDS)
    ]
    return map(min, zip(*rounds, strict=True))


def ms(seconds):
    return f"{seconds * 1000:.0f} ms"


def main():
    with tempfile.TemporaryDirectory() as scratch:
        loaded, unloaded = idle_seconds(Path(scratch))
        first, *later = times = replay_seconds(Path(scratch))
    mean = statistics.mean(times)
    table(
        ("Under pytest", "Time", "Target"),
        (f"a replay test, mean of {TESTS}", ms(mean), f"under 100 ms: {verdict(mean < 0.1)}"),
        ("the first, which imports pyflow and starts its fork server", ms(first), ""),
        ("the median of the others", ms(statistics.median(later)), ""),
        ("the slowest of the others", ms(max(later)), ""),
        ("a run of one empty test, with the plugin", ms(loaded), ""),
        ("the same with `-p no:pyflow`", ms(unloaded), ""),
    )


if __name__ == "__main__":
    main()
