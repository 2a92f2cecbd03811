"""A fleet as the engine sees it."""

import secrets
from dataclasses import replace

from pyflow.errors import AgentError
from pyflow.vendors._base import OPTIONS, Capabilities, Emit, Request, Site, Vendor
from pyflow.vendors._temporal import wire
from pyflow.vendors._temporal.coordinator import Coordinator
from pyflow.vendors._temporal.settings import FleetSettings
from pyflow.vendors._temporal.turn import Turn


class FleetVendor(Vendor):
    # Only a worker knows what its vendor can do. So the fleet claims everything, and the worker
    # makes that good: it asks for JSON in the prompt, calls a turn opaque, or refuses it.
    capabilities = Capabilities(
        tools=True,
        structured=True,
        reattaches=True,
        reports_reads=True,
        enforces=OPTIONS,
    )

    def __init__(self, settings: FleetSettings, site: Site) -> None:
        self._settings, self._fleet = settings, Coordinator(settings, site)

    async def turn(self, request: Request, emit: Emit) -> str:
        request = replace(request, id=request.id or secrets.token_hex(6))
        try:
            return await Turn(self._fleet, request, emit).take()
        except AgentError as error:
            if (kept := self._fleet.patches.file(request)).exists():
                error.args = (f"{str(error).rstrip('.')}. The agent's changes are kept in {kept}",)
            raise

    async def release(self, session: str) -> None:
        if address := wire.Address.of(session):
            await self._fleet.server.start(
                wire.RELEASE,
                session,
                id=f"release.{secrets.token_hex(6)}",
                queue=wire.own_queue(self._settings.queue, address.worker),
                within=self._settings.heartbeat_timeout,
            )
