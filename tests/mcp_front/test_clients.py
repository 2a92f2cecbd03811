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
    "claude": ["--allowedTools=mcp__pyflow", "--print"],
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


def ask(agent, model_script, project, tmp_path, *server_flags):
    """What the agent prints, with the server set up as the manual says."""
    [set_up] = (line for line in MANUAL.read_text().split("\n") if line.startswith(f"{agent} mcp"))
    with ModelServer(model_script) as model:
        env = real_agents.environment(agent, tmp_path / "home", model.url)
        env["PATH"] += os.pathsep + os.path.dirname(PYFLOW[0])
        [program] = (real_agents.BIN.parent / "node_modules").glob(PROGRAMS[agent])
        options = {"cwd": project.root, "env": env, "input": "", "timeout": 120}
        for args in ([*shlex.split(set_up)[1:], *server_flags], [*ONE_TURN[agent], "Go ahead."]):
            done = subprocess.run([program, *args], capture_output=True, text=True, **options)
            assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("agent", PROGRAMS)
def test_a_coding_agent_hires_another(agent, project, configure, bot, tmp_path):
    configure()
    project.commit()
    assert "déjà vu" in ask(agent, hiring, project, tmp_path) and bot.prompts == ["@say(déjà vu)"]


def test_claude_takes_a_flow_from_source_to_dry_run_to_run_to_diff(project, configure, tmp_path):
    source = "from pyflow import agent\nasync def main(): await agent('@edit(new)', access='write')"
    seen = []

    def working(request):
        seen[:] = map(json.loads, request.results)
        match seen:
            case []:
                return CallTool("mcp__pyflow__flow_check", {"source": source})
            case [_] | [_, _]:
                run = {"source": source, "dry_run": len(seen) == 1, "wait": 50}
                return CallTool("mcp__pyflow__flow_run", run)
            case [_, _, report]:
                return CallTool("mcp__pyflow__flow_diff", {"run_id": report["run_id"]})
        return seen[-1]["patch"]

    configure()
    project.commit()
    assert "+++ b/new" in ask("claude", working, project, tmp_path, "--access", "write")
    assert (seen[1]["estimate"]["calls"], seen[2]["status"]) == (1, "ok")
