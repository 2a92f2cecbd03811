"""Values that fit a JSON Schema, for a dry run."""

from collections.abc import Mapping
from typing import Any

from pyflow._protocol import Json, encode
from pyflow.vendors import Capabilities, Emit, Request, Spend


def example(schema: Mapping[str, Any] | None) -> Json:
    """A value of `schema`; text if there is none."""
    kind = (schema or {}).get("type")
    return {"boolean": True, "integer": 1, "number": 1.0}.get(str(kind), "placeholder")


class PlaceholderVendor:
    capabilities = Capabilities(tools=True, structured=True, simulated=True, virtual_time=True)

    async def turn(self, request: Request, emit: Emit) -> str:
        emit(Spend(cost_usd=0.0))
        value = example(request.schema)
        return str(value) if request.schema is None else encode(value).decode()

    async def release(self, session: str) -> None:
        pass

    async def aclose(self) -> None:
        pass
