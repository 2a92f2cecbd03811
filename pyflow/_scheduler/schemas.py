"""JSON Schemas: the form that goes into a call's key, and checking a value against one.

Pydantic spells the same type differently from version to version, and names parts of it after
classes. Neither changes what is asked, so neither may cost a paid call on resume.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from pyflow._base.text import headline
from pyflow._scheduler.regexes import for_python
from pyflow.vendors._schemas import Schema, rewritten

if TYPE_CHECKING:
    from jsonschema import SchemaError, ValidationError

BOUNDS = frozenset({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"})
_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
# Some versions of pydantic give every `Decimal` this pattern, and some do not.
_ANY_DECIMAL = r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"
_DEFS = "#/$defs/"
# jsonschema has the drafts' own schemas at hand.
_DRAFT = re.compile(
    r"http://json-schema\.org/draft-0[467]/schema#?"
    r"|https://json-schema\.org/draft/(2019-09|2020-12)/schema#?"
)
_TYPE_BY_KEYWORD = {
    "object": {"properties", "required", "additionalProperties", "patternProperties"},
    "array": {"items", "prefixItems", "minItems", "contains"},
    "number": BOUNDS,
    "string": {"pattern", "minLength", "maxLength"},
}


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


def presentation(schema: Mapping[str, Any]) -> str:
    """A digest of what a model is shown and a key leaves out: titles, and the order of fields.

    Titles that pydantic makes up, from the name of a class or of a field, still do not count.
    """

    def without_default_titles(node: Schema) -> Schema:
        if isinstance(fields := node.get("properties"), Mapping):
            node["properties"] = {name: _untitled(fields[name], name) for name in fields}
            node["x-order"] = list(fields)
        if "title" in node:
            node["x-title"] = node["title"]
        return node

    root = _untitled(schema)
    if isinstance(definitions := root.get("$defs"), Mapping):
        root = {**root, "$defs": {name: _untitled(definitions[name]) for name in definitions}}
    shown = json.dumps(normalise(rewritten(root, without_default_titles)), sort_keys=True)
    return hashlib.sha256(shown.encode()).hexdigest()[:16]


def _untitled(node: Any, field: str | None = None) -> Any:
    """Without its title, if that is the one for this `field`, or else the name of a class."""
    if not isinstance(node, Mapping) or not isinstance(title := node.get("title"), str):
        return node
    if field is None:
        is_class = node.keys() & {"properties", "enum", "const"}
        is_default = bool(is_class and re.fullmatch(r"\w+(\[.*\])?", title))
    else:
        is_default = title == field.title().replace("_", " ").strip()
    return {key: node[key] for key in node if not (is_default and key == "title")}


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
    for bound in BOUNDS & node.keys():
        if isinstance(node[bound], float) and node[bound].is_integer():
            node[bound] = int(node[bound])
    return node


def implied_types(schema: Mapping[str, Any]) -> list[str]:
    """The types that a schema's keywords speak of, for one that has no `type`."""
    return [kind for kind, keywords in _TYPE_BY_KEYWORD.items() if schema.keys() & keywords]


def checker(schema: Mapping[str, Any]) -> Callable[[Any], str | None]:
    """A function that says what is wrong with a value, if anything. A bad schema: `ValueError`."""
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.exceptions import best_match
    from jsonschema.validators import validator_for
    from referencing import Registry

    if not isinstance(schema.get("$schema", ""), str):
        raise ValueError("not a valid JSON Schema: $schema must be a string")
    dialect = validator_for(schema, default=Draft202012Validator)
    try:
        schema = rewritten(schema, _for_jsonschema)
        dialect.check_schema(schema)
        # A dangling `$ref` is found now, and not after an answer has been paid for.
        for node, keyword, target in _references(schema):
            if target is None and not _DRAFT.fullmatch(node[keyword]):
                raise ValueError(
                    f"the JSON Schema's {keyword} {node[keyword]!r} names no schema inside it, "
                    "and nothing is fetched; put what it names under $defs"
                )
    except SchemaError as error:
        raise ValueError(f"not a valid JSON Schema: {_described(error)}") from None
    except RecursionError:
        raise ValueError("the JSON Schema is nested too deeply") from None
    # Left to its default registry, jsonschema would download whatever a `$ref` names.
    validator = dialect(schema, registry=Registry())

    def check(value: Any) -> str | None:
        try:
            error = best_match(validator.iter_errors(value))
        except RecursionError:
            return "the schema refers to itself without end"
        return None if error is None else _described(error)

    return check


def _for_jsonschema(node: Schema) -> Schema:
    if isinstance(node.get("pattern"), str):
        node["pattern"] = for_python(node["pattern"])
    if isinstance(patterns := node.get("patternProperties"), Mapping):
        node["patternProperties"] = {for_python(each): patterns[each] for each in patterns}
    if isinstance(old := node.get("dependencies"), Mapping):
        # Many still write draft 7's keyword with no `$schema`, and it would be passed over.
        rules = {key: {"required": old[key]} if type(old[key]) is list else old[key] for key in old}
        node.setdefault("dependentSchemas", rules)
    return node


def linked(schema: Mapping[str, Any]) -> Schema:
    """A copy in which each reference holds the very schema that it names, so it may have cycles."""
    copy: Schema = json.loads(json.dumps(schema))
    for node, keyword, target in list(_references(copy)):
        node[keyword] = {} if target is None else target
    return copy


def _references(schema: Schema) -> Iterator[tuple[Schema, str, Schema | bool | None]]:
    """Each part that refers to another, the keyword that it does so by, and the other if found."""
    from referencing import Registry, Resource
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012, specification_with

    draft = specification_with(schema.get("$schema", ""), default=DRAFT202012)
    root: Resource[Any] = draft.create_resource(schema)
    waiting, seen = [(root, Registry[Any]().resolver_with_root(root))], set()
    while waiting:
        part, resolver = waiting.pop()
        if not isinstance(node := part.contents, dict) or id(node) in seen:
            continue
        seen.add(id(node))
        waiting += [(inner, resolver.in_subresource(inner)) for inner in part.subresources()]
        for keyword in sorted(node.keys() & {"$ref", "$dynamicRef"}):
            try:
                found = resolver.lookup(node[keyword])
            except (Unresolvable, ValueError, TypeError):
                yield node, keyword, None
                continue
            yield node, keyword, found.contents if isinstance(found.contents, dict | bool) else None
            waiting.append((draft.create_resource(found.contents), found.resolver))


def _described(error: "ValidationError | SchemaError") -> str:
    # The message begins with the whole value, and it is the end that says what is wrong.
    value = repr(error.instance)
    message = error.message.replace(value, headline(value), 1)
    return headline(f"at {error.json_path}: {message}" if error.absolute_path else message, 300)
