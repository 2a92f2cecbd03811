"""Walking a JSON Schema, and asking for one in a prompt. Vendors and the scheduler share it."""

import json
from collections.abc import Callable, Mapping
from typing import Any

# Only under these keywords are there schemas. Elsewhere a "title" is a field's name, or data.
_HOLD_SCHEMAS = frozenset({
    "additionalItems", "additionalProperties", "allOf", "anyOf", "contains", "contentSchema",
    "else", "if", "items", "not", "oneOf", "prefixItems", "propertyNames", "then",
    "unevaluatedItems", "unevaluatedProperties",
})  # fmt: skip
_NAME_SCHEMAS = frozenset({
    "$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties",
})  # fmt: skip

Schema = dict[str, Any]


def rewritten(schema: Mapping[str, Any], change: Callable[[Schema], Schema]) -> Schema:
    """`schema` with `change` applied to a copy of it, and then of each schema inside that.

    Fields keep their order, which a model follows, but are visited in the order of their names.
    """

    def visit(part: Any) -> Any:
        if isinstance(part, list):
            return [visit(item) for item in part]
        return rewritten(part, change) if isinstance(part, Mapping) else part

    node = change(dict(schema))
    for keyword, value in node.items():
        if keyword in _HOLD_SCHEMAS:
            node[keyword] = visit(value)
        elif keyword in _NAME_SCHEMAS and isinstance(value, Mapping):
            node[keyword] = {**value, **{name: visit(value[name]) for name in sorted(value)}}
    return node


def types_of(schema: Mapping[str, Any]) -> list[str]:
    """The `type` keyword, which may be one name or several."""
    kind = schema.get("type", [])
    return [kind] if isinstance(kind, str) else list(kind)


def instructions(schema: Mapping[str, Any]) -> str:
    """What to append to a prompt when nothing enforces `schema`."""
    return (
        "\n\nYour final reply must be one JSON value and nothing else. Give the value itself, "
        f"not a schema. It must fit this JSON Schema:\n{json.dumps(schema, ensure_ascii=False)}"
    )


def repair_prompt(problem: str, schema: Mapping[str, Any]) -> str:
    """The next turn of a conversation whose last answer had this `problem`."""
    return (
        f"That reply could not be used: {problem}\n"
        f"Do not do the work again. Send the whole answer, corrected.{instructions(schema)}"
    )
