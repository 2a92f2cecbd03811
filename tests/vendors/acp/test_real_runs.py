"""Real agents under the installed `pyflow` command."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from pyflow._api import reports
from tests.support import real_agents
from tests.support.bare_vendor import processes_in
from tests.support.model_server import CallTool, Hang, ModelServer
from tests.support.project import Project, wait_until

pytestmark = pytest.mark.agents
TOP = Path(__file__).parents[3]


@pytest.fixture
def server():
    with ModelServer(real_agents.obedient) as server:
        yield server


@pytest.fixture
def project(name, server, tmp_path):
    project = Project(tmp_path / "project")
    table = real_agents.toml(name, tmp_path / "home", server.url)
    project.write("pyflow.toml", f'vendor = "{name}"\n{table}')
    project.commit()
    yield project
    assert not processes_in(project.root)


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_the_audit(project, server):
    def auditor(request):
        prompt = "".join(request.texts)
        bug = {"problem": "It divides by zero.", "line": 4, "severity": "high"}
        answer = {"bugs": [bug] * ("stats.py," in prompt)}
        if "A reviewer claims" in prompt:
            answer = {"reason": "It does.", "reviewer_is_right": True}
        if "StructuredOutput" in request.tools:
            return CallTool("StructuredOutput", answer)
        return f"I found:\n```json\n{json.dumps(answer)}\n```"

    server.script = auditor
    shutil.copytree(TOP / "tests/sample", project.root / "sample")
    done = project.cli("run", TOP / "flows/audit.py", "--arg", "path=sample")
    report = done.json
    assert (done.returncode, report["status"]) == (0, "ok"), done.stderr
    [finding] = report["result"]["confirmed"]
    assert (finding["path"], finding["line"]) == ("sample/stats.py", 4)
    calls = len(report["result"]["reviewed"]) + 2
    assert report["calls"]["live"] == len(server.requests) == calls
    assert report["tokens"] == {"input": 1200 * calls, "output": 50 * calls}


@pytest.mark.parametrize("name", real_agents.AGENTS)
def test_a_schema_is_repaired_and_only_a_write_call_writes(project, server):
    def model(request):
        if "How many?" in "".join(request.texts):
            return "[1, 2]" if ("assistant", "Two.") in request.messages else "Two."
        return real_agents.obedient(request)

    server.script = model
    project.flow("""
        async def main(top: str):
            await agent(f"@edit({top}/by-read)")
            await agent(f"@edit({top}/by-write)", access="write")
            return await agent("How many?", schema=list[int])
    """)
    done = project.cli("run", "flow.py", "--arg", f"top={project.root}")
    assert (done.json["status"], done.json["result"]) == ("ok", [1, 2]), done.stderr
    assert [path.name for path in project.root.glob("by-*")] == ["by-write"]
    journal = Path(done.json["run_dir"], "journal.jsonl").read_text()
    assert 'by-read; give it access=\\"write\\"' in journal
    denied, wrote, _ = reports.report(Path(done.json["run_dir"])).records
    assert [tool.status for tool in denied.tools] == ["denied"]
    assert [(tool.paths, tool.status) for tool in wrote.tools] == [(["by-write"], "completed")]
    assert wrote.model and 0 < wrote.tokens.cache_read < wrote.tokens.input


@pytest.mark.parametrize("name", real_agents.AGENTS)
def test_after_the_host_is_killed_resume_goes_on_in_the_same_session(project, server, tmp_path):
    def on_record():
        files = filter(Path.is_file, (tmp_path / "home").rglob("*"))
        with suppress(FileNotFoundError):
            return any(b"marker42" in file.read_bytes() for file in files)

    def model(request):
        if "cut short" in "".join(request.texts):
            return "finished"
        return Hang() if request.results else real_agents.obedient(request)

    server.script = model
    project.flow("""
        async def main():
            return await agent("@escalate(echo once >> log; echo marker$[6*7])", access="write")
    """)
    host = project.spawn("run", "flow.py")
    wait_until(lambda: any(request.results for request in server.requests), 120)
    wait_until(on_record)
    assert processes_in(project.root)
    host.kill()
    host.communicate()
    wait_until(lambda: not processes_in(project.root))

    done = project.cli("resume")
    assert (done.json["status"], done.json["result"]) == ("ok", "finished"), done.stderr
    assert "cannot go on" not in done.stderr
    # Only the agent's own record of the session could have given the model this.
    assert "marker42" in "".join(server.requests[-1].results)
    assert project.read("log") == "once\n"


@pytest.mark.parametrize("name", real_agents.AGENTS)
def test_writes_by_edit_and_by_shell_are_shown_undone_and_restored(project, server):
    project.write("old.txt", "mine\n")
    project.flow("""
        async def main(top: str):
            await agent(f"@edit({top}/by-edit)", access="write", label="edit")
            await agent("@escalate(echo theirs >> old.txt)", access="write", label="shell")
    """)
    project.commit()
    done = project.cli("run", "flow.py", "--arg", f"top={project.root}")
    assert "2 files changed: pyflow diff, pyflow undo" in done.stderr
    assert [each["changes"] for each in project.cli("show").json["records"]] == [
        [{"path": "by-edit", "status": "added"}],
        [{"path": "old.txt", "status": "modified", "unsure": True}],
    ]
    patch, requests = project.cli("diff").stdout, len(server.requests)
    assert "\n+edited\n" in patch
    assert "\n mine\n+theirs\n" in patch

    assert project.cli("undo").returncode != 0  # A shell's change may be someone else's.
    assert project.cli("undo", "--yes").returncode == 0
    assert project.git("status", "--porcelain") == ""

    assert "restored edit\nrestored shell\n" in project.cli("resume").stderr
    assert (project.read("by-edit"), project.read("old.txt")) == ("edited\n", "mine\ntheirs\n")
    assert len(server.requests) == requests


@pytest.mark.parametrize("name", ["claude"])
def test_a_search_outside_a_repository_stays_out_of_the_runs(project, server):
    shutil.rmtree(project.root / ".git")
    search = CallTool("Grep", {"pattern": "needle", "output_mode": "content"})
    server.script = lambda request: "done" if request.results else search
    project.flow("async def main(): return await agent('Find the needle')")
    assert project.cli("run", "flow.py").json["result"] == "done"
    [found] = server.requests[-1].results
    assert "flow.py" in found and "journal" not in found
