"""A vendor that the plugin takes for a real one, and runs of it to export."""

from dataclasses import replace

from pyflow.testing import FakeVendor


def real(reply):
    """Like a paid vendor in all that the plugin can see."""
    vendor = FakeVendor(reply)
    vendor.capabilities = replace(vendor.capabilities, simulated=False)
    return vendor
