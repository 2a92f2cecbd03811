"""OpenTelemetry spans, as they arrive over OTLP."""

import json
import socket
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from pyflow import UsageError
from pyflow._engine.traces import sending
from pyflow._engine.traces.spans import CONTENT_VARIABLE
from pyflow._journal import file
from pyflow.vendors import Spend, ToolCall
from tests.support import scripted_agent
from tests.support.loopback import dead_end, receiver
from tests.support.project import wait_until
from tests.support.vendors import Scripted, fail

ROOT = Path(__file__).parents[2]
FLOW = """
    async def main():
        await agent("secret plan", label="plan", model="big", system="secret role")
        await parallel([agent("secret one"), agent("secret broken", retries=0)], settle=True)
        await command(["lint", "secret"], access="read", check=False)
"""


@dataclass
class Span:
    name: str
    id: bytes
    parent: bytes
    trace: bytes
    service: str
    times: tuple[int, int]
    is_error: bool
    attributes: dict


def decoded(bodies):
    def values(pairs):
        return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in pairs}

    return [
        Span(
            *(span.name, span.span_id, span.parent_span_id, span.trace_id),
            values(group.resource.attributes)["service.name"],
            (span.start_time_unix_nano, span.end_time_unix_nano),
            span.status.code == span.status.STATUS_CODE_ERROR,
            values(span.attributes),
        )
        for body in list(bodies)
        for group in ExportTraceServiceRequest.FromString(body).resource_spans
        for scope in group.scope_spans
        for span in scope.spans
    ]


def tree(spans, parent=b""):
    below = (each for each in spans if each.parent == parent)
    return sorted((each.name, tree(spans, each.id)) for each in below)


def tokens(spans):
    names = ("gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens")
    return [sum(each.attributes.get(name, 0) for each in spans) for name in names]


def reply(request, emit):
    emit(Spend(input=100, output=7, cache_read=60, cost_usd=0.25, model="big-1"))
    if "broken" in request.prompt:
        fail("crashed", "secret reason")
    emit(ToolCall("read", "secret title", output="secret output"))
    return "secret answer"


@pytest.fixture
def bodies(monkeypatch):
    with receiver() as (url, bodies):
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        yield bodies


async def run(project, source=None, **options):
    return await project.run(source, Scripted(reply, cost=None), commands=lambda _: 3, **options)


async def test_spans_nest_add_up_to_the_report_and_hold_no_content(project, bodies):
    report = await run(project, FLOW, otel=True)
    spans, agent = decoded(bodies), f"invoke_agent {report.records[0].vendor}"
    answered = (agent, [("execute_tool read", [])])
    calls = [("execute_tool command", []), (agent, []), answered, answered]
    assert tree(spans) == [("invoke_workflow flow", calls)]
    assert tokens(spans) == [report.tokens.input, report.tokens.output] == [300, 21]
    assert sum(each.attributes.get("pyflow.cost_usd", 0) for each in spans) == report.cost_usd
    errors = {each.attributes["error.type"] for each in spans if each.is_error}
    assert errors == {"crashed", "exit code 3"} and b"secret" not in b"".join(bodies)
    [plan] = [each.attributes for each in spans if each.attributes.get("pyflow.call.label")]
    assert (plan["gen_ai.request.model"], plan["gen_ai.response.model"]) == ("big", "big-1")
    assert plan["gen_ai.usage.cache_read.input_tokens"] == 60
    assert {each.service for each in spans} == {"pyflow"}

    bodies.clear()
    resumed = await run(project, FLOW.replace("broken", "mended"))
    spans = decoded(bodies)
    assert tokens(spans) == [resumed.tokens.input, resumed.tokens.output] == [100, 7]
    assert spans[-1].attributes["pyflow.calls.reused"] == 2


async def test_a_call_that_goes_on_after_a_crash_counts_only_what_is_new(project, bodies):
    await run(project, "async def main(): await agent('one')")
    journal = project.run_dir / file.NAME
    rows = journal.read_bytes().splitlines(keepends=True)
    result = next(at for at, row in enumerate(rows) if json.loads(row)["type"] == "result")
    journal.write_bytes(b"".join(rows[:result]))
    report = await run(project, otel=True)
    assert report.records[0].tokens.input == 200 and tokens(decoded(bodies)) == [100, 7]


async def test_content_is_sent_on_request_under_the_conventions_names(project, bodies, monkeypatch):
    monkeypatch.setenv(CONTENT_VARIABLE, "SPAN_ONLY")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "shop")
    monkeypatch.setenv("TRACEPARENT", f"00-{'ab' * 16}-{'cd' * 8}-01")
    project.write("pyflow.toml", "otel = true")
    await run(project, FLOW)
    for word in ("plan", "role", "answer", "title", "output", "reason"):
        assert f"secret {word}".encode() in b"".join(bodies)
    spans = decoded(bodies)
    assert {(each.service, each.trace.hex()) for each in spans} == {("shop", "ab" * 16)}
    used = {name for each in spans for name in each.attributes}
    known = {value for name, value in vars(gen_ai_attributes).items() if name.startswith("GEN_AI")}
    assert {name for name in used if name.startswith("gen_ai.")} <= known
    page = (ROOT / "docs/traces.md").read_text()
    assert [name for name in used if f"{name.partition('.')[2]}`" not in page] == []

    bodies.clear()
    await run(project, otel=False)
    await run(project, dry_run=True, run_dir=project.root.parent / "dry")
    assert not bodies


@pytest.mark.parametrize("listens", [False, True])
async def test_a_collector_that_is_down_costs_one_warning(project, monkeypatch, caplog, listens):
    monkeypatch.setattr(sending, "PATIENCE_SECONDS", 0.05)
    with dead_end(listens=listens) as url:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", url)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.5")
        report = await run(project, "async def main(): return await agent('one')", otel=True)
        for thread in threading.enumerate():
            if thread.name == "pyflow spans":
                thread.join()  # While the port is still ours.
    assert (report.status, report.result) == ("ok", "secret answer")
    [warning] = [each.getMessage() for each in caplog.records if each.name == "pyflow"]
    assert "3 spans did not reach the collector" in warning


@pytest.mark.parametrize(
    ("name", "value"), [("OTEL_TRACES_EXPORTER", "pigeon"), ("OTEL_BSP_MAX_QUEUE_SIZE", "-1")]
)
async def test_a_setting_that_cannot_work_is_refused_at_the_start(
    project, bodies, monkeypatch, name, value
):
    monkeypatch.setenv(name, value)
    with pytest.raises(UsageError, match="OTEL_"):
        await run(project, FLOW, otel=True)
    assert not project.run_dir.exists()


async def test_a_programs_own_provider_and_span_are_used(project, monkeypatch):
    provider, kept = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(kept))
    monkeypatch.setattr("opentelemetry.trace.get_tracer_provider", lambda: provider)
    with provider.get_tracer("app").start_as_current_span("request"):
        await run(project, "async def main(): pass", otel=True)
    attempt, request = kept.get_finished_spans()
    assert attempt.parent.span_id == request.context.span_id


def test_nothing_is_imported_while_it_is_off(project):
    project.flow("async def main(): pass")
    code = "import pyflow, sys; pyflow.run_sync('flow.py'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=project.root, text=True)
    assert "pyflow._engine.run" in loaded and "opentelemetry" not in loaded


@pytest.fixture
def collected(monkeypatch, tmp_path):
    """What a real collector has taken in, as it passes that on."""
    with socket.socket() as one, socket.socket() as other:
        for each in (one, other):
            each.bind(("127.0.0.1", 0))
        http, grpc = (f"127.0.0.1:{each.getsockname()[1]}" for each in (one, other))
    with receiver() as (url, bodies), (tmp_path / "collector.log").open("w+b") as log:
        argv = [ROOT / ".tools/collector/rotel/rotel-agent", "start"]
        argv += ["--otlp-http-endpoint", http, "--otlp-grpc-endpoint", grpc]
        argv += ["--otlp-exporter-endpoint", url, "--otlp-exporter-protocol", "http"]
        with subprocess.Popen(argv, env={}, stdout=log, stderr=log) as collector:
            try:
                listening = psutil.Process(collector.pid).net_connections
                wait_until(lambda: len(listening()) >= 2)
                monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://{http}")
                yield bodies
            finally:
                collector.kill()


@pytest.mark.otel
def test_a_real_collector_gets_a_run_and_its_resume(project, tmp_path, collected):
    def attempt(*argv):
        collected.clear()
        report = project.cli(*argv).json
        wait_until(lambda: any("workflow" in each.name for each in decoded(collected)))
        return report, decoded(collected)

    project.write("pyflow.toml", 'vendor = "bot"\n' + scripted_agent.toml("bot", tmp_path / "bot"))
    flow = """
        async def main():
            await agent("@edit(a.txt) @usage(1000,20,400)", access="write")
            await parallel(agent(f"@read(a.txt) @usage({n},3)") for n in (50, 60))
            await command(["true"])
    """
    project.flow(flow)
    report, spans = attempt("run", "flow.py", "--otel", "--allow", "true")
    editor, reader = (("invoke_agent bot", [(f"execute_tool {x}", [])]) for x in ("edit", "read"))
    calls = [("execute_tool command", []), editor, reader, reader]
    assert tree(spans) == [("invoke_workflow flow", calls)]
    assert len({each.trace for each in spans}) == 1
    times = {each.id: each.times for each in spans}
    for each in filter(lambda span: span.parent, spans):
        assert times[each.parent][0] <= each.times[0] <= each.times[1] <= times[each.parent][1]
    assert tokens(spans) == [report["tokens"]["input"], report["tokens"]["output"]]
    assert report["tokens"]["output"] == 26

    project.flow(flow.replace("60", "70"))
    report, spans = attempt("resume")
    assert tree(spans) == [("invoke_workflow flow", [reader])]
    assert tokens(spans) == [report["tokens"]["input"], report["tokens"]["output"]] == [70, 3]
