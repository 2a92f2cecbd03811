"""Running git."""

import pytest

from pyflow._base.git import GitError, git, git_bytes


def test_bytes_go_in_and_come_out_as_they_are(project):
    project.commit()
    data = bytes(range(256)) + b"\r\n\n"
    blob = git(project.root, "hash-object", "-w", "--stdin", input=data)
    assert git_bytes(project.root, "cat-file", "blob", blob) == data


def test_a_failure_names_the_command_and_gives_the_reason(project):
    project.commit()
    with pytest.raises(GitError, match=r"git cat-file blob nope failed in .*valid object name"):
        git(project.root, "-c", "core.safecrlf=false", "cat-file", "blob", "nope")


async def test_another_users_repository_is_refused_with_gits_reason_and_fix(project, monkeypatch):
    project.commit()
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    report = await project.run("async def main():\n    async with worktree():\n        pass")
    assert report.status == "failed"
    assert "dubious ownership" in report.error.message
    assert "git config --global --add safe.directory" in report.error.message
