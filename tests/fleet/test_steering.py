import pytest

from pyflow._journal.events import Act, now
from pyflow._steering.orders import Order, Orders
from tests.support import scripted_agent
from tests.support.processes import eventually
from tests.support.project import finished

pytestmark = pytest.mark.fleet


async def test_a_call_on_a_worker_is_tailed_and_skipped_and_cannot_be_told(fleet, gate):
    [worker] = fleet.hire()
    run = fleet.spawn(f"""
        async def main():
            prompt = "@edit(half) @cost(0.25) @shell(touch {gate}) @say(so far) @hang()"
            try:
                await agent(prompt, access="write", label="far")
            except AgentError as error:
                return error.kind
    """)
    project = fleet.project
    await eventually(gate.exists)
    tail = project.spawn("tail", project.run_dir, "far")
    told = project.cli("tell", project.run_dir, "far", "this")
    assert (told.returncode, "sent to a worker" in told.stderr) == (1, True)
    assert not scripted_agent.log(worker.state, "session/cancel")

    assert project.cli("skip", project.run_dir, "far").returncode == 0
    report = finished(run).json
    assert (report["result"], report["cost_usd"]) == ("skipped", 0.25)
    assert scripted_agent.log(worker.state, "session/cancel")
    assert "so far" in finished(tail).stdout
    assert not (project.root / "half").exists()


@pytest.mark.parametrize("prompt", ["Give JSON.", "Count."])
async def test_a_skip_that_comes_before_a_resume_has_reattached_stops_the_worker(fleet, prompt):
    script = {
        "^Count": "@cost(0.25) @say(many)",
        "JSON": "@cost(0.25) @shell(echo hanging) @hang()",
    }
    [worker] = fleet.hire(script=script)
    run = fleet.spawn(f"""
        async def main():
            try:
                await agent({prompt!r}, schema=int, label="far")
            except AgentError as error:
                return error.kind
    """)
    await eventually(lambda: "hanging" in fleet.rows())
    run.kill()
    run.communicate()
    [call] = fleet.calls()
    Orders(fleet.project.run_dir).post(Order(call["id"], Act(act="skip", by="me", at=now())))

    report = finished(fleet.spawn()).json
    assert scripted_agent.log(worker.state, "session/cancel")
    assert report["result"] == "skipped"
    assert fleet.calls()[0]["cost_usd"] == 0.25 * len(worker.prompts)
