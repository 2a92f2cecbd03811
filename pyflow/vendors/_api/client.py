"""One streamed request through pydantic-ai's direct API, and what its failure means.

Importing this takes a second or two, so the vendor does it in a thread on its first turn. Nothing
is retried here, since the engine has to see every rate limit and pay for every attempt.
"""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, get_args

from httpx2 import ConnectError, ConnectTimeout
from pydantic_ai import exceptions as errors
from pydantic_ai.direct import model_request_stream
from pydantic_ai.messages import (
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ModelResponseStreamEvent,
    PartDeltaEvent,
    PartStartEvent,
    SystemPromptPart,
    TextPart,
    TextPartDelta,
    ThinkingPart,
    UserPromptPart,
)
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ThinkingEffort

from pyflow._text import headline
from pyflow.errors import AgentError, ErrorKind
from pyflow.vendors._api import native
from pyflow.vendors._api.sdks import connect
from pyflow.vendors._base import Activity, Emit, Event, Notice, Request, Spend, Text
from pyflow.vendors._schemas import instructions

if TYPE_CHECKING:
    from pyflow.vendors._api import ApiSettings

_EFFORTS = ("none", *get_args(ThinkingEffort))
_KINDS: tuple[tuple[type[Exception], ErrorKind], ...] = (
    (errors.ModelAuthenticationError, "auth"),
    (errors.ModelQuotaExceededError, "quota"),
    (errors.ModelRateLimitError, "rate_limit"),
    (errors.ModelOverloadedError, "rate_limit"),
    (errors.ModelNotFoundError, "model_refused"),
    (errors.ModelContextWindowExceededError, "model_refused"),
    (errors.ContentFilterError, "model_refused"),
)


class _Rejected(AgentError):
    """The request was turned away before anything was generated, perhaps for its schema."""


class Client:
    """A provider's SDK, set up for one server and one key."""

    def __init__(self, settings: "ApiSettings") -> None:
        self._settings = settings
        self._key = settings.key
        self._models: dict[str, Model] = {}
        self._unenforced: set[tuple[str, str]] = set()
        self._sdk, self._model_called = connect(settings)
        self._model(None)

    async def aclose(self) -> None:
        await self._sdk.close()

    async def ask(self, request: Request, emit: Emit) -> str:
        """The answer, with its schema enforced by the provider if it can be, else asked for."""
        model, schema = self._model(request.model), request.schema
        if schema is None:
            return await self._stream(model, request, request.prompt, None, emit)
        asking = request.prompt + instructions(schema)
        pair = model.model_name, json.dumps(schema)
        if (
            self._settings.native_schema
            and pair not in self._unenforced
            and model.profile.get("supports_json_schema_output")
            and native.enforceable(schema)
        ):
            # Other servers may only constrain the sampling, and never show the model its schema.
            prompt = asking if self._settings.server else request.prompt
            try:
                text = await self._stream(model, request, prompt, native.wrapped(schema), emit)
            except _Rejected:
                pass
            else:
                return native.unwrapped(text, schema)
        text = await self._stream(model, request, asking, None, emit)
        self._unenforced.add(pair)
        return text

    def _model(self, asked: str | None) -> Model:
        name = self._settings.model_named(asked)
        if name not in self._models:
            self._models[name] = self._model_called(name)
        return self._models[name]

    async def _stream(
        self, model: Model, request: Request, prompt: str, shape: dict[str, Any] | None, emit: Emit
    ) -> str:
        options = self._options(model, request.effort, emit)
        parameters = ModelRequestParameters()
        if shape is not None:
            output = OutputObjectDefinition(shape, name="answer")
            parameters = ModelRequestParameters(output_mode="native", output_object=output)
        emit(Activity("waiting for the model"))
        stream = None
        try:
            async with model_request_stream(
                model,
                _messages(request, prompt),
                model_settings=options,
                model_request_parameters=parameters,
                instrument=False,
            ) as stream:
                async for event in stream:
                    emit(_progress(event))
        except Exception as error:
            raise self._failure(error, None if stream is None else stream.get()) from None
        finally:
            if stream is not None:
                emit(self._spend(stream.get()))
        return self._answer(stream.get())

    def _options(self, model: Model, effort: str | None, emit: Emit) -> Any:
        settings = self._settings
        options = settings.model_dump(include={"max_tokens", "temperature"}, exclude_none=True)
        if effort is None:
            return options
        if effort not in _EFFORTS:
            raise AgentError(
                f"{settings.name} has no effort {effort!r}; use one of {', '.join(_EFFORTS)}",
                kind="model_refused",
            )
        if model.profile.get("supports_thinking") or model.profile.get("thinking_always_enabled"):
            options["thinking"] = effort != "none" and effort
        elif settings.server and settings.provider == "openai":
            # Only the server knows what its models can do.
            options["openai_reasoning_effort"] = effort
        else:
            emit(Notice(f"{model.model_name} has no levels of effort, so effort is ignored"))
        return options

    def _spend(self, response: ModelResponse) -> Spend:
        usage, settings = response.usage, self._settings
        if not (usage.input_tokens or usage.output_tokens):
            return Spend()
        return Spend(
            input=usage.input_tokens,
            output=usage.output_tokens,
            cache_read=usage.cache_read_tokens,
            cache_write=usage.cache_write_tokens,
            # Another server need not charge the provider's price for a model of the same name.
            model=None if settings.server else f"{settings.provider}:{response.model_name}",
        )

    def _answer(self, response: ModelResponse) -> str:
        name, text = self._settings.name, response.text or ""
        if response.finish_reason == "content_filter":
            why = headline(str((response.provider_details or {}).get("refusal", text)), 300)
            raise AgentError(f"{name} declined to answer: {why}", kind="model_refused", raw=text)
        if response.finish_reason == "length":
            problem = f"ran out of tokens. Ask for less, or raise max_tokens in [vendors.{name}]"
        elif response.finish_reason == "error" or response.state != "complete":
            problem = "broke off"
        elif not text.strip():
            problem = "was empty"
        else:
            return text
        raise AgentError(f"the answer from {name} {problem}", kind="vendor", raw=text)

    def _failure(self, error: Exception, partial: ModelResponse | None) -> AgentError:
        settings, url = self._settings, self._sdk.base_url
        kind: ErrorKind = next(
            (kind for cause, kind in _KINDS if isinstance(error, cause)), "vendor"
        )
        said = _said(error)
        said = headline(said.replace(self._key, "[key]") if self._key else said, 500).rstrip(".")
        message = f"{settings.name} ({url.netloc.decode()}): {said}"
        if kind == "auth" and settings.key_variable:
            message += f". Check the key in {settings.key_variable}"
        elif kind == "auth":
            message += f". No key was sent: set api_key_env in [vendors.{settings.name}]"
        elif kind == "vendor" and partial is None:
            if _unreachable(error):
                return AgentError(f"{message}. Check that it can be reached", kind="unavailable")
            # An SDK that cannot convert a schema says so with an error of any type.
            if isinstance(error, errors.ModelRequestRejectedError) or not isinstance(
                error, errors.ModelAPIError
            ):
                return _Rejected(message, kind=kind)
        raw = (partial.text or "") if partial else ""
        return AgentError(
            message, kind=kind, raw=raw, retry_after=getattr(error, "retry_after", None)
        )


def _messages(request: Request, prompt: str) -> list[ModelMessage]:
    messages: list[ModelMessage] = []
    system = [SystemPromptPart(request.system)] if request.system else []
    for earlier in request.history:
        messages.append(ModelRequest([*system, UserPromptPart(earlier.prompt)]))
        messages.append(ModelResponse([TextPart(earlier.answer)]))
        system = []
    return [*messages, ModelRequest([*system, UserPromptPart(prompt)])]


def _progress(event: ModelResponseStreamEvent) -> Event:
    match event:
        case PartStartEvent(part=TextPart(content=text)):
            return Text(text)
        case PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
            return Text(text)
        case PartStartEvent(part=ThinkingPart()):
            return Activity("thinking")
    return Activity()


def _said(error: Exception) -> str:
    """The server's own words, where it had any."""
    if not isinstance(error, errors.ModelHTTPError):
        return str(error) or type(error).__name__
    body = error.body
    for key in ("error", "message"):
        body = body.get(key, body) if isinstance(body, Mapping) else body
    return f"HTTP {error.status_code}: {body}"


def _unreachable(error: BaseException | None) -> bool:
    """Whether no connection was made at all. One that was made and then lost is worth a retry."""
    while error is not None and not isinstance(error, ConnectError | ConnectTimeout):
        error = error.__cause__
    return error is not None
