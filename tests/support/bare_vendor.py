"""An ACP vendor under test, with no engine around it."""

import asyncio

import psutil
import pytest

from pyflow.errors import AgentError
from pyflow.vendors import Request, SessionOpened, Site, Spend
from pyflow.vendors._registry import settings_of
from tests.support.processes import running


class BareVendor:
    """Use it with `async with`, which also checks that no process is left."""

    def __init__(self, name, table, project):
        project.mkdir(exist_ok=True)
        self.name, self.project = name, project
        protected = [project / "pyflow.toml", project / ".pyflow"]
        self.site = Site(project=project, protected=protected, env={"PYFLOW_PARENT": "the-run"})
        self.settings = settings_of(name, {name: table})
        self.vendor = self.settings.build(self.site)
        self.events = []

    async def __aenter__(self):
        return self

    async def __aexit__(self, *error):
        await self.vendor.aclose()
        assert not self.processes()

    async def ask(self, prompt, **options):
        options = {"root": self.project, "cwd": self.project} | options
        return await self.vendor.turn(Request(prompt=prompt, **options), self.events.append)

    def start(self, prompt, **options):
        return asyncio.create_task(self.ask(prompt, **options))

    async def failure(self, prompt, **options):
        with pytest.raises(AgentError) as caught:
            await self.ask(prompt, **options)
        return caught.value

    def seen(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def spent(self, field):
        return sum(getattr(spend, field) or 0 for spend in self.seen(Spend))

    @property
    def session(self):
        return self.seen(SessionOpened)[-1].session

    def processes(self):
        return processes_in(self.project)


def processes_in(folder):
    """Everything that runs in `folder`, whoever its parent is by now."""
    return [
        process
        for process in psutil.process_iter(["cwd", "cmdline", "ppid"])
        if (process.info["cwd"] or "").startswith(str(folder)) and running(process.pid)
    ]


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
