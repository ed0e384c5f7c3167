"""A job's terms: what its request comes to under the policy. They are worked out once, before anything starts."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from turnout.agents.adapters import Adapter, Adapters
from turnout.base.text import near_miss, quoted
from turnout.errors import ConfigError
from turnout.records.request import Options, Request
from turnout.table.model import Chain, Fixed, Table
from turnout.table.settings import DEFAULT_ROLE, EDIT, FROM_NARROWEST, FULL, PERMISSIONS, Limits, Role


class Terms(NamedTuple):
    request: Request  # with its schema as it was read, since the file may go
    role: Role  # as the job's agents get it
    declared: Role  # as the policy has it
    entry: str  # the key under turnout.roles that `declared` comes from
    target: Chain | Fixed
    adapters: Adapters
    limits: Limits
    warnings: Sequence[str] = ()

    @property
    def servers(self) -> list[Adapter]:
        """The adapters that may serve the job, the primary first."""
        elements = self.target.elements if isinstance(self.target, Chain) else [self.target]
        return [self.adapters[name] for name in dict.fromkeys(each.adapter for each in elements) if name]


def terms_of(request: Request, table: Table, project: Path, ceiling: str | None = FULL) -> Terms:
    """Raises ConfigError. `ceiling` is the most permissions that the job may have, if it is being resumed."""
    name, options, settings = request.role, request.options, table.settings
    target, declared = table.resolve(name), table.role(name)
    refuse_a_typo(table, name)
    if options.output_schema is not None:
        options = replace(options, output_schema=_schema(options.output_schema, Path.cwd()))
    role = _adjusted(declared, options)
    if role.output_schema is not None and options.output_schema is None:
        role = role._replace(output_schema=_schema(role.output_schema, project))
    warnings = []
    if FROM_NARROWEST.index(role.level) > FROM_NARROWEST.index(ceiling):
        was, now = ceiling or "none set", role.level or "none set"
        warnings.append(f"its permissions would go from {was} to {now}, but a resume gets no more")
        role = role._replace(permissions=ceiling, commands=role.commands if ceiling else ())
    entry = DEFAULT_ROLE if name not in settings.roles and DEFAULT_ROLE in settings.roles else name
    adapters = Adapters(settings.adapters)
    terms = Terms(request._replace(options=options), role, declared, entry, target, adapters, settings.run)
    if not terms.servers:
        raise ConfigError(f"role_model_policy names no `cli` or `provider` for role {quoted(name)}.")
    return terms._replace(warnings=warnings + _new_shortfalls(terms))


def narrowed_by(table: Table, name: str, level: str | None) -> str | None:
    """The level, or the permissions that the table sets for this role if those are narrower."""
    theirs = table.role(name).level if table.find(name) else None
    return min(level, theirs or level, key=FROM_NARROWEST.index)


def refuse_more_power(request: Request, table: Table) -> None:
    """Raises ConfigError if the request asks for more than its role has."""
    name, asked, level = request.role, request.options.permissions, table.role(request.role).level
    if asked and not _is_within(asked, level):
        has = f"has {level}" if level else "sets none, and so may only edit"
        raise ConfigError(
            f"A run can only narrow its role's permissions. It asks for {asked}, and role {quoted(name)} {has}.\n"
            f"  To allow more, set turnout.roles.{name}.permissions in the policy."
        )


def refuse_a_typo(table: Table, name: str) -> None:
    """Raises ConfigError if a slip, in this name or in the policy, would give the job what `default` has."""
    entries, routed = set(table.settings.roles), {each.strip() for each in (*table.chains, *table.fixed)}
    name = name.strip()
    if name not in entries | routed:
        if meant := near_miss(name, entries | routed):
            raise ConfigError(
                f"The policy has no role {quoted(name)}. Did you mean {quoted(meant)}?\n"
                "  If the policy misspells it, mend that. If it is a role of its own, name it under turnout.roles."
            )
    elif meant := near_miss(name, routed - entries if name not in routed else ()):
        raise ConfigError(
            f"Role {quoted(name)} has no chain, but {quoted(meant)} has one.\n"
            f"  Spell the two alike. If they are two roles, name {quoted(meant)} under turnout.roles too."
        )
    for owner in (name, DEFAULT_ROLE):
        if owner in entries:
            return
        if meant := near_miss(owner, entries - routed):
            raise ConfigError(
                f"turnout.roles has no entry {quoted(owner)}, but it has {quoted(meant)}.\n"
                "  Spell the two alike. If they are two roles, give each an entry."
            )


def _is_within(asked: str, level: str | None) -> bool:
    return PERMISSIONS.index(asked) <= PERMISSIONS.index(level or EDIT)


def _adjusted(role: Role, options: Options) -> Role:
    """If the policy now allows less than a resumed job had asked for, the policy wins."""
    is_narrowed = options.permissions and _is_within(options.permissions, role.level)
    return role._replace(
        permissions=options.permissions if is_narrowed else role.permissions,
        instructions="\n\n".join(filter(None, [role.instructions, options.instructions])),
        check=role.check if options.check is None else tuple(options.check),
        output_schema=options.output_schema if isinstance(options.output_schema, Mapping) else role.output_schema,
    )


def _new_shortfalls(terms: Terms) -> list[str]:
    """What the policy itself asks for was checked when it was compiled."""
    role, declared, warnings = terms.role, terms.declared, []
    if terms.request.options.output_schema is None:
        declared = declared._replace(output_schema=role.output_schema)
    for adapter in terms.servers if role != declared else ():
        for new in (each for each in adapter.shortfalls(role) if each not in [*adapter.shortfalls(declared)]):
            if new.is_error:
                raise ConfigError(f"With these options, {adapter.name} {new.message}.\n  {new.fix}")
            if new.setting != "commands":  # to drop them is the point of narrowing
                warnings.append(f"with these options, {adapter.name} {new.message}")
    return warnings


def _schema(value: Mapping[str, Any] | str | os.PathLike[str], folder: Path) -> Mapping[str, Any]:
    from turnout.policy import output_schema  # jsonschema is slow to import

    return output_schema.load(value if isinstance(value, Mapping) else os.fspath(value), folder)
