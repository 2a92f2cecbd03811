"""An isolated run leaves the checkout alone until `apply`, which is all or nothing."""

import itertools
import os
import shutil
import signal
import sys
from pathlib import Path

import anyio
import pytest

import pyflow
from pyflow._api.apply import apply
from pyflow._api.undo import undo
from pyflow._store import cleanup, freeing
from pyflow.testing import FakeVendor, Reply

LINES = "one\ntwo\nthree\nfour\nfive\n"
FLOW = """
    async def main(word: str = "fixed") -> str:
        await write_text("a.txt", (await read_text("a.txt")).replace("five", word))
        await write_text("new/b.txt", "new\\n")
        await command(["rm", "old.txt"])
        return await read_text("mine.txt")
"""
AS_IT_WAS = {"a.txt": LINES, "old.txt": "old\n", "mine.txt": "uncommitted\n"}
APPLIED = {
    "a.txt": LINES.replace("five", "fixed"),
    "new/b.txt": "new\n",
    "mine.txt": "uncommitted\n",
}


def files(project):
    found = (path for path in project.root.rglob("*") if path.suffix in (".txt", ".tmp"))
    named = {str(path.relative_to(project.root)): path for path in found}
    return {
        name: path.read_text()
        for name, path in named.items()
        if not name.startswith((".git", ".pyflow/"))
    }


def tree_of(report):
    return Path(report._run.header.root)


@pytest.fixture
def repo(project):
    project.flow(FLOW), project.write("a.txt", LINES), project.write("old.txt", "old\n")
    project.commit(), project.write("mine.txt", "uncommitted\n")
    return project


@pytest.fixture
async def report(repo):
    report = await repo.run(isolate=True, allow=["rm *"])
    assert (report.status, report.result, files(repo)) == ("ok", "uncommitted\n", AS_IT_WAS)
    return report


async def test_apply_merges_with_later_edits_and_undo_takes_it_back(repo, report):
    head = repo.git("rev-parse", "HEAD")
    repo.write("a.txt", LINES.replace("one", "mine")), repo.write("mine.txt", "later\n")
    before = files(repo)
    resumed = await repo.run()
    assert (resumed.status, resumed.result) == ("ok", "uncommitted\n")

    foreseen = await apply(repo.run_dir, dry_run=True)
    assert files(repo) == before
    assert (await apply(repo.run_dir)).changes == foreseen.changes != []
    after = APPLIED | {"a.txt": "mine\ntwo\nthree\nfour\nfixed\n", "mine.txt": "later\n"}
    assert files(repo) == after and (await apply(repo.run_dir)).changes == []
    assert (repo.git("rev-parse", "HEAD"), repo.git("diff", "--cached")) == (head, "")

    freeing.free_snapshots(repo.root)
    assert (await undo(repo.run_dir)).problem is None and files(repo) == before
    await apply(repo.run_dir)
    assert files(repo) == after


@pytest.mark.slow
async def test_a_conflict_changes_nothing_and_keep_gets_past_it(repo, report):
    repo.write("a.txt", "mine\n")
    refused = await apply(repo.run_dir)
    assert (refused.conflicts, files(repo)) == (["a.txt"], AS_IT_WAS | {"a.txt": "mine\n"})
    assert (await apply(repo.run_dir, keep=["a.*"])).problem is None
    assert files(repo) == APPLIED | {"a.txt": "mine\n"}


@pytest.mark.slow
async def test_a_redone_fix_replaces_the_one_that_was_applied(repo, report):
    await apply(repo.run_dir)
    repo.write("new/b.txt", "touched up\n")
    assert (await repo.run(args={"word": "better"}, rewind=True)).status == "ok"
    assert (await apply(repo.run_dir)).changes == [{"path": "a.txt", "status": "modified"}]
    better = LINES.replace("five", "better")
    assert files(repo) == APPLIED | {"a.txt": better, "new/b.txt": "touched up\n"}


@pytest.mark.slow
async def test_a_tree_that_was_removed_loses_nothing(repo, report):
    shutil.rmtree(tree_of(report))
    assert (await apply(repo.run_dir)).notes == [] and files(repo) == APPLIED
    again = await repo.run()
    assert (again.status, again.result) == ("ok", "uncommitted\n")
    assert all(each.reused for each in again.records)
    done = await apply(repo.run_dir)
    assert (done.changes, done.notes, files(repo)) == ([], [], APPLIED)


def killed_at(step, work):
    """Do `work` in a fork, which dies at its `step`th rename or removal. Whether it did."""
    if not (pid := os.fork()):
        steps = itertools.count(1)

        def count(event, _):
            if event in ("os.rename", "os.remove") and next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(count)
        try:
            anyio.run(work)
        finally:
            os._exit(0)
    return os.waitpid(pid, 0)[1] != 0


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_after_a_kill_at_any_step_one_more_apply_gives_the_right_files(repo):
    anyio.run(lambda: repo.run(isolate=True, allow=["rm *"]))
    seen = []
    for step in itertools.count(1):
        was_killed = killed_at(step, lambda: apply(repo.run_dir))
        seen.append(files(repo))
        assert anyio.run(apply, repo.run_dir).problem is None and files(repo) == APPLIED
        assert anyio.run(undo, repo.run_dir).problem is None and files(repo) == AS_IT_WAS
        if not was_killed:
            break
    assert any(each not in (AS_IT_WAS, APPLIED) for each in seen)


@pytest.mark.slow
async def test_gc_keeps_a_tree_until_all_in_it_is_applied(repo):
    report = await repo.run(isolate=True, allow=["rm *"], run_dir=None)

    def collect():
        verdicts = []
        cleanup.collect(repo.root, 0, dry_run=False, tell=verdicts.append)
        return [each.reason for each in verdicts]

    assert collect() == ["it has work that is not applied"]
    await apply(Path(report.run_dir))
    (by_hand := tree_of(report) / "by hand").touch()
    assert collect() == ["it has work that is not applied"]
    assert (await apply(Path(report.run_dir))).notes[0].endswith("are left out: by hand")
    by_hand.unlink()
    assert (await apply(Path(report.run_dir))).notes == []
    assert collect() == ["it is old"] and not tree_of(report).exists()
    assert (repo.git("branch"), files(repo)) == ("* main", APPLIED)


@pytest.mark.slow
async def test_the_config_isolates_and_sets_up_and_merges_stay_in_the_tree(repo):
    repo.write("pyflow.toml", 'isolate = true\n[worktrees]\nsetup = [["touch", "ready"]]')
    flow = """
        async def main():
            async with worktree("side") as tree:
                await write_text("mine.txt", await read_text("mine.txt") + "merged\\n")
                await tree.merge()
            return await read_text("ready")
    """
    log = repo.git("log")
    report = await repo.run(flow)
    assert (report.status, files(repo), repo.git("log")) == ("ok", AS_IT_WAS, log)
    assert (await apply(repo.run_dir)).changes == [{"path": "mine.txt", "status": "modified"}]
    assert repo.read("mine.txt") == "uncommitted\nmerged\n"


@pytest.mark.slow
async def test_until_green_sees_an_uncommitted_test_and_nothing_that_comes_later(repo):
    repo.write("check.sh", "touch dropping; grep -q fixed a.txt && grep -q uncommitted mine.txt")

    def fix(request):
        repo.write("mine.txt", "meanwhile\n")
        return Reply("Fixed.", writes={"a.txt": APPLIED["a.txt"]})

    options = {"args": {"test": "sh check.sh"}, "allow": ["sh *"], "run_dir": repo.run_dir}
    report = await pyflow.run(
        "until_green", vendor=FakeVendor(fix), project=repo.root, isolate=True, **options
    )
    assert (report.status, report.result) == ("ok", ["Fixed."])
    done = repo.cli("apply")
    assert (done.returncode, done.json["changes"]) == (0, [{"path": "a.txt", "status": "modified"}])
    assert repo.read("mine.txt") == "meanwhile\n" and not (repo.root / "dropping").exists()


async def test_what_cannot_be_isolated_or_applied_says_why(project):
    with pytest.raises(pyflow.UsageError, match="needs a git repository with a commit"):
        await project.run("async def main(): pass", isolate=True)
    await project.run()
    with pytest.raises(pyflow.UsageError, match="was not begun isolated"):
        await project.run(isolate=True)
    with pytest.raises(pyflow.UsageError, match="is no isolated run"):
        await apply(project.run_dir)


async def test_a_run_that_cannot_begin_leaves_no_tree(repo):
    repo.flow("async def main(): await agent('Go')")
    with pytest.raises(pyflow.UsageError, match="vendor"):
        await pyflow.run(repo.root / "flow.py", project=repo.root, isolate=True)
    assert (repo.git("branch"), repo.git("worktree", "list").count("\n")) == ("* main", 0)


async def test_an_absolute_path_in_an_argument_leads_to_the_tree_unless_git_ignores_it(repo):
    repo.write(".gitignore", "tools/\n")
    repo.write("tools/rm", '#!/bin/sh\nrm "$1"\n').chmod(0o755)
    flow = """
        async def main(argv: list[str], beside: str) -> str:
            await command(argv)
            return beside
    """
    args = {"argv": [f"{repo.root}/tools/rm", f"{repo.root}/old.txt"], "beside": f"{repo.root}-2"}
    for again in (args, args, None):
        report = await repo.run(flow, args=again, isolate=True, allow=["*"])
        assert (report.status, report.result, files(repo)) == ("ok", args["beside"], AS_IT_WAS)
        assert not (tree_of(report) / "old.txt").exists()
