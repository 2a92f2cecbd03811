"""Worktrees lie outside the project, and are found again whatever becomes of it."""

import shutil

import pytest

from pyflow._api.project import doctor
from pyflow._store import cleanup, lineage
from pyflow._store.places import all_worktrees
from tests.git.test_worktrees_safety import MERGE, PAUSE, folders, repo, resume, start

__all__ = ["repo"]
pytestmark = pytest.mark.slow

WORK = "echo new >a.txt; mkdir build; echo dep >build/dep"
THEN = f"{PAUSE}; return await agent('cat build/dep || true')"


def collected(root):
    verdicts = []
    cleanup.collect(root, 0, dry_run=False, tell=verdicts.append)
    return verdicts


async def test_nothing_above_a_tree_is_the_projects(repo):
    await start(repo, then=PAUSE)
    [folder] = folders(repo)
    assert (repo.root in folder.parents, lineage.main_checkout(folder)) == (False, repo.root)
    assert folder.parents[1].stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("moved", ["project", "PYFLOW_HOME"])
async def test_a_tree_stays_where_it_is_with_the_files_that_git_ignores(repo, monkeypatch, moved):
    await start(repo, WORK, THEN)
    [folder] = folders(repo)
    if moved == "project":
        repo.root = repo.root.rename(repo.root.with_name("moved"))
    else:
        monkeypatch.setenv("PYFLOW_HOME", str(repo.root.with_name("home")))
    report = await resume(repo)
    assert (report.result, repo.read("a.txt"), folder.exists()) == ("dep", "new\n", False)


async def test_a_copy_of_a_project_leaves_the_originals_tree_alone(repo):
    await start(repo, WORK, THEN, run_dir=None)
    original, [run] = repo.root, repo.root.glob(".pyflow/runs/2*")
    copy = shutil.copytree(original, original.with_name("copy"), symlinks=True)
    for repo.root, result in ((copy, "done"), (original, "dep")):
        report = await resume(repo, run_dir=repo.root / ".pyflow/runs" / run.name)
        assert (report.result, repo.read("a.txt")) == (result, "new\n")


async def test_gc_finds_the_trees_of_a_project_that_has_moved(repo):
    await start(repo, then=f"{MERGE}; 1 / 0", run_dir=None)
    moved = repo.root.rename(repo.root.with_name("moved"))
    assert [each.action for each in collected(moved)] == ["delete"]
    assert list(all_worktrees().iterdir()) == []


async def test_gc_and_doctor_name_the_trees_of_a_project_that_is_gone(repo, tmp_path):
    await start(repo, then=PAUSE)
    [folder] = folders(repo)
    shutil.rmtree(repo.root)
    [verdict] = collected(tmp_path)
    assert (verdict.action, verdict.path) == ("keep", str(folder.parent))
    checks = [each for each in await doctor.examine(tmp_path) if each.subject == "worktrees"]
    assert [each.state for each in checks] == ["ok", "warning"]
    assert (str(repo.root) in checks[1].detail, (folder / "a.txt").read_text()) == (True, "new\n")
