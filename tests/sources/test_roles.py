"""Roles from `.claude/agents`."""

import itertools
import random
import shutil

import pytest

from pyflow import UsageError
from pyflow._api.project.authoring import role_names
from pyflow._effects.agent_request import AgentRequest
from pyflow._effects.permissions import Permissions
from pyflow._engine.dispatch import exceeds
from pyflow._engine.effect import KeyInputs
from pyflow._sources import roles
from pyflow.testing import FakeVendor

REVIEWER = """\
---
name: reviewer
description: Use it after an edit. Example: user: "Look at this"
Another line: of text
tools:
  - Read
  - Bash(git diff:*), WebFetch
model: sonnet  # It is cheap.
---
Be sévère.

---
Be brief.
"""
PARSED = {
    "system": "Be sévère.\n\n---\nBe brief.",
    "model": "sonnet",
    "tools": ["Read", "Bash(git diff:*)", "WebFetch"],
    "disallowed": [],
}
PATH = ".claude/agents/reviewer.md"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_any_editor(project, encoding):
    project.write(PATH, "").write_bytes(REVIEWER.replace("\n", "\r\n").encode(encoding))
    assert roles.read("reviewer", project.root) == PARSED
    assert roles.read("../agents/reviewer", project.root) is None


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("---\ntools: Read\nBe brief.", "no line of ---"),
        ("---\ntools: Read\n---\n", "no instructions"),
        ("---\ntools: [Read\n---\nGo.", "cannot be read"),
        ("---\ntools:\n  Read: true\n---\nGo.", "not a list"),
        ("---\nmodel: [a]\n---\nGo.", "not a name"),
    ],
)
def test_a_limit_that_cannot_be_read_is_an_error(project, text, words):
    project.write(PATH, text)
    with pytest.raises(UsageError, match=f"reviewer.md .*{words}"):
        roles.read("reviewer", project.root)


def narrowed(header, *asked):
    file = roles.parse(f"---\n{header}\n---\nGo.")
    return Permissions.asked(*asked).narrowed(file["tools"], file["disallowed"])


@pytest.mark.parametrize(
    ("header", "asked", "left"),
    [
        ("model: inherit", ("write", [], None, None), ("write",)),
        ("tools: '*'", ("read", ["a"], True, None), ("read", ("a",), True)),
        ("tools: []", ("write", [], True, None), ("none",)),
        ("tools: Write, Bash, WebFetch", ("read", [], None, None), ("read", (), None, ())),
        ("tools: Read, Bash", ("write", [], True, ["a"]), ("read", (), None, ())),
        ("tools: Edit, mcp__a__b", ("write", [], None, ["a", "b"]), ("write", (), False, ("a",))),
        (
            "tools: Bash(a b:*)",
            ("read", ["a *", "a b c"], None, []),
            ("read", ("a b c",), None, ()),
        ),
        ("disallowedTools: Write", ("write", [], None, None), ("read",)),
        ("disallowedTools: Bash(rm *)", ("read", ["a"], True, None), ("read", (), True)),
        ("disallowedTools: mcp__a__b", ("read", [], None, ["a", "b"]), ("read", (), None, ("b",))),
    ],
)
def test_tools_narrow_a_call(header, asked, left):
    assert narrowed(header, *asked) == Permissions(*left)


def test_no_file_crashes_the_parser_or_widens_a_call():
    dice = random.Random(16)
    pieces = [
        *"\n\n\n :,-[]{}()'\"#&*!|>%\\\t\x85\x1b",
        "---",
        "tools: ",
        "model: ",
        '"\\U99999999"',
    ]
    pieces += ["disallowedTools: ", "Bash", "Bash(", "Write", "WebFetch", "mcp__a", "*x", "&x "]
    calls = [*itertools.product(["read", "write"], [[], ["a *"]], [None, False], [None, ["b"]])]
    parsed = 0
    for _ in range(1500):
        at = dice.randrange(len(REVIEWER))
        noise = "".join(dice.choices(pieces, k=dice.randrange(8)))
        try:
            file = roles.parse(REVIEWER[:at] + noise + REVIEWER[at + dice.randrange(20) :])
        except ValueError:
            continue
        parsed += 1
        asked = Permissions.asked(*dice.choice(calls))
        left = asked.narrowed(file["tools"], file["disallowed"])
        assert file["system"] and not exceeds(left.access, asked.access)
        assert {*left.allow} <= {*asked.allow} and not left.web
        if left.access == "write" and asked.web is False:
            assert left.web is False
        if left.access != "none" and asked.mcp is not None:
            assert {*left.mcp} <= {*asked.mcp}
    assert 500 < parsed < 1500


@pytest.mark.parametrize(("vendor", "model"), [("claude", "sonnet"), ("codex", None)])
def test_claudes_name_for_a_model_is_not_given_to_another_agent(vendor, model):
    request = AgentRequest(prompt="q", schema=None, role="reviewer", role_file=PARSED)
    assert request.resolve(KeyInputs(detected=vendor)).identity["model"] == model


async def test_the_file_is_part_of_the_flow_and_a_replay_needs_neither_it_nor_the_config(project):
    project.write(PATH, REVIEWER)
    project.write(".claude/agents/own.md", "Passed over.")
    project.write("pyflow.toml", '[roles.own]\nsystem = "From the config."\nweb = false')
    flow = """
        async def main():
            return [await agent("a", role="reviewer", access="write"), await agent("b", role="own")]
    """
    assert role_names(project.root) == ["own", "reviewer"]
    vendor = FakeVendor(lambda request: f"{request.system} {request.model} {request.access}")
    first = await project.run(flow, vendor)
    assert first.result == [f"{PARSED['system']} sonnet read", "From the config. None read"]
    assert (await project.run(vendor=vendor)).calls.live == 0
    project.write(PATH, "Be kind.")
    report = await project.run(vendor=vendor)
    assert report.result[0] == "Be kind. None write"

    shutil.rmtree(project.root / ".claude")
    (project.root / "pyflow.toml").unlink()
    assert project.cli("replay", project.run_dir).json["result"] == report.result
    error = (await project.run(vendor=vendor)).error
    assert "no role 'reviewer'" in error.message and PATH in error.message
