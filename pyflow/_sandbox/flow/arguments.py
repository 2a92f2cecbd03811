"""A flow's arguments: `main`'s typed parameters, validated before anything is spent."""

import inspect
import json
from collections.abc import Callable, Collection, Mapping
from typing import Any, get_type_hints

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from pyflow._base.protocol import Json, encode
from pyflow._base.text import suggest
from pyflow._sandbox.flow.shapes import explain
from pyflow.errors import UsageError

Main = Callable[..., Any]


def from_outside(
    main: Main, given: Mapping[str, Json], typed_in: Collection[str]
) -> tuple[dict[str, Any], dict[str, Json]]:
    """The arguments to call `main` with, and the JSON data that they were read from.

    Those `typed_in` at a command line are text, which stands for JSON where text will not do.
    """
    values, data = {}, dict(given)
    for name, adapter in _adapters(main, given).items():
        try:
            values[name] = adapter.validate_json(encode(data[name]))
        except ValidationError as error:
            if name not in typed_in:
                raise _invalid(name, given[name], error) from None
            try:
                data[name] = json.loads(data[name])
                values[name] = adapter.validate_json(given[name])
            except ValidationError as second:
                raise _invalid(name, data[name], second) from None
            except (ValueError, RecursionError):
                raise _invalid(name, given[name], error) from None
    return values, data


def from_flow(main: Main, given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments to call a subflow's `main` with."""
    values = {}
    for name, adapter in _adapters(main, given).items():
        try:
            values[name] = adapter.validate_python(given[name])
        except ValidationError as error:
            raise _invalid(name, given[name], error) from None
    return values


def _adapters(main: Main, given: Collection[str]) -> dict[str, TypeAdapter[Any]]:
    parameters = dict(inspect.signature(main).parameters)
    rest = next((p for p in parameters.values() if p.kind is p.VAR_KEYWORD), None)
    named = {n: p for n, p in parameters.items() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    takes = f"It takes: {', '.join(named)}" if named else "It takes none"
    for name in given:
        if name not in named and rest is None:
            hint = suggest(name, list(named))
            raise UsageError(f"the flow has no argument {name!r}{hint}. {takes}")
    for name, parameter in named.items():
        if parameter.kind is parameter.POSITIONAL_ONLY:
            raise UsageError(f"the flow's argument {name!r} has to be one that can be named")
        if name not in given and parameter.default is parameter.empty:
            raise UsageError(f"the flow needs the argument {name!r}: add --arg {name}=VALUE")
    try:
        hints = get_type_hints(main, include_extras=True) if given else {}
        described = {name: named.get(name) or rest for name in given}
        return {name: _adapter(hints, each) for name, each in described.items() if each}
    except (PydanticUserError, NameError, TypeError) as error:
        raise UsageError(f"the types of the flow's arguments cannot be checked: {error}") from None


def _adapter(hints: Mapping[str, Any], parameter: inspect.Parameter) -> TypeAdapter[Any]:
    guess = type(parameter.default)
    hint = hints.get(parameter.name, guess if guess in (str, int, float, bool, list, dict) else Any)
    return TypeAdapter(hint)


def _invalid(name: str, value: object, error: ValidationError) -> UsageError:
    message = f"the argument {name}={value!r:.200} is not valid: {explain(error)}"
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        message += ". It is a string that looks like JSON: is it malformed, or encoded twice?"
    return UsageError(message.replace(": value: ", ": ", 1))
