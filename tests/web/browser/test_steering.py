"""A running call's panel: its stream, and Tell, Retry and Skip."""

import pytest
from playwright.sync_api import expect

from tests.support.project import finished
from tests.web.browser.finding import button, expect_accessible, expect_no_markup, panel, row

pytestmark = pytest.mark.browser

FLOW = """
async def main():
    prompts = {
        "told": "@say(<img src=x><b>bold</b> so far) @hang()",
        "retried": "@edit(retried.txt) @await(go)",
        "skipped": "@edit(skipped.txt) @hang()",
    }
    calls = [agent(prompt, access="write", label=label) for label, prompt in prompts.items()]
    return [o.value if o.ok else o.error.kind for o in await parallel(calls, settle=True)]
"""


def test_the_owner_tells_retries_and_skips_and_a_viewer_only_watches(
    project, watch, visit, viewer_token
):
    page, process = watch(FLOW)
    stream, dialog = panel(page).get_by_role("log"), page.get_by_role("dialog")
    acts = panel(page).get_by_role("region", name="Steered")
    row(page, "told").click()
    expect(stream).to_contain_text("<img src=x><b>bold</b> so far")
    expect_no_markup(page)
    expect_accessible(page)

    viewer = visit(page.url.partition("#/")[2], viewer_token)
    expect(panel(viewer).get_by_role("log")).to_contain_text("so far")
    expect(button(viewer, "Tell")).to_have_count(0)

    page.get_by_label("Message to its agent").fill("@say(as you wish)")
    button(page, "Tell").click()
    expect(panel(page).locator(".part-answer")).to_contain_text("as you wish")
    expect(acts).to_contain_text("@say(as you wish)")
    expect(button(page, "Tell")).to_have_count(0)

    row(page, "skipped").click()
    expect(stream).to_contain_text("edit skipped.txt")
    button(page, "Skip…").click()
    button(dialog, "Skip").click()
    expect(panel(page).locator(".pill").first).to_have_text("skipped")

    row(page, "retried").click()
    expect(stream).to_contain_text("edit retried.txt")
    button(page, "Retry…").click()
    page.get_by_label("Note after its prompt").fill("@say(afresh)")
    button(dialog, "Retry").click()
    expect(acts).to_contain_text("retry")
    project.write("go", "")
    assert finished(process).json["result"] == ["as you wish", "afresh", "skipped"]
    assert [path.name for path in project.root.glob("*.txt")] == ["retried.txt"]
