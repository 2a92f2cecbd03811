"""Test flows with no key, no agent and no cost."""

from importlib import import_module

TYPE_CHECKING = False  # pytest imports this package at every start, so its names load lazily.
if TYPE_CHECKING:
    from pyflow.testing._calls import calls
    from pyflow.testing._explore import BrokenSchedule, explore
    from pyflow.testing._fake import FakeVendor, Reply, Script
    from pyflow.testing._fixture import FlowFixture

__all__ = ["BrokenSchedule", "FakeVendor", "FlowFixture", "Reply", "Script", "calls", "explore"]

_MODULES = {
    "BrokenSchedule": "_explore",
    "FakeVendor": "_fake",
    "FlowFixture": "_fixture",
    "Reply": "_fake",
    "Script": "_fake",
    "calls": "_calls",
    "explore": "_explore",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'pyflow.testing' has no attribute {name!r}")
        return getattr(import_module(f"pyflow.testing.{_MODULES[name]}"), name)

    def __dir__():
        return __all__
