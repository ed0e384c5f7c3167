"""Gemini CLI, from Google.

A role becomes an approval mode, a policy file and a hook. Gemini CLI takes hooks and MCP servers only from its
settings, so it gets a home in the scratch folder: a copy of those settings, and links to all the rest.
"""

import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from turnout.agents import config_files, events
from turnout.agents.builtin import gemini_family as family
from turnout.agents.builtin.gemini_family import MORE_FOLDERS, SERVERS, SHELL, texts
from turnout.agents.builtin.gemini_hook import Roll
from turnout.agents.cli import (
    SECRETS,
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
from turnout.agents.denials import Denials, anchored
from turnout.agents.equipment import Configured, Equipment, Limit
from turnout.agents.events import Complaint, Done, Error, Event, Model, Retry, Session, Text, ToolResult, Usage
from turnout.agents.failures import AUTH, LAUNCH_FAILED, MODEL_UNAVAILABLE, OVERLOADED, QUOTA, RATE_LIMITED, TASK_FAILED
from turnout.agents.fields import Document, get, items, mapping, text, whole
from turnout.agents.gate import FILTERS
from turnout.agents.models import NO_LOGIN
from turnout.agents.reader import NO_REPLY_TO_A_TOOL, Reader, Reply, Tools, plan, tokens_written
from turnout.agents.rules import classes, rules, status_of, vendors
from turnout.table.settings import EDIT, FULL, READ, Role, Shortfall

# --- Settings and accounts ---


_SYSTEM_FOLDER = "/Library/Application Support/GeminiCli" if sys.platform == "darwin" else "/etc/gemini-cli"


_HOME, _STANDS_FOR = "GEMINI_CLI_HOME", "TURNOUT_SCRATCH_HOME"


def _home(call: Call) -> Path:
    """The folder that holds `.gemini`. For a launch with a home in the scratch folder, the one that it stands for."""
    scratch, _, real = call.environ.get(_STANDS_FOR, "").partition("\n")
    return Path(real) if real and scratch == call.environ.get(_HOME) else call.place(_HOME, "~")


def _layers(call: Call) -> list[Document]:
    """The system's defaults, and the settings of the user, the project and the system. A later one wins."""
    system = call.place("GEMINI_CLI_SYSTEM_SETTINGS_PATH", f"{_SYSTEM_FOLDER}/settings.json")
    defaults = call.place("GEMINI_CLI_SYSTEM_DEFAULTS_PATH", str(system.with_name("system-defaults.json")))
    own = [each / ".gemini/settings.json" for each in (_home(call), call.folder)]
    return [config_files.read(each) for each in (defaults, *own, system)]


def _settings(call: Call) -> Document:
    return config_files.merged(_layers(call))


def _trusts_the_project(call: Call) -> bool:
    """Whether it reads the project's settings. `--skip-trust` comes too late for that."""
    defaults, users, _, system = _layers(call)
    if said := call.environ.get("GEMINI_CLI_TRUST_WORKSPACE"):
        return said != "false"
    if get(config_files.merged([defaults, users, system]), "security", "folderTrust", "enabled") is False:
        return True
    file = call.place("GEMINI_CLI_TRUSTED_FOLDERS_PATH", str(_home(call) / ".gemini/trustedFolders.json"))
    for path, trust in sorted(config_files.read(file).items(), key=lambda rule: -len(rule[0])):
        if call.folder.resolve().is_relative_to(os.path.realpath(f"{path}/.." if trust == "TRUST_PARENT" else path)):
            return bool(trust != "DO_NOT_TRUST")
    return False


def _layers_in_force(call: Call) -> list[Document]:
    defaults, users, projects, system = _layers(call)
    return [defaults, users, projects if projects and _trusts_the_project(call) else {}, system]


def _variables(call: Call) -> Mapping[str, str]:
    home = _home(call)
    files = [*config_files.upwards(call.folder, ".gemini/.env", ".env"), home / ".gemini/.env", home / ".env"]
    return {**config_files.first_dotenv(files), **call.environ}


def _account(call: Call) -> Account:
    home, environ = _home(call), _variables(call)
    login = "" if home == call.place("", "~") else str(home)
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
    has_logged_in = (_home(call) / ".gemini/oauth_creds.json").is_file()
    if not kind and (variables.get("GOOGLE_GENAI_USE_GCA") == "true" or (has_logged_in and not has_other_means)):
        kind = _GOOGLE_LOGIN
    if kind == _GOOGLE_LOGIN and not any(map(variables.get, ["GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_PROJECT_ID"])):
        raise Unusable(_NOT_SERVED)
    return Offer(doubt="" if kind or has_other_means else NO_LOGIN)


_MODELS = Models(_configured_model, _offer, aliases=["pro"], maker="gemini")


# --- Roles ---


_MODE = Flag(["--approval-mode"], yields_to=r"(-y|--yolo)\b")
_POLICY = Flag(["--policy"])
_MODES = {READ: "default", EDIT: "auto_edit", FULL: "yolo"}
_WRITING = ["write_file", "replace"]
_READING = ["read_file", "grep_search", "glob", "list_directory"]
# Even in yolo mode, its file tools refuse these, and no setting changes that.
_ANY_FILE = (
    "You may change any file. For one that your file tools do not take, such as package.json, .env or a file outside "
    "the workspace, use the shell."
)


def _apply_role(role: Role, draft: Draft) -> None:
    has_gate = family.gets_the_gate(role, draft, (0, 72, 0), _why_it_runs_no_hook)
    if role.level:
        draft.set(_MODE, _MODES[role.level])
    if role.level == FULL:
        _allow_every_command(draft)
        draft.tell(_ANY_FILE)
    family.require_its_servers(draft, "turnout-allows-none")
    family.add_folders(draft, may_read_more=has_gate or role.level != EDIT)
    # --policy replaces the user's own policies, so pass those too. Ours goes first, as the first of equal rules wins.
    theirs = draft.take(_POLICY) or _usual_policies(draft.call)
    for path in (draft.file("policy.toml", _policy_for(role, draft, theirs, has_gate)), *theirs):
        draft.add("--policy", path)
    if has_gate or (draft.equipment.servers and not _is_sandboxed(draft.call)):
        _give_it_settings(draft, _settings_for(role, draft, has_gate))
    # Gemini CLI has no flag for instructions, so they go in the prompt. There, an unescaped `@name` attaches a file.
    draft.tell(re.sub(r"(?<!\\)@", r"\\@", role.instructions))


def _allow_every_command(draft: Draft) -> None:
    """If `tools.allowed` names one command, Gemini CLI denies all the others, even in yolo mode."""
    allowed = items(_settings(draft.call), "tools", "allowed")
    others = [str(each) for each in allowed if not re.match(r"(run_shell_command|ShellTool)\(", str(each))]
    if others != allowed:  # the flag replaces the setting, and needs a value
        draft.set(Flag(["--allowed-tools"]), ",".join(others or ["turnout-adds-none"]))


def _is_sandboxed(call: Call) -> bool:
    """In its sandbox it can follow no link to the real home, and start no program of Turnout's."""
    if said := _variables(call).get("GEMINI_SANDBOX"):
        return said.lower() not in ("0", "false")
    if said := " ".join(filter(Flag(["-s", "--sandbox"]).is_spelt, call.args)):
        return not re.search("--no-|=false", said)
    chosen = get(config_files.merged(_layers_in_force(call)), "tools", "sandbox")
    return bool(chosen.get("enabled") if isinstance(chosen, dict) else chosen)


def _why_it_runs_no_hook(call: Call) -> str:
    if get(config_files.merged(_layers_in_force(call)), "hooksConfig", "enabled") not in (None, True):
        return "its hooks are turned off"
    return "it runs in its sandbox" if _is_sandboxed(call) else ""


def _cannot_keep(role: Role, equipment: Equipment, call: Call) -> Iterator[Limit]:
    yield from family.folders_it_cannot_keep(equipment)
    with suppress(config_files.Unreadable):  # then its launch fails, and says why
        if not equipment.denials.is_empty and (reason := _why_it_runs_no_hook(call)):
            yield Limit("deny", f"the denied paths and commands, as {reason}")
        has_more = role.level == EDIT and family.folders_in_settings(call, _layers_in_force(call))
        if has_more and (reason := _why_it_runs_no_hook(call)):
            yield Limit("dirs", f"`edit` out of its includeDirectories, as {reason}")
        if any(each.is_required for each in equipment.servers) and _is_sandboxed(call):
            yield Limit("mcp", "the role's MCP servers, as it runs in its sandbox")
        if names := [each.name for each in equipment.servers]:
            yield from family.servers_it_cannot_keep(equipment, _turned_off(names, call), _logins(call))


def _turned_off(servers: Sequence[str], call: Call) -> list[str]:
    switches: Document = {}
    with suppress(config_files.Unreadable):  # Gemini CLI goes on without it too
        switches = config_files.read(_home(call) / ".gemini/mcp-server-enablement.json")
    disabled = [name for name in servers if get(switches, name.lower(), "enabled") is False]
    return [*disabled, *family.turned_off(servers, _layers_in_force(call))]


def _logins(call: Call) -> dict[str, str]:
    return family.logins_in(_home(call) / ".gemini/mcp-oauth-tokens.json")


def _settings_for(role: Role, draft: Draft, has_gate: bool) -> Document:
    """The user's settings, with the role's servers and Turnout's hooks."""
    layers = _layers_in_force(draft.call)
    users, own = layers[1], family.servers_in(layers, url_is_sse=False)
    servers = dict(mapping(users, "mcpServers"))
    for server in draft.equipment.servers:
        entry = family.entry_for(server, own.get(server.name))
        if "headers" in entry and not server.bound:  # it expands them once more, and there a backslash is the escape
            entry["headers"] = {name: value.replace("$", "\\$") for name, value in entry["headers"].items()}
        # A variable that is never set stands for its default, which is not expanded again.
        servers[server.name] = entry if server.bound else json.loads(json.dumps(entry).replace("$", "${-:-$}"))
    ours: Document = {}
    if has_gate:
        pairs = family.hooks_for(draft.gate(role, [SHELL], _WRITING, _READING), draft, layers)
        events_and_hooks = zip(["BeforeTool", "AfterTool"], pairs, strict=True)
        ours["hooks"] = {event: [*items(users, "hooks", event), *hooks] for event, hooks in events_and_hooks}
    if draft.awaited:  # only its debug log says that one of these did not start
        log = draft.file(f"{SECRETS}/debug.log", "")
        draft.export("GEMINI_DEBUG_LOG_FILE", log)
        hook = {"hooks": family.hooks_with(Roll(log, draft.awaited))}
        ours.setdefault("hooks", {})["BeforeAgent"] = [*items(users, "hooks", "BeforeAgent"), hook]
    if draft.equipment.denials.hidden:  # or `@key` in the prompt would attach any file with that in its name
        ours["context"] = {"fileFiltering": {"enableRecursiveFileSearch": False}}
    return config_files.merged([users, ours]) | {"mcpServers": servers}


def _give_it_settings(draft: Draft, settings: Document) -> None:
    """Its logins, sessions, extensions and memory stay where they are. It also takes `~` for this home."""
    real = _home(draft.call)
    draft.links["home/.gemini/settings.json"] = Path(draft.file(f"{SECRETS}/settings.json", json.dumps(settings)))
    for folder, passed_over in ((".", {".gemini"}), (".gemini", {"settings.json", "tmp", "history"})):
        with suppress(OSError):
            for name in sorted({*os.listdir(real / folder)} - passed_over):
                draft.links[os.path.normpath(f"home/{folder}/{name}")] = real / folder / name
    for name in ("tmp/", "history/"):  # a first session must outlive the attempt too
        draft.links[f"home/.gemini/{name}"] = real / ".gemini" / name
    draft.export(_HOME, str(draft.scratch / "home"))
    draft.export(_STANDS_FOR, f"{draft.scratch / 'home'}\n{real}")


def _usual_policies(call: Call) -> list[str]:
    home = _home(call) / ".gemini"
    return texts(config_files.read(home / "settings.json"), "policyPaths") or [str(home / "policies")]


# The policy file. The hook can only refuse a call, so this allows what the role needs, and holds if there is no hook.
# Its rules have the highest priority unless they say otherwise, and of equal rules the first that matches decides.

# The lists under `tools` that Gemini CLI turns into rules, with their decisions and priorities.
_RULES_IN_SETTINGS = {"exclude": ("deny", 400), "confirmationRequired": ("ask_user", 350), "allowed": ("allow", 300)}
_MODES_IN_A_RULE = {READ: "default", EDIT: "autoEdit", FULL: "yolo"}
_PATTERNS = {"argsPattern", "commandRegex", "subagent"}


def _policy_for(role: Role, draft: Draft, their_policies: Sequence[str], has_gate: bool) -> str:
    # In an unattended run, a model that leaves plan mode is then allowed everything. So deny plan mode.
    rules = [_policy_rule("deny", ["enter_plan_mode", "exit_plan_mode"])]
    if role.level in (READ, EDIT):
        if commands := [*role.commands, *((*family.WITH_THE_GATE, *FILTERS) if has_gate else ())]:
            theirs, mode = _their_rules(draft.call, their_policies, _layers(draft.call)), _MODES_IN_A_RULE[role.level]
            theirs = [each for each in theirs if _is_for_the_shell(each) and _applies(each, [mode])]
            rules += _rules_for_commands(commands, theirs, draft.call, has_gate)
        off = draft.equipment.tools_off(search="google_web_search", fetch="web_fetch")
        off += _WRITING if role.level == READ else ()
        rules.append(_policy_rule("deny", [SHELL, "discovered_tool_*", *off]))
    rules.append(_policy_rule("allow", "activate_skill", priority=0))  # any denial of the user's outranks it
    return "\n".join(map(_as_toml, [*rules, *_rules_for_servers(draft)]))


def _rules_for_commands(
    commands: Sequence[str], theirs: Sequence[Document], call: Call, has_gate: bool
) -> Iterator[Document]:
    """Repeats the user's rules for the shell in their own order, each `allow` narrowed to these commands."""
    if () < call.release < (0, 72, 0):  # there, an allowed command may send its output to any file
        yield _policy_rule("deny", SHELL, commandRegex=r'[^\x00]*>(?:[^&]|&[^12]|&[12][^ ;|&"])')
    for rule in (*theirs, {"decision": "allow"}):
        if rule.get("decision") != "allow":
            yield _repeated(rule)  # a question counts as a denial, since nobody is there to answer
        elif not rule.keys() & _PATTERNS:
            for prefix in texts(rule, "commandPrefix") or [""]:
                if both := [max(prefix, each, key=len) for each in commands if _overlap(prefix, each)]:
                    yield _policy_rule("allow", SHELL, commandPrefix=both, allowRedirection=has_gate)


def _rules_for_servers(draft: Draft) -> Iterator[Document]:
    for server in draft.equipment.servers:
        _, _, *stronger = layers = _layers_in_force(draft.call)
        if server.tools is not None and any(server.name in mapping(each, "mcpServers") for each in stronger):
            # That entry replaces ours, with its list of tools.
            yield from (_policy_rule("allow", each, mcpName=server.name) for each in server.tools)
            yield _policy_rule("deny", "*", mcpName=server.name)
        # `tools.core` denies all other tools, at a priority of 240.
        has_core = get(config_files.merged(layers), "tools", "core") is not None
        yield _policy_rule("allow", "*", mcpName=server.name, priority=250 if has_core and server.is_required else 0)


def _overlap(one: str, other: str) -> bool:
    return all(word == twin for word, twin in zip(one.split(), other.split(), strict=False))


def _their_rules(call: Call, policies: Sequence[str], layers: Sequence[Document]) -> list[Document]:
    """From the highest priority down."""
    found = []
    for path in (call.place("", each) for each in policies):
        for file in sorted(path.glob("*.toml")) if path.is_dir() else [path]:
            with suppress(config_files.Unreadable):  # Gemini CLI goes on without that file too
                rules = items(config_files.read(file, config_files.toml), "rule")
                found += [each for each in rules if isinstance(each, dict)]
    for layer in layers:
        for name, (decision, priority) in _RULES_IN_SETTINGS.items():
            for entry in texts(layer, "tools", name):
                tool, _, prefix = entry.replace("ShellTool", SHELL).removesuffix(")").partition("(")
                found.append(_policy_rule(decision, tool, priority=priority, commandPrefix=prefix))
    return sorted(found, key=lambda each: -(whole(each, "priority") or 0))


def _repeated(rule: Document) -> Document:
    """Only the fields that say what it matches, each of its proper type: a wrong one would void our whole file."""
    fields: Document = {key: text(rule, key) for key in (*sorted(_PATTERNS), "denyMessage")}
    fields["commandPrefix"] = texts(rule, "commandPrefix")
    return _policy_rule("deny", SHELL, **{key: value for key, value in fields.items() if value})


def _is_for_the_shell(rule: Document) -> bool:
    return bool({SHELL, "*"} & {*texts(rule, "toolName")}) and not rule.keys() & {"mcpName", "toolAnnotations"}


def _applies(rule: Document, modes: Sequence[str]) -> bool:
    """Whether the rule counts in an unattended run in one of these modes."""
    return not rule.get("interactive") and bool({*modes} & {*(texts(rule, "modes") or modes)})


def _policy_rule(decision: str, tools: str | list[str], **fields: object) -> Document:
    return {"toolName": tools, "decision": decision, "priority": 999, **fields}


def _as_toml(rule: Document) -> str:
    return "[[rule]]\n" + "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in rule.items())


# What its own settings hold, for when it is the primary.

# These are ignored for their bulk. Hiding them would break the project's commands on a CLI that confines those.
_BULK = r"[/*]*(node_modules|\.?venv|vendor|dist|build|out|target|coverage|__pycache__|\.git|.*\.(log|lock|pyc))[/*]*"


def _configured(call: Call) -> Configured:
    layers, home = _layers_in_force(call), _home(call) / ".gemini"
    servers = family.servers_in(_layers(call), url_is_sse=False)
    limits, commands = [*family.limits_on_servers(servers), *_blocking_hooks(layers, home)], []
    if get(config_files.merged(layers), "tools", "core") is not None:
        limits.append(Limit("tools", "tools.core in its settings"))
    policies = [f"{_SYSTEM_FOLDER}/policies", *call.values("--admin-policy")]
    policies += texts(config_files.merged(layers), "adminPolicyPaths")
    policies += family.listed(_POLICY, call.args) or _usual_policies(call)
    allowed: list[str] = []
    for rule in (each for each in _their_rules(call, policies, layers) if _applies(each, [*_MODES_IN_A_RULE.values()])):
        prefixes = texts(rule, "commandPrefix") or [""]
        if rule.get("decision") == "allow":
            allowed += prefixes if _is_for_the_shell(rule) else []
        elif server := text(rule, "mcpName"):
            limits.append(Limit("tools", f"its rule against a tool of {server}", server=server.strip("*")))
        elif (
            texts(rule, "toolName") == [SHELL]
            and not rule.keys() & _PATTERNS
            and not any(_overlap(one, other) and len(one) >= len(other) for one in allowed for other in prefixes)
        ):
            commands += [f"{each} *".strip() for each in prefixes]
        else:  # a pattern, a tool, or a denial with exceptions
            for tool in texts(rule, "toolName"):
                limits += family.limit_on_a_tool(f"its rule against {tool}", tool)
    ignored = [line.strip() for line in config_files.text_in(call.folder / ".geminiignore").splitlines()]
    ignored = [each for each in ignored if each and each[0] not in "#!" and not re.fullmatch(_BULK, each)]
    if any(not each.strip("/*") for each in ignored):  # the lines with a `!` then say what may be read
        limits.append(Limit("deny", "its .geminiignore, which hides all but a few files"))
        ignored = []
    hidden = [anchored(re.sub("^/", "./", each), str(call.folder), str(call.folder / "~")) for each in ignored]
    off = _turned_off([*servers, *family.servers_in_the_project(call)], call)
    return Configured(servers, list(_logins(call)), Denials(hidden, (), commands), list(dict.fromkeys(limits)), off)


def _blocking_hooks(layers: Sequence[Document], home: Path) -> Iterator[Limit]:
    if get(config_files.merged(layers), "hooksConfig", "enabled") is False:
        return
    turned_off = [name for each in layers for name in texts(each, "hooksConfig", "disabled")]
    places = ["the system's defaults", "~/.gemini/settings.json", ".gemini/settings.json", "the system's settings"]
    sources = dict(zip(places, layers, strict=True))
    for file in sorted(home.glob("extensions/*/hooks/hooks.json")):
        with suppress(config_files.Unreadable):
            sources[f"the extension {file.parts[-3]}"] = config_files.read(file)
    for where, settings in sources.items():
        for event in ("BeforeTool", "BeforeAgent", "BeforeModel"):
            yield from family.blocking_hooks(settings, event, where, turned_off)


def _shortfalls(role: Role) -> Iterator[Shortfall]:
    if role.effort:
        fix = "Set a thinking budget in its own settings, under modelConfigs."
        yield Shortfall("effort", False, "has no flag for `effort`, and ignores it", fix)


_MORE_COMMANDS = """background bg bug-memory chat commands compact corgi debug export-session footer gemma policies
    privacy profile shortcuts upgrade"""

_ROLES = Translation(
    _apply_role,
    instruction_files=["GEMINI.md"],
    shortfalls=_shortfalls,
    configured=_configured,
    cannot_keep=_cannot_keep,
    skill_folders=[".gemini/skills", ".agents/skills"],
    command_files=family.command_files(".gemini", lambda call: _home(call) / ".gemini", _MORE_COMMANDS)._replace(
        is_own=lambda name, _: name == "init"
    ),
    folder_flags=[MORE_FOLDERS],
    out_of_sight=[Flag(["-w", "--worktree"], False)],
    overrides=[
        Override(_MODE, "default|plan", bends=[EDIT, FULL]),
        Override(_MODE, "auto_edit", breaks=[READ], bends=[FULL]),
        Override(_MODE, breaks=[READ, EDIT]),
        Override(Flag(["-y", "--yolo"], False), breaks=[READ, EDIT]),
        Override(Flag(["--admin-policy"]), breaks=[READ, EDIT]),
        Override(SERVERS, bends=[READ, EDIT]),
        Override(MORE_FOLDERS, bends=[EDIT]),
    ],
)


# --- Sessions ---


def _sessions_folder(call: Call) -> Path:
    return _home(call) / ".gemini/tmp"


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
        r"blocked: the MCP server~did not start": 'Agent execution blocked: the MCP server "docs" did not start',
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
_STOPS = r"Loop detected|Maximum session turns|Agent execution (stopped|blocked: the MCP server)"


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
                for model, used in (mapping(stats, "models") or {"": stats}).items():
                    counts = whole(used, "input_tokens"), tokens_written(used), whole(used, "cached")
                    self.replies.append(Reply.of(f"all of {model}", model, *counts)._replace(is_a_sum=True))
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
    open_aliases=["auto"],
    account=_account,
    keys=lambda _: ["GEMINI_API_KEY", "GOOGLE_API_KEY"],
    reader=GeminiReader,
    rehearsal=Rehearsal(
        _setup,
        write=lambda path, content: ("write_file", {"file_path": path, "content": content}),
        read=lambda path: ("read_file", {"file_path": path}),
        shell=lambda command: ("run_shell_command", {"command": command}),
        mcp=lambda server, tool, given: (f"mcp_{server}_{tool}", given),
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
