"""`allow`, `web`, `mcp` and `max_cost`, on calls, sessions and roles."""

import json
import subprocess

import pytest

from pyflow._api import runs
from pyflow._api.export import export_run
from pyflow._base import clock
from pyflow._cli.dry_run import summary
from pyflow._engine.options import RunOptions
from pyflow.testing import FakeVendor, Reply
from pyflow.vendors import Activity, Spend, Used
from tests.scheduler.test_hook import install
from tests.support.vendors import Scripted

ROLE = '[roles.tester]\nallow = ["pytest *"]\nweb = true\nmcp = ["docs"]\nmax_cost = 2\n'
GRANTS = ["pytest *", "web"]


def options_of(vendor):
    return [(r.access, r.allow, r.web, r.mcp, r.max_cost) for r in vendor.requests]


def said(report):
    return "\n".join(each.text for each in report.logs)


async def test_a_call_overrides_its_session_which_overrides_its_role(project):
    project.write("pyflow.toml", ROLE)
    install(project.root / ".pyflow", "#!/bin/sh\ncat >> asked")
    flow = """
        async def main():
            await agent("a", role="tester")
            await agent("b", role="tester", access="none")
            async with session(role="tester", allow=("pytest -q",), max_cost=1) as chat:
                await chat.send("c")
                await chat.send("d", allow=[], web=False, mcp=[])
                await chat.send("e", access="write")
    """
    vendor = FakeVendor({"*": "ok"})
    assert (await project.run(flow, vendor, allow=GRANTS)).status == "ok"
    assert options_of(vendor) == [
        ("read", ("pytest *",), True, ("docs",), 2),
        ("none", (), None, None, 2),
        ("read", ("pytest -q",), True, ("docs",), 1),
        ("read", (), False, (), 1),
        ("write", (), True, ("docs",), 1),
    ]
    asked = json.loads(project.read("asked").splitlines()[0])["request"]
    seen_by_the_hook = [asked[name] for name in ("allow", "web", "mcp", "max_cost")]
    assert seen_by_the_hook == [["pytest *"], True, ["docs"], 2]


async def test_what_a_call_may_do_is_in_its_key_and_what_it_may_cost_is_not(project):
    async def live_calls(options):
        report = await project.run(
            f"async def main(): await agent('q', {options})", allow=["*", "web"]
        )
        return report.calls.live

    assert await live_calls("") == 1
    assert await live_calls("max_cost=1, allow=[]") == 0
    assert await live_calls("allow=['a', 'b'], web=True") == 1
    assert await live_calls("allow=['b', 'a'], web=True") == 0
    assert await live_calls("allow=['b', 'a'], web=True, mcp=[]") == 1


async def test_a_call_gets_no_more_than_the_run_holds_and_a_dry_run_lists_what_is_missing(project):
    project.write("pyflow.toml", ROLE)
    flow = """
        async def main():
            calls = [agent("a", allow=["pytest *"]), agent("b", web=True)]
            calls += [agent("c", role="tester")]
            calls += [agent("d", allow=["pytest tests/a.py"]), agent("e", web=False)]
            return [each.ok or each.error.grant for each in await parallel(calls, settle=True)]
    """
    vendor = FakeVendor({"*": "ok"})
    report = await project.run(flow, vendor, allow=["pytest tests/*"])
    assert report.result == ["pytest *", "web", "pytest *", True, True]
    assert (report.status, len(vendor.requests)) == ("partial", 2)
    assert (await project.run(vendor=vendor, allow=GRANTS)).result == [True] * 5

    options = RunOptions(flow=project.root / "flow.py", project=project.root, dry_run=True)
    lines = summary(await runs.start(options))
    assert {"  --allow 'pytest *'  (2 calls)", "  --allow web  (2 calls)"} <= {*lines}


@pytest.mark.parametrize("tools", [True, False])
async def test_a_vendor_that_cannot_enforce_an_option_is_not_called(project, tools):
    flow = """
        async def main():
            options = {"allow": ["pytest *"]}, {"web": True}, {"mcp": ["a"]}, {"web": False}
            outcomes = await parallel((agent("q", **each) for each in options), settle=True)
            return [each.ok or each.error.kind for each in outcomes]
    """
    vendor = Scripted(tools=tools)
    report = await project.run(flow, vendor, allow=GRANTS)
    assert report.result == ["tool_denied"] * 3 + ["tool_denied" if tools else True]
    assert len(vendor.requests) == (not tools)


async def test_options_that_make_no_sense_say_what_to_write(project):
    mistakes = {
        "allow='pytest *'": "write allow=['pytest *']",
        "allow=['web']": "write web=True",
        "allow=['read:.env']": "takes commands",
        "allow=['']": "it is empty",
        "allow=['x'], access='write'": "may run any command",
        "web=True, access='none'": "gives no tools",
        "web='yes'": "valid boolean",
        "max_cost=-1": "greater than or equal to 0",
    }
    calls = ", ".join(f"agent('q', {each})" for each in mistakes)
    flow = f"""
        async def main():
            return [str(e) for e in await asyncio.gather({calls}, return_exceptions=True)]
    """
    report = await project.run(flow, allow=["*"])
    for words, message in zip(mistakes.values(), report.result, strict=True):
        assert words in message


async def test_a_read_call_counts_as_a_write_only_if_it_changed_a_file(project):
    def run_it(request, emit):
        if request.allow:
            emit(Used("command", detail=request.prompt))
            subprocess.run(request.prompt.split(), cwd=request.root, check=True)
        return "done"

    project.write(".gitignore", "*.pyc\n")
    flow = """
        async def main(path):
            await agent(f"touch {path}", allow=["touch *"], label="test")
            await agent("Sum up")
    """
    enforces = frozenset({"allow"})
    vendor = Scripted(run_it, simulated=False, reports_reads=True, enforces=enforces)

    async def run(path):
        return await project.run(flow, vendor, args={"path": path}, allow=["touch *"], rewind=True)

    assert "counts as a write" not in said(await run("a.pyc"))
    assert (await run("b.pyc")).calls.live == 1
    report = await run("out.txt")
    assert report.calls.live == 2
    assert "`test` is a read call, but out.txt changed, so it counts as a write" in said(report)
    assert (await run("out.txt")).calls.live == 0

    fixture = project.root.parent / "fixture.jsonl"
    await export_run(str(project.run_dir), fixture)
    keys = [row["key"] for line in fixture.open() if "key" in (row := json.loads(line))]
    assert ["." in key for key in keys] == [False, True]

    assert (await run("a.pyc")).calls.live == 0
    assert not (project.root / "out.txt").exists()


async def test_with_no_snapshots_a_call_that_may_have_changed_files_counts_as_a_write(project):
    project.write("pyflow.toml", "snapshots = false")
    flow = "async def main(): await agent('{}', allow=['a']); await agent('Sum up')"
    vendor = Scripted(simulated=False, enforces=frozenset({"allow"}))
    for prompt, live in ("one", 2), ("one", 0), ("two", 2):
        report = await project.run(flow.format(prompt), vendor, allow=["a"], rewind=False)
        assert report.calls.live == live
    report = await project.run(flow.format("three"), vendor, rewind=True)
    assert [each.flags for each in report.stale] == [["--no-rewind"]]


COSTLY = """
    async def main(schema=None):
        try:
            return await agent("q", max_cost=0.5, schema=schema)
        except AgentError as error:
            return [error.kind, str(error)]
"""


@pytest.mark.parametrize("talks", [True, False])
async def test_a_turn_is_cancelled_once_it_is_past_max_cost(project, talks):
    async def spend(request, emit):
        for _ in range(5):
            emit(Spend(cost_usd=0.25))
            if talks:
                emit(Activity("reading"))
            await clock.sleep(0.1 if talks else 60)

    vendor = Scripted(spend)
    report = await project.run(COSTLY, vendor)
    assert report.result == ["cost", "it cost $0.75, past max_cost=0.5"]
    assert (vendor.cancelled, report.cost_usd) == (["q"], 0.75)


async def test_an_answer_that_comes_with_the_bill_is_kept_but_not_repaired(project):
    report = await project.run(COSTLY, Scripted(cost=1))
    assert report.result == "re: q"
    assert "`q` answered, but it cost $1, past max_cost=0.5" in said(report)
    vendor = Scripted(cost=0.3)
    report = await project.run(COSTLY, vendor, args={"schema": {"type": "integer"}})
    assert (report.result[0], len(vendor.requests)) == ("cost", 2)


async def test_a_cost_that_is_unknown_is_told(project):
    assert "max_cost could not hold `q`" in said(await project.run(COSTLY, Scripted(cost=None)))


async def test_a_fakes_reply_past_max_cost_fails(project):
    report = await project.run(COSTLY, FakeVendor({"*": Reply("dear", cost_usd=0.6)}))
    assert report.result[0] == "cost"
    report = await project.run(COSTLY, FakeVendor({"*": Reply("fair", cost_usd=0.5)}))
    assert report.result == "fair"
