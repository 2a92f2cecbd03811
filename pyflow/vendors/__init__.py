"""The protocol that every vendor follows, built in or not."""

from pyflow.vendors._base import (
    Activity,
    Capabilities,
    Denied,
    Emit,
    Event,
    Exchange,
    Notice,
    Price,
    QuotaWindow,
    Request,
    SessionOpened,
    Site,
    Spend,
    Text,
    Vendor,
    VendorSettings,
)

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
    "Vendor",
    "VendorSettings",
]
