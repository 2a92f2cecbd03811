import re

import pytest

import pyflow
from pyflow import AgentError
from pyflow.testing import FakeVendor


@pytest.fixture
def run(project):
    for name in "abc":
        project.write(f"src/{name}.txt", "old\n")
    project.write("test.sh", "! grep -r broken src")
    project.commit()

    async def run(edit, allow=("sh *",), **args):
        """`edit(file, name)` is what the agent does in the worktree of the file NAME.txt."""

        def reply(request):
            path = re.search(r"src/(\w)\.txt", request.label)
            edit(request.cwd / path[0], path[1])
            return "Done."

        vendor = FakeVendor(reply)
        args = {"task": "Renew it.", "pattern": "src/*", "test": "sh test.sh", **args}
        options = {"vendor": vendor, "project": project.root, "run_dir": project.run_dir}
        return await pyflow.run("migrate", args=args, allow=allow, **options), vendor.requests

    return run


def contents(project):
    return [project.read(f"src/{name}.txt").strip() for name in "abc"]


async def test_what_passes_is_merged_and_what_fails_stays_on_its_branch(run, project):
    texts = {"a": "new\n", "b": "old\n", "c": "broken\n"}
    report, requests = await run(lambda file, name: file.write_text(texts[name]))
    result = report.result
    assert (result["merged"], result["unchanged"]) == (["src/a.txt"], ["src/b.txt"])
    assert (contents(project), result["passes_together"]) == (["new", "old", "old"], True)
    [branch] = project.git("branch", "--list", "pyflow/*").split()
    assert branch in result["failed"]["src/c.txt"]
    assert project.git("show", f"{branch}:src/c.txt") == "broken"
    assert [r.label for r in requests if "src/c.txt:broken" in r.prompt] == ["migrate src/c.txt #2"]


async def test_changes_that_pass_alone_and_fail_together_are_told(run, project):
    project.write("test.sh", "! grep -q new src/a.txt || ! grep -q new src/b.txt")
    project.commit()
    report, _ = await run(lambda file, name: file.write_text("new\n"))
    assert (len(report.result["merged"]), report.result["passes_together"]) == (3, False)


async def test_a_test_of_one_file_may_fail_before_the_change(run, project):
    test = """sh -c 'grep new "$0"' {path}"""
    report, _ = await run(lambda file, name: file.write_text("new\n"), test=test)
    assert (contents(project), report.result["passes_together"]) == (["new"] * 3, None)


async def test_a_quota_parks_the_run_and_resume_does_only_the_rest(run, project):
    def until_quota(file, name):
        if name == "c":
            raise AgentError("used up", kind="quota")
        file.write_text("new\n")

    report, _ = await run(until_quota, at_once=1)
    assert (report.status, contents(project)) == ("braked", ["new", "new", "old"])
    report, requests = await run(lambda file, name: file.write_text("new\n"), at_once=1)
    assert (report.status, len(requests), contents(project)) == ("ok", 1, ["new"] * 3)


async def test_a_dry_run_counts_the_calls(run, project):
    args = {"task": "Renew it.", "pattern": "src/*"}
    report = await pyflow.run("migrate", args=args, project=project.root, dry_run=True)
    assert (report.status, report.calls.total) == ("ok", 3)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"allow": []}, "--allow 'sh *'"),
        ({"pattern": "lib/*"}, "no committed file matches"),
        ({"test": "sh -c false"}, "fails in a fresh checkout"),
        ({"test": "sh -c 'touch cache'"}, "leaves files that git must ignore: cache"),
    ],
)
async def test_what_would_fail_every_file_costs_nothing(run, options, words):
    report, requests = await run(None, **options)
    assert (report.status, requests) == ("failed", [])
    assert words in report.error.message
