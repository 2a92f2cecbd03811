import json
import subprocess
import sys
from pathlib import Path

import anyio
import pytest
from pydantic import BaseModel, TypeAdapter

from pyflow._scheduler.pricing import cost_of
from pyflow._scheduler.schemas import checker
from pyflow.errors import AgentError, UsageError
from pyflow.vendors import Exchange, Notice, Request, Site, Spend, Text
from pyflow.vendors._api import sdks
from pyflow.vendors._api.settings import DEFAULT_MODELS
from pyflow.vendors._registry import settings_of
from tests.support.model_apis import api_at
from tests.support.model_server import Fail, Hang, ModelServer, Raw, Say

KEY = "sk-made-up-for-this-test"


class Finding(BaseModel):
    line: int


def schema_of(shape):
    return TypeAdapter(shape).json_schema()


def table_for(api, server):
    if api == "anthropic":
        return {"model": f"anthropic:{DEFAULT_MODELS['anthropic']}", "base_url": server.url}
    return {"model": "openai:qwen3:8b", "base_url": f"{server.url}/v1"}


class BareVendor:
    def __init__(self, name, table):
        self.vendor = settings_of(name, {name: table}).build(Site(project=Path.cwd()))
        self.events = []

    async def __call__(self, prompt="Hello", **options):
        return await self.vendor.turn(Request(prompt=prompt, **options), self.events.append)

    async def fails(self, **options):
        with pytest.raises(AgentError) as caught:
            await self(**options)
        return caught.value

    def heard(self, kind):
        return [event for event in self.events if isinstance(event, kind)]


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture(params=["anthropic", "chat", "responses"])
def api(request):
    return request.param


@pytest.fixture
async def hire(api, server, monkeypatch):
    hired = []

    def hire(**keys):
        if api == "responses":
            # Only OpenAI's own server is spoken to in this API, so the SDK is diverted beneath.
            options, url = sdks._options, f"{server.url}/v1"
            monkeypatch.setattr(sdks, "_options", lambda *args: options(*args) | {"base_url": url})
            monkeypatch.setenv("OPENAI_API_KEY", KEY)
            hired.append(BareVendor("openai", keys))
        else:
            hired.append(BareVendor("mine", {"type": "api", **table_for(api, server), **keys}))
        return hired[-1]

    yield hire
    for one in hired:
        await one.vendor.aclose()


async def test_a_turn_streams_its_answer_and_says_what_it_used(hire, server, api):
    server.script = lambda request: "Très bien"
    ask = hire(max_tokens=777)
    history = [Exchange("One", "1"), Exchange("Two", "2")]
    assert await ask("Three", system="Count.", history=history) == "Très bien"

    [sent] = server.requests
    assert (sent.api, sent.stream, sent.system.strip()) == (api, True, "Count.")
    assert [text for _, text in sent.messages] == ["One", "1", "Two", "2", "Three"]
    assert sent.body["max_output_tokens" if api == "responses" else "max_tokens"] == 777
    assert sent.body.get("store") is (False if api == "responses" else None)
    assert "".join(piece.text for piece in ask.heard(Text)) == "Très bien"
    [spend] = ask.heard(Spend)
    assert (spend.input, spend.cache_read, spend.output) == (1200, 200, 50)
    # A list price holds only on the provider's own server.
    assert (cost_of(spend, None) is not None) == (api == "responses")


@pytest.mark.parametrize("api", ["chat"])
async def test_openais_reasoning_models_get_their_limit_by_its_newer_name(hire, server):
    await hire(max_tokens=777)(model=DEFAULT_MODELS["openai"])
    assert server.requests[0].body["max_completion_tokens"] == 777


async def test_a_call_picks_its_model_and_effort(hire, server, api):
    ask = hire()
    other = {"anthropic": "claude-opus-5-5", "chat": "llama3:70b", "responses": "gpt-6-luna"}[api]
    await ask(model=other, effort="low")
    assert server.requests[0].model == other
    assert 'effort": "low"' in json.dumps(server.requests[0].body)

    foreign = "openai:gpt-5" if api == "anthropic" else "anthropic:claude-opus-5-5"
    assert (await ask.fails(model=foreign)).kind == "model_refused"
    assert "low, medium, high" in str(await ask.fails(effort="hard"))
    assert len(server.requests) == 1


@pytest.mark.parametrize("api", ["responses"])
async def test_an_effort_that_a_model_ignores_is_pointed_out(hire):
    ask = hire()
    await ask(model="gpt-4.1", effort="high")
    assert "effort is ignored" in ask.heard(Notice)[0].text


@pytest.mark.parametrize(
    ("shape", "value", "sent"),
    [
        (Finding, {"line": 4}, {"line": 4}),
        (bool, False, {"value": False}),
        (list[Finding], [{"line": 4}], {"value": [{"line": 4}]}),
    ],
)
async def test_the_provider_enforces_a_schema_as_an_object(hire, server, shape, value, sent):
    server.script = lambda request: json.dumps(sent)
    assert json.loads(await hire()(schema=schema_of(shape))) == value
    enforced = server.requests[0].schema
    assert enforced["type"] == "object"
    assert checker(enforced)(sent) is None
    assert checker(enforced)({"value": [{"line": "four"}]})


@pytest.mark.parametrize(
    "schema",
    [schema_of(dict[str, int]), schema_of(list), {"items": {"$ref": "#"}, "type": "array"}],
)
async def test_a_schema_that_enforcement_would_narrow_goes_in_the_prompt(hire, server, schema):
    server.script = lambda request: '{"value": 1}'
    assert await hire()(schema=schema) == '{"value": 1}'
    assert server.requests[0].schema is None
    assert json.dumps(schema) in server.requests[0].prompt


async def test_a_server_that_rejects_a_schema_is_asked_in_words_from_then_on(hire, server):
    server.script = lambda request: Fail("400") if request.schema else "true"
    ask = hire()
    assert [await ask(schema=schema_of(bool)) for _ in range(2)] == ["true", "true"]
    assert [bool(request.schema) for request in server.requests] == [True, False, False]
    assert "boolean" in server.requests[-1].prompt


async def test_enforcement_can_be_switched_off(hire, server):
    await hire(native_schema=False)(schema=schema_of(bool))
    assert server.requests[0].schema is None


async def test_failures_have_their_kind_and_are_not_retried(hire, server):
    kinds = {"401": "auth", "429": "rate_limit", "quota": "quota", "404": "model_refused"}
    kinds |= {"529": "rate_limit", "500": "vendor", "400": "vendor"}
    server.script = lambda request: Fail(request.prompt, retry_after=7)
    ask = hire()
    errors = {failure: await ask.fails(prompt=failure) for failure in kinds}
    assert {failure: error.kind for failure, error in errors.items()} == kinds
    assert errors["429"].retry_after == 7
    assert len(server.requests) == len(kinds)


async def test_a_truncated_answer_fails_and_is_paid_for(hire, server):
    server.script = lambda request: Say('{"value": [1, ', truncated=True)
    ask = hire()
    error = await ask.fails(schema=schema_of(list[int]))
    assert (error.kind, error.raw) == ("too_long", '{"value": [1, ')
    assert "max_tokens" in str(error)
    assert [spend.output for spend in ask.heard(Spend)] == [50]


@pytest.mark.parametrize("junk", [Raw("<html>Welcome</html>"), Raw("data: {]\n\n"), Say("")])
async def test_junk_is_no_answer(hire, server, junk):
    server.script = lambda request: junk
    assert (await hire().fails()).kind == "vendor"


def stream_of(*events):
    named = ((f"event: {each['type']}\n" if "type" in each else "", each) for each in events)
    body = "".join(f"{name}data: {json.dumps(each)}\n\n" for name, each in named)
    return Raw(body, headers={"content-type": "text/event-stream"})


def chat_stream(**choice):
    return stream_of({"id": "1", "created": 1, "model": "m", "choices": [{"index": 0, **choice}]})


def events_of(request, step):
    """The events that the server would send for `step`."""
    path = {"anthropic": "/v1/messages", "chat": "/chat/completions", "responses": "/responses"}
    events = api_at(path[request.api]).stream(request, step, [step.text])
    return [each for each in events if each != "[DONE]"]


def altered(step, old, new):
    """A script that plays `step`, with one piece of its JSON replaced."""
    return lambda request: stream_of(
        *json.loads(json.dumps(events_of(request, step)).replace(old, new))
    )


@pytest.mark.parametrize(
    ("api", "usual", "reason", "kind"),
    [
        ("chat", "length", "abort", "vendor"),
        ("chat", "length", "content_filter", "model_refused"),
        ("responses", "max_output_tokens", "max_messages", "vendor"),
        ("responses", "max_output_tokens", "", "vendor"),
        ("anthropic", "max_tokens", "pause_turn", "vendor"),
        ("anthropic", "max_tokens", "refusal", "model_refused"),
        ("anthropic", "max_tokens", "model_context_window_exceeded", "too_long"),
    ],
)
async def test_half_an_answer_fails_whatever_its_finish_reason(hire, server, usual, reason, kind):
    server.script = altered(Say("Half an", truncated=True), usual, reason)
    ask = hire()
    error = await ask.fails()
    assert (error.kind, error.raw) == (kind, "Half an") and "max_tokens" not in str(error)
    assert ask.heard(Spend)[0].output == 50


@pytest.mark.parametrize("api", ["chat"])
async def test_another_servers_word_for_stop_ends_a_whole_answer(hire, server):
    server.script = altered(Say("Whole"), '"stop"', '"eos"')
    assert await hire()() == "Whole"


@pytest.mark.parametrize("api", ["chat"])
async def test_only_thinking_that_comes_first_is_left_out(hire, server):
    server.script = lambda request: request.prompt
    ask, about = hire(), "Strip what lies between <think> and </think> first."
    assert await ask("<think>Hm.</think>Yes") == "Yes"
    assert await ask(about) == about


@pytest.mark.parametrize("api", ["anthropic"])
async def test_tokens_written_to_the_cache_count_once(hire, server):
    server.script = altered(Say("ok"), 'creation_input_tokens": 0', 'creation_input_tokens": 30')
    ask = hire()
    await ask()
    assert ask.heard(Spend) == [Spend(input=1230, output=50, cache_read=200, cache_write=30)]


@pytest.mark.parametrize("api", ["responses"])
async def test_a_request_that_is_turned_away_inside_its_stream_costs_nothing(hire, server):
    def script(request):
        opened = events_of(request, Say(""))[0]
        error = {"code": request.prompt.split()[0], "message": "No"}
        failed = opened["response"] | {"status": "failed", "error": error}
        return stream_of(opened, {"type": "response.failed", "response": failed})

    server.script = script
    ask = hire()
    assert (await ask.fails(prompt="rate_limit_exceeded")).kind == "rate_limit"
    assert ask.heard(Spend) == []


async def test_a_server_that_says_when_it_will_be_back_is_waited_for(hire, server):
    ask = hire()
    for headers, kind, wait in [({"retry-after": 9}, "rate_limit", 9), ({}, "vendor", None)]:
        reply = Raw('{"error": {"message": "Loading"}}', 503, headers)
        server.script = lambda request, reply=reply: reply
        error = await ask.fails()
        assert (error.kind, error.retry_after) == (kind, wait)


async def test_an_unknown_model_comes_with_advice(hire, server, api):
    server.script = lambda request: Fail("404")
    message = str(await hire().fails(model="gpt-6-lunar"))
    assert ("gpt-6-luna" if api == "responses" else "the server's URL") in message


@pytest.mark.parametrize("api", ["chat"])
async def test_a_stream_that_breaks_off_fails_at_an_unknown_cost(hire, server):
    server.script = lambda request: chat_stream(delta={"content": "Half an"})
    ask = hire()
    error = await ask.fails()
    assert (error.kind, error.raw) == ("vendor", "Half an")
    assert ask.heard(Spend) == [Spend()]


@pytest.mark.parametrize("api", ["chat"])
async def test_a_refusal_gives_its_reason(hire, server):
    server.script = lambda request: chat_stream(delta={"refusal": "Not that"}, finish_reason="stop")
    error = await hire().fails()
    assert error.kind == "model_refused"
    assert "Not that" in str(error)


async def test_cancelling_hangs_up_and_still_reports_spend(hire, server):
    server.script = lambda request: Hang()
    ask = hire()
    async with anyio.create_task_group() as group:
        group.start_soon(ask)
        while not ask.heard(Text):
            await anyio.sleep(0.01)
        group.cancel_scope.cancel()
    assert ask.heard(Spend)[-1] == Spend()  # Whatever it had told of, the rest is unknown.
    with anyio.fail_after(30):
        while not server.abandoned:
            await anyio.sleep(0.02)


@pytest.mark.parametrize("api", ["anthropic", "chat"])
async def test_a_server_that_is_down_is_unavailable(hire, server):
    server.shutdown()
    server.server_close()
    error = await hire().fails()
    assert error.kind == "unavailable"
    assert str(server.server_port) in str(error)


@pytest.mark.parametrize("api", ["anthropic", "chat"])
async def test_another_server_gets_only_the_key_that_is_named_for_it(hire, server, monkeypatch):
    for name in ("API_KEY", "AUTH_TOKEN", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "secret")
        monkeypatch.setenv(f"ANTHROPIC_{name}", "secret")
    for name in ("OPENAI_CUSTOM_HEADERS", "ANTHROPIC_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, "authorization: Bearer secret\nX-Gateway-Key: secret")
    monkeypatch.setenv("MY_KEY", f"{KEY}\n")
    await hire()()
    await hire(api_key_env="MY_KEY")()
    keyless, keyed = (str(request.headers) for request in server.requests)
    assert "secret" not in keyless + keyed
    assert KEY in keyed


@pytest.mark.parametrize("api", ["responses"])
async def test_a_key_that_the_server_quotes_stays_out_of_the_error(hire, server):
    server.script = lambda request: Fail("401", f"Bad key {KEY}")
    message = str(await hire().fails())
    assert KEY not in message
    assert "OPENAI_API_KEY" in message


async def test_a_built_in_vendor_reads_the_usual_variables(server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    assert settings_of("anthropic", {}).problem() == "set ANTHROPIC_API_KEY to an API key"
    ask = BareVendor("anthropic", {})
    assert (await ask.fails()).kind == "auth"
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    assert await ask() == "ok"
    await ask.vendor.aclose()
    assert KEY in str(server.requests[0].headers)


@pytest.mark.parametrize("provider", DEFAULT_MODELS)
def test_the_default_models_have_a_price(provider):
    assert cost_of(Spend(input=1, model=f"{provider}:{DEFAULT_MODELS[provider]}"), None) > 0


@pytest.mark.parametrize("key", [KEY, "gsk_aB3dE5fG7hI9", "0123456789ABCDEF" * 2, "x" * 40])
def test_a_pasted_key_is_refused_and_not_repeated(key):
    with pytest.raises(UsageError, match="name of an environment variable") as caught:
        settings_of("openai", {"openai": {"api_key_env": key}})
    assert key not in str(caught.value)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ({}, "openai:NAME"),
        ({"model": "qwen3:8b"}, "openai:NAME"),
        ({"model": "openai:"}, "openai:NAME"),
        ({"model": "openai:x", "base_url": "localhost:11434"}, "takes a URL"),
    ],
)
def test_bad_settings_say_the_right_form(table, cause):
    with pytest.raises(UsageError, match=cause):
        settings_of("mine", {"mine": {"type": "api", **table}})


def test_detection_imports_no_sdk_and_names_a_missing_extra():
    code = """
import sys
from pyflow.vendors._registry import settings_of
settings_of("openai", {}).problem(), settings_of("local", {}).problem()
assert not {"pydantic_ai", "openai", "mistralrs", "huggingface_hub"} & set(sys.modules)
sys.modules["pydantic_ai"] = sys.modules["mistralrs"] = None
assert "install 'pydantic-ai-slim[" in settings_of("openai", {}).problem()
assert " 'mistralrs" in settings_of("local", {}).problem()
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("status", "words"),
    [
        ("400", "prompt is too long: 250000 tokens > 200000 maximum"),
        ("413", "Too big"),
        ("429", "Request too large for gpt-5 on tokens per min (TPM): Limit 300, Requested 450."),
    ],
)
async def test_a_prompt_that_is_too_long_is_sent_once(hire, server, status, words):
    server.script = lambda request: Fail(status, words)
    error = await hire().fails(schema=schema_of(Finding))
    assert (error.kind, len(server.requests)) == ("too_long", 1) and words[:20] in str(error)


@pytest.mark.parametrize("api", ["anthropic"])
async def test_what_calls_share_is_marked_for_the_cache(hire, server):
    ask, shared = hire(), "A line of the manual.\n" * 400 + "The end."
    prompts = [f"{shared}\nQuestion {number}?" for number in (1, 2, 21)]
    for prompt in prompts:
        await ask(prompt, system="Be brief.")
    await ask("And?", history=[Exchange("Colour?", "Teal")])
    *questions, follow_up = server.requests
    assert ["".join(request.texts) for request in questions] == prompts
    assert all("cache_control" in request.body["system"][-1] for request in questions)
    blocks = [request.body["messages"][0]["content"] for request in questions]
    cached = [[block["text"] for block in each if "cache_control" in block] for each in blocks]
    assert cached == [[], [shared], [shared]]
    assert "cache_control" in json.dumps(follow_up.body)
