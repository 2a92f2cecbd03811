"""What a resume pays for, counted at the vendor."""

import itertools
import os
import random

import pytest

from pyflow import Limits, UsageError
from pyflow._api import runs
from pyflow.vendors import Used
from tests.support.vendors import Scripted, by_prompt, fail

TABLE_FLOW = """
    ITEMS = list("abcdef")
    REVIEW = {item: "review" for item in ITEMS}
    FIX = {item: "fix" for item in ITEMS}
    async def review(item):
        return await agent(f"{REVIEW[item]} {item}", label=f"review {item}")
    async def fix(findings, item):
        return await agent(f"{FIX[item]} {item}: {findings}", access="write", label=f"fix {item}")
    async def test(_, item):
        return await agent(f"test {item}")
    async def main():
        await pipeline(ITEMS, review, fix, test)
        verdict = await agent("test all")
        return await parallel(agent(f"vote on {verdict}", access="none") for _ in range(3))
"""


def edited(old, new):
    assert old in TABLE_FLOW
    return TABLE_FLOW.replace(old, new)


def with_line(line):
    return edited("    async def review", f"    {line}\n    async def review")


NEW_FIX = with_line("FIX['b'] = 'mend'")
AFTER_FIX = ["test b", "test all"]
# Each row: the sources to resume with in turn, and the live calls of the last of them.
TABLE = {
    "nothing": ([TABLE_FLOW], []),
    "a comment": ([with_line("# a comment")], []),
    "a label": ([edited('label=f"review {item}"', 'label=f"look at {item}"')], []),
    "items reversed": ([with_line("ITEMS.reverse()")], []),
    "one review prompt": ([with_line("REVIEW['c'] = 'inspect'")], ["inspect c"]),
    "one fix prompt": ([NEW_FIX], ["mend b: same", *AFTER_FIX]),
    "that edit reverted": ([NEW_FIX, TABLE_FLOW], []),
    "more votes": ([edited("range(3)", "range(5)")], ["vote on same"] * 2),
    "a crash on line 1": ([edited("await pipeline", "1 / 0; await pipeline"), TABLE_FLOW], []),
}


async def live_prompts(project, source, rng, **options):
    vendor = Scripted(lambda request, emit: "same", latency=lambda request: rng.expovariate(1))
    await project.run(source, vendor, **options)
    return vendor.prompts


@pytest.mark.parametrize("row", TABLE)
async def test_the_edit_table_holds_under_random_latencies(project, tmp_path, row):
    sources, expected = TABLE[row]
    for seed in range(6):
        rng, where = random.Random(seed), {"run_dir": tmp_path / f"run {seed}"}
        assert len(await live_prompts(project, TABLE_FLOW, rng, **where)) == 22
        for source in sources:
            live = await live_prompts(project, source, rng, **where)
        assert live == expected


async def test_the_edit_table_holds_row_after_row_in_one_run(project):
    rng = random.Random(0)
    await live_prompts(project, TABLE_FLOW, rng)
    review = "REVIEW['c'] = 'inspect'"
    kept = with_line(review)
    steps = [
        *[(TABLE[row][0][0], 0) for row in ("nothing", "a comment", "a label", "items reversed")],
        (kept, 1),
        (with_line(f"{review}; FIX['b'] = 'mend'"), 3),
        (kept, 0),
        (kept.replace("range(3)", "range(5)"), 2),
        (TABLE["a crash on line 1"][0][0], 0),
        (kept.replace("range(3)", "range(5)"), 0),
    ]
    assert [len(await live_prompts(project, source, rng)) for source, _ in steps] == [
        live for _, live in steps
    ]


async def test_each_call_that_runs_again_says_why(project):
    same = Scripted(lambda request, emit: "same")
    await project.run(TABLE_FLOW, same)

    async def reasons(source, **options):
        report = await project.run(source, same, **options)
        return {record.label: record.why for record in report.records if not record.reused}

    follows = "follows the write `fix b`"
    assert await reasons(NEW_FIX) == {
        "fix b": "prompt changed",
        "test b": follows,
        "test all": follows,
    }
    assert await reasons(TABLE_FLOW, redo=["review a"]) == {"review a": "--redo review a"}


async def test_only_the_failures_and_their_dependants_run_again(project):
    flow = """
        async def main():
            return await pipeline(map(str, range(51)), agent, agent, settle=True) and "done"
    """
    flaky = Scripted(lambda r, emit: fail("auth") if r.prompt in ("7", "9") else f"+{r.prompt}")
    options = {"limits": Limits(max_agents=200)}
    assert (await project.run(flow, flaky, **options)).calls.failed == 2
    vendor = Scripted(lambda request, emit: f"+{request.prompt}")
    report = await project.run(flow, vendor)
    assert (sorted(vendor.prompts), report.status) == (["+7", "+9", "7", "9"], "ok")
    assert {record.why for record in report.records if record.prompt == "7"} == {"failed last time"}


async def test_each_item_has_one_side_effect_though_a_sibling_failed(project):
    flow = "async def main(): await parallel(agent(p, access='write') for p in 'abc')"
    first = Scripted(lambda r, emit: fail("crashed") if r.prompt == "b" else "opened")
    assert (await project.run(flow, first)).status == "failed"
    second = Scripted()
    assert (await project.run(flow, second)).status == "ok"
    assert (first.prompts, second.prompts) == (["a", "b", "c"], ["b"])


async def test_redo_runs_a_call_and_its_dependants_and_no_sibling(project):
    counter = itertools.count()
    vendor = Scripted(lambda request, emit: f"{request.prompt}{next(counter)}")
    await project.run("async def main(): return await pipeline(['a', 'b'], agent, agent)", vendor)
    vendor.requests.clear()
    await project.run(vendor=vendor, redo=["a"])
    assert vendor.prompts == ["a", "a4"]
    with pytest.raises(UsageError, match="matches no call"):
        await project.run(redo=["nothing*"])


async def test_identical_calls_stay_distinct_and_keep_their_places(project):
    counter, latencies = itertools.count(), [3, 1, 2]
    vendor = Scripted(lambda request, emit: str(next(counter)), latency=lambda r: latencies.pop(0))
    flow = "async def main(): return await parallel(agent('same') for _ in range(3))"
    assert (await project.run(flow, vendor)).result == ["2", "0", "1"]
    report = await project.run()
    assert (report.result, report.calls.reused) == (["2", "0", "1"], 3)


async def test_a_list_that_branches_append_to_builds_the_same_prompt(project):
    flow = """
        async def main():
            seen = []
            async def branch(name):
                seen.append(await agent(name))
            await asyncio.gather(*map(branch, "abc"))
            return await agent(" ".join(seen))
    """
    first = await project.run(flow, Scripted(latency=by_prompt(a=3, b=1, c=2)))
    second = await project.run(flow, Scripted(latency=by_prompt(a=1, b=2, c=3)))
    assert first.result == second.result == "re: re: b re: c re: a"
    assert second.calls.live == 0


async def test_an_answer_that_no_longer_validates_is_asked_for_again(project):
    flow = """
        from typing import Annotated
        from pydantic import AfterValidator
        def small(n):
            assert n < 10, "too big"
            return n
        async def main(): return await agent("n?", schema=Annotated[int, AfterValidator(small)])
    """
    await project.run(flow, Scripted(lambda request, emit: 7))
    report = await project.run(flow.replace("< 10", "< 5"), Scripted(lambda request, emit: 3))
    assert report.result == 3
    assert "no longer validates" in report.records[0].why


RACE = """
    async def main():
        tasks = [asyncio.create_task(agent(p)) for p in RACERS]
        done, late = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in late:
            task.cancel()
        return done.pop().result()
"""


async def test_a_cancelled_call_is_no_miss_unless_it_is_still_awaited(project):
    await project.run(RACE.replace("RACERS", "'ab'"), Scripted(latency=by_prompt(a=9)))
    vendor = Scripted()
    assert ((await project.run(vendor=vendor)).result, vendor.prompts) == ("re: b", [])
    report = await project.run(RACE.replace("RACERS", "'a'"), vendor)
    assert (vendor.prompts, report.records[0].why) == (["a"], "cancelled last time")


async def test_a_timeout_replays_unless_the_call_under_it_changed(project):
    flow = """
        async def main():
            try:
                async with asyncio.timeout(5):
                    return await parallel([agent("slow")])
            except TimeoutError:
                return "late"
    """
    await project.run(flow, Scripted(latency=by_prompt(slow=9)))
    vendor = Scripted(latency=by_prompt())
    assert ((await project.run(flow, vendor)).result, vendor.prompts) == ("late", [])
    assert (await project.run(flow.replace("slow", "quick"), vendor)).result == ["re: quick"]


FALLBACK = """
    async def main():
        try:
            await agent("first")
        except AgentError:
            await agent("fallback", access="write")
        await agent("last")
"""


@pytest.mark.parametrize(
    ("kind", "max_agents", "live"),
    [("schema", 2, ["last"]), ("auth", 2, ["first", "last"]), ("schema", 3, ["first", "last"])],
)
async def test_a_failure_that_an_unfinished_run_acted_on_stands(project, kind, max_agents, live):
    broken = Scripted(lambda request, emit: fail(kind) if request.prompt == "first" else "ok")
    await project.run(FALLBACK, broken, limits=Limits(max_agents=max_agents))
    vendor = Scripted()
    await project.run(FALLBACK, vendor, limits=Limits(max_agents=10))
    assert vendor.prompts == live


async def test_a_new_model_or_role_changes_the_key_and_timeouts_do_not(project):
    flow = "async def main(): await agent('a'); await agent('b', role='r', timeout=5)"
    project.write("pyflow.toml", "[roles.r]\nvendor = 'codex'\nsystem = 'one'")
    await project.run(flow)
    vendor = Scripted()
    await project.run(flow.replace("timeout=5", "timeout=9, retries=0"), vendor)
    await project.run(flow, vendor, model="big")
    project.write("pyflow.toml", "[roles.r]\nvendor = 'codex'\nsystem = 'two'")
    await project.run(flow, vendor)
    seen = [(r.prompt, r.vendor, r.model, r.system) for r in vendor.requests]
    assert seen == [("a", None, "big", None), ("b", "codex", None, "two")]


READS = """
    async def main():
        texts = await pipeline(await glob("*.txt"), read_text, agent)
        await agent("rewrite", access="write")
        return texts
"""


def rewriting(project):
    def reply(request, emit):
        if request.prompt == "rewrite":
            for path in ("a.txt", "made.txt"):
                emit(Used("edit", project.root / path))
                project.write(path, "by the agent")
        return request.prompt

    return Scripted(reply, reports_reads=True)


def crash(project):
    """Leave the journal as a kill after its last result would."""
    journal = project.run_dir / "journal.jsonl"
    lines = journal.read_bytes().splitlines(keepends=True)
    while b'"type":"result"' not in lines[-1]:
        lines.pop()
    journal.write_bytes(b"".join(lines))


@pytest.mark.parametrize("ending", [lambda project: None, crash])
async def test_the_runs_own_changes_to_files_are_not_news(project, ending):
    project.write("a.txt", "one")
    await project.run(READS, rewriting(project))
    ending(project)
    for _ in range(2):
        report = await project.run()
        assert (report.result, report.calls.live) == (["one"], 0)
        os.utime(project.root / "a.txt")


@pytest.mark.parametrize("ending", [lambda project: None, crash])
async def test_a_file_changed_outside_the_run_is_read_again(project, ending):
    project.write("a.txt", "one")
    project.write("b.txt", "two")
    await project.run(READS, rewriting(project))
    ending(project)
    os.utime(project.write("b.txt", "by a person"), (2e9, 2e9))
    vendor = Scripted()
    report = await project.run(vendor=vendor)
    assert vendor.prompts == ["by a person"]
    assert "b.txt changed" in [record.why for record in report.records]


async def test_a_file_that_comes_or_goes_is_noticed(project):
    flow = """
        async def main():
            try:
                return await read_text("a.txt"), await glob("*.txt")
            except FileNotFoundError:
                return None, await glob("*.txt")
    """
    await project.run(flow)
    assert all(record.reused for record in (await project.run()).records)
    project.write("a.txt", "here")
    assert (await project.run()).result == ["here", ["a.txt"]]
    (project.root / "a.txt").unlink()
    assert (await project.run()).result == [None, []]


async def test_replay_executes_nothing_and_shows_a_diff_for_a_miss(project, tmp_path):
    flow = """
        async def main():
            await write_text("out.txt", await agent("first line\\nsecond line"))
            return await read_text("out.txt")
    """
    recorded = await project.run(flow)
    (project.root / "out.txt").unlink()
    replayed = await runs.replay(project.run_dir)
    assert (replayed.result, replayed.calls.live, replayed.cost_usd) == (recorded.result, 0, 0)
    assert not (project.root / "out.txt").exists()
    missed = await runs.replay(project.run_dir, flow=project.flow(flow.replace("second", "2nd")))
    assert missed.status == "failed"
    assert "-  second line\n+  2nd line" in missed.error.message


@pytest.mark.parametrize("wanted", [1, 3])
async def test_a_failure_that_the_flow_retried_is_not_paid_for_again(project, wanted):
    flow = f"""
        async def main():
            answers = []
            for _ in range(3):
                try:
                    answers.append(await agent("ask", retries=0))
                except AgentError:
                    await asyncio.sleep(5)
                if len(answers) == {wanted}:
                    break
            return await agent(f"use {{answers[0]}}")
    """
    vendor = Scripted(lambda *_: f"#{n}" if (n := len(vendor.requests)) > 1 else fail("vendor"))
    first = await project.run(flow, vendor)
    for _ in range(2):
        again = Scripted()
        report = await project.run(vendor=again)
        assert (report.status, report.result, again.prompts) == ("ok", first.result, [])
