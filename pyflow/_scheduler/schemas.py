"""JSON Schemas: the form that goes into a call's key, and checking a value against one.

Pydantic spells the same type differently from version to version, and names parts of it after
classes. Neither changes what is asked, so neither may cost a paid call on resume.
"""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from pyflow._base.text import headline
from pyflow.vendors._schemas import Schema, rewritten

if TYPE_CHECKING:
    from jsonschema import SchemaError, ValidationError
    from referencing import Resource
    from referencing._core import Resolver

_BOUNDS = frozenset({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"})
_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
# Some versions of pydantic give every `Decimal` this pattern, and some do not.
_ANY_DECIMAL = r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"
_DEFS = "#/$defs/"


def normalise(schema: Mapping[str, Any]) -> Schema:
    """A schema that accepts the same values and says the same things, in one fixed spelling."""
    definitions = schema.get("$defs", {})
    used: list[str] = []

    def renamed(ref: Any) -> Any:
        if not (isinstance(ref, str) and ref.startswith(_DEFS)):
            return ref
        head, slash, rest = ref.removeprefix(_DEFS).partition("/")
        name = unquote(head).replace("~1", "/").replace("~0", "~")
        if name not in definitions:
            return ref
        if name not in used:
            used.append(name)
        return f"{_DEFS}d{used.index(name)}{slash}{rest}"

    def change(node: Schema) -> Schema:
        node = _respelt(node)
        if "$ref" in node:
            node["$ref"] = renamed(node["$ref"])
        match node.get("discriminator"):
            case {"mapping": {**tags}, **others}:
                mapping = {tag: renamed(tags[tag]) for tag in sorted(tags, key=str)}
                node["discriminator"] = {"mapping": mapping, **others}
        return dict(sorted(node.items()))

    root = rewritten({key: schema[key] for key in schema if key != "$defs"}, change)
    numbered: dict[str, Any] = {}
    for index in range(len(definitions)):
        if index == len(used):
            # No pointer leads to the rest, but an `$anchor` may.
            used.append(next(name for name in definitions if name not in used))
        body = definitions[used[index]]
        numbered[f"d{index}"] = rewritten(body, change) if isinstance(body, Mapping) else body
    return {"$defs": numbered, **root} if numbered else root


def _respelt(schema: Mapping[str, Any]) -> Schema:
    """One level of `schema`, without the keywords that add nothing."""
    node = {key: value for key, value in schema.items() if key != "title"}
    match node.get("allOf"):
        case [{"$ref": ref, **others}] if others.keys() <= {"title"} and "$ref" not in node:
            del node["allOf"]
            node["$ref"] = ref
    match node.get("enum"):
        case [only] if repr(node.get("const", only)) == repr(only):
            del node["enum"]
            node["const"] = only
    allowed = [node["const"]] if "const" in node else node.get("enum")
    if allowed and all(_TYPES.get(type(value), "") == node.get("type") for value in allowed):
        del node["type"]
    for keyword in ("additionalProperties", "items"):
        inner = node.get(keyword)
        if inner is True or (isinstance(inner, Mapping) and inner.keys() <= {"title"}):
            del node[keyword]
    if node.get("pattern") == _ANY_DECIMAL:
        del node["pattern"]
    if isinstance(required := node.get("required"), list):
        node["required"] = sorted(required)
        if not required:
            del node["required"]
    for bound in _BOUNDS & node.keys():
        if isinstance(node[bound], float) and node[bound].is_integer():
            node[bound] = int(node[bound])
    return node


def checker(schema: Mapping[str, Any]) -> Callable[[Any], str | None]:
    """A function that says what is wrong with a value, if anything. A bad schema: `ValueError`."""
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.exceptions import best_match
    from jsonschema.validators import validator_for
    from referencing import Registry, Resource
    from referencing.jsonschema import DRAFT202012

    schema = dict(schema)
    if not isinstance(schema.get("$schema", ""), str):
        raise ValueError("not a valid JSON Schema: $schema must be a string")
    dialect = validator_for(schema, default=Draft202012Validator)
    # Left to its default registry, jsonschema would download whatever a `$ref` names.
    registry: Registry[Any] = Registry()
    try:
        dialect.check_schema(schema)
        resource = Resource.from_contents(schema, default_specification=DRAFT202012)
        _follow_refs(resource, registry.resolver_with_root(resource))
    except SchemaError as error:
        raise ValueError(f"not a valid JSON Schema: {_described(error)}") from None
    except RecursionError:
        raise ValueError("the JSON Schema is nested too deeply") from None
    validator = dialect(schema, registry=registry)

    def check(value: Any) -> str | None:
        try:
            error = best_match(validator.iter_errors(value))
        except RecursionError:
            return "the schema refers to itself without end"
        return None if error is None else _described(error)

    return check


def _follow_refs(resource: "Resource[Any]", resolver: "Resolver[Any]") -> None:
    """Find a dangling `$ref` now, and not after an answer has been paid for."""
    from referencing.exceptions import Unresolvable

    for keyword in ("$ref", "$dynamicRef"):
        if isinstance(resource.contents, Mapping) and keyword in resource.contents:
            ref = resource.contents[keyword]
            try:
                target = resolver.lookup(ref).contents
            except (Unresolvable, ValueError, TypeError):
                target = None
            if not isinstance(target, Mapping | bool):
                raise ValueError(
                    f"the JSON Schema's {keyword} {ref!r} names no schema inside it, and nothing "
                    "is fetched; put what it names under $defs"
                )
    for inner in resource.subresources():
        _follow_refs(inner, resolver.in_subresource(inner))


def _described(error: "ValidationError | SchemaError") -> str:
    # The message begins with the whole value, and it is the end that says what is wrong.
    value = repr(error.instance)
    message = error.message.replace(value, headline(value), 1)
    return headline(f"at {error.json_path}: {message}" if error.absolute_path else message, 300)
