"""A run that 0.2.0 left in any state opens whole, and goes on with no agent call made twice.

`make_states.py` tells how each state came about.
"""

import json
import os
import tarfile
from pathlib import Path

import pytest
from click.testing import CliRunner

import pyflow
from pyflow._cli.app import app
from tests.released.make import install_bot
from tests.released.make_states import STATES
from tests.released.test_stored_data import holds
from tests.support import scripted_agent
from tests.support.project import Project

ARCHIVE = Path(__file__).with_name("0.2.0-states.tar.gz")
NAMES = [state.__name__ for state in STATES]
ENDED = [name for name in NAMES if name != "paused" and not name.startswith("killed")]
# What a report and a record say that no later rule may change.
OF_A_RUN = ("run_id", "flow", "result", "cost_usd", "tokens")
OF_A_CALL = ("id", "kind", "label", "request", "value", "changes", "cost_usd", "tools", "cached")


class State(Project):
    """One of the archive's projects, moved to `folder`. `then` is what the release said of it."""

    def __init__(self, name, folder):
        super().__init__(folder / "shop")
        with tarfile.open(ARCHIVE) as archive:
            for member in archive:
                top, _, rest = member.name.partition("/")
                if top == name:
                    archive.extract(member.replace(name=rest), folder, filter="data")
        self.said = json.loads((folder / "said.json").read_text())
        self.then = self.said["show"]
        self.id = self.then["run_id"]
        self.run_dir = self.root / ".pyflow/runs" / self.id

    @property
    def prompts(self):
        """What has reached the agent since."""
        return scripted_agent.prompts(self.root.parent / "bot")

    @property
    def files(self):
        texts = {path.name: path.read_text() for path in self.root.iterdir() if path.is_file()}
        return texts, self.git("rev-parse", "HEAD")

    def says(self, *args):
        done = CliRunner().invoke(app, args, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout.strip()

    async def resume(self, **options):
        return await pyflow.run("flow.py", run_dir=self.run_dir, **options)


@pytest.fixture
def state(request, tmp_path, monkeypatch):
    state = State(request.param, tmp_path)
    monkeypatch.setenv("PATH", str(install_bot(tmp_path)), prepend=os.pathsep)
    monkeypatch.chdir(state.root)
    return state


def in_states(*names, quick=()):
    marked = [pytest.param(n, marks=() if n in quick else pytest.mark.slow) for n in names]
    return pytest.mark.parametrize("state", marked, indirect=True)


def only(fields, of):
    return {name: of[name] for name in fields if name in of}


@in_states(*NAMES, quick=["finished", "paused"])
def test_it_opens_whole(state):
    then = only(OF_A_RUN, state.then)
    then["records"] = [only(OF_A_CALL, record) for record in state.then["records"]]
    now = json.loads(state.says("show", state.id))
    assert holds(now, then), now
    assert state.says("diff", state.id) == state.said["diff"]


@in_states(*ENDED, quick=["finished"])
def test_its_export_replays(state):
    replayed = json.loads(state.says("replay", "../export.jsonl"))
    assert (replayed["status"], replayed["result"]) == ("ok", state.then["result"])


@in_states("finished", "rewound", "edited", "stashed", "cached", quick=["finished"])
async def test_two_resumes_pay_for_nothing_and_change_nothing(state):
    before = state.files
    for _ in range(2):
        report = await state.resume()
        assert (report.status, report.result, report.stale) == ("ok", state.then["result"], [])
        assert (state.prompts, state.files) == ([], before)


@in_states("undone")
async def test_what_was_undone_is_restored(state):
    assert state.git("status", "--porcelain") == "" and not (state.root / "side.txt").exists()
    report = await state.resume()
    assert (report.status, report.result, state.prompts) == ("ok", state.then["result"], [])
    assert [state.read(name) for name in ("b.txt", "c.txt", "made.txt", "side.txt")] == [
        "b\nshell\n",
        "edited\n",
        "made\n",
        "side\n",
    ]


@in_states("paused")
async def test_a_paused_run_goes_on_in_its_worktree_and_its_session(state):
    (question,) = (await state.resume()).pending
    state.says("answer", state.id, question.id, "yes")
    report = await state.resume()

    assert (report.status, state.prompts) == ("ok", ["@recall()"])
    assert json.loads(report.result) == ["@edit(a.txt)", "@shell(echo shell >> b.txt)", "@recall()"]
    assert (state.read("a.txt"), state.read("b.txt")) == ("edited\n", "b\nshell\n")
    assert state.git("status", "--porcelain") == ""


@in_states("killed_agent")
async def test_an_agent_that_was_killed_in_a_write_goes_on_in_its_session(state):
    (state.root.parent / "go").touch()
    report = await state.resume()
    assert (report.status, report.result, state.read("a.txt")) == ("ok", "fine", "edited\n")
    assert len(state.prompts) == 1
    assert scripted_agent.log(state.root.parent / "bot", "session/new") == []


@in_states("killed_command", "killed_in_tree")
async def test_the_line_of_a_command_that_was_killed_is_there_once(state):
    report = await state.resume(rewind=True)
    assert (report.status, report.result, state.prompts) == ("ok", "fine", [])
    assert (state.read("a.txt"), state.read("b.txt")) == ("edited\n", "b\nline\n")


@in_states("rewound")
async def test_writes_that_were_rewound_come_back_for_nothing(state):
    report = await state.resume(args={"word": "old"}, rewind=True)
    assert (report.status, report.result, state.prompts) == ("ok", "b\nold\n", [])
    assert (state.root / "old.txt").exists() and not (state.root / "new.txt").exists()


@in_states("not_rewound")
async def test_writes_that_were_left_in_can_stay(state):
    before = state.files
    report = await state.resume(rewind=False)
    assert (report.result, state.prompts, state.files) == (state.then["result"], [], before)


@in_states("stale")
async def test_a_stale_call_is_still_stale_and_is_the_only_one_paid_for_again(state):
    report = await state.resume()
    assert ([each.label for each in report.stale], state.prompts) == (["review rules"], [])

    report = await state.resume(redo_stale=True)
    assert (report.status, report.result, report.stale) == ("ok", state.then["result"], [])
    assert state.prompts == ["@read(rules.md) @say(fine)"]
