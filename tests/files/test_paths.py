"""Flows, agents' edits and workers' patches are held to the same protected paths."""

import pytest

from pyflow._files.paths import PathRules, protected
from pyflow.errors import NotAllowed

PROTECTED = [
    "pyflow.toml",
    "PyFlow.TOML",
    ".git/hooks/pre-commit",
    ".pyflow",
    ".pyflow/hooks/pre-agent",
    ".pyflow/cache/entry",
    "out/run/artifacts/new",
    "out/earlier run/journal.jsonl",
    "answers/entry",
    "hard link",
]


@pytest.fixture
def places(project):
    root = project.root
    (root / "hard link").hardlink_to(project.write("pyflow.toml", ""))
    (root / ".pyflow/runs").mkdir(parents=True)
    (root / ".pyflow/runs/earlier").symlink_to(root / "out/earlier run")
    return protected(root, root / "out/run", root / "answers")


@pytest.mark.parametrize("path", PROTECTED)
def test_no_writer_may_write_a_protected_path(project, places, path):
    root = project.root
    rules = PathRules(root, places)
    assert rules.objection_to_edit(path, root) == "is protected"
    assert rules.objection(root / path, root) == "is protected"
    with pytest.raises(NotAllowed, match="belongs to git or to pyflow"):
        rules.writable(path)


@pytest.mark.parametrize("path", ["out/runner", "answers.md", ".gitignore", "src/new/a.py"])
def test_their_neighbours_are_open(project, places, path):
    rules = PathRules(project.root, places)
    assert rules.objection_to_edit(path, project.root) is None
    assert rules.writable(path) == project.root / path


def test_a_link_leads_to_no_protected_folder(project, places):
    (project.root / "link").symlink_to("answers")
    rules = PathRules(project.root, places)
    assert rules.objection_to_edit("link/entry", project.root) == "is protected"


def test_a_worktrees_copies_are_protected(project, places):
    tree = project.root / ".pyflow/worktrees/fix"
    rules = PathRules(tree, places, project.root)
    assert rules.protects(tree / "answers/entry") and not rules.protects(tree / "a.py")


def test_a_run_whose_folder_is_the_project_protects_its_journal(project):
    rules = PathRules(project.root, protected(project.root, project.root))
    assert rules.protects(project.root / "journal.jsonl")
    assert not rules.protects(project.root / "a.py")


async def test_a_flow_cannot_write_to_its_runs_folder(project):
    flow = """
        async def main():
            await write_text("out/run/notes.txt", "text")
    """
    report = await project.run(flow, run_dir=project.root / "out/run")
    assert report.status != "ok" and "belongs to git or to pyflow" in str(report.error)
    assert not (project.root / "out/run/notes.txt").exists()
