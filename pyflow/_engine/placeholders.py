"""Values that fit a JSON Schema, for a dry run."""

from collections.abc import Mapping
from typing import Any

from pyflow._protocol import Json


def example(schema: Mapping[str, Any] | None) -> Json:
    """A value of `schema`; text if there is none."""
    kind = (schema or {}).get("type")
    return {"boolean": True, "integer": 1, "number": 1.0}.get(str(kind), "placeholder")
