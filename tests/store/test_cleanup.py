"""gc. In each test of a reason to keep, the run is old and has that reason alone."""

import json
import shutil
from pathlib import Path

import pytest

from pyflow._journal.file import NAME
from pyflow._store import cleanup
from pyflow._store.places import runs_folder, worktrees_folder
from tests.store.journals import DAY, age, append, call, running, write_run

OLD = 30 * DAY


def collect(project, older_than=14 * DAY, *, dry_run=False):
    verdicts = []
    cleanup.collect(project.root, older_than, dry_run=dry_run, tell=verdicts.append)
    return verdicts


def kept(project, run_dir, reason, older_than=14 * DAY):
    """The verdict on the project's one run, which has to have stayed for this reason."""
    (verdict,) = collect(project, older_than)
    assert (verdict.action, run_dir.exists()) == ("keep", True)
    assert reason in verdict.reason
    return verdict


@pytest.fixture
def run_dir(project):
    return age(write_run(project.root, "old"), OLD)


@pytest.mark.parametrize("status", ["ok", "failed", "braked", None])
def test_an_old_run_goes_with_its_age_and_the_path_that_gave_it(project, status):
    run_dir = age(write_run(project.root, "old", status=status), 2 * OLD)
    age(run_dir / NAME, OLD)
    (verdict,) = collect(project)
    assert (verdict.action, verdict.path) == ("delete", str(run_dir / NAME))
    assert round(verdict.age / DAY) == 30
    assert [path.name for path in run_dir.parent.iterdir()] == [cleanup.LOG]


def test_a_dry_run_gives_the_verdict_and_changes_nothing(project, run_dir):
    assert [verdict.action for verdict in collect(project, dry_run=True)] == ["delete"]
    assert list(run_dir.parent.iterdir()) == [run_dir]


def test_it_keeps_a_run_with_a_recent_change_however_deep(project, run_dir):
    note = project.write(run_dir / "a" / "b" / "note.md", "")
    age(run_dir, OLD)
    note.write_text("edited")
    assert kept(project, run_dir, "recent").path == str(note)


def test_it_keeps_a_live_run(project, run_dir):
    with running(run_dir):
        kept(project, run_dir, "running")


def test_it_keeps_a_paused_run(project):
    run_dir = age(write_run(project.root, "old", status="paused"), OLD)
    kept(project, run_dir, "waits for a person")


def test_it_keeps_a_run_that_was_killed_with_a_question_open(project):
    run_dir = write_run(project.root, "old", status=None)
    question = {"question": "Go?", "schema": {}, "path": None, "waits": True}
    append(run_dir, [call(1)[0], {"type": "note", "id": "call-1", "question": question}], 1001)
    kept(project, age(run_dir, OLD), "waits for a person")


async def test_it_keeps_a_run_until_its_branch_is_merged(project):
    project.commit()
    flow = """
        async def main():
            async with worktree("fix") as tree:
                await write_text("new.txt", "work")
                return tree.branch
    """
    report = await project.run(flow, run_dir=None)
    run_dir = age(Path(report.run_dir), OLD)
    assert kept(project, run_dir, "unmerged work").path == report.result
    project.git("merge", report.result)
    assert [verdict.action for verdict in collect(project)] == ["delete"]


def test_it_keeps_a_run_whose_worktree_is_still_there(project, run_dir):
    work = project.write(worktrees_folder(project.root) / "old" / "fix" / "draft.py", "")
    assert kept(project, run_dir, "unmerged work").path == str(work.parent)


def test_it_keeps_a_run_that_holds_work_from_a_fleet(project, run_dir):
    patch = project.write(run_dir / "kept" / "call" / "work.patch", "")
    assert kept(project, age(run_dir, OLD), "unmerged work").path == str(patch)


@pytest.mark.parametrize("files", [[], [NAME]])
def test_it_keeps_a_young_folder_with_no_journal_yet(project, files):
    folder = runs_folder(project.root) / "beginning"
    folder.mkdir(parents=True)
    for name in files:
        (folder / name).touch()
    kept(project, age(folder, 60), "no journal yet", older_than=0)
    age(folder, DAY)
    assert [verdict.action for verdict in collect(project, 0)] == ["delete"]


@pytest.mark.parametrize("text", ["not a journal\n", '{"type": "run", "format": 99}\n'])
def test_it_keeps_a_run_whose_journal_it_cannot_read(project, run_dir, text):
    (run_dir / NAME).write_text(text)
    kept(project, age(run_dir, OLD), "journal cannot be read")


def test_it_keeps_a_run_whose_journal_is_damaged(project, run_dir):
    (run_dir / NAME).write_text((run_dir / NAME).read_text().replace("greet", "great"))
    kept(project, age(run_dir, OLD), "damaged")


def test_it_keeps_a_run_that_it_cannot_look_into(project, run_dir):
    (run_dir / NAME).unlink()
    (run_dir / NAME).symlink_to(NAME)  # A loop, since no permission stops a test run as root.
    assert kept(project, age(run_dir, OLD), "it cannot be read").age is None


def test_it_keeps_a_run_when_git_cannot_say_what_is_merged(project, run_dir):
    project.write(".git", "gitdir: gone")
    kept(project, run_dir, "branches cannot be read")


def test_links_are_followed_neither_for_the_age_nor_to_delete(project, run_dir):
    fresh = project.write("src/fresh.py", "")
    (run_dir / "folder").symlink_to(fresh.parent)
    (run_dir / "file").symlink_to(fresh)
    age(run_dir, OLD)
    fresh.touch()
    collect(project)
    assert (run_dir.exists(), fresh.exists()) == (False, True)


def test_of_a_run_that_lives_elsewhere_only_the_link_goes(project, run_dir):
    elsewhere = run_dir.rename(project.root / "mine")
    run_dir.symlink_to(elsewhere)
    (elsewhere / NAME).touch()
    kept(project, age(run_dir, OLD), "recent")
    age(elsewhere, OLD)
    collect(project)
    assert (run_dir.is_symlink(), (elsewhere / NAME).exists()) == (False, True)


def test_a_deletion_is_logged_before_it_is_made(project, run_dir, monkeypatch):
    def refuse(path, ignore_errors=False):
        if not ignore_errors:
            raise PermissionError(13, "Permission denied", str(path))

    with monkeypatch.context() as patch:
        patch.setattr(shutil, "rmtree", refuse)
        assert [verdict.action for verdict in collect(project)] == ["delete", "failed"]
    entry = json.loads((run_dir.parent / cleanup.LOG).read_text())
    assert (entry["format"], entry["run"], entry["reason"]) == (1, "old", "it is old")
    assert collect(project) == []  # What is left is no run, and is cleared away.
    assert [path.name for path in run_dir.parent.iterdir()] == [cleanup.LOG]


def test_nothing_is_deleted_that_cannot_be_logged(project, run_dir):
    (run_dir.parent / cleanup.LOG).mkdir()
    assert (collect(project)[-1].action, run_dir.exists()) == ("failed", True)
