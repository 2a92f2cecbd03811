"""`skill=`: where an Agent Skill is found, and what of it reaches the agent."""

from pathlib import Path

import pytest

from pyflow import UsageError
from pyflow._sources.skills import instructions
from pyflow.testing import FakeVendor

SKILL = "---\nname: dig\ndescription: Digs.\n---\n\nDig deep.\n\n---\nThen stop.\n"


def test_the_projects_skill_comes_before_the_users(project):
    folders = [
        root / each / "skills"
        for root in (project.root, Path.home())
        for each in (".agents", ".claude")
    ]
    files = [project.write(folder / "dig/SKILL.md", str(folder)) for folder in folders]
    for folder, file in zip(folders, files, strict=True):
        assert instructions("dig", project.root) == str(folder)
        file.unlink()


def test_the_body_is_given_with_the_place_of_any_other_files(project):
    project.write(".claude/skills/dig/SKILL.md", SKILL)
    project.write(".claude/skills/dig/.DS_Store", "")
    assert instructions("dig", project.root) == "Dig deep.\n\n---\nThen stop."
    project.write(".claude/skills/dig/spade.sh", "")
    assert instructions("dig", project.root).endswith("files are in .claude/skills/dig/.")


@pytest.mark.parametrize(
    ("name", "words"),
    [("digs", "did you mean 'dig'"), ("../dig", "not the name"), ("bare", "holds no instructions")],
)
def test_a_skill_that_cannot_be_used_says_why(project, name, words):
    project.write(".agents/skills/dig/SKILL.md", SKILL)
    project.write(".agents/skills/bare/SKILL.md", "---\nname: bare\n---\n")
    with pytest.raises(UsageError, match=words):
        instructions(name, project.root)


async def test_a_call_runs_again_when_its_skills_instructions_change(project):
    project.flow('async def main(): return [await agent("A", skill="dig"), await agent("B")]')
    vendor, live = FakeVendor(lambda request: "ok"), []
    for text in SKILL, SKILL.replace("Digs.", "Delves."), SKILL.replace("deep", "wide"):
        project.write(".agents/skills/dig/SKILL.md", text)
        live.append((await project.run(vendor=vendor)).calls.live)
    assert live == [2, 0, 1]
    assert "Dig wide." in str(vendor.requests[-1])
