"""The owner and viewers: what each sees, and what happens when a token stops holding."""

import socket
import threading
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from pyflow._api.people import suggestions, viewers
from tests.web.browser.finding import button, link, panel, row, status, tab
from tests.web.support import Served

pytestmark = pytest.mark.browser


@contextmanager
def forwarded(address):
    """Another port on loopback that leads to `address`, as `ssh -L` makes one."""

    def copy(source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    class Forward(BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", urlsplit(address).port)) as far:
                threading.Thread(target=copy, args=(self.request, far), daemon=True).start()
                copy(far, self.request)

    with ThreadingTCPServer(("127.0.0.1", 0), Forward) as tunnel:
        tunnel.daemon_threads = True
        threading.Thread(target=tunnel.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{tunnel.server_address[1]}"
        tunnel.shutdown()


def visitor(page):
    return page.locator(".visitor")


def test_a_viewer_suggests_through_a_forwarded_port(run, served, visit, viewer_token):
    run_id = run(source="async def main(): await agent('shown'), await write_text('a', 'b')").run_id
    owner = visit("decisions")
    expect(owner.get_by_text("Nothing to decide")).to_be_visible()
    assert "token" not in owner.url

    with forwarded(served.address) as address:
        viewer = visit(f"runs/{run_id}", viewer_token, address=address)
        row(viewer, "shown").click()
        viewer.reload()
        expect(panel(viewer).locator(".part-answer")).to_be_visible()
        expect(viewer.locator(".page-head button")).to_have_text(["Suggest a change"])
        button(panel(viewer), "Suggest a change").click()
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
        expect(card).to_contain_text("declined this: It is meant to be")
        link(viewer, "Decisions").click()
        expect(viewer.get_by_role("region", name="Settled")).to_contain_text("It is meant to be")


def test_a_viewer_cannot_decide_or_see_another_flow(project, run, visit, viewer_token):
    shown, secret = run(source="async def main(): await ask('Go on?')"), run("secret")
    for flow in ("shown", "secret"):
        suggestions.suggest(project.root, flow, f"About {flow}", source="mcp", by="bot")
    page = visit("decisions", viewer_token)
    expect(page.get_by_text("Only the owner can answer")).to_be_visible()
    expect(page.locator(".said")).to_have_text(["About shown"])
    expect(page.locator("main :is(button, input, textarea)")).to_have_count(0)

    link(page, shown.run_id).click()
    expect(page.locator(".page-head button")).to_have_text(["Suggest a change"])
    link(page, "Runs").click()
    expect(page.locator(".run strong")).to_have_text(["shown"])
    expect(page.get_by_label("Flow").locator("option")).to_have_text(["All flows", "shown"])
    page.goto(f"{page.url}runs/{secret.run_id}")
    expect(page.get_by_text("There is no such run")).to_be_visible()


def test_a_viewer_is_shown_no_absolute_path(project, run, visit, viewer_token):
    project.commit()
    source = """
        async def main():
            async with worktree("fix") as tree:
                log(tree.path)
                await agent(f"Work in {tree.path}", label="work")
            await read_text("absent.txt")
    """
    page = visit(f"runs/{run(source=source).run_id}", viewer_token)
    expect(status(page)).to_have_text("failed")
    seen = []
    for call in page.locator(".call").all():
        call.click()
        expect(panel(page).locator("h2")).to_have_text(call.locator(".label").inner_text())
        seen.append(page.locator("body").inner_text())
    for name, words in {"Result": "shown.py", "Log": "fix"}.items():
        tab(page, name)
        expect(page.locator("pre:visible").first).to_contain_text(words)
        seen.append(page.locator("body").inner_text())
    assert "Work in" in str(seen)
    assert str(project.root.parents[2]) not in str(seen)


def test_a_viewers_link_and_its_revocation_touch_only_that_tab(project, visit, viewer_token):
    suggestions.suggest(project.root, "shown", "Be brief", source="mcp", by="bot")
    owner = visit()
    expect(visitor(owner)).to_have_text("Owner")
    viewer = visit("decisions", viewer_token, beside=owner)
    expect(visitor(viewer)).to_have_text("Viewing as support")
    expect(viewer.get_by_text("Be brief")).to_be_visible()
    expect(visitor(visit(token="", beside=owner))).to_have_text("Owner")

    viewers.revoke(project.root, "support")
    viewer.bring_to_front()
    expect(viewer.get_by_text("Ask them for a new link")).to_be_visible()
    assert "Be brief" not in viewer.content()
    owner.reload()
    expect(visitor(owner)).to_have_text("Owner")


def test_after_a_restart_the_open_tab_says_what_to_do_and_goes_on(project, run, served, visit):
    place = f"runs/{run().run_id}"
    page, other = visit(place), visit(place)
    for each in (page, other):
        expect(row(each, "shown")).to_be_visible()
    served.stop()
    expect(page.get_by_text("Is pyflow ui still running?")).to_be_visible()
    expect(row(page, "shown")).to_be_visible()
    link(other, "Runs").click()
    expect(other.get_by_text("Cannot show the runs")).to_be_visible()

    with Served(project, urlsplit(served.address).port) as again:
        expect(page.get_by_text("prints a new link")).to_be_visible()
        visit(token=again.token, beside=page)
        expect(row(page, "shown")).to_be_visible()
        other.get_by_label("The new link").fill(again.link)
        button(other, "Go on").click()
        expect(other.locator(".run strong")).to_have_text(["shown"])
