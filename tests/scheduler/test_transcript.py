"""What is kept of an agent's tool calls, its model and its cached tokens."""

import time
from dataclasses import asdict

import anyio
import pytest

from pyflow._api.export import export_run
from pyflow._api.reports import report as report_of
from pyflow._cli.showing import call_in_full
from pyflow._journal import file
from pyflow._scheduler.transcript import Transcript
from pyflow.vendors import Activity, Spend, ToolCall
from tests.support.vendors import Scripted

FLOW = "async def main():\n    return await agent('look', label='look')"


def at_work(request, emit):
    path = str(request.root / "src/é.py")
    emit(ToolCall("read", f"Read {path}", [path, "/etc/x"], seconds=2, output="the file's text"))
    emit(ToolCall("execute", "pytest", status="failed", output="a" * 1500 + "z" * 1500))
    emit(Spend(input=1000, output=9, cache_read=700, cache_write=200, model="big", cost_usd=1))
    emit(Spend(input=200, output=1, cache_read=200, model="small", cost_usd=0))
    return "seen"


async def test_a_record_has_its_tool_calls_its_model_and_its_cached_tokens(project):
    began = time.time()
    await project.run(FLOW, Scripted(at_work, cost=None))
    [call] = (await project.run(FLOW)).to_dict(records=True)["records"]
    assert call["reused"] and call["model"] == "big"
    assert call["tokens"] == {"input": 1200, "output": 10, "cache_read": 900, "cache_write": 200}
    assert call["tools"][0] == {
        "kind": "read",
        "title": f"Read {project.root}/src/é.py",
        "paths": ["src/é.py", "/etc/x"],
        "status": "completed",
        "seconds": 2,
        "output": "the file's text",
    }
    assert call["tools"][1]["output"] == "a" * 1000 + "\n[...]\n" + "z" * 1000
    [record] = file.read(project.run_dir / file.NAME).records.values()
    assert began - 2 <= record.tools[0].started <= time.time() - 2

    view = report_of(project.run_dir)
    lines = call_in_full(view.find_call("look"), view, 200)
    shown = "\n".join("".join(p if isinstance(p, str) else p[0] for p in line) for line in lines)
    for part in ("big", "1,200 in (75% cached)", "│ the file's text", "execute  pytest  failed"):
        assert part in shown


async def test_an_export_has_the_tool_calls_without_their_output(project, tmp_path):
    await project.run(FLOW, Scripted(at_work, cost=None))
    exported = await export_run(str(project.run_dir), tmp_path / "out.jsonl")
    text = (tmp_path / "out.jsonl").read_text()
    assert "the file's text" not in text and str(project.root) not in text
    [call] = exported.report.records
    assert [(tool.kind, tool.status) for tool in call.tools] == [
        ("read", "completed"),
        ("execute", "failed"),
    ]
    assert (call.model, asdict(call.tokens)["cache_read"]) == ("big", 900)


@pytest.mark.parametrize("output", ["", "x" * 9000])
async def test_the_journal_grows_only_so_far_for_one_call(project, output):
    def endless(request, emit):
        for n in range(10_000):
            emit(Activity(f"step {n}"))
            emit(ToolCall("read", f"step {n}", output=output))
        return "done"

    [call] = (await project.run(FLOW, Scripted(endless))).records
    assert (project.run_dir / file.NAME).stat().st_size < 600_000
    assert call.tools[-1].title == "[later tool calls are not kept]"
    assert call.tools[-2].output == (output and "[not kept: the transcript is too long]")


@pytest.mark.parametrize(("reattaches", "times"), [(True, 1), (False, 2)])
async def test_a_call_that_is_cut_short_keeps_its_steps_and_none_counts_twice(
    project, reattaches, times
):
    async def work(request, emit):
        emit(ToolCall("read", "a", started=7 if reattaches else None))
        emit(Spend(input=100, cache_read=60, cost_usd=1))
        if not request.interrupted:
            scope.cancel()
            await anyio.sleep_forever()
        return "done"

    vendor = Scripted(work, cost=None, reattaches=reattaches, virtual_time=False)
    with anyio.CancelScope() as scope:
        await project.run(FLOW, vendor)
    [call] = (await project.run(FLOW, vendor)).records
    assert (len(call.tools), call.tokens.cache_read) == (times, 60 * times)


def test_what_a_worker_has_cut_is_kept_as_it_is():
    there, here = Transcript(), Transcript()
    told = [ToolCall("read", "t" * 999, ["p" * 999] * 99, output="x" * 9000)] * 99
    kept = list(filter(None, map(there.add, told)))
    assert [here.add(each) for each in kept[:-1]] == kept[:-1]
    assert here.add(kept[-1]).title == kept[-1].title
    assert here.add(told[0]) is None
