"""`feature` from the command line, with a person at each checkpoint."""

import json
from pathlib import Path

import pytest

from pyflow._documents import SHIPPED
from tests.cli.terminal import Terminal
from tests.flows import documents
from tests.patterns.writer import filled
from tests.support import scripted_agent

pytestmark = pytest.mark.slow

START = ("run", "feature", "--arg", "request=Export the table.")
CHOICES = "[p]ause?"


def says(kind, filling):
    return f"@say({json.dumps({'document': filled(SHIPPED[kind].split('---')[2], filling)})})"


def builds(format):
    """Whatever it builds, its summary is the same."""
    return f"@shell(echo {format} >> built.txt) {says('change-summary', 'Built.')}"


SCRIPT = {
    "step is the spec": says("spec", "In CSV."),
    "(?s)Use XML.*step is the plan": says("plan", "Write XML."),
    "step is the plan": says("plan", "Write CSV."),
    "Write XML": builds("xml"),
    "Write CSV": builds("csv"),
}


@pytest.fixture(autouse=True)
def bot(project):
    project.write("pyflow.toml", 'vendor = "bot"\n' + scripted_agent.toml(script=SCRIPT))


@pytest.fixture
def terminal(project):
    opened = []

    def start(*args, **options):
        editor = """sh -c 'echo "Use XML." > "$0"'"""
        opened.append(Terminal(project.root, args, env={"EDITOR": editor}, **options))
        return opened[-1]

    yield start
    for each in opened:
        each.close()


def waits_at(done):
    assert done.returncode == 4, done.stderr
    [question] = done.json["pending"]
    return Path(question["path"])


def answer(project, paused, *words):
    """Answer what the run waits for, and resume it."""
    given = project.cli("answer", paused.json["run_id"], paused.json["pending"][0]["id"], *words)
    assert given.returncode == 0, given.stderr
    return project.cli("resume")


def test_at_a_terminal_a_person_adjusts_pauses_approves_and_refuses(project, terminal):
    screen = terminal(*START, "--step").expect("In CSV.").expect(CHOICES)
    screen.type("a\n")
    screen.expect("Write XML.").expect(CHOICES, 2).type("p\n")
    assert screen.finish() == 4
    assert not (project.root / "built.txt").exists()

    screen = terminal("resume").expect("02-plan.md").expect(CHOICES)
    assert "In CSV." not in screen.text
    screen.type("y\n")
    screen.expect("Built.").expect(CHOICES, 2).type("n\n")
    screen.expect("Why not?").type("no tests\n")
    assert screen.finish() == 1
    assert "no tests" in project.cli("show").json["error"]["message"]

    screen = terminal("resume").expect("03-change-summary.md").expect(CHOICES)
    screen.type("y\n")
    assert screen.finish() == 0
    assert "A person edited this document" in screen.text
    assert project.read("built.txt") == "xml\n"


def test_a_terminal_shows_all_of_each_document_and_a_yes_changes_none(project, terminal):
    documents.script(project)
    screen = terminal(*START, "--step", columns=120)
    for number, text in enumerate(documents.WRITTEN.values(), 1):
        screen.expect(CHOICES, number)
        assert text in screen.text
        screen.type("y\n")
    assert screen.finish() == 0
    result = project.cli("show").json["result"]
    assert result.startswith(documents.WRITTEN["change-summary"])
    assert "A person edited" not in result


def test_a_yes_does_not_approve_a_text_that_was_not_shown(project, terminal):
    screen = terminal(*START, "--step").expect(CHOICES)
    [spec] = project.root.glob(".pyflow/runs/*/01-spec.md")
    spec.write_text("Use XML.")
    screen.type("y\n")
    screen.expect("01-spec.md has changed").expect("Use XML.").expect(CHOICES, 2)
    assert "02-plan.md" not in screen.text
    screen.type("y\n")
    screen.expect("Write XML.")


def test_with_no_terminal_each_checkpoint_pauses_for_answer_and_resume(project):
    done = project.cli(*START, "--step")
    assert waits_at(project.cli("resume")) == waits_at(done)
    waits_at(done).write_text("Use XML.\r\n", encoding="utf-16")
    done = answer(project, done, "yes")
    assert "Write XML." in waits_at(done).read_text()
    done = answer(project, done, "--reject", "not yet")
    assert (done.returncode, done.json["error"]["type"]) == (1, "Rejected")
    done = answer(project, project.cli("resume"), "yes")
    assert waits_at(done).name == "03-change-summary.md"
    done = answer(project, done)
    assert (done.json["status"], project.read("built.txt")) == ("ok", "xml\n")
    assert project.cli("replay").json["result"] == done.json["result"]


def test_work_that_is_redone_needs_a_new_approval_even_if_it_reads_the_same(project):
    done = project.cli(*START, "--step")
    spec = waits_at(done)
    for _ in range(2):
        done = answer(project, done, "yes")
    summary = waits_at(done).read_text()
    assert answer(project, done, "yes").returncode == 0

    spec.write_text("Use XML.")
    [shells_change] = project.cli("resume").json["stale"]
    assert (shells_change["paths"], project.read("built.txt")) == (["built.txt"], "csv\n")
    done = project.cli("resume", "--rewind")
    assert waits_at(done).name == "02-plan.md"
    done = answer(project, done, "yes")
    assert (waits_at(done).read_text(), project.read("built.txt")) == (summary, "xml\n")


def test_an_approval_given_before_an_earlier_edit_does_not_pass_the_new_plan(project):
    done = project.cli(*START, "--step")
    spec = waits_at(done)
    done = answer(project, done, "yes")
    spec.write_text("Use XML.")
    assert "Write XML." in waits_at(answer(project, done, "yes")).read_text()
    assert not (project.root / "built.txt").exists()


def test_a_run_goes_from_one_mode_to_the_other_and_back(project):
    spec = waits_at(project.cli(*START, "--step"))
    done = project.cli("resume", "--no-step")
    assert (done.json["status"], done.json["calls"]["live"]) == ("ok", 2)
    assert "# Spike log" in done.json["result"]
    spec.write_text("Use XML.")
    assert waits_at(project.cli("resume", "--step", "--rewind")).name == "02-plan.md"
