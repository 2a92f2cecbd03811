"""Refusals at run time, for what the compile policy cannot see in the text.

Confinement would stop all of this too, but with a bare EPERM, or a `Path.exists()` that is quietly
false. A flow gets its own builtins, and views of the modules that it may use only in part; the
libraries around it keep the real ones.
"""

import asyncio
import builtins
import importlib
import pathlib
import sys
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import Any, NoReturn

from pyflow._sandbox.child import library, policy
from pyflow.errors import NotAllowed


class ImportNotAllowed(NotAllowed, ImportError):
    """Lets `except ImportError` work around an optional import."""


def flow_builtins() -> dict[str, Any]:
    """The built-in names as a flow has them, but for `__import__`."""
    refused = {name: _refuser(name, advice) for name, advice in library.BUILTINS.items()}
    return {**vars(builtins), **refused, "getattr": _getattr, "exit": sys.exit, "quit": sys.exit}


def guard_methods() -> None:
    """Make the methods of paths and loops that reach outside say what to use instead."""
    for cls, called, methods in (
        (pathlib.Path, "Path", library.PATH_METHODS),
        (asyncio.AbstractEventLoop, "loop", library.LOOP_METHODS),
    ):
        for name, advice in methods.items():
            if hasattr(cls, name):
                setattr(cls, name, _refuser(f"{called}.{name}", advice))


def library_module(name: str) -> ModuleType:
    """The module `name`, as a flow sees it."""
    if refusal := library.refusal(name):
        raise ImportNotAllowed(refusal)
    module = importlib.import_module(name)
    return _view(name) if name in library.GUARDED else module


@cache
def _view(name: str) -> ModuleType:
    module = sys.modules[name]

    def lookup(attribute: str) -> Any:
        dotted = f"{name}.{attribute}"
        if attribute == "__all__":
            names = getattr(module, "__all__", None) or dir(module)
            return [n for n in names if n[0] != "_" and not library.refusal(f"{name}.{n}")]
        if refusal := library.refusal(dotted):
            raise NotAllowed(refusal)
        if dotted in library.GUARDED:
            return library_module(dotted)
        value = getattr(module, attribute)
        if name != "sys":  # Its streams are swapped as the flow runs.
            setattr(view, attribute, value)
        return value

    view = ModuleType(name, module.__doc__)
    vars(view).update(__getattr__=lookup, __dir__=lambda: dir(module))
    return view


def _refuser(name: str, advice: str) -> Callable[..., NoReturn]:
    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise NotAllowed(library.refuse(name, advice))

    return refuse


def _getattr(target: object, name: str, /, *default: object) -> Any:
    if name in policy.INTERNALS:
        raise NotAllowed(policy.internals_refusal(name))
    return getattr(target, name, *default)
