"""The `api` vendor: a model behind OpenAI's or Anthropic's API, or a server that speaks one.

A vendor has one provider, one server and one key. A call may pick another model there, but can
never send the key anywhere else. This file stays light, because detection imports it on every run.
"""

from typing import TYPE_CHECKING

import anyio

from pyflow.errors import AgentError, ErrorKind
from pyflow.vendors._api.settings import ProviderSettings
from pyflow.vendors._base import Activity, Capabilities, Emit, Request, Site, Vendor

if TYPE_CHECKING:
    from pyflow.vendors._api.client import Client


class ApiSettings(ProviderSettings):
    """The entry point."""

    def build(self, site: Site) -> "ApiVendor":
        return ApiVendor(self)


class ApiVendor(Vendor):
    """A model API. It keeps no conversations: each turn sends the history again."""

    capabilities = Capabilities(structured=True)

    def __init__(self, settings: ProviderSettings) -> None:
        self._settings = settings
        self._client: Client | None = None
        self._starting = anyio.Lock()

    async def turn(self, request: Request, emit: Emit) -> str:
        async with self._starting:
            if self._client is None:
                emit(Activity("starting"))
                self._client = await anyio.to_thread.run_sync(self._start, abandon_on_cancel=True)
        return await self._client.ask(request, emit)

    def _start(self) -> "Client":
        settings = self._settings
        if problem := settings.problem():
            lacks_key = settings.key_variable and not settings.key
            kind: ErrorKind = "auth" if lacks_key else "unavailable"
            raise AgentError(f"the vendor {settings.name} cannot be used: {problem}", kind=kind)
        from pyflow.vendors._api.client import Client

        return Client(settings)

    async def aclose(self) -> None:
        if self._client is not None:
            client, self._client = self._client, None
            await client.aclose()
