"""Fitting a schema to what providers can enforce: one closed object at the top.

Providers close every object to its listed fields, so for a `dict[str, int]` they would enforce
`{}`, which validates and is wrong. Such schemas are asked for in the prompt instead.
"""

import json
from collections.abc import Mapping
from typing import Any

from pyflow.vendors._schemas import Schema, rewritten, types_of

_KEY = "value"
_TYPED = frozenset({"type", "$ref", "anyOf", "oneOf", "enum", "const"})
_PORTABLE = _TYPED | {
    "$defs", "additionalProperties", "description", "items", "maxItems", "maxLength", "maximum",
    "minItems", "minLength", "minimum", "properties", "required", "title",
}  # fmt: skip


def enforceable(schema: Mapping[str, Any]) -> bool:
    """Whether a provider can enforce `schema` without ruling out some right answer."""
    nodes: list[Schema] = []

    def note(node: Schema) -> Schema:
        nodes.append(node)
        return node

    rewritten(schema, note)
    return all(map(_plain, nodes))


def _plain(node: Schema) -> bool:
    kinds = types_of(node)
    if "object" in kinds and (
        not node.get("properties")
        or node.get("additionalProperties", False) is not False
        or "patternProperties" in node
    ):
        return False
    if "array" in kinds and (not isinstance(node.get("items"), Mapping) or "prefixItems" in node):
        return False
    # Only `$defs` stays where it was when the schema is wrapped.
    return bool(_TYPED & node.keys()) and node.get("$ref", "#/$defs/").startswith("#/$defs/")


def portable(schema: Mapping[str, Any]) -> Schema:
    """`schema` in the keywords that every validator takes. The rest goes in its descriptions.

    claude will not start with a keyword, a format or a pattern that its validator does not know.
    """

    def change(node: Schema) -> Schema:
        if "oneOf" in node:  # With fewer rules, a right answer might fit more than one.
            node["anyOf"] = node.pop("oneOf")
        kept = {key: value for key, value in node.items() if key in _PORTABLE}
        if rest := {key: value for key, value in node.items() if key not in _PORTABLE}:
            also = json.dumps(rest, ensure_ascii=False)
            kept["description"] = f"{node.get('description', '')} {also}".strip()
        return kept

    return rewritten(schema, change)


def wrapped(schema: Mapping[str, Any]) -> Schema:
    """`schema` as an object: itself if it is one, else an object that holds it."""
    if schema.get("type") == "object":
        return dict(schema)
    inner = {key: value for key, value in schema.items() if key != "$defs"}
    outer = {"type": "object", "properties": {_KEY: inner}, "required": [_KEY]}
    return {**outer, "$defs": schema["$defs"]} if "$defs" in schema else outer


def unwrapped(text: str, schema: Mapping[str, Any]) -> str:
    """The answer to `schema`, given the answer to `wrapped(schema)`."""
    if schema.get("type") == "object":
        return text
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    # A server may ignore the format, and its model answer as the prompt asked.
    held = isinstance(value, dict) and list(value) == [_KEY]
    return json.dumps(value[_KEY], ensure_ascii=False) if held else text
