"""The model server's requests and steps, and how each provider's API spells them."""

import json
import time
import uuid
from dataclasses import dataclass, field

INPUT_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS = 1200, 200, 50


@dataclass
class ModelRequest:
    api: str
    """One of "anthropic", "responses", "chat" or "gemini"."""
    model: str
    stream: bool
    body: dict = field(repr=False)
    headers: dict = field(repr=False)
    system: str = field(default="", repr=False)
    schema: dict | None = None
    """The JSON Schema that the answer must follow, when it is asked for natively."""
    tools: dict = field(default_factory=dict, repr=False)
    """Each tool's parameters, by its name."""
    messages: list = field(default_factory=list, repr=False)
    """(role, text) pairs; the role is "user", "assistant" or "tool"."""

    @property
    def texts(self):
        """What the user said, oldest first. Agents add texts of their own."""
        return [text for role, text in self.messages if role == "user"]

    @property
    def prompt(self):
        return self.texts[-1] if self.texts else ""

    @property
    def results(self):
        """What tools gave back, oldest first."""
        return [text for role, text in self.messages if role == "tool"]


@dataclass
class Say:
    text: str
    seconds: float = 0
    """How long the answer takes; a stream spreads its pieces over that time."""
    truncated: bool = False
    """End as if the limit on output tokens had been reached."""


@dataclass
class CallTool:
    name: str
    arguments: dict | str
    """A string goes to a free-form tool of the Responses API."""
    text: str = ""
    """Narration before the call."""
    seconds = 0
    truncated = False


@dataclass
class Hang:
    """Stream `text` and never finish."""

    text: str = "partial "
    truncated = False


@dataclass
class Fail:
    kind: str
    """An HTTP status as text, "quota" (no credit left) or "limit" (a plan's window is used up)."""
    message: str = ""
    retry_after: float | None = 1
    """For "429". A "limit" lifts in an hour."""


@dataclass
class Raw:
    """Any HTTP response."""

    body: str
    status: int = 200
    headers: dict = field(default_factory=dict)


def _id(prefix):
    return prefix + uuid.uuid4().hex[:16]


def _text(content):
    if isinstance(content, list):
        return "\n".join(_text(part) for part in content)
    if isinstance(content, dict):
        return content["text"] if "text" in content else json.dumps(content)
    return content or ""


def _parts(content):
    return [{"text": content}] if isinstance(content, str) else content or []


class _Api:
    errors: dict

    def error(self, step):
        status = int(step.kind) if step.kind.isdigit() else 429
        code, message = self.errors.get(step.kind) or self.errors["500" if status >= 500 else "400"]
        wait = {"429": step.retry_after, "limit": 3600}.get(step.kind)
        raw = Raw("", status, {} if wait is None else {"retry-after": wait})
        raw.body = json.dumps(self.error_body(step, code, step.message or message, raw))
        return raw


class Anthropic(_Api):
    errors = {  # noqa: RUF012
        "400": ("invalid_request_error", "Bad request"),
        "401": ("authentication_error", "invalid x-api-key"),
        "404": ("not_found_error", "model: not found"),
        "429": ("rate_limit_error", "Rate limit exceeded"),
        "500": ("api_error", "Internal server error"),
        "quota": ("invalid_request_error", "Your credit balance is too low to access the API."),
        "limit": ("rate_limit_error", "Usage limit reached"),
    }

    def error_body(self, step, code, message, raw):
        if step.kind == "quota":
            raw.status = 400
        if step.kind == "limit":
            raw.headers |= {
                "anthropic-ratelimit-unified-status": "rejected",
                "anthropic-ratelimit-unified-reset": int(time.time()) + 3600,
                "anthropic-ratelimit-unified-representative-claim": "five_hour",
            }
        return {"type": "error", "error": {"type": code, "message": message}}

    def parse(self, path, body, headers):
        request = ModelRequest("anthropic", body["model"], bool(body.get("stream")), body, headers)
        request.system = _text(body.get("system"))
        shape = body.get("output_config", {}).get("format") or body.get("output_format") or {}
        request.schema = shape.get("schema")
        request.tools = {tool["name"]: tool.get("input_schema") for tool in body.get("tools", [])}
        for message in body["messages"]:
            for part in _parts(message["content"]):
                if part.get("type") == "tool_result":
                    request.messages.append(("tool", _text(part.get("content"))))
                elif "text" in part and message["role"] == "system":
                    request.system += "\n" + part["text"]
                elif "text" in part:
                    request.messages.append((message["role"], part["text"]))
        return request

    def whole(self, request, step):
        content = [{"type": "text", "text": step.text}] if step.text else []
        stop = "max_tokens" if step.truncated else "end_turn"
        if isinstance(step, CallTool):
            call = {"id": _id("toolu_"), "name": step.name, "input": step.arguments}
            content, stop = [*content, {"type": "tool_use", **call}], "tool_use"
        return {
            "id": _id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": request.model,
            "content": content,
            "stop_reason": stop,
            "stop_sequence": None,
            "usage": {
                "input_tokens": INPUT_TOKENS - CACHED_TOKENS,
                "cache_read_input_tokens": CACHED_TOKENS,
                "cache_creation_input_tokens": 0,
                "output_tokens": OUTPUT_TOKENS,
            },
        }

    def stream(self, request, step, pieces):
        whole = self.whole(request, step)
        empty = {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
        yield {"type": "message_start", "message": whole | empty}
        for index, block in enumerate(whole["content"]):
            if block["type"] == "text":
                start = block | {"text": ""}
                deltas = ({"type": "text_delta", "text": piece} for piece in pieces)
            else:
                start = block | {"input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
            yield {"type": "content_block_start", "index": index, "content_block": start}
            for delta in deltas:
                event = {"type": "content_block_delta", "index": index, "delta": delta}
                yield {"type": "ping"} if delta.get("text") == "" else event
            yield {"type": "content_block_stop", "index": index}
        end = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
        yield {"type": "message_delta", "delta": end, "usage": whole["usage"]}
        yield {"type": "message_stop"}


class _OpenAI(_Api):
    errors = {  # noqa: RUF012
        "400": ("invalid_request_error", "Bad request"),
        "401": ("invalid_api_key", "Incorrect API key provided"),
        "404": ("model_not_found", "The model does not exist"),
        "429": ("rate_limit_exceeded", "Rate limit reached. Please try again in 1s."),
        "500": ("server_error", "Internal server error"),
        "quota": ("insufficient_quota", "You exceeded your current quota; check your billing."),
        "limit": ("usage_limit_reached", "The usage limit has been reached"),
    }

    def error_body(self, step, code, message, raw):
        error = {"type": code, "code": code, "message": message}
        if step.kind == "limit":
            error |= {"plan_type": "plus", "resets_at": int(time.time()) + 3600}
        return {"error": error}

    def add(self, request, role, content):
        if role in ("system", "developer"):
            request.system += _text(content) + "\n"
        else:
            request.messages += [(role, part["text"]) for part in _parts(content) if "text" in part]


class Responses(_OpenAI):
    def parse(self, path, body, headers):
        request = ModelRequest("responses", body["model"], bool(body.get("stream")), body, headers)
        request.system = body.get("instructions") or ""
        request.schema = body.get("text", {}).get("format", {}).get("schema")
        items = body["input"]
        items = [{"role": "user", "content": items}] if isinstance(items, str) else items
        for holder in [body, *items]:
            for tool in holder.get("tools") or []:
                prefix = f"{tool['name']}." if tool["type"] == "namespace" else ""
                for each in tool["tools"] if prefix else [tool]:
                    request.tools[prefix + each.get("name", each["type"])] = each.get("parameters")
        for item in items:
            if item.get("type", "").endswith("call_output"):
                request.messages.append(("tool", _text(item["output"])))
            elif "role" in item:
                self.add(request, item["role"], item.get("content"))
        return request

    def whole(self, request, step):
        output = []
        if step.text:
            part = {"type": "output_text", "text": step.text, "annotations": []}
            output += [{"type": "message", "id": _id("m_"), "role": "assistant", "content": [part]}]
        if isinstance(step, CallTool):
            namespace, _, name = step.name.rpartition(".")
            call = {"id": _id("fc_"), "call_id": _id("call_"), "name": name}
            if isinstance(step.arguments, str):
                call |= {"type": "custom_tool_call", "input": step.arguments}
            else:
                call |= {"type": "function_call", "arguments": json.dumps(step.arguments)}
            output.append(call | ({"namespace": namespace} if namespace else {}))
        return {
            "id": _id("resp_"),
            "object": "response",
            "created_at": int(time.time()),
            "model": request.model,
            "status": "incomplete" if step.truncated else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if step.truncated else None,
            "output": [item | {"status": "completed"} for item in output],
            "usage": {
                "input_tokens": INPUT_TOKENS,
                "input_tokens_details": {"cached_tokens": CACHED_TOKENS},
                "output_tokens": OUTPUT_TOKENS,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
            },
        }

    def stream(self, request, step, pieces):
        whole = self.whole(request, step)
        begun = whole | {"status": "in_progress", "output": [], "usage": None}
        yield {"type": "response.created", "response": begun}
        for index, item in enumerate(whole["output"]):
            at, spoken = {"output_index": index}, item["type"] == "message"
            added = item | {"content": []} if spoken else item
            yield {"type": "response.output_item.added", "item": added, **at}
            for piece in pieces if spoken else ():
                delta = {"item_id": item["id"], "content_index": 0, "delta": piece, **at}
                idle = {"type": "response.in_progress", "response": begun}
                yield {"type": "response.output_text.delta", **delta} if piece else idle
            yield {"type": "response.output_item.done", "item": item, **at}
        yield {"type": f"response.{whole['status']}", "response": whole}


class Chat(_OpenAI):
    def parse(self, path, body, headers):
        request = ModelRequest("chat", body["model"], bool(body.get("stream")), body, headers)
        request.schema = body.get("response_format", {}).get("json_schema", {}).get("schema")
        for tool in body.get("tools") or []:
            request.tools[tool["function"]["name"]] = tool["function"].get("parameters")
        for message in body["messages"]:
            self.add(request, message["role"], message.get("content"))
        return request

    def whole(self, request, step):
        message = {"role": "assistant", "content": step.text}
        finish = "length" if step.truncated else "stop"
        if isinstance(step, CallTool):
            function = {"name": step.name, "arguments": json.dumps(step.arguments)}
            call = {"index": 0, "id": _id("call_"), "type": "function", "function": function}
            message["tool_calls"], finish = [call], "tool_calls"
        return {
            "id": _id("chatcmpl-"),
            "object": "chat.completion",
            "created": int(time.time()),
            "model": request.model,
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {
                "prompt_tokens": INPUT_TOKENS,
                "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS},
                "completion_tokens": OUTPUT_TOKENS,
                "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
            },
        }

    def stream(self, request, step, pieces):
        whole = self.whole(request, step) | {"object": "chat.completion.chunk"}
        [choice] = whole["choices"]

        def chunk(delta, finish=None):
            choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
            return whole | {"choices": choices, "usage": None}

        yield chunk({"role": "assistant"})
        for piece in pieces:
            yield chunk({"content": piece} if piece else {})
        if calls := choice["message"].get("tool_calls"):
            yield chunk({"tool_calls": calls})
        yield chunk({}, choice["finish_reason"])
        yield whole | {"choices": []}
        yield "[DONE]"


class Gemini(_Api):
    errors = {  # noqa: RUF012
        "400": ("INVALID_ARGUMENT", "Bad request"),
        "401": ("UNAUTHENTICATED", "API key not valid"),
        "404": ("NOT_FOUND", "The model is not found"),
        "429": ("RESOURCE_EXHAUSTED", "Resource exhausted"),
        "500": ("INTERNAL", "Internal error"),
        "quota": ("RESOURCE_EXHAUSTED", "You exceeded your current quota"),
        "limit": ("RESOURCE_EXHAUSTED", "You exceeded your current quota"),
    }

    def error_body(self, step, code, message, raw):
        rpc, details = "type.googleapis.com/google.rpc.", []
        if step.kind == "429" and step.retry_after is not None:
            details = [{"@type": rpc + "RetryInfo", "retryDelay": f"{step.retry_after}s"}]
        elif step.kind in ("quota", "limit"):
            daily = {"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}
            details = [{"@type": rpc + "QuotaFailure", "violations": [daily]}]
        error = {"code": raw.status, "status": code, "message": message, "details": details}
        return {"error": error}

    def parse(self, path, body, headers):
        model, _, verb = path.rpartition("/")[2].partition(":")
        request = ModelRequest("gemini", model, verb.startswith("stream"), body, headers)
        request.system = _text(body.get("systemInstruction", {}).get("parts"))
        config = body.get("generationConfig", {})
        request.schema = config.get("responseJsonSchema") or config.get("responseSchema")
        for group in body.get("tools", []):
            for tool in group.get("functionDeclarations", []):
                request.tools[tool["name"]] = tool.get("parametersJsonSchema")
        for message in body["contents"]:
            role = "assistant" if message.get("role") == "model" else "user"
            for part in message["parts"]:
                if "functionResponse" in part:
                    request.messages.append(("tool", json.dumps(part["functionResponse"])))
                elif "text" in part:
                    request.messages.append((role, part["text"]))
        return request

    def reply(self, request, parts, **more):
        candidate = {"index": 0, "content": {"role": "model", "parts": parts}, **more}
        return {"candidates": [candidate], "modelVersion": request.model}

    def whole(self, request, step, *, streamed=False):
        parts = [{"text": "" if streamed else step.text}]
        if isinstance(step, CallTool):
            parts.append({"functionCall": {"name": step.name, "args": step.arguments}})
        usage = {
            "promptTokenCount": INPUT_TOKENS,
            "cachedContentTokenCount": CACHED_TOKENS,
            "candidatesTokenCount": OUTPUT_TOKENS,
            "totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS,
        }
        finish = "MAX_TOKENS" if step.truncated else "STOP"
        return self.reply(request, parts, finishReason=finish) | {"usageMetadata": usage}

    def stream(self, request, step, pieces):
        for piece in pieces:
            yield self.reply(request, [{"text": piece}])
        yield self.whole(request, step, streamed=True)


def api_at(path):
    """The API that `path` belongs to, if any."""
    ends = {
        "/messages": Anthropic,
        "/responses": Responses,
        "/chat/completions": Chat,
        "generatecontent": Gemini,
    }
    return next((api() for end, api in ends.items() if path.lower().endswith(end)), None)
