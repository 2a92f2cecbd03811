"""`--detach` and `stop`, with a real agent process in mid-turn."""

from contextlib import suppress
from pathlib import Path

import pytest

from pyflow._api import background, reports
from pyflow._api.history import list_runs
from pyflow.errors import UsageError
from tests.support.processes import pids_in, running
from tests.support.project import finished, wait_until

WAITS = "async def main(word: str = 'yes'): return await agent(f'@await(go) @say({word})')"


@pytest.fixture(autouse=True)
def nothing_left_running(project):
    yield
    for run in list_runs(project.root).runs:
        with suppress(UsageError):
            background.stop(Path(run.folder))


def ended(report):
    run_dir = Path(report["run_dir"])
    wait_until(lambda: reports.report(run_dir).status != "running")
    return reports.report(run_dir)


@pytest.mark.slow
def test_a_detached_run_is_reported_as_running_and_stop_ends_it_with_its_agent(project):
    project.flow("async def main(): await agent('@spawn(child) @hang()')")
    started = project.cli("run", "flow.py", "--detach")
    assert (started.returncode, started.json["status"]) == (0, "running")
    assert f"pyflow stop {started.json['run_id']}" in started.stderr
    (child,) = wait_until(lambda: pids_in(project.root / "child"))
    stopped = project.cli("stop")
    assert (stopped.returncode, stopped.json["status"]) == (0, "interrupted")
    assert not running(child)


@pytest.mark.slow
def test_a_detached_run_has_the_options_it_was_given_and_can_be_resumed_detached(project):
    project.flow(WAITS)
    project.write("word.txt", "--a b=c")
    options = ["--arg", "word=@word.txt", "--max-agents", 7, "--run-dir", "my run"]
    started = project.cli("run", "--detach", "flow.py", *options).json
    assert started["run_dir"] == str(project.root / "my run")
    refused = project.cli("resume", "--detach")
    assert (refused.returncode, "still running" in refused.stderr) == (2, True)
    project.cli("stop", started["run_id"])
    assert project.cli("resume", "--detach").json["status"] == "running"
    project.write("go", "")
    report = ended(started)
    assert (report.result, report._run.last.limits["max_agents"]) == ("--a b=c", 7)
    wait_until(lambda: "\nok: 1 call" in project.read("my run/output.log"))


@pytest.mark.slow
def test_a_detached_run_outlives_its_terminal(project, terminal):
    project.flow(WAITS)
    screen = terminal("run", "flow.py", "--detach")
    assert (screen.finish(), "\nrunning: " in screen.text) == (0, True)
    project.write("go", "")
    assert ended(project.cli("show").json).result == "yes"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["--arg", "wrod=1"], "no argument 'wrod'"),
        (["--vendor", "claude"], "npm install"),
        (["--arg", "word=@/dev/stdin"], "Save it to a file"),
    ],
)
def test_bad_input_is_told_to_the_person_who_detached_and_leaves_no_run(project, args, cause):
    project.flow(WAITS)
    done = project.cli("run", "flow.py", "--detach", *args)
    assert (done.returncode, done.stdout, cause in done.stderr) == (2, "", True), done.stderr
    assert not list(project.root.glob(".pyflow/runs/[0-9]*"))


@pytest.mark.slow
def test_stop_guesses_at_no_run(project):
    project.flow(WAITS)
    assert "no run of this project is running" in project.cli("stop").stderr
    one, other = (project.cli("run", "flow.py", "--detach").json["run_id"] for _ in range(2))
    assert f"Name one: {other}, {one}" in project.cli("stop").stderr
    project.cli("stop", one)
    again = project.cli("stop", one)
    assert (again.returncode, "its status is interrupted" in again.stderr) == (2, True)
    assert project.cli("show", other).json["status"] == "running"


@pytest.mark.slow
def test_a_run_that_was_killed_is_listed_and_shown_as_interrupted(project):
    project.flow(WAITS)
    with project.spawn("run", "flow.py") as process:
        wait_until(lambda: [run for run in list_runs(project.root).runs if run.calls])
        assert project.cli("runs").json["runs"][0]["status"] == "running"
        process.kill()
    assert project.cli("runs").json["runs"][0]["status"] == "interrupted"
    assert project.cli("show").json["status"] == "interrupted"


@pytest.mark.slow
def test_wait_gives_up_on_its_timeout_and_else_exits_as_the_run_did(project):
    project.flow("async def main(): await agent('@await(go)'); await ask('And now?')")
    project.cli("run", "flow.py", "--detach")
    waiting = project.spawn("wait")
    early = project.cli("wait", "--timeout", "100ms")
    assert (early.returncode, early.json["status"], waiting.poll()) == (124, "running", None)
    project.write("go", "")
    done = finished(waiting)
    assert (done.returncode, done.json["pending"][0]["question"]) == (4, "And now?")


@pytest.mark.slow
def test_wait_notices_a_kill_and_refuses_bad_input(project):
    assert project.cli("wait").returncode == 2
    project.flow(WAITS)
    run_dir = Path(project.cli("run", "flow.py", "--detach").json["run_dir"])
    assert "not a duration" in project.cli("wait", "--timeout", "soon").stderr
    waiting = project.spawn("wait", run_dir)
    background.kill(run_dir)
    assert finished(waiting).returncode == 130
