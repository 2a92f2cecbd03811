"""Packing an inline flow: a function, with all that it refers to, for `child.inline` to unpack.

The child can import none of the user's modules, so their functions and classes go by value. What it
could not rebuild, or a file would be refused for, is refused here, where the cause is known.
"""

import base64
import dataclasses
import inspect
import io
import linecache
import marshal
import os
import random
import re
import sys
import threading
import typing
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import lru_cache, partial
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import cloudpickle
from pydantic import BaseModel

from pyflow._base.protocol import Module, Program
from pyflow._sandbox.child import library, policy
from pyflow.errors import UsageError

_PICKLE_LIMIT = 8 << 20
_PUBLIC_NAMES = {"posix": "os", "_io": "io", "posixpath": "os.path", "genericpath": "os.path"}
# What pickles and generated methods refer to, whether or not the flow's author could.
_PLUMBING = library.PACKAGES | {
    "builtins",
    "cloudpickle",
    "copyreg",
    "marshal",
    "typing_inspection",
}
_HOST_GENERATOR = vars(random)["_inst"]
# dataclasses knows these by identity, which a copy would not have.
_SENTINELS = {
    id(getattr(dataclasses, name)): name for name in ("MISSING", "KW_ONLY", "_HAS_DEFAULT_FACTORY")
}
_by_value_lock = threading.Lock()  # cloudpickle's list of modules that go by value is global.
_violations = lru_cache(16)(policy.violations)


def pack(function: Callable[..., Any]) -> Program:
    inner = function
    while isinstance(inner, partial):
        inner = inner.func
    inner = inspect.unwrap(inner)
    if not (inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(inner)):
        raise UsageError(
            f"a flow is a path or an async function, not {function!r}: define it with "
            "`async def`, and pass it without calling it"
        )
    stream = io.BytesIO()
    with _by_value_lock, ExitStack() as registrations:
        pickler = _Pickler(stream, registrations, str(inner.__module__).partition(".")[0])
        pickler.annotated.append(inner)
        try:
            pickler.dump(function)
            for definition in pickler.annotated:  # It grows as it is read.
                pickler.dump((str(definition.__module__), _named_in_annotations(definition)))
        except Exception as error:
            pickler.check()  # Where the policy has an objection, it knows the line as well.
            code = inner.__code__
            raise UsageError(
                f"{code.co_filename}:{code.co_firstlineno}: `{inner.__name__}` refers to something "
                f"that cannot go into the sandbox: {error}. An inline flow takes a copy of every "
                "variable that it uses; pass plain data, or use `args`"
            ) from None
    pickler.check()
    if stream.tell() > _PICKLE_LIMIT:
        raise UsageError(
            f"`{inner.__name__}` and the variables that it uses are over the limit of "
            f"{_PICKLE_LIMIT >> 20} MiB; have it read large data with `read_text`"
        )
    entry = f"<{inner.__module__}>"
    sourceless = Module(file=inner.__code__.co_filename, source="", package=False)
    return {
        "name": inner.__name__,
        "entry": entry,
        "modules": {entry: sourceless} | pickler.sources(),
        "pickle": base64.b64encode(stream.getvalue()).decode(),
    }


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, stream: io.BytesIO, registrations: ExitStack, own_package: str) -> None:
        super().__init__(stream)
        self._own_package = own_package
        self._registrations = registrations
        self._functions: list[FunctionType] = []
        self._classes: list[type] = []
        self.annotated: list[Any] = []

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, MethodType | BuiltinMethodType) and obj.__self__ is _HOST_GENERATOR:
            return getattr, (random, obj.__name__)  # Else the host's random state would go along.
        if isinstance(obj, CodeType):
            return marshal.loads, (marshal.dumps(obj),)  # cloudpickle would drop the file's name.
        if sentinel := _SENTINELS.get(id(obj)):
            return getattr, (dataclasses, sentinel)
        if obj is os.environ:
            raise UsageError(library.refusal("os.environ"))
        if isinstance(obj, ModuleType):
            if obj.__name__ != "_pytest.assertion.rewrite":
                self._admit(obj.__name__, "")
        elif type(obj).__name__ == "TypeAliasType" and not _is_library(obj.__module__):
            rebuild = partial(obj.__class__, type_params=obj.__type_params__)
            return rebuild, (obj.__name__, obj.__value__)  # Its own way is by reference.
        elif isinstance(obj, type | FunctionType | BuiltinMethodType):
            users = self._admit(obj.__module__ or "builtins", obj.__name__)
            if users and isinstance(obj, type):
                return self._reduce_class(obj)
            # A library's wrapper takes the `__module__` of what it wraps, but not its globals.
            if users and isinstance(obj, FunctionType) and not _is_library(_home(obj)):
                self._functions.append(obj)
        return super().reducer_override(obj)

    def check(self) -> None:
        """Hold the lines of every function that travels to the compile policy."""
        problems = [
            f"{file}:{line}: {message}"
            for (_, file), numbers in self._lines().items()
            for line, message in _violations("".join(linecache.getlines(file)), file)
            if line in numbers and not message.startswith("SyntaxError")  # A notebook's `await`.
        ]
        if problems:
            raise UsageError("\n".join(problems)) from None

    def sources(self) -> dict[str, Module]:
        """The lines that travel, for tracebacks."""
        texts = {f"<{cls.__module__}>": ("", "") for cls in self._classes}
        for (module, file), numbers in self._lines().items():
            lines = enumerate(linecache.getlines(file)[: max(numbers)], 1)
            key = f"<{module}>"
            while texts.get(key, ("", ""))[0]:  # A notebook has a file for each cell.
                key = f"<{key}>"
            texts[key] = file, "".join(text if n in numbers else "\n" for n, text in lines)
        return {
            key: {"file": file or key, "source": source, "package": False}
            for key, (file, source) in texts.items()
        }

    def _admit(self, module_name: str, name: str) -> bool:
        """Whether this is the user's own code, which is then set to go by value."""
        top = module_name.partition(".")[0]
        module = sys.modules.get(module_name)
        if _is_library(module_name):
            public = _PUBLIC_NAMES.get(module_name, module_name)
            plumbing = top in _PLUMBING or public.startswith("_")
            if refusal := not plumbing and library.refusal(f"{public}.{name}".rstrip(".")):
                raise UsageError(refusal)
            return False
        installed = re.search(r"/(site|dist)-packages/", getattr(module, "__file__", None) or "")
        if installed and top != self._own_package:
            raise UsageError(f"`{top}` is not among the packages that a flow can use")
        if module and module_name not in cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(module)
            self._registrations.callback(cloudpickle.unregister_pickle_by_value, module)
        return True

    def _reduce_class(self, cls: type) -> Any:
        self._classes.append(cls)
        self.annotated.append(cls)
        if issubclass(cls, BaseModel):
            cls.model_rebuild(raise_errors=False)  # One with a forward reference does not pickle.
        make, (kind, name, bases, *details), (state, slots), *rest = super().reducer_override(cls)
        if typing.is_typeddict(cls) and bases == (dict,):
            bases = (typing.TypedDict,)  # On 3.11 a subclass forgets what it was made from.
        if annotations := inspect.get_annotations(cls):
            state["__annotations__"] = annotations  # From 3.14 on they are not in the class's dict.
        if state.get("__pydantic_complete__"):
            # A model remembers every local of the function that defined it: fixtures and all.
            state["__pydantic_parent_namespace__"] = None
        return make, (kind, name, bases, *details), (state, slots), *rest

    def _lines(self) -> dict[tuple[str, str], set[int]]:
        lines: dict[tuple[str, str], set[int]] = {}
        for function in self._functions:
            code = function.__code__
            if linecache.getlines(code.co_filename):
                last = max(
                    end or 0 for inner in _nested(code) for _, end, *_ in inner.co_positions()
                )
                place = _home(function), code.co_filename
                lines.setdefault(place, set()).update(range(code.co_firstlineno, last + 1))
        return lines


def _home(function: FunctionType) -> str:
    return str(function.__globals__.get("__name__"))


def _is_library(module_name: str) -> bool:
    top = module_name.partition(".")[0]
    return top in _PLUMBING or top in sys.stdlib_module_names


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _named_in_annotations(definition: Any) -> dict[str, Any]:
    """The globals that pydantic will look for when it evaluates string annotations."""
    module = sys.modules.get(definition.__module__)
    known = getattr(definition, "__globals__", None) or getattr(module, "__dict__", {})
    annotations = map(str, inspect.get_annotations(definition).values())
    quoted = (text for text in annotations if not text.startswith("<"))
    names = {name for text in quoted for name in re.findall(r"(?<![\w.])\w+", text)}
    return {name: known[name] for name in sorted(names) if name in known}
