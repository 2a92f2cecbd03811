"""What a resume does about files that have changed, and about writes that have gone."""

import os
import re
import shutil
import sys

import anyio
import pytest

import pyflow
from pyflow._api.undo import undo
from pyflow.vendors import Used
from tests.support.file_agents import file_agent
from tests.support.project import wait_until
from tests.support.vendors import Scripted

LINES = "".join(f"line {n}\n" for n in range(9))


@pytest.fixture(params=["reports its reads", "simulated"])
def agent(request):
    return file_agent(simulated=request.param == "simulated")


@pytest.fixture
def opaque():
    return file_agent(simulated=False, reports_reads=False)


@pytest.fixture
def run(project):
    """Runs the calls one after another, or resumes. Gives the labels of those that ran live."""
    for name in "abc":
        project.write(name, LINES)

    async def run(vendor, *lines, **options):
        source = "async def main():\n    " + "\n    ".join(lines) if lines else None
        run.report = report = await project.run(source, vendor, **options)
        assert report.status == "ok", report.error
        run.stale = {each.label: each.paths for each in report.stale}
        return [record.label for record in report.records if not record.reused]

    return run


def read(prompt):
    return f"await agent({prompt!r})"


def write(prompt):
    return f"await agent({prompt!r}, access='write')"


def prepend(project, path):
    project.write(path, "by hand\n" + project.read(path))


async def test_a_reader_runs_again_only_for_a_file_that_it_read(project, run, agent):
    await run(agent, read("look a"), read("look missing"))
    prepend(project, "b")
    assert await run(agent) == []
    prepend(project, "a")
    assert await run(agent) == ["look a"]
    assert run.report.records[0].why == "a changed"
    project.write("missing", "")
    assert (await run(agent), run.stale) == (["look missing"], {})


async def test_an_edit_that_keeps_size_and_time_is_seen(project, run, agent):
    await run(agent, read("look a"))
    before = (project.root / "a").stat()
    os.utime(project.write("a", LINES.upper()), ns=(before.st_atime_ns, before.st_mtime_ns))
    assert await run(agent) == ["look a"]


@pytest.mark.parametrize("put_back", ["during the call", "after the run", "never"])
async def test_a_reader_depends_on_an_edit_made_after_it_began(project, run, agent, put_back):
    look = agent.reply

    def look_at_a_draft(request, emit):
        agent.reply = look
        project.write("a", "a draft\n")
        answer = look(request, emit)
        if put_back == "during the call":
            project.write("a", LINES)
        return answer

    agent.reply = look_at_a_draft
    await run(agent, read("look a"))
    assert run.stale == ({"look a": ["a"]} if put_back == "during the call" else {})
    if put_back == "after the run":
        project.write("a", LINES)
    assert await run(agent) == ([] if put_back == "never" else ["look a"])
    assert (await run(agent), run.stale) == ([], {})


async def test_a_link_on_the_way_to_a_file_is_an_input(project, run, agent):
    project.write("v1/x", "one")
    project.write("v2/x", "two")
    (project.root / "current").symlink_to("middle")
    (middle := project.root / "middle").symlink_to("v1")
    await run(agent, read("look current/x"), "return await read_text('current/x')")
    assert await run(agent) == []
    middle.unlink()
    middle.symlink_to("v2")
    assert (await run(agent), run.report.result) == (["look current/x", "read current/x"], "two")


async def test_a_link_among_instructions_or_named_inputs_stands_for_its_target(project, run):
    agent = file_agent(simulated=False)
    (project.root / "CLAUDE.md").symlink_to("b")
    (project.root / "c.link").symlink_to("c")
    await run(agent, read("look a"), "await agent('look b', inputs=['*.link'])")
    prepend(project, "b")
    assert await run(agent) == ["look a"]
    prepend(project, "c")
    assert await run(agent) == ["look b"]


async def test_an_edit_to_an_ignored_file_is_told_of_and_is_nobodys_outside_edit(project, run):
    project.write(".gitignore", "*.env")
    project.write("old.env", "")
    await run(file_agent(simulated=False), write("add old.env one; add new.env one; add a one"))
    assert run.stale == {}
    said = "".join(log.text for log in run.report.logs)
    assert re.findall(r"edited (\S+), which git ignores", said) == ["new.env", "old.env"]


async def test_whether_a_file_may_be_run_counts_for_commands_alone(project, run):
    agent, file = file_agent(simulated=False), project.root / "a"
    test = "await command(['sh', '-c', 'test -x b'], access='read', check=False, label='test')"
    await run(agent, "await command(['/bin/chmod', '+x', 'a'])", read("look b"), test, allow=["*"])
    file.chmod(0o644)
    assert (await run(agent), os.access(file, os.X_OK)) == ([], True)
    (project.root / "b").chmod(0o600)
    assert await run(agent) == []
    (project.root / "b").chmod(0o755)
    assert await run(agent) == ["test"]


async def test_a_git_command_runs_again_after_a_commit_that_edits_no_file(project, run, agent):
    project.commit()
    prepend(project, "a")
    asked = "await command(['git', 'diff', 'HEAD', '--name-only'], access='read', label='diff')"
    await run(agent, f"return ({asked}).stdout", allow=["git *"])
    assert (await run(agent), run.report.result) == ([], "a\n")
    project.git("commit", "-am", "Mine")
    assert (await run(agent), run.report.result) == (["diff"], "")


async def test_a_call_that_had_to_do_without_a_write_is_stale_once_that_is_back(project, run):
    agent, fix = file_agent(simulated=False), write("set a new; add b one")
    await run(agent, fix)
    await undo(project.run_dir)
    project.write("a", "in the way\n")
    assert await run(agent, fix, read("look b")) == ["look b"]
    project.write("a", LINES)
    assert (await run(agent), run.stale) == ([], {"look b": ["b"]})
    assert (await run(agent), run.stale) == (["look b"], {})


async def test_a_person_who_puts_a_write_back_changes_the_calls_that_ran_without(project, run):
    agent = file_agent(simulated=False)
    await run(agent, write("add a one; add b one"), read("look a"))
    project.write("a", LINES)
    assert await run(agent) == ["look a"]
    project.write("a", f"{LINES}one\n")
    assert (await run(agent), run.stale) == (["look a"], {})


async def test_a_person_who_takes_superseded_writes_out_changes_the_calls_on_top(project, run):
    agent = file_agent(simulated=False)
    test = "await command(['cat', 'a'], access='read', label='test')"
    await run(agent, write("add a one"), write("add a two"), allow=["cat a"])
    await run(agent, test)
    project.write("a", LINES)
    assert (await run(agent), run.stale) == (["test"], {})


async def test_a_command_does_not_own_what_another_run_writes_meanwhile(project):
    project.commit()
    wait = "echo mine > mine; until [ -e .git/go ]; do sleep 0.02; done"
    project.flow(f"async def main(): await command(['sh', '-c', {wait!r}])", "first.py")
    reports = []

    async def first():
        reports.append(
            await pyflow.run(project.root / "first.py", project=project.root, allow=["*"])
        )

    project.flow("async def main(): await write_text('theirs', ''); await command(['true'])")
    async with anyio.create_task_group() as runs:
        runs.start_soon(first)
        try:
            await anyio.to_thread.run_sync(wait_until, (project.root / "mine").exists)
            second = await project.run(allow=["*"])
        finally:
            project.write(".git/go", "")
    [report] = reports
    assert report.records[0].changes == [{"path": "mine", "status": "added"}]
    assert any(f"{second.run_id} ran commands" in log.text for log in report.logs)


@pytest.mark.parametrize("when", ["after the writes", "between them"])
async def test_a_call_that_saw_an_edit_notices_when_it_goes_with_the_writes(project, run, when):
    agent, writes = file_agent(simulated=False), [write("add a one"), write("add a two")]
    await run(agent, *(writes[:1] if when == "between them" else writes))
    prepend(project, "a")
    await run(agent, *writes, read("look a"))
    project.write("a", LINES)
    assert (await run(agent), run.stale) == (["look a"], {})
    assert project.read("a") == f"{LINES}one\ntwo\n"
    project.write("a", LINES)
    assert await run(agent) == []


async def test_a_glob_runs_again_when_a_person_has_git_ignore_what_it_listed(project, run, agent):
    project.commit()
    project.write("src/made", ""), project.write("src/out", "")
    await run(agent, "return await glob('src/*')")
    project.write(".gitignore", "other\n")
    assert await run(agent) == []
    project.write(".gitignore", "made\n")
    assert (await run(agent), run.report.result) == (["glob src/*"], ["src/out"])
    await run(agent, "await glob('src/*')", write("add .gitignore out"))
    assert await run(agent) == []


async def test_instruction_files_are_inputs_of_every_real_agent(project, run):
    agent = file_agent(simulated=False)
    await run(agent, read("look a"), "await agent('look b', access='none')")
    project.write("AGENTS.md", "Be brief.")
    assert await run(agent) == ["look a"]


async def test_a_search_depends_on_what_matches_and_a_listing_on_names(project, run):
    def reply(request, emit):
        emit(Used(request.prompt, request.root / "src", "need.e" * (request.prompt == "search")))

    agent = Scripted(reply, reports_reads=True, simulated=False, virtual_time=False)
    project.write("src/hit", "a needle")
    project.write("src/hay", "hay")
    await run(agent, read("search"), read("list"))
    for path, text, again in [
        ("src/hay", "more hay", []),
        ("a", "needle", []),
        ("src/hit", "a needle, and more", ["search"]),
        ("src/hay", "NEEDLE", ["search"]),
        ("src/new", "hay", ["list"]),
    ]:
        project.write(path, text)
        assert await run(agent) == again, (path, text)


async def test_a_reader_that_a_write_follows_is_stale_until_its_input_is_back(project, run, agent):
    await run(agent, read("look a"), write("add b x"))
    prepend(project, "a")
    for _ in range(2):
        assert (await run(agent), run.stale) == ([], {"look a": ["a"]})
    project.write("a", LINES)
    assert (await run(agent), run.stale) == ([], {})


async def test_of_opaque_calls_only_the_last_is_stale(project, run, opaque):
    await run(opaque, read("look a"), read("look b"))
    prepend(project, "c")
    assert (await run(opaque), run.stale) == ([], {"look b": ["c"]})
    assert (await run(opaque, redo_stale=True), run.stale) == (["look b"], {})


async def test_the_flow_and_the_config_are_no_outside_edits(project, run, opaque):
    await run(opaque, read("look a"))
    project.write("pyflow.toml", "# a comment")
    assert (await run(opaque, read("look a"), "pass"), run.stale) == ([], {})


async def test_a_stale_write_runs_again_only_if_it_can_be_rewound(project, run, agent):
    await run(agent, write("look a; add b x"))
    prepend(project, "a")
    assert (await run(agent, redo_stale=True), run.stale) == ([], {"look a; add b x": ["a"]})
    assert await run(agent, redo_stale=True, rewind=True) == ["look a; add b x"]
    assert (project.read("b"), run.stale) == (f"{LINES}x\n", {})


async def test_a_test_that_passed_runs_again_when_anything_has_changed(project, run, agent):
    test = f"await command([{sys.executable!r}, '-c', 'open(\"log\", \"a\")'], access='read')"
    await run(agent, write("add a x"), test, allow=["*"])
    assert await run(agent) == []
    prepend(project, "c")
    assert len(await run(agent)) == 1
    assert run.report.records[1].why == "c changed"


async def test_an_edit_to_a_written_file_comes_after_the_write(project, run, agent):
    loop = "for f in 'abc': await write_text(f, await read_text(f) + await agent(f'look {f}'))"
    await run(agent, loop)
    prepend(project, "a")
    texts = [project.read(name) for name in "abc"]
    assert (await run(agent), run.stale) == ([], {})
    assert [project.read(name) for name in "abc"] == texts


async def test_write_text_keeps_an_edit_that_no_read_saw(project, run, agent):
    def flow(end):
        return f"await write_text('a', await read_text('a') + {end!r})"

    await run(agent, flow("one\n"))
    prepend(project, "a")
    await run(agent, flow("two\n"))
    assert project.read("a") == f"by hand\n{LINES}two\n"

    project.write("a", f"by hand\n{LINES}two, by hand\n")
    report = await project.run(f"async def main(): {flow('three')}", agent)
    assert (report.error.type, project.read("a")[-13:]) == ("FileError", "two, by hand\n")


@pytest.mark.parametrize("how", ["stash", "by hand"])
async def test_writes_that_have_gone_are_restored_for_nothing(project, run, opaque, how):
    project.commit()
    await run(opaque, write("add a x; set new y; remove b"), write("add a z"), read("look a"))
    if how == "stash":
        project.git("stash")
    else:
        project.git("checkout", "a", "b")
        (project.root / "new").unlink()
    assert (await run(opaque), run.stale) == ([], {})
    assert (project.read("a"), project.read("new")) == (f"{LINES}x\nz\n", "y\n")
    assert not (project.root / "b").exists()


async def test_a_restore_goes_around_a_later_edit(project, run, agent):
    await run(agent, write("add a x"))
    project.write("a", f"by hand\n{LINES}")
    await run(agent)
    assert (project.read("a"), run.stale) == (f"by hand\n{LINES}x\n", {})


async def test_a_write_that_is_gone_from_some_files_stays_so(project, run, agent):
    await run(agent, write("add a x; add b x"))
    project.write("a", LINES)
    assert (await run(agent), run.stale) == ([], {"add a x; add b x": ["a"]})
    assert (project.read("a"), project.read("b")) == (LINES, f"{LINES}x\n")


async def test_a_superseded_write_is_stale_until_a_resume_rewinds(project, run, agent):
    await run(agent, write("add a one"))
    await run(agent, write("add b two"))
    assert (project.read("a"), run.stale) == (f"{LINES}one\n", {"add a one": ["a"]})
    assert (await run(agent, rewind=True), run.stale) == ([], {})
    assert (project.read("a"), project.read("b")) == (LINES, f"{LINES}two\n")


async def test_a_new_fix_starts_afresh_and_the_old_one_comes_back_free(project, run, opaque):
    await run(opaque, write("add a one"), read("look a"), rewind=True)
    prepend(project, "a")
    assert await run(opaque, write("add a two"), read("look a")) == ["add a two", "look a"]
    assert project.read("a") == f"by hand\n{LINES}two\n"
    assert await run(opaque, write("add a one"), read("look a")) == []
    assert project.read("a") == f"by hand\n{LINES}one\n"


async def test_a_rewind_that_conflicts_takes_nothing_back(project, run, agent):
    await run(agent, write("add a one"), write("add b one"), rewind=True)
    project.write("a", f"{LINES}one, and by hand\n")
    await run(agent, write("add c two"))
    assert (project.read("a")[-17:], project.read("b")) == ("one, and by hand\n", f"{LINES}one\n")
    assert run.stale == {"add a one": ["a"], "add b one": ["b"]}


async def test_a_shared_change_is_not_rewound_for_one_writer_alone(project, run):
    both_began = anyio.Event()

    async def wait_for_the_other(request):
        if len(agent.requests) == 2:
            both_began.set()
        await both_began.wait()

    agent = file_agent(simulated=False, reports_reads=False, after=wait_for_the_other)
    writes = "await parallel(agent(f'add {{f}} x', access='write') for f in {!r})".format
    await run(agent, writes("ab"), rewind=True)
    assert await run(agent, writes("a")) == []
    assert project.read("b") == f"{LINES}x\n"
    assert "b" in run.stale["add b x"]


async def test_a_later_turn_runs_again_with_the_turn_that_read_the_file(project, run, agent):
    turns = "async with session() as s: await s.send('look a'); await s.send('look b')"
    await run(agent, turns)
    prepend(project, "a")
    assert {"look a", "look b"} <= {*await run(agent)}


def test_what_pyflow_prints_to_a_file_is_neither_a_change_nor_an_edit(project):
    project.write("two.log", "It was there when the first attempt looked.")
    project.flow("async def main(): await command(['echo']), log('x'), await command(['echo'])")
    for verb, name in [(["run", "flow.py", "--allow", "echo"], "one.log"), (["resume"], "two.log")]:
        with (project.root / name).open("w") as file:
            report = project.cli(*verb, stderr=file).json
        assert (report["status"], report["stale"]) == ("ok", [])
    assert project.cli("diff").stdout == ""


async def test_a_huge_file_is_not_read_and_a_change_in_it_is_noticed(project, run, opaque):
    os.truncate(huge := project.write("huge", ""), 1 << 40)
    await run(opaque, read("look a"))
    with huge.open("r+") as file:
        file.write("x")
    assert (await run(opaque), run.stale) == ([], {"look a": ["huge"]})


async def test_a_run_whose_snapshots_are_gone_resumes_and_says_so(project, run, opaque):
    await run(opaque, write("add a x"))
    shutil.rmtree(next((project.root / ".pyflow/runs").glob(".snap*")))
    assert await run(opaque) == []
    assert "snapshots are gone" in run.report._run.last.logs[0].text
