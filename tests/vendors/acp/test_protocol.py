"""What the Agent Client Protocol asks of a client, and what it leaves an agent free to do."""

import json

import pytest

from pyflow.vendors import Exchange, Notice, Spend
from pyflow.vendors._acp.wire import SessionState
from tests.support.scripted_agent import chunk, log, prompts, update


@pytest.mark.slow
async def test_requests_fit_the_protocols_schema(script, state):
    from acp import schema

    async with script(mcp_servers={"docs": {"command": ["cat"], "env": {"A": "b"}}}) as bot:
        await bot.ask("hello", model="large", access="write")
        await bot.ask("hello", session=bot.session)
    models = {
        "initialize": schema.InitializeRequest,
        "session/new": schema.NewSessionRequest,
        "session/set_config_option": schema.SetSessionConfigOptionSelectRequest,
        "session/prompt": schema.PromptRequest,
        "session/close": schema.CloseSessionRequest,
        "session/resume": schema.ResumeSessionRequest,
    }
    assert {row["method"] for row in log(state)} == set(models)
    for params in log(state):
        del params["pid"]
        parsed = models[params.pop("method")].model_validate(params)
        assert parsed.model_dump(by_alias=True, exclude_unset=True) == params


async def test_another_version_is_refused_before_any_session(script, state):
    async with script(quirks=["version-2"]) as bot:
        error = await bot.failure("hello")
    assert error.kind == "unavailable" and "version 2" in str(error)
    assert [row["method"] for row in log(state)] == ["initialize"]


async def test_a_request_that_was_never_offered_is_turned_down(bot):
    assert json.loads(await bot.ask("@request(fs/write_text_file)"))["error"]["code"] == -32601


async def test_an_error_that_answers_no_request_is_not_waited_out(bot):
    error = json.dumps({"id": None, "error": {"code": -32700, "message": "Parse error"}})
    assert "could not read a message: Parse error" in str(
        await bot.failure(f"@junk({error}) @hang()")
    )


async def test_an_agent_with_no_profile_says_its_own_ways_to_sign_in(script):
    async with script(quirks=["signed-out"]) as bot:
        error = await bot.failure("hello")
    assert error.kind == "auth" and "Run bot login" in str(error)


async def test_once_a_turn_is_cancelled_no_permission_is_given(bot):
    await bot.failure("@sneak(../outside) @edit(a)", access="write")
    assert not (bot.project / "a").exists()


async def test_notices_are_passed_on_once_whenever_they_come(script):
    notice = update("notice", severity="_dire", title="Low on credit", description="Top up.")
    async with script(quirks=["warns"]) as bot:
        for _ in range(2):
            await bot.ask(notice + update("notice", severity="info", title="A tip"))
    assert bot.seen(Notice) == [Notice("bot: No MCP server"), Notice("bot: Low on credit: Top up.")]


async def test_malformed_accounting_costs_no_answer(bot):
    cost = update("usage_update", used=-1, cost={"amount": "1 cent", "currency": "USD"})
    credits = update("usage_update", used=1, cost={"amount": 5, "currency": "credits"})
    window = update("plan", _meta={"_claude/rateLimit": {"resetsAt": "soon"}})
    assert await bot.ask(f"{cost} {credits} {window} @usage(-1,-1) @say(4)") == "4"
    assert not bot.seen(Spend)


def test_an_option_of_an_unknown_type_is_ignored():
    slider = {"id": "heat", "type": "slider", "options": {"min": 0}}
    model = {"id": "model", "options": [{"group": "a", "options": [{"value": "large"}]}]}
    [option] = SessionState.model_validate({"configOptions": [slider, model]}).config_options
    assert option.values == ["large"]


async def test_links_and_embedded_text_are_part_of_the_answer(bot):
    blocks = [
        {"type": "resource_link", "name": "a", "uri": "file:///a.py"},
        {"type": "image", "data": "AAAA", "mimeType": "image/png"},
        {"type": "resource", "resource": {"uri": "file:///b.py", "text": " says hi"}},
    ]
    parts = [update("agent_message_chunk", content=block) for block in blocks]
    assert await bot.ask(chunk("See ") + "".join(parts) + "@say()") == "See file:///a.py says hi"


@pytest.mark.parametrize("ending", ["@stop(refusal)", "@fail(429)"])
async def test_what_a_refused_or_failed_prompt_carried_is_sent_again(bot, state, ending):
    told = {"system": "Be brief.", "history": [Exchange("Colour?", "Teal")]}
    await bot.failure(ending, **told)
    for _ in range(2):
        await bot.ask("hello", session=bot.session, **told)
    _, again, settled = prompts(state)
    assert "Be brief." in again and "Teal" in again and settled == "hello"


async def test_a_session_is_not_resumed_in_another_folder(bot, state, tmp_path):
    await bot.ask("hello")
    assert await bot.ask("@setting(cwd)", session=bot.session, cwd=tmp_path) == str(tmp_path)
    assert not log(state, "session/resume") and "another folder" in bot.seen(Notice)[0].text


@pytest.mark.parametrize("quirks", [[], ["no-close"]])
async def test_a_session_that_the_agent_has_dropped_is_opened_again(script, quirks):
    async with script(quirks=quirks) as bot:
        await bot.ask("@forget()")
        assert (await bot.failure("hello", session=bot.session, model="large")).kind == "crashed"
        assert "@forget()" in await bot.ask("@recall()", session=bot.session)
