"""Each stated limit, from just below and from above."""

import pytest

from pyflow import Limits, UsageError
from pyflow.testing import FakeVendor

MIB = 1 << 20
NESTED = """
    def nested(depth):
        return [nested(depth - 1)] if depth else 0
"""


def size(request):
    return str(len(request.prompt))


def told(report):
    return report.result if report.status == "ok" else report.error.message


@pytest.mark.slow
async def test_flow_source(project):
    padding = "".join(f"def f{n}(x):\n    return x + {n}\n" for n in range(29_000))
    flow = padding + "async def main(): return f7(1)\n"
    assert 0.9 * MIB < len(flow) < MIB
    assert (await project.run(flow)).result == 8
    with pytest.raises(UsageError, match="1 MiB"):
        await project.run(flow + padding)


@pytest.mark.slow
@pytest.mark.parametrize(("letter", "bytes"), [("x", 1), ("é", 2), ("\\0", 1)])
async def test_a_prompt(project, letter, bytes):
    flow = f"async def main(n: int): return await agent('{letter}' * n)"
    most = 16 * MIB // bytes
    assert told(await project.run(flow, FakeVendor(size), args={"n": most})) == str(most)
    assert "16 MiB" in told(await project.run(flow, FakeVendor(size), args={"n": most + 1}))


@pytest.mark.slow
async def test_an_answer(project):
    flow = "async def main(n: int): return len(await agent(str(n)))"
    vendor = FakeVendor(lambda request: "\n" * int(request.prompt))
    assert told(await project.run(flow, vendor, args={"n": 16 * MIB})) == 16 * MIB
    assert "16 MiB" in told(await project.run(flow, vendor, args={"n": 16 * MIB + 1}))


@pytest.mark.parametrize("depth", [100, 101, 900])
async def test_the_nesting_of_a_result(project, depth):
    report = await project.run(f"{NESTED}\n    async def main(): return nested({depth})")
    assert (report.status == "ok") if depth <= 100 else ("100 levels" in told(report))


@pytest.mark.parametrize("depth", [100, 101, 1_000_000])
async def test_the_nesting_of_an_answer(project, depth):
    flow = "async def main(): return len(await agent('q', schema=list, retries=0))"
    report = await project.run(flow, FakeVendor({"*": "[" * depth + "]" * depth}))
    assert (told(report) == 1) if depth <= 100 else ("100 levels" in told(report))


@pytest.mark.parametrize("depth", [101, 900, 100_000])
async def test_the_nesting_of_an_argument(project, depth):
    value = 0
    for _ in range(depth):
        value = [value]
    with pytest.raises(UsageError, match="100 levels"):
        await project.run("async def main(x): pass", args={"x": value})


@pytest.mark.parametrize(("depth", "said"), [(8, "bottom"), (9, "limit of 8")])
async def test_subflow_depth(project, depth, said):
    flow = "async def main(n: int): return await subflow('flow.py', n=n - 1) if n else 'bottom'"
    assert said in told(await project.run(flow, args={"n": depth}))


@pytest.mark.parametrize(("megabytes", "said"), [(100, "kept"), (300, "memory_mb")])
async def test_memory(project, megabytes, said):
    flow = "async def main(n: int): return bytes(n << 20) and 'kept'"
    report = await project.run(flow, args={"n": megabytes}, limits=Limits(memory_mb=256))
    assert said in told(report)
