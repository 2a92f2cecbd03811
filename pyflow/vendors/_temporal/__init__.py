"""The `temporal` vendor: each turn is a standalone activity, which some `pyflow worker` takes.

A `Turn` is a chain of `Link`s, and a `Coordinator` is what a run's turns share. `wire` and `server`
are used by the worker too, which is in `pyflow._fleet`.
"""

from pyflow.vendors._base import Site, Vendor
from pyflow.vendors._temporal.settings import FleetSettings

__all__ = ["TemporalSettings"]


class TemporalSettings(FleetSettings):
    """The entry point. A journal replays, and a config loads, without Temporal installed."""

    def build(self, site: Site) -> Vendor:
        from pyflow.vendors._temporal.vendor import FleetVendor

        return FleetVendor(self, site)
