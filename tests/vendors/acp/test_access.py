import os

import pytest

from pyflow.vendors import Denied, Request, Site
from pyflow.vendors._acp.access import Guard
from pyflow.vendors._acp.actions import Action
from pyflow.vendors._acp.profiles import UNKNOWN
from pyflow.vendors._acp.wire import ToolReport
from tests.support.scripted_agent import prompts


@pytest.mark.parametrize("access", ["none", "read"])
async def test_only_a_write_call_can_write(bot, access):
    assert await bot.ask("@edit(a) @shell(touch b)", access=access) == "ok"
    assert not list(bot.project.iterdir())
    assert [event.action for event in bot.seen(Denied)] == [
        f"edit {bot.project / 'a'}",
        "run execute touch b",
    ]
    await bot.ask("@edit(a) @shell(touch b)", access="write", session=bot.session)
    assert sorted(path.name for path in bot.project.iterdir()) == ["a", "b"]


async def test_reading_takes_read_access_and_stays_in_the_project(bot, tmp_path):
    (bot.project / "a").touch()
    await bot.ask("@read(a)")
    assert not bot.seen(Denied)
    await bot.ask("@read(a)", access="none")
    await bot.ask("@read(../elsewhere)")
    assert len(bot.seen(Denied)) == 2


async def test_an_edit_stays_under_cwd_and_off_protected_files(bot, tmp_path):
    src, outside = bot.project / "src", tmp_path / "outside/deep"
    for folder in (src, outside, bot.project / ".pyflow/hooks"):
        folder.mkdir(parents=True)
    config = bot.project / "pyflow.toml"
    config.write_text("mine")
    (src / "out").symlink_to(outside)
    (src / "dangling").symlink_to(outside / "new")
    (src / "soft").symlink_to(config)
    os.link(config, src / "hard")
    for path in ("../a", outside / "a", "out/a", "out/../a", "dangling", "soft", "hard"):
        bot.events.clear()
        await bot.ask(f"@edit({path})", access="write", cwd=src)
        assert bot.seen(Denied), path
    bot.events.clear()
    await bot.ask("@edit(pyflow.toml) @edit(.pyflow/hooks/pre-agent) @edit(a)", access="write")
    assert ["protected" in event.action for event in bot.seen(Denied)] == [True, True]
    assert config.read_text() == "mine" and not list(outside.iterdir())


async def test_an_agent_that_stops_at_a_refusal_is_nudged_on_once(script, state):
    async with script() as bot:
        assert await bot.ask("@say(I will edit.) @edit(a) @quit()") == "ok"
        assert "refused" in prompts(state)[1]
    async with script(script={"": "@edit(a) @quit()"}) as bot:
        assert (await bot.failure("stubborn")).kind == "tool_denied"
        assert len(prompts(state)) == 4


@pytest.mark.parametrize(("access", "path"), [("read", "a"), ("write", "pyflow.toml")])
async def test_an_edit_made_without_asking_fails_the_call(bot, access, path):
    error = await bot.failure(f"@sneak({path}) @hang()", access=access)
    assert error.kind == "tool_denied" and path in str(error) and bot.seen(Denied)
    assert await bot.ask("@sneak(b)", access="write") == "ok"


@pytest.mark.parametrize("kind", ["edit", "execute"])
async def test_a_change_that_is_announced_and_never_finished_fails_a_read_call(bot, kind):
    call = f'@update({{"sessionUpdate": "tool_call", "toolCallId": "1", "kind": "{kind}"}})'
    assert (await bot.failure(call)).kind == "tool_denied"


async def test_modes_follow_access_and_a_missing_one_refuses_the_call(script, state):
    async with script(modes={"read": "default", "write": "bold", "none": "shy"}) as bot:
        assert await bot.ask("@setting(mode)", access="write") == "bold"
        assert await bot.ask("@setting(mode)", session=bot.session) == "default"
        assert (await bot.failure("hello", access="none")).kind == "tool_denied"
    assert len(prompts(state)) == 2


def test_a_worktree_in_a_protected_folder_is_open_but_for_its_copy_of_the_config(tmp_path):
    tree = tmp_path / ".pyflow/trees/one"
    site = Site(project=tmp_path, protected=[tmp_path / ".pyflow", tmp_path / "pyflow.toml"])
    guard = Guard(Request(prompt="", access="write", root=tree, cwd=tree), site, UNKNOWN, [])

    def objection(**raw):
        report = ToolReport(toolCallId="1", kind="edit", rawInput=raw)
        return guard.objection(Action(report, report, UNKNOWN, tree))

    assert objection(file_path="a.py") is None
    assert "protected" in objection(file_path="pyflow.toml")
    assert "outside" in objection(files=[{"filePath": "a.py", "movePath": "../../hooks/pre-agent"}])
    assert "outside" in objection(file_path="~/.bashrc")
    assert "names no file" in objection()
