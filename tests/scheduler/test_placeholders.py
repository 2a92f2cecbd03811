import datetime
import decimal
import enum
import ipaddress
import json
import pathlib
import random
import re
import uuid
from typing import Annotated, Any, Literal

import jsonschema
import pydantic
import pytest
from pydantic import BaseModel, Field, TypeAdapter

from pyflow._scheduler.placeholders import example
from pyflow._scheduler.regexes import matching

PATTERNS = [
    r"^[A-Z]{2,4}-\d+$",
    r"^(feat|fix)(\([a-z]+\))?: .+",
    r"\.py$",
    r"^#[0-9a-f]{6}$",
    r"^[^\s/]+(/[^\s/]+)*$",
    r"^(\w)-\1$",
    r"^v?\d+\.\d+\.\d+$",
    r"^[α-ω]+$",  # noqa: RUF001
    r"^(?!test)\S+\b",
]


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Tree(BaseModel):
    children: list["Tree"]
    parent: "Tree | None"


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]
    tricks: set[Colour] = Field(min_length=2)


@pytest.mark.parametrize(
    "kind",
    [
        Tree,
        Any,
        Annotated[Dog | Cat, Field(discriminator="kind")],
        tuple[int, str, None],
        dict[int, list[float]],
        dict[Colour, bool],
        dict[uuid.UUID, datetime.date],
        tuple[datetime.datetime, datetime.time, datetime.timedelta, decimal.Decimal, bytes],
        tuple[pathlib.PurePosixPath, pydantic.HttpUrl, pydantic.UUID4, ipaddress.IPv6Address],
        Annotated[float, Field(gt=0, lt=1)],
        Annotated[decimal.Decimal, Field(gt=10, max_digits=4, decimal_places=2)],
        Annotated[set[str], Field(min_length=30)],
        Annotated[set[datetime.date], Field(min_length=1)],
    ],
    ids=lambda kind: str(kind)[:50],
)
def test_pydantic_accepts_the_placeholder_for_its_type(kind):
    adapter = TypeAdapter(kind)
    adapter.validate_json(json.dumps(example(adapter.json_schema())))


def test_placeholders_carry_a_flow_into_its_later_stages():
    schema = TypeAdapter(tuple[bool, list[int], str | None, dict[str, int]]).json_schema()
    assert example(schema) == [True, [1], "placeholder", {"1": 1}]


def test_an_example_that_fits_comes_first():
    assert example({"items": {"type": "string", "examples": [7, "a.py"]}}) == ["a.py"]


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"$ref": "#n", "$defs": {"a": {"$anchor": "n", "type": "integer"}}}, 1),
        (
            {"$id": "https://example.com/a", "$ref": "b", "not": {"not": {"$id": "b", "const": 2}}},
            2,
        ),
        ({"$dynamicRef": "#n", "$defs": {"a": {"$dynamicAnchor": "n", "const": 3}}}, 3),
        ({"maxLength": 2.0}, "pl"),
        ({"pattern": r"^\p{Greek}\p{Lu}$"}, "\u0370A"),
        ({"not": {"type": ["string", "number"]}}, None),
        ({"prefixItems": [{"const": 1}], "oneOf": [{"prefixItems": [True, {"const": 2}]}]}, [1, 2]),
    ],
)
def test_there_is_a_placeholder_for_the_rarer_keywords(schema, value):
    assert example(schema) == value


@pytest.mark.parametrize("pattern", PATTERNS)
def test_there_is_text_for_a_pattern(pattern):
    assert re.search(pattern, next(matching(pattern, 3, 20)))


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "integer", "minimum": 2, "maximum": 1},
        {"type": "array", "items": False, "minItems": 10**9},
        {"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]},
        {"$ref": "#"},
    ],
)
def test_the_search_ends_for_a_schema_that_nothing_fits(schema):
    assert example(schema) in ("placeholder", 1)


def schema_of(dice, depth):
    """A random schema that some value fits."""

    def inner():
        return schema_of(dice, depth - 1)

    def some(**keywords):
        return {name: value for name, value in keywords.items() if dice.random() < 0.5}

    low, size = dice.randint(-500, 500), dice.randint(0, 3)
    kinds = ["integer", "number", "string", "pattern", "enum", "unique", "ref"]
    match dice.choice(kinds + ["array", "tuple", "object", "map", "union", "all"] * depth):
        case "integer":
            step = dice.randint(1, 9)
            return some(exclusiveMinimum=low, maximum=low + step, multipleOf=step, type="integer")
        case "number":
            high = low + dice.choice([0.001, 1, 1.5, 100])
            return {"type": "number", **some(exclusiveMinimum=low, exclusiveMaximum=high)}
        case "string":
            return {"type": ["null", "string"], **some(minLength=size * 9, maxLength=size * 10)}
        case "pattern":
            return {"type": "string", "pattern": dice.choice(PATTERNS), **some(minLength=size)}
        case "enum":
            return {"enum": dice.sample([None, 0, "a", [1], {"b": 2}], size + 1)}
        case "unique":
            item = {"type": dice.choice(["string", "integer", "number"])}
            return {"type": "array", "items": item, "uniqueItems": True, "minItems": size}
        case "ref":
            return {"$ref": "#/$defs/chain"}
        case "array":
            return {"type": "array", "items": inner(), **some(minItems=size, maxItems=size)}
        case "tuple":
            return {"prefixItems": [inner() for _ in range(size + 1)], **some(items=False)}
        case "object":
            properties = {name: inner() for name in "abc"[:size]}
            rules = some(required=list(properties), additionalProperties=False, minProperties=size)
            return {"type": "object", "properties": properties, **rules}
        case "map":
            rules = some(minProperties=size, propertyNames={"pattern": PATTERNS[0]})
            return {"type": "object", "additionalProperties": inner(), **rules}
        case "union":
            return {"anyOf": [*[False][:size], inner(), inner()]}
        case "all":
            return {"allOf": [{"properties": {name: inner()}, "required": [name]} for name in "ab"]}


@pytest.mark.parametrize("seeds", [60, pytest.param(3000, marks=pytest.mark.slow)])
def test_the_placeholder_fits_a_random_schema(seeds):
    chain = {"properties": {"next": {"anyOf": [{"$ref": "#/$defs/chain"}, {"type": "null"}]}}}
    for seed in range(seeds):
        schema = schema_of(random.Random(seed), 3) | {"$defs": {"chain": chain}}
        assert jsonschema.Draft202012Validator(schema).is_valid(example(schema)), (seed, schema)
