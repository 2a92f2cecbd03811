"""Who is let in, and what a viewer is kept from."""

import json
import re
import signal
from http.client import HTTPConnection
from pathlib import Path

import psutil
import pytest

import pyflow
from pyflow._api.people import answers, suggestions, viewers
from pyflow._web.app import make_app
from pyflow.testing import FakeVendor
from tests.web.support import Served


def routes(project, prefix="/", **names):
    """Every route's method and path, so that a new one cannot be forgotten here."""
    return [
        (
            min(route.methods),
            re.sub(r"\{(\w+)(:path)?}", lambda x: names.get(x[1], "x"), route.path),
        )
        for route in make_app(project.root).routes
        if route.path.startswith(prefix)
    ]


@pytest.mark.parametrize("token", [None, "wrong"])
def test_every_route_needs_a_token(project, client, token):
    stranger, every = client(token), [*routes(project, name="main.js"), ("GET", "/nowhere")]
    assert {stranger.request(*route).status_code for route in every} == {401}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Host": "example.invalid:7357"}, 403),
        ({"Host": "127.0.0.1.example.invalid"}, 403),
        ({"Origin": "http://example.invalid"}, 403),
        ({"Origin": "http://127.0.0.1:7358"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_a_token_is_not_enough_under_another_host_or_origin(owner, headers, status):
    assert owner.get("/api/runs", headers=headers).status_code == status


def test_the_cookie_opens_the_pages_files_and_no_data(authentication, client):
    browser = client()
    opened = browser.get(f"/?token={authentication.owner_token}")
    assert "script-src 'self'" in opened.headers["Content-Security-Policy"]
    assert authentication.owner_token not in opened.headers["Set-Cookie"]
    assert browser.get("/static/main.js").headers["Content-Type"].startswith("text/javascript")
    assert "MIT" in browser.get("/static/lib/LICENSES.txt").text
    assert browser.get("/static/%2e%2e/app.py").status_code == 404
    assert browser.get("/static/app.py").status_code == 404
    assert browser.get("/api/runs").status_code == 401
    (cookie,) = browser.cookies.values()
    assert client(cookie).get("/api/runs").status_code == 401


def test_the_link_that_the_browser_is_started_with_works_once(authentication, client):
    link = f"/?ticket={authentication.ticket}"
    assert client().get(link).headers["Location"] == f"/?token={authentication.owner_token}"
    assert client().get(link).status_code == 401


def test_a_revoked_token_fails_on_its_next_request(project, viewer):
    me = {"name": "support", "role": "viewer", "flows": ["shown"], "project": project.root.name}
    assert viewer.get("/api/me").json() == me
    viewers.revoke(project.root, "support")
    assert viewer.get("/api/me").status_code == 401


def test_an_unreadable_list_of_viewers_shuts_out_all_but_the_owner(project, owner, viewer):
    project.write(".pyflow/runs/.people/viewers.jsonl", '{"format": 99}\n')
    assert (viewer.get("/api/me").status_code, owner.get("/api/me").status_code) == (503, 200)


def test_a_viewer_decides_nothing(project, viewer):
    posts = [route for route in routes(project, "/api/page/") if route[0] == "POST"]
    assert [viewer.request(*route, json={}).status_code for route in posts] == [403] * 9


def test_a_flow_outside_a_viewers_token_does_not_exist(project, run, owner, viewer, monkeypatch):
    secret = run("secret", "async def main(): await agent('hush'); await ask('Go on?')")
    shown = run(parent=secret.run_id)
    with monkeypatch.context() as inside:
        inside.setenv("PYFLOW_PARENT", secret.run_id)
        for flow in ("shown", "secret"):
            suggestions.suggest(project.root, flow, "Be brief.", source="mcp", by="bot")

    def replies(client, run_id):
        every = routes(project, "/api/", run=run_id, call=secret.pending[0].id, part="question")
        paths = [path for method, path in every if method == "GET"]
        paths += [f"/api/runs?parent={run_id}", "/api/runs?flow=secret"]
        paths += ["/api/suggestions?flow=secret"]
        return [(reply.status_code, reply.text) for reply in map(client.get, paths)]

    assert replies(viewer, secret.run_id) == replies(viewer, "no-such-run")
    assert secret.run_id in str(replies(owner, shown.run_id))
    seen = str(replies(viewer, shown.run_id))
    assert shown.run_id in seen
    assert [word for word in (secret.run_id, "secret", str(project.root)) if word in seen] == []
    hidden, absent = (
        viewer.post("/api/suggestions", json={"flow": flow, "text": "Hi"})
        for flow in ("secret", "absent")
    )
    assert (hidden.status_code, hidden.text) == (404, absent.text)


def listed_for(client, **query):
    return [run["id"] for run in client.get("/api/runs", params=query).json()["runs"]]


def test_a_flow_that_only_shares_a_granted_flows_name_does_not_exist(project, run, owner, viewer):
    async def shown():
        return "hush"

    granted = run()
    other = project.flow("async def main(): await ask('hush'); await ask('hush?')", "hr/shown.py")
    namesakes = [pyflow.run_sync(each, project=project.root) for each in (other, shown)]
    asking = namesakes[0]
    answers.answer(Path(asking.run_dir), asking.pending[0].id, {"value": "hush"}, via="web")
    suggestions.suggest(project.root, "hr/shown.py", "hush", source="mcp", by="bot")
    for each in namesakes:
        said = {"flow": "shown", "run": each.run_id, "text": "hush"}
        assert owner.post("/api/suggestions", json=said).status_code == 200
        assert viewer.post("/api/suggestions", json=said).status_code == 404
        assert viewer.get(f"/api/runs/{each.run_id}").status_code == 404

    assert listed_for(viewer) == listed_for(viewer, limit=1) == [granted.run_id]
    assert not viewer.get("/api/runs?limit=1").json()["has_more"]
    for route in ("/api/suggestions", "/api/page/decisions"):
        assert "hush" in owner.get(route).text
        assert "hush" not in viewer.get(route).text
    assert viewer.get("/api/page/decisions").json()["waiting"] == []


def test_a_run_that_went_on_with_another_flow_is_hidden_from_then_on(run, viewer):
    first = run()
    assert listed_for(viewer) == [first.run_id]
    run("secret", run_dir=first.run_dir)
    assert listed_for(viewer) == []
    assert viewer.get(f"/api/runs/{first.run_id}").status_code == 404


def test_a_grant_keeps_to_the_file_that_it_was_issued_for(project, run, client):
    paths = [project.flow("async def main(): pass", f"{team}/plan.py") for team in ("ops", "hr")]
    ours = pyflow.run_sync(paths[0], project=project.root)
    tokens = [viewers.issue(project.root, flow, [flow]) for flow in ("plan", "ops/plan.py")]
    pyflow.run_sync(paths[1], project=project.root)
    with pytest.raises(pyflow.UsageError, match=r"hr/plan\.py, ops/plan\.py"):
        viewers.issue(project.root, "unsure", ["plan"])
    run("plan", "async def main(): pass")
    for viewer in map(client, tokens):
        assert listed_for(viewer) == [ours.run_id]
        made = viewer.post("/api/suggestions", json={"flow": "plan", "text": "Hi"}).json()
        assert made in viewer.get("/api/suggestions").json()["suggestions"]


def test_a_token_that_holds_only_a_name_covers_the_file_that_the_name_finds(project, run, client):
    line = {"format": 1, "name": "old", "flows": ["shown", "gone"], "issued": 0}
    granted, other = run(), project.flow("async def main(): pass", "hr/shown.py")
    pyflow.run_sync(other, project=project.root)
    stored = json.dumps(line | {"digest": viewers.digest_of("token")})
    project.write(".pyflow/runs/.people/viewers.jsonl", f"{stored}\n")
    assert listed_for(client("token")) == [granted.run_id]


def test_a_viewer_is_shown_no_secret(run, owner, viewer, monkeypatch):
    with monkeypatch.context() as inside:
        inside.setenv("SHOP_TOKEN", "hunter2-hunter2")
        leaky = run(vendor=FakeVendor({"*": "It is hunter2-hunter2."})).run_id
    plain = run().run_id
    routes = [f"runs/{leaky}", f"page/runs/{leaky}/output/result"]
    for route in (*routes, f"page/runs/{plain}/compare?other={leaky}"):
        assert "hunter2" in owner.get(f"/api/{route}").text
        seen = viewer.get(f"/api/{route}").text
        assert "hunter2" not in seen and "<secret:SHOP_TOKEN>" in seen
    search = f"/api/page/runs/{leaky}/search?text=hunter2-h"
    assert owner.get(search).json() and viewer.get(search).json() == []


@pytest.mark.slow
@pytest.mark.parametrize("body", ["none", "unfinished"])
def test_a_visitor_who_leaves_in_mid_request_is_no_error(project, viewer_token, body):
    headers = {"Authorization": f"Bearer {viewer_token}"}
    with Served(project) as served:
        visitor = HTTPConnection(served.address.removeprefix("http://"))
        for _ in range(5):
            length = {"Content-Length": 9} if body == "unfinished" else {}
            visitor.request("POST", "/api/suggestions", headers=headers | length)
            visitor.close()
        visitor.request("GET", "/api/me", headers=headers)
        assert visitor.getresponse().status == 200
        visitor.close()


@pytest.mark.slow
def test_it_prints_the_loopback_address_that_it_bound(project):
    with Served(project) as served:
        sockets = psutil.Process(served.process.pid).net_connections()
        ((host, port),) = [each.laddr for each in sockets if each.status == "LISTEN"]
        assert (host, served.address) == ("127.0.0.1", f"http://127.0.0.1:{port}")

        second = project.cli("ui", "--no-browser", "--port", port)
        assert (second.returncode, second.stdout) == (2, "")
        assert f"cannot listen on port {port}" in second.stderr

        served.process.send_signal(signal.SIGINT)
        assert "Traceback" not in served.process.communicate(timeout=60)[1]
