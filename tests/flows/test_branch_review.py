from pathlib import Path

import pytest

import pyflow
from pyflow import AgentError
from pyflow.testing import FakeVendor, calls


def remark(line, severity, **more):
    return {"path": "pay.py", "line": line, "problem": f"at {line}", "severity": severity, **more}


REVIEWS = {
    "bugs": [remark(1, "low", trigger="0"), remark(20, "medium", trigger="-1")],
    "security": [remark(40, "medium", exposure="anyone"), remark(60, "high", exposure="users")],
    "tests": [remark(41, "low", test="refunds")],
}


def reviewers(*down):
    def reply(request):
        topic = request.label.split()[1]
        if request.vendor in down or topic in down:
            raise AgentError("signed out", kind="auth")
        return REVIEWS[topic]

    return FakeVendor(reply)


@pytest.fixture
def run(project):
    project.commit()
    project.git("switch", "-qc", "topic")
    project.write("pay.py", "charge(-1)\n")
    project.commit()

    async def run(vendor, allow=("git diff *",), **args):
        options = {"vendor": vendor, "project": project.root, "allow": allow}
        return await pyflow.run("branch_review", args=args, **options)

    return run


async def test_each_vendor_has_its_own_schema_and_their_findings_are_merged_by_rank(run):
    vendor = reviewers()
    result = (await run(vendor, vendors=["a", "b", "c"])).result
    own = {each.vendor: list(each.schema["$defs"]) for each in vendor.requests}
    assert own == {"a": ["Bug"], "b": ["Weakness"], "c": ["Gap"]}
    assert all("+charge(-1)" in each.prompt for each in vendor.requests)
    assert [each["line"] for each in result["findings"]] == [60, 40, 20, 1]
    assert result["findings"][1]["remarks"] == [
        {"reviewer": "security", "problem": "at 40", "exposure": "anyone"},
        {"reviewer": "tests", "problem": "at 41", "test": "refunds"},
    ]


async def test_the_next_vendor_stands_in_for_one_that_is_down(run):
    report = await run(reviewers("b"), vendors=["a", "b", "c"])
    assert (len(report.result["findings"]), report.result["not_reviewed"]) == (4, {})
    assert calls(report)[-1].label == "review security (c)"


async def test_a_review_that_nobody_gave_is_told_and_none_at_all_is_an_error(run):
    assert list((await run(reviewers("tests"))).result["not_reviewed"]) == ["tests"]
    assert (await run(reviewers(*REVIEWS))).status == "failed"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"allow": []}, "is not granted"),
        ({"base": "topic"}, "is that the right base?"),
        ({"base": "nowhere"}, "nowhere...HEAD"),
    ],
)
async def test_with_no_diff_nothing_is_spent(run, options, words):
    report = await run(reviewers(), **options)
    assert (report.status, report.calls.total) == ("failed", 0)
    assert words in report.error.message


async def test_the_artifact_tells_all_and_keeps_what_reviewers_say_as_text(run):
    said = remark(3, "high", trigger="`0`") | {"problem": "![x](http://a.test)\n# @you"}
    down = AgentError("signed out", kind="auth")
    report = await run(FakeVendor({"review bugs": [said], "review tests": down, "*": []}))
    lines = Path(report.artifacts["review.md"]).read_text().splitlines()
    assert lines[2].startswith("**Not reviewed for tests:**")
    assert lines[-2:] == [
        "- **high**, `pay.py:3`",
        "  - bugs problem: `![x](http://a.test) # @you`, trigger: `` `0` ``",
    ]


async def test_reviewers_may_run_the_tests_if_the_run_may(run):
    vendor = reviewers()
    refused = await run(vendor, test="pytest -q")
    assert "--allow 'pytest -q *'" in refused.error.message and not vendor.requests
    assert (await run(vendor, ["git diff *", "pytest *"], test="pytest -q")).status == "ok"
    assert [each.allow for each in vendor.requests] == [("pytest -q *",)] * 3


async def test_a_dry_run_goes_to_the_end_and_lists_the_grants(project):
    options = {"args": {"test": "pytest"}, "project": project.root, "dry_run": True}
    report = await pyflow.run("branch_review", **options)
    assert (report.status, report.calls.total) == ("ok", 3)
    missing = {grant for each in report.records for grant in each.missing_grants}
    assert missing == {"git diff *", "pytest *"}
