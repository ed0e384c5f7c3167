"""Qwen Code, Alibaba's CLI.

A role becomes flags and a file of system settings, which outrank all others. Its output is the message stream that
Claude Code prints too.
"""

import json
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar, NamedTuple

from turnout.agents import config_files, events, schemas
from turnout.agents.cli import (
    REDIRECTIONS,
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
    Unusable,
    copy_to,
    fits_an_argument,
)
from turnout.agents.events import Background, Complaint, Done, Error, Event, Model, Retry, ToolCall, ToolResult, Usage
from turnout.agents.failures import AUTH, LAUNCH_FAILED, OVERLOADED, TASK_FAILED, TIMEOUT, UNREACHABLE
from turnout.agents.fields import Document, get, items, mapping, text, whole
from turnout.agents.gate import Gate
from turnout.agents.message_stream import MessageStreamReader, blocks, said_in
from turnout.agents.models import NO_LOGIN
from turnout.agents.reader import Tools, plan, tokens_written
from turnout.agents.rules import rules, vendors
from turnout.table.settings import EDIT, FULL, READ, Role

# --- Settings and accounts ---


_SYSTEM_VARIABLE, _DEFAULTS_VARIABLE = "QWEN_CODE_SYSTEM_SETTINGS_PATH", "QWEN_CODE_SYSTEM_DEFAULTS_PATH"
_SYSTEM_FOLDER = "/Library/Application Support/QwenCode" if sys.platform == "darwin" else "/etc/qwen-code"


def _home(call: Call) -> Path:
    return call.place("QWEN_HOME", "~/.qwen")


def _system_file(call: Call) -> Path:
    return call.place(_SYSTEM_VARIABLE, f"{_SYSTEM_FOLDER}/settings.json")


def _defaults_file(call: Call) -> Path:
    return call.place(_DEFAULTS_VARIABLE, str(_system_file(call).with_name("system-defaults.json")))


def _layers(call: Call) -> list[Document]:
    """The settings, from the weakest to the system's."""
    files = [
        _defaults_file(call),
        _home(call) / "settings.json",
        call.folder / ".qwen/settings.json",
        _system_file(call),
    ]
    return [config_files.read(each) for each in files]


# Qwen Code reads other vendors' variables, such as OPENAI_API_KEY, whatever its endpoint is, and prefers them to its
# own settings. They are often set for another program, so Turnout decides whether they are meant for Qwen Code.
_AUTH_TYPE, _OPENAI, _OAUTH = "--auth-type", "openai", "qwen-oauth"
_PREFIXES = {"anthropic": "ANTHROPIC", "gemini": "GEMINI", "vertex-ai": "GOOGLE"}
# If no kind of login is chosen, Qwen Code takes the first of these whose variables are all set.
_INFERRED = {
    "gemini": ["GEMINI_API_KEY", "GEMINI_MODEL"],
    "vertex-ai": ["GOOGLE_MODEL"],
    "anthropic": ["ANTHROPIC_API_KEY", "ANTHROPIC_MODEL", "ANTHROPIC_BASE_URL"],
}


class _Login(NamedTuple):
    kind: str  # empty if Qwen Code has no login
    key: str = ""
    endpoint: str = ""
    variable: str = ""  # the one from which the key may be inherited
    foreign: Sequence[str] = ()  # the inherited variables that Qwen Code would use, though they are not meant for it


def _choose_login(draft: Draft) -> None:
    """Makes the launch use the login that is meant for it."""
    with suppress(config_files.Unreadable):  # Qwen Code reports that itself
        login = _login(draft.call)
        kept = {name: value for name, value in draft.call.environ.items() if name not in login.foreign}
        draft.call = draft.call._replace(environ=kept)
        if login.kind and not draft.call.values(_AUTH_TYPE):
            draft.add(_AUTH_TYPE, login.kind)


def _account(call: Call) -> Account:
    login = _login(call)
    opaque = "" if login.kind.startswith(_OPENAI) else f"it logs in by {login.kind or 'no means that Turnout knows'}"
    folder = call.login("QWEN_HOME", "~/.qwen")
    names = [login.variable] if login.variable else []
    return Account(login.endpoint, login.key, folder, "openai_compatible", names, opaque=opaque)


def _keys(call: Call) -> list[str]:
    """The variable from which it inherits its key, if any."""
    return [each for each in [_login(call).variable] if each and each not in call.declared]


def _login(call: Call) -> _Login:
    chosen = _settings(call)
    own, shared = _variables_in_files(call, chosen)
    kind = _kind_of_login(call, chosen, own, {**shared, **call.environ})
    if kind in ("", _OAUTH):
        return _Login(kind)
    key_name, url_name = (f"{_PREFIXES.get(kind, 'OPENAI')}_{each}" for each in ("API_KEY", "BASE_URL"))
    auth, model = mapping(chosen, "security", "auth"), _model_entries(call, chosen).get(kind)
    variable = text(model, "envKey") or key_name
    own_key = own.get(key_name) or text(auth, "apiKey") or call.values("--openai-api-key")
    own_endpoint = text(model, "baseUrl") or own.get(url_name) or text(auth, "baseUrl")
    # A key with no endpoint gives way to a pair in a `.env`, and to providers that only lack this model.
    has_providers = kind.startswith(_OPENAI) and mapping(chosen, "modelProviders") and not (model or own_endpoint)
    has_a_better_one = shared.get(key_name) if shared.get(url_name) else has_providers
    foreign = []
    if key_name not in call.declared and (
        variable != key_name or own_key or (has_a_better_one and not call.environ.get(url_name))
    ):
        # The inherited endpoint goes with the inherited key.
        names = [key_name, url_name] if own_endpoint or call.environ.get(key_name) else [key_name]
        foreign = [name for name in names if name not in call.declared]
    environ = {
        **own,
        **shared,
        **{name: value for name, value in call.environ.items() if value and name not in foreign},
    }
    # Qwen Code's settings for one model outrank its flags and the environment.
    found = [text(environ, text(model, "envKey")), *call.values("--openai-api-key"), text(environ, key_name)]
    urls = [text(model, "baseUrl"), *call.values("--openai-base-url"), text(environ, url_name)]
    key, endpoint = next(filter(None, found), text(auth, "apiKey")), next(filter(None, urls), text(auth, "baseUrl"))
    return _Login(kind, key, endpoint, "" if variable in foreign else variable, foreign)


def _kind_of_login(call: Call, chosen: Document, own: Document, environ: Document) -> str:
    if given := call.values(_AUTH_TYPE):
        return given[-1]
    if "OPENAI_API_KEY" in call.declared and "OPENAI_BASE_URL" in call.declared:
        return _OPENAI
    auth, environ = mapping(chosen, "security", "auth"), {**own, **environ}
    if kind := text(auth, "selectedType") or next(iter(_model_entries(call, chosen)), ""):
        return kind
    if environ.get("QWEN_OAUTH"):
        return _OAUTH
    # With no endpoint, Qwen Code sends the key to its own vendor. So a key alone counts only if it was given to it.
    has_a_key = "OPENAI_API_KEY" in (*own, *call.declared) or text(auth, "apiKey") or call.values("--openai-api-key")
    if has_a_key or environ.get("OPENAI_BASE_URL") or text(auth, "baseUrl") or call.values("--openai-base-url"):
        return _OPENAI
    return next((kind for kind, names in _INFERRED.items() if all(map(environ.get, names))), "")


def _model_entries(call: Call, chosen: Document) -> Document:
    """The model's entry in `modelProviders`, for each kind of login that has one."""
    found: Document = {}
    for provider in mapping(chosen, "modelProviders"):
        for entry in items(chosen, "modelProviders", provider):
            if text(entry, "id") == call.model:
                found.setdefault(text(chosen, "providerProtocol", provider) or provider, entry)
    return found


def _variables_in_files(call: Call, chosen: Document) -> tuple[Document, Document]:
    """Those in Qwen Code's own files, and those in a `.env` that other programs read too."""
    nearest = config_files.upwards(call.folder, ".qwen/.env", ".env")
    in_the_project = [each for each in nearest if not call.place("", "~").is_relative_to(each.parent)]
    files = [*[each for each in in_the_project if each.is_file()][:1], _home(call) / ".env"]
    own: Document = {}
    shared: Document = {}
    for file in (*files, call.place("", "~/.qwen/.env"), call.place("", "~/.env")):
        is_own = file.parent.name == ".qwen" or file.parent == _home(call)
        for name, value in config_files.read(file, config_files.dotenv).items():
            if is_own:
                own.setdefault(name, value)
            elif name not in own:
                shared.setdefault(name, value)
    return {**mapping(chosen, "env"), **own}, shared


def _settings(call: Call) -> Document:
    return config_files.merged(_layers(call))


# --- The model that `init` writes ---


_MODEL_VARIABLES = {"anthropic": ["ANTHROPIC_MODEL"], "gemini": ["GEMINI_MODEL"], "vertex-ai": ["GOOGLE_MODEL"]}
# The command is answered locally, and the first event names the model.
_WHICH_MODEL = ["--no-chat-recording", "-o", "stream-json", "/model"]


def _configured_model(call: Call) -> str:
    chosen, home = _settings(call), _home(call)
    files = [*config_files.upwards(call.folder, ".qwen/.env", ".env"), home / ".env", call.place("", "~/.env")]
    variables = {**mapping(chosen, "env"), **config_files.first_dotenv(files), **call.environ}
    found = [
        re.sub(r"^\$runtime\|[^|]*\|", "", text(chosen, "model", "name") or text(chosen, "model")),
        *(
            text(variables, name)
            for name in _MODEL_VARIABLES.get(_selected_kind(chosen), ["OPENAI_MODEL", "QWEN_MODEL"])
        ),
        *(text(each, "id") for each in items(chosen, "modelProviders", _selected_kind(chosen))),
    ]
    return next(filter(None, found), "")


def _offer(inquiry: Inquiry) -> Offer:
    chosen = _settings(inquiry.call)
    if _selected_kind(chosen) == "qwen-oauth":
        raise Unusable("it has only a Qwen OAuth login, which is discontinued. Give it a key with its /auth")
    if not (inquiry.account.key or mapping(chosen, "security", "auth")):
        return Offer(doubt=NO_LOGIN)
    if inquiry.call.model:
        return Offer()
    return Offer(text(inquiry.ask(["--auth-type", _selected_kind(chosen), *_WHICH_MODEL], "").document, "model"))


def _selected_kind(chosen: Document) -> str:
    return text(chosen, "security", "auth", "selectedType") or "openai"


_MODELS = Models(_configured_model, _offer, maker="qwen")


# --- Roles ---


_MODE = Flag(["--approval-mode"], yields_to=r"(-y|--yolo)\b")
_SCHEMA, _APPENDED, _SERVERS = (
    Flag(["--json-schema"]),
    Flag(["--append-system-prompt"]),
    Flag(["--allowed-mcp-server-names"]),
)
_FOLDERS = Flag(["--include-directories", "--add-dir"])
_WITHOUT_HOOKS = Flag(["--bare", "--safe-mode"], False)
_SHELL, _FILE_TOOLS = "run_shell_command", ["edit", "write_file", "notebook_edit"]
# Tools that could get around the role by running code or writing files. A subagent may have its own approval mode.
_WAYS_OUT = """agent create_sub_session team_create workflow exec monitor skill enter_worktree exit_worktree
    enter_plan_mode exit_plan_mode save_memory image_gen artifact cron_create"""
# Qwen Code does not check the command inside a substitution, so these are denied. It puts spaces around a bracket
# before it compares, hence the variants.
_SUBSTITUTIONS = ("*$(*", "*$ (*", "*`*", "*<(*", "*> (*")


def _apply_role(role: Role, draft: Draft) -> None:
    _choose_login(draft)
    ours: Document = {"model": {"reasoningEffort": role.effort}} if role.effort else {}
    if role.level == FULL:
        draft.set(_MODE, "yolo")
        if asked := _their_rules(draft, "ask"):  # yolo mode would answer yes
            draft.add("--exclude-tools", ",".join(asked))
    elif role.level:
        ours |= _confine(role, draft)
    if ours:
        content = json.dumps(config_files.merged([config_files.read(_system_file(draft.call)), ours]))
        draft.export(_DEFAULTS_VARIABLE, str(_defaults_file(draft.call)))
        draft.export(_SYSTEM_VARIABLE, draft.file("settings.json", content))
    if schema := schemas.for_a_tool(role.output_schema):
        draft.set(_SCHEMA, schema)
    both = "\n\n".join([*_APPENDED.values_in(draft.call.args), role.instructions])
    if role.instructions and fits_an_argument(both):
        draft.take(_APPENDED)
        draft.add(f"--append-system-prompt={both}")
    else:
        draft.tell(role.instructions)


def _confine(role: Role, draft: Draft) -> Document:
    """Enforces `read` or `edit`, and returns the settings for that.

    The mode is `default`, because auto-edit would allow writes outside the project.
    """
    layers = _layers(draft.call)
    # Lists of rules are merged, so only a null removes what the user's and the project's settings allow.
    ours: Document = {"permissions": None, "tools": {"allowed": []}}
    ours["memory"] = {"enableAutoSkill": False}  # that feature writes into the project after a turn
    draft.set(_MODE, "default")
    draft.set(_SERVERS, "")
    denied = _WAYS_OUT.split()
    if role.level == READ:
        denied += [_SHELL, *_FILE_TOOLS]
    else:
        commands, syntax = list(role.commands), list(_SUBSTITUTIONS)
        is_hookless = config_files.merged(layers).get("disableAllHooks") or _WITHOUT_HOOKS.gives_way_to(draft.own_args)
        if is_hookless or () < draft.call.release < (0, 23, 0):  # the oldest that is known to run the hook
            syntax += REDIRECTIONS
            denied += ["edit(//**/.git)", "edit(//**/.git/**)"]
        else:
            commands.append("cd")
            ours["hooks"] = {"PreToolUse": [*items(layers[-1], "hooks", "PreToolUse"), _gate_hook(draft)]}
        denied += [f"{_SHELL}({each})" for each in syntax] if role.commands else [_SHELL]
        for rule in ("edit(./**)", "write_file(./**)", *(f"{_SHELL}({each} *)" for each in commands)):
            draft.add("--allowed-tools", _anchored(rule, draft))
    # The null removes the user's denials too. An `ask` rule counts as one, since nobody is there to answer.
    denied += [*_their_rules(draft, "deny"), *_their_rules(draft, "ask")]
    draft.add("--exclude-tools", ",".join(denied))
    return ours


def _their_rules(draft: Draft, kind: str) -> list[str]:
    rules = [rule for each in _layers(draft.call) for rule in items(each, "permissions", kind)]
    return [_anchored(rule, draft) for rule in rules if isinstance(rule, str)]


def _gate_hook(draft: Draft) -> Document:
    more = [name for each in _FOLDERS.values_in(draft.own_args) for name in each.split(",")]
    gate = Gate([str(draft.call.place("", each)) for each in (".", *more)], None, [_SHELL], _FILE_TOOLS)
    # Qwen Code would expand a `$NAME` in a folder's name. In JSON, the dollar can be written as an escape.
    *program, limits = gate.argv()
    command = shlex.join([*program, limits.replace("$", r"\u0024")])
    return {"matcher": "|".join([_SHELL, *_FILE_TOOLS]), "hooks": [{"type": "command", "command": command}]}


def _anchored(rule: str, draft: Draft) -> str:
    """A rule about a relative path, with the job's folder put before that path.

    Qwen Code would do so itself, but then read the brackets and stars in the folder's name as a pattern.
    """
    relative = re.fullmatch(r"(read|read_?file|edit|write|write_?file)\((?:\./|/(?!/)|(?![/~]|\.\.))(.+)", rule, re.I)
    if not relative:
        return rule
    folder = re.sub(r"[^\w/.\x80-\U0010ffff-]", lambda odd: f"\\x{ord(odd[0]):02x}", str(draft.call.folder.resolve()))
    return f"{relative[1]}(/{folder}/{relative[2]}"


_ROLES = Translation(
    _apply_role,
    instruction_files=["QWEN.md", "AGENTS.md"],
    flags=[_SCHEMA, Flag(["--auth-type"])],
    overrides=[
        Override(_MODE, "default", bends=[FULL]),
        Override(_MODE, "plan", bends=[EDIT, FULL]),
        Override(_MODE, "auto-edit|auto_edit|auto", breaks=[READ, EDIT], bends=[FULL]),
        Override(_MODE, breaks=[READ, EDIT]),
        Override(Flag(["-y", "--yolo"], False), breaks=[READ, EDIT]),
        Override(Flag(["--allowed-tools"]), breaks=[EDIT]),
        Override(_FOLDERS, bends=[EDIT]),
        Override(Flag(["--mcp-config"]), bends=[READ, EDIT]),
        Override(_SERVERS, bends=[READ, EDIT]),
    ],
)


# --- Sessions ---


_SESSION_FILE = "*/chats/{}.jsonl"


def _sessions_folder(call: Call) -> Path:
    return (
        call.place("QWEN_RUNTIME_DIR" if call.environ.get("QWEN_RUNTIME_DIR") else "QWEN_HOME", "~/.qwen") / "projects"
    )


def _resume(draft: Draft, past: PastSession) -> Copy | None:
    draft.add("--resume", past.id)
    return copy_to(_sessions_folder(draft.call), past, _SESSION_FILE)


_SESSIONS = Sessions(
    _sessions_folder,
    _resume,
    prevented_by=[
        Flag(["-r", "--resume", "-c", "--continue", "--session-id", "--fork-session", "--worktree"]),
        Flag([], yields_to="--no-chat-?[rR]ecording|--chat-?[rR]ecording[ =]false"),
    ],
    not_found="No saved session found",
)


# --- Errors and output ---


# fmt: off
_RULES = [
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
        "run_shell_command": (events.COMMAND, "command"),
        "read_file": (events.READ, "file_path"),
        "write_file": (events.EDIT, "file_path"),
        "edit": (events.EDIT, "file_path"),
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
        ended_well = call.action == events.COMMAND and not (result.failed or call.input.get("is_background"))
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


# --- The whole CLI ---


def _setup(url: str, key: str, model: str) -> Setup:
    settings = {
        "telemetry": {"enabled": False},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False},
    }
    return Setup({".qwen/settings.json": json.dumps(settings)}, {"OPENAI_API_KEY": key, "OPENAI_BASE_URL": f"{url}/v1"})


CLI = Cli(
    program="qwen",
    package="@qwen-code/qwen-code",
    oldest="0.23.0",
    models=_MODELS,
    args=[
        *["-m", "{model}", "--approval-mode", "auto-edit"],
        *["-o", "stream-json", "--include-partial-messages"],
    ],
    flags=[
        Flag(["-m", "--model"]),
        _MODE,
        Flag(["-o", "--output-format"]),
        Flag(["--include-partial-messages"], False, yields_to="(-o|--output-?[fF]ormat)[ =](?!stream-json)"),
    ],
    asks_for_events="stream-json",
    account=_account,
    keys=_keys,
    reader=QwenReader,
    rehearsal=Rehearsal(
        _setup,
        write=lambda path, content: ("write_file", {"file_path": path, "content": content}),
        read=lambda path: ("read_file", {"file_path": path}),
        shell=lambda command: ("run_shell_command", {"command": command}),
        leads_away=r"(-s|-e|--sandbox|--extensions|--proxy|--mcp-?[cC]onfig|--telemetry)\b",
    ),
    roles=_ROLES,
    sessions=_SESSIONS,
    rules=_RULES,
    vendors=vendors.ALL,
    exit_codes={**dict.fromkeys([42, 53, 55], TASK_FAILED), **dict.fromkeys([44, 52], LAUNCH_FAILED)},
    session_file=lambda call, session: (_sessions_folder(call), _SESSION_FILE.format(session)),
    streams_unseen=True,
    retries_unseen=True,
)
