"""Qwen Code, Alibaba's CLI.

A role becomes flags, a hook, and a file of system settings, which outrank all others. Its output is the message stream
that Claude Code prints too.
"""

import glob
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar, NamedTuple

from turnout.agents import config_files, events, schemas, skills
from turnout.agents.builtin import gemini_family as family
from turnout.agents.builtin.gemini_family import MORE_FOLDERS, SERVERS, SHELL, texts
from turnout.agents.builtin.gemini_hook import Definitions
from turnout.agents.cli import (
    REDIRECTIONS,
    SECRETS,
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
from turnout.agents.denials import Denials, escaped
from turnout.agents.equipment import Configured, Equipment, Limit, Server
from turnout.agents.events import Background, Complaint, Done, Error, Event, Model, Retry, ToolCall, ToolResult, Usage
from turnout.agents.failures import AUTH, LAUNCH_FAILED, OVERLOADED, TASK_FAILED, TIMEOUT, UNREACHABLE
from turnout.agents.fields import Document, get, items, mapping, text, whole
from turnout.agents.message_stream import MessageStreamReader, blocks, said_in
from turnout.agents.models import NO_LOGIN
from turnout.agents.reader import MIX, Reply, Tools, plan, tokens_written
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
_SCHEMA, _APPENDED, _MCP_CONFIG = Flag(["--json-schema"]), Flag(["--append-system-prompt"]), Flag(["--mcp-config"])
_ALLOWED, _EXCLUDED = Flag(["--allowed-tools"]), Flag(["--exclude-tools"])
_WITHOUT_HOOKS = Flag(["--bare", "--safe-mode"], False)
_FILE_TOOLS = ["edit", "write_file", "notebook_edit"]
_READ_TOOLS = ["read_file", "grep_search", "glob", "list_directory", "lsp", r"\w+_image", r"omni_\w+", "artifact"]
_SKILL_FOLDERS = [".qwen/skills", ".agents/skills"]
# Tools that could get around the role by running code or writing files.
_WAYS_OUT = """create_sub_session team_create workflow exec monitor enter_worktree exit_worktree enter_plan_mode
    exit_plan_mode save_memory image_gen artifact cron_create"""
_OTHER_CLIS = ["agent(claude-code)", "agent(codex)"]  # built-in subagents that no hook of ours would reach
# Qwen Code does not check the command inside a substitution, so these are denied. It puts spaces around a bracket
# before it compares, hence the variants.
_SUBSTITUTIONS = ("*$(*", "*$ (*", "*`*", "*<(*", "*> (*")
_HARMLESS = ["pwd", "ls", "cat", "head", "tail", "wc", "echo", "true"]  # it runs these beside any listed command
# By itself it gives a remote server 5 seconds and then works without it, and leaves the model to search for tools.
_FOR_EVERY_SERVER: Document = {"discoveryTimeoutMs": 60_000, "alwaysLoadTools": True}


def _apply_role(role: Role, draft: Draft) -> None:
    _choose_login(draft)
    has_gate = family.gets_the_gate(role, draft, (0, 23, 0), _why_it_runs_no_hook)
    ours: Document = {"model": {"reasoningEffort": role.effort}} if role.effort else {}
    if role.level == FULL:
        draft.set(_MODE, "yolo")
        if asked := _their_rules(draft.call, "ask"):  # yolo mode would answer yes
            draft.add("--exclude-tools", ",".join(_anchored(each, draft) for each in asked))
    elif role.level:
        ours |= _confine(role, draft, has_gate)
    family.require_its_servers(draft, "")
    family.add_folders(draft, may_read_more=True)
    if has_gate:
        ours["hooks"] = _hooks(role, draft)
        draft.add("--exclude-tools", ",".join(_OTHER_CLIS))
    bound = _give_it_servers(draft) if draft.equipment.servers else {}
    if ours or bound:
        system = config_files.merged([config_files.read(_system_file(draft.call)), ours])
        system |= {"mcpServers": mapping(system, "mcpServers") | bound} if bound else {}
        draft.export(_DEFAULTS_VARIABLE, str(_defaults_file(draft.call)))
        draft.export(_SYSTEM_VARIABLE, draft.file("settings.json", json.dumps(system)))
    if schema := schemas.for_a_tool(role.output_schema):
        draft.set(_SCHEMA, schema)
    if role.level in (READ, EDIT) and not has_gate:  # then it has no tool for skills
        own = (skill for each in _SKILL_FOLDERS for skill in skills.in_folder(draft.call.folder / each))
        draft.tell(skills.offer(each for each in own if skills.is_in_the_repository(each.file, draft.call)))
    both = "\n\n".join([*_APPENDED.values_in(draft.call.args), role.instructions])
    if role.instructions and fits_an_argument(both):
        draft.take(_APPENDED)
        draft.add(f"--append-system-prompt={both}")
    else:
        draft.tell(role.instructions)


def _why_it_runs_no_hook(call: Call) -> str:
    settings = _settings(call)
    own, shared = _variables_in_files(call, settings)
    switches = (text({**own, **shared, **call.environ}, each) for each in ("QWEN_CODE_SAFE_MODE", "QWEN_CODE_SIMPLE"))
    is_switched = any(each.strip().lower() in ("1", "true", "yes", "on") for each in switches)
    is_off = is_switched or settings.get("disableAllHooks") or _WITHOUT_HOOKS.gives_way_to(call.args)
    return "its hooks are turned off" if is_off else ""


def _confine(role: Role, draft: Draft, has_gate: bool) -> Document:
    """Enforces `read` or `edit`, and returns the settings for that.

    The mode is `default`, because auto-edit would allow writes outside the project.
    """
    # Lists of rules are merged, so only a null removes what the user's and the project's settings allow.
    ours: Document = {"permissions": None, "tools": {"allowed": []}}
    ours["memory"] = {"enableAutoSkill": False}  # that feature writes into the project after a turn
    draft.set(_MODE, "default")
    denied, commands = _WAYS_OUT.split(), list(role.commands)
    if has_gate:
        commands += family.WITH_THE_GATE
        allowed = ["skill", "agent"]
        if not re.search("(?i)web_?fetch", " ".join(_ALLOWED.values_in(draft.own_args))):
            denied.append("web_fetch")  # a subagent has auto-edit, and a skill may allow tools
    else:
        allowed = []
        denied += ["skill", "agent", "edit(//**/.git)", "edit(//**/.git/**)"]
        denied += [f"{SHELL}({each})" for each in (*_SUBSTITUTIONS, *REDIRECTIONS)] if commands else [SHELL]
    allowed += [f"{SHELL}({each} *)" for each in commands]
    if role.level == READ:
        denied += _FILE_TOOLS
    else:
        folders = [draft.call.folder, *map(Path, draft.equipment.dirs)]
        allowed += [f"{tool}(/{_literal(folder)}/**)" for folder in folders for tool in ("edit", "write_file")]
    for rule in allowed:
        draft.add("--allowed-tools", rule)
    # The null removes the user's denials too. An `ask` rule counts as one, since nobody is there to answer.
    denied += [_anchored(rule, draft) for kind in ("deny", "ask") for rule in _their_rules(draft.call, kind)]
    draft.add("--exclude-tools", ",".join(denied))
    return ours


def _their_rules(call: Call, kind: str) -> list[str]:
    return [rule for each in _layers(call) for rule in texts(each, "permissions", kind)]


def _hooks(role: Role, draft: Draft) -> Document:
    layers, gate = _layers(draft.call), draft.gate(role, [SHELL, "monitor"], _FILE_TOOLS, _READ_TOOLS)
    own = Denials(_configured(draft.call).denials.hidden)  # its own rules would not keep these out of a search
    gate = gate._replace(denials=gate.denials.plus(own))
    if gate.commands:  # a search by command would show the hidden files in a folder
        gate = gate._replace(commands=[*gate.commands, *_HARMLESS, *(() if gate.denials.hidden else ["grep"])])
    definitions = _definitions(draft.call) if role.level in (READ, EDIT) else {}
    pairs = zip(["PreToolUse", "PostToolUse"], family.hooks_for(gate, draft, layers, definitions), strict=True)
    return {event: [*items(layers[-1], "hooks", event), *hooks] for event, hooks in pairs}


def _skill_folders(call: Call) -> list[Path]:
    more = [name for each in _layers(call) for name in texts(each, "skills", "directories")]
    folders = [*_SKILL_FOLDERS, str(_home(call) / "skills"), "~/.agents/skills", *more]
    return [call.place("", each) for each in folders]


def _definitions(call: Call) -> dict[str, Definitions]:
    """The hook reads a definition at the time of the call, as an agent that may edit could write one."""
    agents = [_home(call) / "agents", call.folder / ".qwen/agents"]
    return {
        "skill": Definitions("skill", [f"{glob.escape(str(each))}/*/SKILL.md" for each in _skill_folders(call)]),
        "agent": Definitions(
            "subagent_type",
            [f"{glob.escape(str(each))}/*.md" for each in agents],
            ["general-purpose", "explore", "fork"],
        ),
    }


def _give_it_servers(draft: Draft) -> Document:
    """Returns those that are bound to it, as they were written: only in its settings does it expand variables."""
    own, entries = _own_servers(draft.call), _servers_in_args(draft.call)
    bound: Document = {}
    draft.take(_MCP_CONFIG)
    for server in draft.equipment.servers:
        place = bound if server.bound and server.name not in entries else entries
        place[server.name] = _FOR_EVERY_SERVER | family.entry_for(server, own.get(server.name))
        draft.add("--allowed-tools", f"mcp__{server.name}")
    draft.add("--mcp-config", draft.file(f"{SECRETS}/servers.json", json.dumps({"mcpServers": entries})))
    return bound


def _servers_in_args(call: Call) -> Document:
    found: Document = {}
    for given in _MCP_CONFIG.values_in(call.args):
        is_inline = given.lstrip().startswith("{")
        document = config_files.parsed(given, "--mcp-config") if is_inline else config_files.read(call.folder / given)
        found |= mapping(document, "mcpServers") if "mcpServers" in document else document
    return found


def _own_servers(call: Call) -> dict[str, Server]:
    """It reads .mcp.json too, but of those servers only one for which it has a login is its own."""
    logins, layers = _logins(call), _layers(call)
    shared = {name: entry for name, entry in family.servers_in_the_project(call).items() if name in logins}
    for entry in shared.values():
        if text(entry, "type") == "http":
            entry["httpUrl"] = entry.pop("url", "")
    given = [{"mcpServers": shared}, *layers[2:], {"mcpServers": _servers_in_args(call)}]
    return family.servers_in([*layers[:2], *given], url_is_sse=True)


def _logins(call: Call) -> dict[str, str]:
    return family.logins_in(_home(call) / "mcp-oauth-tokens.json")


def _anchored(rule: str, draft: Draft) -> str:
    """A rule about a relative path, with the job's folder put before that path.

    Qwen Code would do so itself, but then read the brackets and stars in the folder's name as a pattern.
    """
    relative = re.fullmatch(r"(read|read_?file|edit|write|write_?file)\((?:\./|/(?!/)|(?![/~]|\.\.))(.+)", rule, re.I)
    return f"{relative[1]}(/{_literal(draft.call.folder)}/{relative[2]}" if relative else rule


def _literal(folder: Path) -> str:
    return re.sub(r"[^\w/.\x80-\U0010ffff-]", lambda odd: f"\\x{ord(odd[0]):02x}", str(folder.resolve()))


def _cannot_keep(_: Role, equipment: Equipment, call: Call) -> Iterator[Limit]:
    yield from family.folders_it_cannot_keep(equipment)
    with suppress(config_files.Unreadable):  # then its launch fails, and says why
        if not equipment.denials.is_empty and (reason := _why_it_runs_no_hook(call)):
            yield Limit("deny", f"the denied paths and commands, as {reason}")
        if names := [each.name for each in equipment.servers]:
            yield from family.servers_it_cannot_keep(equipment, family.turned_off(names, _layers(call)), _logins(call))


# The other names that a rule or a hook may have for a tool.
_ALIASES = {
    "Bash|Shell": SHELL,
    "Read|ReadFile": "read_file",
    "Write|WriteFile": "write_file",
    "Grep|SearchFiles": "grep_search",
    "Glob|FindFiles": "glob",
    "ListFiles|ReadFolder": "list_directory",
    "Agent|Task": "agent",
    "Edit": "edit",
    "NotebookEdit": "notebook_edit",
    "Skill": "skill",
    "WebFetch": "web_fetch",
    "WebSearch": "web_search",
}


def _with_own_names(written: str) -> str:
    for aliases, name in _ALIASES.items():
        written = re.sub(rf"\b({aliases})(Tool)?\b", name, written)
    return written


def _configured(call: Call) -> Configured:
    layers, servers = _layers(call), _own_servers(call)
    limits = list(family.limits_on_servers(servers))
    if any(texts(each, "tools", "core") for each in layers) or call.values("--core-tools"):
        limits.append(Limit("tools", "its list of core tools"))
    rules = [*_their_rules(call, "deny"), *_their_rules(call, "ask"), *family.listed(_EXCLUDED, call.args)]
    rules += [rule for each in layers for key in ("exclude", "disabled") for rule in texts(each, "tools", key)]
    hidden: list[str] = []
    read_only: list[str] = []
    commands = []
    for written, _, about in (rule.strip().removesuffix(")").partition("(") for rule in rules):
        tool = _with_own_names(written.strip())
        if tool == SHELL:
            commands.append(about.replace(":*", " *") if "*" in about else f"{about} *".strip())
        elif tool in (*_FILE_TOOLS, *_READ_TOOLS[:4]) and about and not re.search(r"[{(]", about):
            (read_only if tool in _FILE_TOOLS else hidden).append(_as_a_glob(about, call))
        else:
            limits += family.limit_on_a_tool(f"its rule against {written}", tool)
    if not _why_it_runs_no_hook(call):
        places = ["the system's defaults", "~/.qwen/settings.json", ".qwen/settings.json", "the system's settings"]
        for where, layer in zip(places, layers, strict=True):
            groups = [each for each in items(layer, "hooks", "PreToolUse") if isinstance(each, dict)]
            groups = [each | {"matcher": _with_own_names(text(each, "matcher"))} for each in groups]
            limits += family.blocking_hooks({"hooks": {"PreToolUse": groups}}, "PreToolUse", where)
            limits += family.blocking_hooks(layer, "UserPromptSubmit", where)
    off = family.turned_off([*servers, *family.servers_in_the_project(call)], layers)
    denials = Denials(hidden, read_only, commands)
    return Configured(servers, list(_logins(call)), denials, list(dict.fromkeys(limits)), off)


def _as_a_glob(path: str, call: Call) -> str:
    """In a rule, `//` is the root, and one `/` is the project."""
    if path.startswith("//"):
        return os.path.normpath(path[1:])
    folder = call.place("", "~") if path.startswith("~/") else call.folder
    return os.path.normpath(f"{escaped(str(folder))}/{path.removeprefix('~/')}")


_MORE_COMMANDS = """? advisor approval-mode arena branch btw cd compress-fast config connect context continue curator
    delete diff doctor dream effort export forget fork history import-config language login lsp output-style peers recap
    reload-plugins remember rename reset rollback status tag trust update workflows"""
# The commands and the bundled skills with which it does work when unattended.
_WORKING_COMMANDS = "batch coordinate dataviz goal init insight learn loop new-app review simplify summary"

_ROLES = Translation(
    _apply_role,
    instruction_files=["QWEN.md", "AGENTS.md"],
    flags=[_SCHEMA, Flag(["--auth-type"])],
    configured=_configured,
    cannot_keep=_cannot_keep,
    skill_folders=_SKILL_FOLDERS,
    command_files=family.command_files(".qwen", _home, _MORE_COMMANDS)._replace(
        suffixes=[".md", ".toml"], skills=_skill_folders, is_own=lambda name, _: name in _WORKING_COMMANDS.split()
    ),
    folder_flags=[MORE_FOLDERS],
    out_of_sight=[Flag(["--worktree"], False)],
    overrides=[
        Override(_MODE, "default", bends=[FULL]),
        Override(_MODE, "plan", bends=[EDIT, FULL]),
        Override(_MODE, "auto-edit|auto_edit|auto", breaks=[READ, EDIT], bends=[FULL]),
        Override(_MODE, breaks=[READ, EDIT]),
        Override(Flag(["-y", "--yolo"], False), breaks=[READ, EDIT]),
        Override(_ALLOWED, breaks=[EDIT]),
        Override(MORE_FOLDERS, bends=[EDIT]),
        Override(_MCP_CONFIG, bends=[READ, EDIT]),
        Override(SERVERS, bends=[READ, EDIT]),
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
_COUNTS = ("input", "output", "total", "cached_content")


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
        self.count({"id": MIX, "usage": usage})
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
        if dead := re.match(r"Warning: MCP server\(s\) failed to start: (.*)\. Continuing", line):
            for name in sorted({*dead[1].split(", ")} & {*self.awaited}):
                yield Error(Complaint(f'the MCP server "{name}" did not start', kind=LAUNCH_FAILED, private=True))
        if notice := re.match(r"Retrying in (\d{1,6})s \(attempt \S+\): (.*)", line):
            yield Retry(self.complaint(notice[2]), float(notice[1]))

    def session_record(self, record: Document) -> Iterator[Event]:
        """Reports failed requests. Qwen Code may retry silently for minutes, but logs each in its session file."""
        event = get(record, "systemPayload", "uiEvent")
        is_main = re.fullmatch(r"[^#]+########\d+", text(event, "prompt_id"))  # not a subagent, or a side query
        if text(event, "event.name") == "qwen-code.api_error" and is_main:
            yield Retry(Complaint(text(event, "error_message"), whole(event, "status_code")))
        is_a_subagents = "#" in text(event, "prompt_id") and not is_main
        if text(event, "event.name") == "qwen-code.api_response" and is_a_subagents:  # stdout has no counts of theirs
            read, written, both, cached = (whole(event, f"{each}_token_count") or 0 for each in _COUNTS)
            self.replies.append(Reply.of("", text(event, "model"), read, max(written, both - read), cached))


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
        mcp=lambda server, tool, given: (f"mcp__{server}__{tool}", given),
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
