"""Values that fit a JSON Schema, for a dry run.

Likely values are made in order of preference, and the first that validates is taken. They are
chosen to carry a flow into its later stages: true, one item in a list, a value rather than null.
A schema's own `examples` come first.
"""

import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache, reduce
from typing import Any, cast

from pyflow._base.protocol import Json, encode
from pyflow._scheduler import regexes, schemas
from pyflow.errors import BrakeError
from pyflow.vendors import Capabilities, Emit, Request, Spend, Vendor
from pyflow.vendors._base import OPTIONS
from pyflow.vendors._schemas import Schema, types_of

_TEXT = "placeholder"
_TRIES = 12
_LARGEST = 10_000
_MOST_REPEATS = 10_000
_ROOMY_STEPS, _MOST_STEPS = 2_000, 50_000
_LAST_RESORTS: tuple[Json, ...] = (None, {}, [], True, "", 1, {_TEXT: 1})
_FORMATS = {
    "date-time": "2000-01-01T00:00:00Z",
    "date": "2000-01-01",
    "time": "00:00:00Z",
    "duration": "PT1S",
    "email": "placeholder@example.com",
    "hostname": "example.com",
    "uri": "https://example.com/",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "ipvanyaddress": "192.0.2.1",
    "ipv4network": "192.0.2.0/24",
    "uuid": "00000000-0000-4000-8000-000000000000",
    "uuid4": "00000000-0000-4000-8000-000000000000",
    "json-pointer": "/placeholder",
    "base64": "cGxhY2Vob2xkZXI=",
}


class PlaceholderVendor(Vendor):
    capabilities = Capabilities(
        tools=True, structured=True, simulated=True, virtual_time=True, enforces=OPTIONS
    )

    async def turn(self, request: Request, emit: Emit) -> str:
        emit(Spend(cost_usd=0.0))
        if request.schema is None:
            return _TEXT
        # A flow's own validator may refuse what the schema allows, so a repair gets another value.
        return _example(json.dumps(request.schema), request.turn)


class Repeats:
    """Ends a dry run that polls for something which no placeholder gives."""

    def __init__(self) -> None:
        self._seen = Counter[tuple[str, str]]()

    def count(self, kind: str, label: str) -> None:
        self._seen[kind, label] += 1
        if self._seen[kind, label] > _MOST_REPEATS:
            raise BrakeError(f"`{label}` was called {_MOST_REPEATS:,} times", kind="repeats")


def example(schema: Mapping[str, Any] | None) -> Json:
    """A value of `schema`, if one can be found; text if there is no schema."""
    return _TEXT if schema is None else json.loads(_example(json.dumps(schema), 0))


@lru_cache(256)
def _example(schema_text: str, skip: int) -> str:
    """As JSON. One that does not fit is left for the call to fail on, with the reason."""
    schema = json.loads(schema_text)
    valid: list[Json] = []
    with suppress(ValueError, TypeError, LookupError, ArithmeticError, RecursionError):
        problem = schemas.checker(schema)
        likely = itertools.islice(_Maker().values(schemas.linked(schema), ()), _TRIES**2)
        for values in (likely, _LAST_RESORTS):
            fitting = (value for value in values if problem(value) is None)
            valid = valid or list(itertools.islice(fitting, skip + 1))
    return encode(valid[-1] if valid else _TEXT).decode()


class _Maker:
    def __init__(self) -> None:
        self._steps = 0

    def values(self, schema: Schema | bool, refs: tuple[int, ...]) -> Iterator[Json]:
        """Values that are likely to fit, the best first. `refs` tells which ones led here."""
        self._steps += 1
        if schema is False or self._steps > _MOST_STEPS:
            return
        rest = {} if schema is True else dict(schema)
        yield from rest.pop("examples", ())
        if (target := rest.pop("$ref" if "$ref" in rest else "$dynamicRef", None)) is not None:
            if refs.count(id(target)) < 2:
                yield from self.values(_merged(target, rest), (*refs, id(target)))
        elif parts := rest.pop("allOf", None):
            opened = map(self._opened, parts) if len(parts) > 1 else parts
            yield from self.values(reduce(_merged, opened, cast(Schema | bool, rest)), refs)
        elif choices := rest.pop("anyOf", None) or rest.pop("oneOf", None):
            for choice in sorted(choices, key=lambda each: each == {"type": "null"}):
                yield from itertools.islice(self.values(_merged(rest, choice), refs), _TRIES)
        elif "if" in rest:
            then = _merged(rest.pop("if"), rest.pop("then", {}))
            yield from self.values({"anyOf": [then, rest.pop("else", {})], **rest}, refs)
        elif "const" in rest:
            yield rest["const"]
        elif "enum" in rest:
            yield from sorted(rest["enum"], key=lambda each: each is None)
        else:
            for kind in _types_of(rest):
                yield from self._of_type(kind, rest, refs)

    def _opened(self, schema: Schema | bool) -> Schema | bool:
        """One of several that are to be merged, where only one `$ref` could be kept."""
        if isinstance(schema, bool) or "$ref" not in schema:
            return schema
        rest = dict(schema)
        return _merged(rest.pop("$ref"), rest)

    def _of_type(self, kind: str, schema: Schema, refs: tuple[int, ...]) -> Iterator[Json]:
        # Inside a recursion, or a very large schema, nothing is made that can be left out.
        roomy = len(set(refs)) == len(refs) and self._steps < _ROOMY_STEPS
        match kind:
            case "null":
                yield None
            case "boolean":
                yield from (True, False)
            case "integer" | "number":
                yield from _numbers(schema, whole=kind == "integer")
            case "array":
                least = max(int(schema.get("minItems", 0)), "contains" in schema)
                wanted = max(least, len(schema.get("prefixItems", ())), 1) if roomy else least
                most = min(int(schema.get("maxItems", _LARGEST)), _LARGEST)
                for size in dict.fromkeys((min(wanted, most), min(least, most))):
                    yield from self._arrays(schema, size, refs)
            case "object":
                for full in dict.fromkeys((roomy, False)):
                    yield from self._objects(schema, full, refs)
            case _:
                yield from _strings(schema)

    def _arrays(self, schema: Schema, size: int, refs: tuple[int, ...]) -> Iterator[Json]:
        each = _merged(schema.get("items", True), schema.get("contains", True))
        first = schema.get("prefixItems", [])[:size]
        for row in _rows([self.values(item, refs) for item in first]):
            more = size - len(row)
            if not more:
                yield row
            elif schema.get("uniqueItems"):
                distinct = list(itertools.islice(self.values(each, refs), more))
                if len(distinct) == more:
                    yield row + distinct
            else:
                for item in itertools.islice(self.values(each, refs), _TRIES):
                    yield row + [item] * more

    def _objects(self, schema: Schema, full: bool, refs: tuple[int, ...]) -> Iterator[Json]:
        known, required = schema.get("properties", {}), schema.get("required", [])
        least = int(schema.get("minProperties", 0))
        patterns = schema.get("patternProperties", {})
        others = next(iter(patterns.values()), schema.get("additionalProperties", True))
        names = list(dict.fromkeys([*(known if full or least else ()), *required]))
        is_map = not known and isinstance(others, dict)
        if missing := max(0, min(least, _LARGEST) - len(names), int(full and is_map)):
            rule = {"pattern": next(iter(patterns))} if patterns else schema.get("propertyNames")
            # Numbers where any key will do, since the schema of `dict[int, T]` does not say so.
            key = _merged({"type": "string"}, rule) if rule else {"type": "integer"}
            keys = self.values(key, refs)
            names += map(str, itertools.islice(keys, missing))
        columns = {}
        for name in names:
            values = self.values(known.get(name, others), refs)
            if first := list(itertools.islice(values, 1)):
                columns[name] = itertools.chain(first, values)
            elif name in required:
                return
        for row in _rows(list(columns.values())):
            yield dict(zip(columns, row, strict=True))


def _rows(columns: list[Any]) -> Iterator[list[Json]]:
    """The first of each column; then rows that differ from that in one place, each in turn."""
    first = [value for column in columns for value in itertools.islice(column, 1)]
    if len(first) == len(columns):
        yield first
        for _ in range(_TRIES):
            for place, column in enumerate(columns):
                for value in itertools.islice(column, 1):
                    yield [*first[:place], value, *first[place + 1 :]]


def _merged(one: Schema | bool, other: Schema | bool) -> Schema | bool:
    """A schema that asks roughly what both do."""
    if isinstance(one, bool) or isinstance(other, bool):
        return False if False in (one, other) else (other if one is True else one)
    both = {**one, **other}
    for name in one.keys() & other.keys():
        ours, theirs = one[name], other[name]
        if name in ("required", "allOf"):
            both[name] = [*ours, *theirs]
        elif name == "properties":
            both[name] = {
                key: _merged(ours.get(key, True), theirs.get(key, True)) for key in ours | theirs
            }
        elif name == "prefixItems":
            both[name] = [
                _merged(*at) for at in itertools.zip_longest(ours, theirs, fillvalue=True)
            ]
        elif bound := re.fullmatch(r"(?i)(?:exclusive)?(min|max)\w+", name):
            both[name] = (max if bound[1].lower() == "min" else min)(ours, theirs)
    return both


def _types_of(schema: Schema) -> list[str]:
    named = sorted(types_of(schema), key=lambda each: each == "null")
    return named or list(dict.fromkeys([*schemas.implied_types(schema), "string", "integer"]))


def _numbers(schema: Schema, *, whole: bool) -> Iterator[float]:
    """From 1, or the bound nearest to it, upward; then downward."""
    exact = {name: Fraction(str(schema[name])) for name in schemas.BOUNDS if name in schema}
    low = max((exact[n] for n in ("minimum", "exclusiveMinimum") if n in exact), default=None)
    high = min((exact[n] for n in ("maximum", "exclusiveMaximum") if n in exact), default=None)
    step = exact.get("multipleOf", Fraction(1))
    if whole:
        step = Fraction(step.numerator)
    elif "multipleOf" not in exact and low is not None and high is not None and high - low <= 1:
        if low == high:
            yield float(low)
            return
        step = (high - low) / 4
    first = -math.inf if low is None else math.ceil(low / step)
    last = math.inf if high is None else math.floor(high / step)
    start = int(min(max(math.ceil(1 / step), first), last))
    upward = itertools.takewhile(lambda n: n <= last, range(start, start + _LARGEST))
    downward = itertools.takewhile(lambda n: n >= first, range(start - 1, start - _LARGEST, -1))
    for times in itertools.chain(upward, downward):
        value = times * step
        if value not in (exact.get("exclusiveMinimum"), exact.get("exclusiveMaximum")):
            yield int(value) if whole else float(value)


def _strings(schema: Schema) -> Iterator[str]:
    least = min(int(schema.get("minLength", 0)), _LARGEST)
    most = int(schema.get("maxLength", _LARGEST))
    if schema.get("format") in _FORMATS:
        yield _FORMATS[schema["format"]]
    if "pattern" in schema:
        yield from regexes.matching(schema["pattern"], least, most)
        return
    yield _TEXT.ljust(least, "x")[:most]
    for number in range(2, _LARGEST):
        if len(str(number)) <= most:
            yield f"{_TEXT}{number}".rjust(least, "x")[-most:]
