"""The protocol that every vendor follows, built in or not."""

from importlib import import_module
from typing import TYPE_CHECKING

from pyflow.vendors._base import (
    Activity,
    Capabilities,
    Denied,
    Emit,
    Event,
    Exchange,
    Notice,
    QuotaWindow,
    Request,
    SessionOpened,
    Site,
    Spend,
    Text,
    ToolCall,
    Used,
    Vendor,
)

if TYPE_CHECKING:
    from pyflow.vendors._settings import Price, VendorSettings
else:

    def __getattr__(name):
        # These two need pydantic, which is most of the cost of importing a fake.
        if name not in ("Price", "VendorSettings"):
            raise AttributeError(f"module 'pyflow.vendors' has no attribute {name!r}")
        return getattr(import_module("pyflow.vendors._settings"), name)


__all__ = [
    "Activity",
    "Capabilities",
    "Denied",
    "Emit",
    "Event",
    "Exchange",
    "Notice",
    "Price",
    "QuotaWindow",
    "Request",
    "SessionOpened",
    "Site",
    "Spend",
    "Text",
    "ToolCall",
    "Used",
    "Vendor",
    "VendorSettings",
]
