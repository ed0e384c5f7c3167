"""Gemini CLI, from Google.

A role becomes an approval mode and a policy file, which also repeats the user's own rules.
"""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from turnout.agents import config_files, events
from turnout.agents.cli import (
    Account,
    Call,
    Cli,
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
    file_of,
)
from turnout.agents.events import Complaint, Done, Error, Event, Model, Retry, Session, Text, ToolResult, Usage
from turnout.agents.failures import AUTH, LAUNCH_FAILED, MODEL_UNAVAILABLE, OVERLOADED, QUOTA, RATE_LIMITED, TASK_FAILED
from turnout.agents.fields import Document, get, items, mapping, text, whole
from turnout.agents.models import NO_LOGIN
from turnout.agents.reader import NO_REPLY_TO_A_TOOL, Reader, Tools, plan, tokens_written
from turnout.agents.rules import classes, rules, status_of, vendors
from turnout.table.settings import EDIT, FULL, READ, Role, Shortfall

# --- Settings and accounts ---


_SYSTEM_FOLDER = "/Library/Application Support/GeminiCli" if sys.platform == "darwin" else "/etc/gemini-cli"


def _layers(call: Call) -> list[Document]:
    """Gemini CLI's settings, from the weakest to the system's."""
    system = call.place("GEMINI_CLI_SYSTEM_SETTINGS_PATH", f"{_SYSTEM_FOLDER}/settings.json")
    defaults = call.place("GEMINI_CLI_SYSTEM_DEFAULTS_PATH", str(system.with_name("system-defaults.json")))
    own = [each / ".gemini/settings.json" for each in (call.place("GEMINI_CLI_HOME", "~"), call.folder)]
    return [config_files.read(each) for each in (defaults, *own, system)]


def _settings(call: Call) -> Document:
    folders = (call.place("GEMINI_CLI_HOME", "~"), call.folder)
    files = [each / ".gemini/settings.json" for each in folders]
    system = call.place("GEMINI_CLI_SYSTEM_SETTINGS_PATH", "/etc/gemini-cli/settings.json")
    return config_files.merged(map(config_files.read, [*files, system]))


def _variables(call: Call) -> Mapping[str, str]:
    home = call.place("GEMINI_CLI_HOME", "~")
    files = [*config_files.upwards(call.folder, ".gemini/.env", ".env"), home / ".gemini/.env", home / ".env"]
    return {**config_files.first_dotenv(files), **call.environ}


def _account(call: Call) -> Account:
    home, environ = call.place("GEMINI_CLI_HOME", "~"), _variables(call)
    login = call.login("GEMINI_CLI_HOME", "~")
    chosen = text(config_files.read(home / ".gemini/settings.json"), "security", "auth", "selectedType")
    switches = {"GOOGLE_GENAI_USE_GCA": "oauth-personal", "GOOGLE_GENAI_USE_VERTEXAI": "vertex-ai"}
    chosen = chosen or next((kind for name, kind in switches.items() if environ.get(name) == "true"), "gemini-api-key")
    if chosen == "gemini-api-key":
        endpoint, key = environ.get("GOOGLE_GEMINI_BASE_URL", ""), environ.get("GEMINI_API_KEY", "")
        return Account(endpoint, key, login, "google", ["GEMINI_API_KEY"], version="/v1beta")
    names = ["GOOGLE_CLOUD_PROJECT"]
    if chosen == "vertex-ai":
        names += ["GOOGLE_API_KEY", "GOOGLE_APPLICATION_CREDENTIALS"]
    identity = " ".join(filter(None, map(environ.get, names)))
    return Account(chosen if chosen == "vertex-ai" else "", identity, login, opaque=f"it logs in by {chosen}")


# --- The model that `init` writes ---


_GOOGLE_LOGIN = "oauth-personal"
_NOT_SERVED = (
    "it has only a personal Google login, and Gemini CLI no longer serves free, Pro or Ultra logins. "
    "Choose an API key or Vertex AI with its /auth, or set GOOGLE_CLOUD_PROJECT for a Workspace account"
)


def _configured_model(call: Call) -> str:
    chosen = _settings(call)
    model = _variables(call).get("GEMINI_MODEL") or text(chosen, "model", "name") or text(chosen, "model")
    return re.sub(r"^auto-gemini-.*", "auto", model)  # older spellings of the alias, each tied to one generation


def _offer(inquiry: Inquiry) -> Offer:
    """Its list of models is built in and says nothing of retirement, so only the login is checked."""
    call, variables = inquiry.call, _variables(inquiry.call)
    chosen = _settings(call)
    kind = text(chosen, "security", "auth", "selectedType") or text(chosen, "selectedAuthType")
    has_other_means = any(map(variables.get, ["GEMINI_API_KEY", "GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_GEMINI_BASE_URL"]))
    has_logged_in = (call.place("GEMINI_CLI_HOME", "~") / ".gemini/oauth_creds.json").is_file()
    if not kind and (variables.get("GOOGLE_GENAI_USE_GCA") == "true" or (has_logged_in and not has_other_means)):
        kind = _GOOGLE_LOGIN
    if kind == _GOOGLE_LOGIN and not any(map(variables.get, ["GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_PROJECT_ID"])):
        raise Unusable(_NOT_SERVED)
    return Offer(doubt="" if kind or has_other_means else NO_LOGIN)


_MODELS = Models(_configured_model, _offer, aliases=["pro"], maker="gemini")


# --- Roles ---


_MODE = Flag(["--approval-mode"], yields_to=r"(-y|--yolo)\b")
_POLICY, _SERVERS = Flag(["--policy"]), Flag(["--allowed-mcp-server-names"])
_MODES = {READ: "default", EDIT: "auto_edit", FULL: "yolo"}


def _apply_role(role: Role, draft: Draft) -> None:
    if role.level:
        draft.set(_MODE, _MODES[role.level])
    if role.level in (READ, EDIT):
        draft.set(_SERVERS, "turnout-allows-none")
    elif role.level == FULL:
        _allow_every_command(draft)
    # --policy replaces the user's own policies, so pass those too. Ours goes first, as the first of equal rules wins.
    theirs = draft.take(_POLICY) or _usual_policies(draft.call)
    for path in (draft.file("policy.toml", _policy_for(role, draft, theirs)), *theirs):
        draft.add("--policy", path)
    # Gemini CLI has no flag for instructions, so they go in the prompt. There, an unescaped `@name` attaches a file.
    draft.tell(re.sub(r"(?<!\\)@", r"\\@", role.instructions))


def _allow_every_command(draft: Draft) -> None:
    """If `tools.allowed` names one command, Gemini CLI denies all the others, even in yolo mode."""
    allowed = items(config_files.merged(_layers(draft.call)), "tools", "allowed")
    others = [str(each) for each in allowed if not re.match(r"(run_shell_command|ShellTool)\(", str(each))]
    if others != allowed:  # the flag replaces the setting, and needs a value
        draft.set(Flag(["--allowed-tools"]), ",".join(others or ["turnout-adds-none"]))


def _usual_policies(call: Call) -> list[str]:
    home = call.place("GEMINI_CLI_HOME", "~") / ".gemini"
    named = [each for each in items(config_files.read(home / "settings.json"), "policyPaths") if isinstance(each, str)]
    return named or [str(home / "policies")]


# The policy file that holds Gemini CLI to a role.
#
# Its rules all have the highest priority, so the first that matches decides. Their patterns are RE2, which has no
# lookahead, and are matched against a call's arguments as JSON, with a NUL on both sides of each argument. Gemini CLI
# drops a rule that has a quantifier after a group, so an optional group is written `(?:x|)`.
#
# A hook would be more exact, but Gemini CLI takes one only from the user's own files, or from one that belongs to root.
_MORE_FOLDERS = Flag(["--include-directories"])
_SHELL, _WRITING = "run_shell_command", ["write_file", "replace"]
# The rest of a command line with up to four redirections, none of which writes a file, as in `2>&1` or `>/dev/null`.
_HARMLESS_REDIRECTION, _PLAIN = r">(?:&[12]| ?/dev/null)", r"[^<>\x00]*"
_ONE_MORE = rf"(?:{_HARMLESS_REDIRECTION}(?:[ ;|&]|\\n){_PLAIN}|)"
_REST = rf' {_PLAIN}{_ONE_MORE * 3}(?:{_HARMLESS_REDIRECTION}|)"\x00'
# The lists under `tools` that Gemini CLI turns into rules, with their decisions and priorities.
_RULES_IN_SETTINGS = {"exclude": ("deny", 400), "confirmationRequired": ("ask_user", 350), "allowed": ("allow", 300)}
_FILE_ARGUMENT = r'\x00"file_path":"'


def _policy_for(role: Role, draft: Draft, their_policies: Sequence[str]) -> str:
    # In an unattended run, a model that leaves plan mode is then allowed everything. So deny plan mode.
    rules = [_policy_rule("deny", ["enter_plan_mode", "exit_plan_mode"])]
    if role.commands:
        rules += _rules_for_commands(role.commands, draft.call, their_policies)
    if role.level == READ:
        rules.append(_policy_rule("deny", [_SHELL, "discovered_tool_*", *_WRITING]))
    elif role.level == EDIT:
        rules += [_policy_rule("deny", [_SHELL, "discovered_tool_*"]), *_rules_for_files(draft)]
    return "\n".join(map(_as_toml, rules))


def _rules_for_commands(commands: Sequence[str], call: Call, their_policies: Sequence[str]) -> Iterator[Document]:
    """Repeats the user's rules for the shell in their own order, each `allow` narrowed to the role's commands."""
    if () < call.release < (0, 72, 0):  # there, an allowed command may send its output to any file
        yield _policy_rule("deny", _SHELL, commandRegex=r'[^\x00]*>(?:[^&]|&[^12]|&[12][^ ;|&"])')
    for rule in sorted(_their_shell_rules(call, their_policies), key=lambda each: -(whole(each, "priority") or 0)):
        if rule.get("decision") != "allow":
            yield _repeated(rule)  # a question counts as a denial, since nobody is there to answer
        elif not rule.keys() & {"argsPattern", "commandRegex", "subagent"}:
            for prefix in _texts(rule, "commandPrefix") or [""]:
                yield from _allowing([max(prefix, each, key=len) for each in commands if _overlap(prefix, each)])
    yield from _allowing(commands)
    # `cd` to a folder inside the job's, so that a listed command can run there.
    yield _policy_rule("deny", _SHELL, commandRegex=r"cd [^;&|\x00]*(?:\.\.|\$)")
    folder = _literal(_in_json(str(call.folder)))
    inside = rf"""cd (?:'|\\"|)(?:{folder}(?:/{_PLAIN}|'|\\"|)|[\w.]{_PLAIN})"""
    yield _policy_rule("allow", _SHELL, commandRegex=inside + _REST, allowRedirection=True)
    yield _policy_rule("allow", _SHELL, commandRegex=f'{inside}[ ;&"]')


def _allowing(commands: Sequence[str]) -> Iterator[Document]:
    for command in commands:
        yield _policy_rule("allow", _SHELL, commandRegex=_literal(_in_json(command)) + _REST, allowRedirection=True)
        yield _policy_rule("allow", _SHELL, commandPrefix=command)  # for a `>` in quotes, which Gemini CLI tells apart


def _overlap(one: str, other: str) -> bool:
    return all(word == twin for word, twin in zip(one.split(), other.split(), strict=False))


def _their_shell_rules(call: Call, policies: Sequence[str]) -> Iterator[Document]:
    for path in (call.place("", each) for each in policies):
        for file in sorted(path.glob("*.toml")) if path.is_dir() else [path]:
            with suppress(config_files.Unreadable):  # Gemini CLI goes on without that file too
                for rule in items(config_files.read(file, config_files.toml), "rule"):
                    if _applies(rule):
                        yield rule
    tools = config_files.merged(_layers(call)).get("tools")
    for name, (decision, priority) in _RULES_IN_SETTINGS.items():
        for entry in _texts(tools, name):
            if named := re.fullmatch(rf"(?:{_SHELL}|ShellTool)(?:\((.+)\))?", entry):
                yield {"decision": decision, "priority": priority} | ({"commandPrefix": named[1]} if named[1] else {})


def _repeated(rule: Document) -> Document:
    """Only the fields that say what it matches, each of its proper type: a wrong one would void our whole file."""
    fields: Document = {key: text(rule, key) for key in ("argsPattern", "commandRegex", "subagent", "denyMessage")}
    fields["commandPrefix"] = _texts(rule, "commandPrefix")
    return _policy_rule("deny", _SHELL, **{key: value for key, value in fields.items() if value})


def _applies(rule: Document) -> bool:
    """Whether the rule is about the shell, in an unattended run in our mode."""
    is_for_the_shell = {_SHELL, "*"} & {*_texts(rule, "toolName")} and not rule.keys() & {"mcpName", "toolAnnotations"}
    return (
        bool(is_for_the_shell) and not rule.get("interactive") and "autoEdit" in (items(rule, "modes") or ["autoEdit"])
    )


def _rules_for_files(draft: Draft) -> Iterator[Document]:
    """Keeps writes out of the further folders that the user's settings or editor add. They can still be read."""
    call = draft.call
    has_more = any(items(each, "context", "includeDirectories") for each in _layers(call))
    if not has_more and not call.environ.get("GEMINI_CLI_IDE_WORKSPACE_PATH"):
        return
    meant = [".", *(name for each in _MORE_FOLDERS.values_in(draft.own_args) for name in each.split(","))]
    places = [call.place("", each) for each in meant]
    folders = {_in_json(f"{each}/") for place in places for each in (place, place.resolve())}
    # A path is outside if it parts from every folder's at some character.
    starts = {folder[:length] for folder in folders for length in range(1, len(folder))}
    patterns = [r'(?:[^\x00]*/|)\.\.[/"]', r"@|file:|[^\x00]*%2[EeFf]"]
    for start in sorted(start for start in starts if not start.startswith(tuple(folders))):
        following = "".join(sorted({folder[len(start)] for folder in folders if folder.startswith(start)}))
        patterns.append(f"{_literal(start)}[^{_literal(following)}]")
    message = f"Change only files in {call.folder}, and give their absolute paths."
    for pattern in patterns:
        yield _policy_rule("deny", _WRITING, argsPattern=f"{_FILE_ARGUMENT}(?:{pattern})", denyMessage=message)
    # This tool looks for a relative path in every folder.
    yield _policy_rule("deny", "replace", argsPattern=f"{_FILE_ARGUMENT}[^/]", denyMessage=message)


def _policy_rule(decision: str, tools: str | list[str], **fields: object) -> Document:
    return {"toolName": tools, "decision": decision, **fields}


def _as_toml(rule: Document) -> str:
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in (rule | {"priority": 999}).items())
    return "[[rule]]\n" + "".join(lines)


def _texts(document: object, key: str) -> list[str]:
    """A field that holds a text or a list of them."""
    return [each for each in (text(document, key), *items(document, key)) if each and isinstance(each, str)]


def _in_json(words: str) -> str:
    return json.dumps(words, ensure_ascii=False)[1:-1]


def _literal(words: str) -> str:
    return re.sub(r"[\\.^$*+?()\[\]{}|-]", r"\\\g<0>", words)


def _shortfalls(role: Role) -> Iterator[Shortfall]:
    if role.effort:
        fix = "Set a thinking budget in its own settings, under modelConfigs."
        yield Shortfall("effort", False, "has no flag for `effort`, and ignores it", fix)


_ROLES = Translation(
    _apply_role,
    instruction_files=["GEMINI.md"],
    shortfalls=_shortfalls,
    overrides=[
        Override(_MODE, "default|plan", bends=[EDIT, FULL]),
        Override(_MODE, "auto_edit", breaks=[READ], bends=[FULL]),
        Override(_MODE, breaks=[READ, EDIT]),
        Override(Flag(["-y", "--yolo"], False), breaks=[READ, EDIT]),
        Override(Flag(["--admin-policy"]), breaks=[READ, EDIT]),
        Override(_SERVERS, bends=[READ, EDIT]),
        Override(_MORE_FOLDERS, bends=[EDIT]),
    ],
)


# --- Sessions ---


def _sessions_folder(call: Call) -> Path:
    return call.place("GEMINI_CLI_HOME", "~") / ".gemini/tmp"


def _resume(draft: Draft, past: PastSession) -> None:
    if str(_sessions_folder(draft.call)) == past.home:
        draft.add("--resume", past.id)
    else:  # each account names the project's folder in its own way, so Turnout cannot tell where to put a copy
        draft.add("--session-file", str(file_of(past._replace(id=past.id[:8]), "*/chats/session-*-{}.jsonl")))


_SESSIONS = Sessions(
    _sessions_folder,
    _resume,
    prevented_by=[Flag(["-r", "--resume", "--session-id", "--session-file", "-w", "--worktree"])],
    not_found="Error (resuming|importing) session",
    needs_a_reply=True,
    renames=True,
)


# --- Errors and output ---


# fmt: off
_RULES = [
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
        "run_shell_command": (events.COMMAND, "command"),
        "read_file": (events.READ, "file_path"),
        "write_file": (events.EDIT, "file_path"),
        "replace": (events.EDIT, "file_path"),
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


# --- The whole CLI ---


_STATUSES = (400, 401, 402, 403, 408, 413, 429, 500, 502, 503, 504)


def _setup(url: str, key: str, model: str) -> Setup:
    settings = {
        "telemetry": {"enabled": False},
        "privacy": {"usageStatisticsEnabled": False},
        "general": {"enableAutoUpdate": False},
        "security": {"auth": {"selectedType": "gemini-api-key"}},
    }
    return Setup(
        {".gemini/settings.json": json.dumps(settings)}, {"GEMINI_API_KEY": key, "GOOGLE_GEMINI_BASE_URL": url}
    )


CLI = Cli(
    program="gemini",
    package="@google/gemini-cli",
    oldest="0.72.0",
    models=_MODELS,
    args=["-m", "{model}", "--approval-mode", "auto_edit", "--skip-trust", "-o", "stream-json"],
    flags=[
        Flag(["-m", "--model"]),
        _MODE,
        Flag(["--skip-trust"], False),
        Flag(["-o", "--output-format"]),
    ],
    asks_for_events="stream-json",
    aliases=["auto", "flash", "flash-lite", "pro"],
    account=_account,
    keys=lambda _: ["GEMINI_API_KEY", "GOOGLE_API_KEY"],
    reader=GeminiReader,
    rehearsal=Rehearsal(
        _setup,
        write=lambda path, content: ("write_file", {"file_path": path, "content": content}),
        read=lambda path: ("read_file", {"file_path": path}),
        shell=lambda command: ("run_shell_command", {"command": command}),
        leads_away=r"(-s|-e|--sandbox|--extensions|--proxy)\b",
    ),
    roles=_ROLES,
    sessions=_SESSIONS,
    rules=_RULES,
    vendors=vendors.GOOGLE,
    exit_codes={
        41: AUTH,
        **dict.fromkeys([42, 53, 54], TASK_FAILED),
        **dict.fromkeys([44, 52, 55], LAUNCH_FAILED),
        **{status % 256: status for status in _STATUSES},
    },
    streams_unseen=True,
)
