"""Two runs or attempts side by side, and what a run would cost."""

import pytest
from playwright.sync_api import expect

from tests.web.browser.finding import button, expect_accessible, expect_no_markup, link

pytestmark = pytest.mark.browser

FLOW = """
    async def main(word: str = "low"):
        for item in ("cart", "users"):
            level = word if item == "cart" else "low"
            await agent(f"Be {word}. @cost(0.25) @say({item}: {level})", label=item)
"""


def test_attempts_are_compared(project, visit, ran):
    place = ran(FLOW)
    project.cli("resume", "--arg", "word=<b>high</b>")
    page = visit(place)
    link(page, "Compare attempts").click()
    expect(page.locator(".page-head .facts span")).to_have_text(["1 same", "1 different"])
    cart = page.get_by_role("article", name="cart", exact=True)
    expect(cart.locator(".line.removed, .line.added")).to_have_text(
        ["cart: low", "cart: <b>high</b>"]
    )
    expect_no_markup(page)
    expect_accessible(page)
    page.get_by_label("Attempt of A").select_option("2")
    expect(page.get_by_text("No call differs")).to_be_visible()


def test_a_trial_prices_the_rest_and_is_compared_with_another_run_from_the_list(visit, ran):
    tried = ran(FLOW, "--max-cost", 0.1)
    page = visit(tried)
    expect(page.locator(".notice")).to_contain_text("would cost about $0.25 (")
    button(page, "Resume…").click()
    expect(page.get_by_label("Cost limit")).to_have_value("0.99")
    expect(page.get_by_label("What it would do")).to_contain_text("1 agent call would cost about")

    page = visit(ran(FLOW, "--dry-run"), beside=page)
    expect(page.locator(".notice")).to_contain_text("A real run would cost about $0.50")

    whole = ran(FLOW)
    link(page, "Runs").click()
    button(page, "Compare…").click()
    for place in (tried, whole):
        link(page, place.removeprefix("runs/")).click()
    counts = ["1 same", "0 different", "1 only in B"]
    expect(page.locator(".page-head .facts span")).to_have_text(counts)
