"""`pyflow review`, on a real terminal."""

import pytest

pytestmark = pytest.mark.slow

VERDICTS = "[l]ater?"
FLOW = """
    async def one(name):
        async with worktree(name) as tree:
            await write_text(name, f"new {name}\\x1b[2J")
            verdict = await tree.review(f"The note of {name}.")
            return f"{name}: {verdict.choice} {verdict.comment}"

    async def main():
        return await parallel(map(one, "abc"))
"""


@pytest.fixture(autouse=True)
def paused(project):
    project.flow(FLOW)
    project.commit()
    assert "To go through them: pyflow review" in project.cli("run", "flow.py").stderr


def test_each_diff_is_paged_in_order_and_what_is_left_for_later_is_not_asked_again(
    project, terminal
):
    screen = terminal("review", env={"PAGER": "sed 's/^/paged /'"}).expect(VERDICTS)
    assert "paged The note of a." in screen.text
    assert "paged +new a\\x1b[2J" in screen.text
    screen.type("r\n")
    screen.expect("What should change?").type("Shorter.\n")
    screen.expect("? review b").expect(VERDICTS, 2).type("l\n")
    screen.expect("? review c").expect(VERDICTS, 3).type("d\n")
    screen.expect("Resume now?").type("\n")
    assert (screen.finish(), screen.text.count(VERDICTS)) == (4, 3)

    screen = terminal("review", env={"PAGER": "no-such-pager"}).expect(VERDICTS)
    assert "\n+new b" in screen.text
    screen.type("a\n")
    screen.expect("Resume now?").type("y\n")
    assert screen.finish() == 0
    assert "• a: revise Shorter.\n• b: accept\n• c: drop" in screen.text


def test_a_paste_is_taken_whole_and_an_answer_from_elsewhere_stands(project, terminal):
    screen = terminal("review", env={"PAGER": "cat | cat"}).expect(VERDICTS)
    screen.type("r\n")
    screen.expect("What should change?").type("One.\nTwo.\n")
    screen.expect(VERDICTS, 2)
    run_id = project.cli("show").json["run_id"]
    assert project.cli("answer", run_id, "review *", "drop").returncode == 0
    screen.type("a\n")
    screen.expect("answered elsewhere").expect("Resume now?").type("y\n")
    assert screen.finish() == 0
    assert project.cli("show").json["result"][:2] == ["a: revise One.\nTwo.", "b: drop "]


def test_without_a_terminal_it_says_what_to_use(project):
    done = project.cli("review")
    assert (done.returncode, "pyflow answer RUN LABEL VALUE" in done.stderr) == (2, True)
