import pytest

from tests.fleet.rig import Fleet, Server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("temporal")) as server:
        yield server


@pytest.fixture
def fleet(project, server):
    project.write("notes.txt", "one\ntwo\nthree\n")
    with Fleet(project, server, heartbeat_timeout=6) as fleet:
        yield fleet
    for worker in fleet.workers:
        print(f"{worker.name}:\n{worker.log}")
        assert "Traceback" not in worker.log


@pytest.fixture
def gate(tmp_path):
    """A file for an agent to `@await`."""
    return tmp_path / "gate"
