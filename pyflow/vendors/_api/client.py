"""One streamed request through pydantic-ai's direct API.

Importing this takes a second or two, so the vendor does it in a thread on its first turn. Nothing
is retried here, since the engine has to see every rate limit and pay for every attempt.
"""

import json
from typing import Any, get_args

from pydantic_ai.direct import model_request_stream
from pydantic_ai.messages import (
    CachePoint,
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
    UserContent,
    UserPromptPart,
)
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ThinkingEffort

from pyflow.errors import AgentError
from pyflow.vendors import _native
from pyflow.vendors._api import failures
from pyflow.vendors._api.prefixes import SharedPrefixes
from pyflow.vendors._api.sdks import connect
from pyflow.vendors._api.settings import ProviderSettings
from pyflow.vendors._base import Activity, Emit, Event, Notice, Request, Spend, Text
from pyflow.vendors._schemas import instructions

_EFFORTS = ("none", *get_args(ThinkingEffort))


class Client:
    """A provider's SDK, set up for one server and one key."""

    def __init__(self, settings: ProviderSettings) -> None:
        self._settings = settings
        self._models: dict[str, Model] = {}
        self._unenforced: set[tuple[str, str]] = set()
        self._prefixes = SharedPrefixes()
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
            and _native.enforceable(schema)
        ):
            # Other servers may only constrain the sampling, and never show the model its schema.
            prompt = asking if self._settings.server else request.prompt
            try:
                text = await self._stream(model, request, prompt, _native.wrapped(schema), emit)
            except failures.Rejected:
                pass
            else:
                return _native.unwrapped(text, schema)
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
        content: str | list[UserContent] = prompt
        if self._settings.provider == "anthropic":
            # Anthropic caches only on request, and a write costs extra: ask where it should pay.
            options["cache"] = {"messages": bool(request.history)}
            shared, rest = self._prefixes.split(prompt)
            if shared:
                content = [shared, CachePoint(), *filter(None, [rest])]
        parameters = ModelRequestParameters()
        if shape is not None:
            output = OutputObjectDefinition(shape, name="answer")
            parameters = ModelRequestParameters(output_mode="native", output_object=output)
        emit(Activity("waiting for the model"))
        stream, declined = None, False
        try:
            async with model_request_stream(
                model,
                _messages(request, content),
                model_settings=options,
                model_request_parameters=parameters,
                instrument=False,
            ) as stream:
                async for event in stream:
                    emit(_progress(event))
        except Exception as error:
            partial = None if stream is None else stream.get()
            # Some providers open the stream first, and only then turn the request away.
            declined = getattr(error, "in_stream", False) and not (partial and partial.parts)
            host = self._sdk.base_url.netloc.decode()
            raise failures.of_error(
                error, None if declined else partial, self._settings, host
            ) from None
        finally:
            if stream is not None:
                self._charge(stream.get(), emit, declined=declined)
        if failure := failures.of_response(response := stream.get(), self._settings):
            raise failure
        return response.text or ""

    def _options(self, model: Model, effort: str | None, emit: Emit) -> Any:
        settings = self._settings
        options = settings.model_dump(include={"max_tokens", "temperature"}, exclude_none=True)
        if settings.provider == "openai" and not settings.server:
            options["openai_store"] = False  # The Responses API would keep a copy of each turn.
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

    def _charge(self, response: ModelResponse, emit: Emit, *, declined: bool) -> None:
        usage, settings = response.usage, self._settings
        if is_measured := usage.input_tokens or usage.output_tokens:
            spend = Spend(
                input=usage.input_tokens,
                output=usage.output_tokens,
                cache_read=usage.cache_read_tokens,
                cache_write=usage.cache_write_tokens,
                # Another server need not charge the provider's price for a model of the same name.
                model=None if settings.server else f"{settings.provider}:{response.model_name}",
            )
            emit(spend)
        # The count of output comes last, so a stream that was cut short has cost more than it said.
        if not declined and not (is_measured and response.state == "complete"):
            emit(Spend())


def _messages(request: Request, prompt: str | list[UserContent]) -> list[ModelMessage]:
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
