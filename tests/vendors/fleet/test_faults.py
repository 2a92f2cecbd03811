"""The coordinator, a worker or the server goes away."""

import asyncio
import signal
import socket
from pathlib import Path

import pytest

from tests.support import scripted_agent
from tests.support.processes import eventually
from tests.support.project import finished, wait_until
from tests.vendors.fleet.rig import Fleet, Server

pytestmark = pytest.mark.fleet

ONE_CALL = """
    async def main():
        [outcome] = await parallel([agent("Hello.")], settle=True)
        return [outcome.error.kind, str(outcome.error)]
"""


def answered(fleet):
    return sum(worker.log.count(": answered") for worker in fleet.workers)


def test_killing_the_coordinator_repeats_no_call_and_no_patch(fleet, gate):
    fleet.hire(2, slots=2)
    late = gate.with_name("late")
    run = fleet.spawn(f"""
        async def main():
            await agent("@cost(1) @shell(echo before >> log)", access="write")
            return await parallel([
                agent("@await({gate}) @cost(2) @shell(echo meanwhile >> log)", access="write"),
                agent("@await({gate}) @cost(4) @say(meanwhile)"),
                agent("@await({late}) @cost(8) @say(after)"),
                agent("@await({late}) @cost(16) @edit(new)", access="write"),
            ])
    """)
    wait_until(lambda: len(fleet.prompts) == 5)
    run.kill()
    run.communicate()
    gate.touch()
    wait_until(lambda: answered(fleet) == 3)
    assert fleet.project.read("log") == "before\n"

    resumed = fleet.spawn()
    wait_until(lambda: "meanwhile" in fleet.project.read("log"))
    late.touch()
    report = finished(resumed).json

    assert (report["result"], report["cost_usd"]) == (["ok", "meanwhile", "after", "ok"], 31)
    assert len(fleet.prompts) == 5
    assert fleet.project.read("log") == "before\nmeanwhile\n" and fleet.project.read("new")


def test_a_call_killed_in_its_repair_is_neither_charged_nor_applied_twice(fleet, gate):
    script = {
        "^Count": "@cost(1) @shell(echo once >> log) @say(many)",
        "JSON": f"@await({gate}) @cost(2) @say(3)",
    }
    fleet.hire(script=script)
    run = fleet.spawn("""
        async def main():
            return await agent("Count.", schema=int, access="write")
    """)
    wait_until(lambda: len(fleet.prompts) == 2)
    run.kill()
    run.communicate()
    gate.touch()

    report = finished(fleet.spawn()).json

    assert (report["result"], report["cost_usd"], len(fleet.prompts)) == (3, 3, 2)
    assert fleet.project.read("log") == "once\n"


async def test_a_dead_workers_reads_and_sessions_move_and_its_write_crashes(fleet, gate):
    [doomed] = fleet.hire()
    flow = f"""
        async def talk():
            async with session() as s:
                await s.send("Remember the heron.")
                await agent("@await({gate}) @say(waited)")
                return await s.send("@echo()")

        async def main():
            done = await agent("@env(WORKER)")
            read, write, talked = await parallel(
                [
                    agent("@await({gate}) @env(WORKER)"),
                    agent("@edit(half) @shell(touch {gate}-edited) @hang()", access="write"),
                    talk(),
                ],
                settle=True,
            )
            return [done, read.value, write.error.kind, str(write.error), talked.value]
    """
    run = asyncio.create_task(fleet.run(flow))
    await eventually(lambda: len(fleet.prompts) == 5 and Path(f"{gate}-edited").exists())
    heir = fleet.clone().start()
    await eventually(lambda: " serves " in heir.log)
    doomed.kill()
    gate.touch()

    done, read, kind, message, talked = (await run).result

    assert (done, read, kind) == (doomed.name, heir.name, "crashed")
    assert "Remember the heron." in talked
    assert len(heir.prompts) == 3 and "@edit" not in "".join(heir.prompts)
    assert not (fleet.project.root / "half").exists()
    # The half-done work is where the error says, and the next worker there points to it.
    [half] = doomed.home.rglob("half")
    assert f"locked: {message.split()[-1]}" in doomed.git("worktree", "list", "-v")
    assert str(half.parent) in doomed.start().ready().log and half.exists()


async def test_a_result_outlives_its_worker_while_the_coordinator_is_away(fleet, gate):
    [worker] = fleet.hire()
    run = fleet.spawn(f"""
        async def main():
            return await agent("@await({gate}) @edit(new) @say(done)", access="write")
    """)
    wait_until(lambda: fleet.prompts)
    [call] = fleet.calls()
    run.kill()
    run.communicate()
    gate.touch()
    wait_until(lambda: "COMPLETED" in fleet.server.activity("describe", call["id"]))
    worker.kill()

    assert (await fleet.run()).result == "done"
    assert fleet.project.read("new") == "edited\n"


async def test_a_long_outage_of_the_server_loses_and_repeats_nothing(project, tmp_path, gate):
    late = gate.with_name("late")
    flow = f"""
        async def main():
            return [
                await agent("@say(before)"),
                *await parallel([
                    agent("@await({gate}) @cost(1) @edit(new) @say(meanwhile)", access="write"),
                    agent("@await({late}) @cost(2) @say(throughout)"),
                ]),
                await agent("@say(after)"),
            ]
    """
    with Server(tmp_path / "server") as own, Fleet(project, own, heartbeat_timeout=4) as fleet:
        workers = fleet.hire(2, slots=1)
        run = asyncio.create_task(fleet.run(flow))
        await eventually(lambda: len(fleet.prompts) == 3)
        own.kill()
        gate.touch()
        # By then the worker has given up on sending its result, and both activities have expired.
        kept = lambda: [file for each in workers for file in each.home.rglob("changes.patch")]  # noqa: E731
        await eventually(kept)
        await asyncio.sleep(12)
        await asyncio.to_thread(own.start)
        await eventually((project.root / "new").exists)
        late.touch()

        report = await run

        assert report.result == ["before", "meanwhile", "throughout", "after"], report.error
        assert report.cost_usd == 3 and len(fleet.prompts) == 4
        assert "Calls wait for it meanwhile" in fleet.rows()
        await eventually(lambda: not kept())


async def test_a_server_that_limits_long_polls_only_slows_the_news(project, tmp_path, gate):
    flow = f"""
        async def main():
            return await parallel(agent("@edit(no) @await({gate})") for _ in range(30))
    """
    few = {"frontend.namespaceCount": 16}
    with Server(tmp_path / "server", few) as own, Fleet(project, own) as fleet:
        fleet.hire(slots=30)
        run = asyncio.create_task(fleet.run(flow))
        await eventually(lambda: fleet.rows().count('"denied"') == 30)
        gate.touch()
        assert (await run).result == ["ok"] * 30
        assert "cannot reach" not in fleet.rows()


async def test_a_worker_drains_on_sigterm(fleet, gate):
    [leaving] = fleet.hire()
    flow = f"""
        async def main():
            async with session() as s:
                first = await s.send("@await({gate}) @edit(new) @env(WORKER)", access="write")
                return [first, await s.send("@env(WORKER)")]
    """
    run = asyncio.create_task(fleet.run(flow))
    await eventually(lambda: fleet.prompts)
    leaving.process.terminate()
    await eventually(lambda: "Letting 1 call finish" in leaving.log)
    staying = fleet.clone().start()
    await eventually(lambda: " serves " in staying.log)
    gate.touch()

    assert (await run).result == [leaving.name, staying.name]
    assert leaving.process.wait(60) == 0 and fleet.project.read("new") == "edited\n"
    assert len(leaving.git("worktree", "list").splitlines()) == 1
    assert not [path for path in leaving.home.rglob("*") if path.is_file()]


async def test_a_second_signal_stops_the_calls_in_hand(fleet, gate):
    [worker] = fleet.hire()
    flow = f"""
        async def main():
            await agent("@edit(half) @shell(touch {gate}) @hang()", access="write")
    """
    run = asyncio.create_task(fleet.run(flow))
    await eventually(gate.exists)
    worker.process.send_signal(signal.SIGINT)
    await eventually(lambda: "Signal again" in worker.log)
    worker.process.send_signal(signal.SIGINT)

    message = (await run).error.message

    assert "the worker was told to stop" in message
    assert "+edited" in Path(message.rpartition("kept in ")[2]).read_text()
    assert worker.process.wait(60) == 0 and scripted_agent.log(worker.state, "session/cancel")


async def test_an_operator_can_cancel_a_call_at_the_server(fleet):
    [worker] = fleet.hire()
    run = asyncio.create_task(fleet.run(ONE_CALL.replace("Hello.", "@hang()")))
    await eventually(lambda: fleet.prompts)
    fleet.server.activity("cancel", fleet.calls()[0]["id"])
    assert "someone cancelled" in (await run).result[1]
    assert scripted_agent.log(worker.state, "session/cancel") and len(fleet.prompts) == 1


async def test_a_queue_with_no_worker_is_reported_and_keeps_no_call(fleet):
    kind, message = (await fleet.run(ONE_CALL)).result
    assert kind == "unavailable" and "pyflow worker fleet" in message
    assert "CANCELED" in fleet.server.activity("describe", fleet.calls()[0]["id"])


@pytest.mark.parametrize("listens", [False, True], ids=["closed", "mute"])
async def test_an_unreachable_server_is_reported(fleet, listens):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listens:
            port.listen()
        address = f"127.0.0.1:{port.getsockname()[1]}"
        fleet.configure(address=address)
        worker = fleet.project.spawn("worker", "fleet")
        kind, message = (await fleet.run(ONE_CALL)).result
        refused = finished(worker)
    assert kind == "unavailable" and refused.returncode == 2
    for said in (message, refused.stderr):
        assert f"cannot reach the Temporal server at {address}" in said
        assert "Traceback" not in said


async def test_an_unknown_namespace_is_reported(fleet):
    fleet.configure(namespace="nowhere")
    kind, message = (await fleet.run(ONE_CALL)).result
    assert kind == "unavailable" and "nowhere is not found" in message
