"""Finding things on the page, as a person would name them, and checks that any page must pass."""

from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

HTML = "<img src=x onerror=alert(1)><script>alert(2)</script><b>bold</b> &amp; more"


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def link(page, name):
    return page.get_by_role("link", name=name)


def row(page, label):
    return page.locator(".call").filter(has=page.get_by_text(label, exact=True))


def labels(page):
    return page.locator(".call .label")


def status(page):
    return page.locator("h1 .pill")


def figure(page, name):
    return page.get_by_role("group", name=name, exact=True)


def panel(page):
    return page.get_by_role("complementary", name="Call")


def question(page, text):
    return page.get_by_role("article").filter(has=page.get_by_role("heading", name=text))


def tab(page, name):
    page.get_by_role("navigation", name="This run").get_by_role("link", name=name).click()


def show(page, group):
    """The button that filters the calls."""
    return page.get_by_role("group", name="Show").get_by_role("button", name=group)


def result(page):
    """The result of a run, once it has ended well."""
    expect(status(page)).to_have_text("ok")
    tab(page, "Result")
    return page.locator(".part-result > :is(pre, .value)")


def resume(page):
    button(page, "Resume…").click()
    button(page.get_by_role("dialog"), "Resume").click()


def top_of(locator):
    return locator.bounding_box()["y"]


def is_still_at(locator, top):
    """To within a pixel: a page scrolls by whole ones, and its lines are not whole ones high."""
    return abs(top_of(locator) - top) <= 1


def expect_no_markup(page):
    expect(page.locator("main :is(img, script, b)")).to_have_count(0)


def expect_accessible(page):
    """By WCAG 2.1 AA, which asks for names on controls and a contrast of 4.5, in both themes."""
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        found = Axe().run(
            page, options={"runOnly": ["wcag2a", "wcag2aa", "wcag21aa"], "preload": False}
        )
        assert found.violations_count == 0, found.generate_report()


def expect_states(page, **states):
    for label, state in states.items():
        expect(row(page, label).get_by_role("img")).to_have_accessible_name(state)
