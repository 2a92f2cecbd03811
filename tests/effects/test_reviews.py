"""`tree.review`: what a person is shown, and how long their verdict holds."""

from pathlib import Path

import pytest

from pyflow import Verdict
from pyflow._api.people import answers
from pyflow._sandbox.flow.reviews import changed_lines

LINES = "".join(f"line {n}\n" for n in range(12))
FLOW = """
    async def main(text="new", note="It passes."):
        async with worktree("api") as tree:
            old = await read_text("a.txt")
            await write_text("a.txt", old.replace("line 6", text))
            verdict = await tree.review(note)
            if verdict.choice == "accept":
                await tree.merge("Renew")
            return [verdict.choice, verdict.comment]
"""


@pytest.fixture(autouse=True)
def repository(project):
    project.write("a.txt", LINES)
    project.flow(FLOW)
    project.commit()


def answer(project, name, choice, **more):
    answers.answer(project.run_dir, name, {"value": choice, **more}, via="test")


async def test_a_review_pauses_with_the_diff_and_the_note_and_a_verdict_lets_it_go_on(project):
    [review] = (await project.run()).pending
    assert (review.label, review.question) == ("review api", "review api: It passes.")
    assert "-line 6\n+new\n" in Path(review.path).read_text()
    answer(project, "review api", "accept", comment="Good.")
    report = await project.run()
    assert (report.status, report.result) == ("ok", ["accept", "Good."])
    assert "new\n" in project.read("a.txt")


@pytest.mark.slow
async def test_a_verdict_holds_for_the_same_lines_from_other_writes_and_not_for_others(project):
    await project.run(answers=lambda question: "drop")
    moved = FLOW.replace(
        "    old =", '    await write_text("a.txt", await read_text("a.txt"))\n            old ='
    )
    report = await project.run(moved, args={"note": "Another note."})
    assert (report.status, report.result) == ("ok", ["drop", ""])
    assert (await project.run(args={"text": "newer"})).status == "paused"


@pytest.mark.slow
async def test_an_edit_made_while_the_person_reads_is_put_to_them_too(project):
    source = """
        async def main():
            async with worktree("api") as tree:
                await write_text("a.txt", "shown")
                return (await tree.review(tree.path)).choice
    """
    asked = []

    def edit_and_accept(question):
        asked.append(question)
        (Path(question.partition(": ")[2]) / "b.txt").write_text("not shown")
        return "accept" if len(asked) == 1 else "drop"

    assert (await project.run(source, answers=edit_and_accept)).result == "drop"


async def test_only_revise_is_asked_again_for_the_same_lines(project):
    source = """
        async def main():
            async with worktree() as tree:
                return [await tree.review() for _ in range(3)]
    """
    said = iter([Verdict("revise", "Shorter."), "accept"])
    report = await project.run(source, answers=lambda question: next(said))
    accepted = {"choice": "accept", "comment": ""}
    assert report.result == [{"choice": "revise", "comment": "Shorter."}, accepted, accepted]


async def test_a_yes_is_no_verdict_and_a_verdict_is_no_yes(project):
    report = await project.run(answers=lambda question: True)
    assert "a review takes accept, revise or drop" in report.error.message
    with pytest.raises(TypeError, match="choice"):
        bool(Verdict("drop"))


async def test_a_dry_run_accepts(project):
    assert (await project.run(dry_run=True, run_dir=None)).result == ["accept", ""]


def test_the_changed_lines_are_the_same_wherever_they_move_and_differ_for_any_other_change(project):
    def lines(before, after, name="a.txt", mode=0o644):
        file = project.root / name
        file.write_bytes(before.encode())
        project.commit()
        file.write_bytes(after.encode())
        file.chmod(mode)
        return changed_lines(project.git("diff"))

    new = LINES.replace("line 6", "new")
    shown = lines(LINES, new)
    assert shown == lines(*(f"top\n{x}".replace("line 5", "five") for x in (LINES, new)))
    others = [
        lines(LINES, new.replace("new", "new ")),
        lines(LINES, new + "index 1..2\n"),
        lines(LINES, new, name="b.txt"),
        lines("\0", "\0one", name="c.bin"),
        lines("\0", "\0two", name="c.bin"),
        lines(LINES, new, mode=0o755),
    ]
    assert len({shown, *others}) == 7


@pytest.mark.slow
async def test_reviews_are_listed_in_the_flows_order_and_answered_by_label_or_glob(project):
    source = """
        async def one(name, wait):
            async with worktree(name) as tree:
                await asyncio.sleep(wait)
                verdict = await tree.review()
                return f"{verdict.choice} {verdict.comment}".strip()
        async def main():
            return await parallel([one("[a]", 0.3), one("b", 0), one("c", 0), ask("Name?")])
    """
    pending = (await project.run(source)).pending
    assert [each.label for each in pending] == ["review [a]", "review b", "review c", "Name?"]
    for name, problem in [("*", "only a review takes"), (pending[0].id[:2], "does not name")]:
        with pytest.raises(answers.UsageError, match=problem):
            answer(project, name, "drop", comment="No.")
    command = ["answer", project.run_dir]
    assert project.cli(*command, "review [a]", "revise", "--comment", "Less.").returncode == 0
    assert "Answered 2 questions" in project.cli(*command, "review *", "accept").stderr
    answer(project, "Name?", "x")
    assert (await project.run()).result == ["revise Less.", "accept", "accept", "x"]


async def test_a_flow_that_falls_short_fails_and_keeps_its_result(project):
    report = await project.run('async def main(): raise Incomplete("1 failed", result={"n": 2})')
    assert (report.status, report.error.message, report.result) == ("failed", "1 failed", {"n": 2})
