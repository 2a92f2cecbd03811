import pytest

from pyflow import UsageError
from pyflow.testing import BrokenSchedule, FakeVendor, Reply, Script, explore
from tests.testing.support import real

ECHO = FakeVendor(lambda request: request.prompt)
LOST_UPDATE = """
    total = 0
    async def count(item):
        global total
        await read_text("flow.py")
        await agent(f"look at {item}")
        before = total
        await agent(f"count {item}")
        total = before + 1
    async def main():
        await parallel(map(count, "abc"))
        return total
"""
# Right only as long as calls end in the order in which they were made.
APPENDED = """
    async def main():
        answers = []
        async def work(item):
            answers.append(await CALL)
        await parallel(map(work, "abc"))
        return dict(zip("abc", answers))
"""
UNCHECKED = """
    async def main():
        outcomes = await parallel(map(agent, "abcd"), settle=True)
        return [each.value for each in outcomes if each.ok][3]
"""


@pytest.fixture
def explored(project):
    def explored(source, vendor=ECHO, **options):
        return explore(project.flow(source), vendor, project=project.root, **options)

    return explored


async def broken(exploring):
    with pytest.raises(BrokenSchedule) as caught:
        await exploring
    return caught.value


@pytest.mark.parametrize(
    "source",
    [
        APPENDED.replace("CALL", "agent(item)"),
        APPENDED.replace("CALL", "command([item])"),
        LOST_UPDATE,
    ],
    ids=["agents", "commands", "lost update"],
)
async def test_an_order_dependent_bug_is_found_and_its_seed_reproduces_it(explored, source):
    options = {"failures": 0, "commands": lambda argv: argv[0]}
    found = await broken(explored(source, **options))
    assert found.seed > 0
    assert "+++ this schedule" in str(found) and f"seed={found.seed})" in str(found)
    for _ in range(2):
        again = await broken(explored(source, seed=found.seed, **options))
        assert (str(again), again.report.result) == (str(found), found.report.result)


async def test_a_failure_that_the_flow_trips_over_is_found(explored):
    found = await broken(explored(UNCHECKED))
    assert found.report.error.type == "IndexError"
    assert "These were made to fail: " in str(found)
    assert str(await broken(explored(UNCHECKED, seed=found.seed))) == str(found)


async def test_a_sound_flow_passes_though_some_runs_end_with_an_injected_failure(explored, project):
    source = """
        async def main():
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(agent(item)) for item in "abc"]
            return [task.result() for task in tasks], await agent("next"), await agent("next")
    """
    vendor = FakeVendor({"next": Script("first", "second"), "*": "ok"})
    reports = await explored(source, vendor, schedules=4, failures=0.9)
    assert [report.status for report in reports] == ["ok", "ok", "failed", "ok", "failed"]
    assert reports[3].result == [["ok"] * 3, "first", "second"]
    assert [path.name for path in project.root.iterdir()] == ["flow.py"]


async def test_a_check_says_what_has_to_hold(explored):
    source = APPENDED.replace("CALL", "agent(item)")

    def complete(report):
        assert sorted(report.result.values()) == ["a", "b", "c"]

    assert len(await explored(source, check=complete, failures=0, schedules=3)) == 4
    found = await broken(explored(source, check=lambda r: r.result["a"] == "a", failures=0))
    assert "check gave False" in str(found)


async def test_a_flow_that_is_broken_anyway_is_not_blamed_on_a_schedule(explored):
    found = await broken(explored("async def main(): return 1 / 0"))
    assert found.seed == 0
    assert "undisturbed: ZeroDivisionError" in str(found)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "status"), [("await ask('Well?')", "paused"), ("while 1: await agent('x')", "braked")]
)
async def test_a_flow_that_never_gets_to_its_end_is_no_pass(explored, body, status):
    assert status in str(await broken(explored(f"async def main():\n    {body}")))


async def test_a_missing_answer_is_the_tests_mistake(explored):
    with pytest.raises(AssertionError, match="FakeVendor has no answer"):
        await explored(UNCHECKED, FakeVendor({"a": "ok"}))


@pytest.mark.parametrize("vendor", ["claude", real({"*": "paid"})])
async def test_only_a_fake_is_explored(explored, vendor):
    with pytest.raises(UsageError, match="a fake vendor and no other"):
        await explored(UNCHECKED, vendor)


async def test_each_schedule_starts_from_the_same_files(project):
    log = project.write("log.txt", "start\n")
    flow = project.flow("""
        async def main():
            await write_text("log.txt", await read_text("log.txt") + "more\\n")
            async with worktree("side") as tree:
                await agent("add", access="write")
                await tree.merge()
            return await read_text("log.txt"), await glob("*.txt")
    """)
    project.commit()
    vendor = FakeVendor({"add": Reply("Done.", writes={"new.txt": "new"})})
    reports = await explore(flow, vendor, project=project.root, schedules=3, failures=0)
    assert [each.result for each in reports] == [["start\nmore\n", ["log.txt", "new.txt"]]] * 4
    assert log.read_text() == "start\nmore\n"
