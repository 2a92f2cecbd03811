"""What the operator allows holds over all of a client's runs together."""

import asyncio
import json
from pathlib import Path

import pytest

from pyflow._journal import file
from tests.support.model_server import Fail, ModelServer
from tests.support.project import wait_until
from tests.support.scripted_agent import as_toml

pytestmark = pytest.mark.slow

FAN_OUT = """
    async def main(prompt: str, times: int = 1) -> list[str]:
        return await parallel(agent(prompt) for _ in range(times))
"""
TRIES = """
    async def main(path: str = "out.txt") -> list[str]:
        [first] = await parallel([command(["true"])], settle=True)  # It sees no write.
        tries = [command(["echo", "hi"]), write_text(path, "x")]
        tries += [agent("@edit(edited.txt)", access="write")]
        return [type(x.error).__name__ for x in (first, *await parallel(tries, settle=True))]
"""


def api_vendor(model):
    return as_toml("api", {"type": "api", "model": "openai:m", "base_url": f"{model.url}/v1"})


async def test_max_agents_and_parallel_hold_over_hires_and_flows_together(serve, project, bot):
    project.flow(FAN_OUT)
    async with serve("--max-agents", "3", "--parallel", "2") as server:
        widened = await server.refusal("flow_run", flow="flow.py", max_agents=4)
        assert "more than this server's 3" in widened
        assert await server.refusal("flow_run", flow="flow.py", max_agents=10**400) == widened
        prompt = "@await(go)"
        hires = [await server.hire(each, wait=0) for each in (prompt, "@await(end)")]
        await bot.prompted(2)
        flow = await server.run(flow="flow.py", args={"prompt": prompt}, wait=0)
        # Its call has to be in the queue before the next.
        wait_until(lambda: file.read(Path(flow["run_dir"], file.NAME)).records)
        late = await server.hire(prompt, wait=1)
        assert late["doing"] == "waiting to start" and len(bot.prompts) == 2

        project.write("go", "")
        assert (await server.call("flow_status", run_id=flow["run_id"], wait=50))["status"] == "ok"
        project.write("end", "")
        for hire in hires:
            assert (await server.call("agent_read", id=hire["id"], wait=50))["status"] == "ok"
        braked = await server.call("agent_read", id=late["id"], wait=50, is_error=True)
        assert braked["status"] == "braked" and "its operator" in braked["error"]["message"]
        assert "3 agent calls" in await server.refusal("agent", prompt="one more")
        assert len(bot.prompts) == 3


async def test_max_cost_holds_over_hires_flows_and_resumes(serve, project, bot):
    project.flow(FAN_OUT)
    async with serve(config="[limits]\nmax_cost = 1") as server:
        await server.hire("@cost(0.5)")
        args = {"prompt": "@cost(0.3)", "times": 5}
        braked = await server.run(flow="flow.py", args=args, parallel=1, is_error=True)
        assert (braked["brake"]["kind"], braked["calls"]["live"]) == ("max_cost", 2)
        assert "--max-cost" not in str(braked)
        again = await server.run(resume=braked["run_id"], is_error=True)
        assert again["calls"]["live"] == 0
        assert "$1.1 is spent" in await server.refusal("agent", prompt="one more")
        assert (await server.call("status"))["left"]["max_cost"] == 0 and len(bot.prompts) == 3


async def test_an_unknown_cost_is_not_zero(serve):
    async with serve("--max-cost", "1") as server:
        assert (await server.hire("@say(unpriced)"))["cost_usd"] is None
        assert "cost of bot is unknown" in await server.refusal("agent", prompt="one more")


async def test_grants_and_access_narrow_and_never_widen_even_on_resume(serve, project):
    project.flow(TRIES)
    fine, refused = "NoneType", "NotAllowed"
    async with serve("--access", "write", "--allow", "echo *", config='allow = ["true"]') as server:
        assert "not one of" in await server.refusal("flow_run", flow="flow.py", allow=["*"])
        narrow = await server.run(flow="flow.py", access="read", allow=["echo *"])
        assert narrow["result"] == [refused, fine, refused, "AgentError"]
        assert not list(project.root.glob("*.txt"))
        wide = await server.run(flow="flow.py")
        assert wide["result"] == [fine] * 4 and len(list(project.root.glob("*.txt"))) == 2
    project.flow(TRIES.replace('"hi"', '"again"').replace('"x"', '"y"').replace("edited", "more"))
    async with serve() as server:
        resumed = await server.run(resume=wide["run_id"])
        assert resumed["result"] == [fine, refused, refused, "AgentError"]  # `true` is reused.
        assert project.read("out.txt") == "x"


async def test_the_hook_counts_all_of_the_hires(serve, project, bot):
    hook = project.write(".pyflow/hooks/pre-agent", "#!/bin/sh\ncat >> asked.jsonl\n")
    hook.chmod(0o755)
    async with serve() as server:
        await server.hire("@cost(0.25)")
        await asyncio.gather(*(server.hire("@await(go)", wait=0) for _ in range(3)))
        await bot.prompted(4)
        project.write("go", "")
    counts = [json.loads(line)["counts"] for line in project.read("asked.jsonl").splitlines()]
    seen = [(each["agents"], each["running"], each["cost_usd"]) for each in counts]
    assert seen == [(0, 0, 0), (1, 0, 0.25), (2, 1, 0.25), (3, 2, 0.25)]


async def test_no_hire_goes_to_a_vendor_whose_quota_is_gone(serve):
    with ModelServer(lambda request: Fail("quota")) as model:
        async with serve(config=api_vendor(model)) as server:
            for _ in range(2):
                hire = await server.hire("hm", vendor="api", is_error=True)
                assert (hire["status"], hire["error"]["kind"]) == ("braked", "quota")
            assert (await server.hire("@say(fine)"))["answer"] == "fine"
        assert len(model.requests) == 1


async def test_a_call_that_waits_out_a_rate_limit_gives_up_its_seat(serve, project):
    project.flow('async def main(): return await parallel([agent("a", vendor="api"), agent("b")])')
    steps = [Fail("429", retry_after=0.5), "at last"]
    with ModelServer(lambda request: steps.pop(0)) as model:
        async with serve("--parallel", "1", config=api_vendor(model)) as server:
            assert (await server.run(flow="flow.py")).get("result") == ["at last", "ok"]


async def test_an_agent_call_gets_no_grant_that_the_server_lacks(serve, project):
    async with serve("--access", "read", "--allow", "mkdir *") as server:
        assert "--allow web" in await server.refusal("agent", prompt="q", web=True)
        assert "--allow 'touch *'" in await server.refusal("agent", prompt="q", allow=["touch *"])
        hire = await server.hire("@run(mkdir a) @run(touch b)", allow=["mkdir *"], max_cost=1)
        assert hire["status"] == "ok" and len(hire["denials"]) == 1
    assert (project.root / "a").exists() and not (project.root / "b").exists()


async def test_agent_calls_back_off_together(serve):
    with ModelServer(lambda request: Fail("429", retry_after=300)) as model:
        async with serve(config=api_vendor(model)) as server:
            first = await server.hire("one", vendor="api", wait=0)
            while "rate limited" not in first.get("doing", ""):
                first = await server.call("agent_read", id=first["id"], wait=0.2)
            second = await server.hire("two", vendor="api", wait=3)
            assert (second["doing"], len(model.requests)) == ("waiting to start", 1)
