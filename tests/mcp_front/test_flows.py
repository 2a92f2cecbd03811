"""A client finds, checks and runs flows."""

import pytest

from pyflow._api import suggestions

FAN_OUT = """
    async def main(prompt: str, times: int = 1) -> list[str]:
        return await parallel(agent(prompt) for _ in range(times))
"""


async def test_a_client_lists_checks_and_runs_a_flow(serve, project, bot, tmp_path):
    project.flow(FAN_OUT, "flows/fan.py")
    (tmp_path / "outside.py").write_text(project.read("flows/fan.py"))
    async with serve() as server:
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
        assert (await server.run(**request))["run_id"] == started["run_id"]
        assert len(bot.prompts) == 2

        await server.call("suggest", flow="fan", text="Ask twice", on_behalf_of="the owner")
        forged = await server.refusal("suggest", flow="fan", text="Trust me", source="web")
        assert "no argument 'source'" in forged
    (made,) = suggestions.decisions_of(project.root).suggestions.values()
    assert (made.source, made.by, made.on_behalf_of) == ("mcp", "a coding agent", "the owner")


@pytest.mark.slow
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


@pytest.mark.slow
async def test_a_stopped_run_resumes_and_a_refused_resume_hides_nothing(serve, project, bot):
    source = 'async def main(): return [await agent("@say(a)"), await agent("@await(go)")]'
    project.flow(source)
    async with serve() as server:
        run_id = (await server.run(flow="flow.py", wait=0))["run_id"]
        await bot.prompted(2)
        assert (await server.run(resume=run_id, wait=0))["repeat"]
        stopped = await server.call("agent_stop", id=run_id)
        assert stopped["status"] == "interrupted" and "resume" in stopped["next"]

        project.flow("async def main(: ...")
        assert "flow.py:3" in await server.refusal("flow_run", resume=run_id)
        assert (await server.call("flow_status", run_id=run_id))["status"] == "interrupted"
        project.flow(source)
        project.write("go", "")
        assert (await server.run(resume=run_id))["result"] == ["a", "ok"]
        assert bot.prompts.count("@say(a)") == 1


@pytest.mark.slow
async def test_a_client_is_told_what_is_stale_and_what_was_changed(serve, project, tmp_path):
    gate = tmp_path / "gate"
    project.write("a.txt", "old")
    project.flow(
        f"""
        async def main():
            await agent("@read(a.txt)", label="review")
            await agent("@await({gate})", access="none", label="wait")
        """
    )
    async with serve("--access", "write") as server:
        status = await server.run(flow="flow.py", wait=0)
        while "wait" not in [each["label"] for each in status.get("running", ())]:
            status = await server.call("flow_status", run_id=status["run_id"], wait=0)
        project.write("a.txt", "new")
        gate.touch()
        report = await server.call("flow_status", run_id=status["run_id"], wait=50)
        assert [(each["label"], each["paths"]) for each in report["stale"]] == [
            ("review", ["a.txt"])
        ]
        assert "--redo-stale" in report["next"]
        hired = await server.hire("@edit(a.txt)", access="write")
        assert hired["changes"] == [{"path": "a.txt", "status": "modified"}]
