"""Answering questions, approving checkpoints and judging suggestions, over HTTP."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from pyflow._api.people import suggestions
from tests.support.project import wait_until
from tests.web.support import EVEN

PLAN = "async def main(): return await checkpoint('plan', 'Draft')"


def question_of(report):
    return f"/api/page/runs/{report['run_id']}/questions/{report['pending'][0]['id']}"


def paused(project, source):
    project.flow(source, "flows/shown.py")
    report = project.cli("run", "shown", "--step").json
    assert report["status"] == "paused"
    return report


def ending(owner, report):
    path = f"/api/runs/{report['run_id']}"
    wait_until(lambda: owner.get(path).json()["status"] != "running")
    return owner.get(path).json()


def test_an_answer_is_checked_kept_once_and_left_to_the_program_that_ran_the_flow(run, owner):
    first = run(source=EVEN)
    path = question_of(first.to_dict())
    waiting = {"run_id": first.run_id, "flow": "shown", "id": first.pending[0].id}
    waiting |= {"answered": False, "refused": None}
    assert owner.get("/api/page/decisions").json()["waiting"] == [waiting]
    for wrong in ({"value": "many"}, {}, {"value": 2, "rejected": "no"}, {"value": 2, "by": "x"}):
        assert owner.post(path, json=wrong).status_code == 400

    assert "from a program" in owner.post(path, json={"value": 4}).json()["problem"]
    assert owner.post(path, json={"value": 6}).status_code == 409
    panel = owner.get("/api/page/decisions").json()
    assert panel["waiting"] == [waiting | {"answered": True}]
    assert [(each["text"], each["via"]) for each in panel["entries"]] == [("4", "web")]
    assert run(run_dir=first.run_dir).result == 4


@pytest.mark.slow
def test_an_answer_that_the_flow_refuses_is_said_so_and_asked_again(project, owner):
    report = paused(project, EVEN)
    refused = owner.post(question_of(report), json={"value": 3})
    assert (refused.status_code, "it must be even" in refused.text) == (400, True)
    assert ending(owner, report)["status"] == "paused"
    (warning,) = owner.get(f"/api/page/runs/{report['run_id']}").json()["warnings"]
    assert "it must be even" in warning

    assert owner.post(question_of(report), json={"value": 4}).json() == {"problem": None}
    assert ending(owner, report)["result"] == 4


@pytest.mark.slow
def test_an_approval_holds_only_for_the_text_that_was_read(project, owner):
    report = paused(project, PLAN)
    path = question_of(report)
    stale = owner.get(path).json()["seen"]
    Path(report["pending"][0]["path"]).write_text("Changed\r\n", encoding="utf-16")
    assert owner.post(path, json={"value": True}).status_code == 400
    assert owner.post(path, json={"value": True, "seen": stale}).status_code == 409

    owner.post(path, json={"value": True, "seen": owner.get(path).json()["seen"]})
    assert ending(owner, report)["result"] == "Changed\n"


@pytest.mark.slow
def test_a_rejection_reaches_the_flow_with_its_reason(project, owner):
    report = paused(project, PLAN)
    owner.post(question_of(report), json={"rejected": "Too vague"})
    error = ending(owner, report)["error"]
    assert (error["type"], "Too vague" in error["message"]) == ("Rejected", True)


def test_a_viewers_suggestion_carries_the_name_and_source_of_its_token(owner, viewer):
    said = {"flow": "shown", "text": "Be brief.", "label": "a", "on_behalf_of": "billing"}
    for forged in ({"source": "web"}, {"by": "owner"}, {"status": "accepted"}):
        assert viewer.post("/api/suggestions", json=said | forged).status_code == 400
    made = viewer.post("/api/suggestions", json=said).json()
    assert made | said == made
    assert (made["source"], made["by"], made["status"]) == ("viewer", "support", "open")
    assert owner.get("/api/suggestions").json() == {"suggestions": [made]}

    path = f"/api/page/suggestions/{made['id']}"
    assert "needs a reason" in owner.post(path, json={"status": "declined"}).text
    owner.post(path, json={"status": "declined", "reason": "It is."})
    (judged,) = viewer.get("/api/suggestions").json()["suggestions"]
    assert (judged["status"], judged["verdict"]["reason"]) == ("declined", "It is.")


def test_the_panel_puts_open_suggestions_first_and_says_when_there_are_more(owner):
    texts = ("old", "settled", "new")
    made = [owner.post("/api/suggestions", json={"flow": "shown", "text": x}) for x in texts]
    owner.post(f"/api/page/suggestions/{made[1].json()['id']}", json={"status": "accepted"})
    panel = owner.get("/api/page/decisions?limit=2").json()
    assert {each["text"] for each in panel["entries"]} == {"old", "new"}
    assert (panel["open_suggestions"], panel["has_more"]) == (2, True)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"{", 400),
        (b"[]", 400),
        (b"\xff", 400),
        (b"[" * 100_000, 400),
        (b'{"flow": "shown", "text": " "}', 400),
        (b'{"flow": "shown", "text": NaN}', 400),
        (b'{"flow": "a\\u0000b", "text": "Hi"}', 404),
        (b" " * 300_000, 413),
    ],
    ids=range(8),
)
def test_a_bad_body_gets_an_error_and_stores_nothing(owner, body, status):
    reply = owner.post("/api/suggestions", content=body)
    assert (reply.status_code, list(reply.json())) == (status, ["error"])
    assert owner.get("/api/suggestions").json() == {"suggestions": []}


def test_suggestions_of_one_instant_are_listed_newest_first(project, owner, monkeypatch):
    project.flow(PLAN, "flows/shown.py")
    monkeypatch.setattr(suggestions, "time", SimpleNamespace(time=lambda: 1.0))
    for text in "abc":
        suggestions.suggest(project.root, "shown", text, source="mcp", by="bot")
    entries = owner.get("/api/page/decisions").json()["entries"]
    assert [each["text"] for each in entries] == ["c", "b", "a"]
