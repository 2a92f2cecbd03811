"""Structured answers, retries and timeouts: what the engine does around a vendor's turns."""

import anyio
import pytest

from pyflow import Limits
from pyflow._base import clock
from pyflow.vendors import Activity, Denied, SessionOpened, Spend, Text
from tests.support.vendors import Scripted, fail

CATCH = """
    from pydantic import BaseModel, field_validator
    class Finding(BaseModel):
        line: int
        @field_validator("line")
        @classmethod
        def positive(cls, line):
            assert line > 0, "lines count from 1"
            return line
    async def main():
        try:
            return await agent("go", OPTIONS)
        except AgentError as error:
            return [error.kind, error.raw]
"""


def calling(options):
    return CATCH.replace("OPTIONS", options)


def in_turn(*replies):
    def reply(request, emit):
        emit(SessionOpened(request.session or f"session {request.turn}"))
        answer = replies[min(request.turn, len(replies) - 1)]
        return answer() if callable(answer) else answer

    return reply


async def test_json_is_found_in_prose_and_repaired_in_the_same_conversation(project):
    replies = in_turn('Here:\n```json\n{"line": 0}\n```', 'Sorry: {"line": 4}. Done.')
    vendor = Scripted(replies, structured=False, cost=0.5)
    report = await project.run(calling("schema=Finding"), vendor)
    first, repair = vendor.requests
    assert (report.result, report.cost_usd, report.calls.total) == ({"line": 4}, 1.0, 1)
    assert '"line"' in first.prompt
    assert "lines count from 1" in repair.prompt
    assert (repair.session, repair.history[0].prompt) == ("session 0", first.prompt)
    assert vendor.released == ["session 0"]


async def test_repair_is_bounded_and_keeps_every_raw_answer(project):
    vendor = Scripted(in_turn("38 minutes of work", "no"))
    report = await project.run(calling("schema=Finding"), vendor)
    assert (report.result, len(vendor.requests)) == (["schema", "38 minutes of work\n\nno"], 3)


@pytest.mark.parametrize(
    ("schema", "doubtful", "complaint"),
    [
        ("Finding", 'Like ```json\n{"line": 1}\n``` So: {"line": 4}', "several JSON values"),
        ("{'properties': {'line': {}}}", '{"error": "no file"}', "none of the fields ['line']"),
        ("{'properties': {'line': {'type': 'integer'}}}", '{"line": "many"}', "'integer'"),
    ],
)
async def test_a_doubtful_reply_is_repaired_with_the_reason(project, schema, doubtful, complaint):
    vendor = Scripted(in_turn(doubtful, '{"line": 4}'))
    assert (await project.run(calling(f"schema={schema}"), vendor)).result == {"line": 4}
    assert complaint in vendor.prompts[1]


async def test_a_json_schema_dict_is_enforced(project):
    vendor = Scripted(in_turn("[1, 2, 3]", "[1]"))
    report = await project.run(calling("schema={'type': 'array', 'maxItems': 2}"), vendor)
    assert (report.result, len(vendor.requests)) == ([1], 2)


@pytest.mark.parametrize(
    ("kind", "access", "turns"),
    [("crashed", "read", 3), ("vendor", "none", 3), ("crashed", "write", 1), ("auth", "read", 1)],
)
async def test_only_a_call_that_cannot_have_written_is_tried_again(project, kind, access, turns):
    vendor = Scripted(in_turn(lambda: fail(kind)))
    report = await project.run(calling(f"access={access!r}"), vendor)
    assert (report.result, len(vendor.requests)) == ([kind, ""], turns)


async def test_a_vendors_own_bug_is_an_agent_error(project):
    report = await project.run(calling("retries=0"), Scripted(lambda request, emit: {}["key"]))
    assert report.result[0] == "vendor"


async def test_an_answer_over_the_limit_is_refused(project):
    report = await project.run(calling("retries=0"), Scripted(lambda r, emit: "x" * (17 << 20)))
    assert "16 MiB" in report.records[0].error["message"]


async def test_a_vendor_with_no_tools_refuses_to_write(project):
    vendor = Scripted(tools=False)
    report = await project.run(calling("access='write'"), vendor)
    assert (report.result, vendor.requests) == (["tool_denied", ""], [])


def talking(every, times):
    async def reply(request, emit):
        for _ in range(times):
            emit(Text("."))
            emit(Activity("thinking"))
            await clock.sleep(every)
        return "done"

    return Scripted(reply)


async def test_a_talking_agent_lives_and_a_silent_one_is_stopped(project, tmp_path):
    flow = calling("idle_timeout=10, timeout=100, retries=0")
    assert (await project.run(flow, talking(9, 10), run_dir=tmp_path / "a")).result == "done"
    assert (await project.run(flow, talking(11, 1), run_dir=tmp_path / "b")).result == [
        "stalled",
        ".",
    ]
    endless = await project.run(flow, talking(9, 20), run_dir=tmp_path / "c")
    assert endless.result == ["timeout", "." * 12]


async def test_timeouts_also_run_in_real_time(project):
    vendor = Scripted(lambda request, emit: anyio.sleep_forever())
    assert (await project.run(calling("timeout=0.05"), vendor)).result[0] == "timeout"


async def test_a_failed_turn_is_charged_and_a_denial_is_recorded_with_its_hint(project):
    def reply(request, emit):
        emit(Spend(input=100, output=1, cost_usd=0.25))
        emit(Denied("edit a.py"))
        fail("auth")

    report = await project.run(calling(""), Scripted(reply))
    assert (report.cost_usd, report.tokens.input) == (0.25, 100)
    [denial] = report.records[0].denials
    assert denial.startswith('edit a.py; give it access="write" to allow that')


async def test_an_unknown_cost_is_counted_as_unknown(project):
    report = await project.run(calling(""), Scripted(cost=None))
    assert (report.unpriced_calls, report.records[0].cost_usd) == (1, None)


@pytest.mark.parametrize(("first", "status"), [("priced", "partial"), ("breaks", "braked")])
async def test_a_turn_that_breaks_off_unpriced_brakes_only_a_vendor_with_no_price_yet(
    project, first, status
):
    def reply(request, emit):
        if request.prompt == "breaks":
            emit(Spend(input=100))
            fail("auth")
        return "done"

    flow = f"""
        async def main():
            for prompt in ({first!r}, "breaks", "priced"):
                await parallel([agent(prompt)], settle=True)
    """
    report = await project.run(flow, Scripted(reply, cost=0.1), limits=Limits(max_cost=5))
    assert (report.status, report.unpriced_calls) == (status, 1)


async def test_a_skill_is_part_of_the_key_and_the_projects_comes_first(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project.root / "home"))
    project.write("home/.agents/skills/tidy/SKILL.md", "---\nname: tidy\n---\nThe user's way.")
    vendor = Scripted()
    await project.run(calling("skill='tidy', system='Be brief.'"), vendor)
    skill = project.write(".claude/skills/tidy/SKILL.md", "")
    skill.write_bytes("---\r\nname: tidy\r\n---\r\nOur way.\r\n".encode("utf-16"))
    await project.run(vendor=vendor)
    await project.run(vendor=vendor)
    systems = [request.system for request in vendor.requests]
    assert systems == ["Be brief.\n\nThe user's way.", "Be brief.\n\nOur way."]
    missing = await project.run(calling("skill='tidi'"))
    assert "did you mean 'tidy'" in missing.error.message
