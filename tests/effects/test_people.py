"""`ask` and `checkpoint`, with no terminal."""

from pathlib import Path

import anyio
import pytest

from pyflow import UsageError
from pyflow._api import runs
from pyflow._api.people import answers
from pyflow._base.config import user_name
from pyflow._store.inbox import Inbox
from tests.support.processes import eventually
from tests.support.vendors import Scripted

CHAIN = """
    async def main():
        spec = await checkpoint("spec", await agent("SPEC"))
        plan = await checkpoint("the plan", await agent(f"plan {spec}"))
        return plan
"""


def answer(project, question, value=True, **decision):
    answers.answer(project.run_dir, question.id, decision or {"value": value}, via="test")


async def test_questions_with_one_text_get_their_own_answers_in_any_order(project):
    flow = "async def main(): return await parallel(ask('How many?', schema=int) for _ in range(3))"
    first, second, third = (await project.run(flow)).pending
    answer(project, third, 3)
    paused = await project.run()
    assert (paused.status, paused.exit_code(), paused.pending) == ("paused", 4, [first, second])
    answer(project, second, 2)
    answer(project, first, 1)
    report = await project.run()
    assert report.result == (await runs.replay(project.run_dir)).result == [1, 2, 3]
    assert {"by": user_name(), "via": "test"}.items() < report.records[0].value.items()
    assert report.records[0].value["at"] > 0


async def test_a_run_pauses_only_once_nothing_else_can_go_on(project):
    flow = "async def main(): await parallel([ask('Go?'), pipeline(['a'], agent, agent)])"
    report = await project.run(flow, Scripted(latency=lambda request: 9))
    assert (report.status, report.calls.live) == ("paused", 2)


async def test_a_live_run_takes_an_answer_from_its_inbox(project):
    async def reply(request, emit):
        if request.prompt == "busy":
            answer(
                project, await eventually(lambda: answers.report(project.run_dir).pending[0]), "x"
            )
            await heard.wait()
        heard.set()
        return request.prompt

    heard = anyio.Event()
    flow = "async def main(): return await parallel([pipeline(['Go?'], ask, agent), agent('busy')])"
    assert (await project.run(flow, Scripted(reply))).result == [["x"], "busy"]


async def test_an_answer_is_checked_against_the_schema_and_the_flows_validators(project):
    flow = """
        from typing import Annotated
        from pydantic import AfterValidator
        def even(n):
            assert n % 2 == 0, "odd"
            return n
        async def main(): return await ask("n?", schema=Annotated[int, AfterValidator(even)])
    """
    (question,) = (await project.run(flow)).pending
    with pytest.raises(UsageError, match="not valid"):
        answer(project, question, "many")
    answer(project, question, 3)
    assert (await project.run()).pending == [question]
    assert not Inbox(project.run_dir).answered()
    answer(project, question, 4)
    assert (await project.run()).result == 4


async def test_a_default_or_a_function_stands_in_for_a_person(project, tmp_path):
    flow = "async def main(): return await ask('Ship?', schema=bool | None, default=None)"
    assert (await project.run(flow)).status == "ok"
    report = await project.run(
        flow, answers=lambda question: question == "Ship?", run_dir=tmp_path / "b"
    )
    assert report.result is True


async def test_an_agent_inside_a_run_cannot_answer(project, monkeypatch):
    report = await project.run("async def main(): await ask('Go?')")
    monkeypatch.setenv("PYFLOW_PARENT", report.run_id)
    with pytest.raises(UsageError, match="only a person"):
        answer(project, report.pending[0], "yes")


async def test_editing_a_checkpoint_runs_what_follows_it_again(project):
    await project.run(CHAIN)
    assert sorted(path.name for path in project.run_dir.glob("*.md")) == [
        "01-spec.md",
        "02-the-plan.md",
    ]
    (project.run_dir / "01-spec.md").write_bytes("mine\r\n".encode("utf-16"))
    (project.run_dir / "02-the-plan.md").write_text("an edit of the old plan")
    vendor = Scripted()
    assert (await project.run(vendor=vendor)).result == "re: plan mine\n"
    assert vendor.prompts == ["plan mine\n"]
    assert (project.run_dir / "02-the-plan.edited-1.md").read_text() == "an edit of the old plan"
    assert all(record.reused for record in (await project.run()).records)


async def test_step_waits_and_the_persons_text_wins(project):
    (spec,) = (await project.run(CHAIN, step=True)).pending
    Path(spec.path).write_text("adjusted")
    answer(project, spec)
    (plan,) = (await project.run()).pending
    assert Path(plan.path).read_text() == "re: plan adjusted"
    assert (await project.run(step=False)).result == "re: plan adjusted"


async def test_an_approval_is_never_reused_for_changed_work(project):
    answer(project, (await project.run(CHAIN, step=True)).pending[0])
    (plan,) = (await project.run()).pending
    answer(project, plan)
    (again,) = (await project.run(CHAIN.replace("SPEC", "OTHER"))).pending
    assert (Path(again.path).name, Path(again.path).read_text()) == ("01-spec.md", "re: OTHER")
    answer(project, again)
    (new_plan,) = (await project.run()).pending
    assert (new_plan.path, new_plan.id != plan.id) == (plan.path, True)


async def test_a_no_raises_and_is_asked_again_only_if_it_ended_the_run(project):
    answer(project, (await project.run(CHAIN, step=True)).pending[0], rejected="too vague")
    report = await project.run()
    assert (report.error.type, "too vague" in report.error.message) == ("Rejected", True)
    (again,) = (await project.run()).pending
    answer(project, again, rejected="still vague")
    flow = """
        async def main():
            try:
                await checkpoint("spec", await agent("SPEC"))
            except Rejected as error:
                return error.comment
    """
    assert (await project.run(flow)).result == (await project.run()).result == "still vague"
