"""Everything that a flow may need from the disk, fetched before the walls go up.

Running a module costs far more than reading it. So only what every flow needs is imported; the rest
is put on a shelf in memory, and runs if a flow imports it. Extension modules cannot wait, since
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
from importlib.machinery import BuiltinImporter, FrozenImporter, ModuleSpec
from types import ModuleType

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
    pickle shutil stringprep sysconfig tempfile typing_inspection zipfile
"""
_PARTS_OF_PYFLOW = "pyflow._sandbox.child pyflow._sandbox.flow pyflow._base.text pyflow.patterns"
_NEVER_NEEDED = {"__main__", "__pycache__", "v1", "mypy"}


class _Shelf:
    """Finds and loads modules from memory."""

    def __init__(self) -> None:
        self._modules: dict[str, tuple[str, bytes, bool]] = {}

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


_shelf = _Shelf()


def preload(*, everything: bool) -> None:
    """Import or shelve it all. A fork server imports `everything`, since it pays only once."""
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
            _shelf.add(module, file)
    if everything:
        with warnings.catch_warnings(action="ignore"):
            for name in ("cloudpickle", "pyflow.patterns", *sorted(library.IMPORTABLE)):
                with suppress(ImportError):
                    importlib.import_module(name)


def seal() -> None:
    """Import from the shelf alone from now on, so that a flow behaves alike with no walls."""
    sys.meta_path[:] = [BuiltinImporter, FrozenImporter, _shelf]
    gc.freeze()
    gc.set_threshold(10_000)  # A fan-out makes many tasks and little garbage.
    gc.enable()


def _load_pydantic() -> None:
    # Plugins are other people's code, and merely looking for them takes a tenth of the boot.
    plugins = sys.modules["pydantic.plugin._loader"] = ModuleType("pydantic.plugin._loader")
    vars(plugins)["get_plugins"] = tuple
    if sys.version_info < (3, 12):
        import typing

        import typing_extensions

        # pydantic refuses the TypedDict of 3.11.
        for name in ("TypedDict", "is_typeddict"):
            setattr(typing, name, getattr(typing_extensions, name))

    from pydantic import BaseModel, Field, TypeAdapter

    class Sample(BaseModel):
        line: int = Field(ge=1)

    TypeAdapter(list[Sample]).json_schema()


def _load_time_zones() -> None:
    """Serve `zoneinfo` from the tzdata package, which is the same on every machine."""
    import zoneinfo

    folder = importlib.import_module("tzdata").__path__[0]
    keys = _read(f"{folder}/zones").decode().split()
    zones = {key: _read(f"{folder}/zoneinfo/{key}") for key in keys}

    def load_tzdata(key: str) -> io.BytesIO:
        if key not in zones:
            raise zoneinfo.ZoneInfoNotFoundError(f"No time zone found with key {key}")
        return io.BytesIO(zones[key])

    vars(sys.modules["zoneinfo._common"])["load_tzdata"] = load_tzdata
    vars(zoneinfo)["available_timezones"] = lambda: set(zones)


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
