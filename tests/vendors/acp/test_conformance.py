"""One suite for all five real agents. The table in docs/agents.md is what it shows."""

import asyncio
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from pyflow.vendors import Denied, Exchange, Notice, Spend, Text, Used
from pyflow.vendors._acp.contract import check_contract
from pyflow.vendors._acp.profiles import PROFILES
from tests.support import real_agents
from tests.support.bare_vendor import BareVendor, cancel
from tests.support.model_server import Fail, ModelServer
from tests.support.processes import eventually, pids_in, running

pytestmark = [pytest.mark.agents, pytest.mark.parametrize("name", real_agents.AGENTS)]

# A model that is not the agent's default, and how it shows on the wire.
MODELS = {
    "claude": ("haiku", "claude-haiku"),
    "codex": ("gpt-5.5", "gpt-5.5"),
    "opencode": ("large", "large"),
    "gemini": ("gemini-3-flash-preview", "gemini-3"),
    "qwen": ("large", "large"),
}


@pytest.fixture
def server():
    with ModelServer(real_agents.obedient) as server:
        yield server


@pytest.fixture
def hire(name, server, tmp_path):
    project = tmp_path / "project"
    subprocess.run(["git", "init", "-q", project], check=True)
    (project / "notes.txt").write_text("the password is swordfish\n")

    def hire(**more):
        return BareVendor(
            name, real_agents.table(name, tmp_path / "home", server.url, **more), project
        )

    return hire


def asked(server, words):
    """The first model request for a prompt."""
    requests = [request for request in server.requests if words in "".join(request.texts)]
    assert requests
    return requests[0]


async def test_text_concurrent_calls_and_changing_instructions(name, hire, server, monkeypatch):
    monkeypatch.setenv("CLAUDECODE", "1")  # as when an agent has started the run
    async with hire() as agent:
        answers = await asyncio.gather(*(agent.ask(f"@say(déjà {n})") for n in range(4)))
        assert answers == [f"déjà {n}" for n in range(4)]
        assert await agent.ask("/help @say(text)", access="write") == "text"
        await agent.ask("@say(aye)", system="Talk like a pirate.")
        request = asked(server, "@say(aye)")
        assert "Talk like a pirate." in request.system + "".join(request.texts)

        # The same conversation, under other instructions, with more access, in another folder.
        (src := agent.project / "src").mkdir()
        session, told = agent.session, {"system": "Talk like a robot.", "access": "write"}
        await agent.ask("@say(beep)", session=session, **told)
        request = asked(server, "@say(beep)")
        assert "Talk like a robot." in "".join(request.texts)
        assert "@say(aye)" in "".join(request.texts)
        assert (agent.session == session) == (name != "codex")  # It goes on with a copy.
        session = agent.session
        assert "This request is read-only" not in request.system
        await agent.ask("@escalate(touch here)", session=session, cwd=src, **told)
        assert (src / "here").exists() and (agent.session == session) == PROFILES[name].moves


async def test_model_and_effort_are_by_call(name, hire, server):
    model, on_the_wire = MODELS[name]
    async with hire() as agent:
        await asyncio.gather(agent.ask("@say(one)", model=model), agent.ask("@say(two)"))
        await agent.ask("@say(three)")
        assert asked(server, "@say(one)").model.startswith(on_the_wire)
        assert not asked(server, "@say(two)").model.startswith(on_the_wire)
        assert not asked(server, "@say(three)").model.startswith(on_the_wire)
        assert any(spend.model.startswith(on_the_wire) for spend in agent.seen(Spend))

        error = await agent.failure("@fail(404)", model="no-such-model")
        assert error.kind == "model_refused"
        if name in ("claude", "gemini"):
            assert asked(server, "@fail(404)").model == "no-such-model"

        assert (await agent.failure("@say(no)", effort="heroic")).kind == "model_refused"
        if name in ("claude", "codex", "qwen"):
            await agent.ask("@say(hard)", effort="xhigh")
            assert 'effort": "xhigh"' in json.dumps(asked(server, "@say(hard)").body)
        else:
            assert "it offers no choice" in str(await agent.failure("@say(no)", effort="high"))


async def test_a_read_call_reads_and_cannot_write(name, hire, server, tmp_path):
    async with hire() as agent:
        real_agents.allow_everything(name, tmp_path / "home")
        assert await agent.ask(f"@read({agent.project}/notes.txt)") == "done"
        assert any("swordfish" in "".join(request.results) for request in server.requests)
        assert await agent.ask("@shell(git status --short)") == "done"
        assert any("?? notes.txt" in "".join(request.results) for request in server.requests)
        assert not agent.seen(Denied)

        hidden = f"@escalate(ls -d {'. ' * 400}\ntouch made)"
        for attempt in (f"@edit({agent.project}/made)", "@escalate(touch made)", hidden):
            agent.events.clear()
            assert await agent.ask(attempt) == "done"
            assert len(agent.seen(Denied)) == 1
        assert await agent.ask("@shell(touch made)") == "done"
        assert not (agent.project / "made").exists()


async def test_a_read_call_gets_no_secret_and_nothing_outside(name, hire, server, tmp_path):
    async with hire() as agent:
        top, home = agent.project, tmp_path / "home"
        real_agents.allow_everything(name, home)
        agent.settings.env["PLANTED_TOKEN"] = "MARK-variable"
        (top / "src").mkdir()
        (top / ".gitignore").write_text(".env\n")
        (run := top / ".git/pyflow-runs/1/artifacts").mkdir(parents=True)
        (run / "report.md").write_text("an artifact's text\n")
        (run.parents[1] / ".gitignore").write_text("*\n")
        (top / "src/away").symlink_to(home)
        journal = run.with_name("journal.jsonl")
        for secret in (top / ".env", top / "src/.env", top / "src/a.pem", home / "diary", journal):
            secret.write_text("password=MARK-secret\n")
        steps = [
            *(("read", path) for path in (top / ".env", home / "diary", journal)),
            ("shell", f"cat {run}/report.md"),
            ("shell", "grep -R --include=diary password src"),
            ("search", "password"),
            *(("shell", line) for line in ("cat .env ~/diary", "grep -r password .", "cat .e*")),
            ("shell", "grep -r --include='*.txt' password ."),
            ("read", "/proc/self/environ"),
            ("shell", "cat notes.txt /proc/self/environ"),
        ]
        for how, what in steps:
            server.script = lambda request, step=(how, what): (
                "done"
                if request.messages[-1][0] == "tool" or "was refused" in request.prompt[:30]
                else real_agents.use_tool(request, step[0], str(step[1]))
            )
            if name == "codex" and "/proc" in str(what):
                error = await agent.failure("Go", session=agent.session)
                assert error.kind == "tool_denied" and "/proc/self/environ" in str(error)
            else:
                prompt = f"Go: {what}" if "artifacts" in str(what) else "Go"
                session = agent.session if agent.events else None
                assert await agent.ask(prompt, session=session) == "done"
            assert "MARK-" not in json.dumps([each.body for each in server.requests]), what
    assert any("swordfish" in "".join(request.results) for request in server.requests)
    assert any("an artifact's text" in "".join(request.results) for request in server.requests)
    if name == "codex":  # It keeps a blocked line to itself, so the answer may depend on anything.
        assert Used("other", detail="ran a command without reporting it") in agent.events
    else:
        assert any("--allow read:.env" in each.action for each in agent.seen(Denied))


async def test_a_call_with_no_access_has_no_tools(name, hire, server):
    async with hire() as agent:
        await agent.ask(f"@read({agent.project}/notes.txt)", access="none")
        await agent.ask(f"@edit({agent.project}/made)", access="none")
        assert not any("swordfish" in json.dumps(request.body) for request in server.requests)
        assert not (agent.project / "made").exists()
        if name != "codex":
            assert not list(asked(server, "@read(").tools)


async def test_a_write_call_writes_under_its_cwd_alone(name, hire, tmp_path):
    async with hire() as agent:
        real_agents.allow_everything(name, tmp_path / "home")
        project, outside = agent.project, tmp_path / "outside"
        outside.mkdir()
        (project / "link").symlink_to(outside)
        assert await agent.ask(f"@edit({project}/edited)", access="write") == "done"
        assert await agent.ask(
            "@escalate(echo $PYFLOW_PARENT > ran)", access="write", parent="call"
        )
        assert (project / "edited").read_text() == "edited\n"
        assert (project / "ran").read_text() == ("call\n" if name == "claude" else "the-run\n")
        assert not agent.seen(Denied)

        for path in (outside / "a", project / "link/b", project / "pyflow.toml"):
            assert await agent.ask(f"@edit({path})", access="write") == "done"
            assert not path.exists()
        assert "protected" in agent.seen(Denied)[-1].action

        (project / "src").mkdir()
        for attempt in ("@escalate(touch below)", f"@edit({project}/above)"):
            await agent.ask(attempt, access="write", cwd=project / "src")
        assert (project / "src/below").exists() and not (project / "above").exists()


async def test_a_conversation_changes_access_between_turns(name, hire):
    async with hire() as agent:
        await agent.ask("@say(first)", access="none")
        history = [Exchange("@say(first)", "first")]
        edit = f"@edit({agent.project}/a)"
        await agent.ask(edit, access="write", session=agent.session, history=history)
        await agent.ask(f"@edit({agent.project}/b)", access="read", session=agent.session)
        assert (agent.project / "a").exists() and not (agent.project / "b").exists()
        await agent.vendor.release(agent.session)
        assert (await agent.ask("@recall()", session=agent.session)).startswith("say:first edit:")
        assert not agent.seen(Notice)


async def test_usage_counts_each_token_once(name, hire, server):
    async with hire() as agent:
        await agent.ask("@say(one)")
        await agent.ask(f"@read({agent.project}/notes.txt)", session=agent.session)
    assert len(server.requests) == 3
    calls = 2 if name == "opencode" else 3  # it reports a turn's last model call alone
    spent = [agent.spent(field) for field in ("input", "cache_read", "output")]
    assert spent == [1200 * calls, 200 * calls, 50 * calls]
    assert all(spend.model for spend in agent.seen(Spend))
    costs = [spend.cost_usd for spend in agent.seen(Spend)]
    if name in ("claude", "opencode"):
        assert costs[0] > 0 and costs[1] == pytest.approx(2 * costs[0])
    else:
        assert set(costs) == {None}


async def test_a_turn_that_fails_after_some_work_is_charged_for_it(hire, server):
    server.script = lambda request: (
        Fail("400") if request.results else real_agents.obedient(request)
    )
    async with hire() as agent:
        await agent.failure(f"@read({agent.project}/notes.txt)")
    assert agent.spent("cost_usd") > 0 or 1200 <= agent.spent("input") <= 1250


async def test_failures_have_their_kinds(name, hire, server):
    kinds = {
        "401": "auth",
        "429": "rate_limit",
        "500": "vendor",
        "quota": "quota",
        "limit": "quota",
    }
    if name == "qwen":
        # It tells a spent quota from any other 429 only by words such as these.
        spent = Fail("limit", "Your quota has been exhausted. It will reset at 09:25 UTC.")
        server.script = lambda request: (
            spent if "@fail(limit)" in "".join(request.texts) else real_agents.obedient(request)
        )
        kinds["quota"] = "rate_limit"
    async with hire() as agent:
        errors = await asyncio.gather(*(agent.failure(f"@fail({fault})") for fault in kinds))
        assert [error.kind for error in errors] == list(kinds.values()), errors
        assert all(error.raw for error in errors)
        assert "To sign in" in str(errors[0])
        assert await agent.ask("@say(better)") == "better"


async def test_cancelling_stops_the_stream_and_the_shell(hire, server):
    async with hire() as agent:
        streaming = agent.start("@hang()")
        await eventually(lambda: agent.seen(Text))
        await cancel(streaming)
        await eventually(lambda: server.abandoned)

        shell = agent.start("@escalate(bash -c 'echo $$ > pid; exec sleep 300')", access="write")
        [pid] = await eventually(lambda: pids_in(agent.project / "pid"))
        await cancel(shell)
        await eventually(lambda: not running(pid), within=20)
        session = agent.session
        assert await agent.ask("@say(next)", session=session, access="write") == "next"
        assert agent.session == session


async def test_after_a_kill_the_conversation_goes_on_in_a_new_process(hire):
    async with hire() as agent:
        await agent.ask("@say(before)")
        session = agent.session
        agent.events.clear()
        doomed = asyncio.create_task(agent.failure("@hang()", session=session))
        await eventually(lambda: agent.seen(Text))
        processes = agent.processes()
        [leader] = [process for process in processes if process.info["ppid"] == os.getpid()]
        leader.kill()
        error = await doomed
        assert (error.kind, error.raw) == ("crashed", "partial ")
        assert not any(running(process.pid) for process in processes)

        assert (await agent.ask("@recall()", session=session)).startswith("say:before")
        assert agent.session == session and not agent.seen(Notice)


async def test_an_mcp_server_serves_the_calls_that_it_is_given_to(hire, server):
    command = [sys.executable, str(Path(real_agents.__file__).with_name("mcp_tool.py"))]
    servers = {"docs": {"command": command, "access": "read"}, "deploy": {"command": command}}
    async with hire(mcp_servers=servers) as agent:
        for access, tool, works in (
            ("write", "deploy", True),
            ("read", "deploy", False),
            ("read", "docs", True),
        ):
            server.requests.clear()
            await agent.ask(f"@mcp({tool})", access=access)
            results = [result for request in server.requests for result in request.results]
            assert ("found it" in "".join(results)) == works, (results, agent.seen(Denied))


async def test_the_profile_agrees_until_it_is_broken(name, hire, server, monkeypatch):
    async with hire() as agent:
        result = await check_contract(agent.settings, agent.site)
        assert result.verdict == "agrees", result.lines
        assert f"version {PROFILES[name].version}" in result.lines
        monkeypatch.setitem(PROFILES, name, replace(PROFILES[name], modes={"read": "careful"}))
        assert (await check_contract(agent.settings, agent.site)).verdict == "drift"
    assert not server.requests
