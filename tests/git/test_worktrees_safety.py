"""Work in a worktree is never lost, the checkout is never damaged, and a failure is never ok."""

import shutil

import pytest

from pyflow import Limits
from pyflow._store.places import all_worktrees
from pyflow.errors import UsageError
from pyflow.testing import FakeVendor
from tests.git.flows import said as logged
from tests.git.flows import sh

pytestmark = pytest.mark.slow

FLOW = """
    async def main(work: str):
        async with worktree("t") as tree:
            await agent(work, access="write")
            THEN
"""
MERGE = "await tree.merge()"
PAUSE = "await ask('Go on?'); await tree.merge()"
EDIT = "echo new >a.txt"
LOCAL = "git -c protocol.file.allow=always submodule -q"
SUBMODULE = (
    "git init -q ../lib; (cd ../lib; echo x >x; git add .; git commit -qm x);"
    f"{LOCAL} add ../lib lib; git commit -qm lib"
)


def shell():
    return FakeVendor(lambda request: sh(request.cwd, request.prompt) or "done")


@pytest.fixture
def repo(project):
    project.write("a.txt", "a\n")
    project.write(".gitignore", "flow.py\nbuild/\n")
    project.commit()
    return project


async def start(repo, work=EDIT, then=MERGE, **options):
    return await repo.run(FLOW.replace("THEN", then), shell(), args={"work": work}, **options)


async def resume(repo, **options):
    return await repo.run(None, shell(), **{"answers": lambda question: "yes", **options})


def folders(repo):
    return list(all_worktrees().glob("*/*/*"))


@pytest.mark.parametrize("then", [MERGE, "pass"])
@pytest.mark.parametrize(
    ("setup", "work"),
    [
        (SUBMODULE, "echo work >lib/x"),
        (SUBMODULE, f"{LOCAL} update --init; echo work >lib/x"),
        (SUBMODULE, f"{LOCAL} update --init; cd lib; echo work >x; git commit -qam x"),
        ("", "git init -q lib; cd lib; echo work >x; git add .; git commit -qm x"),
        ("", "git init -q lib; echo work >lib/x"),
        ("", "rm .git; git init -q; mkdir lib; echo work >lib/x"),
    ],
)
async def test_work_that_git_cannot_commit_stays_in_its_folder(repo, setup, work, then):
    sh(repo.root, setup)
    head = repo.git("rev-parse", "HEAD")
    report = await start(repo, work, then)
    [folder] = folders(repo)
    assert (report.status, str(folder) in report.error.message) == ("failed", True)
    assert ((folder / "lib/x").read_text(), repo.git("rev-parse", "HEAD")) == ("work\n", head)


async def test_a_repository_that_is_made_a_plain_folder_merges_on_a_resume(repo):
    await start(repo, "git init -q lib; cd lib; echo work >x; git add .; git commit -qm x")
    shutil.rmtree(folders(repo)[0] / "lib/.git")
    assert ((await resume(repo)).status, repo.read("lib/x"), folders(repo)) == ("ok", "work\n", [])


async def test_an_ignored_project_is_refused_before_any_work(repo):
    inner = type(repo)(repo.root / "build")
    report = await start(inner)
    assert ("git ignores" in report.error.message, folders(inner)) == (True, [])


@pytest.mark.parametrize(
    ("away", "said", "back"),
    [
        ("git switch -qc other", "is now on other", "git switch -q main"),
        ("git switch -q --detach", "a detached HEAD", "git switch -q main"),
        ("git rebase --root --exec false || true", "a rebase is under way", "git rebase --abort"),
        ("git bisect start", "a bisect is under way", "git bisect reset"),
    ],
)
async def test_a_merge_waits_for_the_branch_that_it_was_meant_for(repo, away, said, back):
    await start(repo, then=PAUSE)
    sh(repo.root, away)
    assert (said in (await resume(repo)).error.message, repo.read("a.txt")) == (True, "a\n")
    sh(repo.root, back)
    assert ((await resume(repo)).status, repo.git("show", "main:a.txt")) == ("ok", "new")


async def test_a_tree_without_its_dot_git_does_not_commit_the_users_changes(repo):
    repo.write("private.txt", "mine")
    then = f"await command(['git', 'add', '-A']); {MERGE}"
    report = await start(repo, f"rm .git; {EDIT}", then, allow=["git *"])
    assert (report.status, repo.read("a.txt")) == ("ok", "new\n")
    assert repo.git("status", "--short") == "?? private.txt"


async def test_gits_variables_do_not_lead_out_of_the_tree(repo, monkeypatch):
    repo.write("a.txt", "mine")
    monkeypatch.setenv("GIT_DIR", str(repo.root / ".git"))
    monkeypatch.setenv("GIT_LITERAL_PATHSPECS", "1")
    then = "await command(['git', 'commit', '-am', 'Inside']); return await read_text('a.txt')"
    assert (await start(repo, then=then, allow=["git *"])).result == "new\n"
    assert repo.git("log", "--format=%s") == "Work"


@pytest.mark.parametrize("between", ["pass", "await agent('echo b >b.txt', access='write')"])
async def test_an_approval_covers_only_the_diff_that_was_shown(repo, between):
    then = f"diff = await tree.diff(); {between}; await ask(diff); {MERGE}; return diff"
    await start(repo, then=then)
    report = await resume(repo, answers=None)
    assert [each.reused for each in report.records if each.label == "diff t"] == [True]
    (folders(repo)[0] / "unseen.txt").write_text("unseen")
    assert "unseen.txt" in (await resume(repo)).result
    assert all(each.reused for each in (await resume(repo)).records)


async def test_a_pause_saves_the_work_and_a_resume_finds_it_uncommitted(repo):
    then = "await ask('Go on?'); return await agent('git status --short')"
    await start(repo, then=then)
    assert sh(folders(repo)[0], "git show HEAD:a.txt") == "new"
    assert (await resume(repo)).result == "M a.txt"


async def test_a_paused_tree_survives_the_removal_of_its_folder(repo):
    await start(repo, then=PAUSE)
    shutil.rmtree(all_worktrees())
    assert ((await resume(repo)).status, repo.read("a.txt")) == ("ok", "new\n")
    assert "made again from its branch" in logged(repo)


async def test_work_that_was_removed_for_good_is_a_failure(repo):
    await start(repo, then=PAUSE)
    branch = sh(folders(repo)[0], "git branch --show-current")
    sh(repo.root, f"git worktree remove --force '{folders(repo)[0]}'; git branch -D {branch}")
    with pytest.raises(UsageError, match="have been removed"):
        await resume(repo)


async def test_a_paused_project_can_be_moved(repo):
    await start(repo, then=PAUSE)
    repo.root = repo.root.rename(repo.root.with_name("moved"))
    assert ((await resume(repo)).status, repo.read("a.txt"), folders(repo)) == ("ok", "new\n", [])


async def test_ignored_files_outlast_a_brake(repo):
    then = "return await agent('cat build/dep')"
    await start(repo, "mkdir build; echo dep >build/dep", then, limits=Limits(max_agents=1))
    report = await resume(repo, limits=Limits(max_agents=2))
    assert (report.result, folders(repo), repo.git("branch")) == ("dep", [], "* main")


async def test_a_commit_that_an_agent_looked_back_from_is_kept(repo):
    report = await start(repo, f"{EDIT}; git commit -qam Mine; git checkout -q HEAD~")
    assert "left commits behind" in report.error.message
    sh(folders(repo)[0], "git switch -q -")
    assert ((await resume(repo)).status, repo.read("a.txt")) == ("ok", "new\n")


async def test_a_tree_within_a_tree_merges_through_it_across_a_pause(repo):
    inner = "async with worktree('inner') as inner:"
    steps = f"await write_text('b.txt', 'b'); {PAUSE.replace('tree', 'inner')}"
    await start(repo, then=f"{inner} {steps}\n            {MERGE}")
    assert ((await resume(repo)).status, folders(repo)) == ("ok", [])
    assert (repo.read("a.txt"), repo.read("b.txt")) == ("new\n", "b")


@pytest.mark.parametrize(
    ("setup", "work"),
    [
        ("git config branch.main.mergeOptions --squash", ""),
        ("git config branch.main.mergeOptions '-s ours'", ""),
        ("git config merge.verifySignatures true", ""),
        ("git config core.autocrlf true; git config core.safecrlf true", ""),
        ("git sparse-checkout set elsewhere", ""),
        ("", "git switch -qc mine"),
        (SUBMODULE, f"{LOCAL} update --init"),
    ],
)
async def test_a_merge_lands_however_git_is_set_up(repo, setup, work):
    sh(repo.root, setup)
    report = await start(repo, f"{work}\nmkdir d; echo work >d/x")
    assert (report.status, repo.git("show", "main:d/x"), folders(repo)) == ("ok", "work", [])
    assert repo.git("status", "--short") == ""


async def test_no_hook_runs(repo):
    for name in ("reference-transaction", "post-index-change", "post-checkout", "post-merge"):
        repo.write(f".git/hooks/{name}", f"#!/bin/sh\ntouch '{repo.root}/ran'\n").chmod(0o755)
    await start(repo, then=f"await tree.diff(); {PAUSE}")
    assert ((await resume(repo)).status, (repo.root / "ran").exists()) == ("ok", False)


@pytest.mark.parametrize(("mine", "work"), [("d", "mkdir d; echo >d/x"), ("d/x", "echo >d")])
async def test_a_file_where_a_folder_goes_is_a_conflict(repo, mine, work):
    repo.write(mine, "mine")
    assert ((await start(repo, work)).error.type, repo.read(mine)) == ("MergeConflict", "mine")


async def test_without_snapshots_it_warns_when_an_item_is_handed_the_tree_of_another(repo):
    repo.write("pyflow.toml", "snapshots = false")
    flow = """
        async def main(items: list[str]):
            for item in items:
                async with worktree():
                    await write_text(item, "work")
    """
    await repo.run(flow, args={"items": ["a"]})
    await repo.run(args={"items": ["a", "b"]})
    assert "holds what" not in logged(repo)
    await repo.run(args={"items": ["b"]})
    assert "`write b` starts in a worktree that holds what `write a` wrote" in logged(repo)
