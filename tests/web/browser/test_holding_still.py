"""While a run goes on, nothing moves under the pointer, and nothing that is typed is lost."""

import pytest
from playwright.sync_api import expect

from pyflow._api.people import suggestions
from tests.web.browser.finding import (
    button,
    is_still_at,
    link,
    panel,
    question,
    result,
    row,
    tab,
    top_of,
)

pytestmark = pytest.mark.browser


def centre_of(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_a_hundred_clicks_on_a_running_run_and_none_is_lost(watch):
    source = """
        async def churn():
            with phase("Busy"):
                for n in range(1900):
                    await agent(f"@sleep(0.1) {n}")

        async def main():
            with phase("Clicked"):
                rows = [asyncio.create_task(agent("@chatter(280)", label=x)) for x in "AB"]
            await parallel([*rows, churn()])
    """
    page, _ = watch(source)
    for label in "AB":
        expect(row(page, label)).to_contain_class("is-running")
    rows = [row(page, label) for label in "AB"]
    places = [(120, centre_of(each)[1]) for each in rows]
    addresses = [each.get_attribute("href") for each in rows]
    updates = []
    page.on("response", lambda response: "since=" in response.url and updates.append(response))
    landed = []
    for n in range(100):
        page.mouse.click(*places[n % 2], delay=50)  # As long as a finger takes.
        landed.append(page.evaluate("location.hash"))
    assert landed == addresses * 50
    assert len(updates) >= 3
    expect(panel(page).locator("h2")).to_have_text("B")


@pytest.mark.parametrize("device", ["mouse", "touchscreen"])
def test_the_next_question_is_not_answered_where_the_pointer_has_not_moved(watch, device):
    source = """
        async def main():
            busy = asyncio.create_task(agent("@hang()"))
            said = [await ask(f"{what}?", schema=bool) for what in ("Keep", "Delete")]
            busy.cancel()
            return said
    """
    page, _ = watch(source, has_touch=device == "touchscreen")
    press = page.mouse.click if device == "mouse" else page.touchscreen.tap
    expect(row(page, "@hang()")).to_contain_class("is-running")
    x, y = centre_of(button(page, "Yes"))
    press(x, y)
    card = question(page, "Delete?")
    expect(card).to_be_visible()
    # Whether it came to the very spot depends on which update was first. A scroll puts it there.
    page.evaluate("document.body.style.minHeight = '200vh'")
    page.evaluate("by => scrollBy(0, by)", centre_of(button(card, "Yes"))[1] - y)
    for tremor in (0, 2, 0):
        press(x + tremor, y)
        expect(card.get_by_role("alert")).to_contain_text("nothing was done")
    press(*centre_of(button(card, "No")))
    expect(result(page).locator("li")).to_have_text(["true", "false"])


def test_a_second_click_accepts_no_other_suggestion_of_more_than_are_listed(project, visit):
    for number in range(52):
        suggestions.suggest(project.root, "shown", f"Idea {number}", source="mcp", by="bot")
    page = visit("decisions")
    card = page.locator(".entry").first
    expect(card).to_contain_text("Idea 51")
    pointer = centre_of(button(card, "Accept"))
    page.mouse.click(*pointer)
    expect(page.get_by_text("Idea 1", exact=True)).to_be_attached()
    page.mouse.click(*pointer)
    expect(card).to_contain_text("Idea 51")
    expect(card).to_contain_text("accepted this")

    below = button(page.locator(".entry", has_text="Idea 45"), "Accept")
    by = centre_of(below)[1] - pointer[1]
    page.evaluate("addEventListener('scrollend', () => (document.title = 'scrolled'))")
    page.mouse.wheel(0, by)
    expect(page).to_have_title("scrolled")
    page.mouse.click(*pointer)
    expect(page.get_by_text("accepted this")).to_have_count(2)
    made = suggestions.decisions_of(project.root, None).suggestions.values()
    assert [each.text for each in made if each.verdict] == ["Idea 45", "Idea 51"]


COME_AND_GO = """
    async def later(gate, text):
        await agent(f"@await({gate})", label=gate)
        return await ask(text, schema=bool)

    async def main():
        return await parallel([
            ask("First?", schema=bool), ask("Name?"), ask("Last?", schema=bool),
            later("one", "Late?"), later("two", "Later?"), agent("@await(end)", label="busy"),
        ])
"""


@pytest.mark.parametrize("place", ["run", "Decisions"])
def test_typing_an_answer_while_other_questions_come_and_go(project, watch, owner, place):
    def answer_elsewhere(text):
        (run,) = owner.get("/api/runs").json()["runs"]
        pending = owner.get(f"/api/runs/{run['id']}").json()["pending"]
        (id,) = [each["id"] for each in pending if each["question"] == text]
        owner.post(f"/api/page/runs/{run['id']}/questions/{id}", json={"value": True})
        expect(question(page, text).locator(".pill")).to_have_text("settled")

    page, _ = watch(COME_AND_GO)
    if place == "Decisions":
        link(page, "Decisions").click()
    box, no = (
        question(page, "Name?").get_by_label("Your answer"),
        button(question(page, "Last?"), "No"),
    )
    expect(no).to_be_visible()
    box.click()
    before = top_of(box)
    page.keyboard.type("Ada ")
    project.write("one", "")
    expect(question(page, "Late?")).to_be_visible()
    page.keyboard.type("Love")
    answer_elsewhere("First?")
    page.keyboard.type("lace")
    expect(box).to_have_value("Ada Lovelace")
    assert is_still_at(box, before)

    no.hover()
    pointer = centre_of(no)
    project.write("two", "")
    expect(question(page, "Later?")).to_be_visible()
    answer_elsewhere("Late?")
    answer_elsewhere("Later?")
    page.mouse.click(*pointer)
    expect(question(page, "Last?").locator(".pill")).to_have_text("settled")

    page.reload()
    expect(box).to_have_value("Ada Lovelace")
    box.press("Control+Enter")
    project.write("end", "")
    if place == "Decisions":
        page.go_back()
    expect(result(page).locator("li")).to_have_text(
        ["true", "Ada Lovelace", "false", "true", "true", "ok"]
    )


def test_a_row_stays_under_the_pointer_when_rows_and_questions_arrive_above_it(project, watch):
    source = """
        async def early():
            with phase("Early"):
                await agent("@await(go)", label="gate")
                await parallel([ask("Now?"), *(agent(f"new {n}") for n in range(3))])

        async def late():
            with phase("Late"):
                await agent("@hang()", label="aimed at")

        async def main():
            await parallel([early(), late()])
    """
    page, _ = watch(source)
    row(page, "aimed at").hover()
    before = top_of(row(page, "aimed at"))
    project.write("go", "")
    expect(question(page, "Now?")).to_be_attached()
    expect(row(page, "new 2")).to_contain_class("is-ok")
    assert is_still_at(row(page, "aimed at"), before)


def test_the_log_follows_its_end_until_it_is_scrolled_and_then_stays(project, watch):
    source = """
        async def main():
            for gate in ("a", "b", "end"):
                for n in range(300):
                    log(f"before {gate} {n}")
                await agent(f"@await({gate})")
    """
    page, _ = watch(source)
    tab(page, "Log")
    log = page.get_by_role("log")
    expect(log.get_by_text("before a 299")).to_be_in_viewport()
    project.write("a", "")
    expect(log.get_by_text("before b 299")).to_be_in_viewport()

    line = log.get_by_text("before a 150")
    line.scroll_into_view_if_needed()
    before = top_of(line)
    project.write("b", "")
    expect(log.get_by_text("before end 299")).to_be_attached()
    expect(line).to_be_in_viewport()
    assert is_still_at(line, before)
