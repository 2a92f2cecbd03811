"""A resume reads an argument's file again."""

import json

import pytest

import pyflow
from pyflow._api import runs
from pyflow._cli.running import options_from

FLOW = "async def main(brief: str, sizes: list[int] = []): return [brief, sizes]"


@pytest.fixture
def run(project, monkeypatch):
    monkeypatch.chdir(project.root)
    project.flow(FLOW)

    async def run(*arg, args=None):
        options = options_from(flow="flow.py", run_dir=project.run_dir, arg=arg, args=args)
        return await runs.start(options)

    return run


async def test_the_new_text_is_used_until_the_argument_is_given_another_way(project, run):
    project.write("the brief", "old"), project.write("sizes", "[1]")
    await run("brief=@the brief", "sizes=@sizes")
    project.write("the brief", "new"), project.write("sizes", "[2]")
    assert (await run()).result == ["new", [2]]

    await run("brief=typed")
    project.write("the brief", "newer"), (project.root / "sizes").unlink()
    report = await run()
    assert report.result == ["typed", [2]]
    assert "sizes is gone" in str(report.logs)


async def test_a_file_of_all_arguments_stays_under_those_that_were_typed(project, run):
    project.write("args", json.dumps({"brief": "filed", "sizes": [1]}))
    await run("brief=typed", args="@args")
    project.write("args", json.dumps({"brief": "filed again"}))
    assert (await run()).result == ["typed", []]

    project.write("args", "[")
    with pytest.raises(pyflow.UsageError, match="args, with this run's arguments, is not valid"):
        await run()


async def test_the_runs_own_edit_of_the_file_is_no_new_text(project, run):
    project.flow("""
        async def main(brief: str):
            if "done" not in (now := await read_text("todo")):
                await write_text("todo", now + "done\\n")
            return brief
    """)
    project.write("todo", "a\nb\nc\n")
    await run("brief=@todo")
    assert (await run()).result == "a\nb\nc\n"
    project.write("todo", "mine\nb\nc\ndone\n")
    assert (await run()).result == "mine\nb\nc\n"
