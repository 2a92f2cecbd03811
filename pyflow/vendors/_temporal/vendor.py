"""The coordinator's end of the fleet: what its turns share."""

import math
import secrets
import time
from dataclasses import replace

import anyio

from pyflow.errors import AgentError
from pyflow.vendors._base import Capabilities, Emit, Request, Site
from pyflow.vendors._temporal import TemporalSettings, wire
from pyflow.vendors._temporal.patches import Patches
from pyflow.vendors._temporal.server import Server
from pyflow.vendors._temporal.snapshots import Snapshots
from pyflow.vendors._temporal.turn import Turn

_QUICK_ROLL_CALL = 4
_GOOD_FOR = 5
_RECONNECT_SECONDS = 30
"""How long a worker may need to find that the server is back. Its tries are up to 12 s apart."""


class FleetVendor:
    # Only a worker knows what its vendor can do. So the fleet claims everything, and the worker
    # makes that good: it asks for JSON in the prompt, or refuses a write, as the engine would.
    capabilities = Capabilities(tools=True, structured=True, reattaches=True)

    def __init__(self, settings: TemporalSettings, site: Site) -> None:
        self.settings, self.server = settings, Server(settings)
        self.snapshots, self.patches = Snapshots(site), Patches(site)
        self.worker_heard_at = self.last_outage = self.outage_told_at = -math.inf
        self._roll, self._calling_roll = wire.roll_call_queue(settings.queue), anyio.Lock()
        self._found_nobody_at = -math.inf

    async def turn(self, request: Request, emit: Emit) -> str:
        request = replace(request, id=request.id or secrets.token_hex(6))
        try:
            return await Turn(self, request, emit).take()
        except AgentError as error:
            if (kept := self.patches.file(request)).exists():
                error.args = (f"{str(error).rstrip('.')}. The agent's changes are kept in {kept}",)
            raise

    @property
    def patience(self) -> float:
        """How long a worker has to take what was sent to it, before it is taken for dead."""
        reconnecting = self.last_outage + _RECONNECT_SECONDS - time.monotonic()
        return max(self.settings.heartbeat_timeout, reconnecting)

    async def is_staffed(self) -> bool:
        """Whether any worker is there, busy or not.

        News of any call says so. Failing that, a roll call: the server's list of pollers is only
        a hint, since it keeps the dead for minutes.
        """
        fresh = max(_GOOD_FOR, 2 * self.settings.heartbeat_timeout / wire.BEATS)
        async with self._calling_roll:
            lately = time.monotonic() - fresh
            if max(self.worker_heard_at, self._found_nobody_at) < lately:
                await self._call_roll(_QUICK_ROLL_CALL)
                # One that was there a moment ago may be overloaded, restarting or reconnecting.
                if self.worker_heard_at < lately and (
                    self.worker_heard_at > -math.inf or await self.server.was_polled(self._roll)
                ):
                    await self._call_roll(self.patience)
                if self.worker_heard_at < lately:
                    self._found_nobody_at = time.monotonic()
            return self.worker_heard_at >= lately

    async def _call_roll(self, seconds: float) -> None:
        id = f"roll-call.{secrets.token_hex(6)}"
        await self.server.start(wire.ROLL_CALL, "", id=id, queue=self._roll, within=seconds)
        seen = await self.server.look(id)
        while seen and seen.stage == "queued":
            seen = await self.server.look(id, seen)
        if seen and seen.worker:
            self.worker_heard_at = time.monotonic()

    async def release(self, session: str) -> None:
        if seat := wire.Seat.of(session):
            await self.server.start(
                wire.RELEASE,
                session,
                id=f"release.{secrets.token_hex(6)}",
                queue=wire.own_queue(self.settings.queue, seat.worker),
                within=self.settings.heartbeat_timeout,
            )

    async def aclose(self) -> None:
        """Nothing to do: a turn that is cancelled stops its own activity."""
