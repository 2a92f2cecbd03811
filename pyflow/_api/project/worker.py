"""Serving a fleet from a checkout."""

from pyflow._fleet.serving import worker

__all__ = ["worker"]
