"""Texts, data and diffs: as they were written, readable, and usable at any size."""

import pytest
from playwright.sync_api import expect

from pyflow import Limits
from pyflow._api.people import suggestions
from tests.web.browser.finding import (
    HTML,
    button,
    expect_accessible,
    expect_no_markup,
    labels,
    link,
    panel,
    result,
    row,
    status,
    tab,
)

pytestmark = pytest.mark.browser


def test_html_stays_text_wherever_it_is_shown(project, visit, ran):
    source = f"""
        async def main():
            with phase({HTML!r}):
                log({HTML!r})
                await agent({HTML + "@echo()"!r}, label={HTML!r})
            await parallel([ask({HTML!r}, label="ask"), checkpoint("plan", {HTML!r})])
    """
    page = visit(ran(source, "--step"))
    project.cli("suggest", "shown", HTML, "--reason", HTML, "--label", HTML, "--by", HTML)
    row(page, HTML).click()
    for place in (".phase", ".part-prompt", ".part-answer", ".call-panel h2", ".question h3"):
        expect(page.locator(place).filter(has_text=HTML)).to_have_count(1)
    expect(page.get_by_label("The text of")).to_have_value(HTML)
    expect_no_markup(page)
    tab(page, "Log")
    expect(page.get_by_role("log")).to_contain_text(HTML)
    expect_no_markup(page)

    link(page, "Decisions").click()
    expect(page.locator(".entry").get_by_text(HTML, exact=True)).to_have_count(4)
    expect_no_markup(page)


def test_a_result_is_fields_and_tables_with_its_names_as_written(run, visit):
    source = f"""
        async def main():
            bugs = [{{"line": 7, "problem": {HTML!r}}}, {{"line": 9, "problem": "a\\nb"}}]
            return {{"src/myCart.py": bugs, "clean": [], "id": 2**64 + 1}}
    """
    page = visit(f"runs/{run(source=source).run_id}")
    shown = result(page)
    expect(shown.get_by_role("cell")).to_have_text(["7", HTML, "9", "a b"])
    assert shown.get_by_role("term").all_inner_texts() == ["src/myCart.py", "clean", "id"]
    expect(shown.get_by_role("definition").last).to_have_text(str(2**64 + 1))
    expect_no_markup(page)


def test_only_what_git_wrote_is_shown_as_a_diff(project, run, visit):
    project.commit()
    text = "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1 +1 @@\n-x\n+y\nTests: 3 FAILED"
    source = f"""
        async def main():
            async with worktree("fix") as tree:
                await write_text("new.py", "x = 1")
                await tree.diff()
            await artifact("notes.txt", {text!r})
            return {text!r}
    """
    page = visit(f"runs/{run(source=source).run_id}")
    row(page, "diff").or_(row(page, "diff fix")).click()
    expect(panel(page).locator(".file .path")).to_have_text("new.py")
    expect(result(page)).to_have_text(text)
    tab(page, "Artifacts")
    expect(page.get_by_role("article").locator("pre")).to_have_text(text)


def test_a_long_text_says_that_it_is_cut_and_can_be_downloaded(run, visit):
    page = visit()
    expect(page.get_by_text("No runs yet")).to_be_visible()
    run(source="async def main(): await agent('x' * 60_000, label='long')")
    link(page, "shown").click()
    row(page, "long").click()
    prompt = page.locator(".part-prompt")
    expect(prompt).to_contain_text("Truncated: the first 50,000 of 60,000 characters")
    with page.expect_download() as download:
        button(prompt, "Download all").click()
    assert download.value.path().read_text() == "x" * 60_000


def test_ten_thousand_calls_can_be_searched_and_walked_by_keyboard(run, visit):
    source = """
        async def main():
            await parallel(agent(f"is {n}!", label=f"item {n}") for n in range(10_000))
    """
    report = run(source=source, limits=Limits(max_agents=10_000, spawn_rate=1e6))
    page = visit(f"runs/{report.run_id}")
    expect(page.get_by_role("button", name="All 10,000")).to_be_visible()
    assert page.locator(".call").count() < 100

    button(page, "Sort by cost").focus()
    for key in ("Tab", "End", "ArrowUp", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".part-answer pre")).to_have_text("re: is 9998!")
    page.keyboard.press("Tab")
    expect(page.get_by_label("Close")).to_be_focused()
    page.keyboard.press("Escape")
    expect(row(page, "item 9998")).to_be_focused()
    expect(row(page, "item 9998")).to_be_in_viewport()
    expect_accessible(page)

    page.go_back()
    page.reload()
    expect(row(page, "item 9998")).to_be_attached()
    page.get_by_label("Find a call").fill("IS 5000!")
    expect(labels(page)).to_have_text(["item 5000"])


def test_every_page_fits_a_phone_and_is_legible_in_both_themes(project, visit, ran):
    source = """
        from typing import Literal

        async def main():
            log("Begun")
            await agent("@cost(0.1)", label="fine")
            await parallel([agent("@stop(refusal)", label="refused")], settle=True)
            long = Literal["src/" + "very_long_name_" * 8, "other"]
            asked = [ask("Which?", schema=long), ask("Which ones?", schema=list[long])]
            await parallel([checkpoint("plan", "x" * 300), *asked])
    """
    place = ran(source, "--step", "--max-cost", 5)
    suggestions.suggest(project.root, "shown", "Be brief", reason="Long", source="mcp", by="bot")
    page = visit(viewport={"width": 360, "height": 700})
    for name, ready in {"Runs": ".run", "Decisions": "textarea", place[5:]: ".figures"}.items():
        link(page, name).first.click()
        expect(page.locator(ready)).to_be_visible()
        if name != "Runs":
            expect(page.locator(".question")).to_have_count(3)
            button(page, "Add an item").click()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        expect_accessible(page)
    page.set_viewport_size({"width": 1300, "height": 1600})
    row(page, "refused").click()
    expect(panel(page).locator(".part-error")).to_be_visible()
    expect_accessible(page)

    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")
    button(page, "Switch between light and dark").click()
    page.reload()
    expect(status(page)).to_have_text("paused")
    expect(page.locator("body")).to_have_css("background-color", "rgb(13, 15, 20)")


def test_a_diff_of_five_thousand_lines_can_be_read_by_keyboard(project, run, visit):
    names = [f"src/{name}.py" for name in ("large", "small")]
    for name, lines in zip(names, (2500, 1), strict=True):
        project.write(name, "".join(f"x{n} = old({n})\n" for n in range(lines)))
    project.commit()
    source = f"""
        async def main():
            async with worktree("fix") as tree:
                for name in {names}:
                    await write_text(name, (await read_text(name)).replace("old", "new"))
                await tree.merge()
    """
    page = visit(f"runs/{run(source=source).run_id}?tab=changes")
    large, small = (page.locator(".file", has_text=name) for name in names)
    expect(page.locator(".diff > .facts")).to_have_text("2 files+2,501 −2,501")  # noqa: RUF001
    expect(large.locator(".line:is(.added, .removed)")).to_have_count(5000)
    large.locator(".line").last.scroll_into_view_if_needed()
    expect(large.locator(".line").last.locator("mark")).to_have_text("new")
    expect(large.locator("summary")).to_be_in_viewport()

    large.locator("summary").focus()
    for key in ("Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".line:is(.added, .removed)")).to_have_text(["x0 = old(0)", "x0 = new(0)"])
    expect(small.locator("summary")).to_be_focused()
    expect_accessible(page)
