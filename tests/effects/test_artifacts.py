import threading
from pathlib import Path

import pytest

from pyflow import Limits, UsageError
from pyflow._engine.recorder import Recorder

DRAFTS = """
    async def main(last: str = "é\\r\\n", extra: bool = False):
        await artifact("a b.md", "draft")
        await artifact("a b.md", last)
        if extra:
            await artifact("extra.txt", "more")
        return await agent("go")
"""


def texts(folder):
    return {path.name: path.read_bytes().decode() for path in folder.iterdir()}


async def test_the_last_of_a_name_is_kept_with_the_run_and_copied(project, tmp_path):
    report = await project.run(DRAFTS, artifacts=tmp_path / "out")
    assert report.to_dict()["artifacts"] == {"a b.md": str(project.run_dir / "artifacts/a b.md")}
    assert texts(project.run_dir / "artifacts") == texts(tmp_path / "out") == {"a b.md": "é\r\n"}


async def test_the_folders_follow_a_resume_and_no_answer_is_paid_for_again(project, tmp_path):
    out = tmp_path / "out"
    await project.run(DRAFTS, args={"last": "one", "extra": True}, artifacts=out)
    (out / "mine.txt").write_text("mine")
    for last in ("two", "one"):
        report = await project.run(args={"last": last})
        assert (report.calls.live, list(report.artifacts)) == (0, ["a b.md"])
        assert texts(project.run_dir / "artifacts") == {"a b.md": last}
        assert texts(out) == {"a b.md": last, "mine.txt": "mine"}


@pytest.mark.parametrize(
    ("then", "status"), [("1 / 0", "failed"), ("await agent('a'), await agent('b')", "braked")]
)
async def test_it_survives_an_error_and_a_brake(project, then, status):
    flow = f"async def main():\n    await artifact('a.md', 'so far')\n    {then}"
    report = await project.run(flow, limits=Limits(max_agents=1))
    assert (report.status, Path(report.artifacts["a.md"]).read_text()) == (status, "so far")


@pytest.mark.parametrize("name", ["", "..", "../journal.jsonl", "/tmp/a", "a/b", ".git", "a\nb"])
async def test_a_name_is_no_path(project, name):
    report = await project.run(f"async def main():\n    await artifact({name!r}, 'x')")
    assert "is not a plain file name" in report.error.message
    assert report.artifacts == {}


async def test_a_dry_run_writes_none(project, tmp_path):
    report = await project.run(DRAFTS, dry_run=True, artifacts=tmp_path / "out")
    assert (report.status, report.artifacts) == ("ok", {})
    assert not (tmp_path / "out").exists()
    assert not (project.run_dir / "artifacts").exists()


async def test_a_folder_that_cannot_be_made_is_refused_before_anything_is_spent(project):
    with pytest.raises(UsageError, match=r"flow\.py/out"):
        await project.run(DRAFTS, artifacts=project.root / "flow.py/out")


def test_the_command_copies_them_and_says_where_they_are(project):
    project.flow("async def main():\n    await artifact('a.md', 'text')")
    done = project.cli("run", "flow.py", "--artifacts", "out")
    assert project.read("out/a.md") == Path(done.json["artifacts"]["a.md"]).read_text() == "text"
    assert "artifacts/a.md" in done.stderr
    project.flow("async def main():\n    artifact('a.md', 'text')")
    assert "await" in project.cli("check", "flow.py").stdout


async def test_one_that_cannot_be_put_back_is_a_warning_from_the_runs_own_thread(
    project, monkeypatch
):
    await project.run(DRAFTS)
    (path := project.run_dir / "artifacts/a b.md").unlink()
    path.mkdir()
    said = []
    monkeypatch.setattr(
        Recorder, "say", lambda _, *what: said.append((threading.get_ident(), *what))
    )
    assert (await project.run(DRAFTS)).status == "ok"
    problem = f"cannot write the artifact {path}: Is a directory"
    assert said == [(threading.get_ident(), problem, "warning")]
