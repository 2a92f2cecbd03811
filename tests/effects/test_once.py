"""`command(once=...)` runs to success one time in a run, or a person is asked."""

import os
import signal

import psutil
import pytest

from pyflow import Rejected
from pyflow._api import export, runs, undo
from pyflow._api.people import answers
from pyflow._base import guardian
from pyflow._journal import file
from tests.support import scripted_agent
from tests.support.file_agents import file_agent
from tests.support.project import finished, wait_until

pytestmark = pytest.mark.slow

FLOW = """
    async def main():
        said = await agent("set a.txt one", access="write", label="fix")
        opened = await command(["sh", "-c", "echo $0 >> ../prs; echo pr 7", said], once="open-pr")
        return await agent("look a.txt " + opened.stdout.strip(), label="announce")
"""
# The first time, the program does its work and is then killed.
CUT_SHORT = """
    SCRIPT = "echo pr >> ../prs; [ -e ../calm ] || kill -9 $$"
    async def main():
        return (await command(["sh", "-c", SCRIPT], once="open-pr")).exit_code
"""


def times(project):
    prs = project.root.parent / "prs"
    return len(prs.read_text().splitlines()) if prs.exists() else 0


async def run(project, source=None, **options):
    if source:
        project.flow(source)
    flow, vendor = project.root / "flow.py", file_agent(simulated=False)
    given = {"project": project.root, "run_dir": project.run_dir, "allow": ["sh *"]}
    return await runs.start(runs.options_of(flow, vendor=vendor, **given, **options))


def stale(report):
    return [each.label for each in report._run.last.ending.stale if "only once" in each.why]


@pytest.mark.parametrize("answer", ["redo_stale", "keep_stale"])
async def test_it_holds_through_edits_and_only_redo_runs_it_again(project, answer, tmp_path):
    first = await run(project, FLOW)
    assert (first.status, times(project), stale(first)) == ("ok", 1, [])

    paused = await run(project, FLOW.replace("one", "two"))
    assert (paused.status, len(stale(paused))) == ("paused", 1)
    edited = await run(project, **{answer: True})
    assert (edited.status, times(project), project.read("a.txt")) == ("ok", 1, "two\n")
    assert edited.records[1].reused and (await run(project)).status == "ok"
    assert (await runs.replay(project.run_dir)).result == edited.result
    exported = await export.export_run(str(project.run_dir), tmp_path / "out.jsonl")
    assert not exported.altered
    assert (await runs.replay(tmp_path / "out.jsonl")).result == edited.result

    for word in ("three", "four"):
        await run(project, f"async def main(): await agent('set a.txt {word}', access='write')")
    assert (await run(project, FLOW, redo_stale=True)).status == "ok"
    assert (await run(project, redo="fix", redo_stale=True)).status == "ok"
    assert times(project) == 1

    again = await run(project, redo="open-pr")
    assert (times(project), stale(again)) == (2, [])
    assert ((await run(project)).calls.live, times(project)) == (0, 2)


async def test_a_replay_notices_that_the_command_has_changed(project):
    await run(project, FLOW)
    other = project.flow(FLOW.replace("pr 7", "pr 8"), "other.py")
    assert "pr 8" in (await runs.replay(project.run_dir, flow=other)).error.message


async def test_what_it_changed_is_never_taken_back(project):
    flow = FLOW.replace("echo pr 7", "echo 1.1 > version")
    await run(project, flow)
    await run(project, flow.replace("one", "two"), rewind=True)
    assert (project.read("version"), project.read("a.txt"), times(project)) == ("1.1\n", "two\n", 1)


async def test_it_holds_through_an_undo(project):
    await run(project, FLOW.replace("echo pr 7", "echo 1.1 > version"))
    await undo.undo(project.run_dir, yes=True)
    assert not (project.root / "version").exists()
    assert (await run(project)).status == "ok"
    assert (project.read("version"), times(project)) == ("1.1\n", 1)


async def test_it_holds_when_its_worktree_is_rewound_or_another(project):
    flow = f"""
        async def main():
            async with worktree("first") as tree:
                await agent("set a.txt one", access="write")
                script = "echo >> '{project.root.parent}/prs'; echo 1.1 > version"
                await command(["sh", "-c", script], once="open-pr")
                return await tree.changed_paths()
    """
    project.commit()
    await run(project, flow)
    assert (await run(project, flow.replace("t one", "t two"), keep_stale=True)).result == [
        "a.txt",
        "version",
    ]
    moved = await run(project, flow.replace('"first"', '"second"'), keep_stale=True)
    assert (moved.result, times(project)) == (["a.txt"], 1)


async def test_a_read_is_not_run_again_for_an_outside_edit(project):
    flow = "async def main(): await command(['sh', '-c', 'echo >>../prs'], access='read', once='x')"
    await run(project, flow)
    project.write("a.txt", "new")
    assert ((await run(project)).status, times(project)) == ("ok", 1)


async def test_a_failure_may_be_tried_again_and_equal_calls_share_the_success(project):
    flow = """
        async def push(): return await command(["push"], once="push", check=False)
        async def main():
            codes = [each.exit_code for each in await parallel(push() for _ in range(3))]
            return [*codes, (await push()).stdout]
    """
    outcomes = [1, "pushed"]
    for _ in range(2):
        report = await project.run(flow, commands=lambda argv: outcomes.pop(0))
        assert report.result == [1, 0, 0, "pushed"]


@pytest.mark.parametrize(
    ("calls", "problem"),
    [
        ("for repo in 'ab': await command(['push', repo], once='push')", "its own name"),
        ("await command(['push'], once=True)", "takes a name"),
        ("await command(['push'], once='')", "at least 1 character"),
    ],
)
async def test_a_name_that_cannot_be_meant_is_an_error(project, calls, problem):
    ran = []
    report = await project.run(f"async def main():\n    {calls}", commands=ran.append)
    assert problem in report.error.message and len(ran) <= 1


async def test_an_unknown_outcome_pauses_and_each_answer_counts_for_one_doubt(project):
    assert (await run(project, CUT_SHORT)).status == "failed"
    for expected in (1, 2):
        paused = await run(project)
        assert (paused.status, times(project)) == ("paused", expected)
        [question] = paused.pending
        assert "open-pr" in question.question and question.schema["enum"] == ["done", "again"]
        answers.answer(project.run_dir, question.id, {"value": "again"}, via="test")
        assert (await run(project)).status == "failed"

    def refuse(question):
        raise Rejected("no", comment="let me look")

    assert "let me look" in (await run(project, answers=refuse)).error.message
    assert (await run(project, answers=lambda question: "done")).result == 0
    assert (
        await run(project, CUT_SHORT.replace("echo pr", "echo other"), keep_stale=True)
    ).result == 0
    assert times(project) == 3


async def test_a_retry_after_a_timeout_asks_first(project):
    flow = """
        async def main():
            for _ in range(2):
                await command(["sh", "-c", "sleep 60"], once="deploy", timeout=0.01, check=False)
    """
    assert "killed before its end" in (await run(project, flow)).pending[0].question


async def test_a_command_that_never_started_raises_no_question(project):
    flow = "async def main(): await command(['./open-pr'], once='open-pr')"
    assert (await project.run(flow)).error.type == "NotAllowed"
    assert "cannot run" in (await project.run(allow=["./open-pr"])).error.message
    project.write("open-pr", "#!/bin/sh\n").chmod(0o755)
    assert (await project.run()).status == "ok"


async def test_a_crash_after_any_row_never_runs_it_twice(project):
    """Each start of the journal is what a crash could have left."""
    await run(project, FLOW)
    journal, prs = project.run_dir / file.NAME, project.root.parent / "prs"
    rows = journal.read_bytes().splitlines(keepends=True)
    launch = next(at for at, row in enumerate(rows) if b'"launched"' in row)
    project.flow(FLOW.replace("one", "two"))
    asked = []
    for cut in range(launch - 1, launch + 6):
        journal.write_bytes(b"".join(rows[:cut]))
        project.write("a.txt", "one\n")
        prs.write_text("pr\n" * (cut > launch))
        report = await run(
            project, answers=lambda _, cut=cut: asked.append(cut) or "done", keep_stale=True
        )
        assert (report.status, times(project)) == ("ok", 1)
    assert asked[0] == launch + 1 and launch + 5 not in asked


async def test_an_answer_does_not_outlast_a_second_crash_of_the_same_call(project):
    await run(project, FLOW)
    journal = project.run_dir / file.NAME
    for _ in range(2):
        rows = journal.read_bytes()
        journal.write_bytes(rows[: rows.index(b"\n", rows.rindex(b'"launched"')) + 1])
        [question] = (await run(project)).pending
        answers.answer(project.run_dir, question.id, {"value": "again"}, via="test")
        assert (await run(project)).status == "ok"
    assert times(project) == 3


async def test_a_damaged_journal_may_have_lost_it(project):
    await run(project, FLOW)
    journal = project.run_dir / file.NAME
    journal.write_bytes(journal.read_bytes().replace(b'"kind":"command"', b'"kind":\0'))
    assert "damaged" in (await run(project)).pending[0].question


STEPS = ["fix", "before its work", "after its work", "announce"]
KILLED = """
    def hold(step): return f"echo > '../at {step}'; until [ -e '../go {step}' ]; do sleep .02; done"
    OPEN = f"{hold('before its work')}; echo pr >> ../prs; {hold('after its work')}"
    async def main():
        await agent("fix @edit(one.txt) @await(../go fix)", access="write")
        await command(["sh", "-c", OPEN], once="open-pr")
        await agent("announce @await(../go announce)")
"""


@pytest.mark.parametrize("step", STEPS)
def test_a_real_kill_at_each_step_and_an_edit_to_the_fix(project, tmp_path, step):
    outside, bot = project.root.parent, tmp_path / "bot"
    project.write("pyflow.toml", 'vendor = "bot"\n' + scripted_agent.toml("bot", bot))
    project.flow(KILLED)
    for earlier in STEPS[: STEPS.index(step)]:
        (outside / f"go {earlier}").touch()
    host = project.spawn("run", "flow.py", "--allow", "sh *")
    wait_until(
        lambda: (
            (outside / f"at {step}").exists() or f"go {step}" in str(scripted_agent.prompts(bot))
        )
    )
    programs = psutil.Process(host.pid).children(recursive=True)
    os.kill(host.pid, signal.SIGKILL)
    finished(host)
    wait_until(lambda: not any(map(guardian.alive, programs)))
    for each in STEPS:
        (outside / f"go {each}").touch()

    project.flow(KILLED.replace("one.txt", "two.txt"))
    resumed = project.cli("resume", "--keep-stale")
    assert resumed.returncode == (4 if "its work" in step else 0), resumed.stderr
    for question in resumed.json["pending"]:
        word = "done" if times(project) else "again"
        assert project.cli("answer", resumed.json["run_id"], question["id"], word).returncode == 0
    project.flow(KILLED.replace("one.txt", "two.txt").replace("announce @", "tell @"))
    assert project.cli("resume", "--keep-stale").returncode == 0
    project.flow(KILLED.replace("one.txt", "three.txt"))
    assert project.cli("resume").returncode == 4
    assert project.cli("resume", "--redo-stale").returncode == 0
    assert times(project) == 1
    assert [each.name for each in project.root.glob("*.txt")] == ["three.txt"]
