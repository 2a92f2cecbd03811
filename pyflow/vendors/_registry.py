"""From a vendor's name to its settings, and which vendor to use when none is named."""

from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from pyflow._base.config import validated
from pyflow._base.text import suggest
from pyflow.errors import UsageError
from pyflow.vendors._settings import VendorSettings

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

# In the order of detection: an agent, else a model API, else the embedded model.
BUILT_IN = {
    "claude": "acp",
    "codex": "acp",
    "opencode": "acp",
    "gemini": "acp",
    "qwen": "acp",
    "anthropic": "api",
    "openai": "api",
    "local": "local",
}

Tables = Mapping[str, Mapping[str, Any]]


@cache
def _types() -> "EntryPoints":
    from importlib.metadata import entry_points

    return entry_points(group="pyflow.vendors")


def settings_of(name: str, tables: Tables) -> VendorSettings:
    """The settings of the vendor `name`: built in, in the config's `tables`, or installed."""
    table = tables.get(name, {})
    kind = table.get("type", BUILT_IN.get(name, name))
    kinds = sorted(_types().names)
    if kind not in kinds:
        if name in tables:
            raise UsageError(f"[vendors.{name}] needs a type, one of: {', '.join(kinds)}")
        known = [*BUILT_IN, *tables]
        raise UsageError(
            f"there is no vendor {name!r}{suggest(name, known)}. Use one of {', '.join(known)}, "
            f"or add a [vendors.{name}] table to pyflow.toml"
        )
    try:
        model = _types()[kind].load()
    except Exception as error:
        raise UsageError(f"the vendor type {kind!r} failed to load: {error!r}") from error
    if not (isinstance(model, type) and issubclass(model, VendorSettings)):
        raise UsageError(f"the entry point {kind!r} is not a subclass of VendorSettings")
    return validated(model, {**table, "name": name, "type": kind}, f"[vendors.{name}]")


def unusable(settings: VendorSettings) -> UsageError | None:
    """The error to give for a vendor that cannot be used here."""
    if problem := settings.problem():
        return UsageError(f"the vendor {settings.name} cannot be used: {problem}")
    return None


def detect(tables: Tables) -> str:
    """The first built-in vendor that can be used here."""
    problems = []
    for name in BUILT_IN:
        problem = settings_of(name, tables).problem()
        if problem is None:
            return name
        problems.append(f"  {name}: {problem}")
    raise UsageError("\n".join(["no vendor is available. Any one of these will do:", *problems]))
