import errno
import os
import shutil
from pathlib import Path

import anyio
import pytest

from pyflow import AgentError, UsageError
from pyflow._api.preview import preview
from pyflow._api.reports import report
from pyflow._api.runs import RunOptions
from pyflow._api.undo import undo
from pyflow._files import plans
from pyflow._store import index_lines
from pyflow.testing import FakeVendor, Reply, calls
from tests.api.test_changes import LINES, WRITE, files_in, patch_of
from tests.git.flows import sh, shell
from tests.support.file_agents import file_agent
from tests.support.vendors import Scripted

pytestmark = pytest.mark.anyio

TWO = """
    async def main():
        await agent("add a.txt one", access="write", label="first")
        await agent("set src/b.txt two", access="write", label="second")
"""


@pytest.fixture
async def written(project):
    """The files from before a run of two writes."""
    project.write("a.txt", LINES)
    project.flow(TWO)
    before = files_in(project.root)
    await project.run(vendor=file_agent())
    return before


def labels(listed):
    return [each["label"] if isinstance(each, dict) else each.label for each in listed]


async def test_undo_takes_the_run_back_and_a_resume_restores_it_for_nothing(project, written):
    after, journal = files_in(project.root), (project.run_dir / "journal.jsonl").read_bytes()
    foreseen = await undo(project.run_dir, dry_run=True)
    assert files_in(project.root) == after
    assert (project.run_dir / "journal.jsonl").read_bytes() == journal

    done = await undo(project.run_dir)
    assert labels(done.calls) == ["second", "first"]
    assert (foreseen.calls, foreseen.changes, done.stays) == (done.calls, done.changes, [])
    assert files_in(project.root) == written
    view = report(project.run_dir)
    assert (view.status, [each.state for each in view.records]) == ("ok", ["taken back"] * 2)
    assert patch_of(project).patch() == b""
    assert b"+one" in patch_of(project, "first").patch()
    assert (await undo(project.run_dir)).calls == []

    vendor = file_agent()
    resumed = await project.run(vendor=vendor)
    assert (files_in(project.root), vendor.prompts, resumed.stale) == (after, [], [])
    assert [each.state for each in resumed.records] == ["restored"] * 2
    assert [each.state for each in (await project.run()).records] == ["reused"] * 2


async def test_one_call_goes_alone_and_a_later_edit_survives(project, written):
    project.write("a.txt", project.read("a.txt").replace("line 0", "mine"))
    (project.root / "a.txt").chmod(0o444)
    assert labels((await undo(project.run_dir, "first")).calls) == ["first"]
    assert project.read("a.txt") == LINES.replace("line 0", "mine")
    assert (project.root / "a.txt").stat().st_mode & 0o777 == 0o444
    assert project.read("src/b.txt") == "two\n"


async def test_on_a_conflict_nothing_changes(project, written):
    project.write("a.txt", f"{LINES}one, but better\n")
    before = files_in(project.root)
    done = await undo(project.run_dir)
    assert (done.conflicts, done.calls) == (["a.txt"], [])
    assert "Nothing was changed" in done.problem
    assert files_in(project.root) == before


async def test_it_never_writes_through_a_link_that_replaced_a_folder(project, tmp_path):
    project.write("src/a.txt", "old\n")
    await project.run(WRITE, FakeVendor({"*": Reply("", writes={"src/a.txt": "new\n"})}))
    outside = Path(shutil.move(project.root / "src", tmp_path / "outside"))
    (project.root / "src").symlink_to(outside)
    await undo(project.run_dir)
    await project.run()
    assert files_in(outside) == {"a.txt": (b"new\n", 0)}
    assert (project.root / "src").is_symlink()


async def test_a_path_with_odd_bytes_goes_and_comes_back(project):
    name = os.fsdecode(b"caf\xe9\n.txt")
    await project.run(
        WRITE, Scripted(lambda *_: str(project.write(name, "x").exists()), simulated=False)
    )
    assert (await undo(project.run_dir, yes=True)).changes == [{"path": name, "status": "added"}]
    assert not (project.root / name).exists()
    await project.run()
    assert project.read(name) == "x"


async def test_calls_that_share_a_change_are_taken_back_together(project):
    started, both = [], anyio.Event()

    async def reply(request, emit):
        started.append(request.prompt)
        if len(started) == 2:
            both.set()
        await both.wait()
        project.write("shared.txt", "x")
        return "done"

    flow = 'async def main():\n    await asyncio.gather(*(agent(x, access="write") for x in "ab"))'
    await project.run(flow, Scripted(reply, simulated=False, virtual_time=False))
    assert (await undo(project.run_dir, "a")).unsure == ["shared.txt"]
    assert sorted(labels((await undo(project.run_dir, "a", yes=True)).calls)) == ["a", "b"]
    assert not (project.root / "shared.txt").exists()


async def test_it_lists_what_it_cannot_take_back(project):
    project.write("pyflow.toml", "snapshot_file_mb = 0.001")
    script = "echo new > a.txt; printf %2000s > large; git add a.txt; git commit -qm Mine"
    project.flow(f'async def main():\n    await command(["sh", "-c", {script!r}], label="build")')
    project.commit()
    assert (await project.run(allow=["sh *"])).status == "ok"

    assert "no snapshot has large" in (await undo(project.run_dir, yes=True)).problem
    assert project.read("a.txt") == "new\n"
    done = await undo(project.run_dir, yes=True, keep=["large"])
    commit, commands = done.stays
    assert (done.problem, done.changes) == (None, [{"path": "a.txt", "status": "added"}])
    assert commit == f"the commit {project.git('rev-parse', 'HEAD'):.12} Mine"
    assert "`build`" in commands
    assert (project.root / "large").exists()
    assert report(project.run_dir).undone == "part"


async def test_a_merge_is_reverted_and_unmerged_work_stays_on_its_branch(project):
    flow = """
        async def main():
            async with worktree("in") as tree:
                await agent("set a.txt one", access="write", label="fix")
                await tree.merge("Add a")
            async with worktree("apart"):
                await write_text("b.txt", "two")
    """
    project.flow(flow)
    project.commit()
    await project.run(vendor=file_agent())
    assert "For the merge: pyflow undo" in (await undo(project.run_dir, "fix")).stays[0]

    done = await undo(project.run_dir)
    assert "`worktree apart`: it is on the branch pyflow/" in done.stays[0]
    assert project.git("log", "--format=%s").split("\n") == ['Revert "Add a"', "Add a", "Work"]
    assert not (project.root / "a.txt").exists()

    assert (await project.run()).calls.live == 0
    assert (project.read("a.txt"), project.git("status", "--porcelain")) == ("one\n", "")


async def test_without_snapshots_it_says_so_and_changes_nothing(project, written):
    shutil.rmtree(project.root / ".pyflow/runs/.snapshots")
    before = files_in(project.root)
    assert "snapshots that this needs are not here" in (await undo(project.run_dir)).problem
    assert files_in(project.root) == before


async def test_a_run_of_format_1_says_so(project):
    project.run_dir.mkdir()
    released = Path(__file__).parent.parent / "journal/formats/1.jsonl"
    shutil.copy(released, project.run_dir / "journal.jsonl")
    assert "count as your own edits" in (await undo(project.run_dir)).problem
    assert "count as your own edits" in patch_of(project).notes[0]
    assert calls(report(project.run_dir))[0].inputs["opaque"]


async def test_a_running_run_is_refused(project):
    async def reply(request):
        with pytest.raises(UsageError, match="still running"):
            await undo(project.run_dir)
        return "refused"

    assert calls(await project.run(WRITE, FakeVendor(reply)))[0].value == "refused"


async def test_undo_answers_the_question_about_a_write_that_is_in_a_commit(project, written):
    project.commit()
    paused = await project.run(TWO.replace("src/b.txt", "c.txt"), file_agent())
    (write,) = paused.stale
    assert (paused.status, write.label, write.paths) == ("paused", "second", ["src/b.txt"])
    await undo(project.run_dir, write.id)
    assert report(project.run_dir).stale == []
    assert (await project.run(vendor=file_agent())).status == "ok"


async def test_a_preview_says_what_the_resume_then_does(project, written):
    await undo(project.run_dir, "first")
    project.flow(TWO.replace("src/b.txt", "c.txt"))
    before, journal = files_in(project.root), (project.run_dir / "journal.jsonl").read_bytes()
    vendor = file_agent()

    plan = await preview(RunOptions(run_dir=project.run_dir, vendor=vendor, rewind=True))

    assert (files_in(project.root), vendor.prompts) == (before, [])
    assert (project.run_dir / "journal.jsonl").read_bytes() == journal
    assert [labels(each) for each in (plan.restored, plan.taken_back)] == [["first"], ["second"]]
    assert [(each.label, each.why) for each in plan.again] == [("second", "prompt changed")]
    assert not plan.complete
    resumed = await project.run(vendor=vendor, rewind=True)
    assert [each.state for each in resumed.records] == ["restored", "ok"]
    assert [each.id for each in resumed.rewound] == [each.id for each in plan.taken_back]


async def test_a_preview_names_the_calls_that_lie_beyond_a_new_answer(project):
    flow = 'async def main():\n    for x in "abc":\n        await agent(f"look {x}", label=x)'
    await project.run(flow, file_agent())
    for name in "ac":
        project.write(name, "new")
    plan = await preview(RunOptions(run_dir=project.run_dir, vendor=file_agent()))
    assert [(each.label, each.why) for each in (*plan.again, *plan.later)] == [
        ("a", "a changed"),
        ("b", None),
        ("c", "c changed"),
    ]


async def test_on_a_full_disk_no_file_changes_and_the_next_undo_goes_on(
    project, written, monkeypatch
):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    after = files_in(project.root)
    with monkeypatch.context() as patched:
        patched.setattr(plans, "_write_draft", full)
        assert "No space left" in (await undo(project.run_dir)).problem
    assert files_in(project.root) == after
    assert labels((await undo(project.run_dir)).calls) == ["second", "first"]
    assert files_in(project.root) == written


async def test_a_listing_that_reads_only_a_journals_ends_sees_past_an_undo(
    project, written, monkeypatch
):
    await undo(project.run_dir)
    monkeypatch.setattr(index_lines, "_MOST", 0)
    summary = index_lines.read_line(project.run_dir).summary
    assert (summary.status, summary.calls) == ("ok", None)


async def test_work_in_a_worktree_that_kept_its_folder_goes_and_comes_back(project):
    flow = """
        async def main():
            async with worktree("w") as tree:
                await agent("set a.txt one", access="write")
                await agent("look a.txt")
                raise ValueError
                await tree.merge()
    """
    project.flow(flow)
    project.commit()
    failed = await project.run(vendor=file_agent())
    file = Path(failed.records[0].value["path"], "a.txt")
    assert (failed.files_changed, file.exists()) == ((0, 1), True)
    assert (await undo(project.run_dir)).changes == [{"path": "a.txt", "status": "added"}]
    assert not file.exists()

    resumed = await project.run(flow.replace("raise ValueError", "pass"), file_agent())
    assert (resumed.calls.live, resumed.stale, project.read("a.txt")) == (0, [], "one\n")


async def test_an_edit_in_the_way_of_a_revert_keeps_the_other_writes_too(project):
    flow = """
        async def main():
            async with worktree("w") as tree:
                await write_text("a.txt", "one")
                await tree.merge()
            await write_text("b.txt", "two")
    """
    project.flow(flow)
    project.commit()
    await project.run()
    project.write("a.txt", "mine")
    before = files_in(project.root), project.git("rev-parse", "HEAD")
    assert (await undo(project.run_dir)).conflicts == ["a.txt"]
    assert (files_in(project.root), project.git("rev-parse", "HEAD")) == before


async def test_a_write_on_top_of_a_merge_goes_with_it(project):
    flow = """
        async def main():
            async with worktree("w") as tree:
                await write_text("a.txt", "one")
                await tree.merge()
            await write_text("a.txt", "two")
    """
    project.flow(flow)
    project.commit()
    await project.run()
    assert (await undo(project.run_dir)).problem is None
    assert (project.git("status", "--porcelain"), project.git("ls-files")) == ("", "flow.py")
    assert ((await project.run()).stale, project.read("a.txt")) == ([], "two")


async def test_what_a_failed_write_left_is_shown_and_undone(project):
    broken = Reply(AgentError("it broke", kind="model_refused"), writes={"a.txt": "half"})
    assert (await project.run(WRITE, FakeVendor({"*": broken}))).status == "failed"
    assert b"+half" in patch_of(project).patch()
    await undo(project.run_dir)
    resumed = await project.run()
    assert (resumed.status, resumed.stale) == ("ok", [])
    assert not (project.root / "a.txt").exists()


async def test_writes_that_git_has_stashed_are_not_taken_back_again(project):
    project.write("a.txt", LINES)
    project.flow(TWO)
    project.commit()
    await project.run(vendor=file_agent())
    project.git("stash", "-q")
    assert labels((await undo(project.run_dir)).calls) == ["second"]
    assert project.git("status", "--porcelain") == ""


async def test_with_snapshots_off_it_says_so(project):
    project.write("pyflow.toml", "snapshots = false")
    await project.run(TWO, file_agent(simulated=False))
    assert "snapshots = false" in (await undo(project.run_dir)).problem
    assert "snapshots = false" in patch_of(project).notes[0]
    assert project.read("src/b.txt") == "two\n"


async def test_no_dry_run_brings_back_a_branch_that_was_deleted(project):
    project.flow(
        'async def main():\n    async with worktree("w"):\n        await write_text("a", "")'
    )
    project.commit()
    project.git("branch", "-D", (await project.run()).records[0].value["branch"])
    await undo(project.run_dir, dry_run=True)
    await preview(RunOptions(run_dir=project.run_dir, vendor=file_agent()))
    assert project.git("branch") == "* main"
    assert b"new file" in patch_of(project).patch()


@pytest.mark.slow
@pytest.mark.parametrize("autocrlf", ["false", "true"])
@pytest.mark.parametrize("then", ["", "git add a.txt", "git commit -qam Mine"])
async def test_an_edit_elsewhere_in_a_merged_file_survives_undo_and_resume(project, autocrlf, then):
    flow = """
        async def main():
            async with worktree("w") as tree:
                await agent("sed -i s/1/one/ a.txt", access="write")
                await tree.merge()
    """
    project.write("a.txt", "".join(f"{number}\n" for number in range(1, 10)))
    project.flow(flow)
    project.commit()
    project.git("config", "core.autocrlf", autocrlf)
    await project.run(vendor=shell())
    sh(project.root, f"sed -i s/9/nine/ a.txt; {then}")
    status = project.git("status", "--porcelain=v2")[:4]
    assert (await undo(project.run_dir)).problem is None
    assert project.read("a.txt").split()[::8] == ["1", "nine"]
    assert ("nine" in project.git("show", "HEAD:a.txt")) == ("commit" in then)
    assert project.git("status", "--porcelain=v2")[:4] == status
    assert (await project.run(vendor=shell())).status == "ok"
    assert project.read("a.txt").split()[::8] == ["one", "nine"]
    assert project.git("status", "--porcelain=v2")[:4] == status
