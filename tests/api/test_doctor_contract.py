"""`pyflow doctor --contract`, with the real agents."""

import pytest

from tests.support import real_agents
from tests.support.model_server import ModelServer


@pytest.mark.agents
def test_the_real_agents_agree_until_one_drifts(project, tmp_path):
    with ModelServer(real_agents.obedient) as server:

        def check(*options, **more):
            tables = [
                real_agents.toml(name, tmp_path / name, server.url, **more)
                for name in real_agents.AGENTS
            ]
            project.write("pyflow.toml", "".join(tables))
            done = project.cli("doctor", "--contract", *options)
            return done.returncode, {
                each["subject"]: each["state"] for each in done.json["findings"]
            }

        project.commit()
        assert check() == (0, {f"vendor {name}": "agrees" for name in real_agents.AGENTS})
        drifted = check("--vendor", "codex", modes={"read": "careful"})
        assert drifted == (1, {"vendor codex": "drift"})
        assert not server.requests
