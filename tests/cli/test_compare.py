"""Two runs or attempts side by side."""

import pytest

from pyflow import AgentError
from pyflow._api.comparing.attempts import find_attempt
from pyflow._api.comparing.differences import differences
from pyflow._api.comparing.pairs import compare
from pyflow._cli import styles
from pyflow._cli.commands.compare import _in_full
from pyflow.testing import FakeVendor, Reply

FLOW = """
    async def main(verb: str, items: list[str]):
        await parallel((agent(f"{verb} {item}.", schema=dict) for item in items), settle=True)
"""


def grade(request):
    verb, item = request.prompt.rstrip(".").split()
    level = "high" if (verb, item) == ("Judge", "cart") else "low"
    if (verb, item) == ("Judge", "odd"):
        raise AgentError("not that one", kind="model_refused")
    return Reply({"item": item, "bugs": [{"line": 3, "level": level}]}, cost_usd=len(verb) / 100)


@pytest.fixture
async def run_id(project):
    """A run whose second attempt has another prompt, and in part other items."""
    first = {"verb": "Review", "items": ["cart", "odd", "users", "gone"]}
    await project.run(FLOW, FakeVendor(grade), args=first)
    second = {"verb": "Judge", "items": ["fresh", "users", "odd", "cart"]}
    return (await project.run(FLOW, FakeVendor(grade), args=second)).run_id


async def test_attempts_are_compared_as_json_and_shown_by_number(project, run_id):
    found = project.cli("compare", f"{run_id}@1", run_id).json
    assert list(found) == ["a", "b", "pairs", "same", "different", "only_a", "only_b"]
    assert [found[name] for name in list(found)[3:]] == [1, 2, 1, 1]
    assert (found["a"]["cost_usd"], found["b"]["cost_usd"], found["b"]["failed"]) == (0.24, 0.15, 1)
    assert [(x["label"], x["a"] and x["a"]["prompt"], x["same"]) for x in found["pairs"]] == [
        ("Judge fresh.", None, False),
        ("Judge users.", "Review users.", True),
        ("Judge odd.", "Review odd.", False),
        ("Judge cart.", "Review cart.", False),
        ("Review gone.", "Review gone.", False),
    ]
    shown = project.cli("show", "@1").json
    assert (shown["status"], shown["records"][0]["prompt"]) == ("ok", "Review cart.")
    refused = project.cli("show", f"{run_id}@3")
    assert refused.returncode == 2 and "no attempt 3. It has 2 attempts" in refused.stderr


async def test_a_person_gets_totals_then_each_edit_once_then_what_differs(project, run_id):
    found = compare(find_attempt(project.root, "@1"), find_attempt(project.root, "@2"))
    lines = [styles.render(line, colour=False) for line in _in_full(found, 100)]
    assert "4 calls, 1 failed  $0.15" in lines[1]
    assert [line.split("  $")[0] for line in lines[2:] if line] == [
        "1 same, 2 different, 1 only in A, 1 only in B",
        "Asked otherwise in 3 calls, such as Judge users.",
        *("  prompt", "    - Review users.", "    + Judge users."),
        "Judge odd.",
        *("  outcome", "    - answered", "    + failed (model_refused): not that one"),
        "Judge cart.",
        *("  answer.bugs[0].level", "    - low", "    + high"),
        *("Only in A", "  Review gone.", "Only in B", "  Judge fresh."),
    ]


async def test_changes_count_by_their_own_lines(project, tmp_path):
    flow = "async def main(): await parallel(agent(f, access='write', label=f) for f in 'abc')"

    async def run(top, **added):
        for name in "abc":
            project.write(name, top)
        replies = {name: Reply("done", writes={name: top + line}) for name, line in added.items()}
        vendor = FakeVendor(replies, reports_reads=True)
        return await project.run(flow, vendor, run_dir=tmp_path / str(len(top)))

    a = await run("1\n", a="same\n", b="one\n", c="")
    found = compare(a, await run("0\n1\n", a="same\n", b="two\n", c="new\n"))
    assert [pair.same for pair in found.pairs] == [True, False, False]
    assert [(each.field, each.lines[-1]) for pair in found.pairs for each in pair.got] == [
        *(("b in A", "+one"), ("b in B", "+two")),
        *(("c in A", "\\ not changed"), ("c in B", "+new")),
    ]


async def test_one_line_in_two_places_of_the_same_file_is_two_changes(project, tmp_path):
    async def run(text):
        project.write("a", "1\n")
        vendor = FakeVendor({"*": Reply("done", writes={"a": text})}, reports_reads=True)
        flow = "async def main(): await agent('go', access='write')"
        return await project.run(flow, vendor, run_dir=tmp_path / text[0])

    assert [pair.same for pair in compare(await run("x\n1\n"), await run("1\nx\n")).pairs] == [
        False
    ]


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ({"x": 1, "y": 2}, {"y": 2, "x": 1}, {}),
        ({"x": 1}, {"x": True}, {"it.x": ["-1", "+true"]}),
        ({"x": None}, {}, {"it.x": ["-null"]}),
        ("1", 1, {"it": ['-"1"', "+1"]}),
        (["a", "b"], ["new", "a", "b"], {"it[0]": ["+new"]}),
        ("a\nb", "a\nb\n", {"it": [" b", "+"]}),
    ],
)
def test_values_differ_field_by_field(a, b, expected):
    assert {each.field: each.lines[1:] for each in differences("it", a, b)} == expected
