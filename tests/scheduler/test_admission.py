"""Caps, slots, rate limits and brakes."""

import math

import pytest

from pyflow import AgentError, Limits
from pyflow._base import clock
from pyflow._scheduler.admission import Lane
from pyflow.vendors import QuotaWindow
from tests.support.vendors import Scripted, by_prompt, fail

FAN = "async def main(n: int): return len(await parallel(agent(str(i)) for i in range(n)))"


def starts(report):
    """When each agent call ended, on the run's clock."""
    return [record.elapsed for record in report._run.last.records if record.kind == "agent"]


@pytest.mark.slow
async def test_a_fan_out_stops_at_the_default_cap_and_resumes(project):
    vendor = Scripted(latency=by_prompt())
    report = await project.run(FAN, vendor, args={"n": 547})
    assert (report.status, report.brake.kind, report.error) == ("braked", "max_agents", None)
    assert "447 calls were waiting" in report.brake.message
    assert f"pyflow resume {report.run_id} --max-agents" in report.brake.message
    assert (len(vendor.requests), vendor.most_at_once, report.calls.failed) == (100, 32, 0)
    assert (await project.run(vendor=vendor)).status == "braked"
    report = await project.run(vendor=vendor, limits=Limits(max_agents=547))
    assert (report.result, report.calls.reused, len(vendor.requests)) == (547, 100, 547)


@pytest.mark.parametrize("parallel", [1, 3, 7, 500])
async def test_max_agents_is_never_passed(project, parallel):
    vendor, limits = Scripted(), Limits(max_agents=7, parallel=parallel)
    await project.run(FAN, vendor, args={"n": 40}, limits=limits)
    assert len(vendor.requests) == 7


@pytest.mark.slow
async def test_a_cap_leaves_finished_items(project):
    flow = "async def main(): await pipeline(map(str, range(100)), agent, agent, agent)"
    vendor = Scripted(latency=lambda request: 1 + int(request.prompt.split()[-1]) / 100)
    await project.run(flow, vendor)
    assert sum(prompt.startswith("re: re:") for prompt in vendor.prompts) >= 25


async def test_the_calls_in_flight_at_the_limit_on_cost_are_kept(project):
    flow = """
        async def child(name):
            for step in range(20):
                await agent(f"{name} {step}")
        async def main():
            async with asyncio.TaskGroup() as group:
                for name in range(16):
                    group.create_task(subflow(child, name=name))
    """
    vendor = Scripted(cost=1.0, latency=lambda request: 1 + int(request.prompt.split()[0]))
    report = await project.run(flow, vendor, limits=Limits(max_cost=20))
    assert (report.status, report.brake.kind, vendor.cancelled) == ("braked", "max_cost", [])
    assert report.cost_usd == len(vendor.requests) == 20
    assert (await project.run()).calls.reused == len(vendor.requests)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limits", "cost", "kind", "calls"),
    [
        (Limits(max_tokens=40), 0, "max_tokens", 3),
        (Limits(deadline="2.5s"), 0, "deadline", 3),
        (Limits(max_cost=5), None, "max_cost", 1),
    ],
)
async def test_each_brake_refuses_new_work(project, limits, cost, kind, calls):
    flow = "async def main():\n    while True: await agent('again')"
    report = await project.run(flow, Scripted(cost=cost, latency=by_prompt()), limits=limits)
    assert (report.status, report.brake.kind, report.calls.live) == ("braked", kind, calls)


async def test_neither_except_exception_nor_settle_swallows_a_brake(project):
    flow = """
        async def main():
            try:
                await parallel(map(agent, "ab"), settle=True)
            except Exception:
                pass
            return "swallowed"
    """
    report = await project.run(flow, limits=Limits(max_agents=1))
    assert (report.status, report.result) == ("braked", None)


@pytest.mark.slow
async def test_a_flow_that_keeps_catching_the_brake_is_ended(project):
    flow = """
        async def main():
            while True:
                try:
                    await agent("again")
                except BrakeError:
                    pass
    """
    report = await project.run(flow, limits=Limits(max_agents=1))
    assert (report.status, "kept catching" in report.brake.message) == ("braked", True)


async def test_budget_is_as_of_the_last_delivery_and_replays(project):
    flow = "async def main(): before = budget(); await agent('a'); return before, budget()"
    limits = Limits(max_cost=2, max_agents=5)
    report = await project.run(flow, Scripted(cost=0.5), limits=limits)
    assert [list(each.values()) for each in report.result] == [
        [0, 2, 0, 0, 5],
        [0.5, 1.5, 15, 1, 4],
    ]
    assert (await project.run()).result == report.result


async def test_a_quota_parks_its_vendor_and_the_run(project):
    vendor = Scripted(lambda request, emit: fail("quota", retry_after=7200), latency=by_prompt())
    report = await project.run(FAN, vendor, args={"n": 90}, limits=Limits(parallel=4))
    assert (report.status, report.brake.kind, len(vendor.requests)) == ("braked", "quota", 4)
    assert "It resets at" in report.brake.message
    assert (await project.run()).result == 90


async def test_a_flow_can_fall_back_from_a_quota_which_then_resets(project):
    flow = """
        async def ask_any():
            try:
                return await agent("q", vendor="claude")
            except AgentError as error:
                return await agent(error.kind, vendor="codex")
        async def main():
            first = [await ask_any(), await ask_any()]
            await asyncio.sleep(100)
            return [*first, await ask_any()]
    """
    vendor = Scripted(
        lambda r, _: fail("quota", retry_after=60) if len(vendor.requests) == 1 else r.vendor
    )
    report = await project.run(flow, vendor)
    assert (report.status, report.result) == ("ok", ["codex", "codex", "claude"])
    assert [request.vendor for request in vendor.requests] == ["claude", "codex", "codex", "claude"]


@pytest.mark.slow
@pytest.mark.parametrize("retry_after", [None, 1])
async def test_500_calls_finish_on_a_vendor_that_takes_two_at_once(project, retry_after):
    async def reply(request, emit):
        if vendor.running > 2:
            fail("rate_limit", retry_after=retry_after)
        await clock.sleep(1)
        return "ok"

    vendor = Scripted(reply)
    report = await project.run(FAN, vendor, args={"n": 500}, limits=Limits(max_agents=500))
    assert (report.status, report.result) == ("ok", 500)
    assert len(vendor.requests) < 550


async def test_a_rate_limit_cools_its_own_vendor_alone(project):
    flow = """
        async def main():
            await parallel(agent("q", vendor=v) for v in ["claude", "claude", "codex", "codex"])
    """
    vendor = Scripted(
        lambda r, _: fail("rate_limit", retry_after=50) if len(vendor.requests) == 1 else "ok"
    )
    ended = starts(await project.run(flow, vendor, limits=Limits(parallel=1)))
    assert min(ended[:2]) >= 50 > max(ended[2:])


async def test_a_lasting_rate_limit_fails_its_calls_in_the_end(project):
    vendor = Scripted(lambda request, emit: fail("rate_limit"))
    report = await project.run(FAN, vendor, args={"n": 50})
    assert {record.error["kind"] for record in report.records} == {"rate_limit"}
    assert max(starts(report)) <= 3600


def test_a_cool_down_doubles_from_one_second_to_ten_minutes():
    lane, pauses = Lane(running=1), []
    for _ in range(12):
        now = lane.cool_until
        lane.rate_limited(now, AgentError("slow down", kind="rate_limit"))
        pauses.append(lane.cool_until - now)
    assert all(2**n <= pause <= 1.5 * 2**n for n, pause in enumerate(pauses[:9]))
    assert math.isclose(pauses[-1], 600)


async def test_slots_bound_a_vendor(project):
    project.write("pyflow.toml", "vendor = 'claude'\n[vendors.claude]\nslots = 3")
    vendor = Scripted(latency=by_prompt())
    await project.run(FAN, vendor, args={"n": 20})
    assert vendor.most_at_once == 3


async def test_new_sessions_start_at_the_spawn_rate(project):
    report = await project.run(
        FAN, Scripted(simulated=False), args={"n": 12}, limits=Limits(spawn_rate=2)
    )
    assert all(ended >= (n - 1) / 2 - 0.01 for n, ended in enumerate(starts(report)))


async def test_usage_spans_the_projects_runs_and_keeps_the_unknown_unknown(project, tmp_path):
    window = '[{"name": "week", "used": 0.5}]'
    project.write("pyflow.toml", f"[vendors.codex]\nusage_command = ['echo', '{window}']")

    def reply(request, emit):
        emit(QuotaWindow("five_hour", 0.9, 123.0))
        return "ok"

    flow = "async def main(v: str): await agent('q', vendor=v); return await usage()"
    await project.run(flow, Scripted(cost=None), args={"v": "codex"}, run_dir=tmp_path / "a")
    await project.run(flow, Scripted(cost=2.0), args={"v": "claude"}, run_dir=tmp_path / "b")
    seen = (await project.run(flow, Scripted(reply, cost=1.0), args={"v": "claude"})).result
    assert seen["claude"] == {
        "calls": 2,
        "tokens": 30,
        "cost_usd": 3.0,
        "cooldown_seconds": 0,
        "quota": [{"name": "five_hour", "used": 0.9, "resets_at": 123.0}],
    }
    codex = seen["codex"]
    assert (codex["calls"], codex["tokens"], codex["cost_usd"]) == (1, None, None)
    assert codex["quota"] == [{"name": "week", "used": 0.5, "resets_at": None}]


async def test_a_rate_limit_that_outlasts_one_calls_timeout_fails_no_other(project):
    def reply(request, emit):
        return fail("rate_limit", retry_after=60) if len(vendor.requests) == 1 else "done"

    flow = """
        async def main():
            calls = agent("hasty", timeout=30), agent("patient"), agent("hasty too", timeout=30)
            return [each.ok for each in await parallel(calls, settle=True)]
    """
    vendor = Scripted(reply)
    assert (await project.run(flow, vendor, limits=Limits(parallel=1))).result[:2] == [False, True]


async def test_a_turn_that_is_cut_off_before_it_tells_its_cost_is_not_free(project):
    vendor = Scripted(latency=by_prompt(slow=100), simulated=False)
    report = await project.run("async def main(): await agent('slow', timeout=5)", vendor)
    assert report.unpriced_calls == 1
