"""Reading Gemini CLI: its events, and how it words its errors."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar

from turnout.agents.events import (
    COMMAND,
    EDIT,
    READ,
    Complaint,
    Done,
    Error,
    Event,
    Model,
    Retry,
    Session,
    Text,
    ToolResult,
    Usage,
)
from turnout.agents.failures import AUTH, LAUNCH_FAILED, MODEL_UNAVAILABLE, OVERLOADED, QUOTA, RATE_LIMITED, TASK_FAILED
from turnout.agents.fields import Document, get, items, mapping, text, whole
from turnout.agents.reader import NO_REPLY_TO_A_TOOL, Reader, Tools, plan, tokens_written
from turnout.agents.rules import classes, rules, status_of

# fmt: off
RULES = [
    *rules(AUTH, {
        r"auth (method|type)": "Please set an Auth method in your ~/.gemini/settings.json",
        r"(specify the|requires setting the) G\w+_": "you must specify the GEMINI_API_KEY environment variable.",
        r"authentication page": "Opening authentication page in your browser. Do you want to continue? [Y/n]",
        r"invalid google cloud project": 'Invalid Google Cloud Project ID: "123456".',
        r"verify your account": "Verify your account to continue.",
    }),
    *rules(TASK_FAILED, {
        r"response was blocked": "The model response was blocked due to recitation/copyright filters.",
        r"exceeded the token limit": "Model response was truncated because it exceeded the token limit.",
    }),
    *rules(OVERLOADED, {
        r"failed with 5xx": "Attempt 1 failed with 5xx error. Retrying with backoff...",
    }),
    *rules(OVERLOADED, {
        r"no final response": "The model returned reasoning thoughts but no final response text.",
    }, private=True),
    *rules(LAUNCH_FAILED, {
        r"in a trusted directory": "Gemini CLI is not running in a trusted directory.",
    }, private=True),
]
# A result's `error.type`. Most errors of the API are a plain `Error`, with their status in the exit code.
_TYPES = classes({
    AUTH: "FatalAuthenticationError UnauthorizedError ForbiddenError AccountSuspendedError ValidationRequiredError",
    MODEL_UNAVAILABLE: "ModelNotFoundError",
    LAUNCH_FAILED: "FatalSandboxError FatalConfigError FatalUntrustedWorkspaceError",
    TASK_FAILED: "FatalInputError FatalTurnLimitedError FatalToolExecutionError no_space_left",
})
# Gemini CLI also uses the two quota types for an overload, so these count only if no rule or status gives a class.
_LOOSE_TYPES = {"TerminalQuotaError": QUOTA, "RetryableQuotaError": RATE_LIMITED, "INVALID_STREAM": OVERLOADED}
# fmt: on
_ADVICE = r"\n?(Possible quota limitations|Please wait and try again later\. To increase|💡 Tip:)[^\n\]]*"
_STOPS = r"Loop detected|Maximum session turns|Agent execution stopped"


class GeminiReader(Reader):
    noise = (
        r"Ripgrep |Loaded cached|\[Routing\]|(\[ERROR\] )?Operation cancelled|\[object Object\]|YOLO mode is"
        r"|An unexpected critical error occurred: ?(\[object Object\])?$"
    )
    opens_an_error = r"An unexpected critical error|Attempt \d+ failed"
    tool_error = r"Error executing tool|Error when talking .{0,300}Operation cancelled"
    reached_the_model = r"Error when talking|Error executing tool|Attempt \d+ failed|.{0,20}\[API Error"
    whole_errors = r"Opening authentication page in your browser\..*"
    tools: ClassVar[Tools] = {
        "run_shell_command": (COMMAND, "command"),
        "read_file": (READ, "file_path"),
        "write_file": (EDIT, "file_path"),
        "replace": (EDIT, "file_path"),
    }

    def __init__(self) -> None:
        super().__init__()
        self._open_tools = 0
        self._last = ""  # the type of the last event that was part of the conversation
        self._problem = self._notice = self._model = ""

    def event(self, event: Document) -> Iterable[Event] | None:
        match event.get("type"):
            case "init":
                self._model = text(event, "model")
                return [Session(text(event, "session_id")), Model(self._model)]
            case "message" if event.get("role") == "assistant":
                self._last = "text" if text(event, "content").strip() else self._last
                return [Text(text(event, "content"), continues=True)]
            case "message":
                return []
            case "tool_use" | "tool_result" as kind:
                self._last = kind
                self._open_tools += 1 if kind == "tool_use" else -1
                return self._tool_use(event) if kind == "tool_use" else [_tool_result(event)]
            case "error":
                if event.get("severity") == "error" or re.match(_STOPS, text(event, "message")):
                    self._problem = text(event, "message")
                    return [Error(self.complaint(self._problem), final=False)]
                return []
            case "result":
                stats = mapping(event, "stats")
                usage = Usage(whole(stats, "input_tokens"), tokens_written(stats))
                return [usage, *self._other_model(mapping(stats, "models")), *self._ending(event)]
            case None if get(event, "error", "type"):  # this case and the next read `-o json`
                return self._ending(event)
            case None if "response" in event and "stats" in event:
                return [Done(text(event, "response"))]
        return None

    def complaint(self, message: str) -> Complaint:
        return Complaint(re.sub(_ADVICE, "", message))

    def _tool_use(self, event: Document) -> Iterator[Event]:
        call = self.tool_call(text(event, "tool_id"), text(event, "tool_name"), mapping(event, "parameters"))
        yield call
        if call.name == "write_todos":
            yield plan(items(call.input, "todos"), "description")

    def _other_model(self, used: Document) -> Iterator[Model]:
        """Only the counts of tokens show a change of model. Tools use models too, so the given one must be absent."""
        written = {name: tokens for name, each in used.items() if (tokens := whole(each, "output_tokens"))}
        is_a_model = self._model.startswith("gemini-")  # and not an alias, such as `auto`
        if is_a_model and written and not any(name.startswith(self._model) for name in written):
            yield Model(max(written, key=written.__getitem__), changed=True)

    def _ending(self, result: Document) -> Iterator[Event]:
        kind = text(result, "error", "type")
        if kind == "FatalCancellationError":
            return  # the cause is on stderr
        if result.get("error"):
            complaint = self.complaint(text(result, "error", "message"))
            status = whole(result, "error", "code") or 0
            typed = complaint._replace(kind=_TYPES.get(kind), fallback=_LOOSE_TYPES.get(kind))
            typed = typed._replace(private=kind == "INVALID_STREAM")
            yield Error(typed._replace(status=status if 400 <= status < 600 else None))
        elif result.get("status") != "success":  # the model's reply was still invalid after the retries
            problem = Complaint(self._problem, fallback=OVERLOADED if self._problem else None)
            yield Error(problem._replace(private=not status_of(problem)))
        else:
            yield self._success(mapping(result, "stats"))

    def _success(self, stats: Document) -> Event:
        """The event for a result of "success", which Gemini CLI also reports when it has given up."""
        if re.match(_STOPS, self._problem) or (self._problem and self._last != "text"):
            return Error(Complaint(self._problem))
        if not self._last and stats.get("models") == {}:
            return Error(
                Complaint("it sent no request: the prompt is too long, or a hook stopped it", kind=TASK_FAILED)
            )
        if self._last == "tool_result":
            return Error(Complaint(NO_REPLY_TO_A_TOOL))
        return Done()

    def stderr(self, line: str) -> Iterator[Event]:
        if self._open_tools > 0:
            return  # a tool may call a model itself, and its retries are not the agent's
        if re.match(r"Attempt \d+ failed", line):
            self._notice = line
            if "exceeded your current quota" not in line or "retry in" in line.lower():
                yield Retry(Complaint(line))
        elif self._notice and line.startswith("Suggested retry after"):  # the end of the notice above
            notice, self._notice = self._notice, ""
            yield Retry(Complaint(f"{notice} {line}"))

    def last_error(self, stderr: Sequence[str], stdout: str, *, killed: bool) -> str | None:
        message = super().last_error(stderr, stdout, killed=killed)
        lines, all_lines = (message or "").split("\n"), self.without_noise(stderr)
        before = all_lines[-len(lines) - 1 : -len(lines)]
        if not message or (message.startswith("Error: ") and "".join(before).startswith("Error executing tool")):
            return None
        if message.startswith("Attempt ") and re.match(
            r"(?!Attempt|Please retry|Suggested|Your quota)[A-Z]", lines[-1]
        ):
            return lines[-1]  # a retry succeeded, and the CLI failed later for another reason
        return re.sub(r"Error when talking to .{0,300}?\.json ", "", message)


def _tool_result(event: Document) -> ToolResult:
    output = text(event, "output") or text(event, "error", "message")
    code = re.fullmatch(r"Command exited with code: (\d{1,3})", output)  # told only if the command printed nothing
    denied = text(event, "error", "type") in ("policy_violation", "tool_not_registered")
    denied |= bool(re.search("requires user confirmation|^Path not in workspace", text(event, "error", "message")))
    failed = event.get("status") == "error" or bool(code)
    return ToolResult(text(event, "tool_id"), output, failed, int(code[1]) if code else None, denied)
