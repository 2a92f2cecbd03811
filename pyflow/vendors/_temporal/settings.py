"""How a fleet is configured."""

import os
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from pydantic import ConfigDict, Field, field_validator

from pyflow._base.extras import install_command
from pyflow.vendors._settings import VendorSettings


class FleetSettings(VendorSettings):
    """A `[vendors.NAME]` table with `type = "temporal"`. Coordinator and workers both read it."""

    model_config = ConfigDict(hide_input_in_errors=True)

    vendor: str = Field(min_length=1)
    """The vendor that the workers run."""
    address: str = "127.0.0.1:7233"
    namespace: str = Field(default="default", min_length=1)
    queue: str = Field(default="pyflow", min_length=1, max_length=100)
    tls: bool | None = None
    """By default it is on when there is a key."""
    api_key_env: str | None = None
    heartbeat_timeout: float = Field(default=20, ge=1, le=3600)

    @field_validator("address")
    @classmethod
    def _is_an_address(cls, value: str) -> str:
        host, _, port = value.rpartition(":")
        if not (host and port.isdecimal()) or set(host) & set("/@ "):
            raise ValueError("this takes HOST:PORT, such as 127.0.0.1:7233")
        return value

    @field_validator("api_key_env")
    @classmethod
    def _names_a_variable(cls, value: str | None) -> str | None:
        if value is not None and not (value.isidentifier() and len(value) <= 64):
            raise ValueError("this takes a variable's name, such as TEMPORAL_API_KEY, never a key")
        return value

    @property
    def key(self) -> str | None:
        return os.environ.get(self.api_key_env or "", "").strip() or None

    def _what_shapes_answers(self, tables: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        """The workers' own config cannot be seen from here. This project's is the best guess."""
        return super()._what_shapes_answers(tables) | {"workers": dict(tables.get(self.vendor, {}))}

    def problem(self) -> str | None:
        fixes = []
        if self.api_key_env and not self.key:
            fixes.append(f"set {self.api_key_env} to a Temporal API key")
        if not find_spec("temporalio"):
            fixes.append(f"install the fleet extra: {install_command('fleet')}")
        return ", and ".join(fixes) or None
