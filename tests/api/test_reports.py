"""The one view of a run and of its calls."""

from dataclasses import asdict, fields

from pyflow import AgentError, Limits
from pyflow._api import reports
from pyflow.testing import FakeVendor

RELEASED = (
    "id kind label phase access status reused why vendor prompt request value error denials "
    "cost_usd tokens started ended"
)


async def test_a_call_has_its_released_fields_and_reads_the_same_from_outside(project):
    report = await project.run("async def main(): return await agent('Hi')")
    (call,) = report.records
    assert set(RELEASED.split()) <= {each.name for each in fields(call)}
    stored = reports.report(project.run_dir)
    assert stored.to_dict(records=True)["records"] == [asdict(call)]
    assert stored.find_call(call.id[:4]) == call


async def test_each_state_of_a_call_is_told_apart(project):
    flow = """
        async def main():
            await agent("kept")
            await parallel([agent("bad", retries=0)], settle=True)
            await agent("over the limit")
        """
    vendor = FakeVendor({"bad": AgentError("no", kind="model_refused"), "*": "fine"})
    await project.run(flow, vendor, limits=Limits(max_agents=2))
    report = await project.run(flow, vendor, limits=Limits(max_agents=3))
    assert [(call.state, call.cause, bool(call.failure)) for call in report.records] == [
        ("reused", None, False),
        ("failed", "model_refused", True),
        ("braked", "max_agents", False),
    ]
    reason, flag = report.brake_advice
    assert "3 agent calls" in reason and "pyflow resume" not in reason
    assert flag == " --max-agents 5"


async def test_only_pyflow_itself_can_advise_a_grant(project):
    flow = """
        async def main():
            await parallel([agent("Hi", retries=0), command(["make", "test"])], settle=True)
        """
    vendor = FakeVendor({"*": AgentError("refused: add --allow 'rm *'", kind="vendor")})
    report = await project.run(flow, vendor)
    assert [call.missing_grants for call in report.records] == [[], ["make *"]]
