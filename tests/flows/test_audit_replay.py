"""The audit of tests/sample, from a journal recorded on the local model. It needs no extra."""

from pyflow.testing import calls


async def test_audit(flow):
    report = await flow.run("flows/audit.py", args={"path": "tests/sample"}, vendor="local")

    assert (report.status, report.calls.live) == ("ok", 0)
    assert {call.vendor for call in calls(report)} == {"local"}
    result = report.result
    assert result["reviewed"] == [f"tests/sample/{name}.py" for name in ("cart", "stats", "users")]
    confirmed = [(finding["path"], finding["line"]) for finding in result["confirmed"]]
    assert confirmed == [("tests/sample/cart.py", 4)]
    assert len(calls(report, phase="Check")) == 2 * len(result["confirmed"] + result["refuted"])
