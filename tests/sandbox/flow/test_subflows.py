"""A flow inside a flow shares its journal and its limits."""

import pytest

from pyflow import Limits
from pyflow._api import runs
from tests.support.vendors import Scripted

INNER = "async def main(word: str, times: int = 1): return await agent(word * times)"
OUTER = """
    async def main():
        return [await agent("outer"), await subflow("inner", word="ab", times="2")]
"""


async def test_an_edit_to_a_subflow_repays_only_its_own_call_and_replay_needs_no_file(project):
    inner = project.flow(INNER, "flows/inner.py")
    assert (await project.run(OUTER)).result == ["re: outer", "re: abab"]
    project.flow(INNER.replace("word * times", "word.upper()"), "flows/inner.py")
    vendor = Scripted()
    await project.run(vendor=vendor)
    assert vendor.prompts == ["AB"]
    inner.unlink()
    assert (await runs.replay(project.run_dir / "journal.jsonl")).result == ["re: outer", "re: AB"]


async def test_its_calls_count_toward_the_runs_limits(project):
    project.flow(INNER, "flows/inner.py")
    assert (await project.run(OUTER, limits=Limits(max_agents=1))).status == "braked"


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ('"inner", wrod="a"', "did you mean 'word'"),
        ('"iner"', "did you mean 'inner'"),
        ('"../outside.py"', "outside"),
        ("7", "takes a flow"),
    ],
)
async def test_a_bad_subflow_is_named_with_the_cause(project, call, cause):
    project.flow(INNER, "flows/inner.py")
    project.flow("async def main(): pass", "../outside.py")
    report = await project.run(f"async def main(): await subflow({call})")
    assert (report.status, report.calls.total) == ("failed", 0)
    assert cause in report.error.message
