"""A `[vendors.NAME]` table of type `api`. It stays light: detection imports it on every run."""

import os
import re
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any, Self
from urllib.parse import urlsplit

from pydantic import ConfigDict, Field, field_validator, model_validator

from pyflow._base.extras import install_command
from pyflow.errors import AgentError
from pyflow.vendors._settings import VendorSettings

DEFAULT_MODELS = {"anthropic": "claude-sonnet-5-5", "openai": "gpt-6.2-sol"}
# Keys can be spelt like names, but theirs are long runs of letters and digits in mixed case.
_VARIABLE = re.compile(r"(?!\d|.*[^_]{20})([A-Z0-9_]+|[a-z0-9_]+)")


class ProviderSettings(VendorSettings):
    """One provider, one server and one key."""

    model_config = ConfigDict(hide_input_in_errors=True)

    base_url: str | None = None
    api_key_env: str | None = None
    max_tokens: int | None = Field(default=None, ge=1)
    temperature: float | None = Field(default=None, ge=0)
    native_schema: bool = True

    @field_validator("api_key_env")
    @classmethod
    def _is_a_name(cls, value: str | None) -> str | None:
        if value is not None and not _VARIABLE.fullmatch(value):
            raise ValueError(
                "this takes the name of an environment variable, such as MY_API_KEY, never the "
                "key itself. If that was a key, take it out of the file"
            )
        return value

    @field_validator("base_url")
    @classmethod
    def _is_a_url(cls, value: str | None) -> str | None:
        if value is not None and not _is_http(value):
            raise ValueError("this takes a URL, such as http://localhost:11434/v1")
        return value

    @model_validator(mode="after")
    def _names_a_model(self) -> Self:
        if self.provider not in DEFAULT_MODELS or not self.model_named(None):
            raise ValueError(
                'model must be "openai:NAME" or "anthropic:NAME", after the API that the server '
                "speaks"
            )
        return self

    @property
    def provider(self) -> str:
        return _split(self.model or "")[0] or self.name

    @property
    def server(self) -> str | None:
        """The URL to use in place of the provider's own."""
        return self.base_url or os.environ.get(f"{self.provider.upper()}_BASE_URL") or None

    @property
    def key_variable(self) -> str | None:
        """The provider's usual variable is never read for a server that the config names."""
        return self.api_key_env or (None if self.base_url else f"{self.provider.upper()}_API_KEY")

    @property
    def key(self) -> str:
        return os.environ.get(self.key_variable, "").strip() if self.key_variable else ""

    def model_named(self, asked: str | None) -> str:
        """The provider's name for the model that a call asks for, else for the vendor's own."""
        provider, name = _split(asked or self.model or DEFAULT_MODELS[self.provider])
        if provider not in (None, self.provider):
            raise AgentError(
                f"the vendor {self.name} speaks {self.provider}'s API, so it cannot run {asked}. "
                f"Name a vendor that can, such as vendor={provider!r}",
                kind="model_refused",
            )
        return name

    def _what_shapes_answers(self, tables: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        resolved = {"base_url": self.server, "model": self.model_named(None)}
        return super()._what_shapes_answers(tables) | resolved

    def problem(self) -> str | None:
        fixes = []
        if self.key_variable and not self.key:
            fixes.append(f"set {self.key_variable} to an API key")
        elif not (self.key.isascii() and self.key.isprintable()):
            fixes.append(f"set {self.key_variable} again: it holds a character that no key has")
        if self.server and not _is_http(self.server):
            fixes.append(f"set {self.provider.upper()}_BASE_URL to a URL, or unset it")
        if not (find_spec("pydantic_ai") and find_spec(self.provider)):
            fixes.append(f"install the api extra: {install_command('api')}")
        return ", and ".join(fixes) or None


def _split(model: str) -> tuple[str | None, str]:
    """A name may have a colon of its own, as `qwen3:8b` has."""
    prefix, _, rest = model.partition(":")
    return (prefix, rest) if prefix in DEFAULT_MODELS else (None, model)


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
