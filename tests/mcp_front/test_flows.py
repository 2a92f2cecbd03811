"""A client finds, checks and runs flows."""

import pytest

from pyflow._api.people import suggestions

FAN_OUT = """
    async def main(prompt: str, times: int = 1) -> list[str]:
        return await parallel(agent(prompt) for _ in range(times))
"""


@pytest.mark.slow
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


SOURCE = """
from pyflow import agent

async def main(names: list[str]) -> int:
    for name in names:
        await agent(f"@cost(0.5) @edit({name})", access="write", label=name)
    return len(names)
"""


@pytest.mark.slow
async def test_a_flow_goes_from_source_to_dry_run_to_run_to_diff(serve, project, bot):
    project.commit()
    request = {"source": SOURCE, "args": {"names": ["a", "b", "c"]}}
    async with serve("--access", "write", "--max-agents", "4") as server:
        dry = await server.run(**request, dry_run=True)
        assert (dry["estimate"]["unknown"], bot.prompts) == (3, [])
        tried = await server.run(**request, max_agents=1, is_error=True)
        assert (tried["estimate"]["calls"], tried["estimate"]["cost_usd"]) == (2, 1)
        assert (await server.run(**request, dry_run=True))["estimate"]["cost_usd"] == 1.5
        assert (await server.call("status"))["left"]["max_agents"] == 3

        more = {"resume": tried["run_id"], "args": {"names": ["a", "b", "c", "d"]}}
        assert len((await server.run(**more, dry_run=True))["reused"]) == 1
        assert ((await server.run(**more))["result"], len(bot.prompts)) == (4, 4)
        diff = await server.call("flow_diff", run_id=tried["run_id"])
        assert [each["path"] for each in diff["files"]] == ["a", "b", "c", "d"]
        assert diff["patch"] == project.cli("diff", tried["run_id"]).stdout
        one = await server.call("flow_diff", run_id=tried["run_id"], call="b")
        assert one["files"] == [{"path": "b", "status": "added"}]
    assert project.cli("resume", tried["run_id"]).json["calls"]["reused"] == 4


@pytest.mark.slow
async def test_a_source_is_held_to_what_the_operator_allows_and_can_be_mended(serve, project, bot):
    project.write(".gitignore", ".env")
    project.write(".env", "KEY=hidden")
    project.commit()
    reader = "from pyflow import *\nasync def main(): return await read_text('.env')"
    async with serve() as server:
        assert "socket" in await server.refusal("flow_run", source="import socket", key="k")
        assert project.cli("runs").json["runs"] == []
        assert not list(project.root.glob(".pyflow/runs/2*"))
        assert "either" in await server.refusal("flow_run", source=SOURCE, flow="audit")
        writer = await server.run(source=SOURCE, args={"names": ["a"]}, is_error=True)
        assert 'needs access="write"' in writer["error"]["message"] and not bot.prompts

        failed = await server.run(source=reader, key="k", is_error=True)
        assert failed["missing_grants"] == ["read:.env"]
        assert "another request" in await server.refusal("flow_run", source=SOURCE, key="k")
        assert "Syntax" in await server.refusal("flow_run", resume=failed["run_id"], source="(")
        mended = reader.replace(".env", ".gitignore")
        assert (await server.run(resume=failed["run_id"], source=mended))["result"] == ".env"
        assert (await server.run(resume=failed["run_id"]))["result"] == ".env"
    async with serve("--unconfined") as server:
        assert "--unconfined" in await server.refusal("flow_run", source=reader)


@pytest.mark.slow
async def test_a_client_isolates_a_run_and_uses_the_cache(serve, project, bot):
    project.commit()
    async with serve("--access", "write") as server:
        run = await server.run(source=SOURCE, args={"names": ["a"]}, isolate=True)
        assert "+++ b/a" in (await server.call("flow_diff", run_id=run["run_id"]))["patch"]
        assert not (project.root / "a").exists()
        asking = "from pyflow import *\nasync def main(): await agent('Hi', access='none')"
        runs = [await server.run(source=asking, cache=True) for _ in range(2)]
        assert [run["cache"]["hits"] for run in runs] == [0, 1]
    async with serve(config="isolate = true") as server:
        assert "cannot lift" in await server.refusal("flow_run", source=asking, isolate=False)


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
    source = 'async def main(): return [await agent("@say(a)"), await agent("@await(../go)")]'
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
        project.write("../go", "")
        assert (await server.run(resume=run_id))["result"] == ["a", "ok"]
        assert bot.prompts.count("@say(a)") == 1


@pytest.mark.slow
async def test_a_client_is_told_what_is_stale_and_what_was_changed(serve, project, bot, tmp_path):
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
        assert report["status"] == "partial" and "review" in report["questions"][0]

        gate.unlink()
        hired = await server.hire(f"@read(a.txt) @await({gate}) @say(fine)", wait=0)
        await bot.prompted(3)
        while not (await server.call("agent_read", id=hired["id"]))["doing"].count("a.txt"):
            pass
        project.write("a.txt", "newer")
        gate.touch()
        hired = await server.call("agent_read", id=hired["id"], wait=50)
        assert (hired["status"], hired["stale"]) == ("ok", "a.txt changed")
        assert hired["answer"].endswith("fine")
        hired = await server.hire("@edit(a.txt)", access="write")
        assert hired["changes"] == [{"path": "a.txt", "status": "modified"}]


@pytest.mark.slow
async def test_a_client_answers_what_is_stale_and_a_person_what_to_take_back(serve, project, bot):
    project.write("a.txt", "old")
    project.commit()
    head = "from pyflow import *\nasync def main():\n    await agent('@read(a.txt)', label='look')"
    source = f"{head}\n    await agent('@shell(echo x > b.txt)', access='write', label='fix')"
    async with serve("--access", "write") as server:
        again = {"resume": (await server.run(source=source))["run_id"]}
        for text, answer, status in (("new", "keep", "ok"), ("newer", "redo", "paused")):
            project.write("a.txt", text)
            paused = await server.run(**again)
            assert paused["status"] == "paused" and 'stale="redo"' in paused["questions"][0]
            answered = await server.run(**again, stale=answer)
            assert (answered["status"], len(bot.prompts)) == (status, 2)
        assert "Only a person" in answered["questions"][0] and project.read("b.txt") == "x\n"
    done = project.cli("resume", "--rewind").json
    assert (done["status"], bot.prompts.count("@read(a.txt)")) == ("ok", 2)
