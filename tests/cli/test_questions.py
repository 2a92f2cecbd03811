"""Questions and checkpoints, asked in place on a real terminal."""

import pytest

from pyflow._store.decisions import DecisionStore
from tests.support.project import wait_until

CHOICES = "[p]ause?"
CHECKPOINT = """
    async def main():
        try:
            return await checkpoint("plan", "Step one.\\x1b[2J")
        except Rejected as error:
            return f"no, since {error.comment}"
"""


def test_questions_come_one_at_a_time_and_a_bad_answer_is_asked_again(project, terminal):
    project.flow("""
        from typing import Literal
        async def main():
            return await parallel([
                ask("Colour?", schema=Literal["red", "blue"]),
                ask("How many?", schema=int, default=3),
            ])
    """)
    screen = terminal("run", "flow.py").expect("one of: red, blue").expect(">")
    assert "? How many?" not in screen.text
    screen.type("green\n")
    screen.expect("not valid").type("blue\n")
    screen.expect("a whole number; Enter for 3").type("\n")
    assert screen.finish() == 0
    assert "• blue\n• 3" in screen.text
    noted = DecisionStore(project.root).read().answers
    assert [(each.text, each.via) for each in noted] == [("blue", "terminal"), ("3", "terminal")]


@pytest.mark.slow
def test_an_answer_from_elsewhere_ends_the_question(project, terminal):
    project.flow('async def main(): return "Hello, " + await ask("Name?")')
    screen = terminal("run", "flow.py").expect("Ctrl-D")
    report = project.cli("show").json
    assert (
        project.cli("answer", report["run_id"], report["pending"][0]["id"], "world").returncode == 0
    )
    assert screen.finish() == 0
    assert "Hello, world" in screen.text


@pytest.mark.parametrize(("keys", "code"), [("\x04", 4), ("\x03", 130)])
@pytest.mark.slow
def test_a_question_can_be_left_for_later(project, terminal, keys, code):
    project.flow('async def main(): return await ask("Name?")')
    screen = terminal("run", "flow.py").expect("Ctrl-D")
    screen.type(keys)
    assert screen.finish() == code
    assert "pyflow answer" in screen.text
    assert "To go on: pyflow resume" in screen.text


@pytest.mark.slow
def test_other_calls_go_on_and_their_lines_wait_for_the_answer(project, terminal):
    project.flow("""
        async def work():
            await agent("@await(go)")
            log("the work is done")
            await write_text("done", "")
        async def main():
            await asyncio.gather(ask("Name?"), work())
    """)
    screen = terminal("run", "flow.py").expect("Ctrl-D")
    project.write("go", "")
    wait_until((project.root / "done").exists)
    screen.type("world\n")
    assert screen.finish() == 0
    assert "> world\nthe work is done" in screen.text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "code", "outcome"),
    [
        ("y\n", 0, "\nStep one.\\x1b[2J\n\nok"),
        ("\nwhat\nn\ntoo vague\n", 0, "no, since too vague"),
        ("a\n", 0, "Step two."),
        ("p\n", 4, "01-plan.md"),
    ],
)
def test_a_checkpoint_takes_yes_no_adjust_or_pause(project, terminal, keys, code, outcome):
    project.flow(CHECKPOINT)
    editor = """sh -c 'echo "Step two." > "$0"'"""
    screen = terminal("run", "flow.py", "--step", env={"VISUAL": editor, "EDITOR": "false"})
    screen.expect(CHOICES).type(keys)
    assert "Step one.\\x1b[2J" in screen.text
    assert screen.finish() == code
    assert outcome in screen.text.rpartition(CHOICES)[2]


@pytest.mark.parametrize(("editor", "said"), [("false", "exited with 1"), ("ed-x", "Cannot start")])
@pytest.mark.slow
def test_an_editor_that_fails_approves_nothing(project, terminal, editor, said):
    project.flow(CHECKPOINT)
    screen = terminal("run", "flow.py", "--step", env={"EDITOR": editor})
    screen.expect(CHOICES).type("a\n")
    screen.expect(said).expect(CHOICES, 2).type("p\n")
    assert screen.finish() == 4


def test_a_yes_that_was_typed_ahead_approves_nothing(project, terminal):
    project.flow(CHECKPOINT)
    screen = terminal("run", "flow.py", "--step")
    screen.type("y\n")
    screen.expect(CHOICES).type("p\n")
    assert screen.finish() == 4
