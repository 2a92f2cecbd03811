"""What a resume does about files that have changed, and about writes that have gone."""

import os
import shutil
import sys

import anyio
import pytest

from pyflow._api.undo import undo
from pyflow.vendors import Used
from tests.support.file_agents import file_agent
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
        assert report.status == ("ok" if not report.stale else run.ends), report.error
        run.stale = {each.label: each.paths for each in report.stale}
        return [record.label for record in report.records if not record.reused]

    run.ends = "paused"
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
    run.ends = "partial"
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


async def test_an_ignored_file_is_an_input_and_an_edit_to_one_can_be_undone(project, run):
    agent = file_agent(simulated=False)
    project.write(".gitignore", "*.env")
    project.write("old.env", "old\n"), project.write("read.env", "")
    await run(agent, write("add old.env one; add new.env one"), read("look read.env"))
    project.write("read.env", "new")
    assert await run(agent) == ["look read.env"]
    await undo(project.run_dir)
    assert (project.read("old.env"), (project.root / "new.env").exists()) == ("old\n", False)


async def test_what_a_command_does_to_an_ignored_input_is_nobodys_edit(project, run):
    project.write(".gitignore", "log")
    project.write("log", "old")
    build = "await command(['sh', '-c', 'echo new > log'])"
    await run(file_agent(simulated=False), read("look log"), build, allow=["*"])
    assert (run.stale, run.report.records[1].changes) == ({}, [])


async def test_whether_a_file_may_be_run_counts_for_commands_alone(project, run):
    agent = file_agent(simulated=False)
    test = "await command(['sh', '-c', 'test -x b'], access='read', check=False, label='test')"
    await run(agent, test, read("look b"), allow=["*"])
    (project.root / "b").chmod(0o600)
    assert await run(agent) == []
    (project.root / "b").chmod(0o755)
    assert await run(agent) == ["test"]


async def test_a_git_command_runs_again_after_a_commit_that_edits_no_file(project, run, agent):
    project.commit()
    prepend(project, "a")
    asked = "await command(['git', 'diff', 'HEAD', '--name-only'], access='read', label='diff')"
    await run(agent, f"said = {asked}", read("look b"), "return said.stdout", allow=["git *"])
    assert (await run(agent), run.report.result) == ([], "a\n")
    project.git("commit", "-am", "Mine")
    assert (await run(agent), run.report.result) == (["diff"], "")


async def test_a_write_that_cannot_be_restored_is_stale_until_it_is_kept(project, run):
    agent, fix = file_agent(simulated=False), "set a new; add b one"
    await run(agent, write(fix))
    await undo(project.run_dir)
    project.write("a", "in the way\n")
    assert (await run(agent), run.stale) == ([], {fix: ["a"]})
    for options in ({"keep_stale": True}, {}):
        assert (await run(agent, **options), run.stale) == ([], {})
    assert (project.read("a"), project.read("b")) == ("in the way\n", LINES)


async def test_a_call_that_saw_a_write_notices_when_that_goes_and_comes_back(project, run):
    agent = file_agent(simulated=False)
    await run(agent, write("add a one; add b one"), read("look a"))
    project.write("a", LINES)
    assert await run(agent, keep_stale=True) == ["look a"]
    project.write("a", f"{LINES}one\n")
    assert (await run(agent), run.stale) == (["look a"], {})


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


async def test_an_answer_holds_for_the_calls_behind_a_stale_one(project, run, opaque):
    await run(opaque, read("look a"), read("look b"))
    both = {"look a": ["c"], "look b": ["c"]}
    prepend(project, "c")
    assert (await run(opaque), run.stale) == ([], both)
    assert (await run(opaque, redo_stale=True), run.stale) == (["look a", "look b"], {})
    prepend(project, "c")
    assert (await run(opaque), run.stale) == ([], both)


async def test_calls_that_are_kept_are_current_until_they_change_again(project, run, agent):
    await run(agent, read("look a"), read("look c"), write("add b x"))
    prepend(project, "a"), prepend(project, "c")
    assert await run(agent, keep_stale=True, redo=["look c"]) == ["look c"]
    assert (await run(agent), run.stale, project.read("b")) == ([], {}, f"{LINES}x\n")
    prepend(project, "a")
    assert (await run(agent), run.stale) == ([], {"look a": ["a"]})


async def test_other_branches_go_on_and_a_waiting_ones_writes_stay(project, run, agent):
    branches = [
        "async def mend(): await agent('look a'); await agent('add b x', access='write')",
        "await parallel([mend(), agent('look a; look c')])",
    ]
    await run(agent, *branches)
    prepend(project, "a")
    assert (await run(agent), run.stale) == (["look a; look c"], {"look a": ["a"]})
    assert project.read("b") == f"{LINES}x\n"


async def test_a_write_shields_its_reader_only_while_the_flow_still_makes_it(project, run, agent):
    await run(agent, read("look a"), write("add a x"))
    prepend(project, "a")
    assert await run(agent) == []
    assert await run(agent, read("look a")) == ["look a"]
    assert project.read("a") == f"by hand\n{LINES}"


async def test_the_flow_and_the_config_are_no_outside_edits(project, run, opaque):
    await run(opaque, read("look a"))
    project.write("pyflow.toml", "# a comment")
    assert (await run(opaque, read("look a"), "pass"), run.stale) == ([], {})


async def test_a_stale_write_is_taken_back_before_it_runs_again(project, run, agent):
    await run(agent, write("look a; add b x"))
    prepend(project, "a")
    assert (await run(agent), run.stale) == ([], {"look a; add b x": ["a"]})
    assert await run(agent, redo_stale=True) == ["look a; add b x"]
    assert (project.read("b"), run.stale) == (f"{LINES}x\n", {})


async def test_a_test_runs_again_when_anything_but_its_own_output_has_changed(project, run, agent):
    test = f"await command([{sys.executable!r}, '-c', 'open(\"log\", \"a\")'], access='read')"
    await run(agent, write("add a x"), test, read("look b"), allow=["*"])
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
    assert (await run(agent, flow("three\n")), run.stale) == (["read a"], {"write a": ["a"]})
    assert await run(agent, rewind=False) == ["read a", "write a"]
    assert project.read("a") == f"by hand\n{LINES}two, by hand\nthree\n"


@pytest.mark.parametrize("how", ["stash", "by hand"])
async def test_writes_that_have_gone_come_back_only_when_asked_for(project, run, opaque, how):
    project.commit()
    await run(opaque, write("add a x; set new y; remove b"), write("add a z"), read("look a"))
    if how == "stash":
        project.git("stash")
    else:
        project.git("checkout", "a", "b")
        (project.root / "new").unlink()
    assert (await run(opaque), [*run.stale]) == (
        [],
        ["add a x; set new y; remove b", "add a z", "look a"],
    )
    assert project.read("a") == LINES
    assert (await run(opaque, redo_stale=True), run.stale) == ([], {})
    assert (project.read("a"), project.read("new")) == (f"{LINES}x\nz\n", "y\n")
    assert not (project.root / "b").exists()


async def test_a_restore_goes_around_a_later_edit(project, run, agent):
    await run(agent, write("add a x"))
    project.write("a", f"by hand\n{LINES}")
    await run(agent, redo_stale=True)
    assert (project.read("a"), run.stale) == (f"by hand\n{LINES}x\n", {})


async def test_a_superseded_write_is_taken_back_unless_it_is_to_stay(project, run, agent):
    await run(agent, write("add a one"))
    await run(agent, write("add b two"))
    assert (project.read("a"), project.read("b")) == (LINES, f"{LINES}two\n")
    await run(agent, write("add c three"), rewind=False)
    await undo(project.run_dir)
    assert (project.read("b"), project.read("c")) == (f"{LINES}two\n", LINES)
    assert await run(agent, write("add b two")) == ["add b two"]


async def test_a_new_fix_starts_afresh_and_the_old_one_comes_back_free(project, run, agent):
    await run(agent, write("add a one"), read("look a"))
    assert await run(agent, write("add a two"), read("look a")) == ["add a two", "look a"]
    assert project.read("a") == f"{LINES}two\n"
    assert await run(agent, write("add a one"), read("look a")) == []
    assert project.read("a") == f"{LINES}one\n"


async def test_a_conflict_takes_nothing_back_and_offers_one_answer(project, run, agent):
    await run(agent, write("add a one"), write("add b one"))
    project.write("a", f"{LINES}one, and by hand\n")
    await run(agent, write("add c two"), rewind=True)
    assert (project.read("a")[-17:], project.read("b")) == ("one, and by hand\n", f"{LINES}one\n")
    assert [(each.label, each.flags) for each in run.report.stale] == [
        ("add a one", ["--no-rewind"])
    ]


async def test_calls_that_share_a_change_are_taken_back_and_run_again_together(project, run):
    both_began = anyio.Event()

    agent = file_agent(simulated=False, reports_reads=False)
    edit = agent.reply

    async def edit_once_both_have_begun(request, emit):
        if len(agent.requests) == 2:
            both_began.set()
        await both_began.wait()
        return edit(request, emit)

    agent.reply = edit_once_both_have_begun
    writes = "await parallel(agent(f'add {{f}} x', access='write') for f in {!r})".format
    await run(agent, writes("ab"))
    await run(agent, writes("a"))
    assert (project.read("b"), "add b x" in run.stale) == (f"{LINES}x\n", True)
    assert await run(agent, rewind=True) == ["add a x"]
    assert (project.read("a"), project.read("b")) == (f"{LINES}x\n", LINES)


async def test_a_later_turn_runs_again_with_the_turn_that_read_the_file(project, run, agent):
    turns = "async with session() as s: await s.send('look a'); await s.send('look b')"
    await run(agent, turns)
    prepend(project, "a")
    assert {"look a", "look b"} <= {*await run(agent)}


@pytest.mark.slow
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
