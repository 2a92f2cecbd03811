"""The shipped flows go on past a call that is skipped, and name it."""

import pytest

import pyflow
from pyflow import AgentError
from pyflow.testing import FakeVendor, Reply

pytestmark = pytest.mark.slow

SKIP = AgentError("not this one", kind="skipped")


async def run(project, flow, answers, *allow, **args):
    options = {"project": project.root, "run_dir": project.run_dir, "allow": allow}
    return await pyflow.run(flow, args=args, vendor=FakeVendor(answers), **options)


async def test_audit(project):
    for name in "ab":
        project.write(f"{name}.py", "x = 1\n")
    report = await run(project, "audit", {"review a.py": SKIP, "*": {"bugs": []}})
    assert (report.status, report.result["reviewed"]) == ("ok", ["b.py"])
    ((why, names),) = report.result["skipped"].items()
    assert ("was skipped" in why, "failed" in why, names) == (True, False, ["a.py"])


async def test_branch_review(project):
    project.commit()
    project.git("switch", "-qc", "work")
    project.write("a.py", "x = 1\n")
    project.commit()
    report = await run(project, "branch_review", {"review tests": SKIP, "*": []}, "git diff *")
    assert report.status == "ok"
    assert report.result["not_reviewed"] == {"tests": "`review tests` was skipped"}


async def test_research(project):
    claim = {"statement": "So.", "url": "https://example.com", "quote": "so"}
    answers = {
        "split": ["Is it?"],
        "search 1 recent": SKIP,
        "search *": [claim],
        "check *": {"reason": "It is.", "holds": True},
        "report": [{"text": "It is.", "cites": [1]}],
    }
    report = await run(project, "research", answers, "web", question="Is it?")
    assert report.status == "ok"
    assert report.result["failed"] == {"search 1 recent": "`search 1 recent` was skipped"}


async def test_until_green(project):
    answers = {
        "fix 1": Reply(SKIP, writes={"bad": ""}),
        "fix 2": Reply("Made it.", writes={"good": ""}),
    }
    report = await run(project, "until_green", answers, "ls *", test="ls good")
    assert (report.status, report.result) == ("ok", ["`fix 1` was skipped", "Made it."])
    assert not (project.root / "bad").exists()
