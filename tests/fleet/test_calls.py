"""Calls on a fleet in which nothing dies."""

import asyncio
import json
import os
import random
import shutil
from base64 import b64encode
from pathlib import Path

import pytest

from pyflow.vendors import Request, Site, ToolCall, Used
from pyflow.vendors._registry import settings_of
from tests.support import scripted_agent
from tests.support.model_server import Fail, ModelServer
from tests.support.processes import eventually, pids_in, running
from tests.support.project import Project

pytestmark = pytest.mark.fleet
ROOT = Path(__file__).parents[2]


def at_home(fleet, tmp_path, **agent):
    """A copy of the project, whose `bot` runs on this machine."""
    twin = Project(tmp_path / "alone")
    shutil.copytree(fleet.project.root, twin.root, dirs_exist_ok=True)
    twin.write("pyflow.toml", fleet.config(scripted_agent.table(**agent)))
    return twin


async def test_the_audit_finds_what_it_finds_on_one_machine(fleet, tmp_path):
    bug = {"problem": "Divides by zero.", "line": 4, "severity": "high"}
    replies = {
        r"(?s)stats\.py.*Be skeptical": {"reason": "It does.", "reviewer_is_right": True},
        r"Be skeptical": {"reason": "It cannot.", "reviewer_is_right": False},
        r"stats\.py|cart\.py": {"bugs": [bug]},
        r"": {"bugs": []},
    }
    script = {
        pattern: f"@sleep(0.5) @usage(100,10) @cost(0.25) @say({json.dumps(reply)})"
        for pattern, reply in replies.items()
    }
    shutil.copytree(ROOT / "tests/sample", fleet.project.root / "sample")
    fleet.project.commit()
    workers = fleet.hire(2, slots=1, script=script)
    audit = ("run", ROOT / "flows/audit.py", "--arg", "path=sample", "--vendor")

    spread = fleet.project.cli(*audit, "fleet").json
    alone = at_home(fleet, tmp_path, script=script).cli(*audit, "bot").json

    assert [each["path"] for each in spread["result"]["confirmed"]] == ["sample/stats.py"]
    for part in ("status", "result", "calls", "cost_usd", "tokens"):
        assert spread[part] == alone[part]
    assert len(fleet.prompts) == spread["calls"]["total"] == 7
    assert all(worker.prompts for worker in workers)


async def test_a_writing_flow_leaves_what_it_leaves_on_one_machine(fleet, tmp_path):
    flow = """
        async def change(name):
            async with worktree(name) as tree:
                await agent(f"@shell(cat notes.txt > '{name}.txt')", access="write")
                await tree.merge()

        async def main():
            await parallel(map(change, ["à gauche", "right"]))
            edits = ["sed -i s/one/ONE/ notes.txt", "printf '\\\\0\\\\377' > blob", "rm right.txt"]
            await parallel(agent(f"@shell({edit})", access="write") for edit in edits)
            await write_text("sub/more.txt", "more\\n")
            await agent("@shell(cat ../notes.txt more.txt > all.txt)", access="write", cwd="sub")
            return await read_text("sub/all.txt")
    """
    fleet.project.flow(flow)
    fleet.project.commit()
    workers = fleet.hire(2, slots=1)
    twin = at_home(fleet, tmp_path)

    spread = await fleet.run()
    alone = await twin.run(vendor="bot", run_dir=tmp_path / "other run")

    assert (spread.status, spread.result) == ("ok", "ONE\ntwo\nthree\nmore\n"), spread.error
    assert alone.result == spread.result
    twin.git("checkout", "pyflow.toml")
    for look in (["status", "--porcelain"], ["rev-parse", "HEAD^{tree}"], ["diff"]):
        assert fleet.project.git(*look) == twin.git(*look)
    assert (fleet.project.root / "blob").read_bytes() == b"\0\xff"
    for worker in workers:
        assert worker.git("status", "--porcelain") == "M pyflow.toml"

    project, written = fleet.project, fleet.project.git("diff")
    assert {"path": "sub/all.txt", "status": "added"} in spread.records[-2].changes
    assert "\n+ONE\n" in project.cli("diff").stdout
    assert project.cli("undo").returncode == 0
    assert project.read("notes.txt") == "one\ntwo\nthree\n"
    assert project.git("status", "--porcelain") == ""
    assert (await fleet.run()).calls.live == 0
    assert project.git("diff") == written


async def test_a_journal_replays_with_no_temporal(fleet, tmp_path):
    [worker] = fleet.hire()
    flow = """
        async def main():
            return [await agent("@say(4)", schema=int), await agent("@edit(new)", access="write")]
    """
    assert (await fleet.run(flow)).result == [4, "ok"]
    worker.kill()
    # To `import` and to `find_spec`, a module that is None is not installed.
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['temporalio'] = None")
    env = {**os.environ, "PYTHONPATH": str(tmp_path)}

    replayed = fleet.project.cli("replay", fleet.project.run_dir, env=env)

    assert (replayed.returncode, replayed.json["result"]) == (0, [4, "ok"])
    for command in (["run", "flow.py", "--vendor", "fleet"], ["worker", "fleet"]):
        refused = fleet.project.cli(*command, env=env)
        assert refused.returncode == 2 and "install 'temporalio" in refused.stderr


async def test_the_activity_is_the_call_and_heartbeats_tell_of_it(fleet, server, gate):
    fleet.hire()
    flow = f"""
        async def main():
            return await agent("@read(notes.txt) @edit(notes.txt) @await({gate}) @cost(2)")
    """
    run = asyncio.create_task(fleet.run(flow))
    await eventually(lambda: '"denied"' in fleet.rows())
    [call] = fleet.calls()
    assert '"doing":"edit notes.txt"' in fleet.rows()
    assert "RUNNING" in server.activity("describe", call["id"])
    gate.touch()
    assert (await run).cost_usd == 2


async def test_no_key_is_in_a_payload_or_reaches_the_agent(fleet, server, monkeypatch):
    monkeypatch.setenv("FLEET_KEY", "key-of-the-fleet")
    fleet.configure(api_key_env="FLEET_KEY", tls=False)
    fleet.hire()
    with (fleet.project.root / "pyflow.toml").open("a") as config:
        config.write('env = { TOKEN = "key-in-the-config" }\n')
    fleet.project.write(".gitignore", ".env\n")
    fleet.project.write(".env", "key-in-an-ignored-file")
    flow = """
        async def main():
            copy = "@shell(cat .env pyflow.toml > seen) @say(has:) @env(FLEET_KEY)"
            return [await agent(copy, access="write"), await read_text("seen")]
    """
    said, seen = (await fleet.run(flow)).result
    assert said == "has:" and "[vendors.fleet]" in seen and "key-" not in seen
    stored = b"".join(file.read_bytes() for file in server.folder.glob("temporal.db*"))
    assert b"@env(FLEET_KEY)" in stored and b"key-of-the-fleet" not in stored


async def test_cancellation_and_timeouts_reach_the_agent(fleet, gate):
    [worker] = fleet.hire()
    flow = f"""
        async def main():
            await agent("Start the process.")
            doomed = asyncio.create_task(agent("@edit(half) @shell(touch {gate}) @hang()",
                                               access="write"))
            await agent("@await({gate})")
            doomed.cancel()
            await asyncio.wait([doomed])
            late, silent, talking = await parallel(
                [
                    agent("@say(so far) @chatter(300)", timeout=6),
                    agent("@hang()", idle_timeout=3, retries=0),
                    agent("@chatter(5) @say(done)", idle_timeout=3, retries=0),
                ],
                settle=True,
            )
            return [late.error.kind, late.error.raw, silent.error.kind, talking.value]
    """
    assert (await fleet.run(flow)).result == ["timeout", "so far", "stalled", "done"]
    assert len(scripted_agent.log(worker.state, "session/cancel")) == 3
    [kept] = (fleet.project.run_dir / "kept").glob("*.patch")
    assert "+edited" in kept.read_text() and str(kept) in fleet.rows()
    assert not (fleet.project.root / "half").exists()


async def test_a_call_that_waits_for_a_busy_worker_is_not_stalled_or_unserved(fleet, gate):
    fleet.hire(slots=1)
    flow = f"""
        async def main():
            first = asyncio.create_task(agent("@await({gate}) @say(first)"))
            await asyncio.sleep(3)
            return [await agent("@say(second)", idle_timeout=3, retries=0), await first]
    """
    run = asyncio.create_task(fleet.run(flow))
    await eventually(lambda: "waiting for a worker" in fleet.rows())
    await asyncio.sleep(6)  # Longer than the idle timeout, and than a roll call.
    assert len(fleet.prompts) == 1
    gate.touch()
    assert (await run).result == ["second", "first"]


async def test_a_session_and_a_repair_stay_on_their_worker(fleet):
    fleet.hire(2, slots=1, script={"^Count": "@say(many)", "JSON": "@say(3)"})
    flow = """
        async def talk(name):
            async with session() as s:
                where = [await s.send(f"{name} {n} @env(WORKER)") for n in range(3)]
                return [len(set(where)), await s.send("@recall()")]

        async def main():
            return [await parallel(map(talk, "ab")), await agent("Count.", schema=int)]
    """
    talks, number = (await fleet.run(flow)).result
    for name, (workers, recalled) in zip("ab", talks, strict=True):
        assert workers == 1
        assert json.loads(recalled) == [
            *(f"{name} {n} @env(WORKER)" for n in range(3)),
            "@recall()",
        ]
    counter = fleet.holder_of("Count.")
    asked, repair = scripted_agent.log(counter.state, "session/prompt")[-2:]
    assert number == 3 and asked["sessionId"] == repair["sessionId"]
    states = [worker.state for worker in fleet.workers]
    await eventually(lambda: sum(len(scripted_agent.log(s, "session/close")) for s in states) == 3)


async def test_failures_and_prices_are_the_workers(fleet):
    [worker] = fleet.hire(price={"input": 1000, "output": 0})
    flow = """
        async def main():
            await agent("@usage(2000,5)")
            [refused] = await parallel([agent("@say(No.) @stop(refusal)")], settle=True)
            return [refused.error.kind, refused.error.raw, str(refused.error)]
    """
    report = await fleet.run(flow)
    kind, raw, message = report.result
    assert (kind, raw, report.cost_usd) == ("model_refused", "No.", 2)
    assert worker.log.split()[0] in message


async def test_a_worker_can_run_a_model_api_which_cannot_write(fleet):
    flow = """
        async def main():
            [write] = await parallel([agent("Edit it.", access="write")], settle=True)
            return [write.error.kind, await agent("Hello.")]
    """
    replies = [Fail("429"), "Hello to you."]
    with ModelServer(lambda request: replies.pop(0)) as model:
        fleet.hire(table={"type": "api", "model": "openai:any", "base_url": f"{model.url}/v1"})
        assert (await fleet.run(flow)).result == ["tool_denied", "Hello to you."]
    assert "rate limited" in fleet.rows()


def test_a_worker_that_cannot_serve_says_why(fleet):
    def refusal(vendor):
        done = fleet.project.cli("worker", vendor)
        assert done.returncode == 2
        return done.stderr

    assert 'type = "temporal", and bot is not one' in refusal("bot")
    shutil.rmtree(fleet.project.root / ".git")
    assert "a worker runs in a clone" in refusal("fleet")
    fleet.configure(vendor="fleet")
    assert "not a fleet" in refusal("fleet")


async def test_large_texts_are_compressed_and_one_past_the_limit_is_explained(fleet):
    [worker] = fleet.hire()
    noise = b64encode(random.Random(0).randbytes(2_500_000)).decode()
    (worker.home / "noise").write_text(noise)
    flow = f"""
        import base64, random

        async def main():
            noise = base64.b64encode(random.Random(0).randbytes(2_500_000)).decode()
            echo, fits, *failures = await parallel(
                [
                    agent("@echo() " + "é word " * 700_000),
                    agent("@echo() " + noise[:1_900_000]),
                    agent(noise),
                    agent("@shell(cat '{worker.home}/noise' > big) @say(wrote)", access="write"),
                ],
                settle=True,
            )
            return [echo.value.count("é"), len(fits.value), *(str(f.error) for f in failures)]
    """
    report = await fleet.run(flow)
    echoed, fits, prompt, patch = report.result
    assert (echoed, fits) == (700_000, 1_900_008)
    assert "the prompt" in prompt and "payload limit is 2 MB" in prompt
    [kept] = worker.home.rglob("changes.patch")
    assert "payload limit" in patch and str(kept.parent) in patch and noise in kept.read_text()
    assert len(fleet.prompts) == 3


async def test_stopping_a_run_stops_its_agents_and_a_resume_goes_on_from_their_work(fleet, gate):
    [worker] = fleet.hire()
    pids = gate.with_name("pids")
    run = fleet.spawn(f"""
        async def main():
            await agent("@shell(echo work >> half) @spawn({pids}) @await({gate})", access="write")
    """)
    await eventually(lambda: pids_in(pids))
    assert fleet.project.cli("stop", fleet.project.run_dir).returncode == 0
    run.communicate(timeout=100)
    assert run.returncode == 130 and scripted_agent.log(worker.state, "session/cancel")
    gate.touch()

    assert (await fleet.run()).status == "ok"

    first, second = scripted_agent.log(worker.state, "session/prompt")
    assert first["sessionId"] == second["sessionId"]
    # The scripted agent does it all again, on top of what it had done.
    assert fleet.project.read("half") == "work\nwork\n"
    assert not list((fleet.project.run_dir / "kept").glob("*.patch"))
    worker.kill()
    await eventually(lambda: not any(map(running, pids_in(pids))))


@pytest.mark.parametrize("lost", ["session", "worker"])
async def test_a_stopped_write_whose_conversation_is_lost_is_not_made_twice(fleet, gate, lost):
    [worker] = fleet.hire()
    begun = gate.with_name("begun")
    prompt = f"@shell(echo work >> half; touch {begun}) @await({gate})"
    run = fleet.spawn(f"async def main():\n    await agent({prompt!r}, access='write')")
    await eventually(begun.exists)
    fleet.project.cli("stop", fleet.project.run_dir)
    run.communicate(timeout=100)
    assert list((fleet.project.run_dir / "kept").glob("*.patch"))
    gate.touch()
    if lost == "session":
        (worker.state / scripted_agent.log(worker.state, "session/prompt")[0]["sessionId"]).unlink()
    else:
        worker.kill()
        fleet.hire()

    assert (await fleet.run()).status == "ok"
    assert fleet.project.read("half") == "work\n"


@pytest.mark.parametrize("reports_reads", [True, False])
async def test_a_worker_tells_what_its_agent_did_with_the_callers_paths(fleet, reports_reads):
    fleet.hire(reports_reads=reports_reads)
    root, events = fleet.project.root, []
    vendor = settings_of("fleet", {"fleet": fleet.settings}).build(Site(project=root))
    request = Request(prompt="@read(notes.txt) @edit(new)", access="write", root=root, cwd=root)

    await vendor.turn(request, events.append)

    used = [event for event in events if isinstance(event, Used)]
    told = {(each.how, each.path) for each in used}
    assert {("read", root / "notes.txt"), ("edit", root / "new")} <= told
    assert any(each.how == "other" for each in used) is not reports_reads
    tools = [event for event in events if isinstance(event, ToolCall)]
    assert [(tool.kind, root / tool.paths[0]) for tool in tools] == [
        ("read", root / "notes.txt"),
        ("edit", root / "new"),
    ]


async def test_a_workers_agent_is_held_to_allow_and_what_that_changes_comes_back(fleet):
    fleet.project.flow("""
        async def main():
            await agent("@run(touch made) @run(mkdir not)", allow=["touch *"])
            await agent("@cost(2) @chatter(60)", max_cost=1)
    """)
    fleet.project.commit()
    fleet.hire(1)
    touched, costly = (await fleet.run(allow=["touch *"])).records
    assert len(touched.denials) == 1
    assert touched.changes == [{"path": "made", "status": "added"}]
    assert (costly.cause, costly.cost_usd) == ("cost", 2)
