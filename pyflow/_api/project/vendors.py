"""Which vendors a project can use."""

from pathlib import Path

from pyflow._base.config import load_config
from pyflow.errors import UsageError
from pyflow.vendors._registry import BUILT_IN, settings_of, unusable

__all__ = ["BUILT_IN"]


def names(project: Path) -> list[str]:
    """The built-in vendors, then those in the config."""
    return list({**BUILT_IN, **load_config(project).vendors})


def require(project: Path, name: str) -> None:
    """Raise the `UsageError` that a run would, if this vendor cannot be used here."""
    if error := unusable(settings_of(name, load_config(project).vendors)):
        raise error


def problem(project: Path, name: str) -> str | None:
    """Why this vendor cannot be used here."""
    try:
        return settings_of(name, load_config(project).vendors).problem()
    except UsageError as error:
        return str(error)
