import pytest

from pyflow import UsageError
from tests.support.vendors import Scripted

FLOW = """
    from pathlib import PurePosixPath
    from pydantic import BaseModel
    class Target(BaseModel):
        repo: str
    async def main(target: Target, paths: list[str] = [], depth=2, at: PurePosixPath | None = None):
        await agent("go")
        return target.repo, paths, depth, at and at.name
"""
TARGET = {"target": {"repo": "r"}}


async def test_arguments_arrive_as_their_types(project):
    report = await project.run(FLOW, args=TARGET | {"depth": "3", "at": "a/b"})
    assert report.result == ["r", [], 3, "b"]


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        ('{"target": {"repo": "r"}}', "encoded twice"),
        ({"target": '{"repo": "r"}'}, "encoded twice"),
        (TARGET | {"paths": '["a"]'}, "encoded twice"),
        ({}, "needs the argument 'target'"),
        (TARGET | {"path": []}, "did you mean 'paths'"),
        (TARGET | {"depth": "deep"}, "depth='deep' is not valid"),
        (TARGET | {"depth": object()}, "not JSON data"),
    ],
)
async def test_bad_arguments_are_refused_before_any_call(project, args, cause):
    vendor = Scripted()
    with pytest.raises(UsageError, match=cause):
        await project.run(FLOW, vendor, args=args)
    assert not vendor.requests
    assert not project.run_dir.exists()


async def test_a_subflow_shares_the_journal_and_has_its_arguments_checked(project):
    project.flow("async def main(n: int): return [await agent('a'), n]", "flows/inner.py")
    flow = """
        async def local(n: int): return n
        async def main():
            return await subflow("inner", n="1"), await subflow(local, n="2")
    """
    first = await project.run(flow)
    assert (first.result, first.calls.live) == ([["re: a", 1], 2], 1)
    project.flow("async def main(n: int): return [await agent('a'), -n]", "flows/inner.py")
    second = await project.run()
    assert (second.result, second.calls.live) == ([["re: a", -1], 2], 0)


async def test_subflows_nest_only_so_deep(project):
    report = await project.run("async def main(): await agent('a'); await subflow(main)")
    assert ("limit of 8" in report.error.message, report.calls.live) == (True, 9)


async def test_a_subflow_is_not_read_from_outside_the_project(project):
    (project.root.parent / "other.py").write_text("async def main(): return 1")
    report = await project.run("async def main(): await subflow('../other.py')")
    assert report.error.type == "NotAllowed"
