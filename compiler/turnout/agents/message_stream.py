"""Reads the `stream-json` format of Anthropic's agent SDK, which more than one CLI prints."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from turnout.agents.events import Activity, Event, Model, Session, Text, ToolCall, ToolResult, Usage
from turnout.agents.fields import Document, get, items, mapping, text, whole
from turnout.agents.reader import Reader, Reply, tokens_written


class MessageStreamReader(Reader):
    """The base of the readers for this format. A subclass supplies `system`, `result` and `tool_result`."""

    input_tokens: Sequence[str] = ("input_tokens",)  # the fields of a `usage` that add up to the input

    def __init__(self) -> None:
        super().__init__()
        self._open_calls: dict[str, ToolCall] = {}
        self._reply_id = ""
        self.counted: set[str] = set()  # the ids of the replies
        self.shows_its_calls = False  # stays false with `--output-format json`, which prints only the result
        self._earlier_tokens = self._reply_tokens = 0, 0

    def event(self, event: Document) -> Iterable[Event] | None:
        if text(event, "parent_tool_use_id"):
            return self._subagent(event)
        match event.get("type"):
            case "system" if event.get("subtype") == "init":
                self.shows_its_calls = True
                return [Session(text(event, "session_id")), Model(text(event, "model"))]
            case "system":
                return self.system(event)
            case "stream_event":
                return self._stream(mapping(event, "event"))
            case "assistant":
                return self.assistant(event)
            case "user":
                return self._tool_results(event)
            case "result":
                return self.result(event)
        return None

    def system(self, event: Document) -> Iterable[Event]:
        raise NotImplementedError

    def result(self, event: Document) -> Iterable[Event]:
        raise NotImplementedError

    def tool_result(self, call: ToolCall, result: ToolResult, event: Document) -> Iterable[Event]:
        """The events for a tool's result. Each CLI has its own words for an exit code, a denial or a new plan."""
        raise NotImplementedError

    def assistant(self, event: Document) -> Iterator[Event]:
        yield Model(text(event, "message", "model"))
        if said := said_in(event):
            yield Text(said)
        elif blocks(event, "thinking"):
            yield Activity(completed=True)
        yield from self._tool_calls(event)
        self.count(mapping(event, "message"))
        yield from self._tally(text(event, "message", "id"), mapping(event, "message", "usage"))

    def count(self, message: Document) -> None:
        usage = mapping(message, "usage")
        read = sum(whole(usage, name) or 0 for name in self.input_tokens)
        cached, stored = (whole(usage, f"cache_{name}_input_tokens") for name in ("read", "creation"))
        reply = Reply.of(text(message, "id"), text(message, "model"), read, tokens_written(usage), cached, stored)
        if reply.input or reply.output:
            self.counted |= {reply.id} - {""}
            self.replies.append(reply)

    def _stream(self, part: Document) -> Iterator[Event]:
        if text(part, "type").startswith(("message_", "content_block_")):
            yield Activity()
        if part.get("type") == "message_start":
            self.count(mapping(part, "message"))
            yield from self._tally(text(part, "message", "id"), {})
        elif part.get("type") == "message_delta":
            self.count({"id": self._reply_id, "usage": part.get("usage")})
            yield from self._tally(self._reply_id, mapping(part, "usage"))

    def _tally(self, reply_id: str, usage: Document) -> Iterator[Usage]:
        """Reports the tokens so far, in case the CLI is stopped before it prints its result.

        The CLI repeats each reply's counts, so only the highest for a reply is added.
        """
        if reply_id != self._reply_id:
            self._reply_id, self._earlier_tokens, self._reply_tokens = reply_id, self._tokens(), (0, 0)
        counted = sum(whole(usage, name) or 0 for name in self.input_tokens), tokens_written(usage) or 0
        highest = max(counted[0], self._reply_tokens[0]), max(counted[1], self._reply_tokens[1])
        if highest != self._reply_tokens:
            self._reply_tokens = highest
            yield Usage(*self._tokens())

    def _tokens(self) -> tuple[int, int]:
        return self._earlier_tokens[0] + self._reply_tokens[0], self._earlier_tokens[1] + self._reply_tokens[1]

    def _subagent(self, event: Document) -> Iterator[Event]:
        """Reports a subagent's tool calls, which have real effects, but not its text, plans or errors."""
        if event.get("type") == "assistant" and "error" not in event:
            self.count(mapping(event, "message"))
            yield Activity(completed=True)
            yield from self._tool_calls(event)
        elif event.get("type") == "user":
            yield from (each for each in self._tool_results(event) if isinstance(each, ToolResult))

    def _tool_calls(self, event: Document) -> Iterator[Event]:
        for block in blocks(event, "tool_use"):
            given = block.get("input")
            call = self.tool_call(text(block, "id"), text(block, "name"), given if isinstance(given, dict) else {})
            self._open_calls[call.id] = call
            yield call

    def _tool_results(self, event: Document) -> Iterator[Event]:
        for block in blocks(event, "tool_result"):
            call_id = text(block, "tool_use_id")
            output = text(block, "content") or "\n".join(text(each, "text") for each in items(block, "content"))
            call = self._open_calls.pop(call_id, None) or ToolCall(call_id, "", {})
            yield from self.tool_result(call, ToolResult(call_id, output, bool(block.get("is_error"))), event)


def blocks(event: Document, kind: str) -> list[Any]:
    return [block for block in items(event, "message", "content") if get(block, "type") == kind]


def said_in(event: Document) -> str:
    return "".join(text(block, "text") for block in blocks(event, "text"))
