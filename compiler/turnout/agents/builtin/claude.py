"""Claude Code, Anthropic's CLI.

A role becomes a list of tools and managed permission rules. Its output is the message stream that Qwen Code prints too.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from itertools import chain, takewhile
from pathlib import Path
from typing import ClassVar

from turnout.agents import config_files, events, schemas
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
)
from turnout.agents.events import (
    PENDING,
    Activity,
    Background,
    Complaint,
    Done,
    Error,
    Event,
    Headroom,
    Model,
    Retry,
    ToolCall,
    ToolResult,
    Usage,
    Window,
)
from turnout.agents.failures import (
    AUTH,
    LAUNCH_FAILED,
    MODEL,
    MODEL_UNAVAILABLE,
    OVERLOADED,
    QUOTA,
    RATE_LIMITED,
    TASK_FAILED,
    TIMEOUT,
    UNREACHABLE,
)
from turnout.agents.fields import Document, get, items, mapping, number, text, total, whole
from turnout.agents.message_stream import MessageStreamReader, said_in
from turnout.agents.models import NO_LOGIN
from turnout.agents.reader import STOPPED_ON_A_CALL, Tools, is_prose, plan
from turnout.agents.rules import classes, matching_rule, rules, vendors
from turnout.base.checkouts import linked_worktree, up_to_the_top
from turnout.table.settings import EDIT, FULL, READ, Role

# --- Settings and accounts ---


_SHARED_SETTINGS, _LOCAL_SETTINGS = ".claude/settings.json", ".claude/settings.local.json"


def _user_file(call: Call) -> Path:
    return call.place("CLAUDE_CONFIG_DIR", "~/.claude") / "settings.json"


def _repository_file(call: Call) -> Path:
    """The local settings at the top of the main worktree. They apply in every subfolder and every linked worktree."""
    top = up_to_the_top(call.folder)[-1]
    linked = linked_worktree(str(top))
    return Path(linked.main if linked and linked.main and linked.top == os.path.realpath(top) else top, _LOCAL_SETTINGS)


def _settings_in_flags(call: Call) -> Iterator[tuple[Path, Document]]:
    """Each use of --settings: the folder that its paths are relative to, and what it holds."""
    for given in call.values("--settings"):
        if given.lstrip().startswith("{"):
            yield call.folder, config_files.parsed(given, "--settings")
        else:
            yield (call.folder / given).parent, config_files.read(call.folder / given)


def _layers(call: Call) -> list[Document]:
    files = [
        _user_file(call),
        call.folder / _SHARED_SETTINGS,
        *dict.fromkeys([call.folder / _LOCAL_SETTINGS, _repository_file(call)]),
    ]
    return [*map(config_files.read, files), *(given for _, given in _settings_in_flags(call))]


def _keys(call: Call) -> list[str]:
    settings = config_files.merged(_layers(call))
    names = ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"]
    names += ["ANTHROPIC_FOUNDRY_API_KEY", "ANTHROPIC_AWS_API_KEY"]
    if {"CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_MANTLE"} & {*call.environ, *mapping(settings, "env")}:
        names.append("AWS_BEARER_TOKEN_BEDROCK")
    return [*names, *config_files.keys_named_in(text(settings, "apiKeyHelper"))]


def _account(call: Call) -> Account:
    layers = _layers(call)
    settings = config_files.merged(layers)
    environ = {**call.environ, **{name: str(value) for name, value in mapping(settings, "env").items()}}
    login = call.login("CLAUDE_CONFIG_DIR", "~/.claude")
    clouds = ("BEDROCK", "MANTLE", "VERTEX", "FOUNDRY", "ANTHROPIC_AWS", "ANTHROPIC_GOOGLE_CLOUD", "GATEWAY")
    if cloud := next((c for c in clouds if environ.get(f"CLAUDE_CODE_USE_{c}", "0") not in ("", "0", "false")), None):
        prefixes = ("AWS_PROFILE", "AWS_ACCESS_KEY_ID", "AWS_BEARER", "ANTHROPIC_", "GOOGLE_APPLICATION_")
        identity = " ".join(environ[name] for name in sorted(environ) if name.startswith(prefixes))
        region = environ.get("AWS_REGION") or environ.get("CLOUD_ML_REGION", "")
        return Account(f"{cloud} {region}", identity, login, opaque=f"CLAUDE_CODE_USE_{cloud} is set")
    names = ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY")
    name = next(filter(environ.get, chain(names, ["CLAUDE_CODE_OAUTH_TOKEN"])), "")
    opaque = "it has a login token, not a key" if name == "CLAUDE_CODE_OAUTH_TOKEN" else ""
    if not name and (helper := text(settings, "apiKeyHelper")):
        # A project's own helper, such as `cat .key`, may give another key in another project.
        where = "" if helper == text(layers[0], "apiKeyHelper") else f" in {call.folder}"
        login, opaque = f"{login} {helper}{where}", "its key comes from apiKeyHelper"
    endpoint, key = environ.get("ANTHROPIC_BASE_URL", ""), environ.get(name, "")
    return Account(endpoint, key, login, "anthropic", names, name == names[0], opaque, "/v1")


# --- The model that `init` writes ---


# The command is answered locally. The first event names the model that Claude Code would really use.
_WHICH_MODEL = ["-p", "/model", "--output-format", "stream-json", "--verbose", "--no-session-persistence"]


def _configured_model(call: Call) -> str:
    in_the_project = [call.folder / _SHARED_SETTINGS, call.folder / _LOCAL_SETTINGS, _repository_file(call)]
    chosen = config_files.merged(map(config_files.read, [_user_file(call), *in_the_project]))
    return text(chosen, "env", "ANTHROPIC_MODEL") or call.environ.get("ANTHROPIC_MODEL") or text(chosen, "model")


def _offer(inquiry: Inquiry) -> Offer:
    model, account = inquiry.call.model, inquiry.account
    has_a_login = account.key or account.opaque or inquiry.ask(["auth", "status"], "").document.get("loggedIn", True)
    offer = Offer(doubt="" if has_a_login else NO_LOGIN)
    # On its own it swaps a retired model for another, which a job forbids. A cloud's name for it is no swap.
    if model.startswith("claude-"):
        used = text(inquiry.ask([*_WHICH_MODEL, "--model", model], "").document, "model")
        if used.startswith("claude-") and not used.startswith(model.partition("[")[0]):
            return offer._replace(objection="it no longer runs that model")
    return offer


_MODELS = Models(_configured_model, _offer, aliases=["opus", "sonnet"], maker="claude")


# --- Roles ---


_MODE = Flag(["--permission-mode"], yields_to="--dangerously-skip-permissions")
_TOOLS, _EFFORT, _SCHEMA = Flag(["--tools"]), Flag(["--effort"]), Flag(["--json-schema"])
_APPENDED, _APPENDED_FILE = Flag(["--append-system-prompt"]), Flag(["--append-system-prompt-file"])
_ALLOWED, _DISALLOWED = Flag(["--allowedTools"]), Flag(["--disallowedTools"])
_HARMLESS = ["Read", "Glob", "Grep", "WebFetch", "WebSearch", "TodoWrite", "TaskCreate", "TaskUpdate", "TaskList"]


def _apply_role(role: Role, draft: Draft) -> None:
    if role.level == FULL:  # bypassPermissions refuses to run as root
        draft.set(_MODE, "acceptEdits")
        draft.add("--allowedTools", "Bash,Monitor,Edit,Read,WebFetch,WebSearch")
    elif role.level:
        _confine(role, draft)
    if role.effort:
        draft.set(_EFFORT, role.effort)
    if schema := schemas.for_a_tool(role.output_schema):
        draft.set(_SCHEMA, schema)
    if role.instructions:
        theirs = [
            *draft.take(_APPENDED),
            *(config_files.text_in(draft.call.folder / name) for name in draft.take(_APPENDED_FILE)),
        ]
        draft.add(_APPENDED_FILE.spellings[0], draft.file("instructions.md", "\n\n".join([*theirs, role.instructions])))


def _confine(role: Role, draft: Draft) -> None:
    """Enforces `read` or `edit`. The mode is dontAsk, because acceptEdits would also allow `rm`, `mv` and `sed`."""
    writing = ["Edit", "Write", "NotebookEdit"] if role.level == EDIT else []
    draft.set(_MODE, "dontAsk")
    tools = [*_HARMLESS, *writing]
    if role.commands:
        tools.append("Bash")
    draft.set(_TOOLS, ",".join(tools))
    draft.add("--strict-mcp-config")
    if writing:
        # One slash stands for the folder in which Claude Code started, whereas `./` would follow each `cd`.
        rules = ["Edit(/**)", *(f"Bash({each} *)" for each in role.commands)]
        draft.add("--allowedTools", ",".join(rules))
        # Only a managed setting makes Claude Code ignore what the user's and the project's settings allow.
        managed = {
            "allowManagedPermissionRulesOnly": True,
            "permissions": {"allow": [*rules, *_ALLOWED.values_in(draft.own_args)], "deny": [*_denials(draft.call)]},
            "sandbox": {"autoAllowBashIfSandboxed": False},
        }
        draft.add("--managed-settings", json.dumps(managed))


def _denials(call: Call) -> Iterator[str]:
    """The denials in the user's settings and flags. The managed setting turns them off, so it must repeat them.

    An `ask` rule counts as a denial, since nobody is there to answer.
    """
    user_file = _user_file(call)
    files = config_files.upwards(call.folder, _SHARED_SETTINGS, _LOCAL_SETTINGS)
    places = [(user_file.parent, user_file)]
    places += [(file.parents[1], file) for file in files if file.parent != call.place("", "~/.claude")]
    places += [(call.folder, _repository_file(call))]
    sources = [*((base, config_files.read(file)) for base, file in dict.fromkeys(places)), *_settings_in_flags(call)]
    for base, found in sources:
        for rule in map(str, [*items(found, "permissions", "deny"), *items(found, "permissions", "ask")]):
            yield from _anchored(rule, base, call.folder)
    for index, argument in enumerate(call.args):
        if _DISALLOWED.is_spelt(argument):
            values = [argument.partition("=")[2], *takewhile(lambda each: each[:1] != "-", call.args[index + 1 :])]
            yield from re.findall(r"[\w*-]+(?:\([^)]*\))?", " ".join(values))


def _anchored(rule: str, base: Path, folder: Path) -> list[str]:
    """The rule with an absolute path, which takes two slashes. `base` is the folder of its settings."""
    found = re.fullmatch(r"(Read|Edit|Write)\((/(?!/)|\./|(?![/~]|\.\.))(.+)\)", rule)
    if not found:
        return [rule]
    tool, start, path = found.groups()
    literal = re.sub(r"[\\*?[\]]", r"\\\g<0>", str(base if start == "/" else folder))
    if start == "/":
        return [f"{tool}(/{literal}/{path})"]
    # A relative path follows each `cd`, and would then no longer guard the file in the job's folder.
    return [rule, f"{tool}(/{literal}/{path if '/' in path.rstrip('/') else f'**/{path}'})"]


_ROLES = Translation(
    _apply_role,
    instruction_files=["CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md"],
    flags=[_EFFORT, _SCHEMA],
    overrides=[
        Override(_MODE, "dontAsk|manual|default", bends=[FULL]),
        Override(_MODE, "plan", bends=[READ, EDIT, FULL]),
        Override(_MODE, breaks=[EDIT]),  # under `read`, the agent has no tool that another mode could allow
        Override(Flag(["--dangerously-skip-permissions"], False), breaks=[EDIT]),
        Override(_TOOLS, breaks=[READ, EDIT], bends=[FULL]),
        Override(_ALLOWED, r"mcp__[\w*-]+|WebSearch|WebFetch(\([^()]*\))?"),
        Override(_ALLOWED, breaks=[EDIT]),
        Override(Flag(["--managed-settings"]), breaks=[EDIT]),
        Override(Flag(["--permission-prompt-tool"]), breaks=[EDIT]),
        Override(Flag(["--add-dir"]), bends=[EDIT]),
        Override(Flag(["--settings"]), bends=[EDIT]),
        Override(Flag(["--mcp-config"]), bends=[READ, EDIT]),
        Override(Flag(["--restricted"], False), bends=[FULL]),
    ],
)


# --- Sessions ---


_SESSION_FILE = "*/{}.jsonl"


def _sessions_folder(call: Call) -> Path:
    return call.place("CLAUDE_CONFIG_DIR", "~/.claude") / "projects"


def _resume(draft: Draft, past: PastSession) -> Copy | None:
    draft.add("--resume", past.id)
    draft.set(Flag(["--allow-account-switch"], False))  # the key may have changed, even with the same login folder
    if draft.instructions:  # without this flag, Claude Code keeps the session's first system prompt
        draft.set(Flag(["--system-prompt-snapshot"]), "off")
    return copy_to(_sessions_folder(draft.call), past, _SESSION_FILE)


_SESSIONS = Sessions(
    _sessions_folder,
    _resume,
    prevented_by=[
        Flag(["-r", "--resume", "-c", "--continue", "--session-id", "--fork-session", "--from-pr", "--teleport"]),
        Flag(["-w", "--worktree"], yields_to="--no-session-persistence"),
    ],
    not_found="No conversation found",
)


# --- Errors and output ---


# fmt: off
_RULES = [
    *rules(AUTH, {
        r"another claude code process is refreshing":
            "Failed to refresh OAuth token: another Claude Code process is refreshing it",
    }, private=True),
    *rules(QUOTA, {
        r"^(claude )?[a-z]+ [\d.]+ requires (usage credits|extra usage)": "Fable 5.1 requires usage credits",
    }, MODEL),
    *rules(QUOTA, {
        r"seat type doesn't include": "Your seat type doesn't include usage credits",
        r"usage allocation": "Your usage allocation has been disabled by your admin",
        r"^you've (hit|reached) your\b(?!.{0,50}(limit|quota|usage|context|turn))": "You've reached your team's budget",
    }),
    *rules(AUTH, {
        r"disabled organization": "Your ANTHROPIC_API_KEY belongs to a disabled organization",
        r"organization has disabled": "Your organization has disabled API key authentication",
        r"can't use your claude subscription": "Claude Code can't use your Claude subscription, usually because",
        r"· fix (the environment|external)": "Invalid ANTHROPIC_CUSTOM_HEADERS · Fix the environment variable",
        r"(run|then) /login\b": "In a sandbox, run claude outside it · Otherwise, retry, then /login",
        r"failed to refresh oauth": "Failed to refresh OAuth token",
    }),
    *rules(MODEL_UNAVAILABLE, {
        r"issue with the selected model": "There's an issue with the selected model (claude-sonnet-4-6).",
        r"does not support this model": "Claude Code 2.1.358 does not support this model; version 2.2.0 or newer",
        r"not available (with|on) ~plan": "Claude Opus is not available with the Claude Pro plan.",
    }),
    *rules(TASK_FAILED, {
        r"output token maximum": "Claude's response exceeded the 128000 output token maximum.",
        r"(maximum|exceeded usd) budget": "Reached maximum budget ($5)",
        r"piped stdin input exceeds": "Error: piped stdin input exceeds 10MB. Pass large content as a file path",
        r"attached media exceeds": "Compaction failed · attached media exceeds size limits",
        r"pdf is password protected": "PDF is password protected.",
        r"valid structured output": "Failed to provide valid structured output after maximum retries",
    }),
    *rules(TASK_FAILED, {
        r"autocompact is thrashing": "Autocompact is thrashing: the context refilled to the limit",
    }, overflowed=True),
    *rules(TIMEOUT, {
        r"no response from api": "No response from API within the first-byte window",
        r"response (stalled|stopped arriving)": "The response stopped arriving.",
    }),
    *rules(UNREACHABLE, {
        r"empty or malformed response": "API returned an empty or malformed response (HTTP 200)",
        r"stream was malformed": "The response stream was malformed.",
        r"response never arrived": "Part of the response never arrived and no response was produced.",
        r"api was lost": "Connection to the API was lost",
        r"went to sleep": "Your computer went to sleep mid-response.",
        r"content block (not found|is not a)": "API Error: Content block not found",
        r"messages\S{0,20} cannot be parsed as a url":
            '"127.0.0.1:13456/v1/messages?beta=true" cannot be parsed as a URL.',
    }),
    *rules(LAUNCH_FAILED, {
        r"requires --verbose": "When using --print, --output-format=stream-json requires --verbose",
        r"cannot be used with root": "--dangerously-skip-permissions cannot be used with root/sudo privileges",
        r"configuration error in": "Configuration error in /home/user/.claude.json: JSON Parse error",
    }),
]
# The `error` of an assistant message or a retry. `invalid_request` and `unknown` may be anybody's fault.
_TAGS = classes({
    AUTH: "authentication_failed oauth_org_not_allowed account_on_hold verification_required cloud_credential_error",
    QUOTA: "billing_error",
    RATE_LIMITED: "rate_limit",
    OVERLOADED: "overloaded server_error",
    MODEL_UNAVAILABLE: "model_not_found",
    TASK_FAILED: "max_output_tokens",
})
# The values of `api_error` and `startup_failure_reason`, which are more precise than those above.
_CAUSES = classes({
    AUTH: """no_credential token_revoked request_forbidden provider_credentials gateway_signin_required
        gateway_session_expired api_key_auth_disabled org_disabled_credential invalid_credential_header
        stored_login_refused oauth_refresh_store_refused named_profile_unusable login_replaces_organization_sign_in
        field_not_granted org_pin_api_key_conflict org_verify_failed org_pin_mismatch gateway_access_denied
        org_config_refused org_signin_ended consumer_terms_review_in_terminal consumer_terms_accept_on_web""",
    QUOTA: "usage_limit_reached model_requires_usage_credits long_context_credits_required consent_unanswered",
    MODEL_UNAVAILABLE: """model_not_allowed no_allowed_fallback model_substitution_disabled claude_code_version_too_old
        effort_requires_thinking advisor_incompatible""",
    UNREACHABLE: """connection_failed tls_untrusted_ca tls_cert_signature_failure tls_cert_invalid client_certificate
        gateway_content_type network_edge_blocked unexpected_response computer_slept check_refused_on_route
        remote_settings_required_unavailable org_config_required_unavailable""",
    TIMEOUT: "no_response request_timeout stream_idle_timeout",
    OVERLOADED: "empty_completion",
    TASK_FAILED: """prompt_too_long message_over_context_limit request_too_large autocompact_thrashing max_output_tokens
        pdf_too_large pdf_password_protected pdf_invalid image_too_large many_image_dimension_limit media_removed
        tool_history_mismatch dlp_request_denied safety_monitor_blocked conversation_ended""",
})
# The values of a result's `subtype` or `terminal_reason` that blame the task.
_TASKS_OWN = classes({
    TASK_FAILED: """error_max_turns error_max_budget_usd error_max_structured_output_retries max_turns budget_exhausted
        prompt_too_long blocking_limit rapid_refill_breaker image_error stop_hook_prevented hook_stopped""",
})
# fmt: on
_OVERFLOWS = """prompt_too_long message_over_context_limit request_too_large autocompact_thrashing blocking_limit
    rapid_refill_breaker"""
# A notice of a usage limit: what has run out, and then any advice.
_LIMIT = (
    r"(You['’]ve (hit|reached) your( [\w .'’$-]{0,40}(limit|budget|cap|allowance|allocation))?"
    r"|(You['’]re|Your \w+ is) out of (extra )?usage( credits)?|[\w -]{1,20} limit reached"
    r"|Your [\w '’]{0,20}(seat|usage) \w+ (doesn['’]t include|has been disabled|is set to) [\w $]{1,30}"
    r"|[A-Z]\w+ [\d.]+ requires usage credits|This service is disabled for your \w+)"
    r"( [·∙] [^\n]{1,200}|\. (Run |Use |Switch |/)[^\n]{1,200}|\.)?"
)
_STATUS_PHRASE = r"(Overloaded|Internal server error|Service Unavailable|Bad Gateway|Too Many Requests|Unauthorized)"
# In text mode, an error stands on stdout in place of the answer.
_OPENINGS = (
    r"(API )?Error\b|You['’](ve (hit|reached|used)|re out)|You have (reached|exceeded)|Credit balance"
    r"|Your (org|account|usage|credit|session|subscription)|Claude (AI |Code |Opus )?(usage|is )"
    r"|Invalid (API key(\.|$)|model)|Failed to auth|OAuth token|Request timed out|Unable to connect"
    r"|Prompt is too long|Reached max|This (organization|account|service)|Repeated 5\d\d|Server is temporarily"
    r"|Not logged in|Connection error|Rate limit (exceeded|reached)\.|Organization is |.{0,100}( · |\buse /model\b)"
    r"|[\w -]{1,30} (limit|cap) reached( ?[·∙|.(]|$| resets)"
)
_COMPACTION_FAILED = "automatic compaction failed: "


class ClaudeReader(MessageStreamReader):
    whole_errors = (
        r"(Failed to authenticate\. )?(API )?Error: \d{3} \{.*[\"}l]\}( · Please run /login)?"
        rf"|API Error: (\d{{3}} {_STATUS_PHRASE}\.?( This is a server-side issue.*)?|Rate limit reached"
        r"|Connection error\.?|Request timed out\.?|Unable to connect to API( \(\w+\))?|Connection .* \(ECONN\w+\).*"
        r"|(Request rejected \(429\)|Server is temporarily limiting [^·]*) · .*)"
        rf"|{_LIMIT}|Claude AI usage limit reached\|\d+|Claude usage limit reached\. Your limit will reset at [^.]*\."
        r"|Credit balance is too low|Prompt is too long|[\w ]{1,30} · (Please run /login|Fix external API key)"
        r"|There['’]s an issue with the selected model \(.*\)\. It may not exist .* pick a different model\."
        r"|Your organization has disabled [^·]* · .*"
    )
    reached_the_model = r"API Error"
    input_tokens = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    tools: ClassVar[Tools] = {
        "Bash": (events.COMMAND, "command"),
        "Monitor": (events.COMMAND, "command"),
        "Read": (events.READ, "file_path"),
        "Write": (events.EDIT, "file_path"),
        "Edit": (events.EDIT, "file_path"),
        "NotebookEdit": (events.EDIT, "notebook_path"),
    }

    def __init__(self) -> None:
        super().__init__()
        self._limit: Complaint | None = None  # a usage limit that was reported, and explains a failure that follows
        self._failure: Complaint | None = None
        self._compaction_failed = False
        self._usage = Usage(None, None)
        self._denied: set[str] = set()
        self._todos: dict[str, Document] = {}
        self._tasks, self._wakeup = 0, 0.0
        self._stopped_tasks: set[str] = set()
        self._retried = Complaint("")  # the last failed request in the session file
        self._hook_objects = False  # a Stop hook has sent the agent back to work, and it has called no tool since

    def event(self, event: Document) -> Iterable[Event] | None:
        if event.get("type") == "rate_limit_event":
            return self._rate_limit(mapping(event, "rate_limit_info"))
        if event.get("type") == "user" and not event.get("parent_tool_use_id"):
            self._hook_objects |= said_in(event).startswith("Stop hook feedback")
        return super().event(event)

    def system(self, event: Document) -> Iterator[Event]:
        match event.get("subtype"):
            case "api_retry":
                yield Retry(self._retry(event), (number(event, "retry_delay_ms") or 0) / 1000)
            case "task_started" if event.get("is_backgrounded"):
                self.subagents |= _subagents_among([event])
            case "task_notification" | "task_updated":
                self._note_end(text(event, "task_id"), text(event, "status") or text(event, "patch", "status"))
            case "notification" if event.get("key") == "stop-hook-block-cap":
                self._hook_objects = True
            case "background_tasks_changed":
                running = _subagents_among(items(event, "tasks"))
                self._stopped_tasks = (self._stopped_tasks | self.subagents) - running
                self.subagents |= running
                self._tasks = sum(not get(each, "ambient") for each in items(event, "tasks"))
                yield Background(self._tasks, self._wakeup)
            case "permission_denied":
                self._denied.add(text(event, "tool_use_id"))
            case "status" if whole(event, "compact_output_chars"):
                yield Activity()
            case _ if event.get("scope") != "local":  # a local fallback is a subagent's
                yield Model(text(event, "fallback_model"), changed="fallback_model" in event)

    def session_record(self, record: Document) -> Iterable[Event]:
        """Only the session file has the words of an error that Claude Code retries. They explain the next retry."""
        if record.get("subtype") == "api_error" and not record.get("isSidechain"):
            self._retried = Complaint(text(record, "error", "message"), whole(record, "error", "status"))
        return ()

    def _retry(self, event: Document) -> Complaint:
        if event.get("attempt") == 1:
            self._retried = Complaint("")
        if not (status := whole(event, "error_status")):
            return self._complaint(event, "no response")._replace(fallback=UNREACHABLE)
        words = self._retried.text if self._retried.status == status else ""
        return self._complaint(event, words or f"{text(event, 'error')} (status {status})")

    def _note_end(self, task: str, status: str) -> None:
        """Claude Code stops a subagent that it is tired of waiting for, and then reports success.

        So one that was stopped is still owed, until the agent shows that it knows.
        """
        if status in ("completed", "failed"):
            self.subagents.discard(task)
        elif status in ("stopped", "killed"):
            self._stopped_tasks.add(task)

    def assistant(self, event: Document) -> Iterator[Event]:
        if text(event, "error"):
            self._failure = self._complaint(event, said_in(event))
            yield Error(self._failure, final=False)
        elif text(event, "message", "model") != "<synthetic>":
            self._limit, self._failure, self._compaction_failed = None, None, False
            self.subagents -= self._stopped_tasks
            self._stopped_tasks.clear()
            yield from super().assistant(event)

    def tool_result(self, call: ToolCall, result: ToolResult, event: Document) -> Iterator[Event]:
        self._hook_objects = False
        denied = call.id in self._denied or "No such tool available" in result.output[:60]
        code = re.match(r"Exit code (\d{1,3})\b", result.output) if result.failed else None
        details = mapping(event, "tool_use_result")
        ended_well = not (result.failed or details.get("backgroundTaskId") or details.get("returnCodeInterpretation"))
        exit_code = int(code[1]) if code else 0 if call.name == "Bash" and ended_well else None
        yield result._replace(exit_code=exit_code, denied=denied and result.failed)
        if not result.failed:
            yield from self._effects(call, result, details)

    def _effects(self, call: ToolCall, result: ToolResult, details: Document) -> Iterator[Event]:
        if call.name == "TodoWrite":
            yield plan(items(call.input, "todos"), "content")
        elif call.name in ("TaskCreate", "TaskUpdate"):
            task = text(details, "task", "id") or text(call.input, "taskId")
            self._todos[task] = {"status": PENDING, **self._todos.get(task, {}), **call.input}
            yield plan((each for each in self._todos.values() if each["status"] != "deleted"), "subject")
        elif call.name == "ScheduleWakeup":  # Claude Code will wait for the wake-up, and no event says so
            seconds = re.search(r"\(in (\d{1,6})s\)", result.output)
            self._wakeup = float(seconds[1]) if seconds else 0
            yield Background(self._tasks, self._wakeup)

    def result(self, event: Document) -> Iterator[Event]:
        yield self._count(event)
        answer, subtype = text(event, "result"), text(event, "subtype")
        if "structured_output" in event:
            answer = json.dumps(event["structured_output"], ensure_ascii=False)
        if subtype == "error_max_structured_output_retries" and self.answer_is_checked:
            self.exit_code_is_stale = True
            yield Done(used_tools=True)
        elif subtype.startswith("error"):  # `result`, if there is one, is the agent's last words
            listed = " ".join(each for each in items(event, "errors") if isinstance(each, str))
            own = answer if self.error_on_stdout(answer, failed=False) else ""
            yield self._ending(event, listed or text(event, "error", "message") or own or subtype)
        elif event.get("is_error") or event.get("stop_reason") == "refusal":
            yield self._ending(event, answer)
        elif whole(event, "usage", "output_tokens") == 0 and self.error_on_stdout(answer, failed=False):
            yield self._ending(event, answer)  # the model wrote no tokens, so these words are Claude Code's
        elif event.get("num_turns") == 0 and not self._usage.input_tokens:  # a hook, or a command such as /clear
            reason = answer.partition("Original prompt:")[0].strip()
            yield Error(Complaint(f"it sent no request to the model. {reason}".strip(), kind=TASK_FAILED))
        elif text(event, "terminal_reason").startswith(("aborted", "hook_stopped", "stop_hook")):
            yield self._ending(event, f"the turn was stopped ({event['terminal_reason']})")
        elif self._hook_objects and not answer.strip():
            yield Error(Complaint("a Stop hook would not let it finish, and it gave no answer", kind=TASK_FAILED))
        elif self._stopped_on_a_call(event):
            yield Error(Complaint(STOPPED_ON_A_CALL), final=False)
        else:
            used = mapping(event, "modelUsage")
            yield Model(next(iter(used)) if len(used) == 1 else "")
            yield Done(
                answer if "result" in event else None,
                used_tools=not self.shows_its_calls and (whole(event, "num_turns") or 0) > 1,
            )

    def _stopped_on_a_call(self, result: Document) -> bool:
        if text(result, "terminal_reason").startswith("tool_deferred"):
            return True
        ended_on_one = result.get("stop_reason") == "tool_use" and "structured_output" not in result
        return ended_on_one and (bool(self._open_calls) or not self.shows_its_calls)

    def error_on_stdout(self, stdout: str, *, failed: bool) -> bool:
        if failed and not is_prose(stdout) and (re.match(_OPENINGS, stdout) or matching_rule(_RULES, stdout[:80])):
            return True
        return super().error_on_stdout(stdout, failed=failed)

    def _count(self, result: Document) -> Usage:
        """Adds a result to the totals. Each turn ends in one, with that turn's tokens but the whole session's cost."""
        read = [whole(result, "usage", name) for name in self.input_tokens]
        written = [whole(result, "usage", "output_tokens")]
        if models := mapping(result, "model_usage_since_last_result").values():  # these include subagents
            names = ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
            read = [whole(model, name) for model in models for name in names]
            written = [whole(model, "outputTokens") for model in models]
        tokens_in, tokens_out = total(self._usage.input_tokens, *read), total(self._usage.output_tokens, *written)
        self._usage = Usage(tokens_in, tokens_out, number(result, "total_cost_usd"), ("cost_usd",))
        return self._usage

    def _rate_limit(self, info: Document) -> Iterator[Event]:
        name, resets_at = text(info, "rateLimitType"), number(info, "resetsAt")
        windows = mapping(info, "unifiedWindows") or {name: info}
        used = {name: number(each, "utilization") for name, each in windows.items()}
        known = [
            Window(each, share, number(windows[each], "resetsAt"), _family_in(each))
            for each, share in used.items()
            if share is not None and each != "overage"  # that is the budget for paid usage, not the subscription
        ]
        overage = bool(info.get("isUsingOverage"))
        if known or overage:
            yield Headroom(tuple(known), overage)
        if info.get("status") == "rejected" and not (overage or text(info, "overageStatus").startswith("allowed")):
            scope = MODEL if _family_in(name) else None
            self._limit = Complaint("usage limit reached", kind=QUOTA, scope=scope, retry_at=resets_at)
            yield Retry(self._limit)

    def _ending(self, result: Document, message: str) -> Error:
        """The error for a failed result.

        A result repeats the last message's error without the fields that give its class, so that message may be used.
        """
        complaint = self._complaint(result, message)
        if self._failure and not complaint.kind:
            complaint = self._failure
        if text(result, "terminal_reason") in _OVERFLOWS.split():
            complaint = complaint._replace(overflowed=True)
        own = _TASKS_OWN.get(text(result, "subtype")) or _TASKS_OWN.get(text(result, "terminal_reason"))
        if text(result, "subtype") in _TASKS_OWN or result.get("stop_reason") == "refusal":
            return Error(complaint._replace(kind=TASK_FAILED))
        return Error(complaint if self._compaction_failed else complaint._replace(fallback=own))

    def _complaint(self, event: Document, message: str) -> Complaint:
        cause = text(event, "api_error_params", "compaction_error") or message.partition(_COMPACTION_FAILED)[2]
        self._compaction_failed |= bool(cause)
        if cause:
            return Complaint(cause)  # ignore the tag and status, which always describe "Prompt is too long"
        status = whole(event, "api_error_status") or whole(event, "error_status")
        tag, start_up = text(event, "error"), text(event, "startup_failure_reason")
        kind = _CAUSES.get(text(event, "api_error") or start_up) or _TAGS.get(tag) or (start_up and LAUNCH_FAILED)
        if tag == "server_error" and not status and not text(event, "api_error"):
            kind = UNREACHABLE
        if self._limit and (kind in (QUOTA, RATE_LIMITED) or status == 429 or "limit" in message):
            return self._limit._replace(text=message)
        # The rules know a refusal by this name, whatever its words.
        name = text(event, "api_error")
        detail = f"{text(event, 'api_error_type')} {name if name == 'dlp_request_denied' else ''}"
        complaint = Complaint(message, status, detail.strip(), kind or None)
        return complaint._replace(overflowed=name in _OVERFLOWS.split(), private=name == "empty_completion")


def _subagents_among(tasks: Iterable[object]) -> set[str]:
    """A command may be left running on purpose, as a server is. A subagent or a workflow is meant to finish."""
    agents = (each for each in tasks if text(each, "task_type") in ("local_agent", "local_workflow"))
    return {text(each, "task_id") for each in agents if not get(each, "ambient")}


def _family_in(window: str) -> str:
    """The family of models that a window limits, or "" for all.

    `seven_day_opus` limits only Opus. Fable's window has `overage_included` in its name instead.
    """
    family = re.search(r"_(opus|sonnet|haiku|fable)", window.replace("overage_included", "fable"))
    return family[1] if family else ""


# --- The whole CLI ---


def _setup(url: str, key: str, model: str) -> Setup:
    env = {"ANTHROPIC_API_KEY": key, "ANTHROPIC_BASE_URL": url, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
    return Setup({}, env)


CLI = Cli(
    program="claude",
    package="@anthropic-ai/claude-code",
    oldest="2.1.308",
    models=_MODELS,
    args=[
        *["-p", "--model", "{model}", "--permission-mode", "acceptEdits"],
        *["--output-format", "stream-json", "--verbose", "--include-partial-messages"],
    ],
    flags=[
        Flag(["--model"]),
        _MODE,
        Flag(["--output-format"]),
        Flag(["--include-partial-messages"], False, yields_to="--output-format[ =](?!stream-json)"),
    ],
    asks_for_events="stream-json",
    env={
        "CLAUDE_CODE_NO_MODEL_FALLBACK": "1",
        "CLAUDE_CODE_DISABLE_LEGACY_MODEL_REMAP": "1",
        "CLAUDECODE": None,  # some releases refuse to start inside another session
    },
    aliases=["best", "default", "fable", "haiku", "opus", "opusplan", "sonnet"],
    model_suffix="[1m]",
    account=_account,
    keys=_keys,
    reader=ClaudeReader,
    rehearsal=Rehearsal(
        _setup,
        write=lambda path, content: ("Write", {"file_path": path, "content": content}),
        read=lambda path: ("Read", {"file_path": path}),
        shell=lambda command: ("Bash", {"command": command}),
        leads_away=r"--(settings|mcp-config|plugin-\w+|agents?|remote\S*|cloud|teleport|chrome|ide)\b",
    ),
    roles=_ROLES,
    sessions=_SESSIONS,
    rules=_RULES,
    session_file=lambda call, session: (_sessions_folder(call), _SESSION_FILE.format(session)),
    reports_headroom=True,
    vendors=[*vendors.ANTHROPIC, *vendors.ALIBABA, *vendors.AMAZON, *vendors.GOOGLE, *vendors.COMPATIBLE],
)
