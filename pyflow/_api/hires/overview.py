"""Where a client stands: the terms, what is left of them, whom it can hire, and its latest runs."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import anyio

from pyflow._api.hires.host import Host
from pyflow._base.config import Config, load_config
from pyflow._store.hires import Entry
from pyflow._store.summary import sight
from pyflow.errors import UsageError
from pyflow.vendors import _registry

_LISTED = 20


async def overview(host: Host) -> dict[str, Any]:
    allowance, config = host.allowance, load_config(host.allowance.project)
    vendors = await anyio.to_thread.run_sync(list, _usable_vendors(config))
    detected = next((name for name in vendors if name in _registry.BUILT_IN), None)
    latest = await anyio.to_thread.run_sync(list, _runs(host, host.register.latest(_LISTED)))
    total, brake = allowance.tally(), allowance.brake()
    shared = {"parallel", "max_agents", "max_cost", "max_tokens", "deadline"}
    return {
        "project": str(allowance.project),
        "default_vendor": allowance.operator.vendor or config.vendor or detected,
        "vendors": vendors,
        "roles": list(config.roles),
        "access": allowance.access,
        "allow": allowance.allow,
        "limits": allowance.limits.model_dump(include=shared, exclude_none=True),
        "left": allowance.left(),
        "spent": {
            "agents": total.agents,
            "cost_usd": round(total.cost.usd, 9),
            "unpriced_calls": total.cost.unpriced,
            "tokens": total.cost.tokens,
        },
        "brake": brake and str(brake),
        "latest": latest,
    }


def _usable_vendors(config: Config) -> Iterator[str]:
    for name in dict.fromkeys([*_registry.BUILT_IN, *config.vendors]):
        with suppress(UsageError):
            if _registry.settings_of(name, config.vendors).problem() is None:
                yield name


def _runs(host: Host, entries: list[Entry]) -> Iterator[dict[str, Any]]:
    for entry in entries:
        if seen := sight(host.register.run_dir(entry)):
            run = seen.summary
            yield {
                "id": entry.id,
                "kind": entry.kind,
                "flow": run.flow if entry.kind == "flow" else None,
                "key": entry.key,
                "continues": entry.continues,
                "status": entry.status(run.status),
            }
