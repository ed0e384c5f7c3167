"""Reading pi: its events, and how it words its errors. pi exits 0 after a failed request, so only events show that."""

import re
from collections.abc import Iterable, Iterator
from typing import ClassVar

from turnout.agents.events import (
    COMMAND,
    COMPLETED,
    EDIT,
    PENDING,
    READ,
    Activity,
    Complaint,
    Done,
    Error,
    Event,
    Model,
    Plan,
    Retry,
    Session,
    Step,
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
    TIMEOUT,
    UNREACHABLE,
)
from turnout.agents.fields import Document, get, items, mapping, number, text, whole
from turnout.agents.reader import NO_REPLY_TO_A_TOOL, STOPPED_ON_A_CALL, Reader, Tools, usage_after
from turnout.agents.rules import rules

# fmt: off
RULES = [
    # These come with status 429 or 403, but neither a short wait nor a new login will help.
    *rules(MODEL_UNAVAILABLE, {
        r"is not available on the google ai ultra plan": "gemini-3-pro is not available on the Google AI Ultra plan.",
    }, decisive=True),
    *rules(QUOTA, {
        r"ultra allowance reached": "Monthly Google AI Ultra allowance reached (resets in 3h 5m).",
    }, decisive=True),
    *rules(LAUNCH_FAILED, {
        r"failed to load extension": 'Error: Failed to load extension "/home/user/.pi/agent/extensions/own.ts"',
    }),
    # Jobs that start or renew a login at the same moment race for the file of logins.
    *rules(AUTH, {
        r"(lock file is already being held|\bELOCKED\b)":
            "Credential store read failed for x: Lock file is already being held",
        r"(auth storage lock|lock was compromised|update lock within the stale)": "Auth storage lock was compromised",
        r"refresh[ _]token.{0,30}(reused|already (been )?used)":
            "OAuth refresh failed for openai: refresh_token_reused",
    }, private=True),
    *rules(AUTH, {
        r"no models available\. use /login":
            "No models available. Use /login to log into a provider via OAuth or API key.",
        r"(no credentials for provider|provider is not configured):": "Provider is not configured: anthropic",
        r"(oauth (refresh|auth derivation)|api key auth( check)?|credential store \w+) failed for":
            "OAuth refresh failed for anthropic",
        r"oauth refresh returned a token": "OAuth refresh returned a token that expires too soon for anthropic",
        r"failed to resolve~from (environment variable|shell command)":
            'Failed to resolve API key for provider "acme" from environment variable: ACME_KEY',
        r"failed to extract accountid": "Failed to extract accountId from token",
        r"eligible google ai ultra plan": "Your Google account does not have an eligible Google AI Ultra plan.",
        r"(vertex ai requires a|azure openai base url is required)": "Vertex AI requires a project ID.",
    }),
    *rules(MODEL_UNAVAILABLE, {
        r"use --list-models to see":
            'Error: Unknown provider "acme". Use --list-models to see available providers/models.',
        r"is ambiguous across providers":
            'Error: Model "gpt-5" is ambiguous across providers: azure/gpt-5, openai/gpt-5.',
        r"^unknown provider: ": "Unknown provider: acme",
        r"ultra plan is currently unavailable": "The Google AI Ultra plan is currently unavailable in Pi.",
    }),
    *rules(TASK_FAILED, {
        r"model refused to complete": "The model refused to complete the request",
        r"provider stopped with: (sensitive|safety|recitation|blocklist|spii|guardrail)":
            "Provider stopped with: sensitive",
        r"response was truncated: ": "Response was truncated: the model reached its output token limit.",
    }),
    *rules(TASK_FAILED, {
        r"decoded body exceeds \d+ bytes": "decoded body exceeds 4194304 bytes",
        r"prompt exceeds max length": "Prompt exceeds max length",
    }, overflowed=True),
    *rules(OVERLOADED, {
        r"provider (finish_reason|stopped with): malformed_response": "Provider stopped with: MALFORMED_RESPONSE",
        r"provider returned (an )?empty response": "Provider returned an empty response",
    }, private=True),
    *rules(OVERLOADED, {
        r"provider (finish_reason|stopped with): error": "Provider finish_reason: error",
        r"provider returned (an )?error$": "Provider returned error",
        r'^\{"type": ?"error", ?"error": ?\{"type": ?"api_error", ?"message": ?"unable to complete':
            '{"type":"error","error":{"type":"api_error","message":"Unable to complete this request right now."}}',
    }),
    *rules(TIMEOUT, {
        r"websocket (connect|idle) timeout": "WebSocket idle timeout after 300000ms",
    }),
    *rules(UNREACHABLE, {
        r"stream ended before (message_stop|a terminal|interaction)": "Anthropic stream ended before message_stop",
        r"websocket (stream )?(closed|error)": "WebSocket stream closed before response.completed",
        r"(response (has|with) no body|^no response body)":
            "Attempted to iterate over an Anthropic response with no body",
        r"(could not parse \w+ sse event|invalid \w+ (sse json|websocket json|streaming event))":
            "Invalid Mistral streaming event",
        r"^terminated: ": "terminated: other side closed (UND_ERR_SOCKET)",
    }),
]
# fmt: on
_STATUS = r"(?:[\w -]{1,40} error \()?([45]\d\d)(?:\):|:| |$)"
_LONG_WAIT = r"Server requested (\d{1,7})s retry delay \(max: \d+s\)\.? ?"
_REFUSALS = r"(?i)refusal|sensitive|content_filter(ed)?|guardrail_intervened|safety|prohibited_content"
_DENIAL = r"Denied by the role: |Tool \S+ not found$|Tool execution was blocked"
_FAILED_RECOVERY = "Context overflow recovery failed: "
_NEVER_RAN = Error(Complaint(STOPPED_ON_A_CALL))
_QUIET_EVENTS = """agent_start turn_start turn_end tool_execution_update auto_retry_end entry_appended
    queue_update session_info_changed thinking_level_changed summarization_retry_scheduled
    summarization_retry_attempt_start summarization_retry_finished"""


class PiReader(Reader):
    noise = r"Extension error \(|Hint: Start without extensions"
    opens_an_error = rf"{_STATUS}|No API key found|Response was truncated: "
    reached_the_model = rf"{_STATUS}|Request (was )?aborted|(Provider|Unhandled) (stop|finish)"
    tools: ClassVar[Tools] = {
        "bash": (COMMAND, "command"),
        "read": (READ, "path"),
        "write": (EDIT, "path"),
        "edit": (EDIT, "path"),
    }

    def __init__(self) -> None:
        super().__init__()
        self._usage = Usage(None, None)
        self._answer = self._model = self._retried = ""
        # How the last reply ended. Until `agent_settled`, pi may still retry, compact or be given more to do.
        self._ending: Done | Error | None = None
        self._wrong_model: Error | None = None
        self._has_used_a_tool = self._has_answered = False

    def complaint(self, message: str) -> Complaint:
        if wait := re.match(_LONG_WAIT, message):
            return Complaint(message, _status(message[wait.end() :]), f"retry-after: {wait[1]}", fallback=RATE_LIMITED)
        return Complaint(message, _status(message))

    def event(self, event: Document) -> Iterable[Event] | None:
        message = mapping(event, "message")
        match text(event, "type"):
            case "session" if "id" in event:
                return [Session(text(event, "id"))]
            case "message_start" | "message_end" if message.get("role") != "assistant":
                return []  # pi echoes the system prompt, the task and each tool's result
            case "message_start":
                self._ending = None
                return self._reply_begins(message)
            case "message_update" | "compaction_start":
                return [Activity()]
            case "message_end":
                return self._reply(message)
            case "tool_execution_start":
                return [self.tool_call(text(event, "toolCallId"), text(event, "toolName"), mapping(event, "args"))]
            case "tool_execution_end":
                self._has_used_a_tool = True
                if self._ending == _NEVER_RAN:
                    self._ending = Done(self._answer)  # a tool may end the run
                return _tool_result(event)
            case "auto_retry_start":
                self._retried = text(event, "errorMessage")
                return [Retry(self.complaint(self._retried), (number(event, "delayMs") or 0) / 1000)]
            case "compaction_end":
                return self._compacted(event)
            case "agent_end" | "agent_settled":
                return self._end(event)
            case kind:
                return [] if kind in _QUIET_EVENTS.split() else None

    def _end(self, event: Document) -> Iterator[Event]:
        has_settled = event["type"] == "agent_settled"
        if self._wrong_model:
            return
        if isinstance(self._ending, Error) and not event.get("willRetry"):
            yield self._ending._replace(final=has_settled)
        elif event.get("aborted"):
            yield Error(Complaint("the run was aborted"))
        elif has_settled and self._ending is not None:
            yield self._ending

    def _reply_begins(self, message: Document) -> Iterator[Event]:
        if message.get("stopReason") not in ("error", "aborted"):
            yield Activity()
        if not self._model:
            yield from self._note_model(message)

    def _reply(self, message: Document) -> Iterator[Event]:
        yield from self._note_model(message)
        yield from self._count(mapping(message, "usage"))
        reason = text(message, "stopReason")
        if reason not in ("stop", "toolUse", "length"):
            self._ending = Error(self._failure(message))
            return
        said = _text_of(message)
        self._has_answered = reason == "stop" and (self._has_answered or bool(said.strip()))
        self._answer, self._retried = said if said.strip() else self._answer, ""
        yield Text(said) if said.strip() else Activity(completed=True)
        if reason == "length":
            self._ending = Error(Complaint("the reply was cut off, with reason length", kind=TASK_FAILED))
        elif reason == "toolUse":
            self._ending = _NEVER_RAN
        elif self._has_used_a_tool and not self._has_answered:  # pi takes any empty reply for the end of the work
            self._ending = Error(Complaint(NO_REPLY_TO_A_TOOL))
        else:
            # `Done` repeats the answer. pi's `agent_end` holds the whole conversation and may be too long to read, and
            # after such an event Turnout would otherwise take the answer for lost.
            self._ending = Done(self._answer)

    def _failure(self, message: Document) -> Complaint:
        words = text(message, "errorMessage") or f"its reply ended with reason {text(message, 'stopReason')}"
        if re.fullmatch(_REFUSALS, text(message, "rawStopReason")):
            return Complaint(words, kind=TASK_FAILED)
        complaint = self.complaint(words)
        # Only the start is compared, as each request has an id of its own.
        was_retried = bool(self._retried) and words[:30] == self._retried[:30]
        return (
            complaint._replace(fallback=OVERLOADED if complaint.status else UNREACHABLE) if was_retried else complaint
        )

    def _note_model(self, message: Document) -> Iterator[Event]:
        """Reports the model that answers, and fails the attempt if pi has begun with another than it was given.

        pi takes any model whose name contains the given one. If the server picks another, that is only reported.
        """
        vendor, name, served = (text(message, key) for key in ("provider", "model", "responseModel"))
        if not name:
            return
        if self.given_model and not self._model and not _is_named(self.given_model, vendor, name):
            words = f"it chose the model {vendor}/{name}, and not {self.given_model}. Check the name in the policy"
            self._wrong_model = Error(Complaint(words, kind=MODEL_UNAVAILABLE, private=True))
            yield self._wrong_model
        is_replaced = bool(served) and name not in served  # a name that only adds a date is the same model
        if (model := f"{vendor}/{served if is_replaced else name}") != self._model:
            self._model = model
            yield Model(model, changed=is_replaced)

    def _count(self, usage: Document) -> Iterator[Usage]:
        if whole(usage, "totalTokens"):
            read = [whole(usage, each) for each in ("input", "cacheRead", "cacheWrite")]
            self._usage = usage_after(self._usage, read, [whole(usage, "output")], number(usage, "cost", "total"))
            yield self._usage

    def _compacted(self, event: Document) -> Iterator[Event]:
        """Handles the end of a compaction. If the request for a summary failed, that error replaces "too long"."""
        yield from self._count(mapping(event, "result", "usage"))
        words = text(event, "errorMessage")
        if isinstance(self._ending, Error) and words.startswith(_FAILED_RECOVERY):
            cause = re.sub(r"^[\w ]*ummarization failed: ", "", words.removeprefix(_FAILED_RECOVERY))
            self._ending = Error(self.complaint(cause)._replace(fallback=TASK_FAILED, overflowed=True))


def _is_named(given: str, vendor: str, name: str) -> bool:
    """Whether the given name is this model's, but for the vendor, a level of thinking, or the date of a snapshot."""
    wanted = re.escape(re.sub(r":(off|minimal|low|medium|high|xhigh|max)$", "", given, flags=re.I))
    return any(re.fullmatch(rf"{wanted}(-\d{{8}})?", each, re.I) for each in (name, f"{vendor}/{name}"))


def _status(message: str) -> int | None:
    found = re.match(_STATUS, message)
    return int(found[1]) if found else None


def _tool_result(event: Document) -> Iterator[Event]:
    result, failed = mapping(event, "result"), event.get("isError") is True
    output, has_run = _text_of(result), "durationMs" in event
    denied = failed and not has_run and bool(re.match(_DENIAL, output))
    yield ToolResult(text(event, "toolCallId"), output, failed, whole(result, "structuredContent", "exit_code"), denied)
    # pi has a to-do list only through the `todo` extension that comes with it.
    if event.get("toolName") == "todo" and (todos := items(result, "details", "todos")):
        yield Plan(tuple(Step(text(each, "text"), COMPLETED if get(each, "done") else PENDING) for each in todos))


def _text_of(message: Document) -> str:
    return "\n".join(text(block, "text") for block in items(message, "content") if get(block, "type") == "text")
