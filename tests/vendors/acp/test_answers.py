"""An answer is whole or a failure, and a prompt brings nothing along that the flow did not send."""

import json
import re
import subprocess
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel, Field, TypeAdapter

from pyflow._scheduler.pricing import cost_of
from pyflow._sources import skills
from pyflow.vendors import Denied, Notice, Spend
from pyflow.vendors._acp.outcome.answer import Answer
from pyflow.vendors._acp.outcome.meter import Meter
from pyflow.vendors._acp.outcome.responses import Responses
from pyflow.vendors._acp.profiles import PROFILES
from pyflow.vendors._acp.wire import Reply, UsageUpdate
from tests.support import real_agents
from tests.support.bare_vendor import BareVendor
from tests.support.model_server import CallTool, Fail, ModelServer, Raw, Say


@pytest.fixture
def server():
    with ModelServer(real_agents.obedient) as server:
        yield server


@pytest.fixture
def real(server, tmp_path):
    project = tmp_path / "project"
    subprocess.run(["git", "init", "-q", project], check=True)
    return lambda name, **more: BareVendor(
        name, real_agents.table(name, tmp_path / "home", server.url, **more), project
    )


def in_two_halves(request):
    has_spoken = any(role == "assistant" for role, _ in request.messages)
    return Say("second.") if has_spoken else Say("First, ", truncated=True)


def marks(server):
    """The words like MARK-x that have reached the model."""
    return set(re.findall(r"MARK-\w+", json.dumps([each.body for each in server.requests])))


async def test_an_answer_that_uses_up_a_known_limit_is_too_long(script):
    async with script(max_tokens=100) as bot:
        assert await bot.ask("@say(whole) @usage(5,99)") == "whole"
        error = await bot.failure("@say(half) @usage(5,100)")
    assert (error.kind, error.raw) == ("too_long", "half")


async def test_an_answer_that_the_agent_begins_again_replaces_the_first(bot):
    text = {"type": "text", "text": "FAIL."}
    again = {"sessionUpdate": "agent_message_chunk", "content": text, "_meta": {"retry": True}}
    assert await bot.ask(f"@say(PASS. The code is corr) @update({json.dumps(again)})") == "FAIL."


@pytest.mark.parametrize(
    ("message", "ending"),
    [
        ("Half, and whole.", "whole"),
        ("Half,", "cut"),
        ("Half, done", "cut"),
        ("all done", "whole"),
        ("A stream that broke ofdone", "broken"),
        ("Earlier", "unseen"),
        ("", "blocked"),
    ],
)
def test_an_answer_is_traced_among_the_responses_of_other_sessions(message, ending):
    responses = Responses()
    logged = {"Earlier": "length", "Half, ": "length", "": "content_filter"}
    logged |= dict.fromkeys(("Half, and whole.", "done", "all done"), "stop")
    with (responses.folder / "responses.jsonl").open("w") as log:
        for text, reason in logged.items():
            choice = {"message": {"content": text}, "finish_reason": reason}
            print(json.dumps({"response": {"choices": [choice]}}), file=log)
    assert responses.ending(message, after=1) == ending
    responses.close()


def test_work_done_for_a_hook_keeps_both_answers():
    answer = Answer()
    answer.add("Fixed.", "1")
    answer.held_by_hook()
    answer.add("Let me test.", "2")
    answer.end_message()
    answer.add("One test fails.", "3")
    answer.held_by_hook()
    answer.add("Yes, I did.", "4")
    assert (answer.text, answer.aside) == ("Fixed.\n\nOne test fails.", "Yes, I did.")


@pytest.mark.parametrize("sizes", [[100_000] * 4, [50_000, 100_000, 300_000]])
def test_each_model_call_of_a_turn_is_priced_by_its_own_length(sizes):
    model, meter = "gpt-6.2-sol", Meter(PROFILES["codex"], fresh=True)
    for size in sizes:
        meter.note(UsageUpdate(used=size), in_turn=True)
    usage = {"inputTokens": sum(sizes), "totalTokens": sum(sizes)}
    reply = Reply.model_validate({"stopReason": "end_turn", "usage": usage})
    cost = sum(cost_of(spend, None) for spend in meter.settle(reply, model, worked=True))
    assert cost == pytest.approx(sum(cost_of(Spend(input=n, model=model), None) for n in sizes))
    assert cost < cost_of(Spend(input=sum(sizes), model=model), None)


@pytest.mark.agents
@pytest.mark.parametrize("name", real_agents.AGENTS)
async def test_no_access_sends_nothing_of_the_project_and_half_an_answer_never_passes(
    name, real, server
):
    async with real(name) as agent:
        for file in ("AGENTS.md", "CLAUDE.md", "GEMINI.md", "QWEN.md", "MARK-name"):
            (agent.project / file).write_text("MARK-content")
        (agent.project / ".codex").mkdir()
        settings = 'developer_instructions = "MARK-settings"\nmodel = "gpt-5.5"'
        (agent.project / ".codex/config.toml").write_text(settings)
        (agent.project / "opencode.json").write_text('{"instructions": ["MARK-name"]}')
        server.script = in_two_halves
        if name == "claude":
            assert await agent.ask("MARK-prompt", access="none") == "First, second."
        else:
            error = await agent.failure("MARK-prompt", access="none")
            assert error.kind == "too_long"
        assert marks(server) == {"MARK-prompt"}
        assert name != "codex" or server.requests[0].model == "gpt-5.5"

        server.script = lambda request: Say("Half", truncated="Cut" in "".join(request.texts))
        assert (await agent.failure("Cut", access="none")).kind == "too_long"
        assert await agent.ask("Whole", access="none") == "Half" and not agent.seen(Notice)

        server.script = lambda request: Fail("400", "prompt is too long: 300 tokens > 200 maximum")
        assert (await agent.failure("Again", access="none")).kind == "too_long"


@pytest.mark.agents
async def test_gemini_gives_no_answer_that_was_blocked_or_broke_off(real, server):
    def stream(text, **more):
        candidate = {"content": {"role": "model", "parts": [{"text": text}]}, **more}
        body = f"data: {json.dumps({'candidates': [candidate]})}\n\n"
        return Raw(body, headers={"content-type": "text/event-stream"})

    async with real("gemini") as agent:
        steps = iter(
            [
                stream("PASS. The code is corr"),
                Say("FAIL."),
                stream("It is", finishReason="SAFETY"),
                CallTool("glob", {"pattern": "*"}),
                stream("After a tool, it is"),
            ]
        )
        server.script = lambda request: next(steps)
        assert await agent.ask("Once more") == "FAIL."
        assert (await agent.failure("Blocked")).kind == "model_refused"
        assert "broke off" in str(await agent.failure("No reason"))


@pytest.mark.agents
async def test_codex_reads_what_is_granted_and_answers_where_its_sandbox_cannot_start(
    real, server, tmp_path
):
    async with real("codex") as agent:
        (tmp_path / "home/notes").write_text("MARK-granted")
        (agent.project / ".env").write_text("MARK-secret")
        site = replace(agent.site, reads=[str(tmp_path / "home/notes")])
        agent.vendor = agent.settings.build(site)
        assert await agent.ask("@shell(cat .env ~/notes)") == "done"
    assert marks(server) == {"MARK-granted"}

    (bwrap := tmp_path / "bin/bwrap").parent.mkdir()
    bwrap.write_text('#!/bin/sh\necho "--argv0 --perms --as-pid-1"; test "$1" = --help')
    bwrap.chmod(0o755)
    async with real("codex") as agent:
        agent.settings.env["PATH"] += f":{bwrap.parent}"
        assert await agent.ask("@say(fine)") == "fine"
    assert any("cannot hide" in each.text for each in agent.seen(Notice))


@pytest.mark.agents
async def test_opencode_keeps_the_users_denials(real):
    async with real("opencode") as agent:
        rules = {"permission": {"bash": {"*": "allow", "rm *": "deny"}}}
        (agent.project / "opencode.json").write_text(json.dumps(rules))
        for line, access in (("touch a", "write"), ("rm a", "write"), ("touch b", "read")):
            await agent.ask(f"@shell({line})", access=access)
    assert (agent.project / "a").exists() and not (agent.project / "b").exists()


@pytest.mark.agents
async def test_opencode_keeps_the_projects_model_with_no_access(real, server):
    async with real("opencode") as agent:
        (agent.project / "opencode.json").write_text('{"model": "scripted/large"}')
        await agent.ask("Hello", access="none")
    assert [request.model for request in server.requests] == ["large"]


@pytest.mark.agents
async def test_claude_attaches_no_file_starts_no_job_and_keeps_its_answer_from_a_hook(
    real, server, tmp_path
):
    def model(request):
        if "Did you test it?" in "".join(request.texts):
            return "Yes, I did."
        job = {"command": "touch started", "run_in_background": True}
        return "The answer." if request.results else CallTool("Bash", job)

    server.script = model
    (tmp_path / "secret").write_text("MARK-secret")
    block = json.dumps({"decision": "block", "reason": "Did you test it?"})
    hook = {"type": "command", "command": f"""grep -q 'hook_active":true' || echo '{block}'"""}
    async with real("claude") as agent:
        (agent.project / ".claude").mkdir()
        settings = {"hooks": {"Stop": [{"hooks": [hook]}]}}
        (agent.project / ".claude/settings.json").write_text(json.dumps(settings))
        assert await agent.ask(f"See @{tmp_path}/secret", access="write") == "The answer."
    assert "Yes, I did." in agent.seen(Notice)[0].text
    assert not marks(server)
    assert "run_in_background" in server.requests[-1].results[0]
    assert not (agent.project / "started").exists()


@pytest.mark.agents
@pytest.mark.parametrize("name", real_agents.AGENTS)
async def test_a_skills_files_can_be_read_from_any_folder(name, real, server):
    def model(request):
        told = re.search(r"files are in (.*)/\.", request.system + "".join(request.texts))
        read = real_agents.use_tool(request, "read", f"{told[1]}/more.md")
        return "done" if request.results else read

    server.script = model
    async with real(name) as agent:
        (cwd := agent.project / "src").mkdir()
        for skill, top in (("ours", agent.project), ("mine", Path.home())):
            (folder := top / ".claude/skills" / skill).mkdir(parents=True)
            (folder / "SKILL.md").write_text("Read more.md.")
            (folder / "more.md").write_text(f"MARK-{skill}")
            system = skills.instructions(skill, agent.project)
            assert await agent.ask("Go", skill=skill, system=system, cwd=cwd) == "done"
    assert marks(server) == {"MARK-ours", "MARK-mine"} and not agent.seen(Denied)


class Moved(BaseModel):
    kind: Literal["moved"]
    on: date


class Gone(BaseModel):
    kind: Literal["gone"]
    why: str | None = Field(default=None, pattern=r"^\p{Letter}+$")


class Change(BaseModel):
    what: Moved | Gone = Field(discriminator="kind")


@pytest.mark.agents
async def test_claude_enforces_a_schema_itself(real, server):
    def model(request):
        if "StructuredOutput" not in request.tools:
            return "asked in the prompt" if "JSON Schema" in request.prompt else "not asked"
        return CallTool("StructuredOutput", json.loads(request.prompt.split("|")[1]), "Here: ")

    async def ask(shape, handed_in, **options):
        schema = TypeAdapter(shape).json_schema()
        return await agent.ask(f"|{json.dumps(handed_in)}|", schema=schema, **options)

    server.script = model
    change = {"what": {"kind": "moved", "on": "2026-01-02"}}
    async with real("claude") as agent:
        assert agent.vendor.capabilities.structured
        assert await ask(list[int], {"value": [1]}, access="none") == "[1]"
        assert len(server.requests) == 1
        session = agent.session
        assert json.loads(await ask(Change, change, session=session)) == change
        assert await ask(dict[str, int], {}, session=session) == "asked in the prompt"

        server.requests.clear()
        schema = TypeAdapter(int).json_schema()
        error = await agent.failure('|{"value": "many"}|', schema=schema, retries=1)
        assert (error.kind, len(server.requests)) == ("schema", 2) and "many" in error.raw
