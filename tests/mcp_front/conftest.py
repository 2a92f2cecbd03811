"""The SDK's own client, over stdio to the installed command, which hires a scripted agent."""

import json
import os
from contextlib import asynccontextmanager

import anyio
import psutil
import pytest
from mcp import Client, StdioServerParameters
from mcp.types import Implementation

from tests.support import scripted_agent
from tests.support.project import PYFLOW


class Connection:
    def __init__(self, client, process):
        self.client, self.process = client, process

    async def call(self, tool, is_error=False, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert json.loads(result.content[0].text) == result.structured_content
        assert result.is_error == is_error, result.structured_content
        return result.structured_content

    async def refusal(self, tool, **arguments):
        return (await self.call(tool, is_error=True, **arguments))["error"]["message"]

    async def hire(self, prompt, **arguments):
        return await self.call("agent", prompt=prompt, **{"wait": 50} | arguments)

    async def run(self, **arguments):
        return await self.call("flow_run", **{"wait": 50} | arguments)


class Bot:
    def __init__(self, state):
        self.state = state

    @property
    def prompts(self):
        return scripted_agent.prompts(self.state)

    async def prompted(self, times):
        with anyio.fail_after(60):
            while len(self.prompts) < times:
                await anyio.sleep(0.01)


@pytest.fixture
def bot(tmp_path):
    return Bot(tmp_path / "bot")


@pytest.fixture
def configure(project, bot):
    def configure(config=""):
        table = scripted_agent.toml("bot", bot.state)
        project.write("pyflow.toml", f'vendor = "bot"\n{config}\n{table}')

    return configure


@pytest.fixture
def serve(project, configure):
    @asynccontextmanager
    async def serve(*options, config="", mode="auto"):
        configure(config)
        command = StdioServerParameters(
            command=PYFLOW[0], args=["mcp", *options], cwd=project.root, env=dict(os.environ)
        )
        before = set(psutil.Process().children())
        name = Implementation(name="a coding agent", version="1")
        async with Client(command, client_info=name, mode=mode) as client:
            (process,) = set(psutil.Process().children()) - before
            yield Connection(client, process)

    return serve
