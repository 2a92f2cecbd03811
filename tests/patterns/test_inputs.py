"""The Markdown that people and agents write: saved in any way, damaged, or very large."""

import random
from contextlib import suppress

import pytest

from pyflow import UsageError
from pyflow._documents import SHIPPED
from pyflow._sources.skills import instructions
from pyflow.patterns._catalogue import parse
from tests.patterns.test_panels import flow
from tests.patterns.writer import writer

PIECES = [
    *("---", "\n---\n", "#", "## ", "```", "~~~", "<", ">", "[", "]", "'", '"', ":", ",", "- "),
    *("\n", "\r", "\t", " ", "\0", "\u2028", "é", "1. ", "|", "optional:", "access:", "{", "}"),
]


def read_in_every_way(project, text):
    """Each reader may refuse `text` with its own kind of error, and no other."""
    with suppress(UsageError):
        parse("mine", text)
    with suppress(ValueError):
        parse("spec", SHIPPED["spec"]).check(text)
    project.write(".agents/skills/mine/SKILL.md", "").write_text(text)
    with suppress(UsageError):
        instructions("mine", project.root)


def test_damaged_text_is_read_or_refused(project):
    chance = random.Random(6)
    for _ in range(300):
        text = chance.choice(list(SHIPPED.values()))
        for _ in range(chance.randint(1, 6)):
            at = chance.randrange(min(len(text), chance.choice([150, 1000])) + 1)
            text = text[:at] + chance.choice(PIECES) + text[at + chance.choice([0, 0, 1, 20]) :]
        read_in_every_way(project, text)


@pytest.mark.slow
@pytest.mark.parametrize("piece", [*PIECES, "1", "## a\n", "\n a", "` ", " #", "- a\n"])
def test_a_megabyte_of_one_thing_is_read_to_its_end(project, piece):
    """In quadratic time this would take hours, and so meet the suite's timeout."""
    flood = piece * (1_000_000 // len(piece.encode()))
    for shape in "{}", "---\n{}", "---\noptional: {}\n---\n## A", "---\n---\n## {}x", "## A\n{}`":
        read_in_every_way(project, shape.format(flood))


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-16-be", "\r")]
)
async def test_saving_a_skill_a_type_or_a_checkpoint_in_another_way_changes_nothing(
    project, encoding, newline
):
    project.write(".agents/skills/dig/SKILL.md", "---\nname: dig\n---\nCreusez, à fond.\n")
    project.write(".agents/documents/memo.md", "---\naccess: none\n---\n## Résumé\n<what>\n")
    source = flow('chain("R", [("dig", "memo"), (None, "plan")])')
    first = await project.run(source, writer())
    for file in (*project.root.glob(".agents/**/*.md"), *project.run_dir.glob("*.md")):
        file.write_text(file.read_text(), encoding, newline=newline)
    again = await project.run(vendor=writer(), keep_stale=True)
    assert (again.result, again.calls.live, again.calls.reused) == (first.result, 0, 2)
