import json
import random

import pytest

from pyflow._scheduler.replies import candidates
from pyflow.vendors._schemas import instructions, repair_prompt

FOUND = [{"line": 4, "problem": 'a "]" in {text}'}]
JSON = json.dumps(FOUND)


def values(text):
    """The candidates before the last, which is the text itself."""
    *found, last = candidates(text)
    assert isinstance(last, str)
    return found


@pytest.mark.parametrize(
    "reply",
    [
        JSON,
        f"\ufeff \r\n{JSON}\r\n",
        f"Here you go:\n```json\n{JSON}\n```\nAnything else?",
        f"Here you go:\r\n~~~\r\n{JSON}\r\n~~~\r\n",
        f"```json\n{JSON}",
        f"```json {JSON}```",
        f"I found this: {JSON}. That is all.",
        f"{JSON} as the docs say [1], [2] and [3, 4].",
        f"{JSON}\nWith no bugs I would have said: []",
        f'{JSON} because row[0] and row["id"] are unset',
        f"In [0, 5), see [the docs](x) and {{this}} :-[ so: {JSON}",
        f"```python\n[]\nx = {{'a': 1}}\n```\n{JSON}",
        f"<think>Perhaps\n```json\n[]\n```\n</think>\n{JSON}",
    ],
)
def test_the_answer_comes_first(reply):
    assert values(reply)[0] == FOUND


def test_fences_beat_prose_and_later_beats_earlier():
    reply = '{"n": 1}\n```json\n{"n": 2}\n```\n```\n{"n": 3}\n```\nor {"n": 4}'
    assert [value["n"] for value in values(reply)] == [3, 2, 4, 1]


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
        'Like this:\n```json\n{"ok": true}\n```\nSo: {"ok": fal',
        'Empty is: []. Mine is [{"line": 1,}]',
        "The bug is that it returns [].",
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
def test_nothing_doubtful_is_offered(reply):
    assert values(reply) == []


def test_an_empty_list_in_prose_is_no_fallback_for_an_answer_that_does_not_fit():
    assert values('Not this: [] but [{"lime": 4}]') == [[{"lime": 4}]]


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        ("true", True),
        ("False", False),
        ("Yes.", True),
        ("**No**", False),
        ("`42`.", 42),
        ("-1.5", -1.5),
        ("None", None),
        ("No bugs: []", []),
        ("Nothing.\n\n[]\n\nBye.", []),
        ("The lines are [3, 4].", [3, 4]),
        ("```json\ntrue\n```", True),
        ("[" * 100 + "]" * 100, json.loads("[" * 100 + "]" * 100)),
    ],
)
def test_small_answers(reply, value):
    assert repr(values(reply)) == repr([value])


def test_the_text_itself_comes_last():
    assert list(candidates(" high\n")) == ["high"]
    assert list(candidates("no")) == [False, "no"]
    assert list(candidates("No, wait, yes")) == ["No, wait, yes"]


@pytest.mark.parametrize(
    "unit", ["[", "{", '{"', '["\\', "[1,", "[ ", " ", "`", "```\n", "[1] ", "{a", "9", "*", "\n"]
)
def test_a_flood_is_read_in_one_pass(unit):
    # A quadratic scan of this much would run into the suite's timeout.
    assert len(list(candidates("x [" + unit * (400_000 // len(unit)) + "x"))) <= 10


def test_any_text_gives_a_few_values_that_a_journal_can_hold():
    rng = random.Random(1)
    bits = [*'[]{}",:\\\n 1-e', "```", "json", "NaN", "1e999", "true", '"a"', "é", "<think>", JSON]
    for _ in range(5000):
        found = list(candidates("".join(rng.choices(bits, k=rng.randrange(30)))))
        assert 1 <= len(found) <= 10
        json.dumps(found, allow_nan=False, ensure_ascii=False).encode()


def test_no_cut_of_a_value_gives_a_part_of_it():
    whole = json.dumps([1, {"a": [[], {"b": [2, 3]}], "c": '[4] \\" {}'}, FOUND], indent=1)
    for end in range(1, len(whole)):
        assert values(f"Result: {whole[:end]}") == [], whole[:end]


def test_prompts_carry_the_schema_and_the_problem():
    schema = {"enum": ["é"]}
    assert instructions(schema).endswith('{"enum": ["é"]}')
    repair = repair_prompt("line is missing", schema)
    assert "line is missing" in repair
    assert repair.endswith(instructions(schema))
