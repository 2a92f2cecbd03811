"""The register of hires, as it lies on disk."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from pyflow._api.hires import flows, turns
from pyflow._api.hires.allowance import Allowance
from pyflow._api.hires.host import hosting
from pyflow._base.config import Limits
from pyflow._engine.plan import RunOptions
from pyflow._store.hires import Register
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
    async with hosting(Allowance(project.root, RunOptions(), "read")) as host:
        hire, is_new = await turns.hire(host, "Déjà vu?", {"effort": "low"}, key="a hire")
        assert (hire.id, hire.stopped, is_new) == ("20260101-000000-000001", True, False)
        terms = {"access": None, "limits": Limits(max_cost=1), "allow": None}
        run, is_new = flows.start(host, "audit", {"path": "src"}, key="a run", **terms)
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
