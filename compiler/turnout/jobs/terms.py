"""A job's terms: what its request comes to under the policy. They are worked out once, before anything starts."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from turnout.agents.adapters import Adapter, Adapters
from turnout.agents.equipment import Equipment
from turnout.base.text import near_miss, quoted
from turnout.errors import ConfigError
from turnout.jobs.grants import Grant, granted
from turnout.policy.given_chain import elements_in, refuse_below_the_floor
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
    # `jobs/equipment.py` fills these in. The mappings go by the adapter's name.
    equipment: Mapping[str, Equipment] = {}
    unfit: Mapping[str, str] = {}  # why it is passed over, as in: it cannot keep the hook in settings.json
    secrets: Sequence[Mapping[str, str]] = ()  # the variables of the MCP servers and the CLIs' settings, for redaction

    @property
    def elements(self) -> list[tuple[Adapter, str]]:
        """The adapters that may serve the job, with their models, the primary first."""
        elements = self.target.elements if isinstance(self.target, Chain) else [self.target]
        found = [(self.adapters[each.adapter], each.model or "") for each in elements if each.adapter]
        if grant := self.grant:  # the CLI for which the program was written sets the limits, wherever it stands
            primary = next((each for each in found if each[0].family == grant.cli), (self.adapters[grant.cli], ""))
            return [primary, *(each for each in found if each is not primary)]
        return found

    @property
    def grant(self) -> Grant | None:
        return Grant(**given) if (given := self.request.options.grant) else None

    @property
    def standing_budget(self) -> Mapping[str, float]:
        """The job's budget, but for what a program asks for in one call."""
        return _adjusted(self.declared, self.request.options).budget

    def role_for(self, adapter: str) -> Role:
        """An agent that is run with a program's own flags is held to those alone."""
        return Role() if self.adapters[adapter].family in (self.request.options.own_args or ()) else self.role

    @property
    def servers(self) -> list[Adapter]:
        return list({adapter.name: adapter for adapter, _ in self.elements}.values())


def terms_of(request: Request, table: Table, project: Path, ceiling: str | None = FULL) -> Terms:
    """Raises ConfigError. `ceiling` is the most permissions that the job may have, if it is being resumed."""
    name, options, settings = request.role, request.options, table.settings
    target, declared = table.resolve(name), table.role(name)
    refuse_a_typo(table, name)
    if options.output_schema is not None:
        options = replace(options, output_schema=_schema(options.output_schema, Path.cwd()))
    grant = Grant(**options.grant) if options.grant else None
    if grant and grant.needs_its_program and options.own_args is None:
        raise ConfigError(
            "This job was begun by a program whose hooks, tools or settings are not stored, so it cannot go on here.\n"
            "  Let that program resume its session."
        )
    role = _adjusted(granted(grant, options.own_args, declared, project) if grant else declared, options)
    if grant and options.own_args and options.budget_usd and (usd := grant.role.get("budget", {}).get("usd")):
        role = role._replace(budget={**role.budget, "usd": min(usd, options.budget_usd)})
    ceiling = ceiling if options.own_args is None else FULL  # the program that gave the permissions may give more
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
    if request.source and request.source.chain and not grant:  # on a resume, the floor may have risen
        refuse_below_the_floor(table, name, elements_in(request.source.chain), "The job's chain")
    unlimited = list(_unlimited(terms))
    if grant:  # the CLI for which the program was written keeps the program's budget by itself
        own = {each.name for each in terms.servers if each.family == grant.cli and each.is_built_in}
        unfit = {
            name: f"it cannot keep a budget, as its model {why}" for name, _, why, _ in unlimited if name not in own
        }
        return terms._replace(warnings=warnings, unfit=unfit | dict(_unfit_for(grant, terms)))
    for adapter, model, why, fix in unlimited:
        raise ConfigError(f"A limit on this job's spend cannot be kept: {adapter}/{model or 'default'} {why}.\n  {fix}")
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
        budget={**role.budget, "usd": options.budget_usd} if options.budget_usd else role.budget,
        check=role.check if options.check is None else tuple(options.check),
        output_schema=options.output_schema if isinstance(options.output_schema, Mapping) else role.output_schema,
    )


def _unlimited(terms: Terms) -> Iterator[tuple[str, str, str, str]]:
    """Each adapter and model on which a limit cannot be kept, with why and the fix. A table may outlive its prices."""
    budget = terms.role.budget
    if not (limited := [(each, model) for each, model in terms.elements if budget or each.daily_usd]):
        return
    from turnout.money.prices import Prices, why_unlimited

    prices, in_dollars = Prices(), [(each, model) for each, model in limited if "usd" in budget or each.daily_usd]
    prices.load(in_dollars)
    for adapter, model in limited:
        if why := why_unlimited(prices, adapter, model, in_dollars=(adapter, model) in in_dollars):
            yield adapter.name, model, *why


def _new_shortfalls(terms: Terms) -> list[str]:
    """What the policy itself asks for was checked when it was compiled, but only against its own chains."""
    role, declared, warnings = terms.role, terms.declared, []
    if terms.request.options.output_schema is None:
        declared = declared._replace(output_schema=role.output_schema)
    occasion = "with these options"
    if terms.request.source and terms.request.source.chain:
        declared, occasion = Role(), f"for role {quoted(terms.request.role)}"
    for adapter in terms.servers if role != declared else ():
        for new in (each for each in adapter.shortfalls(role) if each not in [*adapter.shortfalls(declared)]):
            if new.is_error:
                raise ConfigError(f"{occasion[0].upper()}{occasion[1:]}, {adapter.name} {new.message}.\n  {new.fix}")
            if new.setting != "commands":  # to drop them is the point of narrowing
                warnings.append(f"{occasion}, {adapter.name} {new.message}")
    return warnings


def _unfit_for(grant: Grant, terms: Terms) -> Iterator[tuple[str, str]]:
    """A program's flags were not checked with the policy, so an adapter that cannot keep them is passed over."""
    for adapter in (each for each in terms.servers if each.family != grant.cli or not each.is_built_in):
        if grant.bound:
            yield adapter.name, f"it cannot keep {grant.bound}"
        elif error := next((each for each in adapter.shortfalls(terms.role) if each.is_error), None):
            yield adapter.name, f"it {error.message}"


def _schema(value: Mapping[str, Any] | str | os.PathLike[str], folder: Path) -> Mapping[str, Any]:
    from turnout.policy import output_schema  # jsonschema is slow to import

    return output_schema.load(value if isinstance(value, Mapping) else os.fspath(value), folder)
