"""Checks that every element under a budget or a daily limit can be held to it."""

from collections.abc import Iterator

from turnout.agents.adapters import Adapters, lineage
from turnout.base.text import printable, shorten
from turnout.errors import Problem
from turnout.policy import role_fit
from turnout.policy.paths import ROLE_SETTINGS, Where, describe
from turnout.policy.role_fit import Server
from turnout.policy.source import Source
from turnout.table.model import Table
from turnout.table.settings import DEFAULT_ROLE


def problems(source: Source, table: Table) -> Iterator[Problem]:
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


def _limited(source: Source, table: Table) -> Iterator[tuple[Where, Server]]:
    """Each limit's place in the policy, with each element that it holds for."""
    declared, written = table.settings.adapters, role_fit.written_names(source)
    for name in sorted({*table.named_roles(), DEFAULT_ROLE}):
        role = (*ROLE_SETTINGS, written.get(role_fit.settings_owner(table, name), ""))
        for server in role_fit.servers(table, name):
            yield from (((*role, "budget", unit), server) for unit in table.role(name).budget)
            owners = [each for each in lineage(server.adapter, declared) if "daily_usd" in declared.get(each, {})]
            yield from ((("turnout", "adapters", each, "daily_usd"), server) for each in owners[:1])
