"""The four protocols in which CLIs ask for a model's reply: how to read a request, and how to answer it. No I/O.

The errors are modelled on the vendors' public formats, and are not recordings.
"""

import json
import re
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

Json = dict[str, Any]
Event = Json | str


@dataclass(frozen=True)
class Call:
    """The model calls a tool, by the client's own name for it. A free-form tool takes a string as `input`.

    A tool in one of the Responses protocol's namespaces is named `NAMESPACE.TOOL`.
    """

    tool: str
    input: Mapping[str, Any] | str
    alternative: "Call | None" = field(default=None, kw_only=True)

    def among(self, tools: list[str]) -> "Call":
        """The first of this call and its alternatives whose tool the client offered. Failing that, this call."""
        offered: Call | None = self
        while offered and offered.tool not in tools:
            offered = offered.alternative
        return offered or self


class Refusal(Enum):
    NO_KEY = auto()
    QUOTA = auto()


@dataclass(frozen=True)
class Request:
    at: float  # seconds since the epoch
    method: str
    path: str  # without the query
    headers: Mapping[str, str] = field(repr=False)  # names in lower case
    body: Mapping[str, Any] = field(repr=False)  # empty unless a JSON object was sent
    step: Call | Refusal | None = None  # the step of the script that answered it, if one did

    @property
    def model(self) -> str:
        in_path = re.search(r"/models/([^/:]+)", self.path)
        return in_path[1] if in_path else str(self.body.get("model", ""))

    @property
    def tools(self) -> list[str]:
        """The names of the tools that the client offered."""
        given = self.body.get("input")  # for some models, they come as an item of the conversation
        listed = [each.get("tools") for each in given if isinstance(each, dict)] if isinstance(given, list) else []
        return list(_tool_names([self.body.get("tools"), *listed]))

    @property
    def has_key(self) -> bool:
        return any(self.headers.get(name) for name in ("authorization", "x-api-key", "x-goog-api-key"))

    @property
    def wants_stream(self) -> bool:
        return bool(self.body.get("stream")) or ":stream" in self.path

    @property
    def tool_result(self) -> str:
        """The text of the last result of a tool in the conversation, if there is one."""
        results = list(_tool_results([self.body.get(key) for key in ("messages", "input", "contents")]))
        return " ".join(_texts(results[-1:]))

    def mentions(self, text: str) -> bool:
        """Whether the text is anywhere in the body: in the instructions, the conversation or a tool's result."""
        return json.dumps(text)[1:-1] in json.dumps(self.body)


def _tool_names(tools: object) -> Iterator[str]:
    # Each protocol nests its tools in its own way.
    if isinstance(tools, list):
        for tool in tools:
            yield from _tool_names(tool)
    elif isinstance(tools, dict):
        for group in ("functionDeclarations", "function", "tools"):
            yield from _tool_names(tools.get(group))
        if isinstance(name := tools.get("name"), str):
            yield name
            yield from (f"{name}.{each}" for each in _tool_names(tools.get("tools")))


def _tool_results(part: object) -> Iterator[object]:
    if isinstance(part, list):
        for each in part:
            yield from _tool_results(each)
    elif isinstance(part, dict):
        kind = str(part.get("type") or part.get("role"))
        if kind in ("tool", "tool_result") or kind.endswith("_call_output") or "response" in part:
            yield part
        else:
            yield from _tool_results(list(part.values()))


def _texts(part: object) -> Iterator[str]:
    if isinstance(part, str):
        yield part
    elif isinstance(part, list):
        for each in part:
            yield from _texts(each)
    elif isinstance(part, dict):
        yield from _texts([part.get(key) for key in ("response", "content", "output", "error", "text")])


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    chunks: Iterable[bytes]


def as_json(status: int, body: Json) -> Response:
    return Response(status, {"content-type": "application/json"}, [json.dumps(body).encode()])


def as_stream(events: Iterable[Event]) -> Response:
    return Response(200, {"content-type": "text/event-stream"}, map(_server_sent, events))


def _server_sent(event: Event) -> bytes:
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex[:20]}"


class Tokens(NamedTuple):
    """What a reply reports that it used. `input` includes `cached`."""

    input: int = 1000
    cached: int = 200
    output: int = 10


class Protocol(ABC):
    """Writes the answer to one request."""

    tokens = Tokens()

    def __init__(self, request: Request) -> None:
        self.request = request

    def reply(self, text: str, call: Call | None) -> Response:
        whole, events = self.encode(text, call)
        return as_stream(events) if self.request.wants_stream else as_json(200, whole)

    @abstractmethod
    def encode(self, text: str, call: Call | None) -> tuple[Json, list[Event]]:
        """The reply as a single body, and as a stream."""

    @abstractmethod
    def refuse(self, why: Refusal) -> Response: ...


class Messages(Protocol):
    """Anthropic's."""

    def encode(self, text: str, call: Call | None) -> tuple[Json, list[Event]]:
        blocks, tokens = self.blocks(text, call), self.tokens
        usage = {
            "input_tokens": tokens.input - tokens.cached,
            "cache_read_input_tokens": tokens.cached,
            "cache_creation_input_tokens": 0,
            "output_tokens": tokens.output,
        }
        stop = {"stop_reason": "tool_use" if call else "end_turn", "stop_sequence": None}
        message = {"id": new_id("msg"), "type": "message", "role": "assistant", "model": self.request.model}
        begun: Json = {**message, "content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
        events: list[Event] = [{"type": "message_start", "message": begun}]
        for index, block in enumerate(blocks):
            empty, deltas = self.in_pieces(block)
            events.append({"type": "content_block_start", "index": index, "content_block": empty})
            events += [{"type": "content_block_delta", "index": index, "delta": each} for each in deltas]
            events.append({"type": "content_block_stop", "index": index})
        events.append({"type": "message_delta", "delta": stop, "usage": {"output_tokens": tokens.output}})
        return {**message, "content": blocks, "usage": usage, **stop}, [*events, {"type": "message_stop"}]

    def blocks(self, text: str, call: Call | None) -> list[Json]:
        blocks: list[Json] = [{"type": "text", "text": text}] if text else []
        if call:
            blocks.append({"type": "tool_use", "id": new_id("toolu"), "name": call.tool, "input": call.input})
        return blocks

    def in_pieces(self, block: Json) -> tuple[Json, list[Json]]:
        """The block as it begins in a stream, and the deltas that fill it."""
        if block["type"] == "text":
            return block | {"text": ""}, [{"type": "text_delta", "text": block["text"]}]
        return block | {"input": {}}, [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]

    def refuse(self, why: Refusal) -> Response:
        if why is Refusal.NO_KEY:
            return self.error(401, "authentication_error", "x-api-key header is required")
        no_credit = (
            "Your credit balance is too low to access the Anthropic API. "
            "Please go to Plans & Billing to upgrade or purchase credits."
        )
        return self.error(400, "invalid_request_error", no_credit)

    def error(self, status: int, name: str, message: str) -> Response:
        return as_json(status, {"type": "error", "error": {"type": name, "message": message}, "request_id": "req_mock"})


class OpenAi(Protocol):
    """OpenAI's two protocols have the same errors."""

    def refuse(self, why: Refusal) -> Response:
        if why is Refusal.NO_KEY:
            return self.error(401, "invalid_request_error", None, "Missing bearer or basic authentication in header")
        no_credit = (
            "You exceeded your current quota, please check your plan and billing details. For more information on "
            "this error, read the docs: https://platform.openai.com/docs/guides/error-codes/api-errors."
        )
        return self.error(429, "insufficient_quota", "insufficient_quota", no_credit)

    def error(self, status: int, name: str, code: str | None, message: str) -> Response:
        return as_json(status, {"error": {"message": message, "type": name, "param": None, "code": code}})


class Responses(OpenAi):
    def encode(self, text: str, call: Call | None) -> tuple[Json, list[Event]]:
        request, items, tokens = self.request, self.items(text, call), self.tokens
        usage = {
            "input_tokens": tokens.input,
            "input_tokens_details": {"cached_tokens": tokens.cached},
            "output_tokens": tokens.output,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": tokens.input + tokens.output,
        }
        response = {"id": new_id("resp"), "object": "response", "created_at": int(request.at), "model": request.model}
        begun: Json = {**response, "status": "in_progress", "output": []}
        events: list[Event] = [{"type": "response.created", "response": begun}]
        for index, item in enumerate(items):
            empty, deltas = self.in_pieces(item)
            events.append({"type": "response.output_item.added", "output_index": index, "item": empty})
            events += [each | {"item_id": item["id"], "output_index": index} for each in deltas]
            events.append({"type": "response.output_item.done", "output_index": index, "item": item})
        whole = {**response, "status": "completed", "output": items, "usage": usage}
        return whole, [*events, {"type": "response.completed", "response": whole}]

    def items(self, text: str, call: Call | None) -> list[Json]:
        items: list[Json] = []
        if text:
            message = {"type": "message", "id": new_id("msg"), "role": "assistant", "status": "completed"}
            items.append({**message, "content": [{"type": "output_text", "text": text, "annotations": []}]})
        if call:
            namespace, _, name = call.tool.rpartition(".")
            item = {"id": new_id("fc"), "call_id": new_id("call"), "name": name, "status": "completed"}
            item |= {"namespace": namespace} if namespace else {}
            if isinstance(call.input, str):
                items.append(item | {"type": "custom_tool_call", "input": call.input})
            else:
                items.append(item | {"type": "function_call", "arguments": json.dumps(call.input)})
        return items

    def in_pieces(self, item: Json) -> tuple[Json, list[Json]]:
        """The item as it begins in a stream, and the deltas that fill it."""
        if item["type"] != "message":
            return item, []
        delta = {"type": "response.output_text.delta", "content_index": 0, "delta": item["content"][0]["text"]}
        return item | {"content": []}, [delta]


class ChatCompletions(OpenAi):
    """Many other vendors speak it too."""

    def encode(self, text: str, call: Call | None) -> tuple[Json, list[Event]]:
        request, tokens, reason = self.request, self.tokens, "tool_calls" if call else "stop"
        completion = {"id": new_id("chatcmpl"), "model": request.model, "created": int(request.at)}

        def chunk(delta: Json, finish_reason: str | None = None) -> Json:
            choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
            return {**completion, "object": "chat.completion.chunk", "choices": [choice]}

        message: Json = {"role": "assistant", "content": text or None}
        if call:
            function = {"name": call.tool, "arguments": json.dumps(call.input)}
            message["tool_calls"] = [{"index": 0, "id": new_id("call"), "type": "function", "function": function}]
        usage = {
            "prompt_tokens": tokens.input,
            "prompt_tokens_details": {"cached_tokens": tokens.cached},
            "completion_tokens": tokens.output,
            "total_tokens": tokens.input + tokens.output,
        }
        choices = [{"index": 0, "message": message, "finish_reason": reason}]
        whole = {**completion, "object": "chat.completion", "choices": choices, "usage": usage}
        return whole, [chunk(message), chunk({}, reason) | {"usage": usage}, "[DONE]"]


class GenerateContent(Protocol):
    """Google's."""

    def encode(self, text: str, call: Call | None) -> tuple[Json, list[Event]]:
        parts: list[Json] = [{"text": text}] if text else []
        if call:
            parts.append({"functionCall": {"name": call.tool, "args": call.input}})
        usage = {
            "promptTokenCount": self.tokens.input,
            "cachedContentTokenCount": self.tokens.cached,
            "candidatesTokenCount": self.tokens.output,
            "totalTokenCount": self.tokens.input + self.tokens.output,
        }
        last = self.body([{"text": ""}], finishReason="STOP") | {"usageMetadata": usage}
        whole = self.body(parts, finishReason="STOP") | {"usageMetadata": usage}
        return whole, [self.body(parts), last] if parts else [last]

    def body(self, parts: list[Json], **ending: str) -> Json:
        candidate = {"content": {"role": "model", "parts": parts}, "index": 0, **ending}
        return {"candidates": [candidate], "modelVersion": self.request.model}

    def refuse(self, why: Refusal) -> Response:
        if why is Refusal.NO_KEY:
            return self.error(403, "PERMISSION_DENIED", "Method doesn't allow unregistered callers.")
        return self.exhausted("Day", 250)

    def exhausted(self, period: str, limit: int) -> Response:
        metric, model = "generativelanguage.googleapis.com/generate_content_free_tier_requests", self.request.model
        message = (
            "You exceeded your current quota, please check your plan and billing details. For more information on "
            "this error, head to: https://ai.google.dev/gemini-api/docs/rate-limits.\n"
            f"* Quota exceeded for metric: {metric}, limit: {limit}, model: {model}\nPlease retry in 5s."
        )
        violation = {
            "quotaMetric": metric,
            "quotaValue": str(limit),
            "quotaId": f"GenerateRequestsPer{period}PerProjectPerModel-FreeTier",
            "quotaDimensions": {"location": "global", "model": model},
        }
        failure, retry = {"violations": [violation]}, {"retryDelay": "5s"}
        return self.error(429, "RESOURCE_EXHAUSTED", message, QuotaFailure=failure, RetryInfo=retry)

    def error(self, status: int, name: str, message: str, **details: Json) -> Response:
        error: Json = {"code": status, "message": message, "status": name}
        if details:
            error["details"] = [{"@type": f"type.googleapis.com/google.rpc.{k}", **v} for k, v in details.items()]
        return as_json(status, {"error": error})


_BY_END_OF_PATH: dict[str, type[Protocol]] = {
    "/messages": Messages,
    "/responses": Responses,
    "/chat/completions": ChatCompletions,
    ":generateContent": GenerateContent,
    ":streamGenerateContent": GenerateContent,
}


def protocol_of(request: Request) -> type[Protocol] | None:
    """The protocol in which the request asks for a reply, or None if it asks for something else."""
    if request.method != "POST" or "upgrade" in request.headers or not request.body:
        return None
    return next((each for end, each in _BY_END_OF_PATH.items() if request.path.endswith(end)), None)


def answer_aside(request: Request) -> Response:
    """The answer to a request that asks for no reply."""
    if "upgrade" in request.headers:
        return as_json(426, {"error": {"message": "WebSockets are not supported"}})
    if request.method != "POST":
        if "/models/" in f"{request.path}/":
            model = {"id": request.model, "name": f"models/{request.model}", "object": "model", "type": "model"}
            return as_json(200, model)
    elif not request.body:
        return as_json(400, {"error": {"message": "the body is not a JSON object"}})
    elif request.path.endswith(("/count_tokens", ":countTokens")):
        return as_json(200, {"input_tokens": 10, "totalTokens": 10})
    return as_json(404, {"error": {"message": "unknown path"}})
