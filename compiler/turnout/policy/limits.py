"""Checks that every limit on spend or on jobs takes effect, and that each element can be held to it."""

from collections.abc import Iterator

from turnout.agents.adapters import Adapters, lineage
from turnout.agents.registry import NAMES
from turnout.base.text import printable, quoted, shorten, suggest
from turnout.errors import Problem
from turnout.policy import role_fit
from turnout.policy.paths import ADAPTERS, ROLE_SETTINGS, Where, describe
from turnout.policy.role_fit import Server
from turnout.policy.source import ADAPTERS_LIMITS, Source
from turnout.table.model import Table
from turnout.table.settings import DEFAULT_ROLE


def problems(source: Source, table: Table) -> Iterator[Problem]:
    yield from _on_nothing(source, table)
    if not (limited := list(_limited(source, table))):
        return
    from turnout.money.prices import Prices, why_unlimited

    prices, adapters = Prices(), Adapters(table.settings.adapters)
    prices.load((adapters[each.adapter], each.model) for where, each in limited if where[-1] != "tokens")
    for where, server in limited:
        if why := why_unlimited(prices, adapters[server.adapter], server.model, in_dollars=where[-1] != "tokens"):
            element = f"{shorten(server.name, 120)} (line {source.line(server.where)})"
            message = f"{describe(where)} cannot be kept: {element} {why[0]}."
            yield source.problem(where, printable(message), printable(why[1]))


def _on_nothing(source: Source, table: Table) -> Iterator[Problem]:
    for top, limit in source.stray_limits():
        place = "turnout.roles.ROLE" if limit.text == "budget" else "turnout.adapters.NAME"
        where = "is" if top is limit else f"is in {quoted(top.text)}, which is"
        message = f"{quoted(limit.text)} {where} at the top level, where it limits nothing."
        yield Problem(source.file, limit.line, message, f"Put it under {place}.")
    declared = table.settings.adapters
    used = {each.adapter for each in table.elements()} | {each.adapter for each in table.fixed.values() if each.adapter}
    used |= {name for each in declared for name in lineage(each, declared) if name != each}
    for name in sorted(declared.keys() - used):
        limits = [each for each in ADAPTERS_LIMITS if each in declared[name]]
        if limits and (adapter := Adapters(declared)[name]).args is None and adapter.binary == name:
            message = f"adapter {quoted(name)} has {limits[0]}, but no chain uses it, and Turnout cannot launch it."
            yield source.problem((*ADAPTERS, name), message, suggest(name, sorted({*NAMES, *used})))


def _limited(source: Source, table: Table) -> Iterator[tuple[Where, Server]]:
    """Each limit's place in the policy, with each element that it holds for."""
    declared, written = table.settings.adapters, role_fit.written_names(source)
    for name in sorted({*table.named_roles(), DEFAULT_ROLE}):
        role = (*ROLE_SETTINGS, written.get(role_fit.settings_owner(table, name), ""))
        for server in role_fit.servers(table, name):
            yield from (((*role, "budget", unit), server) for unit in table.role(name).budget)
            owners = [each for each in lineage(server.adapter, declared) if "daily_usd" in declared.get(each, {})]
            yield from (((*ADAPTERS, each, "daily_usd"), server) for each in owners[:1])
