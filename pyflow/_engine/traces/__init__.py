"""OpenTelemetry spans of an attempt. Only a run that asks for them imports the SDK."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from pyflow._base.extras import install_command
from pyflow._base.text import count
from pyflow._engine.effect import Effects
from pyflow._engine.recorder import Observer
from pyflow.errors import UsageError


@asynccontextmanager
async def tracing(kinds: Effects) -> AsyncIterator[Observer]:
    """An observer that sends spans. If it cannot be set up, that is a `UsageError`."""
    try:
        from pyflow._engine.traces.sending import Sender
        from pyflow._engine.traces.spans import Spans
    except ImportError:
        raise UsageError(f"traces need the otel extra: {install_command('otel')}") from None
    sender = Sender()
    try:
        yield Spans(sender.tracer, kinds)
    finally:
        with anyio.CancelScope(shield=True):
            lost = await anyio.to_thread.run_sync(sender.close)
        if lost:
            logging.getLogger("pyflow").warning(
                "warning: %s did not reach the collector. The run is not affected. Check that "
                "OTEL_EXPORTER_OTLP_ENDPOINT names a collector that is up",
                count(lost, "span"),
            )
