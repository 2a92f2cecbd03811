"""What a call depends on, by how its task waited; and asyncio's own behaviour under our loop."""

import pytest

from tests.support.vendors import Scripted, by_prompt

WAYS = """
    async def write():
        await agent("WRITE", access="write")
    async def read():
        return await agent("read")
    def later(signal, *args):
        async def work():
            await write()
            signal(*args)
        return asyncio.create_task(work())
    async def main():
"""
WAITS = {
    "await": "await asyncio.create_task(write())",
    "done task": "t = asyncio.create_task(write()); await asyncio.sleep(9); t.result()",
    "gather": "await asyncio.gather(write(), asyncio.sleep(5))",
    "parallel": "await parallel([write()])",
    "pipeline": "await pipeline([1], lambda _: write())",
    "task group": "async with asyncio.TaskGroup() as g: g.create_task(write())",
    "wait": "await asyncio.wait([asyncio.create_task(write())])",
    "wait_for": "await asyncio.wait_for(write(), 60)",
    "shield": "await asyncio.shield(write())",
    "as_completed": "await next(asyncio.as_completed([write()]))",
    "event": "e = asyncio.Event(); t = later(e.set); await e.wait()",
    "future": "f = asyncio.Future(); t = later(f.set_result, 1); await f",
    "queue": "q = asyncio.Queue(); t = later(q.put_nowait, 1); await q.get()",
    "queue join": "q = asyncio.Queue(); q.put_nowait(1); t = later(q.task_done); await q.join()",
    "cancelled": "t = asyncio.create_task(write()); await asyncio.sleep(.1); "
    "t.cancel(); await asyncio.wait([t])",
}
DOES_NOT_WAIT = {
    "lock": "k = asyncio.Lock(); await k.acquire(); t = later(k.release); await k.acquire()",
    "semaphore": "s = asyncio.Semaphore(0); t = later(s.release); await s.acquire()",
    "limit": "return await parallel([write(), read()], limit=1)",
    "time": "t = asyncio.create_task(write()); await asyncio.sleep(9)",
    "open group": "async with asyncio.TaskGroup() as g: g.create_task(write()); "
    "await asyncio.sleep(9); return await read()",
}


@pytest.mark.parametrize("way", [*WAITS, *DOES_NOT_WAIT])
async def test_a_read_runs_again_just_if_its_task_waited_for_the_changed_write(project, way):
    flow = f"{WAYS}        {(WAITS | DOES_NOT_WAIT)[way]}\n        return await read()"
    assert (await project.run(flow, Scripted(latency=by_prompt()))).status == "ok"
    vendor = Scripted(latency=by_prompt())
    await project.run(flow.replace("WRITE", "CHANGED"), vendor, redo=["sleep*"] * ("sleep" in flow))
    assert vendor.prompts == ["CHANGED", *["read"] * (way in WAITS)]


async def test_as_completed_goes_by_completion_and_times_out(project):
    flow = """
        async def main():
            seen = []
            try:
                for each in asyncio.as_completed([agent(p) for p in "abc"], timeout=10):
                    seen.append(await each)
            except TimeoutError:
                return seen
    """
    vendor = Scripted(latency=by_prompt(a=2, b=99, c=1))
    assert (await project.run(flow, vendor)).result == ["re: c", "re: a"]
    assert vendor.cancelled == ["b"]


async def test_a_task_goes_on_only_once_the_agent_it_cancelled_has_stopped(project):
    flow = """
        async def main():
            try:
                await asyncio.wait_for(agent("slow", access="write"), 1)
            except TimeoutError:
                return await agent("next")
    """
    vendor = Scripted(latency=by_prompt(slow=60))
    assert (await project.run(flow, vendor)).result == "re: next"
    assert (vendor.cancelled, vendor.most_at_once) == (["slow"], 1)


async def test_the_clock_moves_with_deliveries_and_replays(project):
    flow = """
        import time
        async def main():
            began, wall = time.monotonic(), time.time()
            await asyncio.sleep(3600)
            return time.monotonic() - began, time.time() - wall
    """
    first = (await project.run(flow)).result
    assert all(3600 <= seconds < 3700 for seconds in first)
    assert (await project.run()).result == first


async def test_a_new_item_shifts_no_other_items_randomness(project):
    flow = """
        import random, uuid
        async def draw(item):
            return [item, random.random(), str(uuid.uuid4())]
        async def main(items: list[str]):
            return await parallel(map(draw, items)) + await pipeline(items, draw)
    """
    before = (await project.run(flow, args={"items": ["a", "b"]})).result
    after = (await project.run(args={"items": ["new", "b", "a"]})).result
    assert all(each in after for each in before)
    assert len({number for _, number, _ in after}) == 6


async def test_a_task_that_failed_unnoticed_is_told_of(project):
    flow = """
        async def broken(): raise KeyError("lost")
        async def main():
            global task
            task = asyncio.create_task(broken())
            print("a", end=""); print("b"); log("c")
            await agent("a")
    """
    logs = [log.text for log in (await project.run(flow))._run.last.logs]
    assert logs[:2] == ["ab", "c"]
    assert "KeyError('lost')" in logs[2]


@pytest.mark.parametrize("last", ["worker.cancel()", "pass"])
async def test_a_task_that_outlives_main_may_tidy_up(project, last):
    flow = f"""
        async def work():
            try:
                await asyncio.Event().wait()
            finally:
                await write_text("note", await agent("bye"))
        async def main():
            worker = asyncio.create_task(work())
            await agent("hello")
            {last}
    """
    await project.run(flow)
    assert project.read("note") == "re: bye"


async def test_a_generator_that_is_left_early_is_closed(project):
    flow = """
        async def drafts():
            with phase("Drafts"):
                try:
                    yield await agent("draft")
                finally:
                    await write_text("note", "closed")
        async def main():
            async for _ in drafts():
                break
            await asyncio.sleep(5)
    """
    report = await project.run(flow)
    assert (project.read("note"), report._run.last.logs) == ("closed", [])


async def test_a_task_may_poll_with_sleep_0(project):
    flow = """
        async def main():
            task = asyncio.create_task(agent("a"))
            while not task.done():
                await asyncio.sleep(0)
            return task.result()
    """
    assert (await project.run(flow)).result == "re: a"
