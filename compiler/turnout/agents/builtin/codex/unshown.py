"""The tool calls for which Codex prints no event. No I/O.

They are those that a hook or the approval policy refuses, which show on stderr and mostly in the session file, and
commands that fail at once with words that suggest the sandbox, which show only in the session file.
"""

import json
import re
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from turnout.agents.builtin.codex import hook
from turnout.agents.events import COMMAND, EDIT, Event, ToolCall, ToolResult
from turnout.agents.fields import Document, get, items, mapping, text
from turnout.agents.gate import files_of

DENIED_BY_THE_SANDBOX = "Read-only file system|Operation not permitted"
_SUGGESTS_THE_SANDBOX = r"(?i)read-only file system|not permitted|permission denied|seccomp|sandbox|landlock"
_REFUSAL = (
    r"((?:Command|Tool call) blocked by PreToolUse hook|patch rejected|approval policy is \w+; reject"
    r"|(?:exec_command failed: .{0,40})?`.{1,2000}?` rejected: )"
)
_JSON_STRING = r'"(?:[^"\\]|\\.)*+"'
_COMMAND_IN_A_SCRIPT = rf"""\bcmd["']?\s*:\s*({_JSON_STRING}|'(?:[^'\\]|\\.)*+'|`(?:[^`\\$]|\\.)*+`)\s*[,}}]"""
_RESULT_IN_A_SCRIPT = rf'"exit_code":\s*([1-9]\d{{0,2}}),[^{{}}]{{0,80}}"output":\s*({_JSON_STRING})'
# The kinds of call that both stdout and the session file report, as each spells them. Counting them aligns the two.
_COUNTED = {"command_execution": "CommandExecution", "file_change": "FileChange", "mcp_tool_call": "McpToolCall"}


class _Request(NamedTuple):
    """A call as the model made it. Most models make theirs from a script, which may run several commands."""

    commands: list[str]
    script: str
    shown: list[tuple[str, str]]  # each command of it that had an event, with the output


class _Found(NamedTuple):
    after: int  # how many calls with an event came before it
    call: ToolCall
    result: ToolResult
    may_be_shown: bool


class Unshown:
    """Collects these calls, and gives each out at its place among those that have an event."""

    def __init__(self) -> None:
        self._requests: dict[str, _Request] = {}  # those that await their output, by the call's id or the script's cell
        self._waits: dict[str, str] = {}  # the cell that each call of `wait` asks about
        self._found: deque[_Found] = deque()
        self._printed = self._recorded = self._numbered = 0
        self._only_printed: Counter[str] = Counter()  # commands with an event, but no item in the session file yet
        self._refusals: Counter[str] = Counter()  # how many more of each kind stderr has had than the session file
        self._held: list[str] = []  # refusals on stderr, of which the session file may be about to say more

    def due(self, *, is_over: bool = False) -> Iterator[Event]:
        if is_over or not self._requests:
            self._add_what_is_held()
        while self._found and (is_over or self._found[0].after <= self._printed):
            _, call, result, may_be_shown = self._found.popleft()
            if may_be_shown and self._only_printed[call.subject] > 0:
                self._only_printed[call.subject] -= 1
            else:
                yield from (call, result)

    def before(self, kind: str, call: ToolCall) -> Iterator[Event]:
        """Notes a call that has an event, and gives out those that came before it."""
        if call.action == COMMAND:
            self._only_printed[call.subject] += 1
        yield from self.due()
        self._printed += kind in _COUNTED

    def take_stderr(self, line: str) -> None:
        if refusal := re.search(rf"(?:^|\berror=){_REFUSAL}.*", line):
            self._refusals[refusal[1]] += 1
            if self._refusals[refusal[1]] > 0:
                self._held.append(line[refusal.start(1) :])

    def take_record(self, payload: Document) -> None:
        call_id = text(payload, "call_id")
        match payload.get("type"), payload.get("name"):
            case "item_completed", _ if text(payload, "item", "type") in _COUNTED.values():
                self._take_item(mapping(payload, "item"))
            case "function_call", "exec_command":
                self._requests[call_id] = _Request([text(_parsed(text(payload, "arguments")), "cmd")], "", [])
            case "custom_tool_call", "exec":
                script = text(payload, "input")
                commands = [_unescaped(each[1:-1]) for each in re.findall(_COMMAND_IN_A_SCRIPT, script, re.S)]
                self._requests[call_id] = _Request(commands, script, [])
            case "custom_tool_call", "apply_patch":
                self._requests[call_id] = _Request([f"apply_patch\n{text(payload, 'input')}"], "", [])
            case "function_call", "wait":
                self._waits[call_id] = str(get(_parsed(text(payload, "arguments")), "cell_id"))
            case "function_call_output" | "custom_tool_call_output", _:
                parts = [text(each, "text") for each in items(payload, "output")] or [text(payload, "output")]
                self._take_output(self._waits.pop(call_id, call_id), parts)

    def _take_item(self, item: Document) -> None:
        self._recorded += 1
        for command in map(str, items(item, "command")[-1:]):
            self._only_printed[command] -= 1
            for request in self._requests.values():
                request.shown.append((command, text(item, "aggregated_output")))

    def _take_output(self, key: str, parts: list[str]) -> None:
        request = self._requests.pop(key, _Request([], "", []))
        # Only the start of a part is Codex's own words. The rest may be any file that the agent read.
        refusal = re.match(rf"(?:Script error:\n)?{_REFUSAL}.*", parts[-1], re.S)
        is_refused = refusal and (not request.script or parts[-1].startswith("Script error:"))
        missing = [each for each in request.commands if not re.match(r"(cd .*&& *)?apply_patch\b", each)]
        for command, _ in request.shown:
            with suppress(ValueError):
                missing.remove(command)
        if request.script:
            self._take_script(request, missing, "".join(parts[1 : -1 if is_refused else None]))
        elif failure := re.search(
            r"^Process exited with code ([1-9]\d{0,2})\n(?:.*\n)?Output:\n", parts[0][:300], re.M
        ):
            for command in missing:
                self._add_failure(command, parts[0][failure.end() :], int(failure[1]))
        if refusal and is_refused:
            self._refusals[refusal[1]] -= 1
            same = [each for each in self._held if each.startswith(refusal[1])]
            if same:
                self._held.remove(same[-1])
            if same or self._refusals[refusal[1]] < 0:
                files = files_of("\n".join([*request.commands, _unescaped(request.script)]))
                self._add_refusal(parts[-1][refusal.start(1) :], missing[-1:], files)
        self._add_what_is_held()
        if cell := re.match(r"Script running with cell ID (\S+)", parts[0]):
            self._requests[cell[1]] = request

    def _take_script(self, request: _Request, missing: list[str], printed: str) -> None:
        """Finds the sandbox's words in what a script printed, other than in the output of commands with an event."""
        if "exec_command" not in request.script:
            return
        shown = [output for _, output in request.shown]
        results = [(str(_parsed(output)), int(code)) for code, output in re.findall(_RESULT_IN_A_SCRIPT, printed)]
        failures: list[tuple[str, int | None]] = [each for each in results if each[0] not in shown]
        words = _SUGGESTS_THE_SANDBOX if missing else DENIED_BY_THE_SANDBOX
        if not results and len(re.findall(words, printed)) > len(re.findall(words, "".join(shown))):
            failures = [(printed, None)]
        for output, exit_code in failures:
            if re.search(words, output):  # a command that the script put together is known only by the script
                self._add_failure(missing.pop(0) if missing else request.script, output, exit_code)

    def _add_failure(self, command: str, output: str, exit_code: int | None) -> None:
        if re.search(_SUGGESTS_THE_SANDBOX, output):
            denied = bool(re.search(DENIED_BY_THE_SANDBOX, output))
            self._add(COMMAND, command, ToolResult("", output, True, exit_code, denied), may_be_shown=True)

    def _add_what_is_held(self) -> None:
        while self._held:
            self._add_refusal(self._held.pop(0), [], [])

    def _add_refusal(self, message: str, commands: list[str], files: list[str]) -> None:
        action = EDIT if message.startswith("patch") or (files and not commands) else COMMAND
        subject = "\n".join(commands if action == COMMAND else files)
        if ours := re.search(rf"{hook.REFUSED}(running|changing) ({_JSON_STRING})", message):
            action, subject = COMMAND if ours[1] == "running" else EDIT, str(_parsed(ours[2]))
        self._add(action, subject, ToolResult("", message, failed=True, denied=True), may_be_shown=False)

    def _add(self, action: str, subject: str, result: ToolResult, *, may_be_shown: bool) -> None:
        self._numbered += 1
        name, given = ("command_execution", {"command": subject}) if action == COMMAND else ("file_change", {})
        call = ToolCall(f"unshown_{self._numbered}", name, given, action, subject)
        self._found.append(_Found(self._recorded, call, result._replace(id=call.id), may_be_shown))


def _parsed(written: str) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(written)
    return None


def _unescaped(literal: str) -> str:
    """What the inside of a JavaScript string stands for."""
    return re.sub(
        r"\\(u[0-9a-fA-F]{4}|.)", lambda found: str(_parsed(f'"{found[0]}"') or found[1]), literal, flags=re.S
    )
