"""pyflow as it ships: the flow in its sandbox, and each result synced before the flow sees it."""

import os

import work

import pyflow
from pyflow.testing import FakeVendor

with open("pyflow.toml", "w") as config:
    config.write("[limits]\nmax_agents = 1_000_000\n")

kind = "repair" if "latency" in work.JOB else "steps"
options = {"vendor": FakeVendor(lambda request: work.step(request.prompt))}
if "reads" in work.JOB:
    import night_vendor

    options = {"vendor": night_vendor.installed(), "cache": True}
report = pyflow.run_sync(
    os.path.join(os.path.dirname(__file__), f"{kind}_flow.py"),
    args={"job": work.JOB},
    project=".",
    run_dir="run",
    **options,
)
assert report.status == "ok", report
work.check(report.result)
