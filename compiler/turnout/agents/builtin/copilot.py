"""GitHub Copilot CLI.

A role becomes a list of tools, and a plugin that runs `copilot_hook.py`. Only its session file counts tokens.
"""

import json
import os
import re
import shlex
import sys
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from turnout.agents import config_files, events
from turnout.agents.builtin import copilot_hook
from turnout.agents.cli import (
    SECRETS,
    Account,
    Call,
    Cli,
    CommandFiles,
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
    patch_that_adds,
)
from turnout.agents.denials import Denials, anchored, escaped, path_pattern
from turnout.agents.equipment import Configured, Equipment, Limit, Server, server_from
from turnout.agents.events import (
    COMPLETED,
    Activity,
    Background,
    Complaint,
    Done,
    Error,
    Event,
    Headroom,
    Model,
    Plan,
    Retry,
    Session,
    Text,
    ToolCall,
    ToolResult,
    Usage,
    Window,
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
from turnout.agents.fields import Document, get, items, mapping, number, text, total, whole
from turnout.agents.gate import files_of
from turnout.agents.reader import STOPPED_ON_A_CALL, Reader, Reply, plan
from turnout.agents.rules import classes, rules, status_of, vendors
from turnout.base.checkouts import up_to_the_top
from turnout.base.times import parse_moment
from turnout.errors import ConfigError
from turnout.table.settings import EDIT, FULL, READ, Role

# --- Settings and accounts ---


_TOKENS = ("COPILOT_GITHUB_TOKEN", "GH_TOKEN", "GITHUB_TOKEN")
_KEYS = ("COPILOT_PROVIDER_BEARER_TOKEN", "COPILOT_PROVIDER_API_KEY")


_FOLDER, _MORE_FOLDERS = Flag(["-C"]), Flag(["--add-dir"])


def _home(call: Call) -> Path:
    return call.place("COPILOT_HOME", "~/.copilot")


def _account(call: Call) -> Account:
    environ, login = call.environ, call.login("COPILOT_HOME", "~/.copilot")
    providers = _providers_file(call)
    if _has_own_provider(call):
        account = _at_own_provider(call, login)
    else:
        host = environ.get("COPILOT_GH_HOST") or environ.get("GH_HOST", "")
        token = next(filter(None, map(environ.get, _TOKENS)), "")
        account = Account("" if host == "github.com" else host, token, login, opaque="it has a GitHub login, not a key")
    if config_files.read(providers).get("providers"):  # one of these may serve the model instead
        return account._replace(login=str(providers), opaque=f"its providers are in {providers.name}")
    return account


def _at_own_provider(call: Call, login: str) -> Account:
    def setting(name: str) -> str:
        return call.environ.get(f"COPILOT_PROVIDER_{name}", "")

    endpoint, api = setting("BASE_URL"), setting("TYPE") or "openai"
    if command := setting("API_KEY_COMMAND"):
        return Account(endpoint, "", f"{login} {command}", opaque="its key comes from a command")
    key = next(filter(None, map(call.environ.get, _KEYS)), "")
    if api not in ("openai", "anthropic") or setting("WIRE_MODEL") or setting("HEADERS") or not key:
        return Account(endpoint, key, login, opaque="its provider is not asked by a plain key and the model's name")
    version = "/v1" if api == "anthropic" and not endpoint.rstrip("/").endswith("/v1") else ""
    return Account(endpoint, key, login, api, _KEYS, bool(setting("BEARER_TOKEN")), version=version)


def _keys(call: Call) -> list[str]:
    """GH_TOKEN and GITHUB_TOKEN are left out, as every agent's `gh` needs them."""
    providers = json.dumps(config_files.read(_providers_file(call)))
    command = call.environ.get("COPILOT_PROVIDER_API_KEY_COMMAND", "")
    return [_TOKENS[0], *_KEYS, *config_files.keys_named_in(f"{providers} {command}")]


def _providers_file(call: Call) -> Path:
    return call.place("COPILOT_PROVIDERS_CONFIG", str(_home(call) / "providers.json"))


def _has_own_provider(call: Call) -> bool:
    return bool(call.environ.get("COPILOT_PROVIDER_BASE_URL"))


def _workplace(call: Call) -> Path:
    return Path(os.path.realpath(call.folder.joinpath(*_FOLDER.values_in(call.args)[-1:])))


def _listed(call: Call, flag: str) -> list[str]:
    """The values of a flag that takes many: with commas between them, or as the arguments that follow it."""
    written: list[str] = []
    for index, argument in enumerate(call.args):
        if argument.partition("=")[0] == flag:
            following = takewhile(lambda each: not each.startswith("-"), call.args[index + 1 :])
            written += [argument.partition("=")[2], *following]
    return [each.strip() for text in written for each in re.findall(r"(?:\([^)]*\)|[^,])+", text) if each.strip()]


def _readable(files: Iterable[Path]) -> dict[Path, Document]:
    """Copilot CLI goes on without a file that it cannot read."""
    documents = {}
    for file in files:
        with suppress(config_files.Unreadable):
            documents[file] = config_files.read(file)
    return documents


def _users_settings(call: Call) -> Document:
    return config_files.merged(_readable(_home(call) / each for each in ("config.json", "settings.json")).values())


def _trusts_the_project(call: Call, opt_in: str) -> bool:
    """Only then does a run with a prompt load the project's hooks or servers. A variable opts in to each."""
    variables = ("COPILOT_ALLOW_ALL", f"GITHUB_COPILOT_PROMPT_MODE_{opt_in}")
    if "true" in map(call.environ.get, variables) or "--trust-folder" in call.args:
        return True
    folders = (each for each in items(_users_settings(call), "trustedFolders") if isinstance(each, str))
    return any(_workplace(call).is_relative_to(os.path.realpath(each)) for each in folders)


def _projects_settings(call: Call) -> list[Path]:
    top = up_to_the_top(_workplace(call))[-1]
    names = [f"{folder}/settings{kind}.json" for folder in (".claude", ".github/copilot") for kind in ("", ".local")]
    return [top / each for each in names] if _trusts_the_project(call, "REPO_HOOKS") else []


def _in_plugins(call: Call, *names: str) -> list[Path]:
    given = (_workplace(call) / each for each in call.values("--plugin-dir"))
    return [folder / name for folder in (*_home(call).glob("installed-plugins/*/*"), *given) for name in names]


def _servers_in(documents: Iterable[Document]) -> dict[str, Document]:
    entries = (mapping(each, "mcpServers") or each for each in documents)
    return {name: each[name] for each in entries for name in each if mapping(each, name)}


def _stored_servers(call: Call, *, of_the_project: bool) -> dict[str, Document]:
    in_project = config_files.upwards(_workplace(call), ".mcp.json", ".github/mcp.json") if of_the_project else ()
    files = [*_in_plugins(call, ".mcp.json"), _home(call) / "mcp-config.json", *reversed(list(in_project))]
    return _servers_in(_readable(files).values())


def _added_servers(call: Call) -> dict[str, Document]:
    documents = []
    for each in call.values("--additional-mcp-config"):
        with suppress(config_files.Unreadable):
            file = call._replace(folder=_workplace(call)).place("", each[1:])
            documents.append(config_files.read(file) if each[:1] == "@" else config_files.parsed(each, "its args"))
    return _servers_in(documents)


def _own_servers(call: Call) -> dict[str, Document]:
    return _stored_servers(call, of_the_project=_trusts_the_project(call, "WORKSPACE_MCP")) | _added_servers(call)


def _server(name: str, entry: Document) -> Server:
    """Copilot CLI also expands `$VAR`, without braces."""
    braced = json.loads(re.sub(r"\$([A-Za-z_]\w*)", r"${\1}", json.dumps(entry)))
    server, tools = server_from(name, braced), get(entry, "tools")
    has_a_login = any(entry.get(each) for each in ("oauthClientId", "oidc", "auth"))
    return server._replace(
        tools=list(map(str, tools)) if isinstance(tools, list) and "*" not in tools else None,
        bound="logs in through OAuth" if has_a_login else server.bound,
        entry=entry,
    )


_WRITING = ["create", "edit", "apply_patch"]
_MAY_WRITE = (EDIT, FULL, None)
_OF_OTHER_CLIS_TOO = ("view", "grep", "glob", "web_fetch", "web_search", "skill", "task")


def _configured(call: Call) -> Configured:
    settings = _users_settings(call)
    servers = {name: _server(name, entry) for name, entry in _own_servers(call).items()}
    # Its tokens may be in a keychain, but the client that it registered with each server is in this folder.
    clients = _readable((_home(call) / "mcp-oauth-config").glob("*.json")) if servers else {}
    known = {text(each, "serverUrl").rstrip("/") for each in clients.values()}
    logins = [name for name, each in servers.items() if each.url and each.url.rstrip("/") in known]
    disabled = set(map(str, items(settings, "disabledMcpServers"))) - set(call.values("--enable-mcp-server"))
    denied, excluded = _listed(call, "--deny-tool"), _listed(call, "--excluded-tools")
    off = {*disabled, *call.values("--disable-mcp-server"), *denied, *excluded}
    limits = [*_denied_tools(call, denied, excluded), *_blocking_hooks(call)]
    if items(settings, "deniedUrls") or _listed(call, "--deny-url"):
        limits.append(Limit("tools", "the denial of some addresses"))
    for name, server in servers.items():
        if items(server.entry, "excludeTools"):
            limits.append(Limit("tools", f"the `excludeTools` of the MCP server {name}", server=name))
    return Configured(servers, logins, _denials(call, denied, excluded), list(dict.fromkeys(limits)), off)


def _rule(written: str) -> tuple[str, str]:
    """A permission's kind, and its argument: `shell(git push)`."""
    kind, _, argument = written.partition("(")
    return kind, argument.removesuffix(")").strip()


def _denials(call: Call, denied: Sequence[str], excluded: Sequence[str]) -> Denials:
    def paths(wanted: str) -> list[str]:
        """A relative path counts at any depth."""
        named = (path for kind, path in map(_rule, denied) if kind == wanted and path)
        globs = (each if each.startswith(("/", "~/")) else f"**/{each}" for each in map(os.path.normpath, named))
        return [anchored(each, str(_workplace(call)), str(call.place("", "~"))) for each in globs]

    stems = [re.sub(r"[: ]\*$", "", stem) for kind, stem in map(_rule, denied) if kind == "shell"]
    commands = ["*"] if "bash" in excluded or {"", "*"} & set(stems) else [f"{each} *" for each in stems]
    return Denials(paths("read"), paths("write"), commands)


def _denied_tools(call: Call, denied: Sequence[str], excluded: Sequence[str]) -> Iterator[Limit]:
    for kind, argument in map(_rule, denied):
        if kind == "url":
            yield Limit("tools", "the denial of some addresses")
        elif kind == "write" and not argument:
            yield Limit("tools", "--deny-tool write", _MAY_WRITE)
        elif kind == "read" and not argument:
            yield Limit("tools", "--deny-tool read")
        elif kind not in _KINDS:
            yield Limit("tools", f"--deny-tool for the MCP server {kind}", server=kind)
    for tool in excluded:
        if tool in _WRITING:
            yield Limit("tools", f"--excluded-tools {tool}", _MAY_WRITE)
        elif tool in _OF_OTHER_CLIS_TOO:
            yield Limit("tools", f"--excluded-tools {tool}")
        else:  # a server's tool is `server-tool` or `server/tool`, and either name may have a dash in it
            ends = [each.start() for each in re.finditer("[-/]|$", tool)]
            yield from (Limit("tools", f"--excluded-tools {tool}", server=tool[:end]) for end in ends if end)
    if _listed(call, "--available-tools"):  # under `read` and `edit` it only adds to the role's list
        yield Limit("tools", "--available-tools", (FULL, None))
    if "--plan" in call.args or "plan" in call.values("--mode"):
        yield Limit("tools", "the plan mode", _MAY_WRITE)


def _blocking_hooks(call: Call) -> Iterator[Limit]:
    home, top, in_project = _home(call), up_to_the_top(_workplace(call))[-1], _projects_settings(call)
    files = _in_plugins(call, "hooks.json", "hooks/hooks.json")
    if _users_settings(call).get("disableAllHooks") is not True:
        files += [home / "config.json", home / "settings.json", *sorted(home.glob("hooks/*.json")), *in_project]
        files += sorted(top.glob(".github/hooks/*.json")) if in_project else []
    for file, document in ({} if _what_stops_hooks(call) else _readable(files)).items():
        is_the_projects = file.is_relative_to(top) and not file.is_relative_to(home)
        where = file.relative_to(top) if is_the_projects else file.name
        for event in mapping(document, "hooks"):
            if event.lower() in ("pretooluse", "permissionrequest") and items(document, "hooks", event):
                yield Limit("hooks", f"the {event} hook in {where}")


_MANAGED_SETTINGS = Path("/etc/github-copilot/managed-settings.json")


def _what_stops_hooks(call: Call) -> str:
    """The setting that turns off a plugin's hooks too, if there is one. The user's own `disableAllHooks` does not."""
    if get(_readable([_MANAGED_SETTINGS]).get(_MANAGED_SETTINGS), "allowManagedHooksOnly") is True:
        return "the administrator's allowManagedHooksOnly"
    in_project = config_files.merged(_readable(_projects_settings(call)).values())
    return "the project's disableAllHooks" if in_project.get("disableAllHooks") is True else ""


# --- The model that `init` writes ---


_AUTO = "auto"  # its help lists models that are retired, so it is not asked for one


def _configured_model(call: Call) -> str:
    home, project = _home(call), up_to_the_top(call.folder)[-1] / ".github/copilot"
    files = [home / "config.json", home / "settings.json", project / "settings.json", project / "settings.local.json"]
    variables = ["COPILOT_MODEL", "COPILOT_PROVIDER_MODEL_ID"] if _has_own_provider(call) else ["COPILOT_MODEL"]
    given = next(filter(None, map(call.environ.get, variables)), "")
    return given or text(config_files.merged(map(config_files.read, files)), "model")


def _offer(inquiry: Inquiry) -> Offer:
    if _has_own_provider(inquiry.call) and inquiry.call.model in ("", _AUTO):
        raise Unusable("it has a provider of your own, but no model. Set COPILOT_MODEL")
    return Offer()


_MODELS = Models(_configured_model, _offer, aliases=[_AUTO])


# --- Roles ---


_ALLOW_WRITING = "--allow-tool=write"
_EFFORT, _ALLOW_ALL = Flag(["--effort", "--reasoning-effort"]), Flag(["--yolo", "--allow-all"], False)
_TOOLS = Flag(["--available-tools"])
_INSTRUCTIONS_VARIABLE = "COPILOT_CUSTOM_INSTRUCTIONS_DIRS"
# `sql` is harmless: it keeps the to-do list, in a database that cannot reach other files.
_HARMLESS = ["view", "grep", "glob", "sql", "update_todo", "web_fetch"]
_SHELL = ["bash", "read_bash", "stop_bash", "list_bash"]
# A subagent gets no tool that its parent lacks, and the hook sees its calls.
_DELEGATING = ["task", "read_agent", "write_agent", "list_agents"]
# Allowed beside listed commands, as the model is told to shorten output with these. None can write or start a program.
_BLIND, _FILTERS = ("pwd", "ls", "echo", "true"), ("cat", "head", "tail", "grep", "wc")
_KINDS = ("shell", "write", "read", "url", "memory")  # of permissions. Any other word in a rule is a server's name
_SKILL_FOLDERS = (".github/skills", ".agents/skills", ".claude/skills")
# Models that take no effort. With a GitHub login, Copilot CLI refuses to start if one of these is given an effort.
_WITHOUT_EFFORT = r"auto$|gpt-4|claude-haiku-4|claude-sonnet-4(\.5)?$"


def _apply_role(role: Role, draft: Draft) -> None:
    _equip(role, draft)
    stopper = _what_stops_hooks(draft.call) if role.level in (READ, EDIT) or any(draft.equipment.denials) else ""
    if stopper and (role.level == EDIT or any(draft.equipment.denials)):
        raise ConfigError(f"Copilot CLI cannot keep the role, as {stopper} turns off Turnout's hook.")
    if stopper:
        draft.notes.append(f"Copilot CLI gets no git and no subagents, as {stopper} turns off Turnout's hook")
    elif role.level in (READ, EDIT) or any(draft.equipment.denials):
        _add_hook(role, draft)
    if role.level == FULL:
        draft.set(_ALLOW_ALL)
    elif role.level:
        _confine(role, draft, has_the_hook=not stopper)
    if role.effort and re.match(_WITHOUT_EFFORT, draft.call.model):
        draft.notes.append(f"{draft.call.model} takes no `effort` in Copilot CLI, and runs without one")
    elif role.effort:
        draft.set(_EFFORT, role.effort)
    if role.instructions:
        _instruct(role.instructions, draft)


def _cannot_keep(role: Role, equipment: Equipment, call: Call) -> Iterator[Limit]:
    if (role.level == EDIT or any(equipment.denials)) and (stopper := _what_stops_hooks(call)):
        kept = "`permissions: edit`" if role.level == EDIT else "the denials"
        yield Limit("hooks", f"{kept}, as {stopper} turns off Turnout's hook")


def _confine(role: Role, draft: Draft, *, has_the_hook: bool) -> None:
    """Enforces `read` or `edit`. The hook only refuses: if it approved a call, the user's denials would not count."""
    tools = [each for each in (*_HARMLESS, "skill") if each != "web_fetch" or draft.equipment.may_fetch]
    if role.level == EDIT:
        tools += _WRITING
    if has_the_hook:
        tools += [*_SHELL, *_DELEGATING]
    draft.add(f"--available-tools={','.join(tools)}")
    draft.set(Flag(["--allow-all-urls"], False))
    if role.level == READ:
        draft.add("--deny-tool=write")  # a denial outranks every approval
    elif _ALLOW_WRITING not in draft.call.args:
        draft.add(_ALLOW_WRITING)
    if has_the_hook:
        draft.add(*dict.fromkeys(f"--allow-tool=shell({_shell_rule(each)})" for each in ["git", *role.commands]))
    else:
        draft.add("--deny-tool=shell")
    # It finds the skills of the folders above its own, but may not read the files that they bring.
    for folder in (each / name for each in up_to_the_top(_workplace(draft.call))[1:] for name in _SKILL_FOLDERS):
        if os.path.isdir(folder) and not folder.is_symlink():
            draft.add("--add-dir", str(folder))


def _shell_rule(command: str) -> str:
    """The rule that allows a command. It names only the program, and the gate checks the rest."""
    return next((each for each in command.split() if "=" not in each), command) + ":*"


_DAY = 24 * 60 * 60


def _add_hook(role: Role, draft: Draft) -> None:
    """Adds a plugin that runs the hook. Without it, whatever the user once approved in this folder would be allowed."""
    folder, denials = _workplace(draft.call), draft.equipment.denials
    folders = [folder, *(folder / each for each in _MORE_FOLDERS.values_in(draft.call.args))]
    gate = draft.gate(role, ["bash"], [*_WRITING, "str_replace_editor"], ["view", *copilot_hook.SEARCHES])
    gate = gate._replace(folder_makers=["create"])
    if role.level == EDIT:
        gate = gate._replace(folders=list(map(str, folders)))
    if role.commands:  # `grep -r` would print a hidden file
        gate = gate._replace(commands=[*role.commands, *_BLIND, *(() if denials.hidden else _FILTERS)])
    if gate.denials.hidden:
        _hide_from_searches(gate.denials.hidden, draft)
    limits = copilot_hook.Limits(gate, None)
    if role.level in (READ, EDIT):
        above = (each for start in folders for each in config_files.upwards(start, ".github/agents", ".claude/agents"))
        agent_folders = list(map(str, dict.fromkeys([_home(draft.call) / "agents", *above])))
        limits = copilot_hook.Limits(gate._replace(may_redirect=False), agent_folders)
    argv = [sys.executable, "-I", "-S", copilot_hook.__file__, draft.file("plugin/limits.json", json.dumps(limits))]
    sign = str(draft.scratch / "plugin/has-run")
    commands = {"userPromptSubmitted": f": >{shlex.quote(sign)}", "preToolUse": shlex.join(argv)}
    # It would run the call if the hook timed out.
    hooks = {event: [{"type": "command", "bash": line, "timeoutSec": _DAY}] for event, line in commands.items()}
    draft.file("plugin/hooks.json", json.dumps({"version": 1, "hooks": hooks}))
    manifest = draft.file("plugin/plugin.json", json.dumps({"name": "turnout", "hooks": "hooks.json"}))
    draft.add("--plugin-dir", os.path.dirname(manifest))
    draft.awaited.append(sign)


def _hide_from_searches(patterns: Iterable[str], draft: Draft) -> None:
    """Its grep and glob run ripgrep, where an `--iglob` in a file of settings outranks the `--glob` of any call.

    ripgrep matches a path in the agent's folder from there, and any other as a whole.
    """
    folder, globs = _workplace(draft.call), []
    for pattern in patterns:
        globs += [pattern, *_rests_of(pattern.split("/")[1:], folder.parts[1:])]
    lines = ["--iglob=!/" + re.sub(r"\\.|[{}]|\s", _for_ripgrep, each, flags=re.S) for each in dict.fromkeys(globs)]
    own = config_files.text_in(draft.call.place("RIPGREP_CONFIG_PATH", os.devnull))
    draft.export("RIPGREP_CONFIG_PATH", draft.file("ripgreprc", "\n".join([own, *lines, ""])))
    draft.export("USE_TGREP", "false")  # the index with which it searches large repositories


def _for_ripgrep(found: re.Match[str]) -> str:
    """Braces are wildcards to it, and it reads its settings line by line, and trims each."""
    if found[0][-1].isspace():
        return "[ ]" if found[0][-1] == " " else "?"
    return f"\\{found[0][-1]}"


def _rests_of(glob: Sequence[str], folder: Sequence[str]) -> Iterator[str]:
    """What may be left of a glob once its start has matched the folder. Both come as lists of names.

    ripgrep cuts the folder off by its letters, so from /app it sees /app-lib/key as -lib/key.
    """
    if not (glob and folder):
        yield "/".join(glob) or "**"
    elif glob[0] == "**":
        yield from _rests_of(glob, folder[1:])
        yield from _rests_of(glob[1:], folder) if glob[1:] else ()
    elif re.fullmatch(path_pattern(f"/{glob[0]}"), f"/{folder[0]}", re.S):
        yield from _rests_of(glob[1:], folder[1:])
        if len(folder) == 1 and glob[0].endswith("*"):
            yield "/".join(["*", *glob[1:]])
    elif len(folder) == 1 and glob[0].startswith(escaped(folder[0])):
        yield "/".join(glob).removeprefix(escaped(folder[0]))


_PATIENT_START = str(Path(__file__).with_name("copilot_server.py"))
_MS_FOR_A_NAMED_SERVER = 3_600_000  # to start, and for each call
_DOLLAR = "TURNOUT_DOLLAR"  # it expands `$NAME` in a server's entry, and has no escape. But it does so only once


def _equip(role: Role, draft: Draft) -> None:
    equipment, call = draft.equipment, draft.call
    servers = {_server_name(each.name): each for each in equipment.servers if each.is_required or _is_needed(each)}
    for folder in equipment.dirs:
        draft.add("--add-dir", folder)
    if not equipment.has_other_servers:  # no flag turns them all off
        draft.set(Flag(["--disable-builtin-mcps"], False))
        wanted = {*servers, *call.values("--enable-mcp-server")}
        others = (name for name in _stored_servers(call, of_the_project=True) if name not in wanted)
        draft.add(*(f"--disable-mcp-server={name}" for name in others))
    if not servers:
        return
    own = _own_servers(call)
    entries = {name: _entry(each, is_own=each.entry == own.get(each.name)) for name, each in servers.items()}
    file = draft.file(f"{SECRETS}/servers.json", json.dumps({"mcpServers": entries}))
    draft.add("--additional-mcp-config", f"@{file}")
    draft.export(_DOLLAR, "$")
    for name in (name for name, each in servers.items() if each.is_required):
        draft.add(f"--enable-mcp-server={name}", f"--allow-tool={name}")
        if role.level in (READ, EDIT) or _TOOLS.gives_way_to(draft.own_args):
            draft.add(f"--available-tools={name}/*")
        draft.awaited.append(name)


def _is_needed(server: Server) -> bool:
    """Of one that the role does not name. It starts its own by itself, and does not start at all with a bad address."""
    return not server.bound and bool(server.argv or re.match(r"(?i)https?://[^\s/${}]+(/|$)", server.url))


def _server_name(name: str) -> str:
    """A name that is safe in a rule. With a server called `shell`, `--allow-tool=shell` would allow every command."""
    return f"{name}-mcp" if name.lower() in _KINDS else re.sub(r"[^\w.-]", "-", name)


def _entry(server: Server, *, is_own: bool) -> Document:
    def plain(words: str) -> str:
        return words.replace("$", f"${{{_DOLLAR}}}")

    entry: Document = {"timeout": _MS_FOR_A_NAMED_SERVER} if server.is_required else {}
    entry |= server.entry if is_own or server.bound else {}
    if server.url and not server.bound:
        headers = {name: plain(value) for name, value in server.headers.items()}
        entry |= {"type": "sse" if server.is_sse else "http", "url": plain(server.url), "headers": headers}
    elif not server.bound:
        program, *args = map(plain, [sys.executable, "-I", "-S", _PATIENT_START, *server.argv])
        entry = {key: entry[key] for key in entry if key not in ("env", "cwd")} | {"command": program, "args": args}
    tools = ["*"] if server.tools is None else list(server.tools)
    # With tools from its cache, it would not wait for the server.
    return entry | {"tools": tools, "disableToolCache": True}


def _instruct(instructions: str, draft: Draft) -> None:
    if "--no-custom-instructions" in draft.own_args or "," in str(draft.scratch):
        draft.tell(instructions)
        return
    # The heading keeps a first line of dashes from being read as front matter.
    file = draft.file("instructions/role.instructions.md", f"# Instructions for this job\n\n{instructions}")
    draft.export(
        _INSTRUCTIONS_VARIABLE,
        ",".join(filter(None, [draft.call.environ.get(_INSTRUCTIONS_VARIABLE), os.path.dirname(file)])),
    )


def _in_the_project(call: Call, *names: str) -> list[Path]:
    return [folder / name for folder in up_to_the_top(_workplace(call)) for name in names]


# In a run with a prompt it passes `/name` on to the model, which is left to guess that a skill is meant.
_COMMANDS = CommandFiles(
    folders=lambda call: _in_the_project(call, ".claude/commands"),
    skills=lambda call: [*_in_the_project(call, *_SKILL_FOLDERS), _home(call) / "skills"],
    fill=lambda written, called: written.replace("$ARGUMENTS", called.arguments),
    is_own=lambda name, _: name == "compact",
    text_prefix="Task: ",  # it trims a space
)


_ROLES = Translation(
    _apply_role,
    instruction_files=[".github/copilot-instructions.md", "AGENTS.md", "CLAUDE.md", "GEMINI.md"],
    flags=[_EFFORT],
    configured=_configured,
    cannot_keep=_cannot_keep,
    skill_folders=_SKILL_FOLDERS,
    command_files=_COMMANDS,
    folder_flags=[_FOLDER, _MORE_FOLDERS],
    out_of_sight=[Flag(["-w", "--worktree", "--cloud", "--connect"], False)],
    overrides=[
        Override(_ALLOW_ALL, breaks=[READ, EDIT]),
        Override(Flag(["--allow-all-tools"], False), breaks=[READ, EDIT]),
        Override(Flag(["--allow-tool"]), r"(?!.*\b(shell|write)\b).+"),  # a server's tools, or an address
        Override(Flag(["--allow-tool"]), "write", bends=[READ]),
        Override(Flag(["--allow-tool"]), bends=[READ, EDIT]),
        Override(_TOOLS, bends=[READ, EDIT, FULL]),
        Override(Flag(["--additional-mcp-config"]), bends=[READ, EDIT]),
        Override(Flag(["--enable-mcp-server"]), bends=[READ, EDIT]),
        Override(Flag(["--agent"]), bends=[READ, EDIT, FULL]),
        Override(Flag(["--plan"], False), bends=[EDIT, FULL]),
        Override(Flag(["--mode"]), "plan", bends=[EDIT, FULL]),
        Override(Flag(["--connect", "--cloud"], False), breaks=[READ, EDIT]),
        Override(Flag(["--share"], False), breaks=[READ]),  # this flag writes the session to a file
        Override(_MORE_FOLDERS, bends=[EDIT]),
        Override(_FOLDER, bends=[EDIT]),
    ],
)


# --- Sessions ---


_SESSION_FILE = "{}/events.jsonl"


def _sessions_folder(call: Call) -> Path:
    return _home(call) / "session-state"


def _begin_session(draft: Draft) -> str:
    """Gives a new session an id. Copilot CLI prints the id only in its last line, so a killed run never shows it."""
    session = str(uuid.uuid4())
    draft.add("--session-id", session)
    return session


def _resume(draft: Draft, past: PastSession) -> Copy | None:
    draft.add(f"--resume={past.id}")  # --session-id would start a new session if this one were gone
    return copy_to(_sessions_folder(draft.call), past, _SESSION_FILE)


_SESSIONS = Sessions(
    _sessions_folder,
    _resume,
    prevented_by=[
        Flag(["-r", "--resume", "--continue", "--session-id", "--connect", "--cloud", "--worktree", "--config-dir"])
    ],
    not_found="No session, task, or name matched|could not be loaded|Session file is corrupted",
    begin=_begin_session,
)


# --- Errors and output ---


# fmt: off
_RULES = [
    *rules(QUOTA, {
        # GitHub calls these rate limits, but they last for hours or days and hold for every model.
        r"(weekly|session) rate limit": "You've reached your weekly rate limit.",
        r"run out of your included": "You've run out of your included AI credits for the month.",
        r"premium request allowance": "You have exceeded your premium request allowance.",
        r"configure which license":
            "You have multiple GitHub Copilot licenses from organizations or enterprises. Configure which license",
    }),
    *rules(RATE_LIMITED, {
        r"exceeded your copilot token usage": "Sorry, you have exceeded your Copilot token usage.",
        r"(hit|reached) (a|the|your)( global)? rate limit": "You've hit the rate limit for this model.",
    }),
    # A limit of one session says nothing of the account.
    *rules(TASK_FAILED, {
        r"spending limit for this session": "You've reached the spending limit for this session.",
        r"session limit reached\W~(increase|AI credits)":
            "Session limit reached. Increase or unset the session limit to continue.",
        r"no prompt provided": "No prompt provided. Run in an interactive terminal or provide a prompt with -p",
    }),
    *rules(TASK_FAILED, {
        r"rejected the prompt as too long": "The provider rejected the prompt as too long, but automatic recovery",
    }, overflowed=True),
    *rules(UNREACHABLE, {
        r"user login.{0,100}fetch failed": "Failed to fetch OAuth user login: network fetch failed",
    }),
    *rules(AUTH, {
        r"authorization error": "Authorization error, you may need to run /login",
        r"no authentication information": "Error: No authentication information found.",
        r"token found but could not be validated": "Error: Authentication token found but could not be validated.",
        r"classic personal access tokens": "Error: Classic Personal Access Tokens (ghp_) are not supported by Copilot.",
        r"does not have copilot requests": "The provided personal access token (PAT) does not have Copilot Requests",
        r"access denied by (copilot )?policy": "Error: Access denied by policy settings",
        r"not (licensed|authorized) to use (this )?copilot": "You are not licensed to use Copilot.",
        r"copilot pro trials? (have been temporarily )?paused": "Error: Copilot Pro trial paused",
    }),
    *rules(LAUNCH_FAILED, {
        r"does not support reasoning effort":
            'Error: Model "auto" does not support reasoning effort configuration (requested: "xhigh").',
        r"reasoning effort \S+ is not supported":
            "Reasoning effort 'medium' is not supported for model 'claude-haiku-4.5'",
        r"no such agent:": "No such agent: reviewer, available: ",
    }, private=True),
    *rules(LAUNCH_FAILED, {
        r"no platform package found": "GitHub Copilot CLI: no platform package found. Reinstall with `npm install",
    }),
    *rules(MODEL_UNAVAILABLE, {
        r"no (supported )?model available": "No model available. Check policy enablement under GitHub Settings",
        r"(from --model flag is not available|not found on provider)":
            'Error: Model "gpt-5.2" from --model flag is not available.',
        r"no endpoints available for this model":
            "no endpoints available for this model under your current plan and policies",
    }),
    *rules(OVERLOADED, {
        r"no response was returned": "No response was returned. Send your message again to retry.",
    }, private=True),
    *rules(OVERLOADED, {
        r"due to a transient api error": "Request failed due to a transient API error. Retrying...",
    }),
    *rules(UNREACHABLE, {
        r"native model http request(?!.{0,300}time(d )?out)":
            "Failed native model HTTP request: error decoding response body: error reading a body from connection",
        r"response was interrupted": "Response was interrupted due to a server error. Retrying...",
    }),
]
# The `errorCode` of a failed request, or of the session.
_CODES = classes({
    QUOTA: "quota_exceeded billing_not_configured additional_spend_limit_reached user_weekly_rate_limited",
    RATE_LIMITED: "user_global_rate_limited user_model_rate_limited integration_rate_limited",
    MODEL_UNAVAILABLE: "model_not_supported no_available_model_endpoints",
    OVERLOADED: "model_overloaded",
    TASK_FAILED: "session_quota_exceeded model_max_prompt_tokens_exceeded",
})
# The `errorType` of a session's error. Any 429 is `rate_limit`, and an error of no listed type is `query`.
_TYPES = classes({
    AUTH: "authentication authorization",
    QUOTA: "quota",
    RATE_LIMITED: "rate_limit",
    TASK_FAILED: "context_limit",
})
# fmt: on
_COUNT_OF_RETRIES = r"(Execution failed: )?(Error: )?Failed to get response from the AI model;.{0,200}?Last error: "


def _complaint_from_words(message: str) -> Complaint:
    """An error with no status that Copilot CLI retried until it gave up is taken for the server's."""
    words, was_retried = re.subn(_COUNT_OF_RETRIES, "", message)
    return Complaint(words, fallback=OVERLOADED if was_retried and not status_of(Complaint(words)) else None)


def _complaint_from_request(failure: Document) -> Complaint:
    """From `model.call_failure`, whose message is the provider's error as JSON."""
    message = body = text(failure, "errorMessage")
    with suppress(ValueError, RecursionError):
        error = json.loads(body)
        message = text(error) or text(error, "message") or text(error, "error", "message") or body
    status, kind = _status(failure), _CODES.get(text(failure, "errorCode"))
    fallback = UNREACHABLE if failure.get("failureKind") == "transport" else None
    detail = "" if body == message else body
    return Complaint(message or "a request failed", status, detail, kind, fallback, overflowed=_overflowed(failure))


def _complaint_from_session(error: Document, last_request: Complaint | None) -> Complaint:
    """Reads `session.error`. Copilot CLI rewords some errors, so the last failed request supplies the original."""
    status, said = _status(error), _complaint_from_words(text(error, "message"))
    fallback = None if status else said.fallback
    kind = _CODES.get(text(error, "errorCode")) or _TYPES.get(text(error, "errorType"))
    if last_request is None or last_request.status != status:
        return Complaint(said.text, status, kind=kind, fallback=fallback, overflowed=_overflowed(error))
    if kind == AUTH and status == 403:  # Copilot CLI gives this type to every 403, even for a refused prompt
        kind = None
    return last_request._replace(
        text=said.text,
        detail=last_request.detail or last_request.text,
        kind=last_request.kind or kind,
        fallback=last_request.fallback or fallback,
        overflowed=last_request.overflowed or _overflowed(error),
    )


def _overflowed(data: Document) -> bool:
    return data.get("errorType") == "context_limit" or data.get("errorCode") == "model_max_prompt_tokens_exceeded"


def _status(data: Document) -> int | None:
    """The HTTP status, if it is an error's. An error inside a stream comes with status 200, which says nothing."""
    status = whole(data, "statusCode")
    return status if status and status >= 400 else None


_EVENT = r"(session|assistant|model|tool|user|subagent|system|agent)\.\w+|abort"
_SUMMARY = r"(Changes|Duration|Tokens|Resume|Requests|AI (Credits|Units)) {2,}\S"
_RETRYING = r"● ((Request failed|Response was interrupted) due to [\w ]{1,40}\. Retrying\.\.\.)"
_RETRYING += r"(\s+● Operation cancelled by user)?\Z"
_FILTERED = "The model returned no content because the response was blocked by content filtering."
_NO_HOOK = "it did not load Turnout's hook, so it cannot keep the role. Allow the hooks of plugins in Copilot CLI"
_ENDS_THE_TURN = ("policy_blocked", "compaction_static_context_blocked")


class CopilotReader(Reader):
    noise = rf"{_SUMMARY}|Package extraction took|Exiting…|Error executing prompt: .* after disposal has started"
    reached_the_model = r"Resume {2,}copilot --resume"
    whole_errors = re.escape(_FILTERED)
    lines_in_an_error = 12

    def __init__(self) -> None:
        super().__init__()
        self._work = _Work()
        self.subagents = self._work.subagents
        self._awaits_a_tool = False  # the last reply asked for a tool, and nothing has come of that yet
        self._is_open = self._has_asked = self._was_aborted = self._is_done = False
        self._streamed: list[str] = []  # streamed text that no `assistant.message` has repeated yet
        self._reply_goes_on = False
        self._failed_request: Complaint | None = None
        self._may_survive = False  # the last request was rejected, and no event has shown yet that the CLI went on
        self._failure: Complaint | None = None  # the first error that ended the turn
        self._has_a_last_word = False  # stderr has had a line that is not noise
        self._servers: dict[str, str] = {}  # the status of each
        # From the session file.
        self._usage, self._finish_reason, self._has_shut_down = Usage(None, None), "", False

    def event(self, event: Document) -> Iterable[Event] | None:
        kind, data = text(event, "type"), mapping(event, "data")
        if kind == "result" and "exitCode" in event and "sessionId" in event:
            return list(self._result(event))
        if not (re.fullmatch(_EVENT, kind) and "data" in event):
            return None
        opening, self._is_open = [] if self._is_open else [Session(self.given_session)], True
        is_a_subagents = bool(event.get("agentId") or data.get("parentToolCallId"))
        own = () if is_a_subagents else self._of_the_main_agent(kind, data)
        return [*opening, *self._of_the_start(kind, data), *self._of_any_agent(kind, data), *own]

    def _of_the_start(self, kind: str, data: Document) -> Iterator[Event]:
        """Awaited are the servers that the role names, and the file that the hook makes. It goes on without either."""
        if kind == "session.mcp_servers_loaded":
            self._servers |= {text(each, "name"): text(each, "status") for each in items(data, "servers")}
        elif kind == "session.mcp_server_status_changed":
            self._servers[text(data, "serverName")] = text(data, "status")
        elif kind in ("user.message", "assistant.turn_start"):
            awaited, self.awaited = self.awaited, ()
            for each in awaited:
                if os.path.isabs(each) and not os.path.exists(each):
                    yield self._fail(Complaint(_NO_HOOK, kind=LAUNCH_FAILED, private=True))
                elif (status := self._servers.get(each, "connected")) != "connected":
                    words = f'the MCP server "{each}" did not start in Copilot CLI: {status}'
                    yield self._fail(Complaint(words, kind=LAUNCH_FAILED, private=True))

    def _of_any_agent(self, kind: str, data: Document) -> Iterator[Event]:
        if kind.startswith("assistant.") and kind.endswith("_delta"):
            yield from self._survived()
            yield Activity()
        elif kind == "session.quota_observation":
            yield from _headroom_in_observation(mapping(data, "observation"))
        else:
            yield from self._work.events(kind, data)

    def _of_the_main_agent(self, kind: str, data: Document) -> Iterator[Event]:
        """A subagent's words are not the answer, and its failures do not end the run."""
        match kind:
            case "model.call_start":
                self._has_asked, self._streamed = True, []
            case "assistant.message_delta":
                self._streamed.append(text(data, "deltaContent"))
            case "assistant.turn_end" if self._streamed:
                # The reply hit its length limit. The CLI asks for the rest, and its message will hold only the rest.
                yield Text("".join(self._streamed), continues=self._reply_goes_on)
                self._streamed, self._reply_goes_on = [], True
            case "assistant.message":
                yield from self._message(data)
            case "model.call_failure" if _is_the_main_agents(data):
                yield from self._request_failed(data)
            case "session.error" if data.get("errorType") not in ("model_call", "hook"):  # not fatal
                yield self._fail(_complaint_from_session(data, self._failed_request))
            case "session.warning" if data.get("warningType") in _ENDS_THE_TURN:
                yield self._fail(Complaint(text(data, "message"), kind=TASK_FAILED))
            case "session.task_complete" if data.get("success") is not False and text(data, "summary"):
                yield Text(text(data, "summary"))
            case "session.model_change" if _is_its_own_switch(data):
                yield Model(text(data, "newModel"), changed=True)
            case "tool.execution_start" | "tool.execution_complete":
                self._awaits_a_tool = False
            case "abort":
                self._was_aborted = True

    def _message(self, data: Document) -> Iterator[Event]:
        said, self._has_asked, self._failed_request = text(data, "content"), True, None
        yield from self._survived()
        yield Model(text(data, "model"))
        self._awaits_a_tool = bool(items(data, "toolRequests"))
        if said == _FILTERED and not items(data, "toolRequests"):  # the CLI's own notice, sent as if it were the answer
            yield self._fail(Complaint(said, kind=TASK_FAILED))
        elif said.strip():
            yield Text(said, continues=self._reply_goes_on or bool(data.get("chunkIndex")))
        self._streamed, self._reply_goes_on = [], False

    def _request_failed(self, data: Document) -> Iterator[Event]:
        yield from self._survived()
        yield from _headroom_in_snapshots(mapping(data, "quotaSnapshots"))
        self._failed_request = complaint = _complaint_from_request(data)
        self._streamed = []
        # After most 4xx errors the CLI renews a token or shortens the history, and soon goes on or gives up.
        self._may_survive = 400 <= (complaint.status or 0) < 500 and complaint.status not in (408, 429)
        yield Error(complaint, final=False) if self._may_survive else Retry(complaint)

    def _survived(self) -> Iterator[Event]:
        """If the CLI has gone on after a rejected request, clears that error by starting a new turn."""
        if self._may_survive and not self._failure:
            yield Session(self.given_session)
        self._may_survive = False

    def _fail(self, complaint: Complaint) -> Error:
        self._failure = self._failure or complaint
        return Error(self._failure)

    def _result(self, result: Document) -> Iterator[Event]:
        yield from self._work.end()
        if text(result, "sessionId") != self.given_session or not self._is_open:
            yield Session(text(result, "sessionId"))
        if self._failure:
            yield Error(self._failure)
        elif result.get("outcome") == "blocked":
            reason = text(result, "blocker", "reason")
            yield Error(Complaint(f"it says that it is blocked. {reason}".strip(), kind=TASK_FAILED))
        elif result["exitCode"] != 0 or self._was_aborted:
            yield Error(self._failed_request or Complaint("its turn was stopped" if self._was_aborted else ""))
        elif not self._has_asked:  # a hook, or a command such as /compact
            yield Error(Complaint("it sent no request to the model", kind=TASK_FAILED))
        elif self._awaits_a_tool:
            yield Error(Complaint(STOPPED_ON_A_CALL))
        else:
            self._is_done = True
            yield Done()
            yield from self._cut_off()

    def session_record(self, record: Document) -> Iterator[Event]:
        if record.get("type") == "session.usage_record":
            used, so_far = mapping(record, "data", "usage"), self._usage
            self._usage = Usage(
                total(so_far.input_tokens, whole(used, "inputTokens")),
                total(so_far.output_tokens, whole(used, "outputTokens")),
            )
            counts = (whole(used, f"{name}Tokens") for name in ("input", "output", "cacheRead", "cacheWrite"))
            is_last = _is_the_main_agents(used) and not record.get("agentId") and used.get("finishReason") == "stop"
            self.replies.append(Reply.of("", text(used, "model"), *counts)._replace(is_last=is_last))
            yield self._usage
            yield from _headroom_in_snapshots(mapping(used, "quotaSnapshots"))
            if _is_the_main_agents(used) and not record.get("agentId"):
                self._finish_reason = text(used, "finishReason")
        elif record.get("type") == "session.shutdown":
            self._has_shut_down = True
            yield from self._cut_off()

    def _cut_off(self) -> Iterator[Event]:
        """Turns a success into an error if the reply was cut off, which Copilot CLI does not report as a failure.

        That is known only after both the result on stdout and the shutdown in the session file, in either order.
        """
        if self._is_done and self._has_shut_down and self._finish_reason in ("length", "content_filter"):
            yield Error(Complaint(f"the reply was cut off, with reason {self._finish_reason}", kind=TASK_FAILED))

    def stderr(self, line: str) -> Iterable[Event]:
        self._has_a_last_word |= bool(self.without_noise([line]))
        return ()

    def error_on_stdout(self, stdout: str, *, failed: bool) -> bool:
        """In text mode, a run that was killed between two tries shows only a notice."""
        is_between_tries = failed and not self._has_a_last_word and re.search(_RETRYING, stdout)
        return bool(is_between_tries) or super().error_on_stdout(stdout, failed=failed)

    def complaint(self, message: str) -> Complaint:
        notice = re.search(_RETRYING, message)
        return _complaint_from_words(notice[1] if notice else message)


def _is_its_own_switch(change: Document) -> bool:
    """The CLI reports the model that it begins with, and a new effort, in the same way."""
    is_unasked = bool(change.get("cause")) or change.get("source") == "automatic"
    return is_unasked and change.get("previousModel") != change.get("newModel")


def _is_the_main_agents(request: Document) -> bool:
    """Whether a request is the main agent's. The CLI also asks for summaries and titles, and goes on if those fail."""
    purpose = text(request, "interactionType")
    is_an_aside = purpose not in ("", "conversation-agent", "conversation-user")
    return not is_an_aside and get(request, "source") in (None, "top_level")


_ACTIONS = {
    "bash": events.COMMAND,
    "view": events.READ,
    "create": events.EDIT,
    "edit": events.EDIT,
    "apply_patch": events.EDIT,
}
_DENIAL = r"Tool '[^']*' does not exist|Command blocked: "
_SHELL_ENDED = r"\n?<(?:shellId: (\S+) completed with exit code \d+|command with id: (\S+) stopped)>\s*\Z"
_SHELL_GOES_ON = r"<command (?:started in background with shellId: ([^\s>]+)|with shellId: (\S+) is still running)"


_Rows = list[tuple[Any, ...]]  # of the to-do list


class _Work:
    """Tracks a run's tool calls, to-do list and background work.

    Copilot CLI's event for background work is empty, so this counts shells and subagents as they start and end.
    """

    def __init__(self) -> None:
        self._calls: dict[str, ToolCall] = {}
        self._background: set[str] = set()
        self.subagents: set[str] = set()
        self._todos: _Rows = []

    def events(self, kind: str, data: Document) -> Iterator[Event]:
        match kind:
            case "tool.execution_start":
                yield self._call(data)
            case "tool.execution_complete":
                yield from self._result(data)
            case "subagent.started" if data.get("executionMode") == "background":
                self.subagents.add(text(data, "toolCallId"))
                yield from self._now_awaited(self._background | {text(data, "toolCallId")})
            case "subagent.completed" | "subagent.failed":
                self.subagents.discard(text(data, "toolCallId"))
                yield from self._now_awaited(self._background - {text(data, "toolCallId")})
            case "system.notification":
                yield from self._now_awaited(self._background - {text(data, "kind", "shellId")})

    def end(self) -> Iterator[Event]:
        return self._now_awaited(set())

    def _call(self, data: Document) -> ToolCall:
        call_id, name, given = text(data, "toolCallId"), text(data, "toolName"), data.get("arguments")
        given, action = given if isinstance(given, dict) else {"input": given}, _ACTIONS.get(name, events.OTHER)
        subjects = {events.COMMAND: text(given, "command"), events.READ: text(given, "path")}
        subject = "\n".join(files_of(given)) if action == events.EDIT else subjects.get(action, "")
        self._calls[call_id] = ToolCall(call_id, name, given, action, subject)
        return self._calls[call_id]

    def _result(self, data: Document) -> Iterator[Event]:
        call_id, code = text(data, "toolCallId"), whole(data, "shellExecution", "exitCode")
        call = self._calls.pop(call_id, ToolCall(call_id, "", {}))
        error, output = text(data, "error", "message"), text(data, "result", "content")
        denied = text(data, "error", "code") in ("denied", "rejected") or bool(re.match(_DENIAL, error))
        if call.name.endswith("bash") and (ended := re.search(_SHELL_ENDED, output[-200:])):
            output = output.removesuffix(ended[0])
            yield from self._now_awaited(self._background - {ended[1] or ended[2]})
        elif call.name == "bash" and (goes_on := re.search(_SHELL_GOES_ON, output[-1000:])):
            yield from self._now_awaited(self._background | {goes_on[1] or goes_on[2]})
        yield ToolResult(call_id, output or error, not data.get("success") or bool(code), code, denied)
        if call.name == "sql" and data.get("success") and "todos" in text(call.input, "query").lower():
            yield from self._plan_after(text(call.input, "query"))

    def _plan_after(self, query: str) -> Iterator[Event]:
        before, self._todos = self._todos, _todos_after(query, self._todos)
        if self._todos != before:
            yield _as_plan(self._todos)

    def _now_awaited(self, tasks: set[str]) -> Iterator[Event]:
        before, self._background = self._background, tasks
        if tasks != before:
            yield Background(len(tasks))


_TODO_TABLES = """
    PRAGMA max_page_count = 1000;
    CREATE TABLE todos (id TEXT PRIMARY KEY, title TEXT, description, status TEXT, created_at, updated_at);
    CREATE TABLE todo_deps (todo_id, depends_on);
"""
_SQL_FUNCTIONS = ("datetime", "current_timestamp", "coalesce", "count", "like")
_LONGEST_TEXT, _MOST_INSTRUCTIONS, _MOST_ROWS = 100_000, 100_000, 200


def _todos_after(query: str, rows: _Rows) -> _Rows:
    """The rows of `todos` after the query. If a statement fails, the rest of the query is skipped.

    The model keeps its to-do list with SQL and no event shows the rows, so Turnout replays the SQL. As a model wrote
    it, it may touch only these tables in memory, and run only briefly.
    """
    import sqlite3  # imported here, as only a run with a plan needs it

    allowed = {sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE, sqlite3.SQLITE_TRANSACTION}
    allowed |= {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ}

    def authorize(action: int, _table: str | None, name: str | None, *_: str | None) -> int:
        is_allowed = action in allowed or (action == sqlite3.SQLITE_FUNCTION and name in _SQL_FUNCTIONS)
        return sqlite3.SQLITE_OK if is_allowed else sqlite3.SQLITE_DENY

    with closing(sqlite3.connect(":memory:", isolation_level=None)) as database:
        database.executescript(_TODO_TABLES)
        with suppress(sqlite3.Error, ValueError):
            database.executemany("INSERT INTO todos VALUES (?, ?, ?, ?, ?, ?)", rows)
            database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _LONGEST_TEXT)
            database.set_authorizer(authorize)
            database.set_progress_handler(lambda: 1, _MOST_INSTRUCTIONS)
            database.executescript(query[:_LONGEST_TEXT])
        with suppress(sqlite3.Error):
            return database.execute("SELECT * FROM todos ORDER BY rowid").fetchmany(_MOST_ROWS)
    return rows


def _as_plan(rows: _Rows) -> Plan:
    steps = ({"title": title, "status": COMPLETED if status == "done" else status} for _, title, _, status, *_ in rows)
    return plan(steps, "title")


_OF_THE_EDITOR = "completions"  # the quota for completions in an editor, which the CLI does not spend


def _headroom_in_snapshots(snapshots: Document) -> Iterator[Headroom]:
    """Reads a request's `quotaSnapshots`. Quotas that the plan lacks are listed as spent, so they are skipped."""
    limited = {
        name: each
        for name, each in snapshots.items()
        if name != _OF_THE_EDITOR and number(each, "entitlementRequests") and not get(each, "isUnlimitedEntitlement")
    }
    windows = tuple(
        Window(name, 1 - max(0, min(left, 100)) / 100, parse_moment(text(each, "resetDate")))
        for name, each in limited.items()
        if isinstance(left := get(each, "remainingPercentage"), int | float)  # below 0 once it is overdrawn
    )
    if windows:
        yield Headroom(windows, any(number(each, "overage") for each in limited.values()))


def _headroom_in_observation(observation: Document) -> Iterator[Headroom]:
    budget = mapping(observation, "budgetMetadata")
    snapshot = budget | {"entitlementRequests": budget.get("entitlement")}
    snapshot["isUnlimitedEntitlement"] = budget.get("unlimited")
    name = text(observation, "compatibilityKey") or text(observation, "quotaId")
    reset = budget.get("resetAtEpochMs")
    resets_at = reset / 1000 if isinstance(reset, int | float) and 0 < reset < 1e13 else None
    for headroom in _headroom_in_snapshots({name: snapshot}):
        yield headroom._replace(windows=(headroom.windows[0]._replace(resets_at=resets_at),))


# --- The whole CLI ---


def _setup(url: str, key: str, model: str) -> Setup:
    env = {"COPILOT_PROVIDER_BASE_URL": f"{url}/v1", "COPILOT_PROVIDER_API_KEY": key, "COPILOT_OFFLINE": "true"}
    # Newer GPT models edit with a tool that only this protocol can carry.
    return Setup({}, env | ({"COPILOT_PROVIDER_WIRE_API": "responses"} if re.match(r"gpt-[5-9]", model) else {}))


CLI = Cli(
    program="copilot",
    package="@github/copilot",
    oldest="1.0.92",
    models=_MODELS,
    args=["--model", "{model}", _ALLOW_WRITING, "--no-ask-user", "--no-auto-update", "--output-format", "json"],
    flags=[
        Flag(["--model"]),
        Flag(["--ask-user"], False),
        Flag(["--auto-update"], False),
        Flag(["--output-format"]),
    ],
    asks_for_events="--output-format[ =]json",
    account=_account,
    keys=_keys,
    reader=CopilotReader,
    rehearsal=Rehearsal(
        _setup,
        write=lambda path, content: ("create", {"path": path, "file_text": content}),
        read=lambda path: ("view", {"path": path}),
        shell=lambda command: ("bash", {"command": command, "description": "Run a command"}),
        patch=lambda path, content: ("apply_patch", {"input": patch_that_adds(path, content)}),
        mcp=lambda server, tool, given: (re.sub(r"[^\w-]", "-", f"{_server_name(server)}-{tool}"), given),
        leads_away=r"--(agent|additional-mcp-config|plugin-dir|config-dir|remote\S*|cloud|connect|share-gist)\b",
    ),
    roles=_ROLES,
    sessions=_SESSIONS,
    rules=_RULES,
    vendors=vendors.ALL,
    session_file=lambda call, session: (_sessions_folder(call), _SESSION_FILE.format(session)),
    reports_headroom=True,
    streams_unseen=True,
)
