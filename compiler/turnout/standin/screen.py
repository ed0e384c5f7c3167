"""What the caller sees: one conversation, whoever works on it.

Claude Code's lines pass as they are. But one that tells of a provider's failure is held back, with all that follows
it, until we know whether Claude Code recovers, ends the turn so, or gives way to another element.
"""

import os
import re
from collections.abc import Callable
from typing import NamedTuple

from turnout.agents.fields import Document, get, text
from turnout.agents.message_stream import blocks
from turnout.standin import messages
from turnout.standin.flags import JSON, STREAM, TEXT, Flags
from turnout.standin.messages import SYNTHETIC, kind_of, line_of
from turnout.standin.real import remark

_STATE, _LIFECYCLE = "session_state_changed", "command_lifecycle"
_SUBAGENTS_ERROR = re.compile(rb'(?:"|Error: )(?:Agent terminated early due to an API error|API Error\b)')
# What `--output-format json` leaves out.
_ONLY_STREAMED = rf"task_\w+|background_tasks_changed|permission_denied|{_STATE}|{_LIFECYCLE}"
_FIELDS_ONLY_STREAMED = ("written_at", "model_usage_since_last_result")
_MOST_OF_STDERR = 1024 * 1024
_CUT_OFF = "The tool call was interrupted, and its result is not known."


class _Held(NamedTuple):
    line: bytes
    message: Document | None  # None for partial messages, which are not parsed
    is_trouble: bool


class Screen:
    def __init__(self, flags: Flags, write: Callable[[bytes], None], session: str) -> None:
        self._flags, self._write, self._output = flags, write, flags.output
        self.session = session
        self._renaming: tuple[bytes, bytes] | None = None
        self._held: list[_Held] = []
        self._stderr = bytearray()
        self._for_json: list[Document] = []
        self._state = "idle"
        self._open_calls: list[str] = []
        self._once: set[object] = set()  # what a turn says once, however many attempts it has
        self._is_a_later_attempt = False

    # --- Claude Code's own output ---

    def rename(self, own: str) -> None:
        """Claude Code's session has this id, which may not be the one that the caller knows."""
        spelt = [b'"session_id":"%s"' % each.encode() for each in (own, self.session)]
        self._renaming = (spelt[0], spelt[1]) if own and self.session and own != self.session else None

    def pass_partials(self, lines: bytes) -> None:
        lines = lines.replace(*self._renaming) if self._renaming else lines
        if self._held:
            self._held.append(_Held(lines, None, False))
        else:
            self._write(lines)

    def pass_on(self, line: bytes, message: Document | None) -> None:
        """`message` is None if the line is not JSON."""
        if self._renaming and self._renaming[0] in line:
            line = line.replace(*self._renaming)
            message = messages.message_in(line)
        if message is None:
            self._held.append(_Held(line, {}, True))
            return
        self.session = self.session or text(message, "session_id")
        is_trouble = _is_trouble(line, message)
        if self._held and not is_trouble and self._shows_recovery(message):
            self._flush()
        if is_trouble or (self._held and not text(message, "type").startswith("control_")):
            self._held.append(_Held(line, message, is_trouble))
        else:
            self._show(line, message)

    def hold_stderr(self, chunk: bytes) -> None:
        self._stderr += chunk
        del self._stderr[:-_MOST_OF_STDERR]

    def release_stderr(self) -> None:
        if self._stderr:
            remark(self._stderr.decode(errors="replace").removesuffix("\n"))
        self._stderr.clear()

    def release(self, changes: Document | None = None) -> None:
        """What is held is Claude Code's last word. `changes` are for its last result."""
        results = [n for n, each in enumerate(self._held) if get(each.message, "type") == "result"]
        if changes and results:
            changed = {**(self._held[results[-1]].message or {}), **changes}
            self._held[results[-1]] = _Held(line_of(changed), changed, True)
        self._flush()
        self.release_stderr()

    def withhold(self) -> None:
        """The attempt is over, and the turn is not. Its work is shown, and its end is not."""
        ends = (_STATE, _LIFECYCLE)
        self._held = [each for each in self._held if not (each.is_trouble or kind_of(each.message or {}) in ends)]
        self._flush()
        self._stderr.clear()
        for call in list(self._open_calls):
            self.say(messages.tool_result(call, _CUT_OFF, failed=True))

    # --- Turns ---

    def begin_turn(self) -> None:
        self._once, self._open_calls, self._is_a_later_attempt = set(), [], False

    def begin_another_attempt(self) -> None:
        self.withhold()
        self._is_a_later_attempt = True

    def say(self, message: Document) -> None:
        """A message of our own making."""
        if not text(message, "type").startswith("control_"):
            self.session = self.session or messages.new_id()
            message = {"uuid": messages.new_id(), **message, "session_id": self.session}
            message = {"type": message["type"], **message}
        if _once_key(message) not in self._once:
            self._show(line_of(message), message)

    def say_state(self, state: str) -> None:
        """Claude Code tells its state only to a program that asks for that, as the SDKs do."""
        for_all, for_the_host = (
            _is_on(f"CLAUDE_CODE_{each}") for each in ("EMIT_SESSION_STATE_EVENTS", "SDK_READS_SESSION_STATE")
        )
        if state != self._state and (for_all or for_the_host):
            self.say(
                {"type": "system", "subtype": _STATE, "state": state} | ({} if for_all else {"sdk_host_only": True})
            )

    def say_progress(self, prompt: Document, *states: str) -> None:
        for state in states if text(prompt, "uuid") else ():
            self.say({"type": _LIFECYCLE, "command_uuid": prompt["uuid"], "state": state})

    def close(self) -> None:
        if results := [each for each in self._for_json if each.get("type") == "result"]:
            self._write(line_of(self._for_json if self._flags.has("--verbose") else results[-1]))

    def _shows_recovery(self, message: Document) -> bool:
        """A subagent's reply shows only that requests get through again. The turn itself may still have failed."""
        if message.get("type") != "assistant" or text(message, "message", "model") == SYNTHETIC:
            return False
        troubles = {kind_of(each.message or {}) for each in self._held if each.is_trouble}
        return not message.get("parent_tool_use_id") or troubles == {"api_retry"}

    def _flush(self) -> None:
        held, self._held = self._held, []
        for line, message, _ in held:
            if message is None:
                self._write(line)
            else:
                self._show(line, message)

    def _show(self, line: bytes, message: Document) -> None:
        kind = kind_of(message)
        if key := _once_key(message):
            if self._is_a_later_attempt and key in self._once:
                return
            self._once.add(key)
        if kind == _STATE:
            if self._is_a_later_attempt and message.get("state") == self._state:
                return
            self._state = text(message, "state")
        elif kind in ("assistant", "user") and not message.get("parent_tool_use_id"):
            ended = {text(each, "tool_use_id") for each in blocks(message, "tool_result")}
            called = (text(each, "id") for each in blocks(message, "tool_use"))
            self._open_calls = [each for each in (*self._open_calls, *called) if each not in ended]
        self._print(line, message)

    def _print(self, line: bytes, message: Document) -> None:
        flags, is_a_result = self._flags, message.get("type") == "result"
        if self._output == STREAM or not message:
            self._write(line)
        elif "startup_failure_reason" in message:  # in the other formats, only stderr tells of that
            return
        elif self._output == TEXT and is_a_result:
            answer = messages.as_text(message, flags.value("--max-turns"), flags.value("--max-budget-usd"))
            self._write(answer.encode(errors="replace"))
        elif self._output == JSON and not re.fullmatch(_ONLY_STREAMED, kind_of(message)):
            self._for_json.append({name: message[name] for name in message if name not in _FIELDS_ONLY_STREAMED})


def _is_trouble(line: bytes, message: Document) -> bool:
    """Any result is, as only the verdict on the attempt says whether it ends the turn."""
    match kind_of(message):
        case "result" | "api_retry":
            return True
        case "assistant":
            return bool(message.get("error"))
        case "rate_limit_event":
            info = get(message, "rate_limit_info")
            return get(info, "status") == "rejected" and not get(info, "isUsingOverage")
        case "task_updated" | "task_notification":
            return bool(_SUBAGENTS_ERROR.search(line))
        case "user":
            has_failed = any(each.get("is_error") for each in blocks(message, "tool_result"))
            return has_failed and bool(_SUBAGENTS_ERROR.search(line))
        case "status":
            return bool(message.get("compact_error"))
    return False


def _once_key(message: Document) -> object:
    if (kind := kind_of(message)) == _LIFECYCLE:
        return text(message, "command_uuid"), text(message, "state")
    return "replay" if message.get("isReplay") else kind if kind == "init" else None


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").strip().lower() in ("1", "true", "yes", "on")
