"""The page steers a run on a real agent. This needs loopback alone, so it is in that suite."""

import signal

import psutil
import pytest
from playwright.sync_api import expect

from tests.support import real_agents
from tests.support.model_server import Hang, ModelServer
from tests.support.project import finished, wait_until
from tests.web.browser.finding import button, result, resume, row, status

pytestmark = pytest.mark.agents


def test_stop_kill_and_resume(project, watch, tmp_path):
    source = """
        async def main():
            return [await agent("@say(one)", label="first"), await agent("@say(two)", label="last")]
    """
    hung = []

    def model(request):
        if "@say(two)" in "".join(request.texts) and len(hung) < 2:
            hung.append(request)
            return Hang()
        return real_agents.obedient(request)

    def the_run():
        (found,) = [
            each
            for each in psutil.process_iter(["cmdline", "name"])
            if each.info["name"] != "sh"
            and "resume" in (argv := each.info["cmdline"] or [])
            and argv[-1].startswith(str(project.root))
        ]
        return found

    with ModelServer(model) as server:
        table = real_agents.toml("claude", tmp_path / "home", server.url)
        project.write("pyflow.toml", f'vendor = "claude"\n{table}')
        page, process = watch(source)
        wait_until(lambda: len(hung) == 1)
        button(page, "Stop").click()
        expect(status(page)).to_have_text("interrupted")
        finished(process)

        resume(page)
        expect(status(page)).to_have_text("running")
        wait_until(lambda: len(hung) == 2)
        the_run().send_signal(signal.SIGSTOP)
        button(page, "Stop").click()
        button(page, "Kill").click()
        expect(page.get_by_text("Its process died")).to_be_visible()

        resume(page)
        expect(row(page, "last")).to_contain_class("is-ok")
        expect(row(page, "first")).to_contain_class("is-reused")
        expect(result(page).locator("li")).to_have_text(["one", "two"])
        assert sum("@say(two)" not in "".join(each.texts) for each in server.requests) == 1
