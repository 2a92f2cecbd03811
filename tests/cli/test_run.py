"""`pyflow run`, `resume` and `replay` as commands, with a real agent process."""

import json
import os
import resource
from pathlib import Path

import pytest

from tests.support import scripted_agent
from tests.support.processes import pids_in, running

HELLO = "async def main(n: int = 1): return await agent(f'@say({n})')"


@pytest.fixture
def state(project, tmp_path):
    """The agent's folder, in a project whose default vendor it is."""
    project.write("pyflow.toml", "vendor = 'bot'\n" + scripted_agent.toml("bot", tmp_path / "bot"))
    return tmp_path / "bot"


def test_a_run_reports_as_json_and_then_resumes_and_replays_for_nothing(project, state):
    project.flow(HELLO, "flows/hello.py")
    project.commit()
    done = project.cli("run", "hello", "--arg", "n=7")
    assert (done.returncode, done.json["result"]) == (0, "7")
    assert list(done.json) == [
        "run_id", "run_dir", "flow", "status", "result", "error", "brake", "pending", "calls",
        "cost_usd", "unpriced_calls", "tokens", "seconds", "artifacts", "stale", "cache",
    ]  # fmt: skip
    assert Path(done.json["run_dir"]) == project.root / ".pyflow" / "runs" / done.json["run_id"]
    assert project.git("status", "--short") == ""
    for again in (["resume"], ["replay", done.json["run_id"][:12]]):
        report = project.cli(*again).json
        assert report["calls"] == {"total": 1, "live": 0, "reused": 1, "failed": 0}
        assert report["result"] == "7"
    assert len(scripted_agent.prompts(state)) == 1


def test_dead_agents_show_in_the_flow_the_status_the_counts_and_the_last_line(project, state):
    project.flow("""
        async def main():
            kinds = []
            for prompt in ("@say(fine)", "@spawn(child) @crash(3)", "@flood(3000000) @crash(1)"):
                try:
                    kinds.append(await agent(prompt, retries=0))
                except AgentError as error:
                    kinds.append(error.kind)
            return kinds
    """)
    done = project.cli("run", "flow.py", "--strict")
    assert (done.returncode, done.json["status"]) == (1, "partial")
    assert (done.json["result"], done.json["calls"]["failed"]) == (
        ["fine", "crashed", "crashed"],
        2,
    )
    assert "2 failed" in done.stderr.splitlines()[-1]
    agents = [row["pid"] for row in scripted_agent.log(state)]
    assert not any(map(running, [*agents, *pids_in(project.root / "child")]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("files", "args", "cause"),
    [
        ({}, ["run", "flow.py", "--arg", "m=1"], "no argument 'm'"),
        ({}, ["run", "flow.py", "--args", json.dumps('{"n": 1}')], "encoded twice"),
        ({}, ["run", "flow.py", "--arg", "n=@gone.txt"], "cannot read gone.txt"),
        ({}, ["run", "flow.py", "--n", "2"], "--arg NAME=VALUE"),
        ({}, ["run", "flow.py", "n=2"], "--arg NAME=VALUE"),
        ({"n.json": "{}"}, ["run", "flow.py", "--args", "n.json"], "--args @n.json"),
        ({}, ["run", "flow.py", "--vendor", "cloud"], "did you mean 'claude'"),
        ({}, ["run", "flow.py", "--deadline", "soon"], "not a duration"),
        ({}, ["run", "flow.py", "--vendor", "claude"], "npm install"),
        ({}, ["run", "audti"], "did you mean 'audit'"),
        ({}, ["resume", "nothing"], "no run 'nothing'"),
        ({"flow.py": "async def start(): pass"}, ["run", "flow.py"], "async def main"),
        ({"flow.py": "x = ("}, ["run", "flow.py"], "flow.py:1"),
        ({"flow.py": "#" * (2 << 20)}, ["run", "flow.py"], "1 MiB"),
        ({"pyflow.toml": "[limits]\nparalel = 2"}, ["run", "flow.py"], "did you mean 'parallel'"),
    ],
)
def test_bad_input_exits_2_with_the_cause_and_no_call(project, state, files, args, cause):
    project.flow(HELLO)
    for name, text in files.items():
        project.write(name, text)
    done = project.cli(*args)
    assert (done.returncode, done.stdout, scripted_agent.log(state)) == (2, "", [])
    assert cause in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(project.root.glob(".pyflow/runs/[0-9]*"))


@pytest.mark.slow
def test_the_cpu_guard_ends_an_endless_loop_and_keeps_the_call_under_way(project, state):
    project.write("pyflow.toml", project.read("pyflow.toml") + "[limits]\nstep_cpu_seconds = 0.3")
    project.flow("""
        async def main():
            paid = asyncio.create_task(agent("@say(kept)"))
            await asyncio.sleep(0.01)
            while True:
                pass
    """)
    done = project.cli("run", "flow.py")
    assert (done.returncode, "step_cpu_seconds" in done.json["error"]["message"]) == (1, True)
    project.flow("async def main(): return await agent('@say(kept)')")
    assert project.cli("resume").json["calls"]["reused"] == 1


@pytest.mark.slow
def test_a_journal_that_cannot_grow_ends_the_run_clearly_and_resumably(project, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    project.flow("async def main():\n    for n in range(90): await write_text('n', f'{n:2000}')")
    env = os.environ | {"TMPDIR": str(tmp_path)}
    done = project.cli("run", "flow.py", "--vendor", "claude", preexec_fn=limit, env=env)
    assert (done.returncode, done.json["error"]["type"]) == (1, "JournalError")
    assert int(project.read("n")) < 30
    assert (project.cli("resume").json["status"], int(project.read("n"))) == ("ok", 89)
