"""What a run did and made: transcripts, its change and its artifacts."""

import json

import pytest
from playwright.sync_api import expect

from pyflow.vendors import Spend, ToolCall, Used
from tests.support.vendors import Scripted
from tests.web.browser.finding import (
    HTML,
    button,
    expect_accessible,
    expect_no_markup,
    expect_states,
    figure,
    labels,
    link,
    panel,
    row,
    tab,
)
from tests.web.support import use_scripted_agent

pytestmark = pytest.mark.browser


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
    expect(steps.locator("pre")).to_have_text([HTML, "1 flaky"])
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


def test_what_a_search_finds_is_open_marked_and_in_view(run, visit):
    def work(request, emit):
        for n in range(1, 81):
            output = "line\n" * 100 + "a NEEDLE (c++)" * (n == 68)
            emit(ToolCall("execute", f"step {n}", output=output))
        return json.dumps([f"item {n}" for n in range(150)])

    source = "async def main(): await agent('Look', schema=list[str], label='look')"
    page = visit(f"runs/{run(source=source, vendor=Scripted(work)).run_id}")
    page.get_by_label("Find a call").fill("needle (C+")
    row(page, "look").click()
    expect(panel(page).locator("details[open] summary")).to_contain_text(["step 68"])
    expect(panel(page).locator("mark")).to_have_text("NEEDLE (c+")
    expect(panel(page).locator("mark")).to_be_in_viewport()
    expect_accessible(page)
    for text in ("step 79", "item 149", "Look"):
        page.get_by_label("Find a call").fill(text)
        expect(panel(page).locator("mark")).to_have_text(text)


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

    run(vendor="bot", cache=True)
    link(page, "Runs").click()
    expect(page.locator(".run .tag")).to_have_text(
        ["2 cache hits, saved $0.50", "1 cache hit, saved $0.25"]
    )
    expect(page.locator(".run").first).to_contain_text("2 agent calls")
    page.locator(".run").first.click()
    expect(figure(page, "Cost")).to_contain_text("2 cache hits, saved $0.50")


def test_a_run_that_was_undone_says_so_until_it_is_resumed(project, visit, ran):
    place = ran("async def main(): [await write_text(name, name) for name in 'ab']")
    page, listing = visit(place), visit()
    first = project.cli("show").json["records"][0]["id"]
    for command, tags in (
        (["undo", place.removeprefix("runs/"), first], ["partly undone"]),
        (["undo"], ["undone"]),
        (["resume"], []),
    ):
        assert project.cli(*command).returncode == 0
        expect(page.locator("h1 .tag")).to_have_text(tags)
        expect(listing.locator(".run .tag")).to_have_text(tags)
