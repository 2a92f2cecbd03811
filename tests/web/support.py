"""`pyflow ui` as a real process, and the Chromium that looks at it."""

import shutil
from contextlib import contextmanager

from tests.support import scripted_agent

# The page needs nothing but its own server, so no other name is let resolve.
CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
EVEN = """
    from typing import Annotated
    from pydantic import AfterValidator

    def even(number):
        if number % 2:
            raise ValueError("it must be even")
        return number

    async def main():
        return await ask("How many?", schema=Annotated[int, AfterValidator(even)])
"""


def use_scripted_agent(project, name="bot", **options):
    settings = f'vendor = "{name}"\n[limits]\nspawn_rate = 1000\nmax_agents = 2000\n'
    project.write("pyflow.toml", settings + scripted_agent.toml(name, **options))


class Served:
    """The page of a project, by default on a free port. Use it with `with`."""

    def __init__(self, project, port=0):
        self.process = project.spawn("ui", "--no-browser", "--port", port)
        self.link = self.process.stdout.readline().strip()
        assert self.link, self.process.communicate()[1]
        self.address, _, self.token = self.link.partition("/?token=")

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.stop()

    def stop(self):
        if self.process.returncode is None:
            self.process.terminate()
            stderr = self.process.communicate(timeout=60)[1]
            assert "Traceback" not in stderr, stderr


@contextmanager
def chromium(path=None):
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium", path=path) or shutil.which("chromium-browser", path=path)
    assert program, "Chromium is not on PATH. Run .ci/install-browser"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=CHROMIUM_FLAGS)
