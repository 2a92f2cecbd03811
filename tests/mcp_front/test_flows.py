"""A client finds, checks and runs flows, within what the operator allows."""

import asyncio
import json
import subprocess
import sys

from pyflow._api import suggestions
from pyflow._journal import file
from pyflow._mcp.views import PAGE, clipped
from tests.support.processes import running
from tests.support.project import wait_until

FAN_OUT = """
    async def main(prompt: str, times: int = 1) -> list[str]:
        return await parallel(agent(prompt) for _ in range(times))
"""
TRIES = """
    async def main(path: str = "out.txt") -> list[str]:
        tries = [command(["echo", "hi"]), command(["true"]), write_text(path, "x")]
        tries += [agent("@edit(edited.txt)", access="write")]
        return [type(each.error).__name__ for each in await parallel(tries, settle=True)]
"""


async def test_a_client_lists_checks_and_runs_a_flow(serve, project, bot, tmp_path):
    project.flow(FAN_OUT, "flows/fan.py")
    (tmp_path / "outside.py").write_text(project.read("flows/fan.py"))
    async with serve() as server:
        assert [tool.name for tool in (await server.client.list_tools()).tools] == [
            *("agent", "agent_read", "agent_stop", "status"),
            *("flow_list", "flow_manual", "flow_check", "flow_run", "flow_status", "suggest"),
        ]
        listed = {flow["name"]: flow for flow in (await server.call("flow_list"))["flows"]}
        assert [each["name"] for each in listed["fan"]["arguments"]] == ["prompt", "times"]
        assert "async def main" in (await server.call("flow_manual"))["manual"]
        assert await server.call("flow_check", flow="flows/fan.py") == {"findings": []}
        checked = await server.call("flow_check", source="import socket\nasync def main(): ...")
        assert "socket" in checked["findings"][0]["message"]

        for tool in ("flow_run", "flow_check"):
            assert "outside the project" in await server.refusal(tool, flow="../outside.py")
            assert "neither" in await server.refusal(tool, flow="../../outside")
            assert "there is no flow" in await server.refusal(tool, flow="--allow=*")
        bad = {"prompt": "hm", "--max-agents": 999}
        assert "no argument" in await server.refusal("flow_run", flow="fan", args=bad, key="k")

        request = {"flow": "fan", "args": {"prompt": "@echo()", "times": 2}, "key": "k"}
        started = await server.run(**request, wait=0)
        report = await server.call("flow_status", run_id=started["run_id"], wait=50)
        assert (report["status"], report["result"]) == ("ok", ["@echo()"] * 2)
        assert (await server.run(**request))["run_id"] == started["run_id"] and len(
            bot.prompts
        ) == 2

        await server.call("suggest", flow="fan", text="Ask twice", on_behalf_of="the owner")
        forged = await server.refusal("suggest", flow="fan", text="Trust me", source="web")
        assert "no argument 'source'" in forged
    (made,) = suggestions.list_suggestions(project.root)
    assert (made.source, made.by, made.on_behalf_of) == ("mcp", "a coding agent", "the owner")


async def test_only_a_person_answers_and_then_the_client_resumes(serve, project, bot):
    project.flow('async def main(): return [await agent("@say(a)"), await ask("Go on?")]')
    async with serve() as server:
        paused = await server.run(flow="flow.py")
        assert paused["status"] == "paused" and "Only a person" in paused["next"]
        run_id = paused["run_id"]
        assert (await server.run(resume=run_id))["status"] == "paused"
        assert project.cli("answer", run_id, paused["pending"][0]["id"], "gladly").returncode == 0
        assert (await server.run(resume=run_id))["result"] == ["a", "gladly"]
        assert bot.prompts == ["@say(a)"]

        owners = project.cli("run", "flow.py").json["run_id"]
        assert "there is no flow run" in await server.refusal("flow_run", resume=owners)


async def test_max_agents_and_parallel_hold_over_hires_and_flows_together(serve, project, bot):
    project.flow(FAN_OUT)
    async with serve("--max-agents", "3", "--parallel", "2") as server:
        widened = await server.refusal("flow_run", flow="flow.py", max_agents=4)
        assert "more than this server's 3" in widened
        prompt = "@await(go)"
        hires = [await server.hire(prompt, wait=0) for _ in range(2)]
        await bot.prompted(2)
        flow = await server.run(flow="flow.py", args={"prompt": prompt}, wait=0)
        late = await server.hire(prompt, wait=1)
        assert late["doing"] == "waiting to start" and len(bot.prompts) == 2

        project.write("go", "")
        assert (await server.call("flow_status", run_id=flow["run_id"], wait=50))["status"] == "ok"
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
        assert narrow["result"] == [fine, refused, refused, "AgentError"]
        assert not list(project.root.glob("*.txt"))
        wide = await server.run(flow="flow.py")
        assert wide["result"] == [fine] * 4 and len(list(project.root.glob("*.txt"))) == 2
    project.flow(TRIES.replace('"hi"', '"again"').replace('"x"', '"y"').replace("edited", "more"))
    async with serve() as server:
        resumed = await server.run(resume=wide["run_id"])
        assert resumed["result"] == [refused, fine, refused, "AgentError"]  # `true` is reused.
        assert project.read("out.txt") == "x"


async def test_a_signal_interrupts_the_runs_and_ends_the_server(serve, project, bot):
    async with serve() as server:
        hire = await server.hire("@hang()", wait=0)
        await bot.prompted(1)
        server.process.terminate()
        await asyncio.to_thread(wait_until, lambda: not running(server.process.pid))
    assert file.read(project.root / ".pyflow/runs" / hire["id"] / file.NAME).last.end


def test_it_refuses_to_start_on_stderr_alone(project):
    program = "import sys; sys.modules['mcp'] = None; from pyflow._cli import main; main()"
    done = subprocess.run([sys.executable, "-c", program, "mcp"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "") and "pyflow-agents[mcp]" in done.stderr
    done = project.cli("mcp", "--allow", "'unclosed")
    assert (done.returncode, done.stdout) == (2, "") and "is not valid" in done.stderr


def test_whatever_is_left_out_of_a_view_is_said_to_be():
    view = clipped({"rows": [{"text": "x" * 10_000}] * 1000, "after": 1})
    assert len(json.dumps(view)) < 1.2 * PAGE
    assert "8,000 more characters" in view["rows"][0]["text"] and "more]" in view["rows"][-1]
