"""The coordinator, a worker or the server goes away."""

import asyncio
import signal
import socket
from pathlib import Path

import pytest

from pyflow.vendors._temporal import TemporalSettings
from tests.fleet.rig import Fleet, Server
from tests.support import scripted_agent
from tests.support.processes import eventually
from tests.support.project import finished, wait_until

pytestmark = pytest.mark.fleet

ONE_CALL = """
    async def main():
        [outcome] = await parallel([agent("Hello.")], settle=True)
        return [outcome.error.kind, str(outcome.error)]
"""
FOUR_CALLS = """
    async def main():
        return await parallel(agent("Hello.", access="none") for _ in range(4))
"""


def connection(server):
    from pyflow.vendors._temporal.server import Server as Connection  # Slow to import.

    table = {"name": "fleet", "type": "temporal", "vendor": "bot", "address": server.address}
    return Connection(TemporalSettings(**table))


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

    assert report["result"] == ["ok", "meanwhile", "after", "ok"]
    assert sorted(call["cost_usd"] for call in fleet.calls()) == [1, 2, 4, 8, 16]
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

    assert report["result"] == 3 and len(fleet.prompts) == 2
    assert [call["cost_usd"] for call in fleet.calls()] == [1 + 2]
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

    def kept():
        return list(tmp_path.glob("worker */home/fleet/*/*/kept-*/changes.patch"))

    with Server(tmp_path / "server") as own, Fleet(project, own, heartbeat_timeout=4) as fleet:
        fleet.hire(2, slots=1)
        run = asyncio.create_task(fleet.run(flow))
        await eventually(lambda: len(fleet.prompts) == 3)
        own.kill()
        gate.touch()
        await eventually(kept)
        # By then the worker has given up on sending its result, and both activities have expired.
        await asyncio.sleep(12)
        await asyncio.to_thread(own.start)
        await eventually((project.root / "new").exists)
        late.touch()

        report = await run

        assert report.result == ["before", "meanwhile", "throughout", "after"], report.error
        assert report.cost_usd == 3 and len(fleet.prompts) == 4
        assert "Calls wait for it meanwhile" in fleet.rows()
        await eventually(lambda: not kept())


async def test_long_polls_leave_room_on_a_server_that_limits_them(tmp_path):
    with Server(tmp_path / "server", {"frontend.namespaceCount": 10}) as own:
        server = connection(own)
        await server.start("anything", "", id="idle", queue="unserved", within=None)
        seen = await server.look("idle")

        async def watch(n):
            await asyncio.sleep(n / 4)
            return await server.look("idle", seen, 5)

        first = await asyncio.gather(*map(watch, range(12)), return_exceptions=True)
        assert "is too busy" in str(first)
        assert await asyncio.gather(*map(watch, range(12))) == [seen] * 12


async def test_a_write_that_never_reached_its_worker_is_sent_again(fleet, gate):
    from temporalio.api.workflowservice.v1 import PollActivityTaskQueueRequest

    [worker] = fleet.hire(slots=1)
    flow = f"""
        async def main():
            busy = asyncio.create_task(agent("@await({gate})"))
            await command(["sh", "-c", "until [ -e {gate}-busy ]; do sleep 0.1; done"])
            return [await agent("@shell(echo once >> log)", access="write"), await busy]
    """
    run = asyncio.create_task(fleet.run(flow, allow=["sh *"]))
    await eventually(lambda: fleet.prompts)
    Path(f"{gate}-busy").touch()
    # This stands for a poll of the worker's whose answer is lost on the way.
    poll = PollActivityTaskQueueRequest(
        namespace="default",
        task_queue={"name": fleet.settings["queue"]},
        identity=worker.log.split()[0],
    )
    client = await connection(fleet.server).client()
    assert (await client.workflow_service.poll_activity_task_queue(poll)).activity_id
    gate.touch()

    assert (await run).result == ["ok", "ok"]
    assert fleet.project.read("log") == "once\n"


async def test_a_worker_drains_on_sigterm(fleet, gate):
    [leaving] = fleet.hire()
    flow = f"""
        async def main():
            async with session() as s:
                first = await s.send("@await({gate}) @edit(new)", access="write")
                return [first, await s.send("Go on.")]
    """
    run = asyncio.create_task(fleet.run(flow))
    await eventually(lambda: fleet.prompts)
    leaving.process.terminate()
    await eventually(lambda: "Letting 1 call finish" in leaving.log)
    staying = fleet.clone().start()
    await eventually(lambda: " serves " in staying.log)
    gate.touch()

    assert (await run).result == ["ok", "ok"]
    assert len(leaving.prompts) == 1 and "Go on." in staying.prompts[0]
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


async def test_a_worker_that_is_slow_to_answer_is_waited_for(fleet):
    fleet.configure(heartbeat_timeout=60)
    [worker] = fleet.hire()
    assert (await fleet.run(FOUR_CALLS, run_dir=None)).status == "ok"
    worker.process.send_signal(signal.SIGSTOP)
    # Its polls take a call or two even now, and the rest stay queued.
    run = asyncio.create_task(fleet.run(FOUR_CALLS))
    await eventually(lambda: "waiting for a worker" in fleet.rows())
    await asyncio.sleep(6)  # Longer than a quick roll call.
    worker.process.send_signal(signal.SIGCONT)
    assert (await run).result == ["ok"] * 4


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
