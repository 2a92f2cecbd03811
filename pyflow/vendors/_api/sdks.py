"""Setting up a provider's SDK so that it sends what the settings say, and nothing more."""

import os
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from pydantic_ai.models import Model

from pyflow.vendors._api.settings import ProviderSettings

if TYPE_CHECKING:
    from anthropic import AsyncAnthropic
    from openai import AsyncOpenAI


def connect(
    settings: ProviderSettings,
) -> "tuple[AsyncAnthropic | AsyncOpenAI, Callable[[str], Model]]":
    """The SDK's client, and a function from a model's name to that model on it."""
    if settings.provider == "anthropic":
        import anthropic
        from pydantic_ai.models.anthropic import AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        messages = anthropic.AsyncAnthropic(**_options(settings, anthropic))
        provider = AnthropicProvider(anthropic_client=messages)
        return messages, lambda name: AnthropicModel(name, provider=provider)

    import openai
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.profiles.openai import OpenAIModelProfile
    from pydantic_ai.providers.openai import OpenAIProvider

    client = openai.AsyncOpenAI(**_options(settings, openai))
    served = OpenAIProvider(openai_client=client)
    if not settings.server:
        return client, lambda name: OpenAIResponsesModel(name, provider=served)

    def chat_model(name: str) -> Model:
        is_openais = bool((served.model_profile(name) or {}).get("supports_thinking"))
        profile = OpenAIModelProfile(
            # Otherwise a stream that a server drops half way would pass for a whole answer.
            openai_chat_streaming_requires_finish_reason=True,
            # OpenAI's reasoning models refuse `max_tokens`. Other servers ignore its newer name.
            openai_chat_supports_max_completion_tokens=is_openais,
        )
        return OpenAIChatModel(name, provider=served, profile=profile)

    return client, chat_model


def _options(settings: ProviderSettings, sdk: ModuleType) -> dict[str, Any]:
    # Given no key, an SDK would look for one in the environment.
    key = settings.key or "none"
    headers: dict[str, object] = {}
    if settings.base_url:
        # What the environment holds for the provider's own server is not for this one.
        lines = os.environ.get(f"{settings.provider.upper()}_CUSTOM_HEADERS", "").split("\n")
        names = [line.partition(":")[0].strip() for line in lines if ":" in line]
        headers = dict.fromkeys([*names, "OpenAI-Organization", "OpenAI-Project"], sdk.omit)
        for name in names:
            if name.lower() == "authorization":
                headers[name] = f"Bearer {key}"
    return {
        "api_key": key,
        "base_url": settings.server,
        "default_headers": headers,
        "max_retries": 0,
        # How long an answer may take is for the engine's timeouts to say.
        "timeout": sdk.Timeout(None, connect=30),
    }
