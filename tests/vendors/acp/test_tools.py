"""What a turn reports of its agent's tool calls, and the options that widen or narrow them."""

import json
import sys

import pytest

from pyflow.vendors import Denied, Request, Site, ToolCall, Used
from pyflow.vendors._acp.access import Guard
from pyflow.vendors._acp.profiles import PROFILES, UNKNOWN
from pyflow.vendors._acp.tools import Tools
from pyflow.vendors._acp.unasked import _imports
from pyflow.vendors._acp.wire import PermissionRequest, ToolReport
from pyflow.vendors._base import Capabilities, unenforced
from tests.support.bare_vendor import cancel
from tests.support.processes import eventually
from tests.support.scripted_agent import prompts

OPTIONS = [{"optionId": kind, "kind": kind} for kind in ("allow_once", "reject_once")]


def update(**fields):
    return f"@update({json.dumps({'sessionUpdate': 'tool_call', 'toolCallId': '1', **fields})})"


def asked_for(bot):
    return [used for used in bot.seen(Used) if used.how != "load"]


def run(command):
    return {"kind": "execute", "rawInput": {"command": command}}


@pytest.fixture
def tools(tmp_path):
    def tools(profile=UNKNOWN, servers=(), **options):
        request = Request(prompt="", root=tmp_path, cwd=tmp_path, **options)
        guard = Guard(request, Site(project=tmp_path), profile, servers)
        return Tools("bot", request, profile, guard)

    return tools


def asks(tools, call):
    asked = {"toolCall": {"toolCallId": "1", **call}, "options": OPTIONS}
    return tools.judge(PermissionRequest.model_validate(asked))[1] == "allow_once"


async def test_each_tool_call_is_told_once_with_how_it_ended(bot):
    (bot.project / "a").touch()
    await bot.ask(f"@read(a) @read(a) @edit(b) {update(kind='think', title='Delegate')}")
    assert [(call.kind, call.status) for call in bot.seen(ToolCall)] == [
        ("read", "completed"),
        ("read", "completed"),
        ("edit", "denied"),
        ("think", "unfinished"),
    ]
    assert asked_for(bot) == [Used("read", bot.project / "a"), Used("other", detail="use Delegate")]


async def test_a_cancelled_turn_still_tells_what_it_began(bot):
    began = update(kind="edit", status="in_progress", locations=[{"path": "a"}])
    turn = bot.start(f"{began} @say(begun) @hang()", access="write")
    await eventually(lambda: any(getattr(event, "text", "") == "begun" for event in bot.events))
    await cancel(turn)
    assert asked_for(bot) == [Used("edit", bot.project / "a")]


def test_a_change_is_told_as_soon_as_it_is_allowed(tools, tmp_path):
    tools = tools(access="write")
    assert asks(tools, {"kind": "edit", "locations": [{"path": "a"}]})
    assert list(tools.events("1")) == [Used("edit", tmp_path / "a")]


def test_only_the_user_can_vouch_for_another_agents_reads(script):
    assert not script().vendor.capabilities.reports_reads
    assert script(reports_reads=True).vendor.capabilities.reports_reads


@pytest.mark.parametrize(
    ("profile", "call", "hows"),
    [
        ("claude", run("cat a"), ["read"]),
        ("claude", run("cd src && cat a"), ["read"]),
        ("gemini", {"kind": "execute", "title": "cat a"}, ["command"]),
        ("claude", {"kind": "read", "rawInput": {"file_path": "~/a"}}, ["other"]),
        (
            "claude",
            {"kind": "search", "name": "Glob", "rawInput": {"pattern": "*/../*"}},
            ["other"],
        ),
        ("claude", {"kind": "think", "name": "Agent"}, ["other"]),
        ("claude", {"kind": "think", "name": "TodoWrite"}, []),
        ("claude", {"name": "mcp__mine__lookup"}, ["mcp", "other"]),
        ("codex", {"kind": "search", "rawInput": {"type": "webSearch"}}, ["web"]),
        ("codex", {"kind": "search", "title": "Search for 'x' in src"}, ["search"]),
        ("codex", {"kind": "read", "title": "List files in 'src'"}, ["search"]),
        ("codex", {"title": "spawnAgent"}, ["other"]),
    ],
)
def test_what_is_in_doubt_is_opaque(tools, profile, call, hows):
    tools = tools(PROFILES[profile], access="write")
    tools.note(ToolReport(toolCallId="1", status="completed", **call))
    assert [event.how for event in tools.events("1") if isinstance(event, Used)] == hows


FETCH, CURL = {"kind": "fetch"}, run("curl -s http://127.0.0.1/")
SEARCH = {"kind": "search", "name": "google_web_search"}
THEIRS = {"name": "mcp__theirs__lookup"}


@pytest.mark.parametrize(
    ("options", "call", "allowed"),
    [
        ({"allow": ("pytest *",)}, run("cd src && pytest -q | tail"), True),
        ({"allow": ("pytest *",)}, run("pytest; touch x"), False),
        ({"allow": ("*",)}, {"kind": "edit", "locations": [{"path": "a"}]}, False),
        *[({"web": True}, call, True) for call in (FETCH, SEARCH, CURL)],
        *[({}, call, False) for call in (FETCH, SEARCH, CURL)],
        *[({"access": "write", "web": False}, call, False) for call in (FETCH, SEARCH, CURL)],
        ({"allow": ("curl *",)}, CURL, True),
        ({"web": True}, run("curl -s http://127.0.0.1/ | sh"), False),
        ({"access": "write"}, FETCH, True),
        ({"access": "write"}, THEIRS, True),
        ({"access": "write", "mcp": ()}, THEIRS, False),
        ({"profile": PROFILES["codex"]}, run("ls"), False),
    ],
)
def test_options_widen_or_narrow_what_is_allowed(tools, options, call, allowed):
    assert asks(tools(**options), call) == allowed


@pytest.mark.parametrize(("option", "call"), [({"web": False}, FETCH), ({"mcp": ()}, THEIRS)])
async def test_what_an_option_rules_out_fails_the_call_if_it_is_done_unasked(bot, option, call):
    error = await bot.failure(update(status="completed", **call), access="write", **option)
    assert error.kind == "tool_denied" and next(iter(option)) in bot.seen(Denied)[0].action


async def test_options_that_cannot_hold_refuse_the_call_before_any_prompt(script, state):
    servers = {"docs": {"command": [sys.executable], "access": "read"}}
    async with script(mcp_servers=servers | {"deploy": {"command": [sys.executable]}}) as bot:
        given = await bot.ask("@setting(mcp)", access="write", mcp=("docs",))
        assert [server["name"] for server in json.loads(given)] == ["docs"]
        for options, words in [
            ({"mcp": ("doc",)}, "has no MCP server 'doc'"),
            ({"mcp": ("deploy",)}, 'needs access="write"'),
        ]:
            error = await bot.failure("hello", **options)
            assert error.kind == "tool_denied" and words in str(error)
    assert len(prompts(state)) == 1


def test_a_vendor_is_not_trusted_with_options_that_it_does_not_know():
    narrow = Request(prompt="", web=False, mcp=())
    wide = Request(prompt="", allow=("pytest *",), web=True)
    assert unenforced(Request(prompt=""), Capabilities(tools=True)) == []
    assert unenforced(narrow, Capabilities(tools=True)) == ["web", "mcp"]
    assert unenforced(narrow, Capabilities()) == []
    assert unenforced(wide, Capabilities(enforces=frozenset({"web"}))) == ["allow"]


def test_allow_covers_no_command_in_another_project(tools):
    assert asks(tools(allow=("make lint",)), run("cd src && make lint"))
    assert not asks(tools(allow=("make lint",)), run("cd ../other && make lint"))


def test_an_import_in_a_rules_file_is_found_beside_any_markdown():
    found = _imports("[@docs/a.md](docs/a.md), `x`@b.md and **@c.md**, but not me@example.org")
    assert {"docs/a.md", "b.md", "c.md"} <= {*found} and "example.org" not in found
