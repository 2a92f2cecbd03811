"""The ways in which a resume or an undo could lose work, or pass off an old answer."""

import signal
import time

import pytest

from pyflow._api.people import answers
from pyflow._api.preview import preview
from pyflow._api.runs import RunOptions
from pyflow._api.undo import undo
from pyflow._files.plans import Applier
from pyflow.errors import FileError, UsageError
from pyflow.testing import FakeVendor
from tests.support.file_agents import file_agent
from tests.support.project import finished, wait_until
from tests.support.vendors import Scripted, fail

pytestmark = pytest.mark.slow

LINES = "".join(f"line {n}\n" for n in range(9))
TEST = "await command(['grep', '-q', 'line 0', 'a'], label='test'{})"
READ_TEST = TEST.format(", access='read'")
WAIT = "until [ -e ../go ]; do sleep 0.02; done"


@pytest.fixture
def repo(project):
    for name in "ab":
        project.write(name, LINES)
    project.write(".gitignore", "flow.py\n*.local\n")
    project.commit()
    return project


def flow(*lines):
    return "async def main():\n    " + "\n    ".join(lines)


async def run(repo, *lines, vendor=None, **options):
    vendor = vendor or file_agent(simulated=False)
    return await repo.run(flow(*lines) if lines else None, vendor, allow=["*"], **options)


def write(prompt):
    return f"await agent({prompt!r}, access='write', label='fix')"


def asked(report):
    assert (report.status, report.exit_code()) == ("paused", 4)
    return {each.label: each.flags[0] for each in report.stale}


def killed_in(repo, script, where, *, in_a_tree=False):
    """Start a run, and kill it once its command has touched `where()`. Waits for the guardian."""
    call = f"await command(['sh', '-c', {script!r}], label='shell')"
    lines = ["async with worktree('t') as tree:", f"    {call}", "    await tree.merge()"]
    repo.flow(flow(*(lines if in_a_tree else [call])))
    host = repo.spawn("run", "flow.py", "--allow", "sh *", "--run-dir", repo.run_dir)
    found = wait_until(where)
    host.send_signal(signal.SIGKILL)
    finished(host)
    wait_until((repo.run_dir / "died").exists)
    time.sleep(0.02)  # File times move in ticks.
    return found


# Whose change is it?


async def test_what_a_person_does_in_a_worktree_after_a_kill_is_kept(repo, tmp_path):
    script = f"echo line >> a; pwd > '{tmp_path}/at'; [ -e '{tmp_path}/go' ] || sleep 60"
    at = tmp_path / "at"
    folder = killed_in(repo, script, lambda: at.exists() and at.read_text(), in_a_tree=True)
    for name in ("b", "new"):
        (tmp_path / folder.strip() / name).write_text("mine\n")
    (tmp_path / "go").touch()
    assert (await run(repo)).status == "ok"
    assert [repo.read(name) for name in ("a", "b", "new")] == [f"{LINES}line\n", "mine\n", "mine\n"]


async def test_after_a_kill_a_shells_line_goes_only_when_asked_and_a_new_file_stays(repo, tmp_path):
    killed_in(repo, f"echo line >> a; {WAIT}", lambda: repo.read("a") != LINES)
    repo.write("new", "mine")
    repo.git("add", "new"), repo.git("commit", "-m", "Mine", "new")
    (tmp_path / "go").touch()
    assert (await undo(repo.run_dir)).unsure == ["a"]
    assert asked(await run(repo)) == {"shell": "--rewind"}
    assert (await run(repo, rewind=True)).status == "ok"
    assert repo.read("a") == f"{LINES}line\n"
    await undo(repo.run_dir, yes=True)
    assert (repo.read("a"), repo.read("new")) == (LINES, "mine")


async def test_rewind_is_not_for_a_file_that_came_after_it_and_what_it_takes_is_kept(
    repo, tmp_path
):
    killed_in(repo, f"echo line >> a; touch ../began; {WAIT}", (began := tmp_path / "began").exists)
    for is_saved in (False, True):
        began.unlink()
        host = repo.spawn("resume", repo.run_dir, *["--rewind"] * (not is_saved))
        wait_until(began.exists)
        if is_saved:
            repo.write("new", "mine\n")
        host.send_signal(signal.SIGTERM)
        finished(host)
    (tmp_path / "go").touch()
    assert (asked(await run(repo)), repo.read("new")) == ({"shell": "--rewind"}, "mine\n")
    assert (await run(repo, rewind=True)).status == "ok"
    assert any("+mine" in each.read_text() for each in repo.run_dir.glob("kept/*.patch"))


async def test_a_save_during_a_shell_is_unsure_and_can_be_kept(repo):
    report = await run(repo, "await command(['sh', '-c', 'echo x >> a; echo saved >> b'])")
    assert all(change["unsure"] for change in report.records[0].changes)
    refused = repo.cli("undo", repo.run_dir)
    assert (refused.returncode, refused.json["unsure"], repo.read("a")) == (
        1,
        ["a", "b"],
        f"{LINES}x\n",
    )
    assert "unsure" in repo.cli("diff", repo.run_dir).stderr
    assert repo.cli("undo", repo.run_dir, "--yes", "--keep", "b").returncode == 0
    assert (repo.read("a"), repo.read("b")) == (LINES, f"{LINES}saved\n")


async def test_a_save_before_an_agents_edit_is_not_part_of_it(repo):
    agent = file_agent(simulated=False)
    reply = agent.reply
    agent.reply = lambda *turn: repo.write("a", f"mine\n{LINES}") and reply(*turn)
    assert (await run(repo, write("add a x"), vendor=agent)).status == "ok"
    await undo(repo.run_dir)
    assert repo.read("a") == f"mine\n{LINES}"


async def test_a_read_command_that_changes_a_file_can_be_undone(repo):
    await run(repo, "await command(['sh', '-c', 'echo x > a; echo > cache'], access='read')")
    assert (await undo(repo.run_dir)).unsure == ["a"]
    await undo(repo.run_dir, yes=True)
    assert (repo.read("a"), repo.read("cache")) == (LINES, "\n")


async def test_undo_refuses_a_change_whose_lines_a_later_write_has_changed(repo):
    await run(repo, write("add a x"), "await write_text('a', (await read_text('a'))[:-2])")
    assert (await undo(repo.run_dir, "fix")).conflicts == ["a"]


async def test_a_large_file_is_neither_overwritten_nor_half_taken_back(repo):
    repo.write("pyflow.toml", "snapshot_file_mb = 0.001")
    repo.write("large", "x" * 2000)
    assert (await run(repo, "await write_text('large', '')")).error.type == "FileError"
    await run(
        repo,
        "await command(['sh', '-c', 'echo one > xaa; echo two > xab; rm large'])",
    )
    assert "no snapshot has large" in (await undo(repo.run_dir, yes=True)).problem
    assert repo.read("xaa") + repo.read("xab") == "one\ntwo\n"


# write_text


async def test_write_text_refuses_a_file_that_appeared_after_a_glob(repo):
    vendor = FakeVendor(lambda request: str(repo.write("NOTES.md", "mine")), reports_reads=True)
    lines = ["await glob('*.md')", "await agent('think')", "await write_text('NOTES.md', 'new')"]
    report = await run(repo, *lines, vendor=vendor)
    assert ("has appeared" in report.error.message, repo.read("NOTES.md")) == (True, "mine")


async def test_write_text_refuses_a_file_that_appeared_before_any_call_had_looked(repo):
    vendor = FakeVendor(lambda request: str(repo.write("NOTES.md", "mine")))
    lines = ["await agent('think', access='none')", "await write_text('NOTES.md', 'new')"]
    report = await run(repo, *lines, vendor=vendor)
    assert ("has appeared" in report.error.message, repo.read("NOTES.md")) == (True, "mine")


async def test_write_text_keeps_a_save_that_was_made_during_a_test(repo):
    save = "await command(['sed', '-i', '1s/.*/mine/', 'a'], access='read')"
    await run(repo, "text = await read_text('a')", save, "await write_text('a', text + 'new')")
    assert repo.read("a") == LINES.replace("line 0", "mine") + "new"


async def test_write_text_may_replace_the_version_that_its_agent_read(repo):
    await run(repo, "await write_text('a', await agent('look a'))")
    await undo(repo.run_dir)
    repo.write("a", "edited")
    assert (await run(repo, redo_stale=True)).status == "ok"


async def test_write_text_keeps_an_edit_that_only_a_later_agent_has_read(repo):
    lines = ["await agent('look a')", "await ask('Go on?')", "await agent('look a; look b')"]
    await run(repo, *lines, f"await write_text('a', {LINES!r} + 'new')")
    answers.answer(repo.run_dir, "*", {"value": "yes"}, via="test")
    repo.write("a", f"mine\n{LINES}")
    assert (await run(repo, keep_stale=True)).status == "ok"
    assert repo.read("a") == f"mine\n{LINES}new"


async def test_write_text_merges_with_what_a_sibling_wrote_since_its_read(repo):
    report = await run(
        repo,
        "text = await read_text('a')",
        "sibling = asyncio.create_task(agent('add a theirs', access='write'))",
        "while not sibling.done(): await asyncio.sleep(0.01)",
        "await write_text('a', 'one\\n' + text)",
        "await write_text('a', 'two\\n' + text)",
    )
    assert (report.status, repo.read("a")) == ("ok", f"two\n{LINES}theirs\n")


# Tests that no longer hold


@pytest.mark.parametrize("test", [READ_TEST, TEST.format("")])
async def test_a_report_of_a_test_is_stale_once_the_code_is_broken(repo, test):
    await run(repo, test, "await write_text('report', 'tests pass')")
    repo.write("a", "broken")
    assert asked(await run(repo)) == {"test": "--redo-stale"}
    assert (await run(repo, redo_stale=True)).error.type == "CommandError"
    assert not (repo.root / "report").exists()


@pytest.mark.parametrize("when", ["paused", "running"])
async def test_an_edit_that_the_tests_did_not_see_never_lands_unasked(repo, tmp_path, when):
    def break_it(path):
        (tmp_path / path / "a").write_text("broken")
        return "yes"

    steps = [READ_TEST, "await write_text('log', '')", "await ask(tree.path)", "await tree.merge()"]
    lines = ["async with worktree('t') as tree:", *(f"    {step}" for step in steps)]
    if when == "paused":
        break_it((await run(repo, *lines)).pending[0].question)
    assert asked(await run(repo, *lines, answers=break_it)) == {"test": "--redo-stale"}
    assert repo.read("a") == LINES
    assert (await run(repo, keep_stale=True, answers=break_it)).status == "ok"
    assert repo.read("a") == "broken"


async def test_a_question_names_the_stale_calls_behind_it_since_its_answer_is_for_them_too(repo):
    await run(repo, write("look b; add a fixed"), READ_TEST, "await write_text('log', '')")
    repo.write("a", "broken")
    assert asked(await run(repo)).keys() == {"fix", "test"}


@pytest.mark.parametrize("access", ["", "access='read'"])
async def test_a_test_that_merely_came_after_a_fix_runs_again_with_it(repo, access):
    calls = f"agent({{!r}}, access='write'), command(['cat', 'a'], {access})"
    both = f"said = await parallel([{calls}], limit=1)"
    await run(repo, both.format("set a one"), "await agent('look b')")
    report = await run(repo, both.format("set a two"), "return said[1].stdout")
    assert report.result == "two\n"


async def test_the_last_check_runs_again_though_no_file_that_git_sees_has_changed(repo):
    await run(repo, "await command(['test', '!', '-e', 'x.local'], access='read')")
    repo.write("x.local", "")
    assert (await run(repo)).error.type == "CommandError"


async def test_an_edit_during_the_run_makes_it_partial_only_if_a_call_read_the_file(repo, tmp_path):
    for path, status in [("b", "ok"), ("a", "partial")]:
        options = {"answers": lambda _, p=path: str(repo.write(p, "")), "run_dir": tmp_path / path}
        report = await run(repo, "await agent('look a')", "await ask('Go on?')", **options)
        assert (report.status, report.exit_code()) == (status, int(status != "ok"))


# Writes that have left the files


@pytest.mark.parametrize("how", ["another branch", "a rename", "a rewrite"])
async def test_a_write_that_has_left_is_not_put_back_unasked(repo, how):
    await run(repo, write("add a x; set new y"))
    repo.git("switch", "-c", "work")
    repo.commit()
    if how == "another branch":
        repo.git("switch", "main")
    elif how == "a rename":
        repo.git("mv", "new", "other")
    else:
        repo.write("a", "something else\n")
    status = repo.git("status", "--short")
    assert asked(await run(repo)) == {"fix": "--redo-stale"}
    assert (await run(repo, keep_stale=True)).status == (await run(repo)).status == "ok"
    assert repo.git("status", "--short") == status


async def test_a_touch_up_of_the_very_line_is_no_reason_to_ask(repo):
    await run(repo, write("add a return total"))
    repo.write("a", f"{LINES}return total + 1\n")
    assert (await run(repo)).status == "ok"


async def test_a_line_that_is_more_like_the_old_one_holds_nothing_of_a_fix(repo):
    repo.write("a", "if i < len(items):\n")
    await run(repo, write("set a if i <= len(items):"))
    repo.write("a", "if i < len(things):\n")
    assert asked(await run(repo)) == {"fix": "--redo-stale"}


async def test_an_edit_that_was_put_back_around_an_undo_is_no_change(repo):
    await run(repo, "await agent('look b')", write("add a x"), "await agent('look a')")
    repo.write("b", "draft")
    await undo(repo.run_dir)
    repo.write("b", LINES)
    report = await run(repo)
    assert (report.status, report.calls.live, repo.read("a")) == ("ok", 0, f"{LINES}x\n")


async def test_a_command_that_another_has_replaced_runs_again(repo, tmp_path):
    for version in "121":
        await run(repo, f"await command(['sh', '-c', 'echo {version} > ../installed'])")
    assert (tmp_path / "installed").read_text() == "1\n"


REVIEW = "said = await agent('look a', label='review')"


@pytest.mark.parametrize("how", ["a rewrite", "an undo and a rewrite", "another input"])
async def test_a_fix_that_is_redone_does_not_rest_on_a_review_of_the_old_file(repo, how):
    first = await run(repo, REVIEW, write("look b; add a x"), "return said")
    if how == "another input":
        repo.write("a", f"top\n{LINES}x\n"), repo.write("b", "other")
    else:
        await undo(repo.run_dir, dry_run=how == "a rewrite")
        repo.write("a", "other\n")
    assert asked(await run(repo)).keys() == {"review", "fix"}
    report = await run(repo, redo_stale=True)
    assert (report.status, report.calls.live, report.result == first.result) == ("ok", 2, False)


async def test_a_fix_that_failed_halfway_is_not_tried_again_on_a_review_of_the_old_file(repo):
    breaks = file_agent(simulated=False, after=lambda it: "add" in it.prompt and fail("auth"))
    await run(repo, REVIEW, write("add a x"), vendor=breaks)
    repo.write("a", f"top\n{LINES}x\n")
    assert ((await run(repo)).calls.live, repo.read("a")) == (2, f"top\n{LINES}x\n")


async def test_an_edit_does_not_come_after_a_write_that_a_later_attempt_made(repo):
    await run(repo, REVIEW, "await agent('add a ' + (await read_text('b'))[:3], access='write')")
    repo.write("a", "top\n" + repo.read("a")), repo.write("b", "new")
    report = await run(repo)
    assert (report.status, [each.label for each in report.stale]) == ("partial", ["review"])


async def test_a_file_that_was_deleted_is_not_made_again_from_an_old_listing(repo):
    await run(repo, "for p in await glob('[ab]'): await agent(f'add {p} x', access='write')")
    (repo.root / "b").unlink()
    report = await run(repo, redo_stale=True)
    assert (report.status, report.calls.live, (repo.root / "b").exists()) == ("ok", 0, False)


async def test_what_was_stashed_is_restored_with_no_new_review(repo):
    await run(repo, REVIEW, write("add a x"))
    repo.git("stash")
    assert asked(await run(repo)).keys() == {"fix"}
    assert ((await run(repo, redo_stale=True)).calls.live, repo.read("a")) == (0, f"{LINES}x\n")


async def test_a_resume_after_an_undo_restores_the_half_of_a_call_that_was_cancelled(repo):
    await run(
        repo,
        "loser = asyncio.create_task(command(['sh', '-c', 'echo x >> a; sleep 60']))",
        "await command(['sh', '-c', 'until grep -q x a; do sleep 0.02; done'], access='read')",
        "loser.cancel()",
        "await asyncio.wait([loser])",
    )
    await undo(repo.run_dir, yes=True)
    assert ((await run(repo)).status, repo.read("a")) == ("ok", f"{LINES}x\n")


# How long an answer holds


async def test_a_call_that_an_answer_in_the_inbox_follows_from_is_asked_about(repo):
    await run(repo, REVIEW, "await ask(said, label='go')")
    answers.answer(repo.run_dir, "go", {"value": "yes"}, via="test")
    repo.write("a", "edited")
    assert asked(await run(repo)) == {"review": "--redo-stale"}


async def test_the_loser_of_a_race_does_not_win_while_the_winner_is_stale(repo):
    await run(
        repo,
        "from pyflow.patterns import race",
        "said = await race([agent('look a', label='review'), asyncio.sleep(3, 'late')])",
        "await write_text('report', said)",
    )
    said = repo.read("report")
    repo.write("a", "edited")
    assert (asked(await run(repo)), repo.read("report")) == ({"review": "--redo-stale"}, said)
    assert ((await run(repo, keep_stale=True)).status, repo.read("report")) == ("ok", said)


async def test_the_runs_own_artifacts_are_no_edit(repo):
    lines = ["await glob('**/*')", "await artifact('a.md', 'text')"]
    assert (await run(repo, *lines, artifacts=repo.root / "reports")).status == "ok"
    assert (repo.read("reports/a.md"), (await run(repo)).status) == ("text", "ok")


async def test_an_answer_is_not_for_an_edit_that_came_after_it(repo):
    await run(repo, REVIEW, "await write_text('report', said)", "await ask('Go on?')")
    repo.write("a", "one")
    assert asked(await run(repo, keep_stale=True)) == asked(await run(repo)) == {}
    repo.write("a", "two")
    assert asked(await run(repo)) == {"review": "--redo-stale"}


async def test_an_answer_is_not_for_a_later_version_of_the_flow(repo):
    shell = "await command(['sh', '-c', 'echo {} >> a'], label='shell'); await ask('Go on?')"
    await run(repo, shell.format(1))
    assert asked(await run(repo, shell.format(2), rewind=True)) == {}
    assert asked(await run(repo, shell.format(3))) == {"shell": "--rewind"}


async def test_a_write_that_was_kept_out_stays_out_when_other_calls_are_redone(repo):
    await run(repo, write("add a x"))
    repo.git("stash")
    await run(repo, keep_stale=True)
    assert ((await run(repo, redo_stale=True)).status, repo.read("a")) == ("ok", LINES)


async def test_a_dry_run_foresees_a_conflict_that_comes_after_a_restore(repo):
    await run(repo, "await write_text('a', '')", write("add b x"))
    await undo(repo.run_dir)
    repo.write("b", f"{LINES}mine\n")
    foreseen = await preview(RunOptions(run_dir=repo.run_dir, vendor=file_agent(simulated=False)))
    assert [each.label for each in foreseen.stale] == [*asked(await run(repo))] == ["fix"]


async def test_a_dry_run_does_not_guess_past_a_move_that_was_cut_short(repo, monkeypatch):
    def disk_fails(*_):
        raise FileError("the disk failed")

    await run(repo, write("add a x"))
    with monkeypatch.context() as patched:
        patched.setattr(Applier, "_settle", disk_fails)
        await undo(repo.run_dir)
    with pytest.raises(UsageError, match="half taken back"):
        await preview(RunOptions(run_dir=repo.run_dir))
    assert ((await run(repo)).status, repo.read("a")) == ("ok", f"{LINES}x\n")


async def test_a_check_that_changes_a_file_each_time_is_asked_about_once(repo):
    await run(repo, "await command(['sh', '-c', 'echo x >> a'], access='read')")
    assert (await run(repo, rewind=True)).status == (await run(repo)).status == "ok"
    assert repo.read("a") == f"{LINES}x\n"


# Merges


def merged(name, prompt="add a x"):
    return (
        f"async with worktree({name!r}) as tree:",
        f"    {write(prompt)}",
        "    await tree.merge()",
    )


async def test_a_merge_waits_if_a_file_that_the_flow_read_in_its_tree_has_changed(repo, tmp_path):
    steps = ["await write_text('b', await read_text('a'))", "await ask(tree.path)"]
    lines = ["async with worktree('t') as tree:", f"    {'; '.join(steps)}; await tree.merge()"]

    def edit(path):
        return str((tmp_path / path / "a").write_text("mine"))

    assert (await run(repo, *lines, answers=edit)).status == "paused"
    assert ((await run(repo, answers=edit)).status, repo.read("b")) == ("ok", "mine")


async def test_a_persons_revert_of_a_merge_stands(repo):
    await run(repo, *merged("t"))
    repo.git("revert", "--no-edit", "HEAD")
    assert ((await run(repo)).status, repo.read("a")) == ("ok", LINES)


async def test_a_tree_that_is_opened_anew_does_not_start_from_its_old_merge(repo):
    await run(repo, "await write_text('plan', 'one')", *merged("t"))
    report = await run(repo, "await write_text('plan', 'two')", *merged("t"))
    assert (asked(report), report.calls.live) == ({"merge t": "--rewind"}, 0)
    assert ((await run(repo, rewind=True)).status, repo.read("a")) == ("ok", f"{LINES}x\n")


async def test_work_that_saw_a_merge_is_not_ok_once_that_is_taken_back(repo):
    await run(repo, *merged("old"))
    assert asked(await run(repo, *merged("new", "look a"))) == {"merge old": "--rewind"}
    report = await run(repo, rewind=True)
    assert (report.status, [each.label for each in report.stale]) == ("partial", ["worktree new"])
    report = await run(repo)
    assert (report.status, report.calls.live) == ("ok", 1)


# Failures


@pytest.mark.parametrize(("then", "status"), [("pass", "partial"), ("one.error.dismiss()", "ok")])
async def test_a_failure_exits_with_1_and_runs_again_unless_it_is_dismissed(repo, then, status):
    broken = Scripted(lambda *_: fail("auth"))
    report = await run(
        repo, "[one] = await parallel([agent('a')], settle=True)", then, vendor=broken
    )
    assert (report.status, report.exit_code(), report.exit_code(strict=False)) == (
        status,
        int(status != "ok"),
        0,
    )
    assert (await run(repo, vendor=Scripted())).calls.live == (status != "ok")


async def test_the_two_answers_to_one_question_are_refused_together(repo):
    repo.flow(flow("pass"))
    done = repo.cli("run", "flow.py", "--redo-stale", "--keep-stale")
    assert (done.returncode, "give one" in done.stderr) == (2, True)
