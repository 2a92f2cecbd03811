"""`cache info`, `cache prune` and `cache clear`."""

from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from pyflow._base.text import count, megabytes
from pyflow._cli import output
from pyflow._cli.options import current_project, json_option

if TYPE_CHECKING:
    from pyflow._api.project.cache import Cache, CacheSize

_dir_option = click.option("--cache-dir", metavar="DIR", help="The cache in this folder.")


@click.group()
def cache() -> None:
    """Inspect, prune or clear the answers that runs with --cache share."""


@cache.command()
@_dir_option
@json_option
def info(cache_dir: str | None, as_json: bool) -> None:
    """Say where the cache is, and how much it holds."""
    from pyflow._api.project.cache import cache_of

    cache = cache_of(current_project(), cache_dir)
    usage, settings = cache.usage(), cache.settings
    data = {**settings.model_dump(), "dir": str(cache.folder), **asdict(usage)}
    limits = f"of at most {settings.max_mb:g} MB, each for {settings.max_age / 86400:g} days"
    used_by = "Every run uses it" if settings.enabled else "Runs with --cache use it"
    held = f"{_amount(usage)} {limits}"
    output.print_either(as_json, data, [[(data["dir"], "bold")], [held], [(used_by, "dim")]])


@cache.command()
@_dir_option
@json_option
def prune(cache_dir: str | None, as_json: bool) -> None:
    """Remove what is expired, damaged, or over max_mb."""
    _remove(cache_dir, as_json, lambda cache: cache.prune(thoroughly=True))


@cache.command()
@_dir_option
@json_option
def clear(cache_dir: str | None, as_json: bool) -> None:
    """Remove every entry. Runs keep their own answers."""
    _remove(cache_dir, as_json, lambda cache: cache.clear())


def _remove(folder: str | None, as_json: bool, remove: "Callable[[Cache], CacheSize]") -> None:
    from pyflow._api.project.cache import cache_of

    cache = cache_of(current_project(), folder)
    try:
        removed, kept = remove(cache), cache.usage()
    except OSError as error:
        raise click.ClickException(f"cannot remove {error.filename}: {error.strerror}") from None
    said = f"Removed {_amount(removed)}, and kept {_amount(kept)}"
    output.print_either(as_json, {"removed": asdict(removed), "kept": asdict(kept)}, [[said]])


def _amount(usage: "CacheSize") -> str:
    return f"{count(usage.entries, 'answer')} ({megabytes(usage.bytes)})"
