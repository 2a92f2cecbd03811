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
    assert (report.status, contents(project)) == ("failed", ["new", "old", "old"])
    [branch] = project.git("branch", "--list", "--format=%(refname:short)", "pyflow/*").split()
    assert report.error.message.splitlines() == [
        "merged 1 of 3, but:",
        f"src/c.txt: the test fails; any work is on {branch}",
    ]
    assert project.git("show", f"{branch}:src/c.txt") == "broken"
    assert [r.label for r in requests if "src/c.txt:broken" in r.prompt] == ["migrate src/c.txt #2"]


@pytest.mark.slow
async def test_a_resume_with_more_tries_pays_only_for_those(run, project):
    texts = {"a": "new\n", "b": "old\n", "c": "broken\n"}
    await run(lambda file, name: file.write_text(texts[name]))
    report, requests = await run(lambda file, name: file.write_text("new\n"), tries=3)
    assert [request.label for request in requests] == ["migrate src/c.txt #3"]
    assert report.result == {"merged": ["src/a.txt", "src/c.txt"], "unchanged": ["src/b.txt"]}
    assert contents(project) == ["new", "old", "new"]


@pytest.mark.slow
async def test_a_change_that_passes_alone_and_fails_with_another_never_lands(run, project):
    project.write("test.sh", "! grep -q new src/a.txt || ! grep -q new src/b.txt")
    project.commit()
    report, requests = await run(lambda file, name: file.write_text("new\n"), pattern="src/[ab]*")
    assert (report.status, sorted(contents(project))) == ("failed", ["new", "old", "old"])
    assert "the test fails; any work is on" in report.error.message
    assert len(requests) == 3


@pytest.mark.slow
async def test_a_conflict_goes_back_to_the_files_coder(run, project):
    def note_it(file, name):
        notes = file.with_name("notes")
        notes.write_text("a and b" if notes.exists() and "<<<<" in notes.read_text() else name)

    report, _ = await run(note_it, pattern="src/[ab]*", other_files=True)
    assert (report.status, project.read("src/notes")) == ("ok", "a and b")


@pytest.mark.slow
async def test_a_skipped_file_is_named_and_stops_nothing(run):
    def skip_b(file, name):
        if name == "b":
            raise AgentError("skipped", kind="skipped")

    report, _ = await run(skip_b, pattern="src/[ab]*")
    assert report.status == "ok"
    assert report.result == {"merged": [], "unchanged": ["src/a.txt"], "skipped": ["src/b.txt"]}


@pytest.mark.slow
async def test_a_test_of_one_file_may_fail_before_the_change(run, project):
    test = """sh -c 'grep new "$0"' {path}"""
    report, _ = await run(lambda file, name: file.write_text("new\n"), test=test)
    assert (report.status, contents(project)) == ("ok", ["new"] * 3)


@pytest.mark.slow
async def test_a_quota_parks_the_run_and_resume_does_only_the_rest(run, project):
    def until_quota(file, name):
        if name == "c":
            raise AgentError("used up", kind="quota")
        file.write_text("new\n")

    report, _ = await run(until_quota, at_once=1)
    assert (report.status, contents(project)) == ("braked", ["new", "new", "old"])
    report, requests = await run(lambda file, name: file.write_text("new\n"), at_once=1)
    assert (report.status, len(requests), contents(project)) == ("ok", 1, ["new"] * 3)


@pytest.mark.slow
async def test_each_file_gets_one_commit_that_says_what_was_done(run, project):
    await run(lambda file, name: file.write_text("new\n"))
    log = project.git("log", "--format=%s|%b", "--name-only", "HEAD~3..").split()
    for name in "abc":
        assert f"src/{name}.txt: Renew it.|Done. src/{name}.txt" in " ".join(log)
    assert project.git("rev-list", "--count", "HEAD") == "4"


@pytest.mark.slow
async def test_a_change_that_strays_is_refused_unless_it_is_allowed(run, project):
    def stray(file, name):
        file.write_text("new\n")
        file.with_name('"é" b.md').write_text("notes")

    report, requests = await run(stray, pattern="src/a.txt")
    assert 'it also changes src/"é" b.md, which needs --arg other_files' in report.error.message
    assert ('src/"é" b.md' in requests[1].prompt, contents(project)[0]) == (True, "old")
    report, requests = await run(stray, pattern="src/a.txt", other_files=True)
    assert (report.status, requests, project.read('src/"é" b.md')) == ("ok", [], "notes")


@pytest.mark.slow
async def test_with_a_branch_it_leaves_the_checkout_alone(run, project):
    texts = {"a": "new\n", "b": "new\n", "c": "broken\n"}
    report, _ = await run(lambda file, name: file.write_text(texts[name]), branch="renew")
    assert (report.status, project.git("rev-list", "--count", "main..renew")) == ("failed", "2")
    report, _ = await run(lambda file, name: file.write_text("new\n"), branch="renew", tries=3)
    assert (report.status, project.git("rev-list", "--count", "main..renew")) == ("ok", "3")
    assert (contents(project), project.git("status", "--short")) == (["old"] * 3, "")
    assert project.git("branch").split() == ["*", "main", "renew"]


async def test_a_dry_run_counts_the_calls(run, project):
    args = {"task": "Renew it.", "pattern": "src/*"}
    report = await pyflow.run("migrate", args=args, project=project.root, dry_run=True)
    assert (report.status, report.calls.total) == ("ok", 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"allow": []}, "--allow 'sh *'"),
        ({"pattern": "lib/*"}, "no committed file matches"),
        ({"test": "sh -c false"}, "fails in a fresh checkout"),
        ({"test": "sh -c 'echo \"$1\"; false' {path} \"Cannot find module 'x'\""}, "setup = "),
        ({"test": "sh -c 'touch cache'"}, "leaves files that git must ignore: cache"),
    ],
)
async def test_what_would_fail_every_file_costs_nothing(run, options, words):
    report, requests = await run(None, **options)
    assert (report.status, requests) == ("failed", [])
    assert words in report.error.message


@pytest.mark.slow
async def test_a_package_may_be_missing_before_the_change_if_the_others_are_there(run, project):
    project.write("pyflow.toml", '[worktrees]\nsetup = [["mkdir", "node_modules"]]')
    project.write("test.sh", """grep new "$1" || { echo "Cannot find module 'old'"; false; }""")
    project.commit()
    args = {"test": "sh test.sh {path}", "pattern": "src/a.txt"}
    report, _ = await run(lambda file, name: file.write_text("new\n"), **args)
    assert report.result == {"merged": ["src/a.txt"], "unchanged": []}
