"""`pyflow suggest`, `suggestions` and `viewers`, and the files behind them."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from click.testing import CliRunner

from pyflow._api.people import suggestions, viewers
from pyflow._cli.app import app
from pyflow._store.decisions import DecisionStore
from pyflow.errors import UsageError
from tests.support import scripted_agent

PEOPLE = ".pyflow/runs/.people"


@pytest.fixture
def cli(project, monkeypatch):
    """Runs a command in this process, and checks its exit code."""
    project.flow("async def main(): return await ask('Go on?')", "flows/triage.py")
    monkeypatch.chdir(project.root)

    def cli(*args, code=0):
        done = CliRunner().invoke(app, args, catch_exceptions=False)
        assert done.exit_code == code, done.output
        return done

    return cli


def data(done):
    return json.loads(done.stdout)


def listed(cli, *flags):
    return data(cli("suggestions", *flags))["suggestions"]


def test_a_suggestion_names_the_bot_and_its_person_apart(cli):
    flags = ["--reason", "Cost", "--label", "sort", "--by", "bot", "--on-behalf-of", "billing"]
    made = data(cli("suggest", "flows/triage.py", "Résumé first", *flags))
    assert made | {"id": "", "at": 0} == {
        "kind": "suggestion",
        "id": "",
        "at": 0,
        "flow": "triage",
        "text": "Résumé first",
        "reason": "Cost",
        "label": "sort",
        "source": "command line",
        "by": "bot",
        "on_behalf_of": "billing",
        "inside_run": None,
        "verdict": None,
        "status": "open",
    }
    other = data(cli("suggest", "audit", "More skeptics"))
    assert (listed(cli), listed(cli, "--flow", "triage")) == ([other, made], [made])


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["suggest", "triag", "Hi"], "did you mean 'triage'"),
        (["suggest", "triage", " "], "the suggestion is empty"),
        (["suggest", "triage", "x" * 10_001], "the limit is 10,000"),
        (["suggest", "triage", "Hi", "--source", "web"], "No such option"),
        (["suggestions", "accept", "abc"], "does not name one suggestion"),
        (["viewers", "issue", "support"], "--flow"),
        (["viewers", "issue", "support", "--flow", "absent"], "no flow 'absent'"),
        (["viewers", "issue", "two\nlines", "--flow", "triage"], "one line"),
        (["viewers", "revoke", "support"], "no viewer 'support'"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(cli, args, words):
    assert words in cli(*args, code=2).stderr
    assert (listed(cli), data(cli("viewers"))) == ([], {"viewers": []})


def test_accepting_appends_one_line_and_changes_nothing_else(project, cli):
    def files():
        return {path: path.read_bytes() for path in project.root.rglob("*") if path.is_file()}

    id = data(cli("suggest", "triage", "Delete it all"))["id"]
    before = files()
    assert data(cli("suggestions", "accept", id[:5]))["status"] == "accepted"
    after, store = files(), project.root / PEOPLE / "decisions.jsonl"
    assert after.pop(store).removeprefix(before.pop(store)).count(b"\n") == 1
    assert after == before
    assert listed(cli, "--open") == []


def test_declining_needs_a_reason_and_a_verdict_stands(cli):
    id = data(cli("suggest", "triage", "Hi"))["id"]
    assert "needs a reason" in cli("suggestions", "decline", id, "--reason", " ", code=2).stderr
    cli("suggestions", "decline", id, "--reason", "Not now")
    assert "already declined" in cli("suggestions", "accept", id, code=2).stderr
    assert listed(cli)[0]["verdict"]["reason"] == "Not now"


def test_of_verdicts_given_at_once_exactly_one_holds(project, cli, monkeypatch):
    id, read = data(cli("suggest", "triage", "Hi"))["id"], DecisionStore.read

    def read_and_dawdle(*args):
        found = read(*args)
        time.sleep(0.02)
        return found

    monkeypatch.setattr(DecisionStore, "read", read_and_dawdle)

    def decline(reason):
        return suggestions.decide(project.root, id, "declined", reason=reason, via="web")

    with ThreadPoolExecutor(8) as pool:
        tries = [pool.submit(decline, f"reason {n}") for n in range(8)]
    (held,) = [each.result() for each in tries if not isinstance(each.exception(), UsageError)]
    assert listed(cli) == [held.to_dict()]


def test_on_a_terminal_a_suggestion_cannot_pass_for_a_verdict(cli, monkeypatch):
    cli("suggest", "triage", "\x1b[2JHi\n  accepted by owner", "--by", "bot\n  accepted by owner")
    monkeypatch.setattr("pyflow._cli.output.wants_json", lambda as_json: False)
    title, _, *words = cli("suggestions").stdout.splitlines()
    assert title.endswith(" open: triage")
    assert words == [r"  > \x1b[2JHi", "  >   accepted by owner"]


@pytest.mark.parametrize(
    ("variable", "inside"), [("PYFLOW_PARENT", "a-run"), ("PYFLOW_TREES", "unknown")]
)
def test_a_process_inside_a_run_may_suggest_and_nothing_more(cli, monkeypatch, variable, inside):
    cli("viewers", "issue", "support", "--flow", "triage")
    monkeypatch.setenv(variable, "a-run")
    made = data(cli("suggest", "triage", "Hi"))
    assert made["inside_run"] == inside
    for args in (
        ["suggestions", "accept", made["id"]],
        ["viewers", "issue", "me", "--flow", "triage"],
        ["viewers", "revoke", "support"],
        ["ui", "--no-browser", "--port", "0"],
    ):
        assert "only a person may" in cli(*args, code=2).stderr


@pytest.mark.slow
def test_an_agent_cannot_answer_a_question_even_with_its_parent_left_blank(project, cli):
    project.write("pyflow.toml", 'vendor = "bot"\n' + scripted_agent.toml("bot"))
    asking = project.cli("run", "triage").json
    answer = f"pyflow answer {asking['run_id']} {asking['pending'][0]['id']} yes 2>>said"
    prompt = f"@shell({answer}; PYFLOW_PARENT= {answer}; pyflow suggest triage Hi)"
    project.flow(f"async def main(): await agent({prompt!r}, access='write')")
    hiring = project.cli("run", "flow.py").json
    assert project.read("said").count("only a person may") == 2
    assert project.cli("resume", asking["run_id"]).json["status"] == "paused"
    assert listed(cli)[0]["inside_run"].startswith(hiring["run_id"])


def test_a_token_is_shown_once_and_can_be_revoked(project, cli):
    issue = ["viewers", "issue", "support", "--flow", "triage", "--flow", "audit"]
    token = cli(*issue).stdout.strip()
    assert token not in project.read(f"{PEOPLE}/viewers.jsonl")
    assert data(cli("viewers"))["viewers"][0]["flows"] == ["audit", "triage"]
    assert "has a token already" in cli(*issue, code=2).stderr
    cli("viewers", "revoke", "support")
    assert data(cli("viewers")) == {"viewers": []}
    assert cli(*issue).stdout.strip() != token


def test_a_torn_line_is_reported_and_shuts_out_the_viewers_before_it(project, cli):
    for name in ("support", "billing"):
        cli("suggest", "triage", name)
        cli("viewers", "issue", name, "--flow", "triage")
        for file in (project.root / PEOPLE).iterdir():
            file.write_bytes(file.read_bytes() + b'{"format": 1, "na')
    assert [each["text"] for each in listed(cli)] == ["billing", "support"]
    assert "1 damaged line" in cli("suggestions").stderr
    assert [each["name"] for each in data(cli("viewers"))["viewers"]] == ["billing"]
    assert "shuts out support" in cli("viewers").stderr
    cli("viewers", "revoke", "support")
    assert "support" not in cli("viewers").stderr


def test_files_of_format_1_open(project):
    shutil.copytree(Path(__file__).parents[1] / "web" / "formats" / "1", project.root / PEOPLE)
    found = suggestions.decisions_of(project.root)
    assert [(x.source, x.by, x.on_behalf_of, x.status) for x in found.suggestions.values()] == [
        ("mcp", "triage-bot", "billing", "declined"),
        ("viewer", "support", None, "open"),
    ]
    assert ([each.outcome for each in found.answers], found.damaged) == (["edited"], 0)
    (viewer,) = viewers.list_viewers(project.root).admitted.values()
    assert (viewer.name, viewer.flows) == ("support", ("audit",))
    assert viewer.digest == viewers.digest_of("token")


def test_a_later_format_is_refused_with_the_cure(project, cli):
    project.write(f"{PEOPLE}/decisions.jsonl", '{"format": 2}\n')
    assert "Upgrade pyflow" in cli("suggestions", code=2).stderr
