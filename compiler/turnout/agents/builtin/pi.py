"""pi, a CLI for the models of many vendors.

A role becomes a list of tools, `pi_extension.mjs` for what its flags cannot say, and `pi_servers.ts` for MCP. pi exits
with 0 after a failed request, so only its events show a failure.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import ClassVar

from turnout.agents import config_files, events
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
    Invocation,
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
from turnout.agents.denials import Denials, as_a_glob, path_pattern
from turnout.agents.equipment import Configured, Equipment, Limit, Server, server_from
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
from turnout.agents.fields import Document, get, items, mapping, number, objects_in, text, total, whole
from turnout.agents.models import NO_LOGIN, is_superseded
from turnout.agents.reader import NO_REPLY_TO_A_TOOL, STOPPED_ON_A_CALL, Reader, Reply, Tools, usage_after
from turnout.agents.rules import rules, vendors
from turnout.base.checkouts import up_to_the_top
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


def _read_or_skip(file: Path) -> Document:
    """pi warns of a file that it cannot read, and goes on without it."""
    with suppress(config_files.Unreadable):
        return config_files.read(file)
    return {}


def _settings_folders(call: Call) -> list[Path]:
    """The user's, and the project's if pi trusts it. With nobody to ask, it trusts only what was decided before."""
    agent, folder = _agent_folder(call), Path(os.path.realpath(call.folder))
    saved = _read_or_skip(agent / "trust.json")
    flags = {"-a": True, "--approve": True, "-na": False, "--no-approve": False}
    decisions = [*map(flags.get, reversed(call.args)), *(saved.get(str(each)) for each in (folder, *folder.parents))]
    always = _read_or_skip(agent / "settings.json").get("defaultProjectTrust") == "always"
    is_trusted = next((each for each in decisions if isinstance(each, bool)), always)
    return [agent, folder / ".pi"] if is_trusted else [agent]


def _own_servers(call: Call) -> dict[str, Document]:
    entries: dict[str, Document] = {}
    for folder in _settings_folders(call):
        written = mapping(_read_or_skip(folder / "mcp.json"), "mcpServers")
        for name in written:
            is_whole = {"command", "url", "type"} & set(entry := mapping(written, name))
            if name in entries or is_whole:
                # pi sends a provider's token only to an address in the user's own file.
                entry = {key: entry[key] for key in entry if key != "auth" or folder == _agent_folder(call)}
                entries[name] = entry if is_whole else entries[name] | entry
    return entries


def _server(name: str, entry: Document, call: Call) -> Server:
    def as_reference(value: str) -> str:
        return re.sub(r"\$(?:([$!])|([A-Za-z_]\w*))", lambda each: each[1] or f"${{{each[2]}}}", value)

    def at_home(path: str) -> str:
        return str(call.place("", path)) if path.partition("/")[0] == "~" else path

    server = server_from(name, entry)
    if any(each.startswith("!") for each in (*server.env.values(), *server.headers.values())):
        server = server._replace(bound="gets a secret from a command")
    if entry.get("auth"):
        server = server._replace(bound="uses one of pi's logins")
    env, headers = ({key: as_reference(each[key]) for key in each} for each in (server.env, server.headers))
    return server._replace(argv=list(map(at_home, server.argv)), cwd=at_home(server.cwd), env=env, headers=headers)


def _namespace(server: str) -> str:
    return re.sub(r"\W", "_", f"mcp__{server}", flags=re.A)


def _configured(call: Call) -> Configured:
    servers = {name: _server(name, entry, call) for name, entry in _own_servers(call).items()}
    stored = _read_or_skip(_agent_folder(call) / "mcp-auth.json") if servers else {}
    signed_in = {key.rstrip("/") for key in stored if get(stored, key, "tokens")}
    addresses = {name: each.url.rstrip("/") for name, each in servers.items() if each.url}
    logins = [name for name, url in addresses.items() if signed_in & {url, f"{_namespace(name)}|{url}"}]
    off = [name for name, each in servers.items() if each.entry.get("enabled") is False]
    limits = [*_withheld_tools(call), *_blocking_extensions(call)]
    for name, server in servers.items():
        if "hidden" in (server.entry.get("exposure"), *mapping(server.entry, "toolExposure").values()):
            limits.append(Limit("tools", f"the hidden tools of the MCP server {name}", server=name))
    # A list of tools that only read takes nothing from `read`, and some CLIs need commands to read at all.
    lacks_a_shell = not _flags_allow(call, "bash") and any(_flags_allow(call, each) for each in _EDITING)
    return Configured(servers, logins, Denials(commands=["*"] if lacks_a_shell else []), limits, off, readable=None)


def _listed(call: Call, *spellings: str) -> list[str]:
    """Not by way of a `Flag`, which would take -xt for -x with the value t."""
    lists = (value for flag, value in zip(call.args, call.args[1:], strict=False) if flag in spellings)
    return [each.strip() for written in lists for each in written.split(",") if each.strip()]


def _is_chosen(tool: str, chosen: Iterable[str]) -> bool:
    """A list names all the tools, or else only changes pi's usual ones, as in `+grep,-bash`."""
    chosen = list(chosen)
    names = [each for each in chosen if each[:1] not in "+-"]
    return f"-{tool}" not in chosen and (not names or any(fnmatchcase(tool, each) for each in names))


def _flags_allow(call: Call, tool: str) -> bool:
    chosen = _listed(call, "-t", "--tools", "--builtin-tools")
    has_none = not chosen and bool({"-nt", "--no-tools", "-nbt", "--no-builtin-tools"} & set(call.args))
    is_excluded = any(fnmatchcase(tool, each) for each in _listed(call, "-xt", "--exclude-tools"))
    return _is_chosen(tool, chosen) and not (has_none or is_excluded)


def _withheld_tools(call: Call) -> Iterator[Limit]:
    usual = [_read_or_skip(each / "settings.json").get("defaultTools") for each in _settings_folders(call)]
    for tool in ("read", "edit", "write", "bash"):
        if not _flags_allow(call, tool):
            levels = (READ, EDIT, FULL, None) if tool == "read" else (EDIT, FULL, None)
            yield from [] if tool == "bash" else [Limit("tools", f"the flag that turns off the {tool} tool", levels)]
        elif any(isinstance(each, list) and not (each and _is_chosen(tool, map(str, each))) for each in usual):
            yield Limit("tools", f"`defaultTools`, which leaves out the {tool} tool", (None,))
    if any(each.startswith("mcp__") for each in _listed(call, "-xt", "--exclude-tools")):
        yield Limit("tools", "--exclude-tools for MCP tools")


def _blocking_extensions(call: Call) -> Iterator[Limit]:
    """pi has no rules for permissions, so users write extensions that answer `tool_call` with `block`."""
    sign = rb"""\bon\(\s*["'`]tool_call["'`]"""
    names = (name for name, code in _extensions_code(call) if re.search(sign, code) and re.search(rb"\bblock\b", code))
    return (Limit("hooks", f"the extension {name}, which can block a tool call") for name in dict.fromkeys(names))


_MOST_SOURCES = 200


def _extensions_code(call: Call) -> Iterator[tuple[str, bytes]]:
    """Each source file of the extensions that pi will load, with its extension's name."""
    places = [call.place("", each) for each in _listed(call, "-e", "--extension")]
    for folder in () if {"-ne", "--no-extensions"} & set(call.args) else _settings_folders(call):
        settings, there = _read_or_skip(folder / "settings.json"), call._replace(folder=folder)
        entries = [*items(settings, "extensions"), *items(settings, "packages")]
        named = list(filter(None, (text(each) or text(each, "source") for each in entries)))
        found = [*sorted(folder.glob("extensions/*")), *(there.place("", _installed_at(each)) for each in named)]
        off = {there.place("", each[1:]) for each in named if each.startswith(("-", "!"))}
        places += [each for each in found if each not in off]
    for place in dict.fromkeys(places):
        for file in islice(_sources_in(place), _MOST_SOURCES):
            with suppress(OSError):
                yield place.name, file.read_bytes() if file.is_file() else b""


def _installed_at(source: str) -> str:
    """Where a source in the settings is, from their folder."""
    if package := re.match(r"npm:(@?[^@]+)", source):
        return f"npm/node_modules/{package[1]}"
    if remote := re.match(r"(?:git:(?!//)|(?=\w+://))(?:\w+://)?(?:\w+@)?([^:/]+)[:/]([^@#]+)", source):
        return f"git/{remote[1]}/{remote[2].removesuffix('.git')}"
    return source.removeprefix("+")


def _sources_in(place: Path) -> Iterator[Path]:
    if os.path.isfile(place):
        yield place
    for folder, inner, names in os.walk(place):
        inner[:] = [each for each in inner if each not in ("node_modules", ".git", "test", "tests", "examples")]
        yield from (Path(folder, each) for each in names if re.search(r"\.[cm]?[jt]s$", each))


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


_SKILL_FOLDERS = (".pi/skills", ".agents/skills")
_FIRST_WITH_MCP = (1, 0, 4)  # a few before it have MCP, but no way to choose among a server's tools
_SECONDS_TO_CONNECT, _SECONDS_FOR_A_CALL = 60, 3600


def _apply_role(role: Role, draft: Draft) -> None:
    if () < draft.call.release < (0, 80, 4):  # the first with the event `agent_settled`
        raise ConfigError("This release of pi is too old: it does not say when it has finished. Upgrade it.")
    if role.level in (READ, EDIT):
        draft.set(_TOOLS, ",".join([*_READING, *(_EDITING if role.level == EDIT else ()), "bash"]))
    if role.effort:
        draft.set(_THINKING, role.effort)
    if not {"-ns", "--no-skills"} & set(draft.own_args):  # by itself, it finds only those of a trusted project
        for folder in filter(os.path.isdir, _skill_folders(draft.call)):
            draft.add("--skill", str(folder))
    gate = draft.gate(role, ["bash", "powershell"], _EDITING, _READING)
    if readable := draft.equipment.readable:  # it puts a long output in a file, for the model to read
        gate = gate._replace(
            readable=[*readable, as_a_glob(draft.call.place("TMPDIR", "/tmp")) + "/pi-*"], holds_reads=True
        )
    _connect(draft)
    adds_tools = role.level == FULL and not _CHOSEN_TOOLS.gives_way_to(draft.own_args)
    given = {
        "gate": gate.argv() if role.level in (READ, EDIT) or any(draft.equipment.denials) else None,
        "hidden": list(map(path_pattern, gate.denials.hidden)),
        "tools": [*_READING, "bash", *_EDITING] if adds_tools else [],
        "instructions": role.instructions,
    }
    if any(given.values()):
        draft.file("role.json", json.dumps(given, ensure_ascii=False))
        source = Path(__file__).with_name("pi_extension.mjs").read_text(encoding="utf-8")
        draft.add("--extension", draft.file("role.mjs", source), "--turnout-role=on")


def _skill_folders(call: Call) -> list[Path]:
    return [folder / name for folder in up_to_the_top(call.folder) for name in _SKILL_FOLDERS]


def _lacks_mcp(call: Call) -> bool:
    return () < call.release < _FIRST_WITH_MCP


def _cannot_keep(_: Role, equipment: Equipment, call: Call) -> Iterator[Limit]:
    cause = "this release of pi has no MCP" if _lacks_mcp(call) else ""
    if flags := {"--no-mcp", "--no-tools", "-nt"} & set(call.args):
        cause = f"it is given {min(flags)}"
    for server in equipment.servers if cause else ():
        yield Limit("mcp", f"the MCP server {server.name}, as {cause}", server=server.name)


def _connect(draft: Draft) -> None:
    """Turns off pi's own servers where it must, and adds the extension that connects the role's."""
    equipment, call = draft.equipment, draft.call
    # One that it cannot keep gets this far only if the role accepts the lack.
    servers = () if any(_cannot_keep(Role(), equipment, call)) else equipment.servers
    is_named_in_args = any("mcp__" in each for each in _TOOLS.values_in(draft.own_args))
    are_all = not equipment.has_other_servers and (bool(servers) or not is_named_in_args)
    if are_all and not _lacks_mcp(call):  # there, the list of tools already leaves out those of any server
        draft.set(Flag(["--no-mcp"], False))
    if not servers:
        return
    named = {re.sub(r"[^\w-]", "_", each.name, flags=re.A): each for each in servers}
    chosen = _listed(call, *_TOOLS.spellings)
    if are_all and chosen and chosen[0][0] not in "+-":
        draft.take(_TOOLS)
        # It cuts a tool's name short at 55 characters.
        patterns = [f"{_namespace(name)}__"[:55] + "*" for name in named]
        draft.add("--tools", ",".join([*chosen, *patterns, "list_mcp_resource*", "read_mcp_resource"]))
    own = _own_servers(call)
    given = {
        "entries": {name: _entry(each, draft, is_own=each.entry == own.get(each.name)) for name, each in named.items()},
        "areAll": are_all,
        "required": [name for name, each in named.items() if each.is_required],
        "seconds": _SECONDS_TO_CONNECT,
    }
    file = draft.file(f"{SECRETS}/servers.json", json.dumps(given))
    draft.add("--extension", str(Path(__file__).with_name("pi_servers.ts")), f"--turnout-servers={file}")


def _entry(server: Server, draft: Draft, *, is_own: bool) -> Document:
    own = server.entry if is_own or server.bound else {}
    entry: Document = {"timeout": own.get("timeout", _SECONDS_FOR_A_CALL)}
    if server.is_sse and not server.bound:
        from turnout.agents import mcp_relay  # pi has no SSE, and urllib is slow to import

        definition = mcp_relay.definition(server.url, server.headers, server.is_sse, draft.call.environ)
        file = draft.file(f"{SECRETS}/relay-{len(draft.files)}.json", definition)
        server = server._replace(argv=mcp_relay.argv(file))
    if server.bound:
        entry |= {key: own[key] for key in own if key != "enabled"}
    elif server.argv:
        entry |= {"command": server.argv[0], "args": server.argv[1:]}
    else:
        headers = {name: re.sub(r"\$|^!", r"$\g<0>", value) for name, value in server.headers.items()}
        entry |= {"url": server.url, "headers": headers}
    if server.tools is not None:
        return entry | {"exposure": "hidden", "toolExposure": dict.fromkeys(server.tools, "direct")}

    def exposure(written: object) -> str:
        """By default only a script can call a server's tools, and pi does not wait for it."""
        return "hidden" if written == "hidden" else "direct"

    single = {tool: exposure(each) for tool, each in mapping(own, "toolExposure").items()}
    return entry | {"exposure": exposure(own.get("exposure")), "toolExposure": single}


_PLACEHOLDER = r"\$\{(\d+|ARGUMENTS|@):-([^}]*)\}|\$\{@:(\d+)(?::(\d+))?\}|\$(ARGUMENTS|@|\d+)"


def _fill(template: str, called: Invocation) -> str:
    """`$1`, `$@`, `${1:-default}` and `${@:2:1}`. A skill has no placeholders."""

    def value(found: re.Match[str]) -> str:
        if found[3]:
            rest = called.words[max(int(found[3]) - 1, 0) :]
            return " ".join(rest[: int(found[4])] if found[4] else rest)
        which = found[1] or found[5]
        words = called.words[int(which) - 1 : int(which)] if which.isdigit() else called.words
        return " ".join(words) or found[2] or ""

    return template if called.skill else re.sub(_PLACEHOLDER, value, template)


def _is_an_extensions(name: str, call: Call) -> bool:
    registers = rb"""registerCommand\(\s*["'`]%s["'`]""" % re.escape(name).encode()
    return any(re.search(registers, code) for _, code in _extensions_code(call))


_COMMANDS = CommandFiles(
    folders=lambda call: [call.folder / ".pi/prompts", _agent_folder(call) / "prompts"],
    skills=lambda call: [*_skill_folders(call), _agent_folder(call) / "skills", call.place("", "~/.agents/skills")],
    skill_prefix="skill:",
    fill=_fill,
    is_own=_is_an_extensions,
    misreads="mcp|llama",
    text_prefix="Task: ",
)


_ROLES = Translation(
    _apply_role,
    instruction_files=["AGENTS.md", "CLAUDE.md", "AGENTS.override.md"],
    flags=[_TOOLS, _THINKING],
    configured=_configured,
    cannot_keep=_cannot_keep,
    notices_dead_servers=True,
    skill_folders=_SKILL_FOLDERS,
    command_files=_COMMANDS,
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
        chosen = chosen or text(_read_or_skip(folder / "settings.json"), "sessionDir")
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
    *rules(LAUNCH_FAILED, {
        r"did not start in pi: ": """Error: The role's server "docs" did not start in pi: needs sign-in""",
        r"release of pi has no mcp": "Error: This release of pi has no MCP. Upgrade it.",
    }, private=True),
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
            written, cost = whole(usage, "output"), number(usage, "cost", "total")
            self._usage = usage_after(self._usage, read, [written], cost)
            self.replies.append(Reply.of("", "", total(*read), written, *read[1:])._replace(cost_usd=cost))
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
        mcp=lambda server, tool, given: (_namespace(f"{server}__{tool}"), given),
        leads_away=r"(-e|--extension|--agent-dir|--session-dir)\b",
    ),
    roles=_ROLES,
    sessions=_SESSIONS,
    rules=_RULES,
    vendors=vendors.ALL,
)
