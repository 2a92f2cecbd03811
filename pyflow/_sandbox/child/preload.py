"""Everything that a flow may need from the disk, fetched before it is confined.

Running a module costs far more than reading it. So only what every flow needs is imported; the rest
is kept in memory, and runs if a flow imports it. Extension modules cannot wait, since
loading one opens a file.
"""

import gc
import importlib
import importlib.util
import io
import marshal
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import BuiltinImporter, FrozenImporter, ModuleSpec
from types import ModuleType
from typing import IO, Any

from pyflow._sandbox.child import library

_EXTENSIONS = """
    _bisect _blake2 _contextvars _csv _decimal _elementtree _hashlib _heapq _json _md5 _opcode
    _pickle _queue _sha1 _sha2 _sha256 _sha3 _sha512 _statistics _struct _typing _zoneinfo array
    binascii cmath grp math pyexpat unicodedata zlib
    _multibytecodec _codecs_cn _codecs_hk _codecs_iso2022 _codecs_jp _codecs_kr _codecs_tw
"""
# What the importable modules import for themselves, on one version of Python or another.
_SUPPORT = """
    _ast_unparse _colorize _compat_pickle _markupbase _py_warnings _pydatetime _pylong _strptime
    _threading_local cloudpickle copyreg encodings gettext glob importlib locale ntpath nturl2path
    pickle shutil stringprep sysconfig tempfile typing_inspection tzdata zipfile
"""
_PARTS_OF_PYFLOW = "pyflow._sandbox.child pyflow._sandbox.flow pyflow._base.text pyflow.patterns"
_NEVER_NEEDED = {"__main__", "__pycache__", "v1", "mypy"}


@dataclass(frozen=True)
class _Resource:
    """A file or folder of a package, with as much of `Traversable` as `zoneinfo` needs."""

    files_by_path: dict[str, bytes]
    path: str

    def files(self) -> "_Resource":
        return self

    def joinpath(self, name: str) -> "_Resource":
        return _Resource(self.files_by_path, f"{self.path}/{name}")

    def is_dir(self) -> bool:
        return False

    def open(self, mode: str = "r", encoding: str | None = None) -> IO[Any]:
        if self.path not in self.files_by_path:
            raise FileNotFoundError(self.path)
        data = io.BytesIO(self.files_by_path[self.path])
        return data if "b" in mode else io.TextIOWrapper(data, encoding)


class _MemoryImporter:
    """Finds and loads modules from memory, and serves their data to `importlib.resources`."""

    def __init__(self) -> None:
        self._modules: dict[str, tuple[str, bytes, bool]] = {}
        self.resources: dict[str, bytes] = {}

    def add(self, name: str, file: str) -> None:
        if name not in sys.modules:
            bytecode = _cached_bytecode(file)
            self._modules[name] = file, bytecode or _read(file), bool(bytecode)

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if name not in self._modules:
            return None
        file = self._modules[name][0]
        spec = ModuleSpec(name, self, origin=file, is_package=file.endswith("/__init__.py"))  # type: ignore[arg-type]
        spec.has_location = True
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        file, data, compiled = self._modules[module.__spec__.name]
        code = marshal.loads(data) if compiled else compile(data, file, "exec", dont_inherit=True)
        exec(code, vars(module))

    def get_resource_reader(self, package: str) -> _Resource:
        return _Resource(self.resources, package.replace(".", "/"))


_importer = _MemoryImporter()


def preload(*, everything: bool) -> None:
    """Import or store it all. A fork server imports `everything`, since it pays only once."""
    gc.disable()
    sys.modules["ssl"] = None  # type: ignore[assignment]  # asyncio does without it.
    for name in _EXTENSIONS.split():
        with suppress(ImportError):
            importlib.import_module(name)
    _load_pydantic()
    _load_time_zones()
    importlib.import_module("pyflow._sandbox.flow.runtime")
    importlib.import_module("pyflow._documents")  # It reads files as it loads.
    for name in (*library.IMPORTABLE - {"pyflow"}, *_SUPPORT.split(), *_PARTS_OF_PYFLOW.split()):
        for module, file in _files(name):
            _importer.add(module, file)
    if everything:
        with warnings.catch_warnings(action="ignore"):
            for name in ("cloudpickle", "pyflow.patterns", *sorted(library.IMPORTABLE)):
                with suppress(ImportError):
                    importlib.import_module(name)


def seal() -> None:
    """Import from memory alone from now on, so that a flow behaves alike when unconfined."""
    sys.meta_path[:] = [BuiltinImporter, FrozenImporter, _importer]
    gc.freeze()
    gc.set_threshold(10_000)  # A fan-out makes many tasks and little garbage.
    gc.enable()


def _load_pydantic() -> None:
    if sys.version_info < (3, 12):
        import typing

        import typing_extensions

        # pydantic refuses the TypedDict of 3.11.
        for name in ("TypedDict", "is_typeddict"):
            setattr(typing, name, getattr(typing_extensions, name))

    from pydantic import BaseModel, Field, TypeAdapter

    # Its first use loads the rest, and looks for plugins: the child's path has none to find.
    class Sample(BaseModel):
        line: int = Field(ge=1)

    TypeAdapter(list[Sample]).json_schema()


def _load_time_zones() -> None:
    """`zoneinfo` has no path to search here, so it asks tzdata: the same on every machine."""
    spec = importlib.util.find_spec("tzdata")
    assert spec and spec.origin
    folder = os.path.dirname(spec.origin)
    keys = _read(f"{folder}/zones").decode().split()
    for path in ("zones", *(f"zoneinfo/{key}" for key in keys)):
        _importer.resources[f"tzdata/{path}"] = _read(f"{folder}/{path}")


def _files(name: str) -> Iterator[tuple[str, str]]:
    """The module `name` and all the modules under it, each with its source file."""
    spec = importlib.util.find_spec(name)
    if spec is None or not (spec.origin or "").endswith(".py"):
        return
    assert spec.origin
    if spec.submodule_search_locations:
        yield from _package_files(name, os.path.dirname(spec.origin))
    else:
        yield name, spec.origin


def _package_files(package: str, folder: str) -> Iterator[tuple[str, str]]:
    for entry in os.scandir(folder):
        stem, suffix = os.path.splitext(entry.name)
        if stem in _NEVER_NEEDED:
            continue
        if entry.is_dir():
            yield from _package_files(f"{package}.{stem}", entry.path)
        elif suffix == ".py":
            yield package if stem == "__init__" else f"{package}.{stem}", entry.path


def _cached_bytecode(file: str) -> bytes | None:
    """The marshalled code of a module, if Python has a fresh copy."""
    with suppress(OSError):
        cached, source = _read(importlib.util.cache_from_source(file)), os.stat(file)
        stamp = (0, int(source.st_mtime) & 0xFFFFFFFF, source.st_size)
        header = importlib.util.MAGIC_NUMBER + b"".join(n.to_bytes(4, "little") for n in stamp)
        if cached.startswith(header):
            return cached[len(header) :]
    return None


def _read(file: str) -> bytes:
    with io.FileIO(file) as stream:
        return stream.readall()
