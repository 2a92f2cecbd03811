"""Hashes and reprs that do not depend on where an object lies in memory.

The order of a set, and any prompt built from one, follows from hashes, and a plain object's hash
is its address. Here the flow's own objects get a made-up one when first hashed or shown, and its
classes and functions hash by name. Everything else keeps its address, which tables already hold.
"""

import weakref
from random import Random
from types import FunctionType
from typing import Any

from pyflow._sandbox.child import slots
from pyflow._sandbox.flow import ambient

flow_modules: set[str] = set()
"""The `__module__` of everything that counts as the flow's own."""

_address_hash, _address_repr = object.__hash__, object.__repr__
_numbers: dict[int, int] = {}
_anchors: dict[int, object] = {}


def install() -> None:
    """Takes effect for every class and function, and for instances of classes made from now on."""
    slots.replace(object, "__hash__", _hash)
    slots.replace(object, "__repr__", _repr)
    kinds: list[type] = [FunctionType, type]
    while kinds:
        kind = kinds.pop()
        slots.hash_by_method(kind)
        kinds += type.__subclasses__(kind)


def _hash(self: Any) -> int:
    if (number := _numbers.get(id(self))) is not None:
        return number
    if issubclass(type(self), (type, FunctionType)):
        # Remembered even when it is an address, because `__module__` can be assigned later.
        return _remember(self, hash(self.__name__) if _is_ours(self) else _address_hash(self))
    return _remember(self, _next_number()) if _is_ours(type(self)) else _address_hash(self)


def _repr(self: object) -> str:
    cls = type(self)
    if not _is_ours(cls):
        return _address_repr(self)
    return f"<{cls.__module__}.{cls.__qualname__} object at {_hash(self):#x}>"


def _is_ours(definition: object) -> bool:
    module = getattr(definition, "__module__", None)
    return isinstance(module, str) and module in flow_modules


def _next_number() -> int:
    """From a generator beside the task's own: no other task shifts it, and it shifts no draw."""
    stream = ambient.stream()
    if "addresses" not in vars(stream):
        vars(stream)["addresses"] = Random(hash(stream.getstate()))
    number: int = vars(stream)["addresses"].getrandbits(47)
    return number


def _remember(thing: object, number: int) -> int:
    address = id(thing)

    def forget(_: object) -> None:
        del _numbers[address], _anchors[address]

    try:
        _anchors[address] = weakref.ref(thing, forget)
    except TypeError:
        _anchors[address] = thing  # Its death cannot be seen, so its address must not be reused.
    _numbers[address] = number
    return number
