"""Changes to built-in types, which Python itself offers no way to make.

A subclass would not do: pydantic and `isinstance` need the real `datetime`, and nothing can stand
in for `None` or `type`. A type's methods live in a dict that `gc` can reach; its hash is a C slot.

This is the one place that depends on CPython's memory layout. Without it, a set of a flow's objects
would have another order in each process, and a prompt made from it would be paid for again. The
layout is checked before each write, and `requires-python` ends at the last version that was tested.
"""

import ctypes
import gc
import sys

# `tp_hash`: its number for `PyType_GetSlot`, and its place in `PyTypeObject`.
_HASH_SLOT = 59
_HASH_OFFSET = object.__basicsize__ + 13 * ctypes.sizeof(ctypes.c_void_p)

_get_slot = ctypes.pythonapi.PyType_GetSlot
_get_slot.restype = ctypes.c_void_p
_replaced: list[object] = []  # C code may hold borrowed references to these.


class _HashedInPython:
    """Its slot is the C function that looks `__hash__` up and calls it."""

    def __hash__(self) -> int:
        return 0


def replace(cls: type, name: str, value: object) -> None:
    """`setattr(cls, name, value)`, for a type that refuses it."""
    (namespace,) = gc.get_referents(cls.__dict__)
    _replaced.append(namespace.get(name))
    namespace[name] = value
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(cls))


def hash_by_method(cls: type) -> None:
    """Make `hash()` of the instances of `cls` call `__hash__`, as it does for a Python class."""
    slot = ctypes.c_void_p.from_address(id(cls) + _HASH_OFFSET)
    if slot.value != _get_slot(ctypes.py_object(cls), _HASH_SLOT):
        raise RuntimeError("this Python lays out its types in a way that pyflow does not know")
    slot.value = _get_slot(ctypes.py_object(_HashedInPython), _HASH_SLOT)


def fix_hash_of_none() -> None:
    """Give `None` the hash that it has from Python 3.12 on; before, it was an address."""
    if sys.version_info < (3, 12):
        replace(type(None), "__hash__", (0xFCA86420).__int__)
        hash_by_method(type(None))
