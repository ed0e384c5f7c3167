"""Warnings about role settings that are valid, but apply to no agent, or do less than they say."""

from collections.abc import Iterator

from turnout.agents.adapters import Adapters
from turnout.base.text import closest, printable, quoted, suggest
from turnout.errors import Problem
from turnout.policy import fixed, role_fit
from turnout.policy.paths import ROLE_SETTINGS, describe, mapping_at
from turnout.policy.source import Source
from turnout.table.model import Table
from turnout.table.settings import DEFAULT_ROLE, Role


def warnings(source: Source, table: Table) -> Iterator[Problem]:
    yield from role_fit.findings(source, table, "warning")
    yield from _roles_nobody_asks_for(source, table)
    yield from _args_nobody_gets(source, table, known=False)
    for key in source.stray_permissions():
        message = f"{quoted(key.text)} sets permissions, but is at the top level, where it is ignored."
        yield Problem(source.file, key.line, message, "Indent it, so that it is in turnout.roles.")


def notes(source: Source, table: Table) -> Iterator[Problem]:
    yield from role_fit.findings(source, table, "note")
    yield from _args_nobody_gets(source, table, known=True)
    yield from _bernsteins_words(source, table)


def _bernsteins_words(source: Source, table: Table) -> Iterator[Problem]:
    adapters = Adapters(table.settings.adapters)
    for role, entry in mapping_at(source.data, "role_model_policy").items():
        where, effort = ("role_model_policy", role), fixed.effort(entry or {})
        typed = mapping_at(entry).get("effort", "").strip()
        is_overridden = table.settings.roles.get(role_fit.settings_owner(table, role), Role()).effort
        if typed and typed.lower() != effort and not is_overridden:
            outcome = f"is taken as {quoted(effort)}" if effort else "is not a level that Turnout knows, and is ignored"
            fix = "Turnout's levels are low, medium and high. For another, pass the CLI's own flag in the role's args."
            yield source.problem((*where, "effort"), f"role {quoted(role)}: effort {quoted(typed)} {outcome}.", fix)
        label, target = (mapping_at(entry).get("provider") or "").strip(), table.fixed[role]
        meant = fixed.hinted_adapter(label, adapters) or closest(label, adapters.known_names(), cutoff=0.8)
        is_a_label = label and not fixed.adapter_named(label, adapters) and not entry.get("cli")
        if is_a_label and meant and meant != target.adapter and table.find(role) is target:
            message = f"role {quoted(role)}: provider {quoted(label)} names no adapter, so it goes to {target.name}."
            yield source.problem((*where, "provider"), printable(message), f"If you meant {quoted(meant)}, write that.")


def _roles_nobody_asks_for(source: Source, table: Table) -> Iterator[Problem]:
    written, routed = role_fit.written_names(source), {*table.chains, *table.fixed, DEFAULT_ROLE}
    without_settings = sorted(routed - written.keys())
    for name in sorted(written.keys() - {each.strip() for each in routed}):
        where = (*ROLE_SETTINGS, written[name])
        if meant := closest(name, without_settings, cutoff=0.8):
            message = f"{describe(where)} looks like a typo: {quoted(meant)} does not get these settings."
            yield source.problem(where, message, f"Did you mean {quoted(meant)}? If not, give it a chain of its own.")
        elif table.find(name) is None:
            message = f"{describe(where)} has settings, but no chain, and there is no default one."
            yield source.problem(where, message, "Give it a chain under provider_availability.roles.")


def _args_nobody_gets(source: Source, table: Table, *, known: bool) -> Iterator[Problem]:
    """Finds a role's `args` for an adapter that does not serve the role.

    A `known` adapter may join the chain later, so it gets only a note. Any other name is probably a typo.
    """
    adapters = Adapters(table.settings.adapters)
    for name, written in role_fit.written_names(source).items():
        given = mapping_at(source.data, *ROLE_SETTINGS, written, "args")
        sharing = {name, *table.named_roles()} if name == DEFAULT_ROLE else {name}
        servers = {
            server.adapter
            for role in sharing
            if role_fit.settings_owner(table, role) == name
            for server in role_fit.servers(table, role)
        }
        serving = sorted({*servers, *(adapters[each].family for each in servers)})
        for adapter in given:
            if adapter.strip() not in serving and (adapter.strip() in adapters.known_names()) == known:
                where = (*ROLE_SETTINGS, written, "args", adapter)
                message = f"{describe(where[:4])} has {quoted(adapter)}, but no adapter of that name serves the role."
                yield source.problem(where, message, suggest(adapter, serving))
