"""Every benchmark but the fleet's, which needs a server. `python -m tests.bench.NAME` runs one."""

import runpy

for name in (
    "speed",
    "reuse",
    "scale",
    "schedule",
    "listing",
    "snapshots",
    "cache",
    "replay_suite",
):
    runpy.run_module(f"tests.bench.{name}", run_name="__main__")
