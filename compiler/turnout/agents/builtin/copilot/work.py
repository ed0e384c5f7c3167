"""The tool calls of a run of Copilot CLI, and the background work and the plan that come of them."""

import re
from collections.abc import Iterator
from typing import Any

from turnout.agents.events import COMMAND, EDIT, OTHER, READ, Background, Event, ToolCall, ToolResult
from turnout.agents.fields import Document, text, whole
from turnout.agents.gate import files_of

_ACTIONS = {"bash": COMMAND, "view": READ, "create": EDIT, "edit": EDIT, "apply_patch": EDIT}
_DENIAL = r"Tool '[^']*' does not exist|Command blocked: "
_SHELL_ENDED = r"\n?<(?:shellId: (\S+) completed with exit code \d+|command with id: (\S+) stopped)>\s*\Z"
_SHELL_GOES_ON = r"<command (?:started in background with shellId: ([^\s>]+)|with shellId: (\S+) is still running)"


class Work:
    """Tracks a run's tool calls, to-do list and background work.

    Copilot CLI's event for background work is empty, so this counts shells and subagents as they start and end.
    """

    def __init__(self) -> None:
        self._calls: dict[str, ToolCall] = {}
        self._background: set[str] = set()
        self.subagents: set[str] = set()
        self._todos: list[tuple[Any, ...]] = []

    def events(self, kind: str, data: Document) -> Iterator[Event]:
        match kind:
            case "tool.execution_start":
                yield self._call(data)
            case "tool.execution_complete":
                yield from self._result(data)
            case "subagent.started" if data.get("executionMode") == "background":
                self.subagents.add(text(data, "toolCallId"))
                yield from self._now_awaited(self._background | {text(data, "toolCallId")})
            case "subagent.completed" | "subagent.failed":
                self.subagents.discard(text(data, "toolCallId"))
                yield from self._now_awaited(self._background - {text(data, "toolCallId")})
            case "system.notification":
                yield from self._now_awaited(self._background - {text(data, "kind", "shellId")})

    def end(self) -> Iterator[Event]:
        return self._now_awaited(set())

    def _call(self, data: Document) -> ToolCall:
        call_id, name, given = text(data, "toolCallId"), text(data, "toolName"), data.get("arguments")
        given, action = given if isinstance(given, dict) else {"input": given}, _ACTIONS.get(name, OTHER)
        subjects = {COMMAND: text(given, "command"), READ: text(given, "path")}
        subject = "\n".join(files_of(given)) if action == EDIT else subjects.get(action, "")
        self._calls[call_id] = ToolCall(call_id, name, given, action, subject)
        return self._calls[call_id]

    def _result(self, data: Document) -> Iterator[Event]:
        call_id, code = text(data, "toolCallId"), whole(data, "shellExecution", "exitCode")
        call = self._calls.pop(call_id, ToolCall(call_id, "", {}))
        error, output = text(data, "error", "message"), text(data, "result", "content")
        denied = text(data, "error", "code") in ("denied", "rejected") or bool(re.match(_DENIAL, error))
        if call.name.endswith("bash") and (ended := re.search(_SHELL_ENDED, output[-200:])):
            output = output.removesuffix(ended[0])
            yield from self._now_awaited(self._background - {ended[1] or ended[2]})
        elif call.name == "bash" and (goes_on := re.search(_SHELL_GOES_ON, output[-1000:])):
            yield from self._now_awaited(self._background | {goes_on[1] or goes_on[2]})
        yield ToolResult(call_id, output or error, not data.get("success") or bool(code), code, denied)
        if call.name == "sql" and data.get("success") and "todos" in text(call.input, "query").lower():
            yield from self._plan_after(text(call.input, "query"))

    def _plan_after(self, query: str) -> Iterator[Event]:
        from turnout.agents.builtin.copilot import todos  # imported here, as only a run with a plan needs SQLite

        before, self._todos = self._todos, todos.after(query, self._todos)
        if self._todos != before:
            yield todos.as_plan(self._todos)

    def _now_awaited(self, tasks: set[str]) -> Iterator[Event]:
        before, self._background = self._background, tasks
        if tasks != before:
            yield Background(len(tasks))
