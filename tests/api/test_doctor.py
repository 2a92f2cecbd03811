"""`pyflow doctor`: each problem is found and comes with its fix, and nothing is paid for."""

import os
import pty
from pathlib import Path

import pytest

from pyflow._api.project import doctor
from pyflow._sandbox.channel import Loaded
from tests.support import scripted_agent

pytestmark = pytest.mark.slow

HOOK = "#!/bin/sh\nexit 0\n"


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def configure(project, state):
    def configure(more="", **table):
        bot = scripted_agent.toml("bot", state, **table)
        project.write("pyflow.toml", f'vendor = "bot"\n{bot}{more}')

    configure()
    return configure


async def examine(project, vendor=None):
    findings = await doctor.examine(project.root, vendor)
    return doctor.exit_code(findings), {
        (each.subject, each.state): each.detail for each in findings
    }


def executable(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def test_a_sound_project_passes_and_no_agent_is_started(project, configure, state):
    done = project.cli("doctor")
    found = {each["subject"]: (each["state"], each["detail"]) for each in done.json["findings"]}
    assert done.returncode == 0
    assert f"read {project.root / 'pyflow.toml'}" in found["config"][1]
    assert found["sandbox"][0] == "ok" and "rlimits" in found["sandbox"][1]
    assert found["vendor bot"][0] == "ok" and "in use" in found["vendor bot"][1]
    assert found["vendor codex"][0] == "absent" and "npm install" in found["vendor codex"][1]
    assert not state.exists() and not (project.root / ".pyflow").exists()


def test_on_a_terminal_it_prints_lines_that_cannot_steer_it(project, configure):
    configure('[roles."\\u001b[2J"]\nvendor = "nobody"\n')
    ours, theirs = pty.openpty()
    done = project.cli("doctor", stdout=theirs, env={**os.environ, "NO_COLOR": "1"})
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours), os.close(theirs)
    assert done.returncode == 1
    assert shown.startswith("ok          config") and "\x1b" not in shown


async def test_a_broken_config_leaves_the_vendors_unobserved(project):
    project.write("pyflow.toml", "vendr = 'claude'\n")
    code, found = await examine(project)
    assert code == 1 and "did you mean 'vendor'" in found["config", "problem"]
    assert {("vendors", "unobserved"), ("sandbox", "ok")} <= found.keys()


async def test_each_vendor_and_role_that_a_run_would_trip_over_is_a_problem(project, configure):
    configure(
        '[vendors.gone]\ntype = "acp"\ncommand = ["bin/agent"]\n'
        '[vendors.odd]\ntype = "acp"\ncomand = ["x"]\n'
        '[vendors.folder]\ntype = "acp"\ncommand = ["./"]\n'
        '[vendors.gemini]\ncommand = ["sh"]\nmcp_servers.docs.command = ["docs-server"]\n'
        '[vendors.opencode]\ncommand = ["sh"]\nusage_command = ["bin/quota"]\n'
        '[roles.skeptic]\nvendor = "codx"\n[roles.judge]\nvendor = "qwen"\n'
    )
    code, found = await examine(project, "codex")
    assert code == 1
    assert "in use (named by --vendor)" in found["vendor codex", "problem"]
    assert str(project.root / "bin/agent") in found["vendor gone", "problem"]
    assert "check command" in found["vendor folder", "problem"]
    assert "check mcp_servers.docs" in found["vendor gemini", "problem"]
    assert "check usage_command" in found["vendor opencode", "problem"]
    assert "did you mean 'command'" in found["vendor odd", "problem"]
    assert "did you mean 'codex'" in found["role skeptic", "problem"]
    assert "qwen, cannot be used" in found["role judge", "problem"]
    assert ("vendor claude", "absent") in found


async def test_it_names_the_vendor_that_would_be_detected(project, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "not-a-key")
    code, found = await examine(project)
    assert code == 0 and "in use (detected)" in found["vendor openai", "ok"]
    assert "not-a-key" not in str(found)


async def test_the_hook_that_applies_is_checked_and_a_shadowed_one_is_named(project, configure):
    users = executable(Path.home() / ".pyflow/hooks/pre-agent", HOOK)
    ours = project.write(".pyflow/hooks/pre-agent", HOOK)
    code, found = await examine(project)
    assert code == 1 and f"chmod +x '{ours}'" in found["hook", "problem"]
    assert f"{users} is shadowed" in found["hook", "warning"]
    ours.unlink()
    code, found = await examine(project)
    assert code == 0 and str(users) in found["hook", "ok"]


@pytest.mark.parametrize(
    ("version", "verdict", "code"),
    [("git version 2.37.9", "warning", 0), ("git version 3.0", "ok", 0), ("?", "unobserved", 2)],
)
async def test_git_has_to_be_new_enough(project, configure, monkeypatch, version, verdict, code):
    git = executable(project.root / "bin/git", f"#!/bin/sh\necho '{version}'\n")
    monkeypatch.setenv("PATH", str(git.parent))
    exit_code, found = await examine(project)
    assert exit_code == code and version in found["git", verdict]


async def test_a_sandbox_with_no_kernel_wall_is_a_problem(project, configure, monkeypatch):
    async def load(*args, **options):
        return Loaded(args={}, confinement=["landlock", "rlimits"])

    monkeypatch.setattr(doctor.Flow, "load", load)
    code, found = await examine(project)
    assert code == 1 and "--unconfined" in found["sandbox", "problem"]


@pytest.mark.parametrize(
    ("table", "vendor", "verdict", "code"),
    [
        ({}, None, "agrees", 0),
        ({"modes": {"read": "careful"}}, None, "drift", 1),
        ({"quirks": ["signed-out"]}, None, "unobserved", 2),
        ({}, "codex", "unobserved", 2),
        ({}, "openai", "unobserved", 2),
    ],
)
async def test_the_contract(project, configure, state, table, vendor, verdict, code):
    configure(**table)
    findings = await doctor.check_contracts(project.root, vendor)
    assert [each.state for each in findings] == [verdict]
    assert doctor.exit_code(findings) == code and not scripted_agent.prompts(state)


def test_with_no_agent_the_contract_cannot_be_observed(project):
    assert project.cli("doctor", "--contract").returncode == 2


async def test_another_users_repository_comes_with_gits_fix(project, configure, monkeypatch):
    project.commit()
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")
    assert "--add safe.directory" in (await examine(project))[1]["git", "warning"]


async def test_it_gives_the_size_of_the_snapshots_and_says_when_they_are_in_the_way(
    project, configure
):
    project.write(".pyflow/runs/.snapshots/objects/some", "x" * (2 << 20))
    assert "2.0 MB of at most 4,096.0 MB" in (await examine(project))[1]["snapshots", "ok"]
    project.write("pyflow.toml", f"snapshot_store_mb = 1\n{project.read('pyflow.toml')}")
    assert "pyflow gc" in (await examine(project))[1]["snapshots", "problem"]
