"""Asking a person."""

from collections.abc import Mapping
from typing import Any, TypeVar, overload

from typing_extensions import TypeForm

from pyflow._base.protocol import as_data, check_size
from pyflow._sandbox.flow import mistakes
from pyflow._sandbox.flow.calls import Pending, call
from pyflow._sandbox.flow.shapes import Shape
from pyflow.errors import Rejected

_T = TypeVar("_T")


@overload
async def ask(question: str, *, default: str = ..., label: str | None = None) -> str: ...
@overload
async def ask(
    question: str, *, schema: TypeForm[_T], default: _T = ..., label: str | None = None
) -> _T: ...
@overload
async def ask(
    question: str, *, schema: Mapping[str, Any], default: Any = ..., label: str | None = None
) -> Any: ...
async def ask(
    question: str, *, schema: Any = str, default: Any = ..., label: str | None = None
) -> Any:
    """A person's answer. With no terminal it is `default`; with no default either, the run pauses.

    Raises `Rejected` if they decline to answer.
    """
    mistakes.check_text(question, "the question")
    shape = Shape.of(schema)
    request = {"question": question, "schema": shape.schema, "label": label}
    if default is not ...:
        request["default"] = as_data(default, "the default")

    def check(decision: dict[str, Any]) -> None:
        if shape.check and "value" in decision:
            shape.check(decision["value"])

    decision = await Pending("ask", request, check).value()
    return shape.take(_unless_rejected(decision, label or question))


async def checkpoint(name: str, text: str, *, wait: bool = True) -> str:
    """Write `NN-name.md` in the run's folder, and give its text as the person left it.

    Under `--step` this waits for them, and their no raises `Rejected`. With `wait=False` it
    never does: that is for a record, such as a log, that needs no approval.
    """
    mistakes.check_text(text, "the checkpoint's text")
    check_size(text, "the checkpoint's text")
    left: str = _unless_rejected(await call("checkpoint", name=name, text=text, wait=wait), name)
    return left


def _unless_rejected(decision: dict[str, Any], what: str) -> Any:
    if (comment := decision.get("rejected")) is not None:
        raise Rejected(f"{what!r} was rejected: {comment or 'no reason given'}", comment=comment)
    return decision["value"]
