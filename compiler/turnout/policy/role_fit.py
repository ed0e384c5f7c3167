"""Checks that each element that can serve a role can also enforce the role's settings."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from turnout.agents.adapters import Adapter, Adapters, lineage
from turnout.base.text import printable, quoted, shorten
from turnout.errors import Problem
from turnout.policy.paths import ROLE_SETTINGS, ROLES, Where, describe, flow_text, list_at, mapping_at
from turnout.policy.source import Source
from turnout.table.model import Chain, Table
from turnout.table.settings import DEFAULT_ROLE, Role, Shortfall

Severity = Literal["error", "warning", "note"]


class Server(NamedTuple):
    """An element that can serve a role, and its place in the policy."""

    adapter: str
    model: str
    name: str
    where: Where


class Gap(NamedTuple):
    """A setting at `entry` in the policy that an adapter cannot fully enforce, and the elements that this affects."""

    entry: Where
    adapter: str
    shortfall: Shortfall
    servers: list[Server]


def findings(source: Source, table: Table, severity: Severity) -> Iterator[Problem]:
    for gap in gaps(source, table):
        if _severity(source, table, gap) == severity:
            yield _problem(source, gap, severity)


def gaps(source: Source, table: Table) -> list[Gap]:
    adapters, written = Adapters(table.settings.adapters), written_names(source)
    found: dict[tuple[Where, str, Shortfall], dict[Server, None]] = {}
    for name in {*table.named_roles(), DEFAULT_ROLE}:
        role = table.role(name)._replace(pass_env=(), accept={}, budget={})  # no adapter has a part in those
        if role == Role():
            continue
        own = (*ROLE_SETTINGS, written.get(settings_owner(table, name), ""))
        inherits_effort = "effort" not in mapping_at(source.data, *own)
        fixed = ("role_model_policy", name if name in table.fixed else DEFAULT_ROLE)
        for server in servers(table, name):
            for shortfall in _shortfalls(adapters[server.adapter], role):
                entry = fixed if shortfall.setting == "effort" and inherits_effort else own
                found.setdefault((entry, server.adapter, shortfall), {})[server] = None
    return [
        Gap(*key, sorted(concerned, key=lambda each: source.line(each.where)))
        for key, concerned in sorted(found.items())
    ]


def servers(table: Table, role: str) -> list[Server]:
    target = table.find(role)
    if isinstance(target, Chain):
        chain = (*ROLES, target.role, "chain")
        return [Server(each.adapter, each.model, each.name, (*chain, at)) for at, each in enumerate(target.elements)]
    if target is None or target.adapter is None:
        return []
    where = ("role_model_policy", role if role in table.fixed else DEFAULT_ROLE)
    return [Server(target.adapter, target.model or "", target.name, where)]


def settings_owner(table: Table, role: str) -> str:
    return role.strip() if role.strip() in table.settings.roles else DEFAULT_ROLE


def written_names(source: Source) -> dict[str, str]:
    """Maps each role's name in the table to its key in `turnout.roles`, which may have spaces around it."""
    return {name.strip(): name for name in mapping_at(source.data, *ROLE_SETTINGS)}


def _shortfalls(adapter: Adapter, role: Role) -> list[Shortfall]:
    if adapter.args is not None:
        return list(adapter.shortfalls(role))
    # This is not an error, as `run` never starts this adapter. But `route` may hand it to a scheduler, which would
    # start it without the role's settings.
    message = "cannot be started by `run`, so Turnout cannot give it the role's settings"
    fix = "Declare its `args` and `permissions` under turnout.adapters."
    setting = (
        "permissions"
        if role.level
        else next(key for key in Role._fields if getattr(role, key) != Role._field_defaults[key])
    )
    return [Shortfall(setting, False, message, fix)]


def _severity(source: Source, table: Table, gap: Gap) -> Severity:
    if gap.entry[:2] != ROLE_SETTINGS:  # an `effort` in role_model_policy, which must not fail an older policy
        return "note"
    if gap.shortfall.is_error:
        return "error"
    accepted = mapping_at(source.data, *gap.entry, "accept")
    names = lineage(gap.adapter, table.settings.adapters)
    return "note" if any(gap.shortfall.setting in list_at(accepted, name) for name in names) else "warning"


def _problem(source: Source, gap: Gap, severity: Severity) -> Problem:
    first, *others = gap.servers
    lines = list(dict.fromkeys(str(source.line(each.where)) for each in gap.servers))
    name = gap.adapter if any(each.name != first.name for each in others) else first.name
    element = f"{printable(shorten(name, 120))} (line{'s' * (len(lines) > 1)} {shorten(', '.join(lines), 60)})"
    role = describe(gap.entry) if gap.entry[:2] == ROLE_SETTINGS else f"role {quoted(str(gap.entry[-1]))}"
    fix = gap.shortfall.fix
    if severity == "warning":
        fix += f" If that will do, add `accept: {{{flow_text(gap.adapter)}: [{gap.shortfall.setting}]}}` to the role."
    message = f"{role}: {element} {gap.shortfall.message.rstrip('.')}."
    return source.problem((*gap.entry, gap.shortfall.setting), printable(message), printable(fix))
