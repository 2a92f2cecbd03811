"""Acts that wait in a run's inbox. The run removes each once it has done it, or said why not."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from pyflow._base.atomic import replace
from pyflow._journal.events import Act

ENDED = "it has ended"


class Order(msgspec.Struct, frozen=True):
    call: str
    act: Act
    even_unsure: bool = False

    @property
    def name(self) -> str:
        """Names sort in the order in which the acts were asked for."""
        return f"{self.act.at:.6f}-{self.call}"

    def is_among(self, acts: Iterable[Act]) -> bool:
        return any(each.at == self.act.at for each in acts)


class Orders:
    def __init__(self, run_dir: Path) -> None:
        self._folder = run_dir / "inbox" / "steering"

    def post(self, order: Order) -> None:
        replace(self._file(order, "json"), msgspec.json.encode(order), mode=0o600)

    def waiting(self) -> list[Order]:
        orders = []
        for name in sorted(os.listdir(self._folder)) if os.path.isdir(self._folder) else ():
            if name.endswith(".json"):
                with suppress(OSError, msgspec.DecodeError):
                    data = (self._folder / name).read_bytes()
                    orders.append(msgspec.json.decode(data, type=Order))
        return orders

    def waits(self, order: Order) -> bool:
        return self._file(order, "json").exists()

    def settle(self, order: Order, refusal: str | None = None) -> None:
        with suppress(OSError):  # Then it still waits, and whoever gave it is told so.
            if refusal:
                reason = refusal.encode(errors="replace")
                replace(self._file(order, "refused"), reason, mode=0o600, durable=False)
            self._file(order, "json").unlink()

    def take_refusal(self, order: Order) -> str | None:
        """Why a settled order was not carried out, if it was not."""
        file = self._file(order, "refused")
        refusal = file.read_text("utf-8") if file.exists() else None
        file.unlink(missing_ok=True)
        return refusal

    def _file(self, order: Order, ending: str) -> Path:
        return self._folder / f"{order.name}.{ending}"
