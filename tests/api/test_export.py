import difflib
import json
import random
import shutil

import pytest

import pyflow
from pyflow import AgentError, Limits, UsageError
from pyflow._api import runs
from pyflow._api.export import export_run
from pyflow._engine.options import RunOptions
from pyflow._journal import file
from pyflow.testing import FakeVendor, Reply

TOKEN = "ghp_" + "a1B2" * 9
PASSWORD = "c0rrect-horse-battery-staple"
EVERYTHING = """
    async def fix(item):
        async with worktree() as tree, session(access="write") as chat:
            await chat.send(f"Fix {item} in {tree.path} on {tree.branch}", label=f"fix {item}")
            await write_text(f"{item}.txt", await chat.send(f"Sum up {chat.id}"))
            await tree.merge()
        return tree.branch

    async def main():
        branches = await pipeline(["a", "b"], fix)
        votes = await parallel(agent("Good?", access="none") for _ in range(3))
        try:
            async with asyncio.timeout(60):
                await agent("slow")
        except TimeoutError:
            await command(["echo", await ask("Go on?", default="yes")])
        return branches, votes
"""


@pytest.fixture
def out(project, monkeypatch):
    monkeypatch.chdir(project.root)
    return project.root.parent / "out" / "fixture.jsonl"


async def exported(project, out, **options):
    done = await export_run(str(project.run_dir), out, **options)
    shutil.rmtree(project.run_dir)
    return done


def jittery(seed, answer=lambda request: "done"):
    dice = random.Random(seed)
    return FakeVendor(
        {"slow": Reply("late", seconds=99), "*": lambda r: Reply(answer(r), seconds=dice.random())}
    )


async def record(project, out, source, vendor):
    order = RunOptions(flow=project.flow(source), vendor=vendor, seed="s", run_dir=project.run_dir)
    assert (await runs.start(order)).status == "ok"
    await exported(project, out)
    return out.read_text().splitlines()


async def test_every_kind_of_call_is_exported_and_replays_without_the_project(project, out):
    project.commit()
    votes = iter("xyz")
    vendor = jittery(0, lambda request: next(votes) if request.prompt == "Good?" else "done")
    report = await project.run(EVERYTHING, vendor, allow=["echo *"])
    assert report.status == "ok", report.error

    assert not (await exported(project, out)).altered
    replayed = await runs.replay(out)

    assert replayed.status == "ok", replayed.error
    assert replayed.result[1] == report.result[1] == ["x", "y", "z"]
    assert replayed.calls.reused == report.calls.total
    text = out.read_text()
    assert report.run_id not in text
    assert str(project.root) not in text


async def test_recording_again_changes_only_the_lines_of_what_changed(project, out):
    source = """
        async def work(item):
            async with session(access="write") as chat:
                await chat.send(f"fix {item}")
                await chat.send(f"again {item}")
            return await agent(f"check {item}")
        async def main():
            await pipeline(range(5), work)
    """
    first = await record(project, out, source, jittery(1))
    assert await record(project, out, source, jittery(2)) == first

    other = jittery(3, lambda request: "no" if request.prompt == "check 2" else "done")
    changed = difflib.ndiff(first, await record(project, out, source, other))
    assert [line[0] for line in changed if line[0] in "+-"] == ["-", "+"]


@pytest.mark.parametrize(
    "result",
    [
        "[await each for each in asyncio.as_completed([agent('9'), agent('5'), agent('1')])]",
        "[await agent('9'), time.time(), time.monotonic()]",
        "[await agent('9'), budget().spent_usd, budget().agents]",
    ],
)
async def test_order_time_and_spending_are_kept_for_a_flow_that_looks(project, out, result):
    vendor = FakeVendor(lambda r: Reply(r.prompt, seconds=int(r.prompt), cost_usd=0.5))
    report = await project.run(f"import time\nasync def main(): return {result}", vendor)
    assert not (await exported(project, out)).altered
    assert (await runs.replay(out)).result == report.result


async def test_no_secret_survives_and_another_machine_replays(project, out, monkeypatch, tmp_path):
    monkeypatch.setenv("DB_PASSWORD", PASSWORD)
    home = str(tmp_path / "one-home")
    monkeypatch.setenv("HOME", home)
    leak = f"{TOKEN} {PASSWORD} {home}/notes"
    project.write("settings.txt", leak)
    project.write("pyflow.toml", f'[roles.keeper]\nsystem = "{leak}"')
    source = f"""
        async def main(given: str):
            log(given)
            with phase(given):
                text = await read_text("settings.txt")
                said = await agent("x" * 40 + " {PASSWORD} {leak}", role="keeper")
                await parallel([agent(given + text + said, label=given)], settle=True)
                await command(["echo", given])
                await agent("fail", schema=int, retries=0)
    """
    vendor = FakeVendor({"x*": leak, "fail": leak, "*": AgentError(leak, kind="timeout", raw=leak)})
    report = await project.run(source, vendor, args={"given": leak}, allow=[f"echo '{leak}'"])
    assert report.error.type == "AgentError"

    await exported(project, out)

    for secret in (TOKEN[:10], PASSWORD[:8], home):
        assert secret not in out.read_text()
    assert "<secret> <secret:DB_PASSWORD> <home>/notes" in out.read_text()
    monkeypatch.delenv("DB_PASSWORD")
    monkeypatch.setenv("HOME", str(tmp_path / "another-home"))
    monkeypatch.setenv("NEW_SECRET", "x" * 40)
    for flow in (None, "flow.py"):
        assert (await runs.replay(out, flow=flow)).error.message == report.error.message
    project.flow(source.replace('role="keeper"', 'role="keeper", effort="high"'))
    assert (await runs.replay(out, flow="flow.py")).error.type == "ReplayDiverged"


async def test_a_flow_that_slices_a_secret_is_exported_with_a_warning(project, out):
    project.write("a.txt", f"key = {TOKEN} and more")
    await project.run(
        'async def main(): return await agent((await read_text("a.txt"))[:18])',
        FakeVendor({"*": "fine"}),
    )
    assert (await exported(project, out)).altered
    assert "ghp_" not in out.read_text()
    assert (await runs.replay(out)).result == "fine"


async def test_an_export_that_does_not_replay_leaves_the_old_file(project, out):
    project.write("a.txt", TOKEN)
    await project.run("""
        async def main():
            if (await read_text("a.txt")).startswith("ghp_"):
                await agent("Revoke it")
    """)
    out.parent.mkdir()
    out.write_text("old")
    with pytest.raises(UsageError, match=r"(?s)does not replay.*Revoke it.*--no-redact"):
        await exported(project, out)
    assert [each.read_text() for each in out.parent.iterdir()] == ["old"]

    await exported(project, out, redact=False)
    assert TOKEN in out.read_text()


async def test_where_a_flow_is_installed_is_left_out(project, out, tmp_path, monkeypatch):
    monkeypatch.setenv("PYFLOW_HOME", str(tmp_path / "elsewhere"))
    project.flow("async def main(): return await agent('hi')", "../elsewhere/flows/inner.py")
    project.flow("async def main(): return await subflow('inner')", "../elsewhere/flows/outer.py")
    await pyflow.run("outer", vendor=FakeVendor({"*": "ho"}), run_dir=project.run_dir)
    await exported(project, out)
    assert "elsewhere" not in out.read_text()
    assert (await runs.replay(out)).result == "ho"


async def test_only_the_last_attempt_is_exported(project, out):
    await project.run("async def main(): return [await agent('kept'), await agent('dropped')]")
    await project.run("async def main(): return [await agent('kept'), await agent('added')]")
    await exported(project, out)
    assert len(file.read(out).attempts) == 1
    assert "dropped" not in out.read_text()
    assert (await runs.replay(out)).result == ["re: kept", "re: added"]


@pytest.mark.parametrize(
    ("body", "status"),
    [
        ("await ask('Well?')", "paused"),
        ("await agent('two')", "braked"),
        ("await parallel([agent('two'), agent('three')])", "braked"),
        ("raise KeyError('oops')", "failed"),
    ],
)
async def test_a_run_that_did_not_end_well_replays_as_it_ended(project, out, body, status):
    source = f"async def main():\n    await agent('one')\n    {body}"
    report = await project.run(source, limits=Limits(max_agents=1))
    await exported(project, out)
    replayed = await runs.replay(out)
    assert replayed.status == report.status == status
    assert len(replayed.pending) == len(report.pending)


async def test_what_cannot_be_exported_says_why(project, out):
    async def inline():
        return await pyflow.agent("hello")

    await project.run("async def main(): pass")
    with pytest.raises(UsageError, match="a run's own journal"):
        await export_run(str(project.run_dir), project.run_dir / "journal.jsonl")
    with pytest.raises(UsageError, match="cannot write"):
        await exported(project, project.root)
    shutil.rmtree(project.run_dir)

    await project.run(dry_run=True)
    with pytest.raises(UsageError, match="dry run"):
        await exported(project, out)
    shutil.rmtree(project.run_dir)

    await pyflow.run(inline, vendor=FakeVendor({"*": "hi"}), run_dir=project.run_dir)
    with pytest.raises(UsageError, match="`flow` fixture"):
        await exported(project, out)
    assert not out.exists()


@pytest.mark.slow
async def test_the_commands_export_and_replay_a_run(project, out):
    report = await project.run("async def main(): return await agent('hi')", run_dir=None)

    done = project.cli("export", report.run_id, "-o", out)

    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert "1 agent call" in done.stderr
    assert json.loads(out.read_text().splitlines()[0])["exported"] is True
    assert project.cli("replay", out).json["result"] == "re: hi"
