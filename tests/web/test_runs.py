"""The routes about runs and their calls."""

import shutil
from pathlib import Path

import pytest

from pyflow._api import reports

THREE = """
    async def main():
        with phase("Work"):
            await agent("first", label="a")
            await agent("second", label="b")
            return await agent("x" * 60_000, label="c")
"""


def test_runs_come_in_pages_as_the_command_prints_them(run, owner):
    assert owner.get("/api/runs").json() == {"runs": [], "has_more": False, "cursor": None}
    parent = run("secret")
    child = run(parent=parent.run_id)

    def ids(**query):
        page = owner.get("/api/runs", params=query).json()
        return [each["id"] for each in page["runs"]], page["has_more"]

    cursor = owner.get("/api/runs?limit=1").json()["cursor"]
    assert ids(limit=1) == ([child.run_id], True)
    assert ids(limit=1, before=cursor) == ids(flow="secret") == ([parent.run_id], False)
    assert (ids(status="ok", flow="shown"), ids(status="failed")[0]) == (ids(flow="shown"), [])
    assert owner.get("/api/page/flows").json() == ["secret", "shown"]
    assert ids(parent=parent.run_id) == ([child.run_id], False)
    whole = reports.report(Path(child.run_dir)).to_dict(records=True)
    assert owner.get(f"/api/runs/{child.run_id}").json() == whole


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("runs?limit=0", 400, "limit"),
        ("runs?limt=5", 400, "limt"),
        ("runs?status=green", 400, "status"),
        ("runs?before=yesterday", 400, "not a cursor"),
        ("runs/absent", 404, "no such run"),
        ("runs/.people", 404, "no such run"),
        ("runs/a%00b", 404, "no such run"),
        (f"runs/{'x' * 300}", 404, "no such run"),
        ("page/runs/absent?since=x", 400, "since"),
    ],
)
def test_a_bad_request_is_told_what_is_wrong(owner, viewer, path, status, words):
    for client in (owner, viewer):
        reply = client.get(f"/api/{path}")
        assert reply.status_code == status
        assert words in reply.json()["error"]


def test_the_page_is_sent_each_change_once_and_why_a_call_ran_again(run, owner):
    first = run(source=THREE)
    path = f"/api/page/runs/{first.run_id}"

    def changes(**query):
        view = owner.get(path, params=query).json()
        return view, [(each["label"], each["reused"], each["why"]) for each in view["records"]]

    start, calls = changes(limit=2)
    assert (start["has_more"], calls) == (True, [("a", False, None), ("b", False, None)])
    rest, calls = changes(since=start["cursor"])
    assert (rest["fresh"], rest["has_more"], calls) == (False, False, [("c", False, None)])
    assert changes(since=rest["cursor"])[1] == []

    run(source=THREE.replace("second", "other"), run_dir=first.run_dir)
    again, calls = changes(since=rest["cursor"])
    assert again["fresh"]
    assert calls == [("a", True, None), ("b", False, "prompt changed"), ("c", True, None)]


def test_a_long_text_says_that_it_is_cut_and_can_be_had_whole(run, owner):
    report = run(source=THREE)
    path = f"/api/page/runs/{report.run_id}/calls/{report.records[-1].id}"
    prompt = owner.get(path).json()["parts"]["prompt"]
    assert (prompt["truncated"], prompt["length"], len(prompt["text"])) == (True, 60_000, 50_000)
    whole = owner.get(f"{path}/prompt")
    assert (whole.text, whole.headers["Content-Type"][:10]) == ("x" * 60_000, "text/plain")
    assert owner.get(f"/api/page/runs/{report.run_id}/output/result").text == report.result


def test_every_kind_of_call_can_be_opened(project, run, owner):
    project.commit()
    source = """
        async def main():
            await write_text("a.txt", "one")
            await glob("*.txt"), await read_text("a.txt"), await usage(), await asyncio.sleep(0.01)
            await parallel([command(["false"]), read_text("absent")], settle=True)
            await ask("Size?", schema=int, default=3), await checkpoint("plan", "Do it")
            async with worktree() as tree, session() as talk:
                await talk.send("hello"), await tree.diff()
    """
    report = run(source=source, allow=["false"])
    assert report.status == "ok"
    calls = f"/api/page/runs/{report.run_id}/calls"
    parts = {x.kind: owner.get(f"{calls}/{x.id}").json()["parts"] for x in report.records}
    assert parts["command"]["exit code"]["text"] == "1"
    assert "absent" in parts["read_text"]["error"]["text"]
    assert parts["ask"]["answer"]["text"] == "3"
    assert parts["checkpoint"]["answer"]["text"] == "Do it"


def test_a_damaged_or_removed_run_is_not_shown_as_an_empty_one(run, owner):
    report = run()
    path, journal = f"/api/page/runs/{report.run_id}", Path(report.run_dir, "journal.jsonl")
    journal.write_bytes(journal.read_bytes() + b"junk\n")
    assert owner.get(path).json()["damaged_lines"] == 1
    journal.write_text("junk\n")
    assert "not a pyflow journal" in owner.get(path).json()["error"]
    assert owner.get("/api/runs").json()["runs"][0]["status"] == "unreadable"
    assert owner.get("/api/page/decisions").status_code == 200
    shutil.rmtree(report.run_dir)
    assert owner.get(path).status_code == 404
