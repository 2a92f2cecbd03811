"""The commands, on a detached run whose agent is a real process."""

from contextlib import suppress
from pathlib import Path

import pytest

from pyflow._api import background
from pyflow.errors import UsageError
from tests.support import scripted_agent
from tests.support.project import finished

FLOW = r"""
async def main():
    prompts = {
        "one": "@say(at \x1b[2J work with ) @env(BOT_TOKEN) @hang()",
        "two": "@edit(two.txt) @await(go)",
    }
    calls = [agent(prompt, access="write", label=label) for label, prompt in prompts.items()]
    return [o.value if o.ok else o.error.kind for o in await parallel(calls, settle=True)]
"""


@pytest.fixture
def run(project, tmp_path, monkeypatch):
    monkeypatch.setenv("BOT_TOKEN", "correct-horse-battery")
    project.write("pyflow.toml", 'vendor = "bot"\n' + scripted_agent.toml("bot", tmp_path / "bot"))
    project.flow(FLOW)
    started = project.cli("run", "flow.py", "--detach").json
    yield started["run_id"]
    with suppress(UsageError):
        background.stop(Path(started["run_dir"]))


@pytest.mark.slow
def test_one_call_is_watched_and_told_and_another_retried_and_skipped(project, run, tmp_path):
    one, every = project.spawn("tail", run, "one"), project.spawn("tail")
    said = ""
    while "BOT_TOKEN" not in said:
        said += one.stdout.readline()
    assert "at \\x1b[2J work with <secret:BOT_TOKEN>" in said

    assert project.cli("tell", run, "one", "--no: @say(this)").returncode == 0
    assert one.wait(60) == 0
    assert one.stdout.read().splitlines()[-1] == "  this"
    assert (
        len({row["sessionId"] for row in scripted_agent.log(tmp_path / "bot", "session/prompt")})
        == 2
    )
    ended = project.cli("skip", run, "one")
    assert (ended.returncode, ended.stderr) == (1, "pyflow: cannot skip `one`: it has ended\n")

    assert project.cli("retry", run, "two", "--note", "again").returncode == 0
    assert project.cli("skip", run, "two").returncode == 0
    assert "two ▸ edit two.txt" in finished(every).stdout
    finished(one)
    report = project.cli("show", run).json
    assert (report["result"], (project.root / "two.txt").exists()) == (["this", "skipped"], False)
    assert [act["act"] for act in report["records"][1]["steered"]] == ["retry", "skip"]
