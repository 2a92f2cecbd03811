"""The cache's folder, for a person who looks after it."""

from pathlib import Path

from pyflow._base.config import load_config
from pyflow._store.cache import Cache, CacheSize
from pyflow._store.places import cache_folder

__all__ = ["Cache", "CacheSize", "cache_of"]


def cache_of(project: Path, folder: str | None = None) -> Cache:
    """The one in `folder`, or else where the project's config says."""
    settings = load_config(project).cache
    return Cache(cache_folder(project, settings, folder), settings)
