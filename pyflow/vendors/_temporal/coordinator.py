"""What a run's turns on a fleet share: the server, and what is known of the workers."""

import math
import secrets
import time

import anyio

from pyflow.vendors._base import Site
from pyflow.vendors._temporal import wire
from pyflow.vendors._temporal.packer import Packer
from pyflow.vendors._temporal.patches import Patches
from pyflow.vendors._temporal.server import Server
from pyflow.vendors._temporal.settings import FleetSettings

_QUICK_ROLL_CALL = 4
_GOOD_FOR = 5
_RECONNECT_SECONDS = 30
"""How long a worker may need to find that the server is back. Its tries are up to 12 s apart."""


class Coordinator:
    def __init__(self, settings: FleetSettings, site: Site) -> None:
        self.settings, self.server = settings, Server(settings)
        self.packer, self.patches = Packer(site), Patches(site)
        self.worker_heard_at = self.last_outage = self.outage_told_at = -math.inf
        self._roll, self._calling_roll = wire.roll_call_queue(settings.queue), anyio.Lock()
        self._found_nobody_at = -math.inf

    @property
    def patience(self) -> float:
        """How long a worker has to take what was sent to it, before it is taken for dead."""
        reconnecting = self.last_outage + _RECONNECT_SECONDS - time.monotonic()
        return max(self.settings.heartbeat_timeout, reconnecting)

    async def has_workers(self) -> bool:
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
