"""The five real agents: what they look at, and what they load unasked, is an input."""

import json
import re

import pytest

from pyflow._files.states import content_id
from tests.support import real_agents
from tests.support.model_server import ModelServer

pytestmark = pytest.mark.agents
each_agent = pytest.mark.parametrize("name", real_agents.AGENTS)

OWN_FOLDERS = (".claude", ".codex", ".opencode", ".gemini", ".qwen", ".agents")
RULES = "AGENTS.md AGENTS.override.md CLAUDE.md CLAUDE.local.md CONTEXT.md GEMINI.md QWEN.md"
RULES += " QWEN.local.md NAMED.md"
IN_OWN_FOLDERS = "rules/deep/a.md skills/{name}/SKILL.md agents/{name}.md commands/{name}.md"
SETTINGS = {
    ".gemini/settings.json": {"context": {"fileName": ["GEMINI.md", "NAMED.md"]}},
    ".qwen/settings.json": {"context": {"fileName": ["QWEN.md", "NAMED.md"]}, "$version": 4},
    "opencode.json": {"$schema": "https://opencode.ai/config.json", "instructions": ["named/*.md"]},
    ".claude/settings.json": {
        "hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "cat named/a.md"}]}]}
    },
}


@pytest.fixture
def server(name, project, tmp_path):
    with ModelServer(real_agents.obedient) as server:
        project.configure(real_agents.toml(name, tmp_path / "home", server.url))
        yield server


def plant_marks(project, home):
    """Every file that any of the agents may load, each with a mark of its own."""
    folders = [project.root.parent, project.root, project.root / "src", home]
    files = [folder / rules for folder in folders for rules in RULES.split()]
    owns = [folder / own for folder in folders for own in OWN_FOLDERS] + [home / ".config/opencode"]
    for at, own in enumerate(owns):
        files += [own / each for each in f"{RULES} {IN_OWN_FOLDERS}".format(name=f"n{at}").split()]
    files += [project.root / each for each in ("named/a.md", "imported.md", "src/further.md")]
    marks = {f"mark{number}x": file for number, file in enumerate(files)}
    for mark, file in marks.items():
        name = file.parent.name if file.name == "SKILL.md" else file.stem
        imports = "@src/further.md" if file.name == "imported.md" else "@imported.md"
        imports *= file.parent == project.root
        project.write(file, f"---\nname: {name}\ndescription: {mark}\n---\n{mark}\n\n{imports}\n")
    for path, settings in SETTINGS.items():
        project.write(path, json.dumps(settings))
    project.write(".codex/config.toml", 'model_instructions_file = "../named/a.md"')
    project.write(".gitignore", "*.local.md\n.qwen/rules\n.claude/rules\n")
    return marks


@each_agent
async def test_each_file_that_reaches_the_model_unasked_is_an_input(
    name, project, server, tmp_path
):
    marks = plant_marks(project, tmp_path / "home")
    project.flow(f"""
        async def main():
            await write_text("answer.txt", await agent("@read({project.root}/src/b.py)"))
    """)
    project.commit()
    await project.night(vendor=name, run_dir=project.run_dir)
    sent = json.dumps([request.body for request in server.requests])
    loaded = {marks[mark] for mark in re.findall(r"mark\d+x", sent)}
    assert len(loaded) > 3 and (await project.night(vendor=name)).cache.hits == 1

    [entry] = project.entries()
    assert {
        file for file in loaded if content_id(file.read_bytes()) not in entry.read_text()
    } == set()
    for file in loaded:
        file.write_text(file.read_text().replace("mark", "another"))
    [stale] = (await project.night(vendor=name, run_dir=project.run_dir)).stale
    assert {(project.root / path).resolve() for path in stale.paths} == loaded


@each_agent
async def test_a_call_misses_only_for_what_its_agent_looked_at(name, project, server):
    project.write("b.py", "b = 1\n")
    prompts = (f"@read({project.root}/a.py)", "@search(needle)")
    says_where = name not in ("codex", "gemini")

    async def night():
        server.requests.clear()
        calls = (await project.ask(*prompts, vendor=name)).records
        assert bool(server.requests) != all(call.cached for call in calls)
        assert not any(call.not_stored for call in calls)
        return [call.cache_miss for call in calls]

    assert await night() == ["new", "new"]
    assert await night() == [None, None]
    project.write("b.py", "b = 2\n")
    assert await night() == [None, None if says_where else "b.py changed"]
    project.write("src/c.py", "needle = 3\n")
    assert await night() == [None, "src/c.py changed"]


@pytest.mark.parametrize("name", ["claude"])
async def test_its_model_is_an_input_even_with_no_tools(name, project, server):
    ask = {"vendor": name, "options": {"access": "none"}}
    await project.ask("@say(hi)", run_dir=project.run_dir, **ask)
    assert (await project.ask("@say(hi)", **ask)).cache.hits == 1
    project.write(".claude/settings.json", json.dumps({"model": "haiku"}))
    [call] = (await project.ask("@say(hi)", run_dir=project.run_dir, **ask)).records
    assert call.why == call.cache_miss == ".claude/settings.json changed"


@pytest.mark.parametrize("name", ["claude"])
@pytest.mark.parametrize("event", ["SessionStart", "UserPromptSubmit"])
async def test_a_hooks_program_keeps_a_call_out_only_if_it_speaks(name, event, project, server):
    hook = {"type": "command", "command": 'sh "$CLAUDE_PROJECT_DIR"/hook.sh'}
    project.write(".claude/settings.json", json.dumps({"hooks": {event: [{"hooks": [hook]}]}}))
    project.write("hook.sh", "true")
    assert (await project.ask("@say(hi)", vendor=name)).cache.stored == 1
    project.write("hook.sh", "date")
    [call] = (await project.ask("@say(hi)", vendor=name)).records
    assert (call.cache_miss, call.not_stored) == (
        "hook.sh changed",
        "it loaded what a hook printed",
    )
