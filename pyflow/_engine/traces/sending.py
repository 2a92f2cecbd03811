"""Where spans go. They are sent from a thread, so a collector never holds up a run."""

import logging
import os
import sys
import threading
from collections.abc import Sequence
from importlib.metadata import entry_points, version

from opentelemetry import trace
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import (
    BatchSpanProcessor,
    ConsoleSpanExporter,
    SpanExporter,
    SpanExportResult,
)

from pyflow.errors import UsageError

SCHEMA_URL = "https://opentelemetry.io/schemas/1.41.0"
PATIENCE_SECONDS = 2.0
_QUEUE = 65_536  # The SDK's 2,048 would drop spans whenever a large fan-out ends at once.
_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}

# Or the SDK prints each retry across the live view. `close` tells of a loss once.
logging.getLogger("opentelemetry").addHandler(logging.NullHandler())


class Sender:
    """Uses the program's own provider if it has set one, and else the SDK's standard variables."""

    def __init__(self) -> None:
        self._own: TracerProvider | None = None
        provider = trace.get_tracer_provider()
        if isinstance(provider, trace.ProxyTracerProvider):
            try:
                self._queue = _Queue(_exporter())
                provider = self._own = TracerProvider(resource=_resource(), shutdown_on_exit=False)
            except (ValueError, OSError) as error:
                raise UsageError(f"an OTEL_ variable is not valid: {error}") from None
            self._own.add_span_processor(self._queue)
        self.tracer = provider.get_tracer("pyflow", version("pyflow-agents"), SCHEMA_URL)

    def close(self) -> int:
        """Send what is left, while the collector keeps taking it. Gives the number lost."""
        if self._own is None:
            return 0
        sending = threading.Thread(target=self._own.shutdown, name="pyflow spans", daemon=True)
        sending.start()
        before, exporter = -1, self._queue.counted
        while sending.is_alive() and before < exporter.sent:
            before = exporter.sent
            sending.join(PATIENCE_SECONDS)
        return self._queue.queued - exporter.sent


class _Counted(SpanExporter):
    def __init__(self, exporter: SpanExporter) -> None:
        self.sent, self._exporter = 0, exporter

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result = self._exporter.export(spans)
        self.sent += len(spans) * (result is SpanExportResult.SUCCESS)
        return result

    def shutdown(self) -> None:
        self._exporter.shutdown()


class _Queue(BatchSpanProcessor):
    def __init__(self, exporter: SpanExporter) -> None:
        self.queued, self.counted = 0, _Counted(exporter)
        size = None if "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ else _QUEUE
        super().__init__(self.counted, max_queue_size=size)

    def on_end(self, span: ReadableSpan) -> None:
        self.queued += 1
        super().on_end(span)


def _resource() -> Resource:
    return Resource.create({SERVICE_NAME: "pyflow"}).merge(OTELResourceDetector().detect())


def _exporter() -> SpanExporter:
    name = _variable("OTEL_TRACES_EXPORTER") or "otlp"
    if name == "none":
        return _Nowhere()
    if name == "console":
        return ConsoleSpanExporter(out=sys.stderr)  # stdout is for the report.
    if name == "otlp":
        protocol = _variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL")
        name = _EXPORTERS.get(protocol or "http/protobuf", protocol)
    for installed in entry_points(group="opentelemetry_traces_exporter", name=name):
        exporter: SpanExporter = installed.load()()
        return exporter
    raise UsageError(
        f"the OTEL_ variables ask for the exporter {name!r}, which is not installed. "
        "Install its opentelemetry-exporter package, or use OTLP with the protocol http/protobuf"
    )


class _Nowhere(SpanExporter):
    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        return SpanExportResult.SUCCESS


def _variable(*names: str) -> str:
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")
