import re
import shlex

import pytest

from pyflow import Limits, UsageError
from pyflow._cli.dry_run import summary
from pyflow._store.places import find_run
from pyflow.testing import FakeVendor
from tests.support import scripted_agent

EVERYTHING = """
    async def fix(path):
        async with worktree() as tree, session(access="write", vendor="bot") as chat:
            await chat.send(f"@edit({path})")
            await write_text(path, await chat.send("Sum up"))
            await tree.diff()
            await tree.merge()

    async def main():
        with phase("Plan"):
            paths = await agent("Which files?", schema=list[str])
            await write_text("notes/plan.md", await checkpoint("plan", "The plan"))
            await ask("Go on?", schema=bool)
            await asyncio.sleep(86_400)
        with phase("Fix"):
            await pipeline([*paths, "kept.txt"], fix)
            await command(["touch", "granted"])
            await command(["mkdir", "not granted"])
        return await glob("notes/*"), await read_text("notes/plan.md")
"""
FAN_OUT = "async def main(): await parallel(agent(f'Item {n}') for n in range(7))"


def files_under(folder):
    return {
        path: path.is_file() and path.read_bytes()
        for path in folder.rglob("*")
        if not re.search(r"pyflow[/-]runs|info/exclude", str(path))
    }


async def said(project, source, **options):
    return "\n".join(summary(await project.run(source, dry_run=True, **options)))


def test_the_command_shows_what_would_happen_and_nothing_does(project, tmp_path):
    project.flow(EVERYTHING)
    project.write("kept.txt", "as it was")
    project.write("pyflow.toml", scripted_agent.toml("bot", tmp_path / "bot"))
    project.write(".pyflow/hooks/pre-agent", "#!/bin/sh\ntouch hooked\n").chmod(0o755)
    project.commit()
    before = files_under(tmp_path)

    options = "--dry-run", "--vendor", "bot", "--step", "--max-agents", 3, "--allow", "touch *"
    done = project.cli("run", "flow.py", *options)

    assert files_under(tmp_path) == before
    assert (done.returncode, done.json["result"]) == (0, [["notes/plan.md"], "The plan"])
    assert done.json["dry_run"] is True
    for line in (
        "Dry run: no agent was called",
        "Plan: 1 agent call, 1 file write, 1 question, 1 checkpoint",
        "Fix: 4 agent calls (4 may write), 2 commands, 2 file writes, 2 worktrees, 2 merges",
        "Missing grants:\n  --allow ",
        "The limit of 3 agent calls would be hit: the flow makes 5",
    ):
        assert line in done.stderr
    assert "touch" not in done.stderr.partition("Missing grants:")[2]


async def test_stand_ins_are_not_asked_either(project):
    asked = []
    source = "async def main(): await agent('a'), await command(['b']), await ask('c')"
    stand_ins = {"commands": asked.append, "answers": asked.append}
    report = await project.run(source, FakeVendor(asked.append), dry_run=True, **stand_ins)
    assert (report.status, report.cost_usd, asked) == ("ok", 0, [])


async def test_a_dry_run_is_never_resumed_or_reused(project):
    await project.run(FAN_OUT, dry_run=True)
    for dry_run in (False, True):
        with pytest.raises(UsageError, match="a dry run neither resumes nor is resumed"):
            await project.run(dry_run=dry_run)

    real = await project.run(run_dir=None)
    assert (real.calls.live, real.calls.reused) == (7, 0)
    with pytest.raises(UsageError, match="a dry run neither resumes nor is resumed"):
        await project.run(run_dir=real.run_dir, dry_run=True)


async def test_the_latest_run_is_never_a_dry_run(project):
    real = await project.run(FAN_OUT, run_dir=None)
    await project.run(run_dir=None, dry_run=True)
    assert find_run(project.root, None).name == real.run_id


@pytest.mark.parametrize(
    ("limits", "line"),
    [
        ({"max_agents": 7}, "7 agent calls, within the limit of 7."),
        ({"max_agents": 6}, "the flow makes 7. Raise it with --max-agents 7"),
        ({"max_cost": 0.5, "deadline": 60}, "whether these would be hit: max_cost, deadline."),
    ],
)
async def test_it_says_whether_a_limit_would_be_hit(project, limits, line):
    assert line in await said(project, FAN_OUT, limits=Limits(**limits))


async def test_a_vendor_that_a_real_run_could_not_use_is_named(project):
    project.write("pyflow.toml", scripted_agent.toml("bot"))
    source = "async def main(): [await agent('a', vendor=v) for v in ('bot', 'cluade', 'codex')]"
    lines = await said(project, source)
    assert "  cluade: there is no vendor 'cluade' (did you mean 'claude'?)" in lines
    assert "  codex: " in lines and "  bot: " not in lines


async def test_sleeping_past_the_deadline_shows(project):
    source = "async def main(): await asyncio.sleep(61), await agent('Late')"
    assert "deadline of 60 s would be hit" in await said(
        project, source, limits=Limits(deadline=60)
    )


@pytest.mark.slow
async def test_a_loop_that_waits_for_an_answer_is_stopped(project):
    lines = await said(project, "async def main():\n    while await agent('Done?') != 'yes': pass")
    assert "it made 10,000 agent calls, and the limit is 100.\nIt may loop until" in lines


async def test_a_loop_that_polls_a_command_is_stopped(project, monkeypatch):
    monkeypatch.setattr("pyflow._scheduler.placeholders._MOST_REPEATS", 5)
    source = "async def main():\n    while not (await command(['poll'])).stdout: pass"
    assert "`poll` was called 5 times" in await said(project, source)


async def test_a_grant_that_it_names_is_the_one_that_is_needed(project):
    project.write(".gitignore", ".env")
    project.write(".env", "A=1")
    project.commit()
    source = "async def main(): await command(['echo', 'a b']), await read_text('.env')"
    flags = [line for line in (await said(project, source)).split("\n") if "--allow" in line]
    allow = [shlex.split(line)[1] for line in flags]
    assert len(allow) == 2
    assert (await project.run(run_dir=None, allow=allow)).status == "ok"


async def test_a_validator_that_refuses_placeholders_is_told_of(project):
    source = """
        from typing import Annotated
        from pydantic import AfterValidator

        def above(least):
            def check(value):
                assert value > least
                return value
            return Annotated[int, AfterValidator(check)]

        async def main():
            await agent("Easy", schema=above(1))
            await agent("Hard", schema=above(1000))
    """
    lines = await said(project, source)
    assert "No placeholder suits the schema of 1 call, such as `Hard`" in lines
    assert "any later calls are not counted" in lines
