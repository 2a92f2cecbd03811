"""The page in Chromium, over a real `pyflow ui` and real runs."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.project import finished
from tests.web.support import Served, chromium

pytestmark = pytest.mark.browser
expect.set_options(timeout=60_000)

HTML = "<img src=x onerror=alert(1)><script>alert(2)</script><b>bold</b> &amp; more"
PLAN = """
    async def main():
        plan = await checkpoint("plan", "Step one")
        return await agent(f"@say(did {plan})", label="build")
"""


@pytest.fixture(scope="module")
def browser(machine_path):
    with chromium(machine_path) as browser:
        yield browser


@pytest.fixture
def served(project):
    with Served(project) as served:
        yield served


@pytest.fixture
def visit(browser, served):
    """Opens the page in a fresh browser. A script's error or a stray request fails the test."""
    pages, faults = [], []

    def check(url):
        if not url.removeprefix("blob:").startswith(served.address):
            faults.append(url)

    def visit(place="", token=None, **options):
        pages.append(page := browser.new_page(**options))
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Failed to load" in said.text or faults.append(said.text))
        page.on("request", lambda request: check(request.url))
        page.goto(f"{served.address}/?token={token or served.token}#/{place}")
        return page

    yield visit
    for page in pages:
        page.close()
    assert faults == []


@pytest.fixture
def start(project):
    """Starts a flow, which is stopped at the end of the test if it is still going."""
    started = []

    def start(source, *flags):
        project.flow(source, "flows/shown.py")
        started.append(project.spawn("run", "shown", *flags))
        return started[-1]

    yield start
    for process in started:
        if process.returncode is None:
            process.terminate()
            finished(process)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def row(page, label):
    return page.locator(".call").filter(has=page.get_by_text(label, exact=True))


def status(page):
    return page.locator("h1 .pill")


def test_watch_a_live_run_open_a_call_and_approve_its_checkpoint(project, visit, start):
    page = visit()
    expect(page.get_by_text("No runs yet")).to_be_visible()
    source = """
        async def main():
            with phase("Draft"):
                draft = await agent("Plan. @await(go) @cost(0.25) @say(Step one)", label="draft")
            busy = asyncio.create_task(agent("@await(end)", label="busy"))
            built = await agent(f"@say(did {await checkpoint('plan', draft)})", label="build")
            await busy
            return built
    """
    process = start(source, "--step")
    page.get_by_role("link", name="shown").click()
    expect(row(page, "draft")).to_contain_class("is-running")
    row(page, "draft").click()
    panel = page.get_by_role("complementary", name="Call")
    expect(panel.locator(".part-prompt")).to_contain_text("Plan.")

    project.write("go", "")
    expect(panel.locator(".part-answer pre")).to_have_text("Step one")
    expect(panel).to_contain_text("$0.25")
    button(page, "Approve").click()
    expect(row(page, "build")).to_contain_class("is-ok")
    project.write("end", "")
    expect(status(page)).to_have_text("ok")
    expect(page.locator(".part-result pre")).to_have_text("did Step one")
    assert finished(process).json["result"] == "did Step one"


def test_an_edit_under_decisions_resumes_a_paused_run(visit, start):
    report = finished(start(PLAN, "--step")).json
    page = visit("decisions")
    page.get_by_label("The text of 01-plan.md").fill("Stép two")
    page.get_by_role("link", name=report["run_id"]).click()
    expect(status(page)).to_have_text("paused")
    page.go_back()
    button(page, "Approve with edits").click()
    settled = page.get_by_role("region", name="Settled")
    expect(settled).to_contain_text("edited")
    settled.get_by_role("link", name="shown").click()
    expect(page.locator(".part-result pre")).to_have_text("did Stép two")
    assert Path(report["pending"][0]["path"]).read_text() == "Stép two"


def test_questions_get_the_controls_that_fit_them(visit, start):
    source = """
        from typing import Literal
        async def main():
            size = Literal["S", "L"]
            return [await ask("Go?", schema=bool), await ask("Size?", schema=size),
                    await ask("Lines?", schema=list[int])]
    """
    page = visit(f"runs/{finished(start(source)).json['run_id']}")
    button(page, "No").click()
    button(page, "L").click()
    page.get_by_label("Your answer").fill("three")
    button(page, "Answer").click()
    expect(page.get_by_text("That answer is not valid")).to_be_visible()
    page.get_by_label("Your answer").fill("[3]")
    button(page, "Answer").click()
    expect(page.locator(".part-result pre")).to_have_text('[ false, "L", [ 3 ] ]')


def test_stop_and_resume_tell_reused_live_and_failed_calls_apart(project, visit, start):
    source = """
        async def main():
            await agent("Same", label="kept")
            await agent("Before", label="edited")
            await agent("@hang()", label="last")
    """
    process, page = start(source), visit()
    page.get_by_role("link", name="shown").click()
    expect(row(page, "last")).to_contain_class("is-running")
    button(page, "Stop").click()
    expect(status(page)).to_have_text("interrupted")
    finished(process)

    changed = source.replace("Before", "After").replace("@hang()", "@stop(refusal)")
    project.flow(changed, "flows/shown.py")
    button(page, "Resume").click()
    expect(status(page)).to_have_text("failed")
    for label, state in {"kept": "reused", "edited": "done", "last": "failed"}.items():
        expect(row(page, label).get_by_role("img")).to_have_accessible_name(state)
    row(page, "edited").click()
    expect(page.get_by_text("Why it ran again: prompt changed")).to_be_visible()
    page.get_by_role("button", name="Reused").click()
    expect(page.locator(".call .label")).to_have_text(["kept"])


def test_a_child_run_hangs_under_its_parent_and_its_call(visit, start):
    source = "async def main(): await command(['pyflow', 'run', 'secret'], label='delegate')"
    finished(start(source, "--allow", "pyflow *"))
    page = visit()
    expect(page.locator(".run strong")).to_have_text(["shown", "secret"])
    expect(page.locator(".run:has(.branch) strong")).to_have_text("secret")
    page.get_by_role("link", name="shown").click()
    expect(row(page, "delegate")).to_contain_text("1 child run")
    row(page, "delegate").click()
    page.get_by_role("complementary").get_by_role("link", name="secret").click()
    expect(page.get_by_text("Started by")).to_be_visible()


def test_a_viewer_suggests_and_the_owner_sees_it_after_a_reload(project, visit, viewer_token):
    run_id = project.cli("run", "shown").json["run_id"]
    owner, viewer = visit("decisions"), visit(f"runs/{run_id}", viewer_token)
    expect(owner.get_by_text("Nothing to decide")).to_be_visible()
    assert "token" not in owner.url

    row(viewer, "shown").click()
    button(viewer.get_by_role("complementary"), "Suggest a change").click()
    viewer.get_by_label("Suggestion").fill("Ask for a summary")
    viewer.get_by_label("Reason").fill("It is long")
    button(viewer, "Send").click()
    button(viewer, "Done").click()

    owner.reload()
    card = owner.get_by_role("region", name="Open suggestions").get_by_role("article")
    for words in ("Ask for a summary", "It is long", "By support", "a viewer's token"):
        expect(card).to_contain_text(words)
    expect(card.locator("code")).to_have_text("shown")
    button(card, "Decline").click()
    expect(card.get_by_role("alert")).to_contain_text("needs a reason")
    card.get_by_label("Reason").fill("It is meant to be")
    button(card, "Decline").click()
    viewer.get_by_role("link", name="Decisions").click()
    expect(viewer.get_by_role("region", name="Settled")).to_contain_text("It is meant to be")


def test_a_viewer_cannot_decide_or_see_another_flow(project, visit, start, viewer_token):
    shown, secret = finished(start(PLAN, "--step")).json, project.cli("run", "secret").json
    for flow in ("shown", "secret"):
        project.cli("suggest", flow, f"About {flow}")
    page = visit("decisions", viewer_token)
    expect(page.get_by_text("Only the owner can answer")).to_be_visible()
    expect(page.locator(".said")).to_have_text(["About shown"])
    expect(page.locator("main :is(button, input, textarea)")).to_have_count(0)

    page.get_by_role("link", name=shown["run_id"]).click()
    expect(page.locator(".run-head button")).to_have_text(["Suggest a change"])
    page.get_by_role("link", name="Runs").click()
    expect(page.locator(".run strong")).to_have_text(["shown"])
    page.goto(f"{page.url}runs/{secret['run_id']}")
    expect(page.get_by_text("There is no such run")).to_be_visible()

    project.cli("viewers", "revoke", "support")
    expect(page.get_by_text("Your token no longer holds")).to_be_visible()
    assert page.reload().status == 401


def test_html_stays_text_wherever_it_is_shown(project, visit, start):
    source = f"""
        async def main():
            with phase({HTML!r}):
                log({HTML!r})
                await agent({HTML + "@echo()"!r}, label={HTML!r})
            await parallel([ask({HTML!r}, label="ask"), checkpoint("plan", {HTML!r})])
    """
    run_id = finished(start(source, "--step")).json["run_id"]
    project.cli("suggest", "shown", HTML, "--reason", HTML, "--label", HTML, "--by", HTML)
    page = visit(f"runs/{run_id}")
    row(page, HTML).click()
    run = [".phase", ".part-prompt", ".part-answer", ".call-panel h2", ".output", ".question"]
    for place in run:
        expect(page.locator(place).filter(has_text=HTML)).to_have_count(1)
    expect(page.get_by_label("The text of")).to_have_value(HTML)
    expect(page.locator("main :is(img, script, b)")).to_have_count(0)

    page.get_by_role("link", name="Decisions").click()
    expect(page.locator(".entry").get_by_text(HTML, exact=True)).to_have_count(4)
    expect(page.locator("main :is(img, script, b)")).to_have_count(0)


def test_empty_truncated_and_unreachable_are_three_states(served, visit, start):
    page = visit()
    expect(page.get_by_text("No runs yet")).to_be_visible()
    finished(start("async def main(): await agent('@big(60000)', label='long')"))
    page.get_by_role("link", name="shown").click()
    row(page, "long").click()
    expect(page.get_by_text("Truncated: the first 50,000 of 60,000 characters")).to_be_visible()
    with page.expect_download() as download:
        button(page, "Download all").click()
    assert download.value.path().read_text() == "x" * 60_000

    served.stop()
    expect(page.get_by_text("Is pyflow ui still running?")).to_be_visible()
    expect(row(page, "long")).to_be_visible()
    page.get_by_role("link", name="Runs").click()
    expect(page.get_by_text("Cannot show the runs")).to_be_visible()
    expect(page.get_by_text("No runs yet")).to_be_hidden()


def test_a_thousand_calls_can_be_searched_and_walked_by_keyboard(visit, start):
    source = """
        async def main():
            await parallel(agent(f"item {n} @say(is {n})", label=f"item {n}") for n in range(1000))
    """
    process, page = start(source), visit()
    page.get_by_role("link", name="shown").click()
    assert finished(process).json["calls"]["live"] == 1000
    expect(status(page)).to_have_text("ok")
    assert page.locator(".call").count() < 100

    page.get_by_label("Find a call").focus()
    for key in ("Tab", "End", "ArrowUp", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".part-answer pre")).to_have_text("is 998")
    page.keyboard.press("Tab")
    expect(page.get_by_label("Close")).to_be_focused()
    page.keyboard.press("Escape")
    expect(row(page, "item 998")).to_be_focused()

    page.go_back()
    page.reload()
    expect(row(page, "item 998")).to_be_visible()
    page.get_by_label("Find a call").fill("Item 500")
    expect(page.locator(".call .label")).to_have_text(["item 500"])


def test_it_fits_a_phone_and_keeps_the_theme_that_was_chosen(visit, start):
    run_id = finished(start(PLAN, "--step")).json["run_id"]
    page = visit(viewport={"width": 360, "height": 700}, color_scheme="dark")
    for link, ready in {"Runs": ".run", "Decisions": "textarea", run_id: ".call"}.items():
        page.get_by_role("link", name=link).click()
        expect(page.locator(ready)).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        unnamed = r"- (button|link|textbox|searchbox|checkbox)(:|$)"
        assert not re.search(unnamed, page.locator("body").aria_snapshot(), re.MULTILINE)

    expect(page.locator("body")).to_have_css("background-color", "rgb(13, 15, 20)")
    button(page, "Switch between light and dark").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(246, 247, 249)")
