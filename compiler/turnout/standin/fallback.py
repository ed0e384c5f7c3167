"""Another CLI's events as Claude Code's messages, while they happen. No I/O."""

import json
import os
import re
from collections.abc import Callable, Sequence

from turnout.agents import events
from turnout.agents.events import Done, Error, Model, Text, ToolCall, ToolResult
from turnout.agents.fields import Document
from turnout.standin import messages
from turnout.table.settings import EDIT, FULL, Role


def tools_of(role: Role) -> list[str]:
    """Claude Code's names for what the role may do."""
    commands = ["Bash"] if role.level == FULL or role.commands else []
    return [*commands, *(["Edit", "Write"] if role.level in (EDIT, FULL) else []), "Glob", "Grep", "Read"]


class Translator:
    """For one attempt. With `partials`, each message also comes in pieces, as --include-partial-messages asks."""

    def __init__(self, say: Callable[[Document], None], model: str, servers: Sequence[str], *, partials: bool) -> None:
        self._say, self._model, self._servers, self._partials = say, model, servers, partials
        self._calls: dict[str, Document] = {}  # by the CLI's own ids, which it may use again
        self._reply_id = ""
        self._speech: list[str] = []
        self._last_words = ""
        self.denials: list[Document] = []

    def take(self, event: object) -> None:
        match event:
            case Model(name) if name:
                self._model = name
            case Text(words, continues):
                self._hear(words, continues=continues)
            case ToolCall():
                self._end_speech()
                self._call(event)
            case ToolResult() if block := self._calls.pop(event.id, None):
                self._end_speech()
                self._say(messages.tool_result(block["id"], event.output, failed=event.failed or event.denied))
                if event.denied:
                    self.denials.append(
                        {"tool_name": block["name"], "tool_use_id": block["id"], "tool_input": block["input"]}
                    )
            case Done() | Error():
                self._end_speech()

    def finish(self, answer: str) -> None:
        """A CLI that prints no events has said nothing so far."""
        self._end_speech()
        if answer.strip() not in self._last_words:
            self._hear(answer, continues=False)

    def _hear(self, words: str, *, continues: bool) -> None:
        if not continues:
            self._end_speech()
        if words and not self._speech:
            self._open(messages.said(""))
        if words:
            self._speech.append(words)
            self._partial("content_block_delta", index=0, delta={"type": "text_delta", "text": words})
        if not continues:
            self._end_speech()

    def _end_speech(self) -> None:
        if self._speech:
            words, self._speech = "".join(self._speech), []
            self._last_words += words
            self._close(messages.said(words), "end_turn")

    def _call(self, call: ToolCall) -> None:
        name, given = self._as_claudes(call)
        block = self._calls[call.id] = {"type": "tool_use", "id": _new("toolu"), "name": name, "input": given}
        self._last_words = ""
        self._open({**block, "input": {}})
        self._partial(
            "content_block_delta", index=0, delta={"type": "input_json_delta", "partial_json": json.dumps(given)}
        )
        self._close(block, "tool_use")

    def _as_claudes(self, call: ToolCall) -> tuple[str, Document]:
        if call.action == events.COMMAND:
            return "Bash", {"command": call.subject}
        if call.subject and call.action in (events.READ, events.EDIT):
            name = "Read" if call.action == events.READ else "Write" if "content" in call.input else "Edit"
            return name, {**call.input, "file_path": call.subject.partition("\n")[0]}
        for server in sorted(self._servers, key=len, reverse=True):
            if found := re.fullmatch(rf"(?:mcp[_-]+)?{re.sub('[^A-Za-z0-9]', '.', server)}[_./:-]+(.+)", call.name):
                return f"mcp__{re.sub('[^A-Za-z0-9_-]', '_', server)}__{found[1]}", dict(call.input)
        return call.name, dict(call.input)

    def _open(self, block: Document) -> None:
        self._reply_id = _new("msg")
        self._partial("message_start", message=messages.reply(self._reply_id, self._model, []))
        self._partial("content_block_start", index=0, content_block=block)

    def _close(self, block: Document, reason: str) -> None:
        self._say(messages.assistant(messages.reply(self._reply_id, self._model, [block])))
        self._partial("content_block_stop", index=0)
        self._partial("message_delta", delta={"stop_reason": reason, "stop_sequence": None}, usage={"output_tokens": 0})
        self._partial("message_stop")

    def _partial(self, kind: str, **fields: object) -> None:
        if self._partials:
            self._say({"type": "stream_event", "event": {"type": kind, **fields}, "parent_tool_use_id": None})


def _new(prefix: str) -> str:
    return f"{prefix}_{os.urandom(12).hex()}"
