"""Runs outlast whatever clears a checkout, and stay out of its commits."""

import shutil

import pytest

from pyflow._api import changes, history
from pyflow._api.reports import report as report_of
from pyflow.testing import FakeVendor
from tests.support.project import Project

FLOW = """
    async def main(line: str) -> str:
        await write_text("a.txt", await agent("Go"))
        await command(["sh", "-c", line], access="none")
        await artifact("note.md", "kept")
        return "done"
"""


@pytest.fixture
def repo(project):
    project.flow(FLOW), project.write("a.txt", "old\n")
    project.commit()
    return project


async def start(project, line="true", run_dir=None):
    return await project.run(args={"line": line}, allow=["sh *"], run_dir=run_dir)


async def assert_whole(project, run_id):
    run_dir = project.root / ".pyflow/runs" / run_id
    again = await project.run(vendor=FakeVendor({}), run_dir=run_dir)
    assert (again.status, again.calls.live, again.run_dir) == ("ok", 0, str(run_dir))
    assert (run_dir / "artifacts/note.md").read_text() == "kept"
    assert b"-old\n+re: Go" in changes.diff_of(report_of(run_dir)).patch()
    assert project.git("status", "--porcelain", ".").split()[:1] == ["M"]
    assert "pyflow" not in project.git("status", "--porcelain", "-uall")


@pytest.mark.parametrize("line", ["git clean -ffdx", "git stash -a && git stash pop"])
async def test_a_run_outlasts_a_clearing_of_its_checkout(repo, line):
    report = await start(repo, line)
    assert report.status == "ok", report.error
    repo.git("clean", "-fdx")
    await assert_whole(repo, report.run_id)


async def test_a_stash_of_all_files_can_be_popped_after_pyflow_has_looked(repo):
    report = await start(repo)
    repo.git("stash", "--all")
    assert history.run_ids(repo.root) == [report.run_id]
    repo.git("stash", "pop")
    await assert_whole(repo, report.run_id)


@pytest.mark.slow
@pytest.mark.parametrize("where", ["subfolder", "worktree"])
async def test_a_project_that_is_not_the_main_checkout_keeps_runs_of_its_own(repo, where):
    project = Project(repo.root / "inside" if where == "subfolder" else repo.root.parent / "tree")
    if where == "worktree":
        repo.git("worktree", "add", "--detach", str(project.root))
    else:
        project.flow(FLOW), project.write("a.txt", "old\n"), repo.commit()
    report = await start(project, "git clean -fdx")
    await assert_whole(project, report.run_id)
    assert history.run_ids(repo.root) == []


async def test_runs_from_before_the_repository_move_into_it_and_go_where_it_goes(project, tmp_path):
    project.flow(FLOW), project.write("a.txt", "old\n")
    project.commit(), (project.root / ".git").rename(tmp_path / "git")
    report = await start(project)
    (tmp_path / "git").rename(project.root / ".git")
    await assert_whole(project, report.run_id)

    project.git("clean", "-fdx")
    project.root = project.root.rename(tmp_path / "moved")
    await assert_whole(project, report.run_id)


@pytest.mark.slow
@pytest.mark.parametrize("copy", [{"symlinks": False}, {"symlinks": True, "without_git": True}])
async def test_a_copy_of_the_project_works(repo, tmp_path, copy):
    report, other = await start(repo), Project(tmp_path / "copy")
    shutil.copytree(repo.root, other.root, symlinks=copy["symlinks"], dirs_exist_ok=True)
    if "without_git" in copy:
        shutil.rmtree(other.root / ".git")
        assert (await start(other)).status == "ok" and not (other.root / ".git").exists()
    else:
        await assert_whole(other, report.run_id)


@pytest.mark.parametrize("folder", ["out/[the] run", "docs [*]", "."])
async def test_a_run_dir_in_the_checkout_is_not_committed_and_hides_nothing(repo, folder):
    repo.write("docs [*]/mine.md", "")
    await start(repo, "git add -A", run_dir=repo.root / folder)
    repo.write("docs [*]/later.md", ""), repo.git("add", "-A")
    assert repo.git("diff", "--cached", "--name-only").splitlines() == [
        "a.txt",
        "docs [*]/later.md",
        "docs [*]/mine.md",
    ]


async def test_a_run_dir_that_is_cleared_away_gets_its_journal_back(repo):
    await start(repo, "git clean -fdx", run_dir=repo.root / "out")
    again = await repo.run(vendor=FakeVendor({}), run_dir=repo.root / "out")
    assert (again.status, again.calls.reused) == ("ok", 1)
    assert repo.git("status", "--porcelain") == "M a.txt"
