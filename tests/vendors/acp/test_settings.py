import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from pyflow.errors import UsageError
from pyflow.vendors._acp.contract import check_contract
from pyflow.vendors._acp.profiles import PROFILES, Profile
from pyflow.vendors._registry import settings_of
from tests.support.scripted_agent import prompts


def test_nothing_heavy_is_imported_before_it_is_needed():
    program = (
        "import sys; from pyflow.vendors._acp import AcpSettings\n"
        "AcpSettings(name='claude', type='acp').problem()\n"
        "assert not {'acp', 'anyio', 'psutil'} & set(sys.modules)\n"
        "import pyflow.vendors._acp.vendor\n"
        "assert not [name for name in sys.modules if name.endswith('.schema')]"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_missing_agent_or_adapter_comes_with_its_install_command(tmp_path):
    def problem(*programs):
        for program in programs:
            (tmp_path / program).touch(0o755)
        return settings_of("codex", {"codex": {"env": {"PATH": str(tmp_path)}}}).problem()

    install = "npm install -g @agentclientprotocol/codex-acp"
    assert problem() == f"codex-acp is not installed: {install}"
    assert problem("codex") == f"codex is installed, but its ACP adapter is not: {install}"
    assert problem("codex-acp") is None


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({}, "give the command"),
        ({"command": "agent --acp"}, "command: .*list"),
        ({"profile": "clod"}, "one of claude"),
        ({"profile": "claude", "modes": {"all": "x"}}, "modes"),
        ({"profile": "claude", "mcp_servers": {"docs": {}}}, "mcp_servers.docs: give either"),
    ],
)
def test_a_bad_table_names_its_fault(table, words):
    with pytest.raises(UsageError, match=words):
        settings_of("mine", {"mine": {"type": "acp", **table}})


def test_the_suite_installs_the_versions_that_the_profiles_name():
    script = (Path(__file__).parents[3] / ".ci/install-agents").read_text()
    assert all(f"{profile.package}@{profile.version}\n" in script for profile in PROFILES.values())


SOUND = Profile(capabilities=["loadSession"], modes={"read": "default"}, package="bot")


@pytest.mark.parametrize(
    ("profile", "table", "verdict", "words"),
    [
        (SOUND, {}, "agrees", "takes the mode 'default'"),
        (replace(SOUND, modes={"read": "careful"}), {}, "drift", "no mode 'careful'"),
        (SOUND, {"quirks": ["no-load"]}, "drift", "does not offer loadSession"),
        (SOUND, {"quirks": ["no-options"]}, "drift", "no choice of model"),
        (SOUND, {"model": "huge"}, "drift", "no model 'huge'"),
        (SOUND, {"quirks": ["signed-out"]}, "unobserved", "To sign in"),
        (SOUND, {"command": ["no-such-agent"]}, "unobserved", "no-such-agent"),
    ],
)
async def test_the_contract_check(script, state, monkeypatch, profile, table, verdict, words):
    monkeypatch.setitem(PROFILES, "bot", profile)
    async with script(**table) as bot:
        result = await check_contract(bot.settings, bot.site)
    assert result.verdict == verdict and words in "\n".join(result.lines)
    assert not prompts(state)
