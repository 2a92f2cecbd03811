"""The scripted agent under the engine."""

import pytest

from tests.support.bare_vendor import processes_in
from tests.support.processes import pids_in, running
from tests.support.project import Project
from tests.support.scripted_agent import toml


@pytest.fixture
def project(tmp_path, state):
    project = Project(tmp_path / "project")
    project.write("pyflow.toml", toml("bot", state))
    return project


@pytest.mark.slow
async def test_a_silent_agent_is_killed_with_its_children_and_a_talking_one_lives(
    project, monkeypatch
):
    monkeypatch.setattr("pyflow.vendors._acp.session.CANCEL_GRACE", 0.1)
    flow = """
        async def main():
            await agent("Start the process.")
            silent, talking = await parallel(
                [
                    agent("@spawn(pids) @deaf()", idle_timeout=1.5, retries=0),
                    agent("@chatter(2) @say(done)", idle_timeout=1.5, retries=0),
                ],
                settle=True,
            )
            return [silent.error.kind, talking.value]
    """
    assert (await project.run(flow, vendor="bot")).result == ["stalled", "done"]
    [child] = pids_in(project.root / "pids")
    assert not running(child) and not processes_in(project.root)


async def test_no_call_can_edit_the_policy_hook_or_the_config(project):
    (project.root / ".pyflow/hooks").mkdir(parents=True)
    config = project.read("pyflow.toml")
    flow = """
        async def main():
            await agent("@edit(by-read)")
            await agent("@edit(pyflow.toml) @edit(.pyflow/hooks/pre-agent) @edit(by-write)", access="write")
    """  # noqa: E501
    assert (await project.run(flow, vendor="bot")).status == "ok"
    assert [path.name for path in project.root.glob("by-*")] == ["by-write"]
    assert project.read("pyflow.toml") == config
    assert not list((project.root / ".pyflow/hooks").iterdir())


async def test_an_agent_that_tells_its_cost_as_it_goes_is_stopped_past_max_cost(project):
    flow = """
        async def main():
            await agent("@cost(0.25) @say(ok) @cost(0.25) @usage(1000,10)", max_cost=1)
            await agent("@cost(0.5) @cost(1) @chatter(60) @cost(8)", max_cost=1)
    """
    report = await project.run(flow, vendor="bot")
    assert [(each.cause, each.cost_usd) for each in report.records] == [(None, 0.5), ("cost", 1.5)]
