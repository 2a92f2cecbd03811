"""Resumes in which a timeout, a retry, a session or a callback could pass off an old answer."""

import pytest

from pyflow import Limits
from pyflow._api import runs
from pyflow._engine.options import RunOptions
from tests.support.vendors import Scripted, by_prompt, fail

LIMITED = """
    async def limited(prompt):
        try:
            return await asyncio.wait_for(agent(prompt), 60)
        except TimeoutError:
            return "timed out"
"""


async def attempt(project, flow=None, reply=None, **options):
    """The result, and the prompts that were paid for."""
    vendor = Scripted(reply, latency=by_prompt(slow=100))
    return (await project.run(flow, vendor, **options)).result, vendor.prompts


def failing(times):
    left = iter(range(times))
    return lambda request, emit: "done" if next(left, None) is None else fail("schema")


def recall(request, emit):
    return " ".join(turn.prompt for turn in request.history)


async def test_a_timeout_does_not_pass_to_another_call(project):
    flow = LIMITED + "    async def main(items): return [await limited(each) for each in items]"
    assert (await attempt(project, flow, args={"items": ["slow", "b"]}))[0][0] == "timed out"
    assert await attempt(project) == (["timed out", "re: b"], [])
    assert await attempt(project, args={"items": ["b"]}) == (["re: b"], [])


async def test_a_timeout_on_a_queue_waits_for_a_new_item(project):
    flow = """
        async def main(items):
            queue, got = asyncio.Queue(), []
            async def produce():
                for each in items:
                    queue.put_nowait(await agent(each))
            async def consume():
                while True:
                    got.append(await asyncio.wait_for(queue.get(), 30))
            await asyncio.gather(produce(), consume(), return_exceptions=True)
            return got
    """
    await attempt(project, flow, args={"items": "a"})
    assert await attempt(project, args={"items": "ab"}) == (["re: a", "re: b"], ["b"])


async def test_a_timeout_does_not_hide_a_brake(project):
    flow = LIMITED + "    async def main(): return await parallel([agent('slow'), limited('b')])"
    vendor = Scripted(latency=by_prompt(slow=100))
    assert (await project.run(flow, vendor, limits=Limits(max_agents=1))).status == "braked"
    assert await attempt(project, limits=Limits(max_agents=2)) == (["re: slow", "re: b"], ["b"])


async def test_no_timeout_fires_while_a_run_drains_and_the_run_replays(project):
    source = """
    async def main():
        return await parallel([twice(), limited("b")])
    async def twice():
        return await agent(await agent("slow"))
    """
    flow = project.flow(LIMITED + source)
    order = RunOptions(
        flow=flow, project=project.root, run_dir=project.run_dir, limits=Limits(parallel=1)
    )
    order.vendor = Scripted(latency=lambda request: order.controls.drain() or 100)
    assert (await runs.start(order)).status == "interrupted"
    assert (await runs.replay(project.run_dir)).status == "interrupted"
    assert await attempt(project) == (["re: re: slow", "re: b"], ["re: slow", "b"])


@pytest.mark.parametrize("call", ["agent('fix', access='write', retries=0)", "s.send('fix')"])
async def test_a_write_or_a_turn_that_the_flow_retried_is_not_paid_for_again(project, call):
    flow = f"""
        async def main():
            async with session(retries=0) as s:
                while True:
                    try:
                        await {call}
                        return await s.send("next")
                    except AgentError:
                        await asyncio.sleep(1)
    """
    assert await attempt(project, flow, failing(2)) == ("done", ["fix", "fix", "fix", "next"])
    assert await attempt(project) == ("done", [])


async def test_a_fallback_write_that_was_overwritten_is_made_again(project):
    flow = """
        async def main():
            [summary] = await parallel([agent("sum up", retries=0)], settle=True)
            await write_text("summary", summary.value if summary.ok else "none")
    """
    await attempt(project, flow, failing(1))
    await attempt(project)
    await attempt(project, reply=failing(1), redo=["sum up"])
    assert project.read("summary") == "none"


async def test_a_call_whose_folder_was_missing_runs_once_it_is_there(project):
    await attempt(project, "async def main(): return await agent('look', cwd='sub')")
    project.write("sub/file", "")
    assert await attempt(project) == ("re: look", ["look"])


async def test_a_session_follows_an_edit_when_it_is_reopened_here_or_in_a_later_run(project):
    flow = """
        async def main():
            async with session() as s:
                await s.send("red")
            async with session(s.id) as s:
                return s.id, await s.send("which?")
    """
    await attempt(project, flow, recall)
    assert (await attempt(project, flow.replace("red", "blue"), recall))[0][1] == "blue"
    (id, answer), paid = await attempt(project, flow, recall)
    assert (answer, paid) == ("red", [])
    later = f"async def main():\n    async with session({id!r}) as s: return await s.send('so?')"
    said, _ = await attempt(project, later, recall, run_dir=project.root / "later")
    assert said == "red which?"


@pytest.mark.parametrize(
    ("channel", "send", "wait"), [("Queue", "put_nowait(1)", "get"), ("Event", "set()", "wait")]
)
async def test_a_callback_passes_on_the_write_that_it_heard_of(project, channel, send, wait):
    flow = f"""
        async def main():
            done = asyncio.{channel}()
            fix = asyncio.create_task(agent("fix", access="write"))
            fix.add_done_callback(lambda _: done.{send})
            await done.{wait}()
            await agent("test")
    """
    await attempt(project, flow)
    assert (await attempt(project, flow.replace('"fix"', '"mend"')))[1] == ["mend", "test"]


async def test_resuming_does_not_get_an_unpriced_vendor_past_a_limit_on_cost(project):
    flow = "async def main(): return await agent('a'), await agent('b')"
    vendor = Scripted(cost=None)
    for _ in range(2):
        report = await project.run(flow, vendor, limits=Limits(max_cost=5))
        assert (report.status, vendor.prompts) == ("braked", ["a"])
    assert (await project.run(flow, vendor, limits=Limits(max_cost=None))).status == "ok"


async def test_an_edited_checkpoint_keeps_its_file_when_another_comes_before_it(project):
    flow = "async def main(texts): return [await checkpoint('plan', each) for each in texts]"
    await attempt(project, flow, args={"texts": "a"})
    (project.run_dir / "01-plan.md").write_text("mine")
    assert (await attempt(project, args={"texts": "za"}))[0] == ["z", "mine"]


async def test_each_no_that_ended_a_task_is_asked_again(project):
    flow = "async def main(): return await parallel(checkpoint(each, each) for each in 'ab')"
    await attempt(project, flow, step=True, answers=lambda question: False)
    assert (await attempt(project, answers=lambda question: True))[0] == ["a", "b"]


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ('title="Bugs"', 'title="Lines of code"', "schema changed"),
        ('title="Bugs"', "", "schema changed"),
        ("a: int; b: int", "b: int; a: int", "schema changed"),
        ("Count", "Tally", None),
        ("small", "large", "the vendor's env changed"),
        ("MODEL", "OTHER", "the vendor's env changed"),
        ("first", "second", None),
    ],
)
async def test_a_call_runs_again_if_the_model_would_see_something_else(project, old, new, why):
    flow = """
        from pydantic import BaseModel, Field
        class Count(BaseModel):
            n: int = Field(title="Bugs"); a: int; b: int
        async def main():
            await agent("go", schema=list[Count])
    """
    config = 'vendor = "claude"\n[vendors.claude]\nenv = { MODEL = "small", API_KEY = "first" }'
    project.write("pyflow.toml", config)
    await attempt(project, flow, lambda *_: [])
    project.write("pyflow.toml", config.replace(old, new))
    report = await project.run(flow.replace(old, new), Scripted(lambda *_: []))
    assert (report.calls.live, report.records[0].why) == (why is not None, why)
    assert await attempt(project) == (None, [])


CHAINS = """
    from typing import Annotated
    from pydantic import AfterValidator
    def fits(text):
        assert text != "re: REFUSED"
        return text
    seen = []
    async def chain(name):
        for step in range(20):
            prompt = f"{name}{step}"
            try:
                seen.append(await agent(prompt, retries=-(prompt == "BOUNCED"), schema=SCHEMA))
            except ValueError:
                seen.append("bounced")
    SCHEMA = Annotated[str, AfterValidator(fits)]
    async def main():
        await parallel(map(chain, "abcd"), limit=3)
        return seen
"""


@pytest.mark.parametrize(
    ("old", "new", "paid"),
    [("", "", []), ("REFUSED", "b13", ["b13"]), ("BOUNCED", "b13", []), ('"abcd"', '"abxd"', None)],
)
async def test_outcomes_that_are_sent_ahead_change_nothing(project, monkeypatch, old, new, paid):
    async def twice(run_dir):
        replies = iter(range(1000))
        await attempt(project, CHAINS, lambda r, _: f'"re: {r.prompt}"', run_dir=run_dir)
        flow = CHAINS.replace(old, new)
        found = await attempt(project, flow, lambda *_: f'"{next(replies)}"', run_dir=run_dir)
        assert (await runs.replay(run_dir)).result == found[0]
        return found

    ahead = await twice(project.run_dir)
    monkeypatch.setattr("pyflow._engine.flow.islice", lambda *_: ())
    assert ahead == await twice(project.root.parent / "one by one")
    assert paid is None or ahead[1] == paid
