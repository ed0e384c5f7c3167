"""Reading the events that a CLI of the family prints, and how it words its errors."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import ClassVar

from turnout.agents.events import (
    COMMAND,
    EDIT,
    READ,
    Activity,
    Complaint,
    Done,
    Error,
    Event,
    Retry,
    Session,
    Text,
    ToolResult,
    Usage,
)
from turnout.agents.failures import (
    AUTH,
    LAUNCH_FAILED,
    MODEL_UNAVAILABLE,
    OVERLOADED,
    QUOTA,
    RATE_LIMITED,
    TASK_FAILED,
    UNREACHABLE,
)
from turnout.agents.fields import Document, items, mapping, number, text, whole
from turnout.agents.reader import Reader, Tools, closing_error, plan, usage_after
from turnout.agents.rules import rules

# fmt: off
RULES = [
    # Jobs that start at the same moment race for its one database.
    *rules(LAUNCH_FAILED, {
        r"database is locked": "Error: Unexpected error database is locked",
    }, private=True),
    *rules(LAUNCH_FAILED, {
        r"configuration is invalid at": "Error: Configuration is invalid at /home/user/.config/opencode/opencode.json",
    }),
    *rules(MODEL_UNAVAILABLE, {
        r"^model unavailable: \S+$": "Model unavailable: anthropic/claude-sonnet-9",
    }),
    *rules(AUTH, {
        r"blocked by a gateway or proxy": "Forbidden: request was blocked by a gateway or proxy.",
    }),
    *rules(UNREACHABLE, {
        r"(invalid json|failed to process successful) response": "Failed to process successful response",
        r"empty response body": "Empty response body",
    }),
]
# fmt: on
_TYPES = {
    "ProviderAuthError": AUTH,
    "ContentFilterError": TASK_FAILED,
    "MessageOutputLengthError": TASK_FAILED,
    "StructuredOutputError": TASK_FAILED,
}
# For version two's errors: the class to use if neither the message nor the status gives one.
_FALLBACKS = {
    "provider.auth": AUTH,
    "provider.rate-limit": RATE_LIMITED,
    "provider.internal": OVERLOADED,
    "provider.transport": UNREACHABLE,
    "provider.timeout": UNREACHABLE,
    "provider.no-route": MODEL_UNAVAILABLE,
}
_SPENT = r"provider\.(quota|(?!rate)[\w-]+-limit)"
_VERSION_TWO, _RETRY = "turnout-plugin: version two", "turnout-plugin: retry "  # plugin.mjs prints these
_LOG_FIELD = r'([\w.]+)=("(?:[^"\\]|\\.)*"?|\S*)'
_DENIAL = (
    r"The user (has specified a rule which prevents|rejected permission)|Model tried to call unavailable tool"
    r"|Denied by the role: |Permission denied: \w+$|This non-interactive run cannot ask the user for permission"
    r"|No tool named \S+ is currently available|Blocked by .*policy"
)


class StepReader(Reader):
    log_line = "timestamp="
    noise = r"timestamp=|turnout-plugin: |Performing one time database|sqlite-migration|Database migration"
    reached_the_model = r'> \S+ · |timestamp=.* message="stream error"|(Error: )?AI_\w+Error'
    whole_errors = r"Error: AI_\w+Error: .*"
    tools: ClassVar[Tools] = {
        "bash": (COMMAND, "command"),
        "read": (READ, "filePath"),
        "write": (EDIT, "filePath"),
        "edit": (EDIT, "filePath"),
        "apply_patch": (EDIT, ""),
        "shell": (COMMAND, "command"),
        "patch": (EDIT, ""),
    }

    def __init__(self) -> None:
        super().__init__()
        self._session = self._logged_cause = self._refusal = ""
        self._usage = Usage(None, None)
        self._step_called_a_tool = self._is_between_tries = False
        # For version two:
        self._is_version_two = self._ends_in_text = False
        # It prints `step_start` for a failed request too, before or after the plugin's report of the failure.
        self._step_is_open = self._failed_start_is_due = False
        self._step_has_text = self._text_was_cut = False  # after a cut, it asks the model for only the rest
        self._open_error: Error | None = None

    def event(self, event: Document) -> Iterable[Event] | None:
        if (found := self._events(event)) is None:
            return None
        events = list(found)
        # Before 2.2, it mostly exits without its last `step_finish`.
        self._ends_in_text = event.get("type") == "text"
        self.may_omit_its_result = self._is_version_two and self._ends_in_text
        # After its last error, version two prints whatever it had missed of the steps before. That is no recovery.
        if self._open_error and not any(isinstance(each, Done) for each in events):
            events.append(self._open_error)
        return events

    def _events(self, event: Document) -> Iterable[Event] | None:
        part = mapping(event, "part")
        match event.get("type"):
            case "step_start":
                self._session, self._step_called_a_tool = text(event, "sessionID"), False
                self._is_between_tries = self._step_has_text = False
                if not text(part, "id").endswith("_step-start"):  # such is the id of one that is printed late
                    self._open_error = None
                self._step_is_open, self._failed_start_is_due = not self._failed_start_is_due, False
                return [Session(self._session), Activity()] if self._step_is_open else [Session(self._session)]
            case "reasoning":
                return [Activity()]
            case "text" if part.get("synthetic"):  # the CLI wrote this after a compaction, whose summary is no answer
                return [Session(self._session), Text(""), Activity()]
            case "text":
                continues, self._text_was_cut, self._step_has_text = self._text_was_cut, False, True
                return [] if self._is_between_tries else [Text(text(part, "text"), continues)]
            case "tool_use":
                return self._tool(part)
            case "step_finish":
                self._step_is_open = False
                return [self._count(part), *self._step_ending(text(part, "reason"))]
            case "error":
                self.exit_code_is_stale = True
                if text(event, "error", "type"):  # version two, which goes on after some errors and exits after others
                    self._open_error = Error(_complaint(mapping(event, "error")), final=False)
                    self._text_was_cut |= self._step_has_text
                    return []
                return [self._error(text(event, "error", "name"), mapping(event, "error", "data"))]
        return None

    def _tool(self, part: Document) -> Iterator[Event]:
        self._step_called_a_tool, state = True, mapping(part, "state")
        call = self.tool_call(text(part, "callID") or text(part, "id"), text(part, "tool"), mapping(state, "input"))
        if call.action in (READ, EDIT) and not call.subject:
            call = call._replace(subject=text(call.input, "path"))
        if is_withheld := call.name == "invalid" and "unavailable tool" in text(call.input, "error"):
            call = self.tool_call(call.id, text(call.input, "tool"), {})
        outcome = mapping(state, "metadata", "metadata") or mapping(state, "metadata")
        error, code = text(state, "error"), whole(outcome, "exit")
        denied = is_withheld or bool(re.match(_DENIAL, error))
        self._refusal = f"{call.name} {call.subject}".strip() if "rejected permission" in error else self._refusal
        failed = state.get("status") == "error" or bool(code) or denied
        yield from (call, ToolResult(call.id, text(state, "output") or error, failed, code, denied))
        if call.name == "todowrite" and not failed:
            yield plan(items(call.input, "todos"), "content")

    def _step_ending(self, reason: str) -> Iterator[Event]:
        if reason in ("unknown", "other"):  # the CLI repeats the request at once, and never gives up
            self._is_between_tries = True
            yield Retry(Complaint("the reply was empty, or its stream was cut", kind=UNREACHABLE))
        elif self._refusal:
            refusal, self._refusal = self._refusal, ""
            yield Error(Complaint(f"it stopped, as nobody was there to allow: {refusal[:200]}"), final=False)
        elif reason == "tool-calls" or self._step_called_a_tool:
            yield Activity(completed=True)
        elif reason in ("length", "content-filter"):
            yield Error(Complaint(f"the reply was cut off, with reason {reason}", kind=TASK_FAILED), final=False)
        elif reason == "error":
            yield Error(Complaint("the provider ended its reply with an error", fallback=OVERLOADED))
        else:
            yield Done()

    def _count(self, part: Document) -> Usage:
        tokens = mapping(part, "tokens")
        read = [whole(tokens, "input"), whole(tokens, "cache", "read"), whole(tokens, "cache", "write")]
        written = [whole(tokens, "output"), whole(tokens, "reasoning")]
        self._usage = usage_after(self._usage, read, written, number(part, "cost"))
        return self._usage

    def _error(self, name: str, data: Document) -> Error:
        message, status = text(data, "message") or name, whole(data, "statusCode")
        wait = text(data, "responseHeaders", "retry-after")
        detail = f"{text(data, 'responseBody')[:1500]} {f'retry-after: {wait}' if wait else ''}"
        fallback = (OVERLOADED if status else UNREACHABLE) if data.get("isRetryable") is True else None
        if name == "ContextOverflowError":  # some throttles get this name too, and the CLI may still compact
            return Error(Complaint(message, status, detail, fallback=TASK_FAILED, overflowed=True), final=False)
        if name == "UnknownError" and message.startswith("Unexpected server error"):
            # When a model is missing from the CLI's catalogue, its events give only this vague error.
            cause = self._logged_cause
            return Error(
                Complaint(cause) if cause else Complaint("an error that it did not explain", fallback=MODEL_UNAVAILABLE)
            )
        return Error(Complaint(message, status, detail, _TYPES.get(name), fallback))

    def stderr(self, line: str) -> Iterator[Event]:
        if line == _VERSION_TWO:
            self._is_version_two, self.may_omit_its_result = True, self._ends_in_text
        if line.startswith(_RETRY):
            yield from self._reported_retry(line.removeprefix(_RETRY))
        self.echoes |= bool(re.match(r"> \S+ · ", line))
        log = _log_fields(line) if re.match(r"timestamp=\S+ level=ERROR ", line) else {}
        cause = log.get("error.error") or log.get("error.error.message") or log.get("error", "")
        if log.get("message") == "failed" and "ref" in log:
            self._logged_cause = cause
        # Ignore a subagent's failed requests. Its successes are not shown, so nothing would reset their count.
        is_main = log.get("mode") != "subagent" and self._session in ("", log.get("session.id", self._session))
        if log.get("message") == "stream error" and log.get("small") != "true" and is_main:
            yield Retry(Complaint(cause, detail=log.get("error.error.type", "")))

    def _reported_retry(self, line: str) -> Iterator[Event]:
        try:
            report = json.loads(line)
        except (ValueError, RecursionError):
            return
        if self._session in ("", text(report, "sessionID")):  # and not a subagent's
            self._failed_start_is_due, self._step_is_open = not self._step_is_open, False
            yield Retry(_complaint(mapping(report, "error")), (number(report, "delay") or 0) / 1000)

    def last_error(self, stderr: Sequence[str], stdout: str, *, killed: bool) -> str | None:
        if not self.echoes:
            return super().last_error(stderr, stdout, killed=killed)
        last = closing_error(stderr, "Error: ", self.log_line, stdout)
        return None if last is None or killed else "\n".join(self.without_noise(stderr[last:]))


def _complaint(error: Document) -> Complaint:
    """From one of version two's errors."""
    name, status, wait = text(error, "type"), whole(error, "status"), number(error, "retryAfterMs")
    detail = f"{text(error, 'response', 'body')[:1500]} {f'retry-after: {wait / 1000:.0f}' if wait else ''}"
    kind = QUOTA if re.fullmatch(_SPENT, name) else TASK_FAILED if name == "provider.content-filter" else None
    status = None if status == 200 else status  # the stream broke after it had begun
    return Complaint(text(error, "message") or name, status, detail, kind, _FALLBACKS.get(name))


def _log_fields(line: str) -> dict[str, str]:
    found = dict(re.findall(_LOG_FIELD, line))
    for name, value in found.items():
        with suppress(ValueError):  # a long line was cut
            found[name] = json.loads(value) if value.startswith('"') else value
    return found
