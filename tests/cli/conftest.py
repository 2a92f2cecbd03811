import pytest

from tests.cli.terminal import Terminal
from tests.support import scripted_agent


@pytest.fixture
def project(project):
    """A project whose vendor does what each prompt says."""
    settings = 'vendor = "bot"\n[limits]\nspawn_rate = 1000\n'
    project.write("pyflow.toml", settings + scripted_agent.toml("bot"))
    return project


@pytest.fixture
def terminal(project):
    """Starts a pyflow command on a terminal."""
    opened = []

    def start(*args, **options):
        opened.append(Terminal(project.root, args, **options))
        return opened[-1]

    yield start
    for each in opened:
        each.close()
