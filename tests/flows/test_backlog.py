"""`backlog`. A task's text is the shell command that its fixer runs."""

import json
import random
import re
import runpy
import subprocess
from pathlib import Path

import pytest
from pydantic import TypeAdapter, ValidationError

import pyflow
from pyflow import AgentError, Limits, UsageError
from pyflow._api.people import answers
from pyflow._api.undo import undo
from pyflow.testing import FakeVendor, Reply

FLOW = runpy.run_path(str(Path(__file__).parents[2] / "flows/backlog.py"))
TASKS = TypeAdapter(FLOW["main"].__annotations__["tasks"])
APPROVAL = {"note": "It is fine.", "verdict": "approve"}


def obey(request):
    if request.label.startswith("opinion"):
        objects = "+ugly" in request.prompt
        return {"note": "$(echo neat > a)", "verdict": "object"} if objects else APPROVAL
    for line in re.findall(r"\$\((.*)\)", request.prompt):
        if line in ("skipped", "crashed", "quota"):
            raise AgentError(line, kind=line)
        subprocess.run(line, shell=True, cwd=request.cwd, check=True)
    return "Done."


@pytest.fixture
def run(project):
    project.write("test.sh", "! grep -rs broken [a-f] && echo All passed")
    project.commit()

    async def run(tasks, limits=None, **args):
        where = {"project": project.root, "run_dir": project.run_dir, "limits": limits}
        where |= {name: args.pop(name) for name in {"rewind", "redo_stale", "keep_stale"} & {*args}}
        vendor, args = FakeVendor(obey), {"tasks": tasks, "test": "sh test.sh", **args}
        report = await pyflow.run("backlog", args=args, vendor=vendor, allow=["sh *"], **where)
        return report, vendor.requests

    return run


def answer(project, name, choice, comment=""):
    answers.answer(project.run_dir, name, {"value": choice, "comment": comment}, via="test")


async def test_all_are_ready_at_once_and_each_verdict_is_acted_on(run, project):
    titles = ["$(echo ugly > a)", "$(echo one > b)", "$(echo one > c)", "Nothing <b>to</b> do"]
    tasks = [{"number": 7 + n, "title": title, "body": ""} for n, title in enumerate(titles)]
    report, _ = await run(tasks, at_once=1)
    assert [each.label for each in report.pending] == ["review 7", "review 8", "review 9"]
    assert "## Waiting (3)" in Path(report.artifacts["backlog.md"]).read_text()
    assert "+neat" in Path(report.pending[0].path).read_text()
    assert re.search("All passed.*It is fine", report.pending[0].question, re.DOTALL)

    answer(project, "review 8", "revise", "$(echo two > b)")
    answer(project, "review 9", "drop", "Not needed.")
    answer(project, "review *", "accept")
    report, requests = await run(tasks, at_once=1)
    assert ([each.label for each in report.pending], project.read("a")) == (["review 8"], "neat\n")
    assert [each.label for each in requests] == ["fix 8 #2", "opinion 8 #1"]
    assert titles[1] in requests[0].history[0].prompt
    assert "## Landed (1)" in Path(report.artifacts["backlog.md"]).read_text()

    answer(project, "review 8", "accept")
    report, requests = await run(tasks, at_once=1)
    lists = {"landed": titles[:2], "dropped": [titles[2]], "unchanged": [titles[3]], "failed": []}
    assert (report.status, requests, report.result) == ("ok", [], lists)
    subjects = project.git("log", "--format=%s").split("\n")
    assert subjects == [f"{titles[1]} (#8)", f"{titles[0]} (#7)", "Work"]
    assert (project.read("b"), project.git("branch")) == ("two\n", "* main")
    written = Path(report.artifacts["backlog.md"]).read_text()
    assert "  - Not needed.\n\n## Unchanged (1)\n\n- 10: Nothing \\<b\\>to" in written


@pytest.mark.slow
async def test_one_that_fails_or_is_skipped_stops_no_other(run, project):
    tasks = ["$(echo broken > a)", "$(crashed)", "$(skipped)", "$(touch d)"]
    report, _ = await run(tasks, approve=False, tries=2)
    lists = {"landed": tasks[3:], "dropped": [tasks[2]], "unchanged": [], "failed": tasks[:2]}
    assert (report.status, report.result) == ("failed", lists)
    branch = re.search(r"1: the test fails; the work is on (\S+)", report.error.message)[1]
    assert project.git("show", f"{branch}:a") == "broken"
    assert "was skipped.\n" in Path(report.artifacts["backlog.md"]).read_text()


@pytest.mark.slow
async def test_what_an_agent_changes_after_the_review_is_told(run, project):
    tasks = ["$(grep -qs '<<<' a && echo both > a || echo one > a)"]
    await run(tasks)
    project.write("a", "theirs\n")
    project.commit()
    answer(project, "review 1", "accept")
    report, _ = await run(tasks)
    assert report.result["landed"] == tasks
    assert "Changed after its review" in Path(report.artifacts["backlog.md"]).read_text()


@pytest.mark.slow
async def test_an_update_that_stays_in_the_tree_is_not_the_tasks_own_work(run, project):
    project.write("a", "1\n-\n-\n-\n2\n")
    project.commit()
    await run(tasks := ["$(sed -i s/1/one/ a)"])
    project.write("e", "a mistake\n")
    project.commit()
    project.write("a", "1\n-\n-\n-\nmine\n")
    answer(project, "review 1", "accept")
    assert (await run(tasks))[0].status == "failed"
    project.git("rm", "-q", "e")
    project.commit()
    report, _ = await run(tasks, rewind=False)
    assert (report.status, project.git("show", "--format=", "--name-only")) == ("ok", "a")


@pytest.mark.slow
@pytest.mark.parametrize("is_undone", [True, False])
async def test_a_task_that_comes_back_onto_other_files_is_checked_again(run, project, is_undone):
    project.write("test.sh", "test ! -e d || test -e b")
    project.write("b", "")
    project.commit()
    await run(tasks := ["$(touch d)"], approve=False)
    await undo(project.run_dir) if is_undone else project.git("reset", "--hard", "HEAD^")
    project.git("rm", "-q", "b")
    project.commit()
    report, _ = await run(tasks, approve=False, redo_stale=not is_undone)
    assert (report.result["failed"], (project.root / "d").exists()) == (tasks, False)


@pytest.mark.slow
@pytest.mark.parametrize("to", ["fixes~1", "main"])
async def test_a_task_that_was_reset_off_its_branch_is_asked_about(run, project, to):
    job = {"tasks": "$(touch a)\n$(touch b)", "branch": "fixes", "approve": False}
    await run(**job)
    project.git("branch", "-f", "fixes", tip := project.git("rev-parse", to))
    report, _ = await run(**job)
    assert [each.label[:5] for each in report.stale] == ["merge"] * (2 if to == "main" else 1)
    report, _ = await run(**job, keep_stale=True)
    assert (report.status, project.git("rev-parse", "fixes")) == ("ok", tip)


@pytest.mark.slow
async def test_what_main_stops_ignoring_or_pinning_is_no_part_of_a_task(run, project):
    project.git(
        "-c", "protocol.file.allow=always", "submodule", "add", project.root.as_uri(), "lib"
    )
    project.write(".gitignore", "out/\n")
    project.write("test.sh", "mkdir -p out; touch out/x")
    project.commit()
    await run("$(touch a)")
    project.git("rm", "-qf", "lib")
    project.write(".gitignore", "")
    project.write("test.sh", "true")
    project.commit()
    answer(project, "review 1", "accept")
    report, _ = await run("$(touch a)")
    assert (report.status, project.git("show", "--format=", "--name-only")) == ("ok", "a")


@pytest.mark.slow
@pytest.mark.parametrize(("is_tracked", "status"), [(True, "ok"), (False, "failed")])
async def test_a_by_product_neither_blocks_a_task_nor_passes_its_check(
    run, project, is_tracked, status
):
    project.write(".gitignore", "lock\n")
    project.write("test.sh", "touch lock")
    project.commit()
    await run("$(touch a)")
    project.write(".gitignore", "")
    project.write("test.sh", "test -e lock")
    if is_tracked:
        project.write("lock", "theirs")
    project.commit()
    answer(project, "review 1", "accept")
    assert (await run("$(touch a)"))[0].status == status


@pytest.mark.slow
async def test_a_fix_that_is_redone_alike_brings_back_nothing_that_was_removed(run, project):
    await run(tasks := ["$(touch a; echo x > d)"], approve=False)
    project.git("rm", "-q", "d")
    project.commit()
    report, requests = await run(tasks, approve=False, test="sh ./test.sh")
    assert (report.status, bool(requests), project.git("ls-files", "[ad]")) == ("ok", True, "a")


@pytest.mark.slow
async def test_a_conflict_that_was_given_up_on_is_forgotten_once_it_has_gone(run, project):
    await run(tasks := ["$(grep -qs '<<<' a || echo one > a)"])
    project.write("a", "theirs\n")
    project.commit()
    answer(project, "review 1", "accept")
    assert (await run(tasks))[0].status == "failed"
    project.git("revert", "--no-edit", "HEAD")
    report, requests = await run(tasks)
    assert (report.status, requests, project.read("a")) == ("ok", [], "one\n")


@pytest.mark.slow
async def test_a_comment_that_an_edit_has_overtaken_is_shown_again(run, project):
    report, _ = await run("$(touch a)")
    answer(project, "review 1", "revise", "Make it longer.")
    tree = next(each.value["path"] for each in report.records[::-1] if each.kind == "worktree.open")
    Path(tree, "b").write_text("mine")
    report, _ = await run("$(touch a)", keep_stale=True)
    assert report.pending[0].question.endswith("passed on: Make it longer.")


@pytest.mark.slow
async def test_no_attribute_hides_a_line_from_its_review(run, project):
    project.write(".gitattributes", "a -diff\nb diff=strip\n")
    project.commit()
    project.git("config", "diff.strip.textconv", "true")
    report, _ = await run("$(echo one > a; echo two > b; head -c1 /dev/zero > c)")
    patch = Path(report.pending[0].path).read_text()
    assert "+one" in patch and "+two" in patch and patch.count("Binary files") == 1


@pytest.mark.slow
async def test_a_task_that_is_mended_away_has_not_landed(run, project):
    await run(tasks := ["$(test -e a && rm a || touch a)"])
    project.write("test.sh", "test ! -e a")
    project.commit()
    answer(project, "review 1", "accept")
    assert (await run(tasks))[0].result["unchanged"] == tasks


@pytest.mark.slow
async def test_adding_and_reordering_tasks_pays_only_for_the_new_ones(run, project):
    await run("$(touch a)\n$(touch b)", branch="fixes")
    answer(project, "review 1", "accept")
    report, requests = await run("$(touch c)\n$(touch b)\n$(touch a)", branch="fixes")
    assert [each.label for each in requests] == ["fix 1 #1", "opinion 1 #1"]
    assert [each.label for each in report.pending] == ["review 1", "review 2"]
    assert project.git("log", "--format=%s", "main..fixes") == "$(touch a)"
    assert project.git("status", "--short") == ""


@pytest.mark.slow
async def test_an_objection_that_stands_goes_to_the_person_or_else_fails_the_task(run):
    report, _ = await run(["$(echo ugly > a)"], tries=1)
    assert "A reviewer objects" in report.pending[0].question
    report, _ = await run(["$(echo ugly > a)"], tries=1, approve=False)
    assert "a reviewer still objects" in report.error.message


@pytest.mark.slow
async def test_a_limit_or_a_quota_parks_the_run_and_opens_no_more_trees(run):
    tasks = [f"$(touch {name})" for name in "abcd"]
    report, _ = await run(tasks, Limits(max_agents=2), approve=False, at_once=1)
    opened = [each for each in report.records if each.kind == "worktree.open"]
    assert (report.status, len(opened)) == ("braked", 3)
    report, _ = await run([*tasks, "$(quota)"], Limits(max_agents=20), approve=False)
    assert (report.status, report.brake.kind) == ("braked", "quota")


async def test_a_test_that_cannot_run_in_a_fresh_tree_costs_nothing_and_names_the_setup(
    run, project
):
    project.write("package-lock.json", "{}")
    project.write(".gitignore", "node_modules")
    project.write("node_modules/test.sh", "true")
    project.commit()
    report, requests = await run(["$(touch a)"], test="sh node_modules/test.sh")
    assert (report.status, requests) == ("failed", [])
    assert '[worktrees]\nsetup = [["npm", "ci"]]' in report.error.message


async def test_bad_tasks_are_refused_before_any_call(run):
    with pytest.raises(UsageError, match="two tasks have the number 3"):
        await run([{"number": 3, "title": title} for title in "ab"])


async def test_a_dry_run_counts_a_fix_and_an_opinion_for_each(project):
    project.commit()
    report = await pyflow.run("backlog", args={"tasks": "a\nb"}, project=project.root, dry_run=True)
    assert (report.status, report.calls.total) == ("ok", 4)


@pytest.mark.parametrize(
    ("given", "texts"),
    [
        ("a\n\n  b  \r\nc\rd", ["a", "b", "c", "d"]),
        ("# To do\n- [ ] a\n* [x] b\n  why\n1. c\n  + [X] d\n---\n[ ] e\n- [ ]", ["a", "c", "e"]),
        ("- a\n  goes on\n```\n- code\n```\n- b", ["a\n\ngoes on\n```\n- code\n```", "b"]),
        ("[api] a\n#12 b\n-v c\n1.5 d\n[x](y)", ["[api] a", "#12 b", "-v c", "1.5 d", "[x](y)"]),
        ('\ufeff["a", {"title": "b", "body": "c\\r\\nd", "url": ""}]', ["a", "b\n\nc\nd"]),
        ([{"number": 4, "title": "a", "body": None}], ["a"]),
        ("404", ["404"]),
        ("\x1b[32m-\xa0[\xa0]\xa0a\x1b[0m", ["a"]),
    ],
)
def test_the_forms_of_tasks(given, texts):
    assert [task.text for task in TASKS.validate_python(given)] == texts


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("", "no task"),
        ("[]", "no task"),
        ("- [x] a", "no task"),
        ('["a",\n"b"', "starts as JSON"),
        ('{"title": "a"}', "give a JSON list"),
        ("[" * 100_000 + '"a"', "at most 10000 characters"),
        (["a", " "], "task 2 has no title"),
        ('// exported\n[{"title": "a"}]', "is JSON, and what is above"),
        ("a\na", "'a' is there twice"),
        ("a\n```\nb", "never closed"),
        ([{"number": "n/a", "title": "a"}], "valid integer"),
        ("a\n" * 1_001, "more than 1,000 tasks"),
        ("\n" * 10_000_001, "more than 10,000,000 characters"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_tasks_that_are_refused(given, words):
    with pytest.raises(ValidationError, match=words):
        TASKS.validate_python(given)


@pytest.mark.parametrize("cases", [300, pytest.param(30_000, marks=pytest.mark.slow)])
def test_any_text_gives_tasks_or_a_clear_error_and_a_written_list_reads_back(cases):
    draw = random.Random(22)
    pieces = [*'[]{}",:-*#x1. \t\n\r\0é\u2028', "[ ]", "[x]", "```", '"title"', "<!--", "-->"]
    for _ in range(cases):
        junk = "".join(draw.choices(pieces, k=draw.randrange(30)))
        try:
            assert all(task.title for task in TASKS.validate_python(junk))
        except ValidationError as error:
            assert error.errors()[0]["msg"]
        flat = re.sub("[\r\n\0]", "", junk)
        titles = [f"t{n} {flat}".strip() for n in range(draw.randint(1, 4))]
        marks = [draw.choice(["", "- ", "* [ ] ", "2) "]) for _ in titles]
        lines = [mark + title for mark, title in zip(marks, titles, strict=True)]
        lines.insert(draw.randint(0, len(lines)), f"- [x] done {flat}")
        for form in (draw.choice(["\n", "\r\n", "\n\n"]).join(lines), json.dumps(titles)):
            assert [task.title for task in TASKS.validate_python(form)] == titles


@pytest.mark.slow
async def test_a_fix_that_is_touched_up_by_hand_is_tested_and_reviewed_again_by_all(project):
    project.commit()
    fix = Reply("Done.", writes={"a": "fixed\n"})
    vendor = FakeVendor({"fix *": fix, "opinion *": APPROVAL}, reports_reads=True)
    options = {"project": project.root, "run_dir": project.run_dir, "allow": ["true"]}

    async def run(**answer):
        args = {"tasks": "Fix a", "test": "true"}
        return await pyflow.run("backlog", args=args, vendor=vendor, **options | answer)

    [tree] = [each for each in (await run()).records if each.label == "worktree Fix a"]
    answer(project, "review 1", "accept")
    Path(tree.value["path"], "a").write_text("fixed\nby hand\n")
    assert "test 1" in [each.label for each in (await run()).stale]
    report = await run(redo_stale=True)
    assert "+by hand" in Path(report.pending[0].path).read_text()
    assert "+by hand" in vendor.requests[-1].prompt
    again = [each.label for each in report.records if each.kind == "command" and not each.reused]
    assert again == ["test 1"]
