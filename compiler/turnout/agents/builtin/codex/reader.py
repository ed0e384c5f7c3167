"""Reading Codex: its events, and how it words its errors."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from turnout.agents.builtin.codex import hook
from turnout.agents.builtin.codex.roles import GATED_TEMP
from turnout.agents.builtin.codex.unshown import DENIED_BY_THE_SANDBOX, Unshown
from turnout.agents.events import (
    COMMAND,
    COMPLETED,
    EDIT,
    PENDING,
    Activity,
    Complaint,
    Done,
    Error,
    Event,
    Headroom,
    Model,
    Plan,
    Retry,
    Session,
    Step,
    Text,
    ToolCall,
    ToolResult,
    Usage,
    Window,
)
from turnout.agents.failures import AUTH, LAUNCH_FAILED, MODEL_UNAVAILABLE, OVERLOADED, TASK_FAILED, UNREACHABLE
from turnout.agents.fields import Document, get, items, mapping, number, text, whole
from turnout.agents.reader import Reader, closing_error
from turnout.agents.rules import rules

_NO_HOOK = (
    "it did not load Turnout's hook, so it cannot keep `permissions: edit`. "
    "Update Codex, and check that no administrator's policy turns hooks off"
)
# fmt: off
RULES = [
    *rules(LAUNCH_FAILED, {
        r"mcp servers? failed to initialize": "required MCP servers failed to initialize: docs",
        r"not inside a trusted directory": "Not inside a trusted directory and --skip-git-repo-check was not",
        r"(sqlite|returned from database)~(locked|busy|already exists|unique constraint)":
            "Error: failed to initialize sqlite state runtime: error returned from database: (code: 5) database is "
            "locked",
        r"unknown feature flag": "Error: Unknown feature flag: unified_exec_tty",
        r"did not load turnout's hook": _NO_HOOK,
    }, private=True),
    # The model has been answering, so it is only the way to shorten a long conversation that is missing.
    *rules(MODEL_UNAVAILABLE, {
        r"compact(ion)? task.*(\b40[45]\b|not found|does not exist)":
            "Error running remote compact task: unexpected status 404 Not Found: unknown path",
    }, private=True, decisive=True),
    *rules(LAUNCH_FAILED, {
        r"model provider \S+ not found": "Error: Model provider `zz` not found",
        r"failed to load rules": "Failed to initialize codex: Fatal error: failed to load rules: failed to read rules",
        r"sandbox was required": "codex-linux-sandbox was required but not provided",
    }),
    *rules(None, {
        r"agent loop died": "internal error; agent loop died unexpectedly",
    }),
    *rules(AUTH, {
        r"missing environment variable": "Missing environment variable: `AZURE_API_KEY`.",
        r"login is required": "ChatGPT login is required, but an API key is currently being used.",
        r"token data is not available": "Token data is not available.",
    }),
    *rules(MODEL_UNAVAILABLE, {
        r"requested access program": "The requested access program is not enabled.",
    }),
    *rules(TASK_FAILED, {
        r"image poisoning": "Image poisoning",
        r"affected audio attachment": "Please remove or replace the affected audio attachment and try again.",
        r"^(error: )?budget reached": "budget reached",
        r"(session|rollout) (token )?budget (exceeded|exhausted)": "shared rollout token budget exhausted",
        r"hook blocked this request": "Your workspace inference hook blocked this request.",
    }),
    *rules(OVERLOADED, {
        r"response\.failed event": "stream disconnected before completion: response.failed event received",
    }),
    *rules(UNREACHABLE, {
        r"waiting for network": "Reconnecting... waiting for network",
        r"while reading the server response": "Error while reading the server response: error decoding response body",
    }),
]
# fmt: on
_NO_SANDBOX = (
    r"(bwrap: |sandbox-exec: |bubblewrap is unavailable|error building bubblewrap|error applying .{0,20}sandbox"
    r"|failed to fork sandboxed|codex-linux-sandbox was required|seccomp (setup|backend) error|fs sandbox helper).*"
)
_SANDBOX_WARNING = r"sandbox uses bubblewrap and needs access|bwrap: .*|fs sandbox helper failed"
_DECLINED_MCP_CALL = r"user (cancelled|rejected) MCP tool call|MCP tool call (cancelled|blocked|requires approval)"
_TOOLS = ("command_execution", "file_change", "mcp_tool_call", "collab_tool_call", "web_search")
_TRAILER = r"tokens used|[\d,]+$|turn interrupted|\d{4}-\d\d-\d\dT\S+ +ERROR"


class CodexReader(Reader):
    noise = r"Reading (prompt|additional input)|- To |turn interrupted"
    reached_the_model = r"OpenAI Codex v|ERROR: "

    def __init__(self) -> None:
        super().__init__()
        self._open_calls: set[str] = set()
        self._sandbox_worked = self._sandboxed_tool_failed = False
        self._sandbox_error = ""
        self._unshown = Unshown()
        self._foreseen = 0  # how many records `foresee` is ahead of `session_record`
        self._is_sandboxed = self._awaits_the_hook = self._hook_has_run = False
        self._has_answered = self._is_rerouted = self._is_over = self._is_done = False

    def event(self, event: Document) -> Iterable[Event] | None:
        match event.get("type"):
            case "thread.started" | "turn.started":
                return [Session(text(event, "thread_id"))]
            case "turn.completed":
                self._is_over = True
                return [*self._unshown_calls(), _usage(mapping(event, "usage")), self._ending()]
            case "turn.failed":
                self._is_over = True
                return [*self._unshown_calls(), Error(self.complaint(text(event, "error", "message")))]
            case "error":
                message = text(event, "message") or text(event, "error", "message")
                is_private = self._may_be_compaction(message)
                return [Retry(self.complaint(message)._replace(status=whole(event, "status"), private=is_private))]
            case "item.started" | "item.updated" | "item.completed" as stage:
                return self._item(mapping(event, "item"), is_over=stage == "item.completed")
        return None

    def complaint(self, message: str) -> Complaint:
        # Codex calls any error inside a stream a disconnection, even a bad image. If the cause is a whole sentence, a
        # server wrote it, so the connection was not broken.
        cause = message.partition("stream disconnected before completion")[2]
        is_broken = "stream disconnected" in message and not re.fullmatch(r": [A-Z][^:]*\.\)?", cause)
        return Complaint(message, fallback=UNREACHABLE if is_broken else None)

    def _may_be_compaction(self, message: str) -> bool:
        """Codex names compaction only once it stops retrying. Before that, it shows as a 404 in mid-conversation."""
        has_a_past = self._has_answered or bool(self.given_session)
        return has_a_past and bool(
            re.match(r"Reconnecting.{0,30}status 404(?!.*(?i:model|deployment))", message[:2000])
        )

    def _item(self, item: Document, *, is_over: bool) -> Iterator[Event]:
        kind, call_id = text(item, "type"), text(item, "id")
        self._has_answered |= kind != "error"
        if kind not in _TOOLS:
            yield from self._unshown_calls()
        if kind == "agent_message":
            yield Text(text(item, "text"))
        elif kind == "todo_list":
            steps = items(item, "items")
            yield Plan(tuple(Step(text(s, "text"), COMPLETED if get(s, "completed") else PENDING) for s in steps))
        elif kind == "error":  # only a warning
            self._note_sandbox_warning(text(item, "message"))
            if rerouted := re.match(r"model rerouted: \S+ -> (\S+)", text(item, "message")):
                self._is_rerouted = True
                yield Model(rerouted[1], changed=True)
        elif kind not in _TOOLS:
            yield Activity(completed=True)
        else:
            if call_id not in self._open_calls:
                self._open_calls.add(call_id)
                yield from self._unshown.before(kind, call := _call(item))
                yield call
            if is_over:
                self._open_calls.remove(call_id)
                yield self._result(item)

    def _result(self, item: Document) -> ToolResult:
        status, output = text(item, "status"), text(item, "aggregated_output") or text(item, "error", "message")
        failed = status in ("failed", "declined") or bool(whole(item, "exit_code"))
        if item["type"] in ("command_execution", "file_change"):
            error = re.match(rf"\s*(?:WARNING.*\n)*({_NO_SANDBOX})", output[:2000]) if failed else None
            if error and not re.search(r"bwrap|sandbox-exec", text(item, "command")):
                self._sandbox_error = error[1]
            else:  # a command that fails in the ordinary way has run too
                self._sandbox_worked |= not failed or whole(item, "exit_code") is not None
            self._sandboxed_tool_failed |= failed
        denied = status == "declined" or (failed and self._was_denied(item["type"], output))
        return ToolResult(text(item, "id"), output, failed, whole(item, "exit_code"), denied)

    def _was_denied(self, kind: str, output: str) -> bool:
        """Whether a failed call ends in a refusal. Earlier in a command's output, the same words may be a test's."""
        if kind == "mcp_tool_call":
            return bool(re.match(_DECLINED_MCP_CALL, output))
        last_line = output[-2000:].rstrip().rpartition("\n")[2]
        is_stopped = re.search(DENIED_BY_THE_SANDBOX, last_line) and not re.match(_NO_SANDBOX, last_line)
        return self._is_sandboxed and bool(is_stopped)

    def _note_sandbox_warning(self, line: str) -> None:
        if warning := re.search(_SANDBOX_WARNING, line):
            self._sandbox_error = self._sandbox_error or warning[0]

    def _ending(self) -> Event:
        """The event for a completed turn. Codex completes it even if a broken sandbox made every command fail."""
        if self._sandbox_error and self._sandboxed_tool_failed and not self._sandbox_worked:
            self.sandbox_is_broken = True
            return Error(Complaint(f"its sandbox cannot start: {self._sandbox_error}", kind=LAUNCH_FAILED))
        self._is_done = True
        return Done()

    def stderr(self, line: str) -> Iterator[Event]:
        self.echoes |= line.startswith("OpenAI Codex v")
        self._note_sandbox_warning(line)
        if not self.echoes:
            self._unshown.take_stderr(line)
        yield from self._unshown_calls()

    def _unshown_calls(self) -> Iterator[Event]:
        """Reports the calls that had no event. If the turn has ended, `Done` is repeated so that it stays ended."""
        events = list(self._unshown.due(is_over=self._is_over))
        yield from events
        if events and self._is_done:
            yield Done()

    def foresee(self, record: Document) -> None:
        payload = mapping(record, "payload")
        self._foreseen += 1
        self._unshown.take_record(payload)
        if record.get("type") == "turn_context":
            self._is_sandboxed = text(payload, "sandbox_policy", "type") in ("read-only", "workspace-write")
            self._awaits_the_hook = f"/{GATED_TEMP}'" in str(payload.get("sandbox_policy"))
        if payload.get("role") == "developer":
            self._hook_has_run |= any(hook.GREETING in text(each, "text") for each in items(payload, "content"))

    def session_record(self, record: Document) -> Iterator[Event]:
        if not self._foreseen:
            self.foresee(record)
        self._foreseen -= 1
        payload = mapping(record, "payload")
        if record.get("type") == "turn_context" and not self._is_rerouted:
            yield Model(text(payload, "model"))
        if text(payload, "type").endswith("_call_output"):
            yield from self._unshown_calls()
        # Codex skips a hook without a word. The hook's greeting comes before the prompt.
        if text(payload, "item", "type") == "UserMessage" and self._awaits_the_hook and not self._hook_has_run:
            yield Error(Complaint(_NO_HOOK, kind=LAUNCH_FAILED))
        if payload.get("type") == "token_count":
            if usage := mapping(payload, "info", "total_token_usage"):
                yield _usage(usage)
            if headroom := _headroom(mapping(payload, "rate_limits")):
                yield headroom

    def last_error(self, stderr: Sequence[str], stdout: str, *, killed: bool) -> str | None:
        if not self.echoes:
            return super().last_error(stderr, stdout, killed=killed)
        if (last := closing_error(stderr, "ERROR: ", _TRAILER, stdout)) is None:
            return None
        # If Codex was killed, the last line is not its final error. The line may also be a tool's output, unless it
        # appears twice: Codex prints its own error twice.
        speaker = next((line for line in reversed(stderr[:last]) if line in ("user", "codex", "exec")), None)
        is_a_tools = speaker == "exec" and stderr[last - 1] != stderr[last]
        if (killed or is_a_tools) and not stderr[last].startswith("ERROR: Reconnecting"):
            return None
        return "\n".join(line for line in stderr[last:] if not re.match(_TRAILER, line))


def _call(item: Document) -> ToolCall:
    call_id, kind = text(item, "id"), text(item, "type")
    if kind == "command_execution":
        command = text(item, "command")
        return ToolCall(call_id, kind, {"command": command}, COMMAND, _without_shell(command))
    if kind == "file_change":
        changes = items(item, "changes")
        return ToolCall(call_id, kind, {"changes": changes}, EDIT, "\n".join(text(each, "path") for each in changes))
    given = mapping(item, "arguments") or {name: item[name] for name in ("query", "prompt") if name in item}
    return ToolCall(call_id, text(item, "tool") or kind, given)


def _without_shell(command: str) -> str:
    """`/bin/bash -lc 'make test'` is `make test`."""
    with suppress(ValueError):
        if len(command) < 20_000 and len(words := shlex.split(command)) == 3 and words[1] in ("-c", "-lc"):
            return words[2]
    return command


def _usage(usage: Document) -> Usage:
    return Usage(whole(usage, "input_tokens"), whole(usage, "output_tokens"), None, ("input_tokens", "output_tokens"))


def _headroom(limits: Document) -> Headroom | None:
    """Reads `rate_limits`. A limit that is not the plan's own applies to one model, and is named after it."""
    limit = text(limits, "limit_id")
    models = "" if limit in ("", "codex") else (text(limits, "limit_name") or limit).lower()
    windows = [
        Window(f"{models} {name}".strip(), percent / 100, number(limits, name, "resets_at"), models)
        for name in ("primary", "secondary")
        if (percent := number(limits, name, "used_percent")) is not None
    ]
    # Codex does not report that it is spending credits. It starts to once one of the plan's windows is full.
    is_spent = any(each.used >= 1 and not each.models for each in windows)
    return Headroom(tuple(windows), is_spent and get(limits, "credits", "has_credits") is True) if windows else None
