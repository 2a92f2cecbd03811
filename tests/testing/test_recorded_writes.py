"""A recorded test of a flow that writes: its changes, its checkout, and recording it again."""

import json

import pytest

from pyflow._api import export
from pyflow._api.recording import Recording
from pyflow.testing import Reply, calls
from pyflow.testing._options import Options, checked_options
from tests.testing.support import real

pytestmark = pytest.mark.slow

KEY = "-----BEGIN PRIVATE KEY-----\n" + "c2VjcmV0\n" * 20 + "-----END PRIVATE KEY-----\n"
FLOW = """
    async def main():
        await agent("plan")
        await agent("fix", access="write", label="fix")
        await write_text("log.md", "fixed\\n")
        return [await read_text("a.py"), await agent("check")]
"""


class Recorder:
    def __init__(self, project):
        self.project, self.journal = project, project.root.parent / "test.jsonl"
        self.writes = {"a.py": "answer = 42\r\n", "new/b.py": "b\n"}
        project.flow(FLOW), (project.root / "a.py").write_bytes(b"answer = 41\r\n")

    def edit(self, old, new):
        self.project.write("flow.py", self.project.read("flow.py").replace(old, new))

    def reply(self, request):
        writes = self.writes if request.access == "write" else None
        if callable(writes):
            writes = writes(request)
        return Reply("done", writes=writes, cost_usd=1)

    async def record(self, flow="flow.py", *, reuse=False, **options):
        """Gives the replay, and the prompts that were paid for."""
        vendor = real(self.reply)
        given = checked_options(flow, {"vendor": vendor, **options}, Options)
        given.project = self.project.root
        recording = Recording(self.journal, given, self.project.root)
        report = await recording.record(reuse=reuse, redact=True, isolate=True)
        return report, [request.prompt for request in vendor.requests]


@pytest.fixture
def recorder(project):
    return Recorder(project)


async def test_a_replayed_write_has_its_changes_and_is_not_paid_for_again(recorder):
    report, _ = await recorder.record()
    assert sorted(path.name for path in recorder.project.root.glob("[!.]*")) == ["a.py", "flow.py"]
    [fix] = calls(report, "fix")
    assert fix.changes == [
        {"path": "a.py", "status": "modified"},
        {"path": "new/b.py", "status": "added"},
    ]
    assert "-answer = 41\r\n+answer = 42\r\n" in fix.patch

    recorder.edit('"check"', '"check again"')
    again, paid = await recorder.record(reuse=True)
    assert (paid, again.result) == (["check again"], ["answer = 42\n", "done"])
    assert [(each.patch, each.cost_usd) for each in calls(again, "fix")] == [(fix.patch, 1)]


async def test_a_write_that_no_longer_fits_is_paid_for_with_what_follows_it(recorder):
    await recorder.record()
    recorder.project.write("a.py", "answer = 40\n")
    _, paid = await recorder.record(reuse=True)
    assert paid == ["fix", "check"]


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("a.py", "token = 'hunter2-hunter2'\n"),
        ("key.txt", KEY.replace("c2VjcmV0\n", "aHVudGVy\n", 10)),
        (".env.local", "PASSWORD=hunter3\n"),
        ("logo.png", b"\0hunter2-hunter2"),
        ("big.txt", "hunter\n" * 100),
    ],
    ids=["secret", "inside a key", "secret file", "binary", "too long"],
)
async def test_a_change_that_cannot_be_shared_is_named_and_made_anew(
    recorder, monkeypatch, path, content
):
    monkeypatch.setenv("API_TOKEN", "hunter2-hunter2")
    monkeypatch.setattr(export, "_ONE_PATCH", 500)
    recorder.project.write("key.txt", KEY)
    recorder.writes = {path: content}
    report, _ = await recorder.record()
    assert [each["path"] for each in calls(report, "fix")[0].changes] == [path]
    rows = map(json.loads, recorder.journal.read_text().splitlines())
    patches = str([row["patch"] for row in rows if "patch" in row])
    assert not any(part in patches for part in ("hunter", "aHVudGVy", "c2VjcmV0", "binary patch"))

    assert (await recorder.record(reuse=True))[1] == ["fix", "check"]


async def test_a_live_record_has_its_patch_too(project):
    project.flow("async def main(): await write_text('a', 'one\\n')")
    [record] = (await project.run()).records
    assert record.patch.endswith("+++ b/a\n@@ -0,0 +1 @@\n+one\n")


async def test_recording_migrate_leaves_the_repository_as_it_was(recorder):
    project = recorder.project
    project.flow("""
        async def main():
            job = {"task": "Go.", "pattern": "?.py", "test": "true"}
            await command(["git", "branch", "made"])
            return [await subflow("migrate", **job), await read_text("mine"), await agent("check")]
    """)
    project.write("b.py", "b\n"), project.commit(), project.write("mine", "uncommitted")
    recorder.writes = lambda request: {"a.py" if "a.py" in request.label else "b.py": "moved\n"}

    def state():
        asked = ["status --porcelain", "for-each-ref", "log --all", "worktree list", "diff"]
        return [project.git(*line.split()) for line in asked]

    before = state()
    report, paid = await recorder.record(allow=["true", "git *"])
    assert (report.result[0]["merged"], report.result[1]) == (["a.py", "b.py"], "uncommitted")
    assert len(paid) == 3 and state() == before

    recorder.edit('"check"', '"check again"')
    before = state()
    again, paid = await recorder.record(reuse=True, allow=["true", "git *"])
    assert (again.result, paid, state()) == (report.result, ["check again"], before)
    assert [each.patch.count("+moved") for each in calls(again) if each.changes] == [1, 1]


async def test_an_absolute_path_in_an_argument_leads_to_the_copy(recorder):
    project = recorder.project
    project.flow("""
        async def main(path: str):
            await command(["rm", path])
            return await agent(f"{path} is gone")
    """)
    report, _ = await recorder.record(args={"path": str(project.root / "a.py")}, allow=["rm *"])
    assert calls(report, kind="command")[0].changes == [{"path": "a.py", "status": "deleted"}]
    assert (project.root / "a.py").exists() and "/pyflow-" not in recorder.journal.read_text()
