"""A review's card."""

import pytest
from playwright.sync_api import expect

from tests.support.project import wait_until

pytestmark = pytest.mark.browser

FLOW = """
    async def one(name):
        async with worktree(name) as tree:
            await write_text("old.txt", f"<b>{name}</b>\\n")
            await write_text(f"{name}.txt", "add\\u202eed\\n")
            verdict = await tree.review(f"<i>Note of {name}</i>")
            if verdict.choice == "accept":
                await tree.merge(name)
            return [verdict.choice, verdict.comment]

    async def main():
        return await parallel(map(one, "abc"))
"""


def test_a_card_shows_the_note_and_each_file_and_takes_a_verdict(project, ran, visit):
    project.write("old.txt", "old\n")
    project.commit()
    page = visit(ran(FLOW))
    a, b, c = (page.get_by_role("article").filter(has_text=f"review {name}") for name in "abc")
    expect(a.get_by_label("Note")).to_have_text("<i>Note of a</i>")
    expect(a.locator(".file .path")).to_have_text(["a.txt", "old.txt"])
    expect(a.locator(".line.added")).to_have_text(["add⟨U+202E⟩ed", "<b>a</b>"])

    b.get_by_role("button", name="Revise").press("Enter")
    expect(b.get_by_role("alert")).to_contain_text("what should change")
    b.get_by_label("Comment").fill("Shorter.")
    for card, verdict in [(b, "Revise"), (c, "Drop")]:
        card.get_by_role("button", name=verdict).press("Enter")
        expect(card).to_contain_text("settled")
    a.get_by_role("button", name="Accept").click()
    result = wait_until(lambda: project.cli("wait").json["result"])
    assert result == [["accept", ""], ["revise", "Shorter."], ["drop", ""]]
    assert project.read("old.txt") == "<b>a</b>\n"
