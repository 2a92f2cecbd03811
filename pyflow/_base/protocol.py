"""What the host and the flow's process say to each other.

They take turns, in lines of JSON. The host sends one line; the child acts on it until it has
nothing left to do, then sends any number of lines and an empty one.

    host: load     child: loaded | refused
    host: start    child: (call | join | cancel | log)* end?
    host: deliver  child: (call | join | cancel | log)* end?
    host: check    child: checked

Every `call` gets exactly one `deliver`, a cancelled one too. Its `kind` means nothing here.
"""

import json
import select
from collections import Counter
from contextlib import suppress
from itertools import repeat
from typing import Any, Literal, NotRequired, TypedDict

from pydantic_core import (
    PydanticSerializationError,
    SchemaSerializer,
    from_json,
    to_json,
    to_jsonable_python,
)

from pyflow import errors

Access = Literal["none", "read", "write"]
Json = Any

MAX_TEXT = 16 << 20
MAX_NESTING = 100
TOO_DEEP = f"is nested more than {MAX_NESTING} levels deep"
MAX_SUBFLOW_DEPTH = 8
MAX_LINE = 8 * MAX_TEXT  # Room for a full prompt in which every character needs an escape.


class Module(TypedDict):
    file: str
    source: str
    package: bool


class Program(TypedDict):
    """A flow and the sibling modules that it imports; or an inline flow, pickled."""

    name: str
    entry: str
    modules: dict[str, Module]
    pickle: str | None


class Failure(TypedDict):
    """An error as data."""

    type: str
    message: str
    kind: NotRequired[str]
    raw: NotRequired[str]
    retry_after: NotRequired[float]
    paths: NotRequired[list[str]]
    comment: NotRequired[str]
    grant: NotRequired[str]
    result: NotRequired[dict[str, Any]]


class SpinWait:
    """Watches a pipe for a moment before its reader sleeps.

    In a replay, falling asleep and being woken take longer than the other side's whole turn. When
    watching does not pay, as with real agents or on a busy machine, it is tried ever more rarely.
    """

    _LOOKS, _LONGEST_REST = 1500, 256

    def __init__(self, fd: int) -> None:
        self._poller = select.poll()
        self._poller.register(fd, select.POLLIN)
        self._rest = self._resting = 0

    def poll(self) -> bool:
        """Whether there is something to read now."""
        if self._resting:
            self._resting -= 1
            return False
        try:
            seen = any(map(self._poller.poll, repeat(0, self._LOOKS)))
        except OSError:
            seen = False  # Under confinement, on a system that polls by some other call.
        if seen:
            self._rest = self._rest * 7 // 8
        else:
            self._rest = self._resting = min(2 * self._rest + 1, self._LONGEST_REST)
        return seen


_AS_PYTHON = SchemaSerializer({"type": "any"})
_encoder = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def encode(message: Json) -> bytes:
    """Compact JSON. A lone surrogate, which UTF-8 cannot hold, comes out as its JSON escape."""
    return _encoder.encode(message).encode("utf-8", "backslashreplace")


def pack(data: Json) -> bytes:
    """A quicker `encode`, for pipes and rows. Its spelling is not fixed, so never hash it."""
    try:
        return to_json(data, inf_nan_mode="null")
    except PydanticSerializationError:
        return encode(data)


def unpack(line: bytes) -> Json:
    """Strict JSON, or a `ValueError`."""
    try:
        return from_json(line, allow_inf_nan=False, cache_strings="keys")
    except ValueError:
        pass  # It may only hold a lone surrogate.
    try:
        return json.loads(line.decode(), parse_constant=_no_constant)
    except RecursionError:
        raise ValueError(f"it {TOO_DEEP}") from None


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def check_size(text: str, what: str) -> None:
    """Refuse a text over the limit."""
    if len(text) * 4 > MAX_TEXT and len(text.encode("utf-8", "replace")) > MAX_TEXT:
        raise ValueError(f"{what} is over the limit of {MAX_TEXT >> 20} MiB")


def check_nesting(value: Json, what: str) -> None:
    """Refuse JSON data that is nested too deeply."""
    level = [value]
    for _ in range(MAX_NESTING + 1):
        holders = [item for item in level if isinstance(item, dict | list)]
        if not holders:
            return
        level = [x for item in holders for x in (item.values() if type(item) is dict else item)]
    raise ValueError(f"{what} {TOO_DEEP}")


def as_data(value: object, what: str) -> Json:
    """`value` as JSON data within the limits, or a `ValueError`."""
    try:
        data = to_jsonable_python(value)
        _check_nothing_is_lost(value)
    except (PydanticSerializationError, ValueError) as error:
        problem = TOO_DEEP if "depth exceeded" in str(error) else f"is not JSON data: {error}"
        raise ValueError(f"{what} {problem}") from None
    check_nesting(data, what)
    try:
        size = len(encode(data))
    except ValueError:
        raise ValueError(f"{what} is not JSON data: it holds NaN or an infinity") from None
    if size > MAX_LINE // 2:
        raise ValueError(f"{what} is over the limit of {MAX_LINE >> 21} MiB")
    return data


def _check_nothing_is_lost(value: object) -> None:
    """Pydantic writes a model's NaN as `null`, and the keys `1` and `"1"` as one."""

    def check_keys(pairs: list[tuple[str, Json]]) -> None:
        if len(dict(pairs)) < len(pairs):
            [(key, times)] = Counter(key for key, _ in pairs).most_common(1)
            raise ValueError(f"{times} keys of one dict would all be written as {key!r:.80}")

    with suppress(TypeError):  # A set of models cannot become a set of dicts.
        value = _AS_PYTHON.to_python(value, warnings=False)
    with suppress(PydanticSerializationError):  # It may only hold a lone surrogate.
        text = to_json(value, fallback=repr)
        json.loads(text, object_pairs_hook=check_keys, parse_constant=_no_constant)


_ERRORS: dict[str, type[BaseException]] = {
    "ValueError": ValueError,
    **{
        error.__name__: error
        for error in (
            errors.AgentError,
            errors.BrakeError,
            errors.CommandError,
            errors.FileError,
            errors.FileMissing,
            errors.FlowError,
            errors.MergeConflict,
            errors.NotAllowed,
            errors.Rejected,
            errors.UsageError,
        )
    },
}
_NAMES = {error: name for name, error in _ERRORS.items()}
_DETAILS = ("kind", "raw", "retry_after", "paths", "comment", "grant")


def failure_of(error: BaseException) -> Failure:
    """One of pyflow's errors as data."""
    name = next(_NAMES[base] for base in type(error).__mro__ if base in _NAMES)
    details: Any = {key: value for key in _DETAILS if (value := vars(error).get(key))}
    failure: Failure = {"type": name, "message": str(error)}
    failure.update(details)
    if isinstance(error, errors.CommandError):
        failure["result"] = dict(vars(error.result))
    return failure


def error_of(failure: Failure) -> BaseException:
    """The error that `failure_of` described."""
    details = {key: value for key, value in failure.items() if key in _DETAILS}
    if result := failure.get("result"):
        details["result"] = errors.CommandResult(**result)
    return _ERRORS[failure["type"]](failure["message"], **details)
