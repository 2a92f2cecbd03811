"""The parts of an agent's messages that pyflow reads.

The SDK's own models reject values that they do not know, such as a new stop reason, and lack what
only some agents send. These take any string, and ignore every field that is not named here.
"""

from typing import Any

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    OnErrorOmit,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)
from pydantic.alias_generators import to_camel


def dig(value: Any, *keys: str) -> Any:
    """What is under `keys` in nested objects, or `None`."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


class Message(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, allow_inf_nan=False, defer_build=True)

    meta: Any = Field(default=None, alias="_meta")

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value is not None}
        return {} if data is None else data


class Forgiving(Message):
    """A malformed optional field counts as absent. Not for what a permission is judged by."""

    @field_validator("*", mode="wrap")
    @classmethod
    def _bad_is_absent(
        cls, value: Any, validate: ValidatorFunctionWrapHandler, info: ValidationInfo
    ) -> Any:
        try:
            return validate(value)
        except ValidationError:
            field = cls.model_fields[str(info.field_name)]
            if field.is_required():
                raise
            return field.get_default()


class AuthMethod(Forgiving):
    name: str = ""
    description: str = ""


class Greeting(Forgiving):
    protocol_version: int
    agent_capabilities: Any = None
    agent_info: Any = None
    auth_methods: list[AuthMethod] = []


class Choice(Message):
    """A value of an option, or a group of them."""

    value: str = ""
    options: "list[Choice]" = []


class Option(Message):
    id: str
    category: str = ""
    current_value: Any = None
    options: list[Choice] = []

    @property
    def values(self) -> list[str]:
        return [choice.value for group in self.options for choice in group.options or [group]]


class SessionState(Forgiving):
    session_id: str = ""
    config_options: list[OnErrorOmit[Option]] = []
    modes: Any = None
    models: Any = None


class Usage(Message):
    input_tokens: int = Field(default=0, ge=0)
    output_tokens: int = Field(default=0, ge=0)
    cached_read_tokens: int = Field(default=0, ge=0)
    cached_input_tokens: int = Field(default=0, ge=0)
    cached_write_tokens: int = Field(default=0, ge=0)
    thought_tokens: int = Field(default=0, ge=0)
    total_tokens: int = Field(default=0, ge=0)


class ModelUsage(Message):
    model: str
    tokens: Usage = Field(alias="token_count")


class Quota(Message):
    models: list[ModelUsage] = Field(default=[], alias="model_usage")


class Reply(Forgiving):
    stop_reason: str
    usage: Usage | None = None


class Cost(Message):
    amount: float = Field(ge=0)
    currency: str


class UsageUpdate(Forgiving):
    used: int = Field(default=0, ge=0)
    cost: Cost | None = None


class RateLimit(Forgiving):
    status: str = ""
    rate_limit_type: str = "plan"
    utilization: float | None = None
    resets_at: float | None = None


class Content(Message):
    type: str = "text"
    text: str = ""
    uri: str = ""
    resource: "Content | None" = None


class Chunk(Forgiving):
    content: Content
    message_id: str | None = None

    @property
    def text(self) -> str:
        """A link stands for itself. A picture or a sound has no text."""
        block = self.content.resource or self.content
        return block.uri if block.type == "resource_link" else block.text


class ToolReport(Message):
    """What an agent says of a tool call, in one update or request."""

    tool_call_id: str
    kind: str = "other"
    name: str = ""
    title: str = ""
    status: str = "pending"
    locations: list[Any] = []
    content: list[Any] = []
    raw_input: Any = None
    raw_output: Any = None


class PermissionOption(Message):
    option_id: str
    kind: str


class PermissionRequest(Message):
    tool_call: ToolReport
    options: list[PermissionOption]
