"""A project below the top of its repository: the files beside it count too."""

import pytest

from pyflow._files.snapshots import SnapshotStore
from tests.support.project import Project

ALLOW = {"allow": ["sh *", "cat *"]}


@pytest.fixture
def repository(tmp_path):
    repository = Project(tmp_path / "repository")
    for path in ("top.txt", "apps/lib/a.txt", "lib/b.txt", "lib/x.log"):
        repository.write(path, "old\n")
    repository.write(".gitignore", "*.log")
    repository.commit()
    return repository


@pytest.fixture
def project(repository):
    project = Project(repository.root / "apps/one")
    project.run_dir = repository.run_dir
    return project


@pytest.mark.slow
async def test_a_change_beside_it_is_shown_and_taken_back(project, repository):
    line = "for f in own.txt ../lib/a.txt ../../lib/c.txt; do echo new > $f; done; rm ../../top.txt"
    report = await project.run(f"async def main(): await command(['sh', '-c', {line!r}])", **ALLOW)
    paths = ["../../lib/c.txt", "../../top.txt", "../lib/a.txt", "own.txt"]
    assert [each["path"] for each in report.records[0].changes] == paths
    shown = project.cli("diff", project.run_dir).stdout
    assert "+++ b/apps/lib/a.txt" in shown and "--- a/top.txt" in shown
    assert project.cli("diff", "--stat", project.run_dir).returncode == 0
    assert project.cli("undo", "--yes", project.run_dir).returncode == 0
    assert repository.git("status", "--short") == "?? apps/one/"


async def test_a_test_runs_again_when_a_file_beside_it_has_changed(project, repository):
    source = """
        async def main():
            seen = await command(["cat", "../../lib/b.txt"], access="read")
            return seen.stdout, await glob("**/*.txt"), await agent("go on", access="none")
    """
    await project.run(source, **ALLOW)
    repository.write("lib/b.txt", "new\n")
    assert (await project.run(**ALLOW)).result[:2] == ["new\n", []]


@pytest.mark.slow
async def test_a_merge_has_its_files_beside_the_project(project, repository):
    project.flow("""
        async def main():
            async with worktree("tree") as tree:
                await command(["sh", "-c", "echo new > ../../top.txt"])
                await tree.merge("Edit the top")
    """)
    repository.commit()
    merge = [call for call in (await project.run(**ALLOW)).records if call.label == "merge tree"]
    assert merge[0].changes == [{"path": "../../top.txt", "status": "modified"}]
    assert (await project.run(**ALLOW)).calls.live == 0
    assert project.cli("undo", "--yes", project.run_dir).returncode == 0
    assert repository.read("top.txt") == "old\n"


def test_a_snapshot_of_the_project_alone_makes_nothing_beside_it_new(
    project, tmp_path, monkeypatch
):
    with SnapshotStore(tmp_path / "store") as store:
        monkeypatch.setenv("HOME", str(project.root.parent))  # Then it covers the project alone.
        alone = store.tree(project.root, [tmp_path / "other"]).take()
        monkeypatch.setenv("HOME", str(tmp_path / "home"))
        project.write("own.txt", "")
        whole = store.tree(project.root).take(since=alone)
        assert store.files(alone) == {} and "../../top.txt" in store.files(whole)
        assert [*store.change(alone, whole)] == ["own.txt"]
