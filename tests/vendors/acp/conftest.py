import pytest

from tests.support import scripted_agent
from tests.support.hired import Hired


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def script(tmp_path, state):
    """Hires the scripted agent."""
    return lambda **more: Hired("bot", scripted_agent.table(state, **more), tmp_path / "a project")


@pytest.fixture
async def bot(script):
    async with script() as bot:
        yield bot
