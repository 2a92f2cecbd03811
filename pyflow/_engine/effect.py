"""What an effect is: a validated request that can say what it is, and can carry itself out."""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import BaseModel, ConfigDict

from pyflow._base.config import Role
from pyflow._base.protocol import Access, Json

if TYPE_CHECKING:
    from pyflow._engine.changes import Changes
    from pyflow._engine.context import Job
    from pyflow._journal.fold import Record
    from pyflow._scheduler.admission import Refusal, Ticket


class KeyInputs(BaseModel):
    """All that keys take from flags and config. The journal holds it, so replay needs neither."""

    model_config = ConfigDict(defer_build=True)

    vendor: str | None = None
    detected: str | None = None
    model: str | None = None
    roles: dict[str, Role] = {}
    models: dict[str, str] = {}

    @property
    def default_vendor(self) -> str | None:
        return self.vendor or self.detected


class Resolved(NamedTuple):
    identity: dict[str, Any]
    """All that the outcome depends on, and nothing else: this is hashed into the key."""
    access: Access
    label: str
    is_timeout: bool = False


class Effect(BaseModel):
    """One kind of call. Its fields are the request, as the flow's stub sends it."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)

    def resolve(self, pins: KeyInputs) -> Resolved:
        """Pure, for replay relies on it. A `ValueError` goes to the flow."""
        raise NotImplementedError

    async def perform(self, job: "Job") -> Json:
        """Do it. A `FlowError` is journaled, and goes to the flow."""
        raise NotImplementedError

    async def dry_run(self, job: "Job") -> Json:
        """`perform` for a dry run, which changes nothing."""
        return await self.perform(job)

    def ticket(self, job: "Job", decide: "Callable[[Refusal | None], None]") -> "Ticket | None":
        """Its claim on admission, if it needs one. It then calls `job.begin` itself."""
        return None

    @staticmethod
    def is_setback(value: Json) -> bool:
        """Whether a value tells of something gone wrong, which a later write may have answered."""
        return False

    @classmethod
    def outdated(cls, record: "Record", changes: "Changes") -> str | None:
        """Why a finished record no longer holds, given what has changed since the last attempt."""
        return None


async def ask_stand_in(function: Callable[[Any], Any], argument: object) -> Any:
    """Call a function, sync or async, that stands in for a command or a person."""
    given = function(argument)
    return await given if inspect.isawaitable(given) else given
