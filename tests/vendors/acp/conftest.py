import pytest

from tests.support import scripted_agent
from tests.support.bare_vendor import BareVendor


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def script(tmp_path, state):
    """Builds a vendor of the scripted agent."""
    return lambda **more: BareVendor(
        "bot", scripted_agent.table(state, **more), tmp_path / "a project"
    )


@pytest.fixture
async def bot(script):
    async with script() as bot:
        yield bot
