"""The vendors that an attempt uses: built when first needed, and closed with it."""

import json
import math
import time
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import anyio
from msgspec import Struct

from pyflow._scheduler.admission import Capacity, Lane
from pyflow._store.spend_log import Recent, SpendLog
from pyflow.errors import AgentError, UsageError
from pyflow.vendors import Price, QuotaWindow, Site, Vendor, VendorSettings, _registry

_RELEASE_SECONDS = 10
_USAGE_COMMAND_SECONDS = 10
_USAGE_FRESH_FOR = 15


class VendorChoice(Struct):
    """The vendors that the config and the flags name."""

    tables: dict[str, dict[str, Any]]
    settings: dict[str, VendorSettings]
    default: str | None
    no_default: UsageError | None
    """Why the default vendor cannot be used. A flow that makes no agent call does not mind."""


class PooledVendor(Struct):
    name: str
    vendor: Vendor
    lane: Lane
    price: Price | None
    has_priced: bool = False
    windows: dict[str, QuotaWindow] = {}

    async def release(self, session: str) -> None:
        """Free a conversation. No trouble with that may cost the answer that it gave."""
        with anyio.move_on_after(_RELEASE_SECONDS, shield=True), suppress(Exception):
            await self.vendor.release(session)


class VendorPool:
    """The vendors by name. A `fake` serves every call, and is its owner's to close."""

    def __init__(
        self,
        choice: VendorChoice,
        site: Site,
        fake: Vendor | None,
        spend_log: SpendLog,
        capacity: Capacity,
    ) -> None:
        self._choice, self._site, self._fake = choice, site, fake
        self._spend_log, self._capacity = spend_log, capacity
        self._pooled: dict[str, PooledVendor] = {}
        self._asking = anyio.Lock()
        self._printed: dict[str, tuple[float, list[QuotaWindow]]] = {}

    def get(self, name: str | None) -> PooledVendor:
        """The vendor of this name, or the default one. Raises `AgentError` if it cannot be had."""
        name = name or self._choice.default or ("stand-in" if self._fake else None)
        if name is None:
            raise AgentError(str(self._choice.no_default), kind="unavailable")
        if name not in self._pooled:
            self._pooled[name] = self._build(name)
        return self._pooled[name]

    def _build(self, name: str) -> PooledVendor:
        settings = self._choice.settings.get(name)
        vendor = self._fake
        if vendor is None:
            try:
                settings = settings or _registry.settings_of(name, self._choice.tables)
                if unusable := _registry.unusable(settings):
                    raise unusable
                vendor = settings.build(self._site)
            except UsageError as error:
                raise AgentError(str(error), kind="unavailable") from None
        slots = (settings and settings.slots) or vendor.capabilities.slots or math.inf
        lane = self._capacity.lane(name, slots)
        return PooledVendor(name, vendor, lane, settings.price if settings else None)

    def existing(self, name: str | None) -> PooledVendor | None:
        return self._pooled.get(name or "")

    async def usage(self) -> tuple[dict[str, Any], list[str]]:
        """By vendor, what `usage()` and the policy hook see; and what could not be found out."""
        recent = self._spend_log.recent()
        default = self._choice.default
        names = {*recent, *self._pooled, *self._choice.settings, *([default] if default else [])}
        by_vendor, problems = {}, []
        for name in sorted(names):
            used, pooled = recent.get(name, Recent()), self._pooled.get(name)
            windows = dict(pooled.windows) if pooled else {}
            try:
                windows.update({each.name: each for each in await self._printed_windows(name)})
            except (OSError, ValueError, TypeError, RecursionError) as error:
                problems.append(
                    f"the usage_command of {name} failed, so its quota is unknown: {error}"
                )
            closed_for = pooled.lane.closed_for(self._capacity.now()) if pooled else 0.0
            by_vendor[name] = {
                "calls": used.calls,
                "tokens": used.cost.tokens or (None if used.cost.unpriced else 0),
                "cost_usd": None if used.cost.unpriced else round(used.cost.usd, 9),
                "cooldown_seconds": None if closed_for == math.inf else round(closed_for, 3),
                "quota": [asdict(each) for each in windows.values()] or None,
            }
        return by_vendor, problems

    async def _printed_windows(self, name: str) -> list[QuotaWindow]:
        settings = self._choice.settings.get(name)
        if settings is None or settings.usage_command is None:
            return []
        async with self._asking:
            if time.monotonic() > self._printed.get(name, (-math.inf, []))[0]:
                self._printed[name] = time.monotonic() + _USAGE_FRESH_FOR, []
                windows = await _ask_for_windows(settings.usage_command, self._site)
                self._printed[name][1].extend(windows)
            return self._printed[name][1]

    async def aclose(self) -> list[str]:
        """Close every vendor that was built here. Gives what went wrong with that."""
        problems = []

        async def close(pooled: PooledVendor) -> None:
            try:
                await pooled.vendor.aclose()
            except Exception as error:
                problems.append(f"the vendor {pooled.name} did not close cleanly: {error!r}")

        if self._fake is None:
            async with anyio.create_task_group() as closing:
                for pooled in self._pooled.values():
                    closing.start_soon(close, pooled)
        return problems


async def _ask_for_windows(argv: list[str], site: Site) -> list[QuotaWindow]:
    from pydantic import TypeAdapter

    from pyflow._base.process import run_bounded

    done = await run_bounded(argv, cwd=site.project, timeout=_USAGE_COMMAND_SECONDS, keep=1 << 16)
    if done.exit_code != 0:
        raise ValueError("it timed out" if done.exit_code is None else f"exit {done.exit_code}")
    windows = TypeAdapter(list[QuotaWindow]).validate_json(done.stdout)
    json.dumps([asdict(each) for each in windows], allow_nan=False)  # No journal holds a NaN.
    return windows
