"""Reading Qwen Code: its events, and how it words its errors."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import ClassVar

from turnout.agents.events import (
    COMMAND,
    EDIT,
    READ,
    Background,
    Complaint,
    Done,
    Error,
    Event,
    Model,
    Retry,
    ToolCall,
    ToolResult,
    Usage,
)
from turnout.agents.failures import AUTH, LAUNCH_FAILED, OVERLOADED, TASK_FAILED, TIMEOUT, UNREACHABLE
from turnout.agents.fields import Document, get, items, mapping, text, whole
from turnout.agents.message_stream import MessageStreamReader, blocks, said_in
from turnout.agents.reader import Tools, plan, tokens_written
from turnout.agents.rules import rules

# fmt: off
RULES = [
    *rules(AUTH, {
        r"auth (method|type)": "No auth type is selected.",
        r"oauth~discontinued": "Qwen OAuth free tier was discontinued on 2026-04-15",
        r"environment variable not found": "ANTHROPIC_BASE_URL environment variable not found.",
    }),
    *rules(TASK_FAILED, {
        r"calling the structured_output": "Model produced plain text instead of calling the structured_output tool",
        r"run aborted: ~budget": "Run aborted: wall-clock budget of 600s exceeded (--max-wall-time).",
    }),
    *rules(None, {
        r"loop detection halted": "Loop detection halted the run (turn_tool_call_cap: the turn reached the limit).",
    }),
    *rules(TIMEOUT, {
        r"no stream activity": "No stream activity for 240000ms after 12 chunks",
        r"upstream-wait cap": "Stream exceeded its 900000ms upstream-wait cap after 412 chunks",
    }),
    *rules(OVERLOADED, {
        r"stream ended (with empty|after a tool)": "Model stream ended with empty response text.",
        r"model response (contained|continued|is an|leaked|started)": "Model response leaked thinking tags.",
    }, private=True),
]
# fmt: on
_ADVICE = (
    r"\n?(Possible quota limitations|Please wait and try again later\. To increase|Please retry after the reset).*"
)
_DENIAL = r"^Denied by the role: |permission was declined|denied by permission rules|not found in registry"
_API_ERROR = rf"(✕ )?\[API Error: (?s:.*)\]({_ADVICE})?"


class QwenReader(MessageStreamReader):
    noise = r"Ripgrep |Loaded cached|Operation cancelled|An unexpected critical error occurred: ?$"
    opens_an_error = r"An unexpected critical error"
    tool_error = r"Error executing tool"
    reached_the_model = r"Error executing tool|Retrying |Loop detection|.{0,20}\[API Error"
    whole_errors = _API_ERROR
    tools: ClassVar[Tools] = {
        "run_shell_command": (COMMAND, "command"),
        "read_file": (READ, "file_path"),
        "write_file": (EDIT, "file_path"),
        "edit": (EDIT, "file_path"),
    }

    def __init__(self) -> None:
        super().__init__()
        self._tasks: set[str] = set()
        self._last_reply_had_tokens = False
        self._last_was_a_tool = False  # nothing shows that a request has followed the last tool's result

    def event(self, event: Document) -> Iterable[Event] | None:
        if not event.get("parent_tool_use_id"):
            if blocks(event, "tool_result"):
                self._last_was_a_tool = True
            elif event.get("type") in ("assistant", "stream_event") or event.get("subtype") == "retry":
                self._last_was_a_tool = False
        return super().event(event)

    def complaint(self, message: str) -> Complaint:
        message = re.sub(_ADVICE, "", message)  # Qwen Code adds advice about quotas to every 429
        status = re.match(r"(?:✕ )?\[API Error: <?([45]\d\d)\b", message)
        return Complaint(message, int(status[1]) if status else None)

    def system(self, event: Document) -> Iterator[Event]:
        data = mapping(event, "data")
        match event.get("subtype"):
            case "retry" if data.get("preserveText"):  # other retries are read from stderr or the session file
                yield Retry(Complaint("the stream was cut", kind=UNREACHABLE))
            case "task_started" | "task_notification" as change:
                (self._tasks.add if change == "task_started" else self._tasks.discard)(text(data, "task_id"))
                if change == "task_notification":
                    self.subagents.discard(text(data, "task_id"))
                elif text(data, "subagent_type"):
                    self.subagents.add(text(data, "task_id"))
                yield Background(len(self._tasks))
            case "model_fallback":
                yield Model(text(data, "toModel"), changed=True)

    def assistant(self, event: Document) -> Iterator[Event]:
        self._last_reply_had_tokens = bool(whole(event, "message", "usage", "output_tokens"))
        if not self._error_at_the_end(said_in(event)):
            yield from super().assistant(event)

    def tool_result(self, call: ToolCall, result: ToolResult, event: Document) -> Iterator[Event]:
        denied = result.failed and bool(re.search(_DENIAL, result.output[:300]))
        code = re.search(r"^Exit Code: (\d{1,3})$", result.output[-2000:], re.M) if result.failed else None
        ended_well = call.action == COMMAND and not (result.failed or call.input.get("is_background"))
        yield result._replace(exit_code=int(code[1]) if code else 0 if ended_well else None, denied=denied)
        if call.name == "todo_write" and not result.failed:
            yield plan(items(call.input, "todos"), "content")

    def result(self, event: Document) -> Iterator[Event]:
        usage, answer = mapping(event, "usage"), text(event, "result")
        yield Usage(whole(usage, "input_tokens"), tokens_written(usage), None, ("input_tokens", "output_tokens"))
        yield Background(0)  # Qwen Code prints one result, and does no work after it
        if "structured_result" in event and not event.get("is_error"):
            yield Done(json.dumps(event["structured_result"], ensure_ascii=False))
        elif self.answer_is_checked and "instead of calling the structured_output" in text(event, "error", "message"):
            self.exit_code_is_stale = True
            yield Done()
        elif event.get("is_error") or event.get("error") or text(event, "subtype").startswith("error"):
            complaint = self.complaint(text(event, "error", "message") or answer or text(event, "subtype"))
            yield Error(complaint._replace(fallback=LAUNCH_FAILED) if event.get("num_turns") == 0 else complaint)
        elif not answer and usage.get("input_tokens") == 0 and not self._reply_id:
            yield Error(Complaint("it sent no request: a hook or a limit of its own stopped it", kind=TASK_FAILED))
        elif not answer and self._last_was_a_tool and self._last_reply_had_tokens:
            # At its `sessionTokenLimit` it stops without a word. An empty reply would have been retried.
            words = "it did not send a tool's result to the model, as happens at its sessionTokenLimit"
            yield Error(Complaint(words, kind=TASK_FAILED, overflowed=True))
        elif error := self._error_at_the_end(answer):  # older releases report such an error as a success
            yield Error(self.complaint(error))
        else:
            yield Done(answer if "result" in event else None)

    def _error_at_the_end(self, said: str) -> str | None:
        """The API error that Qwen Code appended to the model's text, if any.

        A reply with a count of tokens ended normally, so an error in it is only a quotation.
        """
        start = said.rfind("[API Error: ")
        if start < 0 or self._last_reply_had_tokens or not re.fullmatch(_API_ERROR, said[start:].rstrip()):
            return None
        return None if said[:start].endswith((": ", "`", '"', ":\n", ":\n\n")) else said[start:]

    def stderr(self, line: str) -> Iterator[Event]:
        if notice := re.match(r"Retrying in (\d{1,6})s \(attempt \S+\): (.*)", line):
            yield Retry(self.complaint(notice[2]), float(notice[1]))

    def session_record(self, record: Document) -> Iterator[Event]:
        """Reports failed requests. Qwen Code may retry silently for minutes, but logs each in its session file."""
        event = get(record, "systemPayload", "uiEvent")
        is_main = re.fullmatch(r"[^#]+########\d+", text(event, "prompt_id"))  # not a subagent, or a side query
        if text(event, "event.name") == "qwen-code.api_error" and is_main:
            yield Retry(Complaint(text(event, "error_message"), whole(event, "status_code")))
