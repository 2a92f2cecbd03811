"""From a `Program` to its `main`: check the text, then import it from memory.

Programs share a *folder*, and so share modules and their classes, as long as they agree on what
each name means. One that has a different `helpers` gets a folder of its own. Modules go into
`sys.modules` because dataclasses and pydantic look there, under another name if theirs is taken.
"""

import builtins
import importlib.util
import inspect
import linecache
import sys
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

from pyflow._base.protocol import Module, Program
from pyflow._sandbox.child import guards, identity, library
from pyflow._sandbox.child.policy import violations
from pyflow.errors import UsageError

_RIGHT_FORM = 'write it as:\n\n    async def main(topic: str = "bugs") -> str:\n        ...'
_MOST_SHOWN = 20


def load(program: Program, *, policy: bool = True) -> Callable[..., Any]:
    """Run the program's top level, and give its `main`."""
    for module in program["modules"].values():
        # With no modification time, linecache never goes looking for the file.
        lines = [f"{line}\n" for line in module["source"].split("\n")]
        linecache.cache[module["file"]] = len(module["source"]), None, lines, module["file"]
    if policy:
        guards.guard_methods()
    if pickled := program.get("pickle"):
        from pyflow._sandbox.child import inline

        identity.flow_modules.update(key.strip("<>") for key in program["modules"])
        return inline.unpickle(pickled, _Folder(policy).builtins)
    entry = program["modules"][program["entry"]]
    if program["entry"].startswith("<"):
        raise UsageError(
            f"{entry['file']}: {program['name']} was an inline flow, which a journal does not "
            "keep; give the function again"
        )
    folder = next((f for f in _folders if f.accepts(program, policy)), None) or _Folder(policy)
    folder.add(program)
    return _main(folder.module(program["entry"]), entry["file"], entry["source"])


def _main(module: ModuleType, file: str, source: str) -> Callable[..., Any]:
    main: Callable[..., Any] | None = vars(module).get("main")
    if main is None:
        raise UsageError(f"{file}:1: the flow has no `main`; {_RIGHT_FORM}")
    if inspect.iscoroutinefunction(main) or inspect.iscoroutinefunction(inspect.unwrap(main)):
        return main
    starts = ("def main", "async def main", "main ", "class main")
    line = next((n for n, text in enumerate(source.split("\n"), 1) if text.startswith(starts)), 1)
    raise UsageError(f"{file}:{line}: `main` must be an async function that returns; {_RIGHT_FORM}")


class _Folder:
    """Modules that can import one another."""

    def __init__(self, policy: bool) -> None:
        self._policy = policy
        self._sources: dict[str, Module] = {}
        self._loaded: dict[str, ModuleType] = {}
        self._public_names: dict[str, str] = {}
        names = guards.flow_builtins() if policy else vars(builtins)
        self.builtins = {**names, "__import__": self._import}
        _folders.append(self)

    def accepts(self, program: Program, policy: bool) -> bool:
        return policy == self._policy and all(
            self._sources.get(name, module)["source"] == module["source"]
            for name, module in program["modules"].items()
        )

    def add(self, program: Program) -> None:
        """Take in the program's modules, once all of them have passed the policy."""
        new = {name: m for name, m in program["modules"].items() if name not in self._sources}
        problems = [
            f"{module['file']}:{line}: {message}"
            for module in (new.values() if self._policy else ())
            for line, message in violations(module["source"], module["file"], program["modules"])
        ]
        if len(problems) > _MOST_SHOWN:
            problems[_MOST_SHOWN:] = [f"and {len(problems) - _MOST_SHOWN} more"]
        if problems:
            raise UsageError("\n".join(problems))
        self._sources.update(new)

    def module(self, name: str) -> ModuleType:
        if name in self._loaded:
            return self._loaded[name]
        if name not in self._sources:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        parent, _, leaf = name.rpartition(".")
        if parent:
            self.module(parent)
        if name not in self._loaded:  # The parent may have imported it.
            self._execute(name)
            if parent:
                setattr(self._loaded[parent], leaf, self._loaded[name])
        return self._loaded[name]

    def _execute(self, name: str) -> None:
        found = self._sources[name]
        module = ModuleType(self._public_name(name))
        module.__file__ = found["file"]
        module.__package__ = name if found["package"] else name.rpartition(".")[0]
        vars(module)["__builtins__"] = self.builtins
        identity.flow_modules.add(module.__name__)
        self._loaded[name] = sys.modules[module.__name__] = module
        try:
            exec(compile(found["source"], found["file"], "exec", dont_inherit=True), vars(module))
        except BaseException:
            del self._loaded[name], sys.modules[module.__name__]
            raise

    def _public_name(self, name: str) -> str:
        top, dot, rest = name.partition(".")
        if top not in self._public_names:
            free = top
            while free in sys.modules or free in sys.stdlib_module_names:
                free += "_"
            self._public_names[top] = free
        return self._public_names[top] + dot + rest

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: object = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        # A statement passes a tuple or None; a list is C code at work, as in `strptime`.
        if isinstance(fromlist, list):
            return builtins.__import__(name)
        if level:
            name = _absolute(name, (globals or {}).get("__package__") or "", level)
        top = name.partition(".")[0]
        if level or (top in self._sources and top not in library.IMPORTABLE):
            return self._import_sibling(name, fromlist or ())
        if not self._policy:
            return builtins.__import__(name, fromlist=fromlist or ())
        module = guards.library_module(name)
        for item in fromlist or ():
            if refusal := item != "*" and library.refusal(f"{name}.{item}"):
                raise guards.ImportNotAllowed(refusal)
        builtins.__import__(name, fromlist=fromlist or ())  # Some of the items may be modules.
        return module if fromlist else guards.library_module(top)

    def _import_sibling(self, name: str, fromlist: Sequence[str]) -> ModuleType:
        # `from . import helpers` at the top names the folder itself.
        module = self.module(name) if name else ModuleType("the flow's folder")
        if not fromlist:
            return self.module(name.partition(".")[0])
        for item in getattr(module, "__all__", ()) if "*" in fromlist else fromlist:
            inner = f"{name}.{item}".lstrip(".")
            if inner in self._sources and not hasattr(module, item):
                setattr(module, item, self.module(inner))
        return module


def _absolute(name: str, package: str, level: int) -> str:
    """Resolve a relative import as if the flow's folder were a package."""
    try:
        resolved = importlib.util.resolve_name("." * level + name, f"top.{package}".rstrip("."))
    except ImportError:
        raise ImportError("a flow cannot import from above its own folder") from None
    return resolved.partition(".")[2]


_folders: list[_Folder] = []
