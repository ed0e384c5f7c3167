"""pi, a CLI for the models of many vendors.

A role becomes a list of tools, and `pi_extension.mjs` for what its flags cannot say. pi exits with 0 after a failed
request, so only its events show a failure.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from turnout.agents import config_files, events
from turnout.agents.cli import (
    Account,
    Call,
    Cli,
    Copy,
    Draft,
    Flag,
    Inquiry,
    Models,
    Offer,
    Override,
    PastSession,
    Rehearsal,
    Sessions,
    Setup,
    Translation,
    copy_to,
    file_of,
)
from turnout.agents.events import (
    COMPLETED,
    PENDING,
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
from turnout.agents.fields import Document, get, items, mapping, number, objects_in, text, whole
from turnout.agents.gate import Gate
from turnout.agents.models import NO_LOGIN, is_superseded
from turnout.agents.reader import NO_REPLY_TO_A_TOOL, STOPPED_ON_A_CALL, Reader, Tools, usage_after
from turnout.agents.rules import rules, vendors
from turnout.errors import ConfigError
from turnout.table.settings import EDIT, FULL, READ, Role

# --- Settings and accounts ---


_FOLDER_VARIABLE, _DEFAULT_FOLDER = "PI_CODING_AGENT_DIR", "~/.pi/agent"


def _last_value(call: Call, flag: str) -> str:
    return next(reversed(call.values(flag)), "")


def _agent_folder(call: Call) -> Path:
    given = _last_value(call, "--agent-dir")
    return call.place("", given) if given else call.place(_FOLDER_VARIABLE, _DEFAULT_FOLDER)


def _login(call: Call) -> str:
    """The account's folder, or nothing if it is the default one."""
    folder = _agent_folder(call)
    return "" if folder == call.place("", _DEFAULT_FOLDER) else str(folder)


# The variables for each vendor's key, of which the first that is set counts. Other vendors use <VENDOR>_API_KEY.
_KEY_NAMES = {
    "anthropic": ["ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_OAUTH_TOKEN", "ANTHROPIC_API_KEY"],
    "amazon-bedrock": ["AWS_BEARER_TOKEN_BEDROCK"],
    "azure": ["AZURE_OPENAI_API_KEY"],
    "cloudflare-ai-gateway": ["CLOUDFLARE_API_KEY"],
    "cloudflare-workers-ai": ["CLOUDFLARE_API_KEY"],
    "github-copilot": ["COPILOT_GITHUB_TOKEN"],
    "google": ["GEMINI_API_KEY"],
    "google-vertex": ["GOOGLE_CLOUD_API_KEY"],
    "huggingface": ["HF_TOKEN"],
    "kimi-coding": ["KIMI_API_KEY"],
    "moonshotai": ["MOONSHOT_API_KEY"],
    "moonshotai-cn": ["MOONSHOT_API_KEY"],
    "opencode-go": ["OPENCODE_API_KEY"],
    "vercel-ai-gateway": ["AI_GATEWAY_API_KEY"],
}
# Maps pi's name for a vendor, or for the protocol of a user's own provider, to model_lookup's name for the API.
_APIS = {
    "anthropic": "anthropic",
    "google": "google",
    "openai": "openai",
    "anthropic-messages": "anthropic",
    "google-generative-ai": "google",
    "openai-completions": "openai_compatible",
    "openai-responses": "openai_compatible",
}


def _key_names(vendor: str) -> list[str]:
    return _KEY_NAMES.get(vendor, [f"{vendor.upper().replace('-', '_')}_API_KEY"])


def _keys(call: Call) -> list[str]:
    vendor, _ = _vendor_and_model(call)
    folder = _agent_folder(call)
    providers, stored = (
        get(config_files.read(folder / "models.json"), "providers"),
        config_files.read(folder / "auth.json"),
    )
    if vendor:
        return [
            *_key_names(vendor),
            *config_files.keys_named_in(json.dumps([get(providers, vendor), get(stored, vendor)])),
        ]
    # pi then looks for the model at every vendor for which it has a key.
    usual = [name for each in (*_KEY_NAMES, "openai", "openrouter") for name in _key_names(each)]
    return [*usual, *config_files.keys_named_in(json.dumps([providers, stored]))]


def _account(call: Call) -> Account:
    vendor, name = _vendor_and_model(call)
    if not vendor:
        return Account(login=_login(call), opaque="its model's name does not say the vendor")
    folder, names = _agent_folder(call), _key_names(vendor)
    provider = get(config_files.read(folder / "models.json"), "providers", vendor)
    model = next((each for each in items(provider, "models") if text(each, "id") == name), None)
    endpoint = text(model, "baseUrl") or text(provider, "baseUrl")
    # Use the protocol only with an endpoint. Otherwise the probe would send the key to the protocol's vendor.
    protocol = (text(model, "api") or text(provider, "api")) if endpoint else ""
    api = _APIS.get(protocol or vendor)
    found = Account(endpoint, "", _login(call), api, names, version="/v1" if api == "anthropic" else "")
    if key := _last_value(call, "--api-key"):
        return found._replace(key=key)
    stored = get(config_files.read(folder / "auth.json"), vendor)
    if text(stored, "type") == "oauth":
        return found._replace(opaque="it has a login, not a key")
    if written := text(stored, "key") or text(provider, "apiKey"):
        opaque = "its key comes from a command" if written.startswith("!") else ""
        return found._replace(key=_expanded(written, call), opaque=opaque)
    variable = next(filter(call.environ.get, names), "")
    opaque = "it has a login, not a key" if variable.endswith("_OAUTH_TOKEN") else ""
    return found._replace(key=call.environ.get(variable, ""), bearer=variable.endswith("_AUTH_TOKEN"), opaque=opaque)


def _vendor_and_model(call: Call) -> tuple[str, str]:
    if vendor := _last_value(call, "--provider"):
        return vendor, call.model.removeprefix(f"{vendor}/")
    vendor, slash, name = call.model.partition("/")
    return (vendor, name) if slash else ("", call.model)


def _expanded(value: str, call: Call) -> str:
    """`$NAME` and `${NAME}` are variables, and `$$` and `$!` are escapes."""
    return re.sub(
        r"\$(?:([$!])|\{(\w+)\}|([A-Za-z_]\w*))",
        lambda each: each[1] or call.environ.get(each[2] or each[3], ""),
        value,
    )


# --- The model that `init` writes ---


def _configured_model(call: Call) -> str:
    folders = (_agent_folder(call), call.folder / ".pi")
    chosen = config_files.merged(config_files.read(each / "settings.json") for each in folders)
    vendor, model = text(chosen, "defaultProvider"), text(chosen, "defaultModel")
    return f"{vendor}/{model}" if vendor and model else model


def _offer(inquiry: Inquiry) -> Offer:
    """pi lists, and picks from, only the models of vendors that it has a key or a login for."""
    model, table = inquiry.call.model, inquiry.ask(["--list-models"], "").text
    listed = ["/".join(each) for each in re.findall(r"^(\S+) {2,}(\S+) {2,}\d", table, re.M)]
    if not listed:
        return Offer(doubt=NO_LOGIN if table.startswith("No models") else "")
    if model in listed:
        return Offer()
    if "/" not in model:
        objection = "that does not say the vendor"
    elif not any(each.partition("/")[0] == model.partition("/")[0] for each in listed):
        objection = "it has no key or login for that vendor"
    elif is_superseded(model, listed):
        objection = "it no longer lists that one"
    else:
        return Offer()
    state = inquiry.ask(["--mode", "rpc", "--no-session"], '{"type": "get_state"}\n')
    picked = (
        "/".join(text(each, "data", "model", key) for key in ("provider", "id")) for each in objects_in(state.text)
    )
    namesakes = (each for each in listed if each.partition("/")[2] == model)
    return Offer(next((each for each in (*namesakes, *picked) if each in listed), ""), objection)


_MODELS = Models(_configured_model, _offer)


# --- Roles ---


_TOOLS, _THINKING = Flag(["-t", "--tools"]), Flag(["--thinking"])
_CHOSEN_TOOLS = Flag([*_TOOLS.spellings, "--builtin-tools", "--no-tools"], yields_to=r"-nb?t\b")
_READING, _EDITING = ["read", "grep", "find", "ls"], ["edit", "write"]


def _apply_role(role: Role, draft: Draft) -> None:
    if () < draft.call.release < (0, 80, 4):  # the first with the event `agent_settled`
        raise ConfigError("This release of pi is too old: it does not say when it has finished. Upgrade it.")
    if role.level in (READ, EDIT):
        _confine(role, draft)
    if role.effort:
        draft.set(_THINKING, role.effort)
    if role.level in (EDIT, FULL) or role.instructions:
        gate = Gate([str(draft.call.folder)], role.commands, ["bash"], _EDITING)
        adds_tools = role.level == FULL and not _CHOSEN_TOOLS.gives_way_to(draft.own_args)
        given = {
            "gate": gate.argv() if role.level == EDIT else None,
            "tools": ["read", "bash", *_EDITING] if adds_tools else [],
            "instructions": role.instructions,
        }
        draft.file("role.json", json.dumps(given, ensure_ascii=False))
        source = Path(__file__).with_name("pi_extension.mjs").read_text(encoding="utf-8")
        draft.add("--extension", draft.file("role.mjs", source))


def _confine(role: Role, draft: Draft) -> None:
    tools = [*_READING, *_EDITING] if role.level == EDIT else _READING
    draft.set(_TOOLS, ",".join([*tools, "bash"] if role.commands else tools))
    # An older release would reject the flag, and there the list of tools already leaves out those of MCP servers.
    lacks_the_flag = () < draft.call.release < (1, 0, 4)
    if not lacks_the_flag and not any("mcp__" in each for each in _TOOLS.values_in(draft.own_args)):
        draft.add("--no-mcp")


_ROLES = Translation(
    _apply_role,
    instruction_files=["AGENTS.md", "CLAUDE.md", "AGENTS.override.md"],
    flags=[_TOOLS, _THINKING],
    overrides=[
        # A wildcard, or a change to its default tools, may bring in any tool.
        Override(_TOOLS, r"(.*,)?\s*(powershell|\+|-[^-]|(?!\s|mcp__)[^,]*\*).*", breaks=[READ, EDIT], bends=[FULL]),
        Override(_TOOLS, r"(.*,)?\s*(bash|edit|write)\s*(,.*)?", breaks=[READ], bends=[EDIT, FULL]),
        Override(_TOOLS, bends=[READ, EDIT, FULL]),
        Override(Flag(["-x", "--exclude-tools", "--builtin-tools"]), bends=[EDIT, FULL]),
    ],
)


# --- Sessions ---


_SESSION_FILE = "**/*_{}.jsonl"  # pi has a subfolder for each project only in its default session folder


def _sessions_folder(call: Call) -> Path:
    agent = _agent_folder(call)
    chosen = _last_value(call, "--session-dir") or call.environ.get("PI_CODING_AGENT_SESSION_DIR")
    for folder in (call.folder / ".pi", agent):
        with suppress(config_files.Unreadable):  # pi warns of such a file, and goes on without it
            chosen = chosen or text(config_files.read(folder / "settings.json"), "sessionDir")
    return call.place("", chosen) if chosen else agent / "sessions"


def _resume(draft: Draft, past: PastSession) -> Copy | None:
    """Names the session by its path. Given an id that it finds under another project, pi would ask on stdin."""
    copy = copy_to(_sessions_folder(draft.call), past, _SESSION_FILE)
    draft.add("--session", str(copy.target if copy else file_of(past, _SESSION_FILE)))
    return copy


_SESSIONS = Sessions(
    _sessions_folder,
    _resume,
    # A `Flag` also matches its --no- form, so --session covers --no-session.
    prevented_by=[Flag(["-c", "--continue", "-r", "--resume", "--session", "--session-id", "--fork"])],
    not_found="Session file is not a valid|Stored session working directory does not exist",
)


# --- Errors and output ---


# fmt: off
_RULES = [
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
        "bash": (events.COMMAND, "command"),
        "read": (events.READ, "path"),
        "write": (events.EDIT, "path"),
        "edit": (events.EDIT, "path"),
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


# --- The whole CLI ---


_API_PATHS = {"anthropic": "", "openai": "/v1", "google": "/v1beta"}


def _setup(url: str, key: str, model: str) -> Setup | None:
    vendor = model.partition("/")[0]
    if vendor not in _API_PATHS:
        return None
    models = {"providers": {vendor: {"baseUrl": url + _API_PATHS[vendor]}}}
    env = {_key_names(vendor)[-1]: key, "PI_OFFLINE": "1", "PI_TELEMETRY": "0"}
    return Setup({".pi/agent/models.json": json.dumps(models)}, env)


CLI = Cli(
    program="pi",
    package="@earendil-works/pi-coding-agent",
    oldest="0.87.1",
    models=_MODELS,
    args=["-p", "--model", "{model}", "--mode", "json"],
    flags=[Flag(["-p", "--print"], False), Flag(["--model"]), Flag(["--mode"])],
    asks_for_events="--mode json",
    multi_vendor=True,
    account=_account,
    keys=_keys,
    reader=PiReader,
    rehearsal=Rehearsal(
        _setup,
        write=lambda path, content: ("write", {"path": path, "content": content}),
        read=lambda path: ("read", {"path": path}),
        shell=lambda command: ("bash", {"command": command}),
        leads_away=r"(-e|--extension|--agent-dir|--session-dir)\b",
    ),
    roles=_ROLES,
    sessions=_SESSIONS,
    rules=_RULES,
    vendors=vendors.ALL,
)
