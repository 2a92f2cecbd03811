"""A resume says what it keeps, and stays out of a project that is not its own."""

import shutil

import pytest

import pyflow
from tests.support.project import Project


async def test_other_arguments_for_a_run_that_is_there_say_what_is_kept(project):
    flow = "async def main(a: int, b: int): return [a, b] if a > 1 else await agent('one')"
    await project.run(flow, args={"a": 1, "b": 2})
    again = project.cli("run", "flow.py", "--run-dir", project.run_dir, "--arg", "a=3")
    assert again.json["result"] == [3, 2]
    assert "left out: b\n" in again.stderr and "limits (1 agent call," in again.stderr


@pytest.fixture
async def clone(project, tmp_path, monkeypatch):
    """A copy of a project, made while the run in its `out` had not yet written. We are in it."""
    project.write("pyflow.toml", "")
    flow = "async def main(write: bool): write and await write_text('made', '')"
    await project.run(flow, args={"write": False}, run_dir=project.root / "out")
    clone = Project(tmp_path / "clone")
    shutil.copytree(project.root, clone.root, symlinks=True, dirs_exist_ok=True)
    monkeypatch.chdir(clone.root)
    return clone


@pytest.mark.slow
async def test_another_clones_run_is_refused_until_it_is_moved_in(project, clone):
    for run_dir in ("out", project.root / "out"):
        with pytest.raises(pyflow.UsageError, match=f"belongs to {project.root}") as refusal:
            await pyflow.run("flow.py", args={"write": True}, run_dir=run_dir)
    for named in (["out"], []):
        assert "belongs to" in clone.cli("resume", *named, "--arg", "write=true").stderr

    place = clone.root / str(refusal.value).partition("there, to ")[2]
    place.unlink()  # The copy of the first clone's link to its run.
    (clone.root / "out").rename(place)
    await pyflow.run("flow.py", args={"write": True}, run_dir=place)
    assert (clone.root / "made").exists() and not (project.root / "made").exists()


async def test_a_run_is_resumed_from_elsewhere_when_its_own_flow_is_named(project, clone):
    await pyflow.run(project.root / "flow.py", args={"write": True}, run_dir=project.root / "out")
    assert (project.root / "made").exists()


async def test_a_run_whose_project_is_gone_goes_on_here(project, clone):
    shutil.rmtree(project.root)
    await pyflow.run("flow.py", args={"write": True}, run_dir="out")
    assert (clone.root / "made").exists()
