"""What a run changed: in its records, and as a patch."""

import json
import os
import shutil
import subprocess

import pytest

from pyflow._api import changes, runs
from pyflow._api.export import export_run
from pyflow._api.reports import report
from pyflow.testing import FakeVendor, Reply, calls
from tests.support.file_agents import file_agent
from tests.support.vendors import Scripted

pytestmark = pytest.mark.anyio

WRITE = 'async def main():\n    await agent("fix", access="write")'
LINES = "".join(f"line {number}\n" for number in range(20))


def files_in(root):
    """Each file's kind and content, as git tells them apart."""
    return {
        str(each.relative_to(root)): os.readlink(each)
        if each.is_symlink()
        else (each.read_bytes(), each.stat().st_mode & 0o100)
        for each in root.rglob("*")
        if {".git", ".pyflow"}.isdisjoint(each.parts) and (each.is_symlink() or each.is_file())
    }


def patch_of(project, call=None):
    view = report(project.run_dir)
    return changes.diff_of(view, call and view.find_call(call).id)


def git_apply(folder, patch):
    subprocess.run(["git", "apply"], input=patch, cwd=folder, check=True)


async def test_a_record_says_what_the_call_read_and_changed(project):
    for name in ("old.txt", "kept.txt", "notes.txt"):
        project.write(name, "text\n")
    writes = {"old.txt": None, "kept.txt": "new\n", "src/new.bin": b"\0"}
    fake = FakeVendor(
        {"fix": Reply("done", reads=["notes.txt"], writes=writes)}, reports_reads=True
    )

    (fix,) = calls(await project.run(WRITE, fake))

    assert fix.changes == [
        {"path": "kept.txt", "status": "modified"},
        {"path": "old.txt", "status": "deleted"},
        {"path": "src/new.bin", "status": "added"},
    ]
    files = ["kept.txt", "notes.txt", "old.txt", "src/new.bin"]
    assert fix.inputs == {"files": files, "searches": [], "opaque": False}


async def test_a_later_turn_has_the_inputs_of_the_earlier_ones(project):
    flow = """
        async def main():
            async with session() as talk:
                await talk.send("look a.txt")
                await talk.send("look b.txt")
            await glob("*.md")
    """
    done = await project.run(flow, file_agent())
    (first, second), listing = calls(done), done.records[-1]
    assert (first.inputs["files"], second.inputs["files"]) == (["a.txt"], ["a.txt", "b.txt"])
    assert listing.inputs["searches"] == [{"path": "", "glob": "*.md", "pattern": None}]


async def test_git_applies_the_patch_whatever_the_files_are(project, tmp_path):
    odd = ["sp ace é.txt", 'qu"ote\\.txt', "new\nline", "\x1b[31m", os.fsdecode(b"\xff.txt"), "-x"]
    for name in ("gone", "script", "to-link", "to-folder", "dir/file", *odd[:3]):
        project.write(name, "old\n")
    (project.root / "crlf").write_bytes(b"one\r\ntwo")
    project.flow(WRITE)
    project.commit()
    copy = shutil.copytree(project.root, tmp_path / "copy")

    def reply(request, emit):
        root = request.root
        for name in ("gone", "to-link", "to-folder", "dir/file"):
            (root / name).unlink()
        (root / "dir").rmdir()
        (root / "dir").symlink_to("to-folder")
        (root / "to-link").symlink_to("script")
        (root / "script").chmod(0o755)
        (root / "crlf").write_bytes(b"one\r\nthree")
        (root / "binary").write_bytes(bytes(range(256)))
        (root / "empty").touch()
        for name in (*odd, "to-folder/inner"):
            project.write(name, "new\n")
        return "done"

    await project.run(vendor=Scripted(reply, simulated=False))
    found = patch_of(project)
    git_apply(copy, found.patch())

    assert files_in(copy) == files_in(project.root)
    assert {each.path: each.lines for each in found.files}["binary"] is None
    assert found.patch("crlf").count(b"diff --git") == 1


async def test_the_patch_leaves_out_what_a_person_did_between_two_writes(project):
    project.write("a.txt", LINES)
    flow = 'async def main():\n    await agent("add a.txt one", access="write")'
    await project.run(flow, file_agent())
    project.write("a.txt", project.read("a.txt").replace("line 0", "mine"))
    await project.run(f'{flow}\n    await agent("add a.txt two", access="write")', file_agent())

    patch = patch_of(project).patch()
    assert b"+one\n+two\n" in patch
    assert b"mine" not in patch
    assert b"+one" not in patch_of(project, "add a.txt two").patch()


@pytest.mark.slow
async def test_worktrees_show_after_a_discard_and_each_file_comes_once(project):
    flow = """
        async def main():
            for name in ("won", "lost", "other"):
                async with worktree(name) as tree:
                    await write_text("b.txt" if name == "other" else "a.txt", f"{name}\\n")
                    await (tree.merge() if name == "won" else tree.discard())
    """
    project.flow(flow)
    project.commit()
    await project.run()

    whole = patch_of(project)
    assert [line for line in whole.patch().split() if line[:1] == b"+" and line[1:2].isalpha()] == [
        b"+won",
        b"+other",
    ]
    assert "`worktree lost` is left out" in whole.notes[0]
    assert b"-won\n+lost\n" in patch_of(project, "worktree lost").patch()


async def test_it_says_what_it_cannot_show(project):
    project.write("pyflow.toml", "snapshot_file_mb = 0.001")
    project.write("a.txt", "old\n")
    fake = FakeVendor({"*": Reply("", writes={"large": "x" * 2000, "a.txt": "new\n"})})
    await project.run(WRITE, fake)

    found = patch_of(project)
    assert (found.is_lost, b"large" in found.patch()) == (False, False)
    assert found.notes[0].endswith(": large")

    shutil.rmtree(project.root / ".pyflow/runs/.snapshots")
    found = patch_of(project)
    assert (found.is_lost, found.patch()) == (True, b"")
    assert "snapshots that this needs are not here" in found.notes[-1]


async def test_an_export_replays_and_holds_nothing_about_the_files(project, tmp_path):
    flow = """
        async def main():
            await agent("add a.txt one", access="write")
            return await agent("look b.txt")
    """
    await project.run(flow, file_agent(simulated=False))
    project.write("a.txt", "mine\none\n")
    assert (await project.run(vendor=file_agent(simulated=False))).status == "ok"

    await export_run(str(project.run_dir), exported := tmp_path / "exported.jsonl")

    rows = [json.loads(line) for line in exported.read_text().splitlines()]
    assert {row["type"] for row in rows} == {
        "run",
        "attempt",
        "call",
        "start",
        "note",
        "result",
        "end",
    }
    assert not [row for row in rows if row.keys() & {"inputs", "stale", "project"}]
    assert (await runs.replay(exported)).status == "ok"


@pytest.mark.parametrize(
    ("access", "reply", "complaint"),
    [
        ("read", Reply("", writes={"a.txt": ""}), 'has access="read"'),
        ("write", Reply("", writes={"../a.txt": ""}), "which is outside"),
        ("read", Reply("", reads="a.txt"), "takes a list of paths"),
    ],
)
async def test_a_fake_refuses_what_an_agent_could_not_do(project, access, reply, complaint):
    done = await project.run(WRITE.replace("write", access), FakeVendor({"*": reply}))
    assert complaint in done.error.message
    assert not list(project.root.parent.rglob("a.txt"))


@pytest.mark.slow
async def test_work_that_an_outer_worktree_collected_shows_once(project):
    flow = """
        async def main():
            async with worktree("all"):
                async with worktree("one") as tree:
                    await write_text("a.txt", "one\\n")
                    await tree.merge()
    """
    project.flow(flow)
    project.commit()
    assert (await project.run()).files_changed == (0, 1)
    found = patch_of(project)
    assert (found.patch().count(b"+one"), len(found.notes)) == (1, 1)
