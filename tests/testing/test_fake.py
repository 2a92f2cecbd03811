import re

import pytest
from pydantic import BaseModel

from pyflow import AgentError, CommandResult, Limits, agent, parallel
from pyflow.testing import FakeVendor, Reply, Script, calls


class Bug(BaseModel):
    line: int


@pytest.fixture
def run(flow, project):
    async def run(source, reply, **options):
        vendor = reply if isinstance(reply, FakeVendor) else FakeVendor(reply)
        return await flow.run(project.flow(source), vendor=vendor, project=project.root, **options)

    return run


async def test_the_first_pattern_that_fits_the_label_or_the_prompt_answers(run):
    source = """
        async def main():
            prompts = ["Fix it\\nnow", "a [b]", "There is a bug here", "Or Fix it"]
            return [await agent("Fix it", label="review a"), *await parallel(map(agent, prompts))]
    """
    rules = {"review *": "label", "Fix *": "glob", "a [b]": "exact", re.compile("b.g"): "search"}
    report = await run(source, rules | {"*": "rest"})
    assert report.result == ["label", "glob", "exact", "search", "rest"]


@pytest.mark.parametrize(
    ("schema", "answer", "result"),
    [
        ("bool", False, False),
        ("int | None", None, None),
        ("list[dict[str, int]]", [Bug(line=4)], [{"line": 4}]),
        ("list[int]", "Here it is: [1]", [1]),
        ("Literal['yes', 'no']", "no", "no"),
        ("str", "12", "12"),
    ],
)
async def test_an_answer_may_be_data_for_the_schema(run, schema, answer, result):
    source = f"from typing import *\nasync def main(): return await agent('?', schema={schema})"
    report = await run(source, {"*": answer})
    assert (report.status, report.result) == ("ok", result)


async def test_a_function_sees_every_option_whichever_vendor_is_named(run):
    async def reply(request):
        return f"{request.vendor} {request.model} {request.access} {request.phase}"

    vendor = FakeVendor(reply)
    source = """
        async def main():
            with phase("Work"):
                return await agent("Go", vendor="codex", model="big", access="write")
    """
    assert (await run(source, vendor)).result == "codex big write Work"
    assert [request.prompt for request in vendor.requests] == ["Go"]


async def test_a_script_goes_on_through_retries_and_repairs_and_then_repeats(run):
    busy, crash = (AgentError("no", kind=kind) for kind in ("rate_limit", "crashed"))
    vendor = FakeVendor({"Count": Script(busy, crash, "many", 3, 4)})
    source = "async def main(): return [await agent('Count', schema=int) for _ in range(3)]"
    assert (await run(source, vendor)).result == [3, 4, 4]
    assert [request.turn for request in vendor.requests] == [0, 1, 2, 3, 0, 0]


async def test_a_failure_reaches_each_call_as_it_was_scripted(run):
    def refuse(request):
        raise AgentError("not that", kind="model_refused")

    source = """
        async def main():
            outcomes = await parallel(map(agent, "aab"), settle=True)
            return [(each.error.kind, each.error.raw) for each in outcomes]
    """
    report = await run(source, {"a": AgentError("slow", kind="timeout", raw="half"), "b": refuse})
    assert report.result == [["timeout", "half"], ["timeout", "half"], ["model_refused", ""]]
    assert (report.status, report.calls.failed, report.unpriced_calls) == ("partial", 3, 0)


@pytest.mark.parametrize(("cost", "made", "unpriced"), [(0.4, 3, 0), (None, 1, 1)])
async def test_scripted_costs_trip_the_brake(run, cost, made, unpriced):
    reply = Reply("ok", cost_usd=cost, input_tokens=10, output_tokens=1)
    source = "async def main():\n    while True: await agent('More')"
    report = await run(source, {"*": reply}, limits=Limits(max_cost=1))
    assert (report.brake.kind, report.calls.live) == ("max_cost", made)
    assert (report.cost_usd, report.unpriced_calls) == (pytest.approx(made * (cost or 0)), unpriced)
    assert (report.tokens.input, report.tokens.output) == (10 * made, made)


async def test_days_of_waiting_take_no_time(run):
    source = """
        import time
        async def main():
            began = time.monotonic()
            await asyncio.sleep(86_400)
            order = [await each for each in asyncio.as_completed(map(agent, ["500", "5", "50"]))]
            waited = time.monotonic() - began
            late = agent("500", timeout=60), agent("9000", retries=0)
            return order, waited, [each.error.kind for each in await parallel(late, settle=True)]
    """
    report = await run(source, lambda request: Reply(request.prompt, seconds=int(request.prompt)))
    assert report.result == [["5", "50", "500"], 86_900, ["timeout", "stalled"]]


async def test_functions_stand_in_for_commands_and_people(run, project):
    async def commands(argv):
        return {"out": "text", "code": 3, "all": CommandResult(1, "a", "b")}.get(argv[1])

    source = """
        async def main():
            done = [await command(["touch", n], check=False) for n in ("out", "code", "all", "x")]
            return [(d.exit_code, d.stdout) for d in done], await ask("How many?", schema=int)
    """
    report = await run(source, {}, commands=commands, answers={"How many?": 7}.get)
    assert report.result == [[[0, "text"], [3, ""], [1, "a"], [0, ""]], 7]
    assert [path.name for path in project.root.iterdir()] == ["flow.py"]


@pytest.mark.parametrize(
    ("call", "stand_in"),
    [("agent('x')", "reply"), ("command(['x'])", "commands"), ("ask('x')", "answers")],
)
async def test_a_stand_in_that_raises_fails_the_test_though_the_flow_goes_on(run, call, stand_in):
    def broken(_):
        raise KeyError("the test's own slip")

    source = f"async def main(): await parallel([{call}], settle=True)"
    with pytest.raises(KeyError, match="own slip"):
        await run(source, **{"reply": {}, stand_in: broken})


async def test_calls_are_picked_by_pattern_kind_phase_and_status(run):
    source = """
        async def main():
            with phase("Review"):
                await parallel((agent(f"See {n}", label=f"review {n}") for n in "ab"), settle=True)
            await agent("Sum up")
            await command(["make", "test"])
    """
    rules = {"review b": AgentError("no", kind="timeout"), "*": "ok"}
    report = await run(source, rules, commands=lambda argv: 0)

    def labels(*pattern, **filters):
        return [call.label for call in calls(report, *pattern, **filters)]

    assert labels() == ["review a", "review b", "Sum up"]
    assert labels("See *") == labels(phase="Review") == ["review a", "review b"]
    assert labels(status="failed") == labels(re.compile("b$")) == ["review b"]
    assert labels(kind="command") == labels("make *", kind=None) == ["make test"]
    with pytest.raises(ValueError, match="did you mean 'command'"):
        labels(kind="commands")
    with pytest.raises(ValueError, match="did you mean 'failed'"):
        labels(status="fail")


async def test_an_inline_flow_takes_a_copy_of_what_it_uses(flow):
    paths = ["a.py", "b.py"]

    async def review(limit: int) -> list[Bug]:
        paths.append("c.py")
        bugs = await parallel(agent(path, schema=Bug) for path in paths)
        assert all(isinstance(bug, Bug) for bug in bugs)
        return bugs[-limit:]

    vendor = FakeVendor(lambda request: Bug(line=ord(request.prompt[0])))
    report = await flow.run(review, vendor=vendor, args={"limit": 2})
    assert report.result == [{"line": 98}, {"line": 99}]
    assert paths == ["a.py", "b.py"]


async def test_an_inline_flow_draws_the_same_random_numbers_in_every_test_run(flow):
    import random
    import uuid

    async def draw():
        return random.random(), str(uuid.uuid4())

    first, second = [await flow.run(draw, vendor=FakeVendor({})) for _ in range(2)]
    assert first.status == "ok" and first.result == second.result


async def test_misuse_is_named(flow):
    with pytest.raises(TypeError, match=re.escape("FakeVendor({'*': 'yes'})")):
        FakeVendor("yes")
    with pytest.raises(TypeError, match="did you mean 'args'"):
        await flow.run("flow.py", arg={})
