"""The page in Chromium, over a real `pyflow ui` and real runs."""

from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.support.project import finished
from tests.web.support import Served, chromium

expect.set_options(timeout=60_000)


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
    """Opens the page, in a fresh browser or `beside` another tab.

    A script's error, a breach of the page's policy or a stray request fails the test.
    """
    contexts, faults = [], []

    def visit(place="", token=None, *, address=served.address, beside=None, **options):
        def check(url):
            if urlsplit(url.removeprefix("blob:")).netloc != urlsplit(address).netloc:
                faults.append(url)

        contexts.append(beside.context if beside else browser.new_context(**options))
        page = contexts[-1].new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: "Failed to load" in said.text or faults.append(said.text))
        page.on("request", lambda request: check(request.url))
        query = "" if token == "" else f"?token={token or served.token}"
        page.goto(f"{address}/{query}#/{place}")
        return page

    yield visit
    for context in contexts:
        context.close()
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


@pytest.fixture
def ran(start):
    """Runs a flow with the command, so that the page can resume it. Gives its place on the page."""
    return lambda source, *flags: f"runs/{finished(start(source, *flags)).json['run_id']}"


@pytest.fixture
def watch(start, visit):
    """Starts a flow and opens its run. Gives the page and the process."""

    def watch(source, *flags, **options):
        process, page = start(source, *flags), visit(**options)
        page.get_by_role("link", name="shown").click()
        return page, process

    return watch
