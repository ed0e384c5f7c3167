"""What Gemini CLI shares with its fork Qwen Code: the settings for MCP servers and hooks, and its commands."""

import json
import os
import re
import shlex
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from turnout.agents import config_files, skills
from turnout.agents.builtin.gemini_hook import SEARCH, Definitions, Limits, Roll
from turnout.agents.cli import Call, CommandFiles, Draft, Flag, Release
from turnout.agents.denials import Denials, parts_of
from turnout.agents.equipment import Equipment, Limit, Server, server_from
from turnout.agents.fields import Document, get, items, mapping, text
from turnout.agents.gate import Gate
from turnout.agents.shell import REVIEWS
from turnout.errors import ConfigError
from turnout.table.settings import EDIT, FROM_NARROWEST, FULL, READ, Role

SHELL = "run_shell_command"
SERVERS = Flag(["--allowed-mcp-server-names"])
MORE_FOLDERS = Flag(["--add-dir", "--include-directories"])
# With the hook, the CLI's own rules allow what starts like this, and leave the exact judgement to the gate.
WITH_THE_GATE = ("cd", *REVIEWS, *(each.replace(" ", " --no-pager ") for each in REVIEWS), "git -C")

Levels = Collection[str | None]


def texts(document: object, *keys: str) -> list[str]:
    """A field that holds a text or a list of them."""
    return [each for each in (text(document, *keys), *items(document, *keys)) if each and isinstance(each, str)]


def listed(flag: Flag, args: Sequence[str]) -> list[str]:
    return [name.strip() for each in flag.values_in(args) for name in each.split(",") if name.strip()]


# --- MCP servers ---


def servers_in(layers: Iterable[Document], *, url_is_sse: bool) -> dict[str, Server]:
    """A later layer replaces a server's whole entry."""
    entries = {name: entry for each in layers for name, entry in mapping(each, "mcpServers").items()}
    return {name: _server(name, entry, url_is_sse) for name, entry in entries.items() if isinstance(entry, dict)}


def _server(name: str, entry: Document, url_is_sse: bool) -> Server:
    usual = json.loads(re.sub(r"\$([A-Za-z_]\w*)", r"${\1}", json.dumps(entry)))
    if text(usual, "httpUrl"):
        usual |= {"url": usual["httpUrl"], "type": "http"}
    elif url_is_sse and text(usual, "url"):
        usual["type"] = "sse"
    if get(usual, "oauth", "enabled") is False:
        del usual["oauth"]
    server = server_from(name, usual)._replace(entry=entry)
    if isinstance(entry.get("includeTools"), list):
        server = server._replace(tools=[each.partition("(")[0] for each in texts(entry, "includeTools")])
    if text(entry, "authProviderType") not in ("", "dynamic_discovery"):
        server = server._replace(bound="logs in with Google's credentials")
    return server


def entry_for(server: Server, own: Server | None) -> Document:
    """`own` is the server of that name in the CLI's settings, whose limits still hold."""
    entry = {key: value for key, value in (own.entry if own else {}).items() if key in ("timeout", "excludeTools")}
    if server.bound:
        entry |= server.entry
    elif server.argv:
        entry |= {"command": server.argv[0], "args": list(server.argv[1:])}
    else:
        address = {"url": server.url, "type": "sse"} if server.is_sse else {"httpUrl": server.url}
        entry |= {**address, "headers": dict(server.headers)}
    lists = [set(each.tools) for each in (server, own) if each and each.tools is not None]
    return entry | ({"includeTools": sorted(set.intersection(*lists))} if lists else {})


def require_its_servers(draft: Draft, none: str) -> None:
    """`none` is the value by which the flag allows no server."""
    if not draft.equipment.has_other_servers:
        draft.set(SERVERS, none)
    # Turnout tries the others before the launch.
    draft.awaited += [each.name for each in draft.equipment.servers if each.is_required and each.bound]
    if SERVERS.gives_way_to(draft.call.args):
        for server in draft.equipment.servers:
            if server.is_required:
                draft.add(SERVERS.spellings[0], server.name)


def logins_in(file: Path) -> dict[str, str]:
    """The address of each server for which the CLI has stored a token."""
    with suppress(config_files.Unreadable):  # then the CLI has no login either
        stored = config_files.read(file, lambda written: {"all": json.loads(written)})
        return {text(each, "serverName"): text(each, "mcpServerUrl") for each in items(stored, "all")}
    return {}


def servers_in_the_project(call: Call) -> Document:
    with suppress(config_files.Unreadable):
        return mapping(config_files.read(call.folder / ".mcp.json"), "mcpServers")
    return {}


def turned_off(names: Iterable[str], layers: Sequence[Document]) -> list[str]:
    """Those of the servers that a layer excludes, or leaves out of its list."""

    def is_off(name: str, layer: Document) -> bool:
        matches, allowed = partial(fnmatchcase, name), texts(layer, "mcp", "allowed") or ["*"]
        return any(map(matches, texts(layer, "mcp", "excluded"))) or not any(map(matches, allowed))

    return [name for name in names if any(is_off(name, each) for each in layers)]


def servers_it_cannot_keep(equipment: Equipment, off: Collection[str], logins: Mapping[str, str]) -> Iterator[Limit]:
    for server in equipment.servers:
        if server.is_required and server.name in off:
            yield Limit("mcp", f"the MCP server {server.name}, which its settings turn off")
        elif server.url and not server.bound and _host(logins.get(server.name) or server.url) != _host(server.url):
            yield Limit("mcp", f"the MCP server {server.name}, to which it would send its login for another")


def _host(url: str) -> list[str]:
    return url.lower().split("/")[:3]


def limits_on_servers(servers: Mapping[str, Server]) -> Iterator[Limit]:
    for name, server in servers.items():
        if texts(server.entry, "excludeTools"):
            yield Limit("tools", f"excludeTools of the MCP server {name}", server=name)


# --- Folders ---


def add_folders(draft: Draft, *, may_read_more: bool) -> None:
    """Its tools read only in its folders, and the project's skills may be above the job's."""
    call = draft.call
    found = skills.project_folders(call.folder) if may_read_more else []
    above = [each for each in found if not each.is_relative_to(call.folder) and skills.is_in_the_repository(each, call)]
    for folder in (*draft.equipment.dirs, *(str(each) for each in above if "," not in str(each))):
        draft.add("--include-directories", folder)


def folders_it_cannot_keep(equipment: Equipment) -> Iterator[Limit]:
    if any("," in each for each in equipment.dirs):
        yield Limit("dirs", "a folder with a comma in its path")


def folders_in_settings(call: Call, layers: Iterable[Document]) -> list[str]:
    names = [name for each in layers for name in texts(each, "context", "includeDirectories")]
    return [*names, *filter(None, call.environ.get("GEMINI_CLI_IDE_WORKSPACE_PATH", "").split(":"))]


# --- Hooks ---


def gets_the_gate(role: Role, draft: Draft, oldest: Release, why_not: Callable[[Call], str]) -> bool:
    """`oldest` is the first release that is known to run the hook."""
    has_denials = not draft.equipment.denials.is_empty
    if () < draft.call.release < oldest:
        if has_denials:  # the release is not known until the launch, so `cannot_keep` did not say this
            raise ConfigError(f"It cannot keep the denials. Update it to {'.'.join(map(str, oldest))} or later.")
        return False
    return (has_denials or role.level in (READ, EDIT)) and not why_not(draft.call)


def hooks_for(
    gate: Gate, draft: Draft, layers: Sequence[Document], definitions: Mapping[str, Definitions] = {}
) -> tuple[list[Document], list[Document]]:
    """The hooks that run before a tool, and those that run after one."""
    call, scratch = draft.call, draft.scratch.resolve()  # no search and no mention leads to Turnout's own secrets
    is_hiding = any(not Path(parts_of(each)[0]).is_relative_to(scratch) for each in gate.denials.hidden)
    in_args = [str(call.place("", each)) for each in listed(MORE_FOLDERS, draft.own_args)]
    if gate.folders:
        gate = gate._replace(folders=[*gate.folders, *in_args])
    given = [str(call.place("", each)) for each in listed(MORE_FOLDERS, call.args)]
    in_settings = [str(call.place("", each)) for each in folders_in_settings(call, layers)]
    limits = Limits(gate, [*given, *in_settings], definitions)
    hooks = hooks_with(limits)
    tools = [*gate.shell_tools, *gate.file_tools, *definitions, *(gate.read_tools if gate.denials.hidden else ())]
    if is_hiding:
        draft.guard_prompt = partial(_without_mentions_of, gate.denials, [str(call.folder), *limits.workspace], call)
    after = [{"matcher": f"^{SEARCH}$", "hooks": hooks}] if is_hiding else []
    return [{"matcher": f"^({'|'.join(tools)})$", "hooks": hooks}], after


def hooks_with(argument: Limits | Roll) -> list[Document]:
    program = [sys.executable, "-I", "-S", str(Path(__file__).with_name("gemini_hook.py"))]
    # The CLI would expand a `$NAME` in a folder's name. In JSON, the dollar can be written as an escape.
    return [{"type": "command", "command": shlex.join([*program, json.dumps(argument).replace("$", r"\u0024")])}]


_MENTION = r"""(?<!\\)@(?=("[^"\n]*"|(?:\\.|[^\s,;!?()\[\]{}])+))"""


def _without_mentions_of(denials: Denials, folders: Sequence[str], call: Call, prompt: str) -> str:
    """The CLI attaches the file or the whole folder that an `@path` names, and asks no hook. A backslash stops that."""

    def guarded(mention: re.Match[str]) -> str:
        written = re.sub(r"\\(.)", r"\1", mention[1].strip('"')).lstrip("@")[:1000]
        # The CLIs differ in where a path ends.
        names = {written[: end.start()] for end in re.finditer(r"""\.*(?:[:#'"`]|$)""", written)} - {""}
        paths = {os.path.join(folder, each) for each in names for folder in folders}
        paths |= {str(call.place("", each)) for each in names}
        is_risky = any(os.path.isdir(each) or denials.hides(each) for each in filter(os.path.exists, paths))
        return "\\@" if is_risky else "@"

    return re.sub(_MENTION, guarded, prompt)


# --- Slash commands ---


# Its commands for a terminal. Unattended, they do no work, and keep the prompt from the model.
_BUILT_IN = """about agents auth bug clear compress copy dir directory docs editor exit extensions help hooks ide mcp
    memory model new permissions plan quit restore resume rewind settings setup-github skills stats statusline summarize
    tasks terminal-setup theme tools usage vim voice"""


def command_files(name: str, home: Callable[[Call], Path], built_in: str) -> CommandFiles:
    """`name` is its folder in a project, and `built_in` its own further commands for a terminal."""
    return CommandFiles(
        folders=lambda call: [
            *(each / "commands" for each in (call.folder / name, home(call))),
            *sorted(home(call).glob("extensions/*/commands")),
        ],
        suffixes=[".toml"],
        fill=lambda written, called: written.replace("{{args}}", called.arguments),
        unused="\n\n/{name} {arguments}",
        shell_line=r"!\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}",
        file_reference=r"@\{([^{}]+)\}",
        misreads="|".join(["", *map(re.escape, f"{_BUILT_IN} {built_in}".split())]),
    )


# --- What its settings take from a role ---


_THAT_WRITE = (EDIT, None, FULL)
# The permissions under which each tool can be used. To deny any other tool takes nothing that a role promises.
_LEVELS: dict[str, Levels] = {
    **dict.fromkeys([SHELL, SEARCH, "read_file", "read_many_files", "glob", "list_directory"], FROM_NARROWEST),
    **dict.fromkeys(["activate_skill", "skill", "invoke_agent", "agent", "google_web_search"], FROM_NARROWEST),
    **dict.fromkeys(["write_file", "replace", "edit", "notebook_edit"], _THAT_WRITE),
    **dict.fromkeys(["web_fetch", "web_search"], (None, FULL)),
}


def limits_on_tools(setting: str, what: str, pattern: str) -> Iterator[Limit]:
    """The limit that binds the tools whose names match, if it takes anything from any role."""
    with suppress(re.error):
        levels = {level for name, each in _LEVELS.items() if re.search(pattern, name) for level in each}
        if levels:
            yield Limit(setting, what, tuple(each for each in FROM_NARROWEST if each in levels))
            return
        if server := re.fullmatch(r"\^?mcp_(?:_([\w-]+?)(?:__.*)?|([^\W_][^\W_]*(?:-[^\W_]+)*)_.*)\$?", pattern):
            yield Limit(setting, what, server=server[1] or server[2])
        if server or "mcp" not in pattern:
            return
    yield Limit(setting, what)


def limit_on_a_tool(what: str, name: str) -> Iterator[Limit]:
    return limits_on_tools("tools", what, f"^{name.replace('*', '.*')}$")


def blocking_hooks(settings: Document, event: str, where: str, turned_off: Collection[str] = ()) -> Iterator[Limit]:
    for group in items(settings, "hooks", event):
        awaited = (each for each in items(group, "hooks") if not get(each, "async"))
        if any((text(each, "name") or text(each, "command")) not in turned_off for each in awaited):
            yield from limits_on_tools("hooks", f"the {event} hook in {where}", text(group, "matcher").strip("*"))
