"""What a flow wants an answer to look like: a JSON Schema for the host, a validator for here."""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from pyflow._base.protocol import Json, check_nesting, encode

_Described = tuple[TypeAdapter[Any], dict[str, Any]]
_described: dict[str, tuple[object, _Described]] = {}


class Shape:
    """The shape of one call's answer.

    The host has each value checked before it journals it, so that the flow's own validators can
    send an answer back for repair. What passed is kept, and so is validated only once.
    """

    def __init__(
        self, schema: dict[str, Any] | None = None, adapter: TypeAdapter[Any] | None = None
    ) -> None:
        self.schema = schema
        self.check: Callable[[Json], None] | None = self._check if adapter else None
        self._adapter = adapter
        self._passed: list[Any] = []

    @classmethod
    def of(cls, schema: Any) -> "Shape":
        if schema is None or schema is str:
            return cls()
        if isinstance(schema, Mapping):
            check_nesting(dict(schema), "the schema")
            return cls(dict(schema))
        adapter, described = _describe(schema)
        return cls(described, adapter)

    def _check(self, value: Json) -> None:
        assert self._adapter is not None
        self._passed = [self._adapter.validate_json(encode(value))]

    def take(self, value: Json) -> Any:
        """The delivered value, as the type that the flow asked for."""
        if self._adapter is None:
            return value
        if not self._passed:
            self._check(value)
        return self._passed[0]


def _describe(schema: Any) -> _Described:
    # By repr as well as by value, because Literal["a", "b"] equals Literal["b", "a"].
    known = _described.get(repr(schema))
    if known is None or known[0] != schema:
        try:
            adapter: TypeAdapter[Any] = TypeAdapter(schema)
            known = _described[repr(schema)] = schema, (adapter, adapter.json_schema())
        except (PydanticUserError, NameError, SyntaxError) as error:
            raise TypeError(
                f"schema={schema!r} cannot describe an answer. Give a type, such as bool, "
                f"list[str] or a pydantic model, or a JSON Schema dict. ({error})"
            ) from None
    return known[1]


def explain(error: Exception, most: int = 10) -> str:
    """Why a value did not validate, in a few lines."""
    if not isinstance(error, ValidationError):
        return f"{type(error).__name__}: {error}"
    problems = [
        f"{'.'.join(map(str, problem['loc'])) or 'value'}: {problem['msg']}"
        for problem in error.errors()[:most]
    ]
    return "; ".join(problems)
