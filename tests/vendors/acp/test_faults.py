"""Agents that misbehave. Leaving `BareVendor` checks that no process is left."""

import asyncio
import json
from datetime import UTC, datetime

import anyio
import pytest
from dateutil import tz

from pyflow.vendors import Activity, Notice, Spend, Text
from pyflow.vendors._acp import session
from pyflow.vendors._acp.failures import explain, seconds_to_wait
from pyflow.vendors._acp.link import Refusal
from pyflow.vendors._acp.profiles import PROFILES
from tests.support.bare_vendor import BareVendor, cancel
from tests.support.processes import eventually, pids_in, running
from tests.support.scripted_agent import log, prompts


async def test_a_crash_fails_its_calls_and_the_next_call_gets_a_new_process(bot):
    bystander = asyncio.create_task(bot.failure("@say(half) @hang()"))
    await eventually(lambda: bot.seen(Text))
    error = await bot.failure("@spawn(pids) @crash(7)")
    assert error.kind == "crashed" and "exited with 7" in str(error)
    assert "scripted crash" in str(error)
    assert ((await bystander).kind, (await bystander).raw) == ("crashed", "half")
    assert not bot.processes()
    assert await bot.ask("hello") == "ok"


async def test_a_stray_line_on_stdout_is_logged_and_the_call_goes_on(bot):
    lines = ["[info] plugin loaded", "[1, 2]", '{"level": "warn", "id": 2, "error": 1}', "{}"]
    assert (
        await bot.ask("@say(a)" + "".join(f"@junk({line})" for line in lines) + "@say(b)") == "ab"
    )
    assert bot.seen(Notice) == [Notice(f"bot printed: {line}") for line in lines]
    assert await bot.ask("".join(f"@junk(line {n})" for n in range(50))) == "ok"
    assert bot.seen(Notice)[10:] == [Notice("bot printed more, which is not shown")]


async def test_text_without_a_line_end_does_not_hide_the_next_message(bot):
    await bot.ask("hello")
    update = {"sessionUpdate": "agent_message_chunk", "content": {"text": "whole"}}
    params = {"sessionId": bot.session, "update": update}
    message = json.dumps({"jsonrpc": "2.0", "method": "session/update", "params": params})
    assert await bot.ask(f"@junk(Loading...{message}) @say()", session=bot.session) == "whole"
    assert bot.seen(Notice) == [Notice("bot printed: Loading...")]


@pytest.mark.parametrize(
    "junk", ['{"jsonrpc": "2.0", "id": 2, "error": 1}', '{"jsonrpc": "2.0", "i']
)
async def test_a_damaged_message_is_an_error(bot, junk):
    error = await bot.failure(f"@junk({junk}) @hang()")
    assert error.kind == "crashed" and junk in str(error)
    assert not bot.processes()


async def test_a_malformed_update_fails_its_call_alone(bot):
    pid = await bot.ask("@pid()")
    error = await bot.failure('@update({"sessionUpdate": "tool_call", "kind": 3}) @hang()')
    assert error.kind == "vendor" and "broke the protocol" in str(error)
    assert await bot.ask('@update({"sessionUpdate": "something_new"}) @pid()') == pid


async def test_a_flood_on_stderr_blocks_nothing(bot):
    assert await bot.ask("@flood(5000000)") == "ok"
    assert len(str(await bot.failure("@flood(5000000) @crash(1)"))) < 1000


async def test_an_answer_over_16_mib_is_refused(bot):
    error = await bot.failure(f"@big({9 << 20}) @big({9 << 20}) @hang()")
    assert error.kind == "too_long"
    assert "16 MiB" in str(error) and error.raw.startswith("xxx")


@pytest.mark.parametrize(
    ("prompt", "kind"),
    [
        ("@say(half) @stop(max_tokens)", "too_long"),
        ("@say(half) @stop(brand_new_reason)", "vendor"),
        ("@say(half) @stop(cancelled)", "vendor"),
        ("@say(half) @stop(refusal)", "model_refused"),
        ("@say(half) @fail(Rate limit exceeded)", "rate_limit"),
    ],
)
async def test_a_turn_that_ends_early_fails_and_keeps_its_text(bot, prompt, kind):
    error = await bot.failure(prompt)
    assert (error.kind, error.raw) == (kind, "half")


async def test_silence_is_not_an_answer(bot):
    assert "no answer" in str(await bot.failure("@stop(end_turn)"))


async def test_a_handshake_that_never_ends(script):
    async with script(quirks=["mute"], start_timeout=0.1) as bot:
        error = await bot.failure("hello")
        assert error.kind == "unavailable" and "start_timeout" in str(error)
        assert not bot.processes()


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["no-such-agent"], "there is no program 'no-such-agent'"),
        (["./no-such-agent"], "could not be started"),
        (["sh", "-c", "echo needs Node 22 >&2; exit 3"], "needs Node 22"),
        (["sh", "-c", "echo Welcome"], "not ACP: Welcome"),
        (["sh", "-c", "exec sleep 300 >&-"], "closed its stdout"),
    ],
)
async def test_a_program_that_is_no_agent(tmp_path, command, words):
    async with BareVendor("bot", {"type": "acp", "command": command}, tmp_path) as bot:
        error = await bot.failure("hello")
    assert error.kind == "unavailable" and words in str(error)


async def test_an_auth_failure_says_how_to_sign_in(script):
    async with script(quirks=["signed-out"], profile="codex") as bot:
        error = await bot.failure("hello")
    assert error.kind == "auth" and "codex login" in str(error)


async def test_cancelling_stops_the_turn_and_counts_what_it_spent(bot, state):
    pid = await bot.ask("@pid()")
    bot.events.clear()

    async def give_up(scope):
        await eventually(lambda: bot.seen(Text))
        scope.cancel()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(bot.ask, "@usage(7,1) @run(ls) @say(half) @hang()")
        tasks.start_soon(give_up, tasks.cancel_scope)
    assert log(state, "session/cancel") and log(state, "session/close")
    assert [spend.input for spend in bot.seen(Spend)] == [7]
    assert await bot.ask("@pid()") == pid


@pytest.mark.parametrize("quirks", [[], ["no-close"]])
async def test_a_conversation_outlives_a_cancelled_turn(script, quirks):
    async with script(quirks=quirks) as bot:
        turn = bot.start("@say(half) @hang()")
        await eventually(lambda: bot.seen(Text))
        await cancel(turn)
        assert "@hang()" in await bot.ask("@recall()", session=bot.session)


async def test_a_call_cancelled_while_the_agent_starts_sends_no_prompt(bot, state):
    early = bot.start("early")
    await asyncio.sleep(0)
    await cancel(early)
    await bot.ask("late")
    assert prompts(state) == ["late"]


async def test_a_deaf_agent_goes_with_its_children_once_its_other_calls_are_done(bot, monkeypatch):
    monkeypatch.setattr(session, "CANCEL_GRACE", 0.1)
    talking = bot.start("@think(hm) @await(go) @pid()")
    await eventually(lambda: Activity("thinking") in bot.events)
    silent = bot.start("@spawn(pids) @deaf()")
    [child] = await eventually(lambda: pids_in(bot.project / "pids"))
    await cancel(silent)
    newcomer = await bot.ask("@pid()")
    (bot.project / "go").touch()
    retired = await talking
    assert retired != newcomer and running(newcomer)
    assert not running(retired) and not running(child)


async def test_closing_the_vendor_ends_calls_in_flight(bot):
    call = asyncio.create_task(bot.failure("@spawn(pids) @say(half) @deaf()"))
    await eventually(lambda: bot.seen(Text))
    await bot.vendor.aclose()
    assert (await call).kind == "crashed"
    assert (await bot.failure("hello")).kind == "unavailable"


CAPACITY = "You have exhausted your capacity on this model."


@pytest.mark.parametrize(
    ("code", "words", "kind", "retry_after"),
    [
        (-32000, "Sign in", "auth", None),
        (-32603, "Incorrect API key provided", "auth", None),
        (-32603, "Rate limit reached. Please try again in 250ms.", "rate_limit", 0.25),
        (-32603, "Missing environment variable: `MY_KEY`.", "auth", None),
        (-32603, "Overloaded", "rate_limit", None),
        (-32603, "429: limiting requests (not your usage limit)", "rate_limit", None),
        (429, "You exceeded your current quota. Please retry in 20.5s.", "rate_limit", 20.5),
        (-32603, "429 You exceeded your current quota", "quota", None),
        (-32603, "You've hit your weekly limit", "quota", None),
        (-32603, "You've hit your 5-hour limit", "quota", None),
        (-32603, "You've hit your Opus weekly limit · resets in 2 hours", "quota", 7200),
        (429, f"{CAPACITY} Your quota will reset after 8h44m7s.", "quota", 31447),
        (500, f"{CAPACITY} Your quota will reset after 8h44m7s.", "quota", 31447),
        (500, f"{CAPACITY} Your quota will reset after 3s.", "rate_limit", 3),
        (429, "Rate limit reached for requests per day. Try again in 2h.", "quota", 7200),
        (None, "Selected model is at capacity. Please try a different model.", "rate_limit", None),
        (503, "No capacity available for model gemini-2.5-pro on the server", "rate_limit", None),
        (-32603, "You've hit your rate limit", "rate_limit", None),
        (-32603, "Prompt is too long · the request is ~250,401 tokens", "too_long", None),
        (-32603, "400 This model's maximum context length is 128000 tokens.", "too_long", None),
        (429, "Request too large for gpt-5 on tokens per min", "too_long", None),
        (400, "The input token count (9) exceeds the maximum number of tokens", "too_long", None),
        (-32603, "Session too large to compact", "too_long", None),
        (-32603, "Codex ran out of room in the model's context window.", "too_long", None),
        (-32603, "The model `x` does not exist", "model_refused", None),
        (-32603, "ENOENT: /src/page4011.ts", "vendor", None),
        (-32603, "TypeError at run (/lib/cli.js:429:401)", "vendor", None),
        (-32603, 'File "agent.py", line 401, in run', "vendor", None),
    ],
)
def test_an_agents_words_decide_the_kind(code, words, kind, retry_after):
    error = explain(Refusal(code, words), "bot", PROFILES["claude"])
    assert (error.kind, error.retry_after, error.raw) == (kind, retry_after, words)


@pytest.mark.parametrize(
    ("words", "minutes"),
    [
        ("You've hit your 5-hour limit · resets 8:24pm (UTC)", 24),
        ("resets 10pm (Europe/Paris)", 60),
        ("resets 7pm (UTC)", 23 * 60),
        ("resets 20:30 UTC.", 30),
        ("You've hit your weekly limit · resets Dec 30, 8pm (UTC)", 4 * 1440),
        ("resets Jan 2 at 8:05pm (UTC)", 7 * 1440 + 5),
        ("resets Mon 12:00am (UTC)", 28 * 60),
        ("Try again at 3:24 PM.", 24),
        ("or try again at Jan 2nd, 2027 3:24 PM.", 7 * 1440 + 24),
        ("Try again in 4 days 3 hours 2 minutes.", 4 * 1440 + 182),
        ("Please try again in 6m30s.", 6),
        ("resets 8pm (Nowhere/Land)", None),
        ("Try again at 99:99 PM", None),
        ("Try again later.", None),
    ],
)
def test_the_time_at_which_a_limit_lifts(words, minutes, monkeypatch):
    gettz = tz.gettz
    monkeypatch.setattr(tz, "gettz", lambda name: gettz(name or "America/New_York"))
    wait = seconds_to_wait(words, datetime(2026, 12, 26, 20, tzinfo=UTC))
    assert (wait and wait // 60) == minutes
