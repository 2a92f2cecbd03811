"""The register of a client's runs, as it lies on disk."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from pyflow._api.runs import RunOptions
from pyflow._mcp import agent_calls
from pyflow._mcp.allowance import Allowance
from pyflow._mcp.register import Register
from pyflow._mcp.runner import open_runner
from pyflow._mcp.tools import FlowRun
from pyflow.errors import UsageError


@pytest.fixture
def path(project):
    path = project.root / ".pyflow/runs/.hires/register.sqlite"
    path.parent.mkdir(parents=True)
    return path


def execute(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


async def test_the_keys_of_version_1_still_match_their_requests(project, path):
    execute(path, Path(__file__).with_name("register-1.sql").read_text())
    async with open_runner(Allowance(project.root, RunOptions(), "read")) as runner:
        call, is_new = await agent_calls.start(runner, "Déjà vu?", {"effort": "low"}, key="a hire")
        assert (call.id, call.stopped, is_new) == ("20260101-000000-000001", True, False)
        tool = FlowRun(flow="audit", args={"path": "src"}, key="a run", max_cost=1)
        run, is_new = tool.start(runner)
        assert (run.id, is_new) == ("20260101-000000-000002", False)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: execute(path, "PRAGMA user_version = 2"), "newer pyflow"),
        (lambda path: path.write_text("no database " * 20), "register.sqlite: file is not a"),
    ],
)
def test_a_register_that_cannot_be_read_is_not_taken_for_empty(project, path, spoil, cause):
    spoil(path)
    with closing(Register(project.root)) as register, pytest.raises(UsageError, match=cause):
        register.find("key", "k")


def test_a_register_that_is_removed_while_open_begins_again(project):
    with closing(Register(project.root)) as register:
        register.release(register.claim("hire", "k", "digest", None))
        shutil.rmtree(project.root / ".pyflow")
        entry = register.claim("hire", "k", "digest", None)
        assert register.find("key", "k") == entry
