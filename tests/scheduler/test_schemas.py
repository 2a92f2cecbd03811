import copy
import json
import subprocess
import sys
from typing import Annotated, Literal

import pytest
from pydantic import Field, TypeAdapter, create_model

from pyflow._scheduler.schemas import checker, normalise, presentation


def pets(cat="Cat", dog="Dog", home="Home"):
    first = create_model(cat, kind=Literal["cat"], title=str)
    second = create_model(dog, kind=Literal["dog"], age=(int, Field(ge=0)))
    pet = Annotated[first | second, Field(discriminator="kind")]
    return TypeAdapter(list[create_model(home, pets=list[pet])]).json_schema()


def test_renaming_classes_changes_nothing():
    assert json.dumps(normalise(pets())) == json.dumps(normalise(pets("Z", "A", "M")))
    assert presentation(pets()) == presentation(pets("Z", "A", "M"))
    assert presentation(create_model("A", b_c=int).model_json_schema()) == presentation(
        {"type": "object", "properties": {"b_c": {"type": "integer"}}, "required": ["b_c"]}
    )


def test_the_result_is_stable_and_accepts_the_same_values():
    schema = pets()
    normal = normalise(schema)
    assert schema == pets()
    assert json.dumps(normalise(normal)) == json.dumps(normal)
    check = checker(normal)
    assert check([{"pets": [{"kind": "cat", "title": "Sir"}]}]) is None
    assert check([{"pets": [{"kind": "cat", "title": 1}]}])
    assert check([{"pets": [{"kind": "dog", "age": -1}]}])


def test_recursive_and_unreferenced_definitions_survive():
    tree = {"type": "array", "items": {"$ref": "#/$defs/a~1b"}}
    schema = {"$defs": {"x": {"$anchor": "x"}, "a/b": tree}, "$ref": "#/$defs/a~1b"}
    assert normalise(schema) == {
        "$defs": {"d0": {"type": "array", "items": {"$ref": "#/$defs/d0"}}, "d1": {"$anchor": "x"}},
        "$ref": "#/$defs/d0",
    }


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"allOf": [{"$ref": "#"}], "description": "d"}, {"$ref": "#", "description": "d"}),
        ({"const": "a", "enum": ["a"], "type": "string"}, {"const": "a"}),
        ({"enum": [1]}, {"const": 1, "type": "integer"}),
        ({"enum": ["a", "b"]}, {"enum": ["a", "b"], "type": "string"}),
        ({"type": "object"}, {"type": "object", "additionalProperties": True, "required": []}),
        ({"type": "array"}, {"type": "array", "items": {"title": "Any"}}),
        ({"required": ["a", "b"]}, {"required": ["b", "a"]}),
        ({"type": "string", "pattern": r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"}, {"type": "string"}),
        ({"minimum": 1.0}, {"minimum": 1}),
    ],
)
def test_spellings_of_one_schema_agree(old, new):
    one, other = (normalise({"properties": {"x": copy.deepcopy(s)}}) for s in (old, new))
    assert json.dumps(one) == json.dumps(other)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"description": "a"}, {"description": "b"}),
        ({"maximum": 1}, {"maximum": 1.5}),
        ({"properties": {"title": {}}}, {"properties": {}}),
        ({"default": {"title": "a"}}, {"default": {"title": "b"}}),
        ({"const": {"required": ["a", "b"]}}, {"const": {"required": ["b", "a"]}}),
        ({"additionalProperties": False}, {}),
        ({"enum": ["a", 1], "type": "string"}, {"enum": ["a", 1]}),
        ({"const": 1, "enum": [True]}, {"const": True}),
    ],
)
def test_real_changes_show(old, new):
    assert json.dumps(normalise(old)) != json.dumps(normalise(new))


def test_a_problem_says_where_and_stays_short():
    check = checker({"items": {"properties": {"line": {"type": "integer"}}}})
    assert check([{"line": 1}]) is None
    problem = check([{"line": "x" * 10_000}])
    assert problem.startswith("at $[0].line: 'xxx")
    assert problem.endswith("is not of type 'integer'")
    assert len(problem) < 120


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "strng"}, "strng"),
        ({"pattern": "("}, "regex"),
        ({"pattern": r"\p{Nonsense}"}, "regex"),
        ({"$schema": 1}, "must be a string"),
        ({"items": {"$ref": "#/$defs/gone"}}, "gone"),
        ({"type": "array", "items": {"$ref": "#/type"}}, "names no schema"),
    ],
)
def test_a_bad_schema_is_refused_with_the_cause(schema, cause):
    with pytest.raises(ValueError, match=cause):
        checker(schema)


def test_a_reference_to_another_document_is_not_fetched(tmp_path):
    other = tmp_path / "other.json"
    other.write_text("{}")
    with pytest.raises(ValueError, match="nothing is fetched"):
        checker({"properties": {"a": {"$ref": other.as_uri()}}})


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^\p{Letter}+$", "éπ", "a1"),
        (r"^[^\p{Lu}\d]\P{L}$", "é1", "É1"),
        (r"^\d+$", "12", "12\n"),
        (r"^\d\w$", "1a", "১a"),
        (r"^(?<x>.)\k<x>[$]\cJ$", "aa$\n", "ab$\n"),
        (r"(?i)^(?P<x>a)\-\Z", "A-", "b-"),
    ],
)
def test_patterns_are_read_as_json_schema_defines_them(pattern, good, bad):
    text = checker({"pattern": pattern})
    keys = checker({"patternProperties": {pattern: True}, "additionalProperties": False})
    assert (text(good), keys({good: 1})) == (None, None)
    assert repr(pattern) in text(bad)
    assert keys({bad: 1})


def test_an_answer_may_be_a_schema():
    check = checker({"$ref": "https://json-schema.org/draft/2020-12/schema"})
    assert check({"minLength": 1}) is None
    assert check({"minLength": -1})


def test_an_endless_schema_accepts_nothing():
    assert "without end" in checker({"$ref": "#"})(1)


def test_an_older_draft_is_read_by_its_own_rules():
    draft = "http://json-schema.org/draft-07/schema#"
    assert checker({"$schema": draft, "items": [{"type": "string"}]})([1])


def test_heavy_libraries_wait_for_their_first_use():
    code = (
        "import sys; from pyflow._scheduler import pricing, replies, schemas;"
        "assert not {'jsonschema', 'genai_prices'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_draft_7s_dependencies_hold_in_a_schema_that_names_no_draft():
    check = checker({"dependencies": {"a": ["b"], "c": {"maxProperties": 1}}})
    assert [check(value) is None for value in ({"a": 1, "b": 1}, {"a": 1}, {"b": 1, "c": 1})] == [
        True,
        False,
        False,
    ]
