"""What a dry run and a brake say that calls will cost."""

import random
import shlex
from statistics import mean

import pytest

from pyflow import Limits
from pyflow._estimates.prices import estimate_from
from pyflow.testing import FakeVendor, Reply
from tests.support import scripted_agent

pytestmark = pytest.mark.slow

TWO_STAGES = """
    async def look(item):
        return await agent(f"look at {item}")
    async def fix(found):
        return await agent(f"fix {found}", model="large")
    async def main(n: int = 10):
        for item in range(n):
            await fix(await look(item))
"""


@pytest.fixture(autouse=True)
def no_vendor_is_detected(project):
    """Prices go by vendor, and the local one is detected wherever it is installed."""
    project.write("pyflow.toml", f'vendor = "fake"\n{scripted_agent.toml("fake")}')


def priced(look=0.1, fix=1.0):
    return FakeVendor(lambda r: Reply(r.prompt, cost_usd=look if r.prompt[0] == "l" else fix))


async def dry_run(project, source=None, **options):
    report = await project.run(source, dry_run=True, run_dir=None, **options)
    return report.to_dict()["estimate"]


@pytest.mark.parametrize("draw", [lambda rng: rng.uniform(1, 3), lambda rng: 3 ** rng.random()])
def test_after_3_of_200_calls_the_range_holds_the_total_and_half_of_it_would_not(draw):
    held, held_by_half = [], []
    for seed in range(300):
        rng = random.Random(seed)
        costs = [draw(rng) for _ in range(200)]
        rest, total = estimate_from([(costs[:3], 197)]), sum(costs[3:])
        held.append(rest.low_usd <= total <= rest.high_usd)
        low, high = (rest.low_usd + rest.cost_usd) / 2, (rest.high_usd + rest.cost_usd) / 2
        held_by_half.append(low <= total <= high)
    assert 0.93 < mean(held) < 0.99 and mean(held_by_half) < 0.8


async def test_a_dry_run_goes_by_the_same_place_flow_and_model_and_counts_the_unknown(project):
    nothing = {"cost_usd": None, "low_usd": None, "high_usd": None, "based_on": 0}
    assert await dry_run(project, TWO_STAGES) == nothing | {"calls": 20, "unknown": 20}
    await project.run(vendor=priced(), args={"n": 2})

    edited = TWO_STAGES.replace('"look at', '"look hard at')
    found = await dry_run(project, "\n\n    # Two more lines.\n" + edited)
    assert (found["cost_usd"], found["based_on"], found["unknown"]) == (11, 4, 0)
    assert found["low_usd"] < 11 < found["high_usd"]

    found = await dry_run(project, TWO_STAGES.replace("large", "small"))
    assert [found[name] for name in ("cost_usd", "calls", "based_on", "unknown")] == [1, 20, 2, 10]

    other = project.flow(TWO_STAGES, "other/flow.py")
    assert project.cli("run", other, "--dry-run").json["estimate"]["cost_usd"] is None


async def test_what_a_failed_call_cost_is_a_price_too(project):
    flow = "async def main(): await agent('a', schema=int, retries=2)"
    await project.run(flow, FakeVendor(lambda request: Reply("no number", cost_usd=0.25)))
    assert (await dry_run(project))["cost_usd"] == 0.75


async def test_calls_of_unknown_cost_give_no_estimate(project):
    await project.run(TWO_STAGES, priced(None, None), args={"n": 2})
    assert (await dry_run(project))["unknown"] == 20


async def test_a_brake_prices_the_calls_that_a_loop_has_yet_to_ask_for(project):
    vendor = priced()
    report = await project.run(TWO_STAGES, vendor, limits=Limits(max_agents=3, max_cost=5))
    assert len(vendor.requests) == 3
    assert "The rest is 17 agent calls, and would cost about $9.80 (" in report.brake.message
    assert "), from 3 calls." in report.brake.message
    assert report.brake.message.endswith(f"resume {report.run_id} --max-agents 20 --max-cost 22")


async def test_a_preview_prices_what_follows_from_the_calls_that_would_run_again(project):
    await project.run(TWO_STAGES, priced(), args={"n": 3})
    assert project.cli("resume", "--dry-run").json["estimate"]["calls"] == 0
    project.flow(TWO_STAGES.replace('"fix {', '"mend {'))
    found = project.cli("resume", "--dry-run", "--arg", "n=4").json["estimate"]
    assert (found["calls"], found["cost_usd"]) == (5, 4.1)


async def test_a_preview_counts_agent_calls_apart_from_the_others(project):
    flow = """
        async def main(n: int):
            await agent("first")
            await parallel([*(agent("next") for _ in range(n)), *map(read_text, ["flow.py"] * n)])
            await agent(f"last of {n}")
    """
    await project.run(flow, FakeVendor({"*": Reply("Done.", cost_usd=1)}), args={"n": 0})
    said = project.cli("resume", "--dry-run", "--arg", "n=2").stderr
    assert "would reuse 1 agent call, run 2 agent calls and 2 file reads\n" in said
    assert "In all, 3 agent calls would cost" in said


async def test_a_flow_that_never_ends_on_placeholders_is_not_given_a_total(project):
    flow = "async def main():\n    while await agent('Done?') != 'yes': pass"
    report = await project.run(flow, FakeVendor({"*": "no"}), limits=Limits(max_agents=1))
    assert "The rest is at least 1," in report.brake.message
    assert "an unknown amount" in report.brake.message


def test_a_flow_is_tried_on_three_calls_and_goes_on_by_the_command_that_it_prints(project):
    state = project.root.parent / "bot"
    project.write("pyflow.toml", f'vendor = "bot"\n{scripted_agent.toml("bot", state)}')
    project.flow("""
        async def main():
            await parallel((agent(f"@cost(0.25) @say({n})") for n in range(7)), limit=2)
    """)
    tried = project.cli("run", "flow.py", "--max-agents", 3)
    assert (tried.returncode, tried.json["estimate"]["calls"]) == (3, 4)
    command = shlex.split(tried.stderr.partition("To go on: pyflow ")[2].splitlines()[0])
    rest = project.cli(*command).json
    assert (rest["status"], len(scripted_agent.prompts(state))) == ("ok", 7)
    assert rest["cost_usd"] == tried.json["estimate"]["cost_usd"] == 1


def test_a_preview_foresees_cache_hits_and_what_follows_from_them(project):
    project.write("pyflow.toml", f'vendor = "bot"\n{scripted_agent.toml("bot")}')
    project.write("a.txt", "old")
    project.flow("""
        async def main(n: int):
            for item in range(n):
                said = await agent(f"@cost(0.25) @say(answer {item})", inputs=["a.txt"])
                await agent(f"@cost(0.5) Check {said}", access="none")
    """)
    project.commit()
    project.cli("run", "flow.py", "--arg", "n=2", "--cache")
    project.cli("run", "flow.py", "--arg", "n=0")
    preview = ["resume", "--dry-run", "--arg", "n=3", "--cache"]
    found = project.cli(*preview).json
    assert (len(found["cached"]), found["reused"], found["estimate"]["cost_usd"]) == (4, [], 0.75)
    project.write("a.txt", "new")
    assert project.cli(*preview).json["cached"] == []
