"""Unpickling an inline flow, so that it gets the builtins and modules that a file would.

The host sends a series of pickles: the function, then any number of `(module, names)`, which hold
what string annotations refer to and code does not.
"""

import base64
import io
import pickle
import sys
import typing
from collections.abc import Callable
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from pyflow._sandbox.child import library
from pyflow.errors import UsageError

# What pytest's rewritten `assert` calls, without pytest.
_ASSERT_HELPERS = SimpleNamespace(
    _saferepr=repr,
    _should_repr_global_name=lambda value: not callable(value),
    _call_reprcompare=lambda operators, results, texts, values: " and ".join(texts),
    _format_boolop=lambda texts, is_or: (" or " if is_or else " and ").join(texts),
    _format_assertmsg=lambda message: str(message).replace("%", "%%"),
    _format_explanation=lambda text: text.replace("\n>", "\n").partition("\n{")[0],
    _check_if_assertion_pass_impl=lambda: False,
)


def unpickle(pickled: str, flow_builtins: dict[str, Any]) -> Callable[..., Any]:
    data = base64.b64decode(pickled)
    stream = io.BytesIO(data)
    unpickler = _Unpickler(stream, flow_builtins)
    try:
        function: Callable[..., Any] = unpickler.load()
        while stream.tell() < len(data):
            module, names = unpickler.load()
            vars(sys.modules.setdefault(module, ModuleType(module))).update(names)
            for namespace in unpickler.namespaces:
                if namespace.get("__name__") == module:
                    namespace.update(names)
    except Exception as error:
        raise UsageError(
            f"the inline flow uses something that cannot be rebuilt in the sandbox: {error}"
        ) from None
    for namespace in unpickler.namespaces:
        namespace["__builtins__"] = flow_builtins  # cloudpickle puts the real ones back.
    return function


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, flow_builtins: dict[str, Any]) -> None:
        super().__init__(stream)
        self._builtins = flow_builtins
        self.namespaces: list[dict[str, Any]] = []

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("cloudpickle") and name in ("_make_function", "subimport"):
            return self._function if name == "_make_function" else self._module
        if (module, name) == ("typing", "_TypedDictMeta"):
            return type(typing.TypedDict("Any", {}))  # type: ignore[operator]  # See the preload.
        return super().find_class(module, name)

    def _function(self, code: Any, namespace: dict[str, Any], *rest: Any) -> FunctionType:
        namespace["__builtins__"] = self._builtins
        self.namespaces.append(namespace)
        return FunctionType(code, namespace, *rest)

    def _module(self, name: str) -> object:
        if name.startswith("_pytest"):
            return _ASSERT_HELPERS
        if name == "builtins":
            return SimpleNamespace(**self._builtins)
        if name == "posixpath":
            name = "os.path"
        if library.refusal(name):  # The host let it by, so it is a library's own business.
            __import__(name)
            return sys.modules[name]
        module: ModuleType = self._builtins["__import__"](name, fromlist=("__name__",))
        return module
