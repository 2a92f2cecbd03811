"""A vendor that the plugin takes for a real one, and a pytest inside this one."""

import sys
from dataclasses import replace

from pyflow.testing import FakeVendor


def real(reply):
    """Like a paid vendor in all that the plugin can see."""
    vendor = FakeVendor(reply)
    vendor.capabilities = replace(vendor.capabilities, simulated=False)
    return vendor


def run_pytest(pytester, *args):
    """Run pytest in this process, and keep the libraries that it imports.

    pytester forgets them, so their classes would exist twice and pyflow's fork server start anew.
    """
    libraries = {}

    class Keeper:
        def pytest_unconfigure(self):
            scratch = str(pytester.path.parent)
            for name, module in list(sys.modules.items()):
                if not str(getattr(module, "__file__", "")).startswith(scratch):
                    libraries[name] = module

    try:
        return pytester.runpytest_inprocess("-p", "no:cacheprovider", *args, plugins=[Keeper()])
    finally:
        sys.modules.update(libraries)
