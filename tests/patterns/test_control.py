import asyncio

import pytest

from pyflow import AgentError, Limits
from pyflow.patterns import loop_until
from pyflow.testing import FakeVendor
from tests.patterns.test_panels import flow


async def runner(request):
    if request.prompt == "endless":
        await asyncio.Event().wait()
    if request.prompt.startswith("falls"):
        raise AgentError(request.prompt, kind="model_refused")
    await asyncio.sleep(0.02)
    return request.prompt


async def test_the_first_to_succeed_wins_a_race_and_the_losers_are_cancelled(project):
    source = flow('race(agent(each) for each in ["endless", "falls", "quick"])')
    report = await project.run(source, FakeVendor(runner))
    assert report.result == "quick"
    assert [each.status for each in report.records] == ["cancelled", "failed", "ok"]


async def test_a_race_that_was_won_costs_nothing_on_resume(project):
    await project.run(flow('race([agent("endless"), agent("quick")])'), FakeVendor(runner))
    report = await project.run(vendor=FakeVendor(runner))
    assert (report.result, report.calls.live) == ("quick", 0)


async def test_a_race_that_all_lose_raises_the_first_error(project):
    source = flow('race([agent("falls first"), agent("falls too")])')
    error = (await project.run(source, FakeVendor(runner))).error
    assert (error.type, "falls first" in error.message) == ("AgentError", True)


async def test_a_bug_in_one_racer_is_not_hidden_by_another(project):
    source = flow('race([agent("quick"), bug()])') + "async def bug():\n    1 / 0"
    assert (await project.run(source, FakeVendor(runner))).error.type == "ZeroDivisionError"


async def test_a_brake_on_one_racer_leaves_a_running_one_to_win(project):
    source = flow('race([agent("quick"), agent("refused")])')
    report = await project.run(source, FakeVendor(runner), limits=Limits(max_agents=1))
    assert (report.result, report.calls.live, report.status) == ("quick", 1, "braked")


async def test_a_brake_passes_through_a_race_that_nobody_won(project):
    source = flow('race([agent("falls"), agent("refused")])')
    report = await project.run(source, FakeVendor(runner), limits=Limits(max_agents=1))
    assert (report.status, report.error) == ("braked", None)
    report = await project.run(vendor=FakeVendor(runner), limits=Limits(max_agents=3))
    assert report.result == "refused"


def vendors(**kinds):
    def reply(request):
        if kind := kinds.get(request.vendor):
            raise AgentError(f"no luck with {kind}", kind=kind)
        return 7

    return FakeVendor(reply)


async def test_fallback_stops_at_the_first_vendor_that_answers(project):
    vendor = vendors(a="quota", b="auth")
    report = await project.run(flow('fallback("Q", ["a", "b", "c", "d"], schema=int)'), vendor)
    assert (report.status, report.result) == ("ok", 7)
    assert [(r.vendor, r.prompt) for r in vendor.requests] == [("a", "Q"), ("b", "Q"), ("c", "Q")]


async def test_nobody_takes_over_a_call_that_was_skipped(project):
    vendor = vendors(a="auth", b="skipped")
    report = await project.run(flow('fallback("Q", ["a", "b", "c"])'), vendor)
    assert ("was skipped" in report.error.message, len(vendor.requests)) == (True, 2)


async def test_a_writer_that_takes_over_is_told_of_half_done_work(project):
    vendor = vendors(a="unavailable", b="crashed")
    await project.run(flow('fallback("Q", ["a", "b", "c"], access="write")'), vendor)
    assert ["part of it done" in each.prompt for each in vendor.requests] == [False, False, True]


async def test_when_no_vendor_answers_each_cause_is_told_and_a_quota_parks_the_run(project):
    report = await project.run(
        flow('fallback("Q", ["a", "b"])'), vendors(a="unavailable", b="quota")
    )
    assert report.status == "braked"
    told = str(report.error or report.brake)
    assert "no luck with unavailable" in told
    assert "no luck with quota" in told


async def test_a_brake_is_not_a_reason_to_fall_back(project):
    source = flow('fallback("Q", ["a", "b", "c"])')
    report = await project.run(source, vendors(a="auth"), limits=Limits(max_agents=1))
    assert (report.status, len(report.records)) == ("braked", 2)


async def test_a_brake_passes_through_a_loop(project):
    source = flow('loop_until(agent, "go", done=lambda text: False, max_rounds=9)')
    report = await project.run(source, limits=Limits(max_agents=3))
    assert (report.status, report.result, report.calls.live) == ("braked", None, 3)


@pytest.mark.parametrize(
    ("values", "rounds", "stopped"),
    [
        ([0], 0, "done"),
        ([5, 4, 3, 2, 0], 4, "done"),
        ([5, 4, 3, 2, 1, 0], 4, "max_rounds"),
        ([5, 5, 5, 0], 2, "no_progress"),
        ([5, 4, 5, 4, 0], 3, "no_progress"),
        ([5, 5, 4, 4, 0], 4, "done"),
    ],
)
async def test_a_loop_says_why_it_stopped(values, rounds, stopped):
    rest = iter(values[1:])

    async def step(_):
        return next(rest)

    end = await loop_until(step, values[0], done=lambda value: value == 0, max_rounds=4)
    assert (end.value, end.rounds, end.stopped) == (values[rounds], rounds, stopped)
    with pytest.raises(TypeError, match="stopped"):
        bool(end)


async def test_a_value_that_grows_in_place_is_progress_and_done_may_be_async():
    async def grow(found):
        found.append("more")
        return found

    async def enough(found):
        return len(found) == 4

    assert (await loop_until(grow, [], done=enough)).stopped == "done"
    assert (await loop_until(grow, [], done=enough, key=bool)).stopped == "no_progress"


@pytest.mark.parametrize("bound", [0, None, float("inf")])
async def test_a_loop_cannot_be_unbounded(bound):
    with pytest.raises(ValueError, match="max_rounds"):
        await loop_until(asyncio.sleep, 0, done=bool, max_rounds=bound)
