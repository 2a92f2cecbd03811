import pytest

from tests.support import real_agents
from tests.support.model_server import ModelServer


@pytest.mark.agents
@pytest.mark.parametrize("name", real_agents.AGENTS)
async def test_a_call_misses_only_for_what_its_agent_looked_at(name, project, tmp_path):
    project.write("b.py", "b = 1\n")
    prompts = (f"@read({project.root}/a.py)", "@search(needle)")
    search_is_opaque = name in ("codex", "gemini")

    async def night():
        server.requests.clear()
        calls = (await project.ask(*prompts, vendor=name)).records
        assert bool(server.requests) != all(call.cached for call in calls)
        assert not any(call.not_stored for call in calls)
        return [call.cache_miss and call.cache_miss.partition(":")[0] for call in calls]

    with ModelServer(real_agents.obedient) as server:
        project.configure(real_agents.toml(name, tmp_path / "home", server.url))
        assert await night() == ["new", "new"]
        assert await night() == [None, None]
        project.write("b.py", "b = 2\n")
        assert await night() == [None, "opaque" if search_is_opaque else None]
        project.write("a.py", "a = 2\n")
        project.write("src/c.py", "needle = 3\n")
        assert await night() == [
            "a.py changed",
            "opaque" if search_is_opaque else "src/c.py changed",
        ]
