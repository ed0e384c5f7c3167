"""Claude Code's messages, for when no Claude Code is there to write them. No I/O."""

import json
import os
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

from turnout.agents.fields import Document, get, items, mapping, number, text
from turnout.records.results import Attempt

SYNTHETIC = "<synthetic>"
PROTOCOL = "2.1.358"  # the release whose messages these are
INTERRUPTED = "[Request interrupted by user]"
_FOR_WHAT_FOLLOWS = "The user's latest message is the command that comes with this note."
_TOKENS = {
    "input_tokens": "inputTokens",
    "cache_creation_input_tokens": "cacheCreationInputTokens",
    "cache_read_input_tokens": "cacheReadInputTokens",
    "output_tokens": "outputTokens",
}


def new_id() -> str:
    """A version 4 UUID. The module for those is slow to import."""
    digits = os.urandom(16).hex()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-a{digits[17:20]}-{digits[20:]}"


def line_of(message: object) -> bytes:
    return json.dumps(message, separators=(",", ":"), ensure_ascii=False).encode(errors="backslashreplace") + b"\n"


def message_in(line: bytes) -> Document | None:
    """None if the line is not JSON. Any value but an object is a message with nothing in it."""
    try:
        return mapping(json.loads(line.decode("utf-8-sig", "replace")))
    except (ValueError, RecursionError):
        return None


def kind_of(message: Document) -> str:
    """Its type, or for a message of the system its subtype."""
    return text(message, "subtype") if message.get("type") == "system" else text(message, "type")


class Prompt(NamedTuple):
    """A message of the user's. `words` is what a record and a fallback get of it."""

    words: str
    message: Document

    @classmethod
    def of(cls, message: Document) -> "Prompt":
        texts = [text(message, "message", "content"), *(text(each, "text") for each in _blocks(message))]
        words = "\n".join(filter(None, texts)).encode(errors="replace").decode()
        return cls(words if words.strip() else "(a message with no text)", message)

    @property
    def is_only_text(self) -> bool:
        has_more = self.message.get("pasted_content") or self.message.get("inline_pastes")
        return all(get(each, "type") == "text" for each in _blocks(self.message)) and not has_more

    @property
    def is_a_command(self) -> bool:
        return self.words.startswith("/")

    def with_a_note(self, note: str) -> Document:
        """Claude Code looks for a command in the last block, and takes all the rest of that block for its arguments."""
        content = get(self.message, "message", "content")
        if not note:
            return self.message
        if self.is_a_command:
            return self._with([said(_FOR_WHAT_FOLLOWS + note), *(_blocks(self.message) or [said(str(content))])])
        return self._with([*content, said(note)] if isinstance(content, list) else f"{content or ''}{note}")

    def replaced_by(self, words: str) -> Document:
        return self._with(words)

    def _with(self, content: object) -> Document:
        return {**self.message, "message": {"role": "user", "content": content}}


def _blocks(message: Document) -> list[Any]:
    return items(message, "message", "content")


def said(words: str) -> Document:
    return {"type": "text", "text": words}


def user(content: str | Sequence[Document]) -> Document:
    return {"type": "user", "message": {"role": "user", "content": content}, "parent_tool_use_id": None}


def tool_result(call_id: str, output: str, *, failed: bool) -> Document:
    return user([{"tool_use_id": call_id, "type": "tool_result", "content": output, "is_error": failed}])


def reply(reply_id: str, model: str, blocks: Sequence[Document]) -> Document:
    ending = {"stop_reason": None, "stop_sequence": None, "usage": dict.fromkeys(_TOKENS, 0)}
    return {"id": reply_id, "type": "message", "role": "assistant", "model": model, "content": blocks, **ending}


def assistant(message: Document) -> Document:
    return {"type": "assistant", "message": message, "parent_tool_use_id": None}


def init(folder: str, model: str, mode: str, tools: Sequence[str], servers: Sequence[str]) -> Document:
    return {
        "type": "system",
        "subtype": "init",
        "cwd": folder,
        "tools": tools,
        "model": model,
        "permissionMode": mode,
        "mcp_servers": [{"name": each, "status": "connected"} for each in servers],
        "slash_commands": [],
        "agents": [],
        "skills": [],
        "plugins": [],
        "apiKeySource": "none",
        "claude_code_version": PROTOCOL,
        "output_style": "default",
    }


def response(request_id: object, answer: Document) -> Document:
    return {
        "type": "control_response",
        "response": {"subtype": "success", "request_id": request_id, "response": answer},
    }


def refusal(request_id: object, error: str, code: str) -> Document:
    given = {"subtype": "error", "request_id": request_id, "error": error, "error_code": code}
    return {"type": "control_response", "response": given}


# --- Results ---


def success(answer: str) -> Document:
    ending = {"stop_reason": "end_turn", "terminal_reason": "completed", "api_error_status": None}
    return {"type": "result", "subtype": "success", "is_error": False, "result": answer, **ending}


def failure(error: str, subtype: str = "error_during_execution", reason: str = "") -> Document:
    ending = {"stop_reason": None, **({"terminal_reason": reason} if reason else {})}
    return {"type": "result", "subtype": subtype, "is_error": True, "errors": [error], **ending}


def at_the_limit(retry_at: float | None) -> list[Document]:
    """What Claude Code prints when a subscription is spent. The last is the result."""
    words, limit = "You've hit your limit", {"status": "rejected", "isUsingOverage": False}
    events: list[Document] = []
    if retry_at:
        words += f" · resets {_clock_time(retry_at)} (UTC)"
        events.append({"type": "rate_limit_event", "rate_limit_info": limit | {"resetsAt": int(retry_at)}})
    error = {"error": "rate_limit", "is_api_error_message": True, "api_error_status": 429}
    ending = {"is_error": True, "api_error_status": 429, "stop_reason": "stop_sequence", "terminal_reason": "api_error"}
    return [*events, assistant(reply(new_id(), SYNTHETIC, [said(words)])) | error, success(words) | ending]


def _clock_time(moment: float) -> str:
    """Rounded up, so that a loop which sleeps until then does not wake too early."""
    then = time.gmtime(moment + 59)
    day = f"{time.strftime('%b', then)} {then.tm_mday}, " if moment - time.time() > 24 * 3600 else ""
    minutes = f":{then.tm_min:02}" if then.tm_min else ""
    return f"{day}{then.tm_hour % 12 or 12}{minutes}{'am' if then.tm_hour < 12 else 'pm'}"


def spending(attempts: Sequence[tuple[Attempt, Document | None]]) -> Document:
    """The `usage` and `modelUsage` of a turn. An attempt of Claude Code's may come with its own result."""
    usage: Document = dict.fromkeys(_TOKENS, 0)
    models: Document = {}
    for attempt, result in attempts:
        own = mapping(result, "usage") if result else _tokens_of(attempt)
        usage = _sum(usage, own)
        if result:  # these count a whole session, so an account that took it over repeats the other's
            models |= mapping(result, "modelUsage")
        elif any(own.values()):
            counts = {theirs: own.get(ours, 0) for ours, theirs in _TOKENS.items()}
            others = {"webSearchRequests": 0, "costUSD": attempt.usage.priced_usd or 0}
            name = attempt.reported_model or attempt.model or attempt.adapter
            models[name] = _sum(mapping(models, name), counts | others | {"contextWindow": 0, "maxOutputTokens": 0})
    return {"usage": usage, "modelUsage": models}


def _tokens_of(attempt: Attempt) -> Document:
    return {"input_tokens": attempt.usage.input_tokens or 0, "output_tokens": attempt.usage.output_tokens or 0}


def _sum(one: Document, other: Document) -> Document:
    both = (name for name in one if number(one, name) is not None and number(other, name) is not None)
    return one | other | {name: one[name] + other[name] for name in both}


def as_text(result: Document, max_turns: str, budget: str) -> str:
    """What `--output-format text` prints of a result."""
    if (subtype := text(result, "subtype")) == "success":
        output = result.get("structured_output")
        answer = text(result, "result") if output is None else line_of(output).decode()
        return answer if answer.endswith("\n") else f"{answer}\n"
    return {
        "error_max_turns": f"Error: Reached max turns ({max_turns})",
        "error_max_budget_usd": f"Error: Exceeded USD budget ({budget})".removesuffix(" ()"),
        "error_max_structured_output_retries": "Error: Failed to provide valid structured output after maximum retries",
    }.get(subtype, "Execution error")
