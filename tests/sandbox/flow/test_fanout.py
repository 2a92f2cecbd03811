import pytest

from tests.support.vendors import Scripted, by_prompt, fail


def fails_on_b(request, emit):
    return fail("auth", "no b") if request.prompt == "b" else request.prompt.upper()


async def test_parallel_gives_results_in_input_order(project):
    vendor = Scripted(latency=by_prompt(a=3, b=2, c=1))
    report = await project.run("async def main(): return await parallel(map(agent, 'abc'))", vendor)
    assert report.result == ["re: a", "re: b", "re: c"]


async def test_siblings_finish_before_the_first_failure_is_raised(project):
    vendor = Scripted(fails_on_b, latency=by_prompt(a=5, c=9))
    report = await project.run("async def main(): await parallel(map(agent, 'abc'))", vendor)
    assert (report.status, report.error.type, report.error.message) == (
        "failed",
        "AgentError",
        "no b",
    )
    assert [record.status for record in report.records] == ["ok", "failed", "ok"]


async def test_settle_gives_an_outcome_for_each_slot(project):
    flow = """
        async def main():
            a, b = await parallel(map(agent, "ab"), settle=True)
            try:
                b.value
            except AgentError as error:
                return a.ok, a.value, a.error, b.ok, b.error is error, error.kind
    """
    report = await project.run(flow, Scripted(fails_on_b))
    assert (report.status, report.result) == ("partial", [True, "A", None, False, True, "auth"])


async def test_limit_bounds_how_many_run_at_once(project):
    vendor = Scripted(latency=by_prompt())
    flow = "async def main(): return len(await parallel(map(agent, 'abcdefg'), limit=2))"
    assert ((await project.run(flow, vendor)).result, vendor.most_at_once) == (7, 2)


async def test_a_pipeline_has_no_barrier_between_stages(project):
    vendor = Scripted(lambda request, emit: request.prompt + "+", latency=by_prompt(slow=100))
    await project.run(
        "async def main(): await pipeline(['slow', 'a'], agent, agent, agent)", vendor
    )
    assert vendor.prompts == ["slow", "a", "a+", "a++", "slow+", "slow++"]


async def test_a_stage_takes_the_item_by_its_required_parameters_and_none_is_a_value(project):
    flow = """
        async def nothing(previous, optional="unset"):
            assert optional == "unset"
        async def main():
            return await pipeline([1, 2], str, nothing, lambda previous, item: [previous, item])
    """
    assert (await project.run(flow)).result == [[None, 1], [None, 2]]


async def test_empty_input_gives_an_empty_list(project):
    flow = "async def main(): return await parallel([]), await pipeline([], agent)"
    assert (await project.run(flow)).result == [[], []]


async def test_cancelling_a_fan_out_cancels_its_agents_and_starts_no_more(project):
    flow = """
        async def main():
            try:
                async with asyncio.timeout(5):
                    await parallel(map(agent, "abcd"), limit=2)
            except TimeoutError:
                return "late"
    """
    vendor = Scripted(latency=lambda request: 60)
    assert (await project.run(flow, vendor)).result == "late"
    assert vendor.prompts == vendor.cancelled == ["a", "b"]


async def test_a_phase_belongs_to_its_task_and_those_it_starts(project):
    flow = """
        async def inside(name):
            with phase(name):
                await parallel([agent(f"{name}1"), agent(f"{name}2")])
        async def main():
            await parallel([inside("a"), inside("b"), agent("c")])
    """
    phases = {record.prompt: record.phase for record in (await project.run(flow)).records}
    assert phases == {"a1": "a", "a2": "a", "b1": "b", "b2": "b", "c": None}


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ("agent('a')", "never awaited"),
        ("return agent('a')", "await"),
        ("return agent('a').strip()", "`await` is missing"),
        ("x = agent('a'); await agent(f'see {x}')", "`await` is missing"),
        ("await agent(f'see {agent(\"a\")}')", "`await` is missing"),
        ("await agent(read_text('flow.py'))", "`await` is missing"),
        ("await parallel([lambda: agent('a')])", "with no lambda"),
        ("await parallel(agent('a'), agent('b'))", "parallel([agent(...), agent(...)])"),
        ("await parallel(agent('a'))", "parallel([agent(...), agent(...)])"),
        ("await parallel(['a'])", "no await inside"),
        ("await parallel([agent('a')], limit=0)", "at least 1"),
        ("await pipeline('abc', agent)", "write [item]"),
        ("await pipeline(['a'], agent('b'))", "without calling them"),
        ("await agent('a', shema=bool)", "Its options are: schema, access"),
        ("await agent('a', access='rw')", "'none', 'read' or 'write'"),
        ("await agent('a', role='sage')", "[roles.sage]"),
        ("await agent('a', schema=object())", "cannot describe an answer"),
        ("await agent('a', schema={'type': 'nope'})", "schema"),
        ("await agent(3)", "must be a string"),
        ("await agent('x' * (17 << 20))", "16 MiB"),
        ("await command('ls -l')", "command(['ls', '-l'])"),
        ("bool((await parallel([asyncio.sleep(0)], settle=True))[0])", "outcome.ok"),
        ("await asyncio.Event().wait()", "deadlock at flow.py:4"),
        ("return object()", "not JSON data"),
        ("return {'a': [float('nan')]}", "NaN is not JSON"),
        ("return [{1: 'a', '1': 'b'}]", "2 keys of one dict would all be written as '1'"),
        ("x = []\n    for _ in range(101): x = [x]\n    return x", "100 levels"),
    ],
)
async def test_a_mistake_is_named_with_its_right_form_and_costs_nothing(project, body, advice):
    vendor = Scripted()
    report = await project.run(f"async def main():\n    {body}", vendor)
    assert (report.status, vendor.requests) == ("failed", [])
    assert advice in report.error.message


async def test_a_traceback_shows_the_flows_own_lines_alone(project):
    flow = """
        async def inner():
            await agent("b")
        async def main():
            await parallel([inner()])
    """
    traceback = (await project.run(flow, Scripted(fails_on_b))).error.traceback
    assert 'File "flow.py", line 4, in inner\n    await agent("b")' in traceback
    assert "pyflow/" not in traceback


async def test_a_primitive_outside_a_flow_says_how_to_start_one():
    import pyflow

    with pytest.raises(pyflow.UsageError, match="pyflow run FILE"):
        await pyflow.agent("hello")
