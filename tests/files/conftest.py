import pytest

from pyflow._base.config import Config
from pyflow._files.snapshots import SnapshotStore


@pytest.fixture
def store(project):
    with SnapshotStore.of(project.root, Config()) as store:
        yield store


@pytest.fixture
def tree(project, store):
    return store.tree(project.root)
