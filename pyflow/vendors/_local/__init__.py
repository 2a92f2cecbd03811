"""The `local` vendor: a Hugging Face model that mistralrs runs inside this process.

Whatever blocks is done in a thread that a cancelled turn walks away from. Generation is pulled
one token at a time, and mistralrs stops when nothing holds its stream any more.
"""

import json
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

import anyio
from pydantic import Field

from pyflow._base.extras import install_command
from pyflow._base.text import headline
from pyflow.errors import AgentError, ErrorKind
from pyflow.vendors import Activity, Capabilities, Emit, Notice, Request, Site, Spend, Text, Vendor
from pyflow.vendors._local import grammar, weights
from pyflow.vendors._settings import VendorSettings

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
_CAVEAT = (
    f"{DEFAULT_MODEL} is a tiny model for trying pyflow out. Its findings are weak and often "
    "wrong. For real work, choose an agent or a model API with --vendor."
)
_T = TypeVar("_T")


class LocalSettings(VendorSettings):
    """A `[vendors.NAME]` table with `type = "local"`."""

    model: str = Field(default=DEFAULT_MODEL, min_length=1)
    max_tokens: int = Field(default=1024, ge=1)
    max_string: int = Field(default=300, ge=1)
    max_items: int = Field(default=5, ge=1)
    temperature: float = Field(default=0, ge=0)

    def problem(self) -> str | None:
        if find_spec("mistralrs") and find_spec("huggingface_hub"):
            return None
        return f"install the local extra: {install_command('local')}"

    def build(self, site: Site) -> "LocalVendor":
        return LocalVendor(self, site.project)


class LocalVendor(Vendor):
    """Holds one model at a time, and takes one turn at a time."""

    capabilities = Capabilities(structured=True, slots=1)

    def __init__(self, settings: LocalSettings, project: Path) -> None:
        self._settings = settings
        self._project = project
        self._busy = anyio.Lock()
        self._loaded: dict[str, Any] = {}
        self._warned = False

    async def turn(self, request: Request, emit: Emit) -> str:
        model = request.model or self._settings.model
        async with self._busy:
            if model == DEFAULT_MODEL and not self._warned:
                self._warned = True
                emit(Notice(_CAVEAT))
            if model not in self._loaded:
                await self._load(model, emit)
            return await self._generate(model, request, emit)

    async def aclose(self) -> None:
        self._loaded.clear()

    async def _load(self, model: str, emit: Emit) -> None:
        if problem := self._settings.problem():
            raise AgentError(f"{model} cannot be run: {problem}", kind="unavailable")
        download = weights.Download(model, self._project)
        try:
            folder = await _watched(download.folder, download.progress, emit)
        finally:
            download.stop()
        self._loaded.clear()
        emit(Activity(f"loading {model}"))
        try:
            self._loaded[model] = await _watched(lambda: _runner(folder), Activity, emit)
        except _Failed as error:
            raise AgentError(f"cannot load {model}: {error}", kind="unavailable") from None

    async def _generate(self, model: str, request: Request, emit: Emit) -> str:
        runner, pieces = self._loaded[model], list[str]()
        # A list, so that no frame in a traceback can keep the stream, and so the model, going.
        stream: list[Iterator[Any]] = []
        spend = Spend(cost_usd=0)
        emit(Activity("reading the prompt"))
        try:
            stream.append(runner.send_chat_completion_request(self._chat(request)))
            while chunk := await _watched(lambda: next(stream[0], None), Activity, emit):
                if not pieces:
                    emit(Activity("writing"))
                pieces.append(chunk.choices[0].delta.content or "")
                emit(Text(pieces[-1]))
                if reason := chunk.choices[0].finish_reason:
                    read, written = chunk.usage.prompt_tokens, chunk.usage.completion_tokens
                    spend = Spend(input=read, output=written, cost_usd=0)
                    if reason == "stop":
                        return "".join(pieces)
                    break
            raise AgentError(
                f"{model} did not finish its answer in {self._settings.max_tokens:,} tokens. Ask "
                f"for less, or raise max_tokens in [vendors.{self._settings.name}]",
                kind="too_long",
                raw="".join(pieces),
            )
        except (_Failed, ValueError) as error:
            message, kind = _explained(str(error), runner.max_sequence_length())
            raise AgentError(f"{model} {message}", kind=kind, raw="".join(pieces)) from None
        finally:
            stream.clear()
            emit(spend)

    def _chat(self, request: Request) -> Any:
        from mistralrs import ChatCompletionRequest

        settings, prompt = self._settings, request.prompt
        constraint: dict[str, Any] = {}
        if request.schema is not None:
            prompt += f"\n\nReply like this:\n{grammar.sketch(request.schema)}"
            bounded = grammar.bounded(request.schema, settings.max_string, settings.max_items)
            constraint = {"grammar_type": "json_schema", "grammar": json.dumps(bounded)}
        said = [("system", request.system)] if request.system else []
        for earlier in request.history:
            said += [("user", earlier.prompt), ("assistant", earlier.answer)]
        return ChatCompletionRequest(
            model="default",
            messages=[{"role": role, "content": text} for role, text in [*said, ("user", prompt)]],
            max_tokens=settings.max_tokens,
            # At zero, a retry could only fail in the same way again.
            temperature=max(settings.temperature, 0.5 if request.turn else 0),
            enable_thinking=False,
            stream=True,
            **constraint,
        )


class _Failed(Exception):
    """What went wrong in a thread, in one line."""


async def _watched(work: Callable[[], _T], sign: Callable[[], Activity | None], emit: Emit) -> _T:
    """Runs `work` in a thread, and emits what `sign` gives each second until it is done."""
    outcome: Future[_T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except AgentError as error:
            outcome.set_exception(error)
        except BaseException as error:  # A panic in Rust is not an `Exception`.
            outcome.set_exception(_Failed(headline(str(error) or type(error).__name__, 300)))

    # Python waits at exit for anyio's own threads, so those only ever wait a second for this one.
    thread = threading.Thread(target=run, name="pyflow local model", daemon=True)
    thread.start()
    while not outcome.done():
        await anyio.to_thread.run_sync(thread.join, 1, abandon_on_cancel=True)
        if thread.is_alive() and (activity := sign()):
            emit(activity)
    await anyio.lowlevel.checkpoint_if_cancelled()
    return outcome.result()


def _runner(folder: Path) -> Any:
    # mistralrs logs to stdout, where the report goes. It reads this variable as it is imported.
    before, os.environ["RUST_LOG"] = os.environ.get("RUST_LOG"), "off"
    try:
        from mistralrs import Runner, Which
    finally:
        del os.environ["RUST_LOG"]
        if before is not None:
            os.environ["RUST_LOG"] = before
    which: Any = Which.Plain(model_id=str(folder))
    return Runner(which, max_seqs=1, token_source="none")


def _explained(error: str, context: int) -> tuple[str, ErrorKind]:
    if "sequence length" in error:
        advice = "Send less, or use a model with a longer context"
        return f"reads at most {context:,} tokens, and the prompt has more. {advice}", "too_long"
    if "grammar" in error:
        return f"cannot follow this schema: {error}", "model_refused"
    return f"failed: {error}", "vendor"
