"""The fields of each type of row. A row from disk that does not fit is treated as damaged."""

from functools import cache
from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from pyflow._base.protocol import Access
from pyflow._journal.rows import Row

_Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
_Whole = Annotated[int, Field(strict=True)]
_Object = dict[str, Any]


class _Row(TypedDict):
    at: _Number


class _Run(_Row):
    format: _Whole
    run_id: str
    flow: str
    seed: str
    project: NotRequired[str]
    parent: NotRequired[str]
    depth: NotRequired[_Whole]


class _Module(TypedDict):
    file: str
    source: str
    package: bool


class _Program(TypedDict):
    name: str
    entry: str
    modules: dict[str, _Module]
    pickle: None


class _Attempt(_Row):
    revision: _Whole
    args: _Object
    options: _Object
    limits: _Object
    pins: _Object
    path: NotRequired[str | None]
    program: NotRequired[_Program | None]
    void: NotRequired[dict[str, str]]
    retired: NotRequired[list[str]]


class _AboutACall(_Row):
    id: str


class _Reuse(_AboutACall):
    label: str
    number: _Whole
    task: str
    previous: str
    phase: NotRequired[str | None]
    follows: NotRequired[list[str]]


class _Call(_Reuse):
    kind: str
    key: str
    access: Access
    request: _Object
    replaces: NotRequired[str]
    why: NotRequired[str]


class _Start(_AboutACall):
    vendor: NotRequired[str | None]


class _Question(TypedDict):
    question: str
    schema: _Object | None
    path: str | None
    waits: bool


class _Note(_AboutACall, total=False):
    session: str
    doing: str
    denied: str
    cancels: list[str]
    question: _Question
    spend: tuple[_Number | None, _Whole, _Whole]


class _Failure(TypedDict):
    type: str
    message: str


class _Result(_AboutACall):
    status: Literal["ok", "failed", "cancelled"]
    elapsed: _Number
    spent: tuple[_Number, _Whole, _Whole]
    skipped: NotRequired[_Number]
    error: NotRequired[_Failure | None]


class _Log(_Row):
    text: str
    level: str


class _Files(_Row):
    seen: dict[str, str]
    stopped: NotRequired[_Number]


class _Brake(TypedDict):
    kind: str
    message: str


class _End(_Row):
    status: Literal["ok", "partial", "failed", "braked", "paused", "interrupted"]
    finished: bool
    seconds: NotRequired[_Number]
    error: NotRequired[_Failure | None]
    brake: NotRequired[_Brake | None]


_TYPES = {
    each.__name__.removeprefix("_").lower(): each
    for each in (_Run, _Attempt, _Reuse, _Call, _Start, _Note, _Result, _Log, _Files, _End)
}


@cache
def _validator(type: str) -> Any:
    return TypeAdapter(_TYPES[type]).validator.validate_python


def fits(row: Row) -> bool:
    if not isinstance(type := row.get("type"), str) or type not in _TYPES:
        return False
    try:
        _validator(type)(row)
    except ValidationError:
        return False
    return True
