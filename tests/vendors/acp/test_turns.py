import asyncio
import json
import time

import pytest

from pyflow.vendors import Activity, Exchange, Notice, QuotaWindow, Spend, Text
from pyflow.vendors._acp import vendor
from tests.support.bare_vendor import BareVendor
from tests.support.scripted_agent import chunk, log, prompts, table, update


async def test_one_process_serves_concurrent_calls(bot):
    waiting = [bot.start(f"@await(go) @say({n}:) @pid()") for n in range(8)]
    await bot.ask("@shell(touch go)", access="write")
    numbers, pids = zip(*(a.split(":") for a in await asyncio.gather(*waiting)), strict=True)
    assert numbers == tuple("01234567") and len(set(pids)) == 1


async def test_the_answer_is_the_last_message(bot):
    (bot.project / "a").touch()
    assert await bot.ask("@say(Looking.) @read(a) @think(hm) @say(It is ) @say(4.)") == "It is 4."
    assert [event.text for event in bot.seen(Text)] == ["Looking.", "It is ", "4."]
    assert Activity("read a") in bot.events
    assert await bot.ask(chunk("Hm.", messageId="1") + chunk("4", messageId="2") + "@say()") == "4"
    assert await bot.ask("@say(4) @read(a)") == "4"
    assert await bot.ask(chunk("\ud83d") + chunk("\ude00") + "@say()") == "😀"


async def test_a_prompt_is_never_taken_for_a_slash_command(bot, state):
    await bot.ask("/logout")
    await bot.ask("plain")
    assert prompts(state) == ["The request:\n\n/logout", "plain"]


async def test_system_is_sent_once_and_again_when_it_changes(bot, state):
    await bot.ask("one", system="Be brief.")
    await bot.ask("two", system="Be brief.", session=bot.session)
    await bot.ask("three", system="Be kind.", session=bot.session)
    await bot.ask("four", session=bot.session)
    one, two, three, four = prompts(state)
    assert "Be brief." in one and two == "two" and "Be kind." in three
    assert ["no longer apply" in each for each in (one, three, four)] == [False, True, True]


async def test_model_and_effort_last_for_one_call(bot):
    ask = "@setting(model) @say(/) @setting(effort)"
    assert await bot.ask(ask, model="large", effort="high") == "large/high"
    assert await bot.ask(ask, session=bot.session) == "small/medium"


@pytest.mark.parametrize("quirks", [[], ["no-options"]])
@pytest.mark.parametrize("option", [{"model": "larg"}, {"effort": "heroic"}])
async def test_what_cannot_be_honoured_is_refused_before_the_prompt(script, state, quirks, option):
    async with script(quirks=quirks) as bot:
        error = await bot.failure("hello", **option)
    assert error.kind == "model_refused" and repr(*option.values()) in str(error)
    assert not prompts(state) and log(state, "session/close")


async def test_an_unlisted_model_is_named_at_start_up(script):
    async with script(quirks=["no-options"], model_env="BOT_MODEL") as bot:
        assert await bot.ask("@env(BOT_MODEL)", model="huge") == "huge"
    async with script(model_env="BOT_MODEL") as bot:
        # This one lists its models, and the list shows that the variable had no effect.
        assert (await bot.failure("hello", model="huge")).kind == "model_refused"


async def test_the_environment_is_the_hosts_then_the_runs_then_the_tables(script, monkeypatch):
    monkeypatch.setenv("A", "host")
    monkeypatch.setenv("B", "host")
    monkeypatch.setenv("PYFLOW_PARENT", "host")
    async with script(env={"B": "table"}) as bot:
        assert await bot.ask("@env(A) @env(B) @env(PYFLOW_PARENT)") == "hosttablethe-run"


async def test_an_mcp_server_goes_only_to_calls_with_its_access(script):
    servers = {"docs": {"command": ["cat", "-u"], "access": "read"}, "git": {"command": ["cat"]}}
    async with script(mcp_servers=servers) as bot:
        for access, names in {"none": [], "read": ["docs"], "write": ["docs", "git"]}.items():
            given = json.loads(await bot.ask("@setting(mcp)", access=access))
            assert [server["name"] for server in given] == names
        assert given[0]["command"].endswith("/cat") and given[0]["args"] == ["-u"]


async def test_cost_is_charged_as_deltas_and_for_failed_turns(bot):
    await bot.ask("@cost(0.25) @usage(100,10,30)")
    await bot.failure("@cost(0.5) @fail(boom)", session=bot.session)
    await bot.ask("@usage(5,1)", session=bot.session)
    assert bot.seen(Spend) == [
        Spend(input=130, output=10, cache_read=30, cost_usd=0.25, model="small"),
        Spend(cost_usd=0.5, model="small"),
        Spend(input=5, output=1, model="small"),
    ]


async def test_work_that_a_crash_leaves_unreported_has_an_unknown_cost(bot):
    await bot.failure("@fail(401)")
    assert not bot.seen(Spend)
    await bot.failure("@edit(a) @crash(1)", access="write")
    assert bot.seen(Spend) == [Spend(model="small")]


async def test_a_reopened_sessions_running_total_is_not_charged_again(bot):
    await bot.ask("@cost(1)")
    await bot.vendor.release(bot.session)
    await bot.ask("@cost(3) @usage(5,1)", session=bot.session)
    await bot.ask("@cost(0.5)", session=bot.session)
    assert [spend.cost_usd for spend in bot.seen(Spend)] == [1, None, 0.5]


async def test_a_turn_priced_by_its_tokens_is_not_charged_again_by_a_later_total(bot):
    await bot.ask("@usage(5,1)")
    await bot.ask("@cost(3) @usage(5,1)", session=bot.session)
    await bot.ask("@cost(0.5)", session=bot.session)
    assert [spend.cost_usd for spend in bot.seen(Spend)] == [None, None, 0.5]


async def test_a_spent_window_makes_a_rate_limit_a_quota(bot):
    resets = time.time() + 1000
    window = {"status": "rejected", "rateLimitType": "five_hour", "resetsAt": resets}
    news = update("usage_update", used=1, size=2, _meta={"_claude/rateLimit": window})
    error = await bot.failure(f"{news} @fail(429)")
    assert bot.seen(QuotaWindow) == [QuotaWindow("five_hour", 1, resets)]
    assert error.kind == "quota" and 0 < error.retry_after <= 1000


@pytest.mark.parametrize("quirks", [[], ["no-resume"]])
async def test_a_conversation_goes_on_in_another_process(script, quirks):
    async with script(quirks=quirks) as first:
        await first.ask("one")
    async with script(quirks=quirks) as second:
        answer = await second.ask("@recall()", session=first.session, history=[Exchange("x", "y")])
    assert json.loads(answer) == ["one", "@recall()"]
    assert second.session == first.session and not second.seen(Notice)


@pytest.mark.parametrize("quirks", [[], ["no-resume", "no-load"]])
async def test_a_lost_conversation_starts_again_from_its_transcript(script, quirks):
    async with script(quirks=quirks) as bot:
        said = await bot.ask("@echo()", session="gone", history=[Exchange("Colour?", "Teal")])
    assert said.index("Colour?") < said.index("Teal") < said.index("@echo()")
    assert bot.session != "gone" and "transcript" in bot.seen(Notice)[0].text


async def test_an_interrupted_turn_is_told_to_go_on(bot):
    await bot.failure("@crash(1)")
    session = bot.session
    assert "cut short" in await bot.ask("@echo()", session=session, interrupted=True)
    assert bot.session == session


async def test_release_closes_a_session_once(bot, state):
    await bot.ask("hello")
    await asyncio.gather(*map(bot.vendor.release, [bot.session, bot.session, "unknown"]))
    assert [row["sessionId"] for row in log(state, "session/close")] == [bot.session]


async def test_a_process_that_cannot_close_sessions_is_replaced_in_time(script, monkeypatch):
    monkeypatch.setattr(vendor, "SESSIONS_A_PROCESS", 2)
    async with script(quirks=["no-close"]) as bot:
        first, second, third = [await bot.ask("@pid()") for _ in range(3)]
        assert first == second != third and len(bot.processes()) == 1


async def test_a_command_may_be_relative_to_the_project(tmp_path):
    program = tmp_path / "bin/agent"
    program.parent.mkdir()
    program.write_text('#!/bin/sh\nexec "$@"\n')
    program.chmod(0o755)
    settings = {"type": "acp", "command": ["bin/agent", *table()["command"]]}
    async with BareVendor("bot", settings, tmp_path) as bot:
        assert await bot.ask("hello") == "ok"
