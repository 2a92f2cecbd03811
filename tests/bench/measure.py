"""Timing whole processes, and printing tables."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

CONTENDERS = Path(__file__).with_name("contenders")


def environment(home):
    """No key or config of this machine's, and bytecode cached as it is for an installed package."""
    return {"HOME": str(home), "PATH": os.defpath, "LANG": "C.UTF-8"}


def start(contender, folder, job):
    folder.mkdir(exist_ok=True)
    (folder / "job.json").write_text(json.dumps(job))
    for name in ("live", "last"):
        (folder / name).unlink(missing_ok=True)
    argv = [sys.executable, CONTENDERS / f"on_{contender}.py"]
    return subprocess.Popen(argv, cwd=folder, env=environment(folder))


def seconds(contender, folder, job):
    """How long `contender` takes over `job`, from the start of its process to the end."""
    began = time.perf_counter()
    assert start(contender, folder, job).wait() == 0, f"{contender} failed"
    took = time.perf_counter() - began
    assert "dies_in" in job or (folder / "last").exists(), f"{contender} did not finish"
    return took


def table(*rows):
    """Print `rows`, of which the first is the heading, as Markdown."""
    heading, *body = ([str(cell) for cell in row] for row in rows)
    widths = [max(map(len, column)) for column in zip(heading, *body, strict=True)]
    for row in (heading, ["-" * width for width in widths], *body):
        print("|", " | ".join(map(str.ljust, row, widths)), "|")
    print(flush=True)


def verdict(met):
    return "met" if met else "MISSED"
