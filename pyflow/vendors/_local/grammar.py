"""A schema as a small model needs it: bounded for the sampler, and sketched for the prompt.

Held to a grammar, a small model will happily repeat itself inside a string or a list for ever.
And it never sees the grammar, so the prompt has to say what each field is for.
"""

import json
from collections.abc import Mapping
from typing import Any

from pyflow.vendors._schemas import Schema, rewritten, types_of

_LARGEST = 10**15
# Free whitespace is one more thing to repeat. What the sampler cannot enforce, the engine checks.
_SAMPLER = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "coerce_one_of": True,
    "lenient": True,
}


def bounded(schema: Mapping[str, Any], max_string: int, max_items: int) -> Schema:
    """`schema` with an upper bound wherever it has none of its own."""

    def bound(node: Schema) -> Schema:
        kinds = [] if "enum" in node or "const" in node else types_of(node)
        if "string" in kinds:
            node.setdefault("maxLength", max(max_string, node.get("minLength", 0)))
        if "array" in kinds:
            node.setdefault("maxItems", max(max_items, node.get("minItems", 0)))
        if "object" in kinds and (names := _listed_keys(node)):
            node["properties"] = dict.fromkeys(names, node.pop("additionalProperties", True))
        if "object" in kinds and "properties" in node:
            node.setdefault("additionalProperties", False)
        elif "object" in kinds:
            node.setdefault("maxProperties", max(max_items, node.get("minProperties", 0)))
            # The sampler has no `propertyNames`, so this is the one way to bound a key.
            values = node.get("additionalProperties", True)
            node.setdefault("patternProperties", {f"^.{{1,{max_string}}}$": values})
            node["additionalProperties"] = False
        if "number" in kinds:
            node.setdefault("multipleOf", 0.0001)
        if "integer" in kinds or "number" in kinds:
            node.setdefault("minimum", -_LARGEST)
            node.setdefault("maximum", _LARGEST)
        return node

    return {**rewritten(schema, bound), "x-guidance": _SAMPLER}


def _listed_keys(node: Schema) -> list[str]:
    match node:
        case {"propertyNames": {"enum": [*names]}} if "properties" not in node:
            return names
    return []


def sketch(schema: Mapping[str, Any]) -> str:
    """The answer's shape with a blank for each value: `{"line": <integer>, "why": <a reason>}`."""
    unseen = {f"#/$defs/{name}": body for name, body in schema.get("$defs", {}).items()}

    def draw(node: Any) -> str:
        match node:
            case {"$ref": str(ref), **rest}:
                # Each definition is drawn once, since one may hold itself.
                body = unseen.pop(ref, None)
                return draw({**body, **rest}) if isinstance(body, Mapping) else "<as before>"
            case {"properties": {**fields}}:
                pairs = (f"{json.dumps(name)}: {draw(field)}" for name, field in fields.items())
                return f"{{{', '.join(pairs)}}}"
            case {"items": {**item}}:
                return f"[{draw(item)}]"
            case {"additionalProperties": {**entry}}:
                return f"{{<name>: {draw(entry)}}}"
            case {"const": value}:
                return json.dumps(value)
            case {"enum": [*others, last]} if others:
                return f"<{', '.join(map(str, others))} or {last}>"
            case {"description": description}:
                return f"<{description}>"
            case {"anyOf": options} | {"oneOf": options}:
                return " or ".join(map(draw, options))
            case {"type": "boolean"}:
                return "<true or false>"
            case {"type": str(kind)}:
                return f"<{kind}>"
        return "<value>"

    return draw(schema)
