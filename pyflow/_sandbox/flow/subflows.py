"""One flow inside another."""

import os
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from types import ModuleType
from typing import Any, TypeVar, overload

from pyflow._base.protocol import MAX_SUBFLOW_DEPTH, Program
from pyflow._sandbox.flow import arguments
from pyflow._sandbox.flow.calls import call, running_loop
from pyflow.errors import FlowError

_T = TypeVar("_T")

_depth = ContextVar("subflow depth", default=0)
loader: ContextVar[Callable[[Program], arguments.Main]] = ContextVar("loader")


@overload
async def subflow(flow: Callable[..., Awaitable[_T]], /, **args: Any) -> _T: ...
@overload
async def subflow(flow: str | os.PathLike[str] | ModuleType, /, **args: Any) -> Any: ...
async def subflow(flow: Any, /, **args: Any) -> Any:
    """Run another flow on this run's journal and limits: a name, a path, a module or a function."""
    running_loop("subflow")
    if _depth.get() >= MAX_SUBFLOW_DEPTH:
        raise FlowError(f"subflows are nested deeper than the limit of {MAX_SUBFLOW_DEPTH}")
    if isinstance(flow, str | os.PathLike):
        flow = loader.get()(await call("flow", name=os.fspath(flow)))
    main = getattr(flow, "main", flow)
    if not callable(main):
        raise TypeError(
            'subflow() takes a flow and its arguments: write subflow("audit", path="src")'
        )
    outside = _depth.get()
    _depth.set(outside + 1)
    try:
        return await main(**arguments.from_flow(main, args))
    finally:
        _depth.set(outside)
