"""What a run did and made: transcripts, its change, its artifacts, and taking the change back."""

import pytest
from playwright.sync_api import expect

from pyflow.vendors import Spend, ToolCall, Used
from tests.support.vendors import Scripted
from tests.web.browser.finding import (
    HTML,
    button,
    expect_accessible,
    expect_no_markup,
    labels,
    link,
    panel,
    row,
    status,
    tab,
)
from tests.web.support import use_scripted_agent

pytestmark = pytest.mark.browser


def expect_states(page, **states):
    for label, state in states.items():
        expect(row(page, label).get_by_role("img")).to_have_accessible_name(state)


def foreseen(page, title):
    return page.get_by_role("dialog").locator("details", has_text=title).get_by_role("listitem")


def confirm(page, verb):
    button(page.get_by_role("dialog"), verb).click()
    expect(page.get_by_role("dialog")).to_be_hidden()


def test_a_call_shows_its_steps_and_a_run_its_artifacts(project, run, visit):
    project.write("src/é x.py", "x = 1\n")

    def work(request, emit):
        file = request.root / "src/é x.py"
        emit(Used("read", file)), emit(Used("search", file.parent, "x =")), emit(Used("edit", file))
        emit(ToolCall("read", HTML, [str(file)], seconds=1.5, output=HTML))
        emit(ToolCall("execute", "pytest -q", status="failed", output="1 flaky"))
        emit(Spend(input=2000, cache_read=1500, output=10, cost_usd=0.1, model="large"))
        file.write_text("x = 2\n")
        return "done"

    text = f"# Bugs\n\n| a |\n|--:|\n| **b** |\n\n{HTML} ![cat](https://example.invalid/c.png)"
    source = f"""
        async def main():
            await agent("Fix it", access="write", label="fix")
            await artifact("bugs.md", {text!r}), await artifact("raw.html", {HTML!r})
    """
    report = run(source=source, vendor=Scripted(work, cost=None, reports_reads=True))
    page = visit(f"runs/{report.run_id}")
    page.get_by_label("Find a call").fill("flaky")
    expect(labels(page)).to_have_text(["fix"])
    row(page, "fix").click()
    for words in ("Modellarge", "2,000 in (75% cached), 10 out"):
        expect(panel(page).locator(".call-facts")).to_contain_text(words)
    steps = page.get_by_role("region", name="Tool calls")
    expect(steps.locator("summary")).to_have_text([f"read{HTML}1.5s", "executepytest -qfailed"])
    steps.locator("summary").first.press("Enter")
    expect(steps.locator("pre")).to_have_text(HTML)
    read = page.get_by_role("region", name="Files read").locator("code")
    expect(read).to_have_text(["src/é x.py", "x = in src/**"])
    expect(panel(page).locator(".file .path")).to_have_text("src/é x.py")
    expect(panel(page).locator(".line:is(.added, .removed)")).to_have_text(["x = 1", "x = 2"])
    expect_no_markup(page)
    expect_accessible(page)

    tab(page, "Artifacts")
    document = page.get_by_role("article", name="bugs.md")
    expect(document.get_by_role("heading")).to_have_text("Bugs")
    expect(document.get_by_role("cell").locator("strong")).to_have_text("b")
    expect(document.get_by_role("cell")).to_have_css("text-align", "right")
    expect(document).to_contain_text("<script>alert(2)</script>")
    expect(link(document, "cat")).to_have_attribute("href", "https://example.invalid/c.png")
    expect_no_markup(page)
    expect_accessible(page)
    link(page, "raw.html").click()
    expect(page.get_by_role("article").locator("pre")).to_have_text(HTML)
    with page.expect_download() as download:
        button(page, "Download").click()
    assert download.value.path().read_text() == HTML


def test_a_cached_call_is_told_from_one_that_missed_and_says_why(project, run, visit):
    use_scripted_agent(project, reports_reads=True)
    project.write("a", "old\n"), project.write("b", "old\n")
    source = "async def main(): [await agent(f'@read({x}) @cost(0.25)', label=x) for x in 'ab']"
    run(source=source, vendor="bot", cache=True)
    project.write("b", "new\n")
    page = visit(f"runs/{run(vendor='bot', cache=True).run_id}")
    expect_states(page, a="cached", b="done")
    for label, words in {"a": ", for $0.25", "b": "missed: b changed"}.items():
        row(page, label).click()
        expect(panel(page).locator(".call-facts")).to_contain_text(words)


def test_undo_restore_redo_what_is_stale_and_rewind_each_after_a_preview(project, visit, ran):
    use_scripted_agent(project, reports_reads=True)
    project.write("spec.txt", "one\n")
    source = """
        async def main():
            await agent("@read(spec.txt)", label="plan")
            await agent("@edit(a.txt)", access="write", label="fix")
    """
    page = visit(ran(source))
    tab(page, "Changes")
    expect(page.locator(".file .path")).to_have_text(["a.txt"])
    button(page, "Undo…").click()
    expect(foreseen(page, "Files")).to_have_text(["a.txt would be removed"])
    expect_accessible(page)
    assert project.read("a.txt")
    confirm(page, "Undo")
    assert not (project.root / "a.txt").exists()
    expect(page.get_by_text("No change to show")).to_be_visible()
    link(page.get_by_role("region", name="Taken back"), "fix").click()
    expect_states(page, plan="done", fix="taken back")

    button(page, "Resume…").click()
    expect(foreseen(page, "Would be restored")).to_have_text(["fix"])
    confirm(page, "Resume")
    expect_states(page, plan="reused", fix="restored")
    expect(status(page)).to_have_text("ok")
    assert project.read("a.txt")

    project.write("spec.txt", "two\n")
    project.cli("resume")
    expect(row(page, "plan")).to_contain_text("stale")
    link(page, "See why").click()
    expect(page.get_by_role("region", name="Stale calls")).to_contain_text("planspec.txt changed")
    project.flow(source.replace("a.txt", "b.txt"), "flows/shown.py")
    button(page, "Redo them…").click()
    expect(foreseen(page, "Would run").first).to_contain_text("plan")
    confirm(page, "Resume")
    expect(page.get_by_role("region", name="Stale calls")).to_contain_text("fixit is superseded")

    button(page, "Resume…").click()
    expect(foreseen(page, "Would stay stale")).to_have_count(1)
    page.get_by_label("Rewind").check()
    expect(foreseen(page, "Would be taken back")).to_have_text(["fix"])
    assert project.read("a.txt")
    confirm(page, "Resume")
    expect(link(page, "See why")).to_be_hidden()
    expect(status(page)).to_have_text("ok")
    assert sorted(path.name for path in project.root.glob("*.txt")) == ["b.txt", "spec.txt"]
