import hashlib
import json
import os
import signal
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Literal

import anyio
import psutil
import pytest
from pydantic import BaseModel, Field, TypeAdapter

from pyflow._scheduler.schemas import checker
from pyflow.errors import AgentError
from pyflow.vendors import Exchange, Notice, Request, Site, Spend, Text
from pyflow.vendors._local import DEFAULT_MODEL, LocalSettings, grammar, weights

STORY = "Write a very long story about a dragon."


class Note(BaseModel):
    text: str = Field(description="what is wrong")
    code: str = Field(min_length=50)
    level: Literal["low", "medium", "high"]
    line: int | None
    replies: list["Note"] = Field(max_length=9)


def test_bounds_go_where_the_schema_has_none():
    check = checker(grammar.bounded(TypeAdapter(list[Note]).json_schema(), 5, 2))
    note = {"text": "short", "code": "x" * 50, "level": "medium", "line": None, "replies": []}
    assert check([note, {**note, "replies": [note] * 9}]) is None
    assert "too long" in check([note] * 3)
    for change in ({"text": "longer"}, {"code": "x" * 51}, {"line": 10**16}, {"more": 1}):
        assert check([note | change])


def test_the_sketch_shows_each_field_and_ends():
    assert grammar.sketch(TypeAdapter(list[Note]).json_schema()) == (
        '[{"text": <what is wrong>, "code": <string>, "level": <low, medium or high>, '
        '"line": <integer> or <null>, "replies": [<as before>]}]'
    )


@pytest.fixture(scope="module")
def vendor(tmp_path_factory):
    settings = LocalSettings(name="local", type="local", max_string=40, max_items=2, max_tokens=600)
    return settings.build(Site(project=tmp_path_factory.mktemp("project")))


async def failure(vendor, **options):
    with pytest.raises(AgentError) as caught:
        await vendor.turn(Request(**options), lambda event: None)
    return caught.value


@pytest.mark.local
async def test_a_turn_goes_on_from_its_history_at_no_cost_and_prints_nothing(tmp_path, capfd):
    vendor, events = LocalSettings(name="local", type="local").build(Site(project=tmp_path)), []
    history = [Exchange("My name is Ottoline.", "Hello!")]
    request = Request(prompt="What is my name?", history=history, system="Be brief.")
    answer = await vendor.turn(request, events.append)
    await vendor.aclose()
    assert "Ottoline" in answer
    assert "".join(event.text for event in events if isinstance(event, Text)) == answer
    [notice] = [event for event in events if isinstance(event, Notice)]
    assert "trying pyflow out" in notice.text
    [spend] = [event for event in events if isinstance(event, Spend)]
    assert spend.input > 10 and spend.output > 0 and spend.cost_usd == 0
    assert capfd.readouterr().out == ""


class Tale(BaseModel):
    story: str
    dragons: int


@pytest.mark.local
@pytest.mark.parametrize("shape", [bool, list[str], set[bool], dict[str, bool], list[Tale]])
async def test_an_answer_has_the_shape_asked_for_and_ends(vendor, shape):
    adapter = TypeAdapter(shape)
    answer = await vendor.turn(Request(prompt=STORY, schema=adapter.json_schema()), lambda _: None)
    adapter.validate_json(answer, strict=True)
    assert len(answer) < 200


@pytest.mark.local
async def test_a_prompt_over_the_context_is_refused(vendor):
    error = await failure(vendor, prompt="a b " * 5000)
    assert error.kind == "too_long"
    assert "8,192 tokens" in str(error)


@pytest.mark.local
async def test_cancelling_stops_the_model(vendor):
    with anyio.CancelScope() as scope:
        await vendor.turn(Request(prompt=STORY), lambda e: isinstance(e, Text) and scope.cancel())
    assert scope.cancelled_caught
    # Counted in CPU seconds, which load does not change. The whole story would take about 60.
    process = psutil.Process()
    before = process.cpu_times().user
    await anyio.sleep(5)
    assert process.cpu_times().user - before < 1.5
    answer = await vendor.turn(Request(prompt="Hi", schema={"type": "boolean"}), lambda _: None)
    assert json.loads(answer) in (True, False)


@pytest.mark.local
async def test_a_folder_can_be_the_model_and_a_cut_answer_fails(tmp_path):
    (tmp_path / "my model").symlink_to(weights.Download(DEFAULT_MODEL, tmp_path).folder())
    settings = LocalSettings(name="mine", type="local", model="my model", max_tokens=5)
    error = await failure(settings.build(Site(project=tmp_path)), prompt=STORY)
    assert (error.kind, bool(error.raw)) == ("too_long", True)
    assert "max_tokens in [vendors.mine]" in str(error)


@pytest.mark.local
async def test_a_folder_without_a_model_is_unavailable(tmp_path):
    vendor = LocalSettings(name="local", type="local").build(Site(project=tmp_path))
    assert "there is no folder" in str(await failure(vendor, prompt="Hi", model="./gone"))
    assert "has no config.json" in str(await failure(vendor, prompt="Hi", model="."))
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        (tmp_path / name).write_text("{}")
    error = await failure(vendor, prompt="Hi", model=".")
    assert (error.kind, str(error)[:11]) == ("unavailable", "cannot load")


class Hub(BaseHTTPRequestHandler):
    """Has one model, `slow/model`, whose weights stop coming half way."""

    def log_message(self, *args):
        pass

    def do_HEAD(self):
        name = self.path.rpartition("/")[2]
        known = self.path.startswith("/slow/model/resolve/")
        there = known and name.startswith(("config", "tokenizer", "model")) and "index" not in name
        self.weights = there and name == "model.safetensors"
        self.send_response(200 if there else 404)
        # As some mirrors do, it gives no reason for one of the files that it lacks.
        if not there and name != "chat_template.jinja":
            self.send_header("x-error-code", "EntryNotFound" if known else "RepoNotFound")
        self.send_header("x-repo-commit", "a" * 40)
        self.send_header("etag", f'"{hashlib.sha256(name.encode()).hexdigest()}"')
        self.send_header("content-length", str(48 << 20 if self.weights else 2))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(bytes(24 << 20) if self.weights else b"{}")
        if self.weights:
            self.rfile.read()


@pytest.fixture
def hub_env(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.02,), daemon=True).start()
        endpoint = f"http://127.0.0.1:{hub.server_port}"
        yield {
            "HF_ENDPOINT": endpoint,
            "HF_HOME": str(tmp_path / "hub"),
            "HF_HUB_DOWNLOAD_TIMEOUT": "3600",
            "HF_HUB_DISABLE_TELEMETRY": "1",
        }
        hub.shutdown()


def one_turn(model, prompt, env):
    """A program that takes one turn, and prints each event."""
    code = f"""
import anyio, pathlib, sys
from pyflow.vendors import Request, Site
from pyflow.vendors._local import LocalSettings
vendor = LocalSettings(name="local", type="local").build(Site(project=pathlib.Path.cwd()))
async def main():
    try:
        await vendor.turn(Request(prompt={prompt!r}, model={model!r}), print)
    finally:
        await vendor.aclose()
try:
    anyio.run(main)
except KeyboardInterrupt:
    sys.exit(130)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-uc", code], env=os.environ | env, **pipes)


def interrupted(process, *cues):
    """What `process` had on stderr when it obeyed a Ctrl-C, sent once it had printed `cues`."""
    try:
        for cue in cues:
            assert any(cue in line for line in process.stdout), process.stderr.read()
        process.send_signal(signal.SIGINT)
        stderr = process.communicate(timeout=30)[1]
    finally:
        process.kill()
    assert process.returncode == 130, stderr
    return stderr


@pytest.mark.local
def test_a_download_shows_progress_and_does_not_outlast_an_interrupt(hub_env):
    stderr = interrupted(one_turn("slow/model", "Hi", hub_env), "downloading slow/model (")
    assert "model.safetensors" in stderr


@pytest.mark.local
def test_a_model_that_the_hub_lacks_is_named(hub_env):
    stderr = one_turn("no/model", "Hi", hub_env).communicate()[1]
    assert "cannot get the model no/model" in stderr


@pytest.mark.local
def test_exit_does_not_wait_for_a_long_prompt_to_be_read():
    interrupted(one_turn(None, "a b " * 3900, {}), "reading the prompt", "Activity")
