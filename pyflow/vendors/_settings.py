"""How a vendor is configured."""

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from pyflow._base.config import Table
from pyflow.vendors._base import Site, Vendor


class Price(Table):
    """USD for a million tokens. Cached tokens cost as much as `input` unless they are priced."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float | None = Field(default=None, ge=0)
    cache_write: float | None = Field(default=None, ge=0)


class VendorSettings(Table):
    """A `[vendors.NAME]` table. The entry point `pyflow.vendors` maps a `type` to a subclass."""

    name: str
    type: str
    model: str | None = None
    slots: int | None = Field(default=None, ge=1)
    price: Price | None = None
    usage_command: list[str] | None = Field(default=None, min_length=1)

    def problem(self) -> str | None:
        """Why this vendor cannot be used here, and the fix. Quick, and never a paid call."""
        return None

    def _what_shapes_answers(self, tables: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        """For the cache's keys: every setting that is not known to leave answers as they are."""
        aside = {"slots", "price", "usage_command", "start_timeout", "api_key_env"}
        return self.model_dump(mode="json", exclude=aside, exclude_none=True)

    def build(self, site: Site) -> Vendor:
        """The vendor. It should start nothing before its first turn."""
        raise NotImplementedError
