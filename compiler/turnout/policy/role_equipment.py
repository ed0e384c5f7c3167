"""Checks each role on this machine: the servers and folders that it names, and what binds only its primary."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from turnout.agents import equip
from turnout.agents.adapters import Adapters
from turnout.base.text import printable, quoted
from turnout.errors import Problem
from turnout.policy import role_fit
from turnout.policy.paths import ROLE_SETTINGS, describe, flow_list, flow_text
from turnout.policy.source import Source
from turnout.table.model import Table
from turnout.table.settings import DEFAULT_ROLE


class Findings(NamedTuple):
    errors: list[Problem]
    passed_over: list[Problem]


def findings(source: Source, table: Table, project: Path) -> Findings:
    adapters, written, found = Adapters(table.settings.adapters), role_fit.written_names(source), Findings([], [])
    place = equip.Place(project.absolute(), project.absolute(), os.environ)
    outfits: dict[str, equip.Outfit] = {}  # a policy may have thousands of roles, but they have few set-ups
    for name in sorted({*table.named_roles(), DEFAULT_ROLE}):
        role, servers = table.role(name), role_fit.servers(table, name)
        elements = [(adapters[each.adapter], each.model) for each in servers]
        set_up = repr((role._replace(instructions=""), [each[:2] for each in servers]))
        try:
            if elements:
                outfits[set_up] = outfits.get(set_up) or equip.equip(role, elements, place)
                found.passed_over.extend(_passed_over(source, name, servers, outfits[set_up]))
        except equip.Unfounded as error:
            where = (*ROLE_SETTINGS, written[role_fit.settings_owner(table, name)], error.setting)
            found.errors.append(source.problem(where, printable(f"{describe(where)} {error.message}."), error.fix))
    return found


def _passed_over(source: Source, role: str, servers: list[role_fit.Server], outfit: equip.Outfit) -> Iterator[Problem]:
    for server in servers:
        if lacks := outfit.lacks.get(server.adapter):
            settings = flow_list(dict.fromkeys(each.setting for each in lacks))
            message = f"role {quoted(role)}: jobs pass over {server.name}, as {equip.reason(lacks)}."
            fix = f"To do without, add `accept: {{{flow_text(server.adapter)}: {settings}}}` to the role's settings."
            yield source.problem(server.where, printable(message), printable(fix))
