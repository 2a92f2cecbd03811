"""The Resume and Undo dialogs: what they foresee, and the questions that they put."""

import pytest
from playwright.sync_api import expect

from tests.web.browser.finding import (
    button,
    expect_accessible,
    expect_states,
    link,
    status,
    tab,
)
from tests.web.support import use_scripted_agent

pytestmark = pytest.mark.browser

PLAN_AND_FIX = """
    async def main():
        plan = await agent("@read(spec.txt) @cost(0.25)", label="plan")
        await agent(f"@edit(a.txt) @cost(0.5) {plan}", access="write", label="fix")
"""


@pytest.fixture(autouse=True)
def spec(project):
    use_scripted_agent(project, reports_reads=True)
    project.write("spec.txt", "one\n")


def foreseen(page, title):
    heading = page.get_by_text(title, exact=True)
    return page.locator(".preview details").filter(has=heading).get_by_role("listitem")


def asked(page, words):
    return page.get_by_role("dialog").get_by_role("group", name=words)


def final(page, verb):
    return button(page.get_by_role("dialog"), verb)


def confirm(page, verb):
    final(page, verb).click()
    expect(page.get_by_role("dialog")).to_be_hidden()


def test_undo_and_restore_each_after_a_preview_and_with_no_question(project, visit, ran):
    page = visit(ran(PLAN_AND_FIX))
    tab(page, "Changes")
    expect(page.locator(".file .path")).to_have_text(["a.txt"])
    button(page, "Undo…").click()
    expect(foreseen(page, "Files")).to_have_text(["a.txt would be removed"])
    assert project.read("a.txt")
    confirm(page, "Undo")
    assert not (project.root / "a.txt").exists()
    expect(page.get_by_text("No change to show")).to_be_visible()
    link(page.get_by_role("region", name="Taken back"), "fix").click()
    expect_states(page, plan="done", fix="taken back")

    button(page, "Resume…").click()
    expect(foreseen(page, "Would be restored")).to_have_text(["fix"])
    expect(page.get_by_role("radio")).to_have_count(0)
    confirm(page, "Resume")
    expect_states(page, plan="reused", fix="restored")
    assert project.read("a.txt")


def test_a_question_that_was_answered_is_foreseen_as_answered(project, visit, ran):
    place = ran("async def main(): return await ask('Go?', schema=bool, label='go')")
    project.cli("answer", place.removeprefix("runs/"), "go", "yes")
    page = visit(place)
    button(page, "Resume…").click()
    expect(foreseen(page, "Would run")).to_have_text(["go answered"])


def test_stale_calls_are_kept_as_they_were_shown_and_not_otherwise(project, visit, ran):
    project.write("notes.txt", "one\n")
    ran(PLAN_AND_FIX.replace("@read(spec.txt)", "@read(spec.txt) @read(notes.txt)"))
    project.write("spec.txt", "two\n")
    assert project.cli("resume").json["status"] == "paused"
    page = visit("decisions", viewport={"width": 390, "height": 700})
    link(page, "shown").click()
    button(page, "Decide…").click()
    question = asked(page, "1 call may not be true of the files")
    expect(question.get_by_role("listitem")).to_have_text("plan spec.txt changed")
    expect(question).to_contain_text("Last time it cost $0.25")
    expect(question).to_contain_text("came after may have to run again too: $0.50")
    expect(final(page, "Resume")).to_be_disabled()
    expect_accessible(page)
    question.get_by_label("Keep them").check()
    expect(foreseen(page, "Would run")).to_have_count(0)
    expect(page.get_by_text("it would cost nothing")).to_be_visible()

    project.write("notes.txt", "two\n")
    final(page, "Resume").click()
    expect(page.get_by_text("the files have changed, and so has the question")).to_be_visible()
    expect(question).to_contain_text("notes.txt")
    expect(status(page)).to_have_text("paused")
    confirm(page, "Resume")
    expect(status(page)).to_have_text("ok")
    assert project.cli("show").json["calls"]["live"] == 0


@pytest.mark.parametrize(
    ("answer", "lines"), [("Take them back all the same", "two\n"), ("Leave them in", "one\ntwo\n")]
)
def test_redoing_a_stale_write_asks_before_it_takes_back_a_shell_change(
    project, visit, ran, answer, lines
):
    fix = "@read(spec.txt) @run(cat spec.txt >> a.txt) @cost(0.5)"
    page = visit(ran(f"async def main(): await agent({fix!r}, access='write', label='fix')"))
    project.write("spec.txt", "two\n")
    button(page, "Resume…").click()
    asked(page, "may not be true").get_by_label("Run them again").check()
    second = asked(page, "1 write cannot be taken back unasked")
    expect(second).to_contain_text("the change to a.txt may be someone else's")
    second.get_by_label(answer).check()
    expect(foreseen(page, "Would run")).to_contain_text(["fix"])
    assert project.read("a.txt") == "one\n"
    confirm(page, "Resume")
    expect(page.get_by_text("Attempt 2")).to_be_visible()
    expect(status(page)).to_have_text("ok")
    assert project.read("a.txt") == lines


def test_a_write_that_conflicts_can_only_be_left_in(project, visit, ran):
    source = "async def main(): await write_text('spec.txt', 'ours')"
    page = visit(ran(source))
    project.write("spec.txt", "ours, improved")
    project.flow("async def main(): await write_text('b.txt', 'b')", "flows/shown.py")
    button(page, "Resume…").click()
    question = asked(page, "cannot be taken back unasked")
    expect(question.get_by_role("radio")).to_have_count(1)
    question.get_by_label("Leave them in").check()
    confirm(page, "Resume")
    expect(page.get_by_text("Attempt 2")).to_be_visible()
    expect(status(page)).to_have_text("ok")
    assert (project.read("spec.txt"), project.read("b.txt")) == ("ours, improved", "b")


def test_undo_shows_what_is_unsure_and_takes_back_only_what_is_chosen(project, visit, ran):
    source = """
        async def main():
            await write_text("sure.txt", "sure")
            await agent("@run(for x in '[i]' i j; do echo mine > $x.txt; done)", access="write")
    """
    page = visit(ran(source))

    def left():
        return sorted(path.stem for path in project.root.glob("*.txt") if path.stem != "spec")

    button(page, "Undo…").click()
    question = asked(page, "3 files changed while commands ran")
    expect(question.locator(".line.added")).to_have_text(["mine"] * 3)
    expect(final(page, "Undo")).to_be_disabled()
    expect_accessible(page)
    question.get_by_label("Leave them as they are").check()
    expect(foreseen(page, "Files")).to_have_text(["sure.txt would be removed"])
    confirm(page, "Undo")
    assert left() == ["[i]", "i", "j"]

    button(page, "Undo…").click()
    question.get_by_label("Take them back too").check()
    page.get_by_text("Choose the files").click()
    page.get_by_role("checkbox", name="[i].txt").uncheck()
    expect(foreseen(page, "Files")).to_have_count(2)
    confirm(page, "Undo")
    assert left() == ["[i]"]
    expect(page.locator("h1 .tag")).to_have_text("partly undone")
