"""Answering questions and checkpoints."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.flows import documents
from tests.support.project import finished
from tests.web.browser.finding import (
    button,
    expect_accessible,
    link,
    question,
    result,
    resume,
    status,
)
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


def test_a_checkpoint_that_changed_is_not_approved_and_what_was_typed_is_kept(run, visit):
    report = run(source=PLAN, step=True)
    page = visit(f"runs/{report.run_id}")
    editor, earlier = page.get_by_label("The text of"), page.get_by_label("Your earlier edit")
    expect(editor).to_have_value("Step one")
    editor.fill("Step one, with care")
    page.get_by_label("Why not").fill("Too vague")
    Path(report.pending[0].path).write_text("Step nine")
    button(page, "Approve with edits").click()
    expect(page.get_by_text("has changed since you read it")).to_be_visible()
    expect(editor).to_have_value("Step one, with care")
    button(page, "Load the new text").click()
    for _ in range(2):
        expect(editor).to_have_value("Step nine")
        expect(earlier.locator("pre")).to_have_text("Step one, with care")
        expect(page.get_by_label("Why not")).to_have_value("Too vague")
        page.reload()
    button(earlier, "Use my edit instead").click()
    expect(editor).to_have_value("Step one, with care")
    expect(earlier).to_be_hidden()

    button(page, "Suggest a change").click()
    page.get_by_label("Suggestion").fill("Plan less")
    page.keyboard.press("Escape")
    button(page, "Suggest a change").click()
    expect(page.get_by_label("Suggestion")).to_have_value("Plan less")
    button(page, "Send").click()
    expect(page.get_by_role("heading", name="Suggestion sent")).to_be_visible()
    page.keyboard.press("Escape")
    button(page, "Suggest a change").click()
    expect(page.get_by_label("Suggestion")).to_have_value("")


def test_each_document_of_feature_is_shown_whole_and_can_be_edited(project, visit):
    documents.script(project)
    report = project.cli("run", "feature", "--arg", "request=Export the table.", "--step").json
    page = visit(f"runs/{report['run_id']}", viewport={"width": 390, "height": 700})
    for name, text in documents.WRITTEN.items():
        editor = page.get_by_label(f"-{name}.md")
        expect(editor).to_have_value(text)
        assert editor.evaluate("each => each.scrollHeight <= each.clientHeight")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
        editor.fill(text + documents.ADDED)
        page.mouse.move(0, 0)
        button(question(page, name), "Approve with edits").click()
    expect(result(page)).to_contain_text(documents.WRITTEN["change-summary"] + documents.ADDED)
    (*_, build) = (each for each in project.cli("show").json["records"] if each["prompt"])
    assert documents.WRITTEN["plan"] + documents.ADDED in build["prompt"]


def test_a_long_question_is_shown_to_its_end(visit, ran):
    page = visit(ran("async def main(): await ask('Fine. ' * 10_000 + 'Delete all?', schema=bool)"))
    expect(page.locator(".question h3")).to_contain_text("Delete all?")


def test_a_form_can_send_whatever_its_schema_allows(visit, ran):
    source = """
        from typing import Annotated, Literal
        from pydantic import BaseModel, Field

        class Cat(BaseModel):
            kind: Literal["cat"] = "cat"
            lives: int

        class Dog(BaseModel):
            kind: Literal["dog"] = "dog"
            weight: float

        class Visit(BaseModel):
            reason: str
            pet: Annotated[Cat | Dog, Field(discriminator="kind")]
            friend: Cat | None = None
            prefix: str = "Dr"
            room: str | None = "A"
            floor: int | None = 2
            tags: list[str] = ["new"]
            untouched: str = "as it was"
            fees: list[float]

        async def main():
            return await ask("Visit?", schema=Visit)
    """
    page = visit(ran(source))
    form = question(page, "Visit?")
    form.get_by_label("Kind of Pet").select_option(label="Dog")
    form.get_by_label("Weight").fill(".25")
    button(form, "Fill in").click()
    form.get_by_label("Lives").fill("9")
    button(form, "Leave out").click()
    for name, default in {"Prefix": "Dr", "Floor": "2"}.items():
        expect(form.get_by_label(name)).to_have_value(default)
        form.get_by_label(name).clear()
    form.get_by_role("checkbox", name="None").check()
    button(form, "Remove Tags 1").click()
    for number, fee in enumerate(("-.5", "+3.", "007", "0", "1e2"), 1):
        button(form.get_by_role("group", name="Fees"), "Add an item").click()
        form.get_by_role("textbox", name=f"Fees {number}").fill(fee)
    expect_accessible(page)
    button(form, "Answer").click()
    expect(form.get_by_role("alert")).to_have_text("nothing is written in: Reason")
    expect(status(page)).to_have_text("paused")
    button(form, "Send it blank").click()
    result(page)
    button(page, "JSON").click()
    assert json.loads(page.locator(".part-result pre").inner_text()) == {
        "reason": "",
        "pet": {"kind": "dog", "weight": 0.25},
        "friend": None,
        "prefix": "",
        "room": None,
        "floor": None,
        "tags": [],
        "untouched": "as it was",
        "fees": [-0.5, 3, 7, 0, 100],
    }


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
