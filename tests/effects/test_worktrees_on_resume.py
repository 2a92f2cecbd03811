"""What a resume makes of worktrees and merges after the flow, the files or the branches change."""

import shutil

import pytest

from pyflow._api.undo import undo
from pyflow._store.places import all_worktrees
from pyflow.errors import UsageError
from tests.git.test_worktrees_safety import folders, sh
from tests.support.file_agents import file_agent

pytestmark = pytest.mark.slow

slow = pytest.mark.slow
FIX = """
    async def main(fix: str, pause: bool = False, merge: bool = True, message: str = "Fix"):
        async with worktree("t") as tree:
            await agent(fix, access="write", label="fix")
            tested = await command(["cat", "a"], access="read", label="test")
            if pause:
                await ask("Go on?")
            if merge:
                await tree.merge(message)
            return tested.stdout
"""
COLLECT = """
    async def change(fix):
        async with worktree(fix.split()[1]) as tree:
            await agent(fix, access="write")
            await tree.merge(fix)
    async def main(fixes: list[str], last: str = "look a", branch: str | None = "out"):
        async with worktree("all", branch=branch) as tree:
            await parallel(map(change, fixes), limit=1)
            await agent(last, access="write")
            if branch is None:
                await tree.merge("All")
            return (await command(["cat", "a", "b"], access="read", label="test")).stdout
"""
FIXES = ["add a one", "add b two"]


@pytest.fixture
def repo(project):
    for name in "ab":
        project.write(name, f"{name}\n")
    project.write(".gitignore", "flow.py\npyflow.toml\n")
    project.commit()
    project.args = {}
    return project


async def run(repo, flow=None, *, answers=None, redo_stale=False, **args):
    repo.args |= args
    options = {"allow": ["cat *", "git *"], "args": repo.args, "answers": answers}
    return await repo.run(flow, file_agent(simulated=False), redo_stale=redo_stale, **options)


def yes(question):
    return "yes"


def live(report):
    return [each.label for each in report.records if not each.reused]


def subjects(repo, branch="main"):
    return repo.git("log", "--reverse", "--format=%s", branch).splitlines()[1:]


def assert_clean(repo, report, *branches):
    assert (report.status, report.error, report._run.last.end.stale) == ("ok", None, ())
    assert (repo.git("status", "--short"), folders(repo)) == ("", [])
    assert repo.git("branch", "--format=%(refname:short)").split() == ["main", *branches]


async def test_a_test_that_ran_on_a_branch_without_a_merge_runs_again_once_that_is_restored(repo):
    flow = """
        async def main():
            async with worktree("t") as tree:
                await agent("add a one", access="write")
                await tree.merge()
            return (await command(["cat", "a"], access="read", label="test")).stdout
    """
    await run(repo, flow)
    repo.git("switch", "-c", "before", "HEAD~")
    assert (await run(repo)).result == "a\n"
    await undo(repo.run_dir)
    repo.git("switch", "main")
    report = await run(repo)
    assert (report.result, report.stale) == ("a\none\n", [])


async def test_a_merge_that_was_reset_away_is_restored_as_a_new_commit(repo):
    await run(repo, FIX, fix="add a one")
    repo.git("reset", "--hard", "HEAD~")
    assert [each.label for each in (await run(repo)).stale] == ["merge t"]
    report = await run(repo, redo_stale=True)
    assert (live(report), repo.read("a"), subjects(repo)) == ([], "a\none\n", ["Fix"])
    assert_clean(repo, report)


async def test_of_an_edited_fix_only_the_new_one_is_merged(repo):
    await run(repo, FIX, fix="add a one; add b one", pause=True)
    report = await run(repo, fix="add a two", answers=yes)
    assert (repo.read("a"), repo.read("b"), subjects(repo)) == ("a\ntwo\n", "b\n", ["Fix"])
    assert_clean(repo, report)


async def test_one_commit_turns_an_old_fix_into_the_new_and_going_back_costs_nothing(repo):
    await run(repo, FIX, fix="add a one")
    report = await run(repo, fix="add a two")
    assert (repo.read("a"), subjects(repo)) == ("a\ntwo\n", ["Fix", "Fix"])
    assert_clean(repo, report)
    report = await run(repo, fix="add a one")
    assert (repo.read("a"), report.result, report.calls.live) == ("a\none\n", "a\none\n", 0)
    assert_clean(repo, report)


@slow
@pytest.mark.parametrize("edit", [{"message": "Mend"}, {"fix": "add a one; add b two"}])
async def test_a_merge_answers_for_the_superseded_one_that_it_builds_on(repo, edit):
    start = repo.git("rev-parse", "HEAD")
    await run(repo, FIX, fix="add a one")
    assert_clean(repo, await run(repo, **edit))
    merged = repo.git("rev-parse", "HEAD^{tree}")
    repo.git("reset", "--hard", start)
    report = await run(repo, redo_stale=True)
    assert (live(report), repo.git("rev-parse", "HEAD^{tree}")) == ([], merged)
    assert_clean(repo, report)


@slow
async def test_a_merge_that_a_later_one_undid_is_restored_only_with_it(repo):
    flow = """
        async def main():
            async with worktree("t") as tree:
                for fix in ("set draft x", "remove draft; add a one"):
                    await agent(fix, access="write")
                    await tree.merge(fix)
    """
    await run(repo, flow)
    made = subjects(repo)
    for was_reset in (False, True):
        assert_clean(repo, await run(repo, redo_stale=was_reset))
        assert (subjects(repo), repo.git("ls-files", "draft")) == (made, "")
        repo.git("reset", "--hard", "HEAD~2")


@slow
async def test_an_edit_to_a_paused_tree_stands_and_is_tested_before_it_is_merged(repo):
    await run(repo, FIX, fix="add a one", pause=True)
    (folders(repo)[0] / "a").write_text("mine\na\none\n")
    report = await run(repo, answers=yes)
    assert (report.result, repo.read("a"), report.calls.live) == (*["mine\na\none\n"] * 2, 0)


@slow
@pytest.mark.parametrize("caught", [False, True])
async def test_a_conflict_that_was_resolved_by_hand_is_tested_before_it_is_merged(repo, caught):
    flow = FIX.replace("tree.merge(message)", f"parallel([tree.merge(message)], settle={caught})")
    await run(repo, flow, fix="add a one", pause=True)
    sh(repo.root, "echo mine >>a; git commit -qam Mine")
    assert (await run(repo, answers=yes)).status == ("partial" if caught else "failed")
    resolve = "git merge -q main || true; sed -i '/^[<=>]/d' a; git commit -qam Resolved"
    if caught:  # The block has ended, so the work is on its branch alone.
        branch = repo.git("branch", "--list", "pyflow/*")
        sh(repo.root, f"git switch -q {branch}; {resolve}; git switch -q main")
    else:
        sh(folders(repo)[0], resolve)
    assert [each.label for each in (await run(repo, answers=yes)).stale] == ["test"]
    report = await run(repo, answers=yes, redo_stale=True)
    assert (report.result, repo.read("a")) == ("a\none\nmine\n",) * 2
    assert_clean(repo, report)


@slow
@pytest.mark.parametrize("merge", [True, False])
async def test_work_whose_folder_and_branch_were_removed_is_restored(repo, merge):
    await run(repo, FIX, fix="add a one; set new x", pause=True, merge=merge)
    branch = sh(folders(repo)[0], "git branch --show-current")
    sh(repo.root, f"git worktree remove --force '{folders(repo)[0]}'; git branch -D {branch}")
    report = await run(repo, answers=yes)
    home = "main" if merge else branch
    assert (report.calls.live, repo.git("show", f"{home}:a", f"{home}:new")) == (0, "a\none\nx")
    assert_clean(repo, report, *[] if merge else [branch])


@slow
async def test_unmerged_work_comes_back_with_its_branch_unless_a_person_has_merged_it(repo):
    await run(repo, FIX, fix="add a one", merge=False)
    branch = repo.git("branch", "--list", "pyflow/*")
    repo.git("branch", "-D", branch)
    sh(repo.root, "git reflog expire --expire=now --all; git gc -q --prune=now")
    report = await run(repo)
    assert (live(report), repo.git("show", f"{branch}:a")) == ([], "a\none")
    assert_clean(repo, report, branch)
    sh(repo.root, f"git merge -q --squash {branch}; git commit -qm Mine; git branch -D {branch}")
    assert_clean(repo, await run(repo))


@slow
async def test_a_tree_that_came_back_and_was_removed_keeps_its_work_on_its_branch(repo):
    await run(repo, FIX, fix="add a one", merge=False)
    await run(repo, FIX.replace("return tested.stdout", "await read_text('b'); await ask('Go?')"))
    branch = sh(folders(repo)[0], "git branch --show-current")
    sh(repo.root, f"git worktree remove --force '{folders(repo)[0]}'; git branch -D {branch}")
    await run(repo, FIX.replace("    async with", "    raise ValueError\n        async with", 1))
    report = await run(repo, FIX)
    assert (report.calls.live, repo.git("show", f"{branch}:a")) == (0, "a\none")
    assert_clean(repo, report, branch)


@slow
async def test_a_tree_that_is_made_again_does_not_bring_back_a_fix_that_was_rewound(repo):
    await run(repo, FIX, fix="add a one", merge=False)
    await run(repo, fix="add a two", pause=True, merge=True)
    branch = sh(folders(repo)[0], "git branch --show-current")
    sh(repo.root, f"git worktree remove --force '{folders(repo)[0]}'; git branch -D {branch}")
    report = await run(repo, answers=yes)
    assert (report.calls.live, repo.read("a")) == (0, "a\ntwo\n")
    assert_clean(repo, report)


@slow
async def test_git_in_a_tree_that_comes_back_shows_the_work_as_a_fresh_run_would(repo):
    flow = FIX.replace('"cat", "a"', '"git", "diff", "-U0"')
    await run(repo, flow, fix="add a one")
    diff = (await run(repo, fix="add a two")).result
    assert (diff.endswith(" a\n+two\n"), "one" in diff) == (True, False)


@slow
@pytest.mark.parametrize(("loss", "asks"), [("-D out", False), ("-f out out~", True)])
async def test_merges_that_are_gone_from_a_collecting_branch_are_restored(repo, loss, asks):
    await run(repo, COLLECT, fixes=FIXES)
    sh(repo.root, f"git branch {loss}")
    report = await run(repo)
    if asks:
        assert [each.flags[0] for each in report.stale] == ["--redo-stale"]
        report = await run(repo, redo_stale=True)
    assert (report.calls.live, subjects(repo, "out"), subjects(repo)) == (0, FIXES, [])
    assert_clean(repo, report, "out")


@slow
async def test_undo_reverts_the_merges_on_a_collecting_branch_and_a_resume_restores_them(repo):
    await run(repo, COLLECT, fixes=FIXES)
    repo.git("switch", "-q", "out")
    done = await undo(repo.run_dir)
    assert (done.problem, len(done.calls), repo.git("diff", "main")) == (None, 2, "")
    assert subjects(repo, "out") == [*FIXES, *(f'Revert "{fix}"' for fix in reversed(FIXES))]
    with pytest.raises(UsageError, match="the branch out is checked out in"):
        await run(repo)
    repo.git("switch", "-q", "main")
    report = await run(repo)
    assert (live(report), subjects(repo, "out")[4:]) == ([], FIXES)
    assert_clean(repo, report, "out")


@slow
async def test_an_undo_that_git_refuses_half_way_leaves_the_files_as_they_were(repo):
    flow = FIX.replace("return tested.stdout", "pass") + "        await write_text('a', 'last')"
    await run(repo, flow, fix="add a one")
    repo.commit()  # To take the last write out now leaves a change in the way of the revert.
    assert (await undo(repo.run_dir)).conflicts == ["a"]
    assert (repo.read("a"), repo.git("status", "--short")) == ("last", "")


@slow
@pytest.mark.parametrize("branch", ["out", None])
async def test_an_outer_tree_rewinds_its_merges_and_its_own_writes(repo, branch):
    await run(repo, COLLECT, fixes=FIXES, last="add a end", branch=branch)
    for fixes in (["add a new", "add b two"], FIXES):
        report = await run(repo, fixes=fixes)
        home, wanted = branch or "main", f"a\n{fixes[0][6:]}\nend\nb\ntwo"
        assert (repo.git("show", f"{home}:a", f"{home}:b"), report.result) == (
            wanted,
            wanted + "\n",
        )
        assert_clean(repo, report, *filter(None, [branch]))
    assert report.calls.live == 0


@slow
@pytest.mark.parametrize("is_undone", [False, True])
async def test_a_paused_outer_tree_survives_an_undo_or_the_removal_of_its_folder(repo, is_undone):
    flow = COLLECT.replace("if branch is", "await ask('Go on?')\n            if branch is")
    await run(repo, flow, fixes=FIXES, last="add a end", branch=None)
    if is_undone:
        assert (await undo(repo.run_dir)).problem is None
        assert (folders(repo)[0] / "a").read_text() == "a\n"
    else:
        shutil.rmtree(all_worktrees())
    report = await run(repo, answers=yes)
    assert (report.calls.live, repo.read("a"), repo.read("b")) == (0, "a\none\nend\n", "b\ntwo\n")
    assert_clean(repo, report)


async def test_work_that_was_taken_back_does_not_return_from_the_branch_of_a_removed_folder(repo):
    await run(repo, FIX, fix="add a one", pause=True)
    branch = repo.git("for-each-ref", "--format=%(refname) %(objectname)", "refs/heads/pyflow")
    await run(repo, fix="add b two", pause=True)
    repo.git("update-ref", *branch.split())  # A kill leaves it so, since the work is not saved.
    shutil.rmtree(all_worktrees())
    report = await run(repo, fix="add b two", pause=True, answers=yes)
    assert (report.status, report.calls.live) == ("ok", 0)
    assert (repo.read("a"), repo.read("b")) == ("a\n", "b\ntwo\n")
