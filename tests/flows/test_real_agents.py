"""The flows that change code, with real agents and real git. Only the model is a script."""

import re
import shlex
import sys
import threading

import pytest

from tests.support import real_agents
from tests.support.bare_vendor import processes_in
from tests.support.model_server import Hang, ModelServer
from tests.support.project import wait_until

pytestmark = pytest.mark.agents


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


def hire(agent, project, server):
    table = real_agents.toml(agent, project.root.parent / "home", server.url)
    project.write("pyflow.toml", f'vendor = "{agent}"\n{table}')
    project.commit()


def once(request, command):
    """Run `command`, unless the conversation shows that it has been run."""
    if request.results:
        return "Done."
    return real_agents.use_tool(request, "escalate", command) or "I have no shell."


def file_of(request):
    found = re.search(r"if it needs it: (\S+\.txt)", "\n".join(request.texts))
    return found and found[1]


def migrate(test):
    args = {"task": "Add a line.", "pattern": "src/*.txt", "test": test}
    return ["run", "migrate", "--allow", "grep *", *(f"--arg={k}={v}" for k, v in args.items())]


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_migrate_changes_20_files_once_each_through_a_kill(project, server, agent):
    paths = [f"src/{number:02}.txt" for number in range(20)]
    for path in paths:
        project.write(path, "old\n")
    hire(agent, project, server)
    edits, stuck, killed = [], [], threading.Event()

    def model(request):
        if not (path := file_of(request)):
            return "ok"
        if not request.results:
            edits.append(path)
        elif path >= paths[8] and not killed.is_set():
            # The worst moment for a kill: the change is made, and the call has not ended.
            stuck.append(path)
            return Hang()
        return once(request, f"echo new >> {path}")

    def on_record(path):
        """An agent saves its session a little after the fact."""
        logs = (project.root.parent / "home").rglob("*.jsonl")
        texts = [log.read_text(errors="replace") for log in logs]
        return any(f"new >> {path}" in t and re.search("tool_result|call_output", t) for t in texts)

    server.script = model
    host = project.spawn(*migrate("grep -q new {path}"))
    wait_until(lambda: len(stuck) == 4 and all(map(on_record, stuck)), 200)
    host.kill()
    host.communicate()
    wait_until(lambda: not processes_in(project.root))
    assert [project.read(path) for path in paths] == ["old\nnew\n"] * 8 + ["old\n"] * 12

    killed.set()
    done = project.cli("resume")
    assert (done.json["status"], done.json["result"]["merged"]) == ("ok", paths), done.stderr
    assert done.json["calls"] == {"total": 20, "live": 12, "reused": 8, "failed": 0}
    assert [project.read(path) for path in paths] == ["old\nnew\n"] * 20
    assert sorted(edits) == paths
    assert project.git("status", "--porcelain") == project.git("branch", "--list", "pyflow/*") == ""
    assert len(project.git("worktree", "list").splitlines()) == 1


def test_a_merge_conflict_leaves_the_checkout_alone_and_the_work_on_its_branch(project, server):
    project.write("src/a.txt", "old\n")
    hire("claude", project, server)
    theirs = []

    def model(request):
        if not file_of(request):
            return "ok"
        if not theirs:  # Someone commits to the same line while the agent works.
            project.write("src/a.txt", "a person's\n")
            project.commit()
            project.write("notes.txt", "not committed\n")
            theirs.append(project.git("rev-parse", "HEAD"))
        return once(request, "echo new > src/a.txt")

    server.script = model
    done = project.cli(*migrate("grep -q new {path}"))
    assert done.returncode == 1, done.stderr
    [branch] = project.git("branch", "--list", "--format=%(refname:short)", "pyflow/*").split()
    assert f"conflicts in src/a.txt; any work is on {branch}" in done.json["error"]["message"]
    assert {"new", "a person's"} <= {*project.git("show", f"{branch}:src/a.txt").splitlines()}
    assert [project.git("rev-parse", "HEAD")] == theirs
    assert project.read("src/a.txt") == "a person's\n"
    assert project.git("status", "--porcelain") == "?? notes.txt"


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_until_green_turns_a_failing_test_green(project, server, agent):
    project.write("calc.py", "def add(a, b):\n    return a - b\n")
    project.write("test_calc.py", "from calc import add\ndef test():\n    assert add(2, 3) == 5")
    hire(agent, project, server)

    def model(request):
        saw_the_failure = "assert -1 == 5" in "".join(request.texts)
        return once(request, "sed -i 's/a - b/a + b/' calc.py") if saw_the_failure else "What?"

    server.script = model
    test = shlex.join([sys.executable, "-B", "-m", "pytest", "-q"])
    done = project.cli("run", "until_green", "--arg", f"test={test}", "--allow", test)
    assert (done.json["status"], done.json["result"]) == ("ok", ["Done."]), done.stderr
    assert "a + b" in project.read("calc.py")
