import pytest
from starlette.testclient import TestClient

import pyflow
from pyflow._api.people import viewers
from pyflow._web.app import make_app
from pyflow._web.authentication import Authentication
from pyflow.testing import FakeVendor
from tests.web.support import use_scripted_agent


@pytest.fixture
def project(project):
    """A project with the flows `shown` and `secret`. Its vendor does what each prompt says."""
    use_scripted_agent(project)
    for name in ("shown", "secret"):
        project.flow(f"async def main(): return await agent('{name}')", f"flows/{name}.py")
    return project


@pytest.fixture
def run(project):
    """Runs a flow of the project on a fake vendor, and gives the report."""

    def run(name="shown", source=None, **options):
        if source is not None:
            project.flow(source, f"flows/{name}.py")
        options.setdefault("vendor", FakeVendor(lambda request: f"re: {request.prompt}"))
        return pyflow.run_sync(project.root / f"flows/{name}.py", project=project.root, **options)

    return run


@pytest.fixture
def authentication(project):
    return Authentication(make_app(project.root), project.root)


@pytest.fixture
def client(authentication):
    """Makes a client of the app, in this process, that shows a token or none."""

    def client(token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        return TestClient(
            authentication, "http://127.0.0.1:7357", headers=headers, follow_redirects=False
        )

    return client


@pytest.fixture
def owner(authentication, client):
    return client(authentication.owner_token)


@pytest.fixture
def viewer_token(project):
    return viewers.issue(project.root, "support", ["shown"])


@pytest.fixture
def viewer(client, viewer_token):
    return client(viewer_token)
