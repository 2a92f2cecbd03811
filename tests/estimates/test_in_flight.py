"""`max_cost` counts the calls in flight. All times are on the run's virtual clock."""

import random

import pytest

from pyflow import Limits
from tests.support.vendors import Scripted, fail

FAN = "async def main(): await parallel(agent(str(i)) for i in range(200))"


def took(report):
    return max(call.elapsed for call in report.records)


@pytest.mark.parametrize(
    ("cost", "limit"), [(0.022, 0.25), (0.2, 0.25), (0.01, 1.005), (2, 5), (5, 12), (3, 50)]
)
async def test_calls_of_equal_cost_overshoot_by_less_than_one(project, cost, limit):
    rng = random.Random(1)
    vendor = Scripted(cost=cost, latency=lambda request: rng.uniform(1, 2))
    report = await project.run(FAN, vendor, limits=Limits(max_cost=limit, max_agents=200))
    assert (report.status, report.brake.kind) == ("braked", "max_cost")
    assert limit <= report.cost_usd < limit + cost


@pytest.mark.slow
async def test_a_run_that_is_far_from_its_limit_is_hardly_slower(project, tmp_path):
    async def run(folder, **limits):
        vendor = Scripted(cost=0.02, latency=lambda r: random.Random(r.prompt).uniform(50, 150))
        limits = Limits(max_agents=200, **limits)
        return took(await project.run(FAN, vendor, limits=limits, run_dir=tmp_path / folder))

    first, without = await run("first", max_cost=40), await run("without")
    assert first <= 1.1 * without
    assert await run("priced", max_cost=40) == pytest.approx(without, rel=0.02)


async def test_calls_that_wait_out_a_rate_limit_still_count_and_go_first(project):
    def reply(request, emit):
        return "fine" if request.turn or request.prompt == "0" else fail("rate_limit")

    flow = "async def main(): await pipeline(map(str, range(50)), agent, agent)"
    vendor = Scripted(reply, cost=1, latency=lambda request: 1)
    report = await project.run(flow, vendor, limits=Limits(max_cost=9.5))
    assert (report.status, report.cost_usd) == ("braked", 10)


async def test_the_prices_of_earlier_runs_start_only_a_few_calls_near_the_limit(project, tmp_path):
    await project.run(FAN, Scripted(cost=0.01), limits=Limits(max_agents=3))
    vendor = Scripted(cost=0.5, latency=lambda request: 1)
    report = await project.run(FAN, vendor, limits=Limits(max_cost=1), run_dir=tmp_path / "next")
    assert (report.cost_usd, report.brake.message[:11]) == (5, "$5 is spent")
