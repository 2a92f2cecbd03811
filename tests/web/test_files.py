"""The routes about a run's change, its artifacts and its undoing."""

import subprocess

from pyflow._web import files
from pyflow.vendors import ToolCall, Used
from tests.support.file_agents import file_agent
from tests.support.vendors import Scripted

WRITES = """
    async def main():
        for name in ("a", "b", "c"):
            await agent(f"add {name}.txt {name * 50}", access="write", label=name)
"""


def test_the_patch_is_byte_for_byte_one_that_git_takes(project, run, owner):
    def write(request, emit):
        for name, content in {"é x.txt": b"caf\xe9\r\n", "image": b"\0\1\2"}.items():
            (request.root / name).write_bytes(content)
        return "done"

    source = "async def main(): await agent('go', access='write')"
    report = run(source=source, vendor=Scripted(write, simulated=False, virtual_time=False))
    path = f"/api/page/runs/{report.run_id}"
    shown = owner.get(f"{path}/change").json()["patch"]
    assert "+caf" in shown and "b/image" in shown and "literal" not in shown
    patch = owner.get(f"{path}/calls/{report.records[0].id}/patch").content
    subprocess.run(["git", "apply", "-R"], input=patch, cwd=project.root, check=True)
    assert not (project.root / "é x.txt").exists() and not (project.root / "image").exists()


def test_a_change_that_is_too_long_still_names_every_file(run, owner, monkeypatch):
    monkeypatch.setattr(files, "_SHOWN_PATCH_BYTES", 100)
    report = run(source=WRITES, vendor=file_agent())
    change = owner.get(f"/api/page/runs/{report.run_id}/change").json()
    assert (change["patch"].count("diff --git"), change["patch"].count("@@ -")) == (3, 1)
    assert change["notes"] == ["the lines of 2 files are too many to show and to count"]


def test_an_undo_is_previewed_and_the_page_hears_of_every_call_that_it_took_back(
    project, run, owner
):
    path = f"/api/page/runs/{run(source=WRITES, vendor=file_agent()).run_id}"
    before = owner.get(path).json()
    seen = owner.post(f"{path}/undo/preview").json()
    assert [call["label"] for call in seen["calls"]] == ["c", "b", "a"]

    project.write("a.txt", "mine\n")
    refused = owner.post(f"{path}/undo")
    assert refused.status_code == 400 and "a.txt" in refused.json()["error"]
    assert project.read("b.txt")
    project.write("a.txt", "a" * 50 + "\n")
    assert owner.post(f"{path}/undo").json()["calls"] == seen["calls"]
    assert not list(project.root.glob("*.txt"))

    states, view = {}, {**before, "has_more": True}
    while view["has_more"]:
        view = owner.get(path, params={"since": view["cursor"], "limit": 1}).json()
        states |= {call["label"]: call["state"] for call in view["records"]}
    assert states == dict.fromkeys("abc", "taken_back")
    assert view["files_version"] != before["files_version"] and not view["has_changes"]


def test_a_viewer_sees_no_absolute_path_in_tool_calls_inputs_changes_or_artifacts(
    project, run, owner, viewer
):
    outside = project.root.parent / "elsewhere" / "notes.txt"
    project.write("a.txt", f"one\n{project.root}/old\n")

    def work(request, emit):
        for path in (request.root / "a.txt", outside):
            emit(Used("read", path))
            emit(ToolCall("read", f"Read {path}", [str(path)], output=f"GET /api/users {path}"))
        return "done"

    source = f"""
        async def main():
            await agent("look")
            await write_text("a.txt", "one\\n{project.root}/new\\n")
            await artifact("report.md", "See {project.root}/__init__.py")
    """
    report = run(source=source, vendor=Scripted(work, reports_reads=True))
    path, call = f"/api/page/runs/{report.run_id}", report.records[0].id
    named = "?name=report.md"
    for route in (f"calls/{call}", "change", "patch", f"artifact{named}", f"artifact/whole{named}"):
        theirs, ours = viewer.get(f"{path}/{route}"), owner.get(f"{path}/{route}")
        assert theirs.status_code == 200 and str(project.root.parent) in ours.text
        assert str(project.root.parents[1]) not in theirs.text, route
    public = viewer.get(f"/api/runs/{report.run_id}")
    assert str(project.root.parents[1]) not in public.text
    outputs = [tool["output"] for tool in public.json()["records"][0]["tools"]]
    assert outputs == ["GET /api/users a.txt", "GET /api/users …/notes.txt"]
    assert viewer.get(f"{path}/artifact?name=../journal.jsonl").status_code == 404
