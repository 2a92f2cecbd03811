"""Each of the five agents is told, retried and skipped in mid-turn, by the installed command."""

import re
import threading

import pytest

from tests.support import real_agents
from tests.support.model_server import Hang, ModelServer
from tests.support.project import Project, finished, wait_until

pytestmark = pytest.mark.agents

NAMES = ["told", "retried", "skipped", "other"]
FLOW = f"""
async def main():
    calls = [agent(f"Task {{name}}.", access="write", label=name) for name in {NAMES}]
    return [o.value if o.ok else o.error.kind for o in await parallel(calls, settle=True)]
"""


class Model:
    """For each task it makes a file, and is then stuck until it is asked nicely."""

    def __init__(self, root):
        self.root, self.stuck, self.go_on = root, [], threading.Event()

    def __call__(self, request):
        said = "\n".join(text for role, text in request.messages if role == "user")
        found = re.search(r"Task (\w+)\.", said)
        if not (found and request.tools):
            return "no task"
        name, file = found[1], self.root / f"{found[1]}.txt"
        has_worked = any(role == "tool" for role, _ in request.messages)
        if "Please." in said:
            remembers = has_worked or "[edit, completed" in said  # gemini has to be reminded.
            return f"remembers: {remembers}, file: {file.exists()}"
        if not has_worked:
            return real_agents.use_tool(request, "edit", str(file))
        self.stuck.append(name)
        return "done" if name == "other" and self.go_on.wait(200) else Hang()


@pytest.mark.parametrize("name", real_agents.AGENTS)
def test_three_calls_are_steered_and_the_fourth_goes_on(name, tmp_path):
    project = Project(tmp_path / "project")
    model = Model(project.root)
    with ModelServer(model) as server:
        table = real_agents.toml(name, tmp_path / "home", server.url)
        project.write("pyflow.toml", f'vendor = "{name}"\n{table}')
        project.flow(FLOW)
        project.commit()
        running = project.spawn("run", "flow.py", "--run-dir", project.run_dir)
        try:
            wait_until(lambda: len(model.stuck) == len(NAMES) or running.poll() is not None, 120)
            for verb, *rest in [
                ("tell", "told", "Please."),
                ("retry", "retried", "--note", "Please."),
                ("skip", "skipped"),
            ]:
                done = project.cli(verb, project.run_dir, *rest)
                assert done.returncode == 0, done.stderr
        except BaseException:
            project.cli("stop", project.run_dir)
            raise
        finally:
            model.go_on.set()
            ended = finished(running)
    told, retried = "remembers: True, file: True", "remembers: False, file: False"
    assert ended.json["result"] == [told, retried, "skipped", "done"]
    assert sorted(path.stem for path in project.root.glob("*.txt")) == ["other", "told"]
    assert sorted(model.stuck) == sorted(NAMES)
