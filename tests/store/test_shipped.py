"""An upgrade changes a shipped flow's prompts, and no run or recorded test pays for that."""

import shutil

import pytest

import pyflow
from pyflow._store import flows
from tests.support import scripted_agent
from tests.testing.support import run_pytest

pytestmark = pytest.mark.slow

FLOW = "from pyflow import agent\nasync def main(): return await agent('@say({})')\n"


@pytest.fixture
def install(project, tmp_path, monkeypatch):
    """Replaces the shipped flows with a `greet` that says `word`, in another folder each time."""
    project.write("pyflow.toml", 'vendor = "bot"\n' + scripted_agent.toml("bot"))
    project.flow("async def main(): return await subflow('greet')", "flows/outer.py")
    monkeypatch.chdir(project.root)

    def install(word):
        shutil.rmtree(tmp_path / "installs", ignore_errors=True)
        folder = tmp_path / "installs" / word / "pyflow" / "_shipped"
        folder.mkdir(parents=True)
        (folder / "greet.py").write_text(FLOW.format(word))
        folders = {project.root / "flows": "project", folder: "shipped"}
        monkeypatch.setattr(flows, "flow_folders", lambda project, user=True: folders)
        return folder / "greet.py"

    return install


@pytest.mark.parametrize("flow", ["greet", "outer"])
async def test_a_run_keeps_its_source_until_the_project_has_a_flow_of_that_name(
    project, install, flow
):
    install("old")
    await pyflow.run(flow, run_dir=project.run_dir)
    install("new")
    resumed = await pyflow.run(flow, run_dir=project.run_dir)
    assert (resumed.result, resumed.calls.live) == ("old", 0)
    if flow == "greet":
        assert project.cli("resume").json["result"] == "old"

    project.write("flows/greet.py", FLOW.format("own"))
    assert project.cli("resume").json["result"] == "own"


async def test_a_path_moves_a_run_to_the_installed_version(project, install):
    install("old")
    await pyflow.run("greet", run_dir=project.run_dir)
    assert (await pyflow.run(install("new"), run_dir=project.run_dir)).result == "new"


async def test_a_flow_of_the_users_that_shares_the_name_is_never_held(project, install):
    install("shipped")
    await pyflow.run(project.write("greet.py", FLOW.format("own")), run_dir=project.run_dir)
    assert (await pyflow.run("greet", run_dir=project.run_dir)).result == "shipped"


def test_a_recorded_test_keeps_its_source_likewise(project, install):
    test = """
        def test_direct(flow): assert flow.run_sync("greet").result == "old"
        def test_nested(flow): assert flow.run_sync("outer").result == "old"
    """
    project.write("test_greet.py", test)
    install("old")
    run_pytest("-p", "no:asyncio", "--pyflow-record=once").assert_outcomes(passed=2)
    install("new")
    run_pytest("-p", "no:asyncio").assert_outcomes(passed=2)
    project.write("flows/greet.py", FLOW.format("own"))
    run_pytest("-p", "no:asyncio").assert_outcomes(failed=2)
