"""Real coding agents, set up as the manual says, hire through the server."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.support import real_agents
from tests.support.model_server import CallTool, ModelServer
from tests.support.project import PYFLOW

pytestmark = pytest.mark.agents

MANUAL = Path(__file__).parents[2] / "docs/mcp.md"
PROGRAMS = {"claude": "@anthropic-ai/claude-agent-sdk-*/claude", "codex": ".bin/codex"}
ONE_TURN = {
    "claude": ["--allowedTools=mcp__pyflow__agent", "--print"],
    "codex": [
        "exec",
        "--config=mcp_servers.pyflow.required=true",
        '--config=mcp_servers.pyflow.default_tools_approval_mode="approve"',
    ],
}


def hiring(request):
    """A model that hires once, and repeats what it is told."""
    if request.results:
        return request.results[-1]
    name, arguments = "mcp__pyflow__agent", {"prompt": "@say(déjà vu)", "wait": 50}
    if "functions.exec" in request.tools:
        return CallTool("functions.exec", f"text(await tools.{name}({json.dumps(arguments)}))")
    return CallTool(name, arguments)


@pytest.mark.parametrize("agent", PROGRAMS)
def test_a_coding_agent_hires_another(agent, project, configure, bot, tmp_path):
    configure()
    project.commit()
    [set_up] = (line for line in MANUAL.read_text().split("\n") if line.startswith(f"{agent} mcp"))
    with ModelServer(hiring) as model:
        env = real_agents.environment(agent, tmp_path / "home", model.url)
        env["PATH"] += os.pathsep + os.path.dirname(PYFLOW[0])
        [program] = (real_agents.BIN.parent / "node_modules").glob(PROGRAMS[agent])
        options = {"cwd": project.root, "env": env, "input": "", "timeout": 120}
        for args in (shlex.split(set_up)[1:], [*ONE_TURN[agent], "Hire someone."]):
            done = subprocess.run([program, *args], capture_output=True, text=True, **options)
            assert done.returncode == 0, done.stderr
    assert "déjà vu" in done.stdout and bot.prompts == ["@say(déjà vu)"]
