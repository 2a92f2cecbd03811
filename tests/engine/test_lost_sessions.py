"""An agent is killed in a write, and has lost its session by the time of the resume."""

import shutil

import pytest

from tests.support import scripted_agent
from tests.support.project import finished, wait_until

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("how", ["@edit(half)", "@shell(echo edited >> half)"])
def test_its_half_goes_before_it_starts_again_and_a_shells_only_when_asked(project, tmp_path, how):
    state, gate = tmp_path / "bot", tmp_path / "gate"
    project.write("pyflow.toml", scripted_agent.toml(state=state, reports_reads=True))
    project.flow(f"""
        async def main():
            return await agent("{how} @await({gate})", access="write", label="fix")
    """)
    project.commit()
    host = project.spawn("run", "flow.py", "--vendor", "bot", "--run-dir", project.run_dir)
    journal = project.run_dir / "journal.jsonl"
    wait_until(lambda: journal.exists() and '"tool":' in journal.read_text())
    host.kill()
    finished(host)
    wait_until((project.run_dir / "died").exists)
    shutil.rmtree(state)
    gate.touch()

    done = project.cli("resume", project.run_dir)
    if "@shell" in how:
        assert (done.json["status"], scripted_agent.prompts(state)) == ("paused", [])
        done = project.cli("resume", project.run_dir, "--rewind")

    assert (done.json["status"], project.read("half")) == ("ok", "edited\n"), done.stderr
    assert "took back fix" in done.stderr
