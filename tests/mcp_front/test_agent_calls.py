"""A client calls agents, one turn at a time."""

import asyncio
import json
import shutil

import pytest

from pyflow._mcp.views import PAGE


@pytest.mark.slow
async def test_a_client_hires_is_denied_by_the_hook_and_runs_a_flow(serve, project, bot):
    hook = """\
        #!/bin/sh
        grep -q '"kind":"follow_up"' && { printf 'one turn each' >&2; exit 2; }
        exit 0
    """
    project.write(".pyflow/hooks/pre-agent", hook).chmod(0o755)
    project.flow('async def main(word: str): return await agent(f"@say({word})")')
    async with serve() as server:
        first = await server.hire("@say(one)", key="k")
        assert (first["status"], first["answer"], first["repeat"]) == ("ok", "one", False)
        assert await server.hire("@say(one)", key="k") == first | {"repeat": True}

        denied = await server.hire("@say(two)", continues=first["id"], is_error=True)
        assert denied["error"] == {"kind": "policy_denied", "message": "one turn each"}
        assert denied["status"] == "failed" and "answer" not in denied

        assert (await server.run(flow="flow.py", args={"word": "three"}))["result"] == "three"
        assert bot.prompts == ["@say(one)", "@say(three)"]
        assert (await server.call("status"))["spent"]["agents"] == 2


@pytest.mark.slow
async def test_a_hire_is_an_ordinary_run_and_its_conversation_goes_on(serve, project, bot):
    # Writers get no retry, which would quote the first turn's directives to the scripted agent.
    async with serve("--model", "large", "--access", "write") as server:
        first = await server.hire("@say(déjà vu) @cost(0.25)", effort="high", access="write")
        assert (first["status"], first["answer"], first["cost_usd"]) == ("ok", "déjà vu", 0.25)

        failed = await server.hire(
            "@say(half) @fail(no luck)", continues=first["id"], is_error=True
        )
        again = await server.call("agent_read", id=failed["id"], is_error=True)
        assert again["status"] == "failed" and "no luck" in again["error"]["message"]
        assert "answer" not in again and (again["raw"], again["cost_usd"]) == ("half", 0)

        stale = await server.refusal("agent", prompt="hm", continues=first["id"])
        assert f"already continued by {failed['id']}" in stale
        last = await server.hire("@setting(model) @setting(effort) @echo()", continues=failed["id"])
        assert last["answer"].startswith("largehigh") and last["continues"] == failed["id"]
        assert (await server.call("agent_read", id=first["id"]))["answer"] == "déjà vu"

        shaped = await server.hire('@say({"n": 1})', schema={"type": "object"})
        assert shaped["answer"] == {"n": 1}
    runs = project.cli("runs").json["runs"]
    assert {run["id"]: run["status"] for run in runs}[first["id"]] == "ok" and len(runs) == 4


@pytest.mark.slow
async def test_a_key_pays_once_across_concurrent_calls_and_servers(serve, project, bot):
    async with serve() as one, serve(mode="legacy") as two:
        hires = await asyncio.gather(*(each.hire("@say(once)", key="k") for each in (one, two) * 3))
        assert len({hire["id"] for hire in hires}) == 1 and bot.prompts == ["@say(once)"]
        assert [hire["answer"] for hire in hires] == ["once"] * 6
        assert sum(not hire["repeat"] for hire in hires) == 1
        assert "another request" in await two.refusal("agent", prompt="@say(twice)", key="k")

        hanging = await one.hire("@hang()", wait=0)
        assert (await two.call("agent_stop", id=hanging["id"]))["status"] == "stopped"

        shutil.rmtree(project.root / ".pyflow/runs" / hires[0]["id"])
        assert "removed" in await one.refusal("agent", prompt="@say(once)", key="k")
        assert bot.prompts.count("@say(once)") == 1


@pytest.mark.slow
@pytest.mark.parametrize("killed", [False, True])
async def test_after_a_restart_hires_are_read_resumed_and_continued(serve, project, bot, killed):
    async with serve() as server:
        first = await server.hire("@say(one)", key="first")
        second = await server.hire("@await(../go) @say(two)", continues=first["id"], wait=0)
        stopped = await server.hire("@hang()", wait=0)
        await bot.prompted(3)
        assert (await server.call("agent_stop", id=stopped["id"]))["status"] == "stopped"
        if killed:
            server.process.kill()
    project.write("../go", "")  # After an edit in the project, the turn would start afresh.
    async with serve() as server:
        latest = (await server.call("status"))["latest"]
        assert [each["status"] for each in latest] == ["stopped", "interrupted", "ok"]
        repeat = await server.hire("@say(one)", key="first")
        assert (repeat["id"], repeat["answer"], repeat["repeat"]) == (first["id"], "one", True)
        assert (await server.call("agent_read", id=stopped["id"]))["status"] == "stopped"
        assert (await server.call("agent_read", id=second["id"], wait=50))["answer"] == "two"
        third = await server.hire("@recall()", continues=second["id"])
        assert json.loads(third["answer"])[0] == "@say(one)"
    assert bot.prompts.count("@say(one)") == bot.prompts.count("@hang()") == 1


@pytest.mark.slow
async def test_an_unfinished_turn_has_no_answer_and_a_stopped_one_stays_so(serve, project, bot):
    async with serve() as server:
        first = await server.hire("@say(one)")
        second = await server.hire("@hang()", continues=first["id"], wait=0)
        await bot.prompted(2)
        read = await server.call("agent_read", id=second["id"], wait=0.05)
        assert read["status"] == "running" and "answer" not in read
        assert "not finished" in await server.refusal("agent", prompt="hm", continues=second["id"])

        await asyncio.to_thread(project.cli, "stop", second["id"])
        read = await server.call("agent_read", id=second["id"], wait=50)
        assert read["status"] == "stopped" and "answer" not in read
        await server.hire("@say(three)", continues=second["id"])
        assert "@say(one)" in bot.prompts[-1] and "@hang()" not in bot.prompts[-1]
        assert (await server.call("agent_stop", id=first["id"]))["answer"] == "one"


@pytest.mark.slow
async def test_bad_input_names_its_cause_and_big_answers_come_in_parts(serve, project, bot):
    async with serve() as server:
        for arguments, cause in [
            ({"acess": "none"}, "did you mean 'access'"),
            ({"access": "write"}, "--access write"),
            ({"vendor": "bto"}, "did you mean 'bot'"),
            ({"vendor": "codex"}, "npm install"),
            ({"schema": {"type": "nothing"}}, "nothing"),
            ({"continues": "../x"}, "there is no agent call"),
            ({"wait": -1}, "wait"),
        ]:
            assert cause in await server.refusal("agent", prompt="hm", key="k", **arguments)
        assert (await server.call("status"))["latest"] == []
        assert "outside the project" in await server.refusal(
            "agent", prompt="hm", cwd="..", wait=50
        )
        assert not bot.prompts

        torn = {
            "sessionUpdate": "agent_message_chunk",
            "content": {"type": "text", "text": "\ud83d"},
        }
        big = await server.hire(f"@big({PAGE}) @update({json.dumps(torn)}) @say(end)", key="k")
        assert "answer" not in big and big["answer_part"] == "x" * PAGE
        rest = await server.call("agent_read", id=big["id"], offset=big["truncated"]["next_offset"])
        assert rest["answer_part"].endswith("end") and rest["truncated"]["next_offset"] is None

        lost = await server.hire(f"@big({PAGE}) @say(end) @stop(refusal)", is_error=True)
        rest = await server.call("agent_read", id=lost["id"], offset=PAGE, is_error=True)
        assert (len(lost["raw_part"]), rest["raw_part"]) == (PAGE, "end")
