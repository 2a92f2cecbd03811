"""What coordinator and worker say to each other, and the config that they share."""

import json
import random
from dataclasses import replace
from pathlib import Path

import pytest

from pyflow._fleet.turns import LiveTurn
from pyflow._git.packing import PackedTree
from pyflow.errors import AgentError, UsageError
from pyflow.vendors import (
    Activity,
    Denied,
    Exchange,
    Notice,
    QuotaWindow,
    Request,
    Spend,
    ToolCall,
    Used,
)
from pyflow.vendors._registry import settings_of
from pyflow.vendors._temporal import wire
from pyflow.vendors._temporal.wire import Address, Fault, Job, Report

JOB = Job(
    vendor="claude",
    request=Request(
        prompt="Répare « ça » 🐛",
        id="0123456789ab",
        turn=1,
        schema={"properties": {"reason": {}, "answer": {}}},
        access="write",
        root=Path(),
        cwd=Path("a folder"),
        session="host-1-ab12/0a1b2c3d/s1",
        history=[Exchange("Hello.", "Hi.")],
    ),
    snapshot=PackedTree(head="a" * 40, commit="b" * 40, landmarks=["c" * 40], pack="UEFDSw=="),
    unfinished=wire.as_text(b"+caf\xe9\r\n"),
)
REPORT = Report(
    ending="failed",
    session="host-1-ab12/0a1b2c3d/s1",
    doing="reading",
    text="word " * 4000,
    spends=[Spend(input=3, output=4, cost_usd=0.5, model="large")],
    denials=["edit x"],
    notices=["Mind the gap."],
    windows={"5h": QuotaWindow("5h", 0.5)},
    fault=Fault("slow down", "rate_limit", 2.0),
    patch="",
)


def over_the_wire(message):
    # Temporal's own encoder sorts keys.
    sent = json.dumps(wire.seal(message, "they"), sort_keys=True)
    return wire.unseal(type(message), json.loads(sent))


def test_payloads_of_format_1_are_read():
    stored = json.loads(Path(__file__).with_name("format-1.json").read_text())
    assert wire.unseal(Job, stored["job"]) == JOB
    assert wire.unseal(Report, stored["report"]) == REPORT


def test_a_job_arrives_as_it_left():
    job = over_the_wire(JOB)
    assert job == JOB and list(job.request.schema["properties"]) == ["reason", "answer"]


def test_a_patch_keeps_every_byte():
    rng = random.Random(0)
    for size in (1, 100, 50_000):
        patch = "🐛".encode() + rng.randbytes(size)
        assert wire.as_bytes(over_the_wire(Report(patch=wire.as_text(patch))).patch) == patch


def test_a_long_text_is_compressed_and_one_past_the_limit_is_refused():
    long = Report(text="word " * 1_000_000)
    assert len(json.dumps(wire.seal(long, "they"))) < 20_000 and over_the_wire(long) == long
    with pytest.raises(AgentError, match=r"the answers take 2\.\d MB .* limit is 2 MB"):
        wire.seal(Report(text=random.Random(0).randbytes(1_600_000).hex()), "the answers")


@pytest.mark.parametrize(
    "envelope",
    [
        None,
        "text",
        {},
        {"pyflow": 3, "json": "{}"},
        {"pyflow": 1, "json": "{"},
        {"pyflow": 1, "json": '{"ending": "unheard of"}'},
        {"pyflow": 1, "json": '{"base": "main"}'},
        {"pyflow": 1, "zlib": "AAAA"},
    ],
)
def test_a_payload_that_cannot_be_read_says_so(envelope):
    with pytest.raises(AgentError, match=r"(?s)cannot be read.*same version of pyflow"):
        wire.unseal(Report, envelope)


def test_a_report_tells_only_what_is_new():
    later = replace(
        REPORT,
        spends=[*REPORT.spends, Spend(input=1)],
        denials=[*REPORT.denials, "edit y"],
        notices=[*REPORT.notices, "Again."],
        windows={"5h": QuotaWindow("5h", 0.75)},
    )
    assert list(REPORT.news(since=REPORT)) == [Activity("reading")]
    assert list(later.news(since=REPORT)) == [
        Activity("reading"),
        Spend(input=1),
        Denied("edit y"),
        Notice("Again."),
        QuotaWindow("5h", 0.75),
    ]


def steps_of(*events):
    turn = LiveTurn(JOB, Address("host", "tree", ""), None)
    turn.report.tree = "/there/tree"
    for event in events:
        turn.emit(event)
    return list(over_the_wire(turn.report).steps(Path("/here")))


async def test_what_an_agent_used_arrives_with_the_callers_paths():
    assert steps_of(
        Used("search", Path("/there/tree/src"), "/there/tree"),
        Used("read", Path("/there/tree/../other")),
        Used("command", detail="pytest /there/tree/tests"),
        ToolCall("read", "Read /there/tree/a", ["/there/tree/a"], output="text", started=7),
    ) == [
        Used("search", Path("/here/src"), "/there/tree"),
        Used("other", detail="read /there/tree/../other on the worker"),
        Used("command", detail="pytest /here/tests"),
        ToolCall("read", "Read /here/a", ["/here/a"], output="text", started=7),
    ]


async def test_reads_that_are_unknown_or_too_many_make_a_turn_opaque():
    assert [used.how for used in REPORT.steps(Path("/here"))] == ["other"]
    many = steps_of(*(Used("read", Path(f"/there/tree/{n:0200}")) for n in range(2000)))
    assert [used.how for used in many] == ["read"] * (len(many) - 1) + ["other"]


@pytest.mark.parametrize("option", [{"allow": ("pytest *",)}, {"web": False}, {"mcp": ()}])
def test_an_option_arrives_in_a_format_that_an_older_worker_refuses(option):
    job = replace(JOB, request=replace(JOB.request, **option))
    assert over_the_wire(job) == job
    assert wire.seal(job, "they")["pyflow"] == 2


def test_an_address_holds_any_session_and_other_vendors_sessions_are_no_addresses():
    address = Address("host-1", "0a1b", "sessions/a/b")
    assert Address.of(str(address)) == address
    assert Address.of(None) is Address.of("plain") is Address.of("host/../b") is None


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        ({"address": "http://temporal.invalid:7233"}, "HOST:PORT"),
        ({"address": "temporal.invalid"}, "HOST:PORT"),
        ({"api_key_env": "sk-secret"}, "never a key"),
        ({"api_key": "sk-secret"}, "api_key"),
        ({"vendor": ""}, "vendor"),
    ],
)
def test_a_bad_config_is_refused_without_quoting_a_key(table, complaint):
    with pytest.raises(UsageError, match=complaint) as refusal:
        settings_of("fleet", {"fleet": {"type": "temporal", "vendor": "claude", **table}})
    assert "sk-secret" not in str(refusal.value)


def test_a_missing_key_is_named():
    table = {"type": "temporal", "vendor": "claude", "api_key_env": "FLEET_KEY"}
    assert "set FLEET_KEY" in settings_of("fleet", {"fleet": table}).problem()
