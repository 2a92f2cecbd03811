"""Signals and kills, with a real agent process in mid-turn."""

import signal

import pytest

from tests.support import scripted_agent
from tests.support.processes import running
from tests.support.project import finished, wait_until


@pytest.fixture
def busy(project, tmp_path):
    """A run whose first call lasts until the file `go` exists."""
    state = tmp_path / "bot"
    script = {".": f"@await({tmp_path / 'go'}) @say(done)"}
    project.write(
        "pyflow.toml", "vendor = 'bot'\n" + scripted_agent.toml("bot", state, script=script)
    )
    project.flow("async def main(): return await agent('first'), await agent('second')")
    with project.spawn("run", "flow.py") as process:
        wait_until(lambda: scripted_agent.prompts(state))
        process.state = state
        yield process
        process.kill()


def hear(process, words):
    assert any(words in line for line in process.stderr)


@pytest.mark.slow
def test_the_first_ctrl_c_lets_the_running_call_finish(project, busy):
    refused = project.cli("resume")
    assert (refused.returncode, "still running" in refused.stderr) == (2, True)
    busy.send_signal(signal.SIGINT)
    hear(busy, "Ctrl-C again")
    project.write("../go", "")
    done = finished(busy)
    assert (done.returncode, done.json["status"]) == (130, "interrupted")
    assert f"pyflow resume {done.json['run_id']}" in done.stderr
    assert project.cli("resume").json["calls"] == {"total": 2, "live": 1, "reused": 1, "failed": 0}
    assert scripted_agent.prompts(busy.state) == ["first", "second"]


@pytest.mark.parametrize("last", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.slow
def test_a_call_that_is_cut_short_goes_on_in_its_own_session(project, busy, last):
    if last == signal.SIGINT:
        busy.send_signal(signal.SIGINT)
        hear(busy, "Ctrl-C again")
    busy.send_signal(last)
    done = finished(busy)
    if last != signal.SIGKILL:
        assert (done.returncode, "pyflow resume" in done.stderr) == (130, True)
    (first,) = scripted_agent.log(busy.state, "session/prompt")
    wait_until(lambda: not running(first["pid"]))
    project.write("../go", "")
    assert project.cli("resume").json["result"] == ["done", "done"]
    _, again, second = scripted_agent.log(busy.state, "session/prompt")
    assert first["sessionId"] == again["sessionId"] != second["sessionId"]
