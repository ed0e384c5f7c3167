"""Gives every element of a role the same equipment, and finds what one cannot keep.

It reads the project's .mcp.json and the CLIs' own settings, and starts nothing.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from turnout.agents import config_files, denials, registry
from turnout.agents.adapters import Adapter
from turnout.agents.cli import Call, Cli, Release
from turnout.agents.config_files import Unreadable
from turnout.agents.denials import Denials
from turnout.agents.equipment import Configured, Equipment, Limit, Server, Variables, server_from
from turnout.agents.fields import mapping
from turnout.base import places
from turnout.base.checkouts import counterpart, up_to_the_top
from turnout.base.text import near_miss, quoted, shorten
from turnout.errors import ConfigError
from turnout.table.settings import EDIT, FULL, READ, Role

_REFERENCE = r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}"
_STEERS_ANY_CLI = r"HOME|PATH|TMPDIR|NODE_OPTIONS|(XDG|LD|DYLD|OTEL|TURNOUT)_\w+|\w+_PROXY|GIT_CONFIG\w*"


class Place(NamedTuple):
    project: Path
    folder: Path  # where the agent works
    environ: Mapping[str, str]
    release_of: Callable[[Cli, str, Mapping[str, str]], Release] = lambda *_: ()  # from its program and environment


class Outfit(NamedTuple):
    """A role's equipment. Both mappings go by the adapter's name, and an adapter that lacks anything is passed over."""

    equipment: Mapping[str, Equipment] = {}
    lacks: Mapping[str, Sequence[Limit]] = {}  # less what the role accepts
    left_off: Sequence[str] = ()  # the project's servers that the role does not get
    in_settings: Sequence[Mapping[str, str]] = ()  # the variables that the CLIs' settings set, which may be secrets


class Unfounded(ConfigError):
    """A role's `setting` names something that is not there."""

    def __init__(self, setting: str, message: str, fix: str) -> None:
        super().__init__(f"The role's `{setting}` {message}.\n  {fix}")
        self.setting, self.message, self.fix = setting, message, fix


def equip(role: Role, elements: Sequence[tuple[Adapter, str]], place: Place) -> Outfit:
    """`elements` are adapters with their models, the primary first. Raises `Unfounded`.

    The servers still hold their `${VAR}`: see `with_variables`.
    """
    calls = {adapter.name: (adapter, call_of(adapter, model, role, place)) for adapter, model in reversed(elements)}
    configured = cache(lambda name: _configured(*calls[name]))
    primary, in_project = elements[0][0].name, project_servers(place, may_be_broken=not role.mcp)
    servers = _servers(role, in_project, configured(primary)) if role.mcp or in_project else []
    wanted = Equipment(servers, role.mcp is None and role.level in (FULL, None), _dirs(role, place), _deny(role, place))
    equipment, lacks, variables = {}, {}, {name: _variables(*each) for name, each in calls.items()}
    for name, (adapter, call) in calls.items():
        equipment[name], missing = _fitted(wanted, role, adapter, elements[0][0], configured, place.folder)
        if adapter.cli:
            given = _that_leave_it_alone(variables[primary].for_commands, adapter.cli, role, call)
            equipment[name] = equipment[name]._replace(variables=given)
            missing += adapter.cli.roles.cannot_keep(role, equipment[name], call)
        if name == primary:  # it sets the standard, and the role has not asked for these
            unnamed = {each.name for each in servers if not each.is_required}
            missing = [each for each in missing if each.server not in unnamed]
        accepted = {each for alias in adapter.lineage for each in role.accept.get(alias, ())}
        if missing := [each for each in missing if each.setting not in accepted]:
            lacks[name] = missing
    on = {each.name for each in servers}
    left_off = [name for name in in_project if name not in on]
    return Outfit(equipment, lacks, left_off, [part for each in variables.values() for part in each])


def reason(lacks: Sequence[Limit]) -> str:
    return shorten(f"it cannot keep {', nor '.join(dict.fromkeys(each.what for each in lacks))}", 400)


def call_of(adapter: Adapter, model: str, role: Role, place: Place) -> Call:
    adapter, environ = adapter.with_args(adapter.args_of(role)), place.environ
    with suppress(ConfigError):  # its launch will say what is not set
        environ = adapter.environment(environ)
    with suppress(ConfigError):
        adapter = adapter.expanded(environ)
    program = places.program_path(adapter.binary, place.project)
    release = place.release_of(adapter.cli, program, environ) if adapter.cli else ()
    return Call(model, adapter.arguments(model), environ, place.folder, release, adapter.env, program)


def _configured(adapter: Adapter, call: Call) -> Configured:
    try:
        return adapter.cli.roles.configured(call) if adapter.cli else Configured(readable=None)
    except Unreadable as error:
        return Configured(limits=[Limit("deny", f"whatever {error} denies, as that file cannot be read")])


def _fitted(
    wanted: Equipment,
    role: Role,
    adapter: Adapter,
    primary: Adapter,
    configured: Callable[[str], Configured],
    folder: Path,
) -> tuple[Equipment, list[Limit]]:
    """What this adapter gets, with what binds the primary, and what it would be without."""
    lacks, servers, denied = [], [], wanted.denials
    if adapter.name != primary.name and (not (theirs := configured(primary.name)).denials.is_empty or theirs.limits):
        own, names = configured(adapter.name), {"", *(each.name for each in wanted.servers)}
        # Another CLI may have the same rule, and yet hold it less well, as for a search.
        carried = theirs.denials.minus(own.denials) if adapter.family == primary.family else theirs.denials
        denied = denied.plus(_with_links_followed(carried))
        binding = (each for each in theirs.limits if role.level in each.levels and each.server in names)
        lacks += [
            each._replace(what=f"{each.what}, which binds {primary.name}") for each in binding if each not in own.limits
        ]
    for server in wanted.servers:
        if (
            kept := _as_it_can_use(server, configured(adapter.name), configured(primary.name))
            if server.bound
            else server
        ):
            servers.append(kept)
        else:
            lacks.append(Limit("mcp", f"the MCP server {quoted(server.name)}, which {server.bound}"))
    if not adapter.cli:
        asked = {"mcp": role.mcp, "dirs": wanted.dirs, "deny": not denied.is_empty}
        whose = {"deny": "the denials"} if role.deny else {"deny": f"what {primary.name}'s settings deny"}
        unknown = (key for key in asked if asked[key])
        lacks += [Limit(key, f"{whose.get(key, f'`{key}`')}, as Turnout does not know its program") for key in unknown]
        return Equipment(denials=denied), lacks
    if adapter.name != primary.name and role.level in (READ, EDIT):
        theirs, folders = configured(primary.name), (str(folder), *wanted.dirs)
        patterns = theirs.guarded if role.level == EDIT and adapter.family != primary.family else ()
        guarded = [denials.anchored(pattern, each, "") for each in folders for pattern in patterns]
        wanted = wanted._replace(readable=theirs.readable, guarded=guarded)
    return wanted._replace(servers=servers, denials=denied), lacks


def _variables(adapter: Adapter, call: Call) -> Variables:
    with suppress(Unreadable):
        return adapter.cli.roles.variables(call) if adapter.cli else Variables()
    return Variables()


def _that_leave_it_alone(variables: Mapping[str, str], cli: Cli, role: Role, call: Call) -> dict[str, str]:
    """Less those that would steer the CLI itself, as to another account, program or set of permissions."""
    kept: dict[str, str] = {}
    for name, value in variables.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name) or "\0" in value or re.fullmatch(_STEERS_ANY_CLI, name, re.I):
            continue
        with suppress(Unreadable):
            changed = call._replace(environ={**call.environ, **kept, name: value})
            is_a_clis = name.lower().split("_")[0] in registry.NAMES or name in cli.keys(changed)
            if (name in role.pass_env or not is_a_clis) and cli.account(changed) == cli.account(call):
                kept[name] = value
    return kept


# --- MCP servers ---


def project_servers(place: Place, *, may_be_broken: bool = True) -> dict[str, Server]:
    """Those of each .mcp.json from the top of the repository down. The policy's own project has the last word."""
    folders = up_to_the_top(place.folder)[::-1]
    if not place.folder.is_relative_to(counterpart(place.project, place.folder)):
        folders += up_to_the_top(place.project)[::-1]
    servers = {}
    for folder in folders:
        try:
            entries = mapping(config_files.read(folder / ".mcp.json"), "mcpServers")
        except Unreadable:
            if may_be_broken:
                continue
            raise Unfounded(
                "mcp", f"needs {folder / '.mcp.json'}, which is not valid JSON", "Mend that file."
            ) from None
        for name in entries:
            server = server_from(name, mapping(entries, name))
            is_within = place.folder.is_relative_to(folder) and not _needs(server, folder, place.folder)
            start = place.folder if is_within else folder
            servers[name] = server._replace(cwd=os.path.join(start, server.cwd))
    return servers


def _needs(server: Server, folder: Path, instead_of: Path) -> bool:
    """Whether its command names a path that is only in this folder, as `./bin/server` or `node server.js` may."""
    paths = [server.cwd, *(each for each in server.argv if re.search("[./]", each))]
    return any(os.path.exists(folder / each) and not os.path.exists(instead_of / each) for each in paths)


def server_names(primary: Adapter, model: str, place: Place) -> list[str]:
    """All that a role with this primary could name."""
    own = _configured(primary, call_of(primary, model, Role(), place))
    return list(project_servers(place) | dict(own.servers))


def _servers(role: Role, in_project: Mapping[str, Server], primary: Configured) -> list[Server]:
    defined = {name: _with_its_login(each, primary) for name, each in {**primary.servers, **in_project}.items()}
    if role.mcp is not None:
        return [_named(name, tools, defined) for name, tools in _selection(role.mcp, defined).items()]
    usable = (defined[name] for name in in_project if role.level == FULL and name not in primary.servers_off)
    return [each for each in usable if (each.name in primary.servers if each.bound else each.argv or each.url)]


def _selection(entries: Sequence[str], defined: Mapping[str, Server]) -> dict[str, list[str] | None]:
    """The tools of each server that is named. A server's own name may have a slash in it."""
    selection: dict[str, list[str] | None] = {}
    for entry in entries:
        if entry in defined or "/" not in entry:
            selection[entry] = None
        elif (tools := selection.setdefault(entry.rpartition("/")[0], [])) is not None:
            tools.append(entry.rpartition("/")[2])
    return selection


def _named(name: str, tools: Sequence[str] | None, defined: Mapping[str, Server]) -> Server:
    if not (server := defined.get(name)):
        fix = f"The servers are {shorten(', '.join(defined), 200)}." if defined else "Define it in .mcp.json."
        if meant := near_miss(name, defined):
            fix = f"Did you mean {quoted(meant)}?"
        raise Unfounded("mcp", f"names {quoted(name)}, which is not in .mcp.json or the primary's settings", fix)
    if not (server.argv or server.url or server.bound):
        raise Unfounded("mcp", f"names {quoted(name)}, which has no `command` and no `url`", "Give it one of them.")
    return server._replace(tools=tools or server.tools, is_required=True)


def _with_its_login(server: Server, primary: Configured) -> Server:
    return server._replace(bound="has its login inside the primary's CLI") if server.name in primary.logins else server


def _as_it_can_use(server: Server, own: Configured, primary: Configured) -> Server | None:
    """A bound server as this CLI's own settings define it, if they do, and if it has the login too."""
    if server.name not in own.servers or (server.name in primary.logins and server.name not in own.logins):
        return None
    return own.servers[server.name]._replace(tools=server.tools, is_required=server.is_required, bound=server.bound)


def with_variables(equipment: Equipment, environ: Mapping[str, str]) -> Equipment:
    """Raises ConfigError if a server that the role names needs a variable that is not set."""
    environ = {**environ, **equipment.variables}

    def expanded(server: Server) -> Server:
        def value(found: re.Match[str]) -> str:
            if (given := environ.get(found[1]) or found[2]) is None and server.is_required:
                raise ConfigError(
                    f"The MCP server {quoted(server.name)} needs the environment variable {found[1]}, which is not set."
                )
            return environ.get(found[1], found[0]) if given is None else given

        def text(template: str) -> str:
            return re.sub(_REFERENCE, value, template)

        env, headers = ({name: text(each[name]) for name in each} for each in (server.env, server.headers))
        argv, cwd, url = list(map(text, server.argv)), text(server.cwd), text(server.url)
        return server._replace(argv=argv, env=env, cwd=cwd, url=url, headers=headers)

    return equipment._replace(servers=[each if each.bound else expanded(each) for each in equipment.servers])


def variables_of(equipment: Equipment) -> Iterator[str]:
    """The variables that its servers take, as `${VAR}`."""
    for server in equipment.servers:
        texts = [*server.argv, server.url, *server.env.values(), *server.headers.values()]
        yield from (name for name, _ in re.findall(_REFERENCE, " ".join(texts)))


# --- Folders and denials ---


def _dirs(role: Role, place: Place) -> list[str]:
    home, found = place.environ.get("HOME", "~"), []
    for written in role.dirs:
        folder = os.path.realpath(place.project / re.sub("^~(?=/|$)", lambda _: home, written))
        if not os.path.isdir(folder):
            raise Unfounded(
                "dirs", f"names {quoted(written)}, but {folder} is no folder", "Create it, or mend the path."
            )
        found.append(folder)
    return found


def _deny(role: Role, place: Place) -> Denials:
    """A relative path counts in the project, in the job's folder, and in each of `dirs`."""
    if not role.deny:
        return Denials()
    home = place.environ.get("HOME") or str(Path.home())
    folders = {str(each) for each in (place.project, counterpart(place.project, place.folder), place.folder)}
    folders.update(_dirs(role, place))
    # In .gitignore, a leading slash means the project. If it could mean that here, both readings are denied.
    rooted = (each for each in role.deny if each.startswith("/"))
    patterns = [*role.deny, *(f".{each}" for each in rooted if _may_be_within(place.project, each.split("/")[1]))]
    hidden = (denials.anchored(pattern, folder, home) for pattern in patterns for folder in sorted(folders))
    return _with_links_followed(Denials(list(hidden)))


def _may_be_within(project: Path, name: str) -> bool:
    return os.path.lexists(project / name) or not os.path.lexists(f"/{name}")


def _with_links_followed(denied: Denials) -> Denials:
    """A denied path may be a link, or lie behind one. What it leads to is denied too."""

    def followed(pattern: str) -> Iterator[str]:
        start, rest = denials.parts_of(pattern)
        yield os.path.join(denials.as_a_glob(start), rest).rstrip("/") or "/"
        if rest.startswith("**/") and os.path.islink(link := os.path.join(start, rest[3:])):
            yield denials.as_a_glob(link)

    hidden, read_only = ([real for each in paths for real in followed(each)] for paths in denied[:2])
    return denied.plus(Denials(hidden, read_only))
