"""What a schema leads one to expect of an answer, which is more than it demands.

`{"error": "I could not open the file"}` is valid wherever every field is optional, and any text is
valid for a schema that lists `properties` and no `type`. Neither is what was asked for.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pyflow._base.protocol import Json
from pyflow._scheduler.schemas import implied_types, linked
from pyflow.vendors._schemas import Schema, types_of

_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}


def type_of(value: Json) -> str:
    return _TYPES.get(type(value), "number")


class Expected:
    """One place in a value, and every schema that may apply there."""

    def __init__(self, *schemas: Any) -> None:
        self._nodes = list(_branches(schemas, set()))
        self._inner: dict[str | int | None, Expected] = {}
        self._fields = {name for node in self._nodes for name in _fields_of(node)}
        self._is_map = any(map(_is_map, self._nodes))
        self.choices = [value for node in self._nodes for value in _choices_of(node)]
        named = [kind for node in self._nodes for kind in types_of(node) or implied_types(node)]
        numbers_as_one = ["number" if kind == "integer" else kind for kind in named]
        self.types = frozenset([*numbers_as_one, *map(type_of, self.choices)])
        """The JSON types that are asked for. None are, where the schema says nothing of it."""
        self.is_text = self.types - {"null"} == {"string"}

    def allows(self, value: Json) -> bool:
        return not self.types or type_of(value) in self.types

    def fits(self, value: Json) -> bool:
        with suppress(ValueError):
            self.check_keys(value)
            return self.allows(value)
        return False

    def check_keys(self, value: Json) -> None:
        """Refuse an object, at any depth, with none of its schema's fields, or an added error."""
        if not self._nodes or value in self.choices:
            return
        if isinstance(value, dict):
            if self._fields and not self._is_map:
                if self._fields.isdisjoint(value):
                    raise ValueError(f"an object has none of the fields {sorted(self._fields)}")
                if value.get("error") and "error" not in self._fields:
                    raise ValueError("an object has an error, which is no field of its schema")
            if any("properties" in node and node.keys() == value.keys() for node in self._nodes):
                raise ValueError("it is the schema, not a value that fits it")
            inner = [(self._at(key if key in self._fields else None), value[key]) for key in value]
        elif isinstance(value, list):
            fixed = max(len(node.get("prefixItems", ())) for node in self._nodes)
            inner = [(self._at(min(place, fixed)), item) for place, item in enumerate(value)]
        else:
            return
        for expected, item in inner:
            if item:  # An empty object inside an answer is a part with nothing to say.
                expected.check_keys(item)

    def _at(self, key: str | int | None) -> "Expected":
        """What is expected of a field or an item. `None` is any field that is not listed."""
        if key not in self._inner:
            self._inner[key] = Expected(*(_part(node, key) for node in self._nodes))
        return self._inner[key]


@lru_cache(64)
def expected_of(schema: str) -> Expected:
    """For a schema as JSON."""
    return Expected(linked(json.loads(schema)))


def _branches(schemas: Any, seen: set[int]) -> Iterator[Schema]:
    for node in schemas:
        if isinstance(node, dict) and id(node) not in seen:
            seen.add(id(node))
            yield node
            single = [node.get(word) for word in ("$ref", "$dynamicRef", "if", "then", "else")]
            listed = [each for word in ("allOf", "anyOf", "oneOf") for each in node.get(word, ())]
            dependent = node.get("dependentSchemas", {}).values()
            yield from _branches([*single, *listed, *dependent], seen)


def _part(node: Schema, key: str | int | None) -> Any:
    if isinstance(key, int):
        first = node.get("prefixItems", ())
        return first[key] if key < len(first) else node.get("items")
    return node.get("properties", {}).get(key, node.get("additionalProperties"))


def _fields_of(node: Schema) -> list[str]:
    return [*node.get("properties", ()), *node.get("required", ())]


def _choices_of(node: Schema) -> list[Json]:
    return [node["const"]] if "const" in node else list(node.get("enum", ()))


def _is_map(node: Schema) -> bool:
    """Whether it is meant for keys that it does not list."""
    others = node.get("additionalProperties", node.get("unevaluatedProperties"))
    if others is True:  # As of `dict[str, Any]`, but also of a model that lets extra fields by.
        return "properties" not in node
    return isinstance(others, dict) or "patternProperties" in node
