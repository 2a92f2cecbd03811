"""Answering questions and checkpoints."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.project import finished
from tests.web.browser.finding import button, link, question, result, resume, status
from tests.web.support import EVEN

pytestmark = pytest.mark.browser

PLAN = """
    async def main():
        plan = await checkpoint("plan", "Step one")
        return await agent(f"@say(did {plan})", label="build")
"""


def test_an_edit_under_decisions_resumes_a_paused_run(visit, start):
    report = finished(start(PLAN, "--step")).json
    page = visit("decisions")
    page.get_by_label("The text of 01-plan.md").fill("Stép two")
    link(page, report["run_id"]).click()
    expect(status(page)).to_have_text("paused")
    page.go_back()
    button(page, "Approve with edits").click()
    settled = page.get_by_role("region", name="Settled")
    expect(settled).to_contain_text("edited")
    link(settled, "shown").click()
    expect(result(page)).to_have_text("did Stép two")
    assert Path(report["pending"][0]["path"]).read_text() == "Stép two"


def test_questions_get_the_controls_that_fit_them_and_a_model_gets_a_form(visit, ran):
    source = """
        from typing import Literal
        from pydantic import BaseModel, Field

        class Owner(BaseModel):
            name: str

        class Release(BaseModel):
            build_number: int = Field(description="As CI counts it")
            channel: Literal["beta", "stable"]
            signed: bool = True
            note: str | None = None
            owners: list[Owner]
            extra: dict[str, int] = {}

        async def main():
            return await parallel([
                ask("Go?", schema=bool), ask("Size?", schema=Literal["S", "L"]),
                ask("Release?", schema=Release),
            ])
    """
    page = visit(ran(source))
    form = question(page, "Release?")
    expect(form.get_by_text("As CI counts it")).to_be_visible()
    form.get_by_label("Build Number").fill("many")
    form.get_by_label("Channel").select_option(label="stable")
    for _ in range(2):
        button(form, "Add an item").click()
    form.get_by_label("Name").nth(1).fill("Ada")
    button(form, "Remove Owners 1").click()
    form.get_by_label("Extra").fill('{"a": 1}')
    button(form, "Answer").click()
    expect(form.get_by_role("alert")).to_contain_text("build_number")

    form.get_by_label("Build Number").fill("12345678901234567890")
    for card, answer in {"Release?": "Answer", "Go?": "No", "Size?": "L"}.items():
        button(question(page, card), answer).click()
        expect(button(question(page, card), answer).and_(page.locator(":enabled"))).to_be_hidden()
    result(page)
    button(page, "JSON").click()
    expect(page.locator(".part-result pre")).to_have_text(
        '[ false, "L", { "build_number": 12345678901234567890, "channel": "stable", '
        '"signed": true, "note": null, "owners": [ { "name": "Ada" } ], "extra": { "a": 1 } } ]'
    )


def test_an_answer_that_the_flow_refuses_stays_open_with_its_error(visit, ran):
    ran(EVEN)
    page = visit("decisions")
    card = question(page, "How many?")
    card.get_by_label("Your answer").fill("3")
    button(card, "Answer").click()
    for _ in range(2):
        expect(card.get_by_role("alert")).to_contain_text("it must be even")
        expect(card.get_by_label("Your answer")).to_have_value("3")
        expect(page.locator(".entry .pill")).to_have_text(["not accepted"])
        page.reload()
    card.get_by_label("Your answer").fill("4")
    page.keyboard.press("Enter")
    expect(page.locator(".entry .pill")).to_have_text(["answered", "not accepted"])


def test_an_answer_whose_resume_cannot_start_says_why(project, visit, ran):
    ran(PLAN, "--step")
    page = visit("decisions")
    project.write("flows/shown.py", "import socket\nasync def main(): pass\n")
    button(page, "Approve").click()
    notice = page.locator(".question .notice")
    expect(notice).to_contain_text("Your answer is kept, but the run could not be resumed")
    expect(page.get_by_role("region", name="Settled")).to_be_visible()
    expect(notice).to_contain_text("socket")


def test_a_checkpoint_that_changed_while_it_was_read_is_not_approved(run, visit):
    report = run(source=PLAN, step=True)
    page = visit(f"runs/{report.run_id}")
    editor = page.get_by_label("The text of")
    expect(editor).to_have_value("Step one")
    Path(report.pending[0].path).write_text("Step nine")
    button(page, "Approve").click()
    expect(page.get_by_text("has changed since you read it")).to_be_visible()
    expect(editor).to_have_value("Step one")
    button(page, "Discard this and load the new text").click()
    expect(editor).to_have_value("Step nine")


def test_a_diff_at_a_checkpoint_is_shown_as_one_and_cannot_be_edited(project, visit, ran):
    project.write("src/Cart.py", "total = 1\n")
    project.commit()
    source = """
        async def main():
            async with worktree("fix") as tree:
                await write_text("src/Cart.py", "total = 2\\n")
                await checkpoint("change", "Merge this?\\n\\n" + await tree.diff())
                await tree.merge()
    """
    page = visit(ran(source, "--step"))
    card = question(page, "change")
    expect(card.locator(".line:is(.removed, .added)")).to_have_text(["total = 1", "total = 2"])
    expect(card.locator("mark")).to_have_text(["1", "2"])
    expect(card.locator("pre")).to_have_text("Merge this?")
    expect(card.locator("textarea")).to_have_count(0)
    assert card.locator(".path").inner_text() == "src/Cart.py"
    button(card, "Approve").click()
    expect(status(page)).to_have_text("ok")
    assert project.read("src/Cart.py") == "total = 2\n"


def test_every_question_can_be_reached_also_of_a_run_that_was_stopped(project, watch):
    source = """
        async def main():
            asked = [ask(f"Keep {n}?", schema=bool) for n in range(30)]
            return await parallel([*asked, agent("@await(end)")])
    """
    page, process = watch(source)
    expect(page.locator(".question")).to_have_count(25)
    button(page, "Stop").click()
    finished(process)
    link(page, "Decisions").click()
    button(page, "Show more").click()
    expect(page.locator(".question")).to_have_count(30)
    button(question(page, "Keep 29?"), "Yes").click()
    expect(question(page, "Keep 29?")).to_contain_text("takes it up when it is resumed")

    project.write("end", "")
    link(question(page, "Keep 29?"), "shown").click()
    resume(page)
    expect(status(page)).to_have_text("paused")
    expect(page.locator(".top .badge")).to_have_text("29")
