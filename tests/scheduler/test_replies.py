import json
import random
from typing import Any, Literal

import pytest
from pydantic import BaseModel, TypeAdapter

from pyflow._scheduler.replies import value_of
from pyflow.vendors._schemas import instructions, repair_prompt


class Bug(BaseModel):
    line: int


class Review(BaseModel):
    bugs: list[Bug] = []


FOUND = [{"line": 4, "problem": 'a "]" in {text} after </think>'}]
JSON = json.dumps(FOUND)
BUGS, SEVERITY, TEXT = list[Bug], Literal["high", "low"], {"type": "string"}
UNTYPED = {"properties": {"n": {"type": "integer"}}, "required": ["n"]}
REPAIR = "a repair turn"


def read(reply, kind=BUGS, **options):
    """The value that is taken from `reply`, in which ⟦ and ⟧ stand for a JSON fence."""
    schema = kind if isinstance(kind, dict) else TypeAdapter(kind).json_schema()
    try:
        return value_of(
            reply.replace("⟦", "\n```json\n").replace("⟧", "\n```\n"), schema, **options
        )
    except ValueError:
        return REPAIR


@pytest.mark.parametrize(
    "wrapping",
    [
        "@",
        "\ufeff \r\n@\r\n",
        "⟦@⟧",
        "```\n@\n```",
        "`@`",
        "```json\n@",
        "```json @```",
        "Here you go:⟦@⟧Anything else?",
        "Here you go:\r\n~~~\r\n@\r\n~~~\r\n",
        "Here is the result: @",
        "Sure! Here is the JSON you asked for: @. Let me know if you need more.",
        "The answer is @.",
        "Here is the result in JSON format:⟦@⟧",
        "Here is the result in JSON format: @",
        "I checked it. Here it is, in the required format:⟦@⟧This follows the template.",
        "In the requested form:\n@",
        "Here is the answer, like the example:⟦@⟧For example, it has every field.",
        "If I read it right, line 4 is fine, so here is my list:⟦@⟧",
        "Here is the answer:⟦@⟧The flag is set. Or, to be exact, it is not unset.",
        "## Result⟦@⟧",
        "**Answer:** @",
        "I read the file. I checked each function.⟦@⟧",
        "I read the file. My final answer:⟦@⟧",
        "@\n\nThat is all.",
        "Sorry about that. Here is the corrected answer:⟦@⟧",
        "I could not find anything else. My answer:⟦@⟧However, tests would help.",
        "Here is the result for sample.py:⟦@⟧It does not actually wait.",
        "<think>Perhaps⟦[1]⟧</think>\n@",
        "I will look at it.</think>\n\n⟦@⟧",
        "⟦@⟧Once more, here it is:⟦@⟧",
    ],
)
def test_a_plain_reply_needs_no_repair(wrapping):
    for kind, value in [
        (BUGS, FOUND),
        (BUGS, []),
        (Review, {"bugs": []}),
        (list[int], [3, 4]),
        (list[str], ["a"]),
        (bool, False),
        (int, 7),
        (float, -1.5),
        (int | None, None),
        (SEVERITY, "low"),
        (TEXT, 'a "b"\n'),
        (UNTYPED, {"n": 1}),
    ]:
        if "I will look" not in wrapping or kind not in (SEVERITY, TEXT):
            assert repr(read(wrapping.replace("@", json.dumps(value)), kind)) == repr(value)


@pytest.mark.parametrize(
    "reply",
    [
        f"I found this: {JSON}. That is all.",
        f"I found {JSON} in the template.",
        f"The output would be {JSON}",
        f"I looked at line 4. The list contains:⟦{JSON}⟧That is the only bug.",
        f"For the example that you gave, it looks like:⟦{JSON}⟧",
        f"{JSON} as the docs say [1], [2] and [3, 4].",
        f'{JSON} because row[0] and row["id"] are unset, which is not true of line 3.',
        f"In [0, 5), see [the docs](x) and {{this}} :-[ so: {JSON}",
        f"```python\nx = {{'a': 1}}\ny = []\n```\n{JSON}",
        f'`opts={{}}`, `{{ id: user.id }}` and `f(["a"])` are fine.⟦{JSON}⟧',
        f'It returns `[]`, or `{{"error": "not found"}}` at worst.⟦{JSON}⟧',
        f"I read it. The bugs are `{JSON}`.",
        f"The answer is `{JSON}`. That is all.",
        f"I found one bug {JSON}\nLet me know if you want a fix.",
        f"- [ ] Fix it\n- [x] Find it\n{JSON}",
    ],
)
def test_brackets_of_prose_and_code_are_no_rivals(reply):
    assert read(reply) == FOUND


@pytest.mark.parametrize(
    ("kind", "reply"),
    [
        (BUGS, 'The format is ⟦[{"line": 0}]⟧ My answer: [{"line": 7}]'),
        (BUGS, 'My answer: [{"line": 7}] The format was ⟦[{"line": 0}]⟧'),
        (BUGS, 'The format is ⟦[{"line": 0}]⟧ Line 7 is wrong.'),
        (BUGS, 'For example: [{"line": 0}]. But I could not open the file.'),
        (BUGS, 'With no bugs I would say ⟦[]⟧ But: [{"line": 7,}]'),
        (BUGS, 'a.py ⟦[{"line": 7}]⟧ b.py ⟦[]⟧'),
        (BUGS, "⟦[]⟧```python\n[{'line': 7}]\n```"),
        (BUGS, '⟦[]⟧ Or rather {"bugs": [{"line": 7}]}'),
        (BUGS, 'Not this: [] but [{"lime": 4}]'),
        (BUGS, f"{JSON}\nWith no bugs I would have said: []"),
        (BUGS, "Line 7 is wrong. For one item it returns: []"),
        (BUGS, "Line 7 is wrong: for one item it returns:⟦[]⟧"),
        (BUGS, "Line 7 is wrong. The list ends up as:\n[]"),
        (BUGS, "Line 7 is wrong. For one item the result is []."),
        (BUGS, "The bug is that it returns []."),
        (BUGS, "[] is what line 7 wrongly makes."),
        (BUGS, 'Perhaps ⟦[]⟧ No, wait.</think> [{"line": 7}]'),
        (BUGS, "⟦[]⟧ No, wait.</think> Line 7 is wrong."),
        (BUGS, "<thinking>⟦[]⟧ But line 7"),
        (BUGS, '{"line": 1}, {"line": 1}]'),
        (BUGS, "None"),
        (BUGS, "Here is the bug: for one item it returns:⟦[]⟧"),
        (Review, 'With no bugs I would say: {"bugs": []}. But line 7 is wrong.'),
        (BUGS, "Line 7 is wrong.⟦[]⟧is what it returns."),
        (BUGS, "Line 7 is wrong, since the result is: []"),
        (Review, 'With no bugs I would say {"bugs": []}. But line 7 is wrong.'),
        (BUGS, 'You asked for ⟦[{"line": 0}]⟧ I could not open the file.'),
        (BUGS, 'The template: [{"line": 0}]. I found a bug on line 7.'),
        (BUGS, 'For instance: [{"line": 0}]. Line 7 is broken.'),
        (BUGS, 'It should be of the form [{"line": 0}].'),
        (BUGS, 'Sample output:⟦[{"line": 0}]⟧Please send the file.'),
        (BUGS, '⟦[{"line": 0}]⟧The above is only an example.'),
        (BUGS, 'The fixture contains [{"line": 3}] and that is fine.'),
        (BUGS, 'You wrote:\n> [{"line": 3}]\n\nThere is no bug there.'),
        (BUGS, 'Previously I said [{"line": 3}].'),
        (BUGS, '[{"line": 7}]\nCorrection: it is line 9.'),
        (BUGS, '⟦[{"line": 7}]⟧Wait, there are no bugs.'),
        (BUGS, '[{"line": 3}], which was wrong.'),
        (BUGS, "⟦[]⟧Actually, line 7 has a bug."),
        (BUGS, "[]\n\nHowever, I was unable to open the file."),
        (BUGS, "I couldn't read the file, so: []"),
        (Review, 'The config is {"bugs": []}. But line 7 is wrong.'),
        (Review, 'If it passed I would answer {"bugs": []}'),
        (Review, 'Instead of {"bugs": []} I say line 7'),
        (Review, 'If it were clean I would return {"bugs": []}. It is not: line 3 is wrong.'),
        (Review, 'I do not have access to the file. If it has no bugs, it would be {"bugs": []}'),
        (Review, 'It always gives `{"bugs": []}`, even on errors. So line 3 is wrong.'),
        (list[str], 'The module sets `__all__ = ["a"]`.'),
        (BUGS, '⟦[]⟧ And there is `[{"line": 7}]` as well.'),
        (list[str], 'The failing tests are `["a"]`. The passing ones are `["b"]`.'),
        (Review, '⟦{"bugs": []}⟧On a second look it is `{"bugs": [{line: 7}]}`'),
        (Review, 'I cannot tell whether there are bugs.⟦{"bugs": []}⟧'),
        (bool, "It is `false` as written.\nWith the fix, the result: `true`"),
        (bool, "True. Actually no, it is not."),
        (bool, "Yes, I looked. The claim does not hold."),
        (int, "7\nOr maybe eight"),
        (int, "1. Read the file"),
        (int, "I failed with the code:\n404"),
        (list[int], "See [1]."),
        (bool, "false. The flag is already ⟦true⟧"),
        (bool, "No. Here is the flag: true"),
        (bool, "⟦true⟧ On second thought, false."),
        (bool, "The answer is not true."),
        (bool, "I doubt that the answer is true."),
        (bool, "No, wait, yes"),
        (int, "7. The default is ⟦3⟧"),
        (int, "There are seven. The config has:⟦3⟧"),
        (int, "The answer is 3 or 4."),
        (int, "Answer: 1,000"),
        (list[int], "⟦[]⟧ But really the lines are [7]."),
        (list[int], "Line 7 is wrong, as the manual says [1]."),
        (Review, '{"error": "I could not open the file"}'),
        (Review | None, 'Sorry: {"error": "I could not open the file"}'),
        (list[Review], '[{"error": "I could not open the file"}]'),
        (dict[str, Review], '{"a.py": {"error": "I could not open the file"}}'),
        (Review, '{"review": {"bugs": [{"line": 7}]}}'),
        (Review, '{"bugs": [{"line": 7}], "bugs": []}'),
        (Review, "{}"),
        (Review, '{"bugs": [], "error": "I could not open the file"}'),
        (
            {"properties": {"title": {}}, "title": "T"},
            '{"properties": {"title": {}}, "title": "T"}',
        ),
        (UNTYPED, "I could not count them."),
        (UNTYPED, "I could not count them [1]."),
        ({"minimum": 3}, "many"),
        ({}, "many"),
        (TEXT, '"cut sh'),
        (TEXT, "A draft.</think> The text."),
        (TEXT, ""),
    ],
)
def test_a_doubtful_reply_is_sent_back(kind, reply):
    assert read(reply, kind) == REPAIR


@pytest.mark.parametrize(
    "reply",
    [
        '[{"line": 1}, {"line": 2}, {"li',
        '{"findings": [], "summary": "cut sh',
        '{"findings": [{"line": 1}],}',
        "{'findings': [], 'ok': True}",
        '{findings: [{"line": 1}]}',
        '[{"line": 1}}, {"line": 2}]',
        '{"line": 1}, {"line": 2}',
        '[1, [2, 3], {"a": 1}',
        '[ // two\n{"line": 1}, {"line": 2} ...',
        'Like this:⟦{"ok": true}⟧So: {"ok": fal',
        'Empty is: []. Mine is [{"line": 1,}]',
        "<think>It may be [1, 2]",
        "[NaN]",
        '{"a": 1e999}',
        "-Infinity",
        '["\\ud800"]',
        '["\ud800"]',
        "[" * 101 + "]" * 101,
        "so " + "[" * 101 + "]" * 101,
        "",
    ],
)
def test_broken_json_gives_no_value(reply):
    assert read(reply, Any) == REPAIR


@pytest.mark.parametrize(
    ("kind", "reply", "value"),
    [
        (bool, "False", False),
        (bool, "Yes.", True),
        (bool, "**No**", False),
        (int, "`42`.", 42),
        (int, "I looked at 3 files.⟦7⟧", 7),
        (int | None, "None", None),
        (BUGS, "No bugs: []", []),
        (BUGS, "I did not find any:⟦[]⟧", []),
        (TEXT, 'The answer is `"a"`.', "a"),
        (list[str], 'A stray ` here. Result: `["`x` is None"]`', ["`x` is None"]),
        (BUGS, "Nothing.\n\n[]\n\nBye.", []),
        (list[int], "The lines are [3, 4].", [3, 4]),
        (Review, 'It returns [] as it should. {"bugs": []}', {"bugs": []}),
        (Review, '{"bugs": [], "note": {"a": 1}}', {"bugs": [], "note": {"a": 1}}),
        (Review, '{"bugs": [], "error": null}', {"bugs": [], "error": None}),
        ({"properties": {"error": {}}}, '{"error": "a"}', {"error": "a"}),
        (Review | dict[str, Any], '{"a": 1}', {"a": 1}),
        (dict[str, int], "{}", {}),
        (UNTYPED, '{"n": "many"}', {"n": "many"}),
        (SEVERITY, " **high**\n", "high"),
        (Literal["yes", "no"], "no", "no"),
        (TEXT, "no", "no"),
        (
            TEXT,
            'It prints "x". Set {a: 1} ⟦[1]⟧ so',
            'It prints "x". Set {a: 1} \n```json\n[1]\n```\n so',
        ),
        (Any, "[" * 100 + "]" * 100, json.loads("[" * 100 + "]" * 100)),
    ],
)
def test_small_answers(kind, reply, value):
    assert repr(read(reply, kind)) == repr(value)


def test_only_an_empty_object_is_believed_the_second_time():
    assert read("{}", Review, repaired=True) == {}
    assert read('{"error": "no"}', Review, repaired=True) == REPAIR


@pytest.mark.parametrize(
    "unit",
    ["[", "{", '{"', '["\\', "[1,", "[ ", " ", "`", "```a\n", "[1] ", "{a", "9", "*", "\n", '\\"'],
)
def test_a_flood_is_read_in_one_pass(unit):
    # A quadratic scan of this much would run into the suite's timeout.
    assert read("x [a " + unit * (400_000 // len(unit)) + "x") == REPAIR


def test_any_text_gives_at_most_a_value_that_a_journal_can_hold():
    rng = random.Random(1)
    bits = [*'[]{}",:\\\n 1-e', "```", "json", "NaN", "1e999", "true", '"a"', "é", "<think>", JSON]
    for _ in range(5000):
        value = read("".join(rng.choices(bits, k=rng.randrange(30))), rng.choice([{}, TEXT]))
        json.dumps(value, allow_nan=False, ensure_ascii=False).encode()


def test_no_cut_of_a_value_gives_a_part_of_it():
    whole = json.dumps([1, {"a": [[], {"b": [2, 3]}], "c": '[4] \\" {}'}, FOUND], indent=1)
    for cut in range(1, len(whole)):
        assert read(f"Result: {whole[:cut]}", {}) == REPAIR, whole[:cut]
        assert read(whole[cut:], list[Any]) == REPAIR, whole[cut:]


def test_prompts_carry_the_schema_and_the_problem():
    schema = {"enum": ["é"]}
    assert instructions(schema).endswith('{"enum": ["é"]}')
    repair = repair_prompt("line is missing", schema)
    assert "line is missing" in repair
    assert repair.endswith(instructions(schema))
