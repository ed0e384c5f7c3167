"""Adds to a job's terms what each element is given, and which elements are passed over.

It is worked out once for a run, so an agent that edits .mcp.json or the settings changes nothing for the next.
"""

from collections.abc import Mapping
from pathlib import Path

from turnout.agents import equip
from turnout.base import secrets
from turnout.base.text import shorten
from turnout.errors import ConfigError
from turnout.health import checks
from turnout.jobs.terms import Terms


def equipped(terms: Terms, project: Path, environ: Mapping[str, str]) -> Terms:
    """Raises ConfigError if the role names what is not there, or if no element can keep all of it."""
    place = equip.Place(project, terms.request.folder, environ, checks.installed)
    outfit = equip.equip(terms.role, terms.elements, place)
    setting, unfit, warnings = f"turnout.roles.{terms.entry}", dict(terms.unfit), list(terms.warnings)
    if outfit.left_off and terms.role.mcp != []:
        names, wanted = ", ".join(outfit.left_off), ", ".join([*(terms.role.mcp or ()), *outfit.left_off])
        warnings.append(
            f"MCP servers of .mcp.json that stay off: {shorten(names, 200)}. "
            f"To turn them on, set {setting}.mcp to [{shorten(wanted, 300)}]"
        )
    for name, lacks in outfit.lacks.items():
        accepted = ", ".join(dict.fromkeys(each.setting for each in lacks))
        unfit.setdefault(name, f"{equip.reason(lacks)}. To do without, add {name}: [{accepted}] to {setting}.accept")
    if terms.request.prompt.startswith("/"):
        unfit = _without_the_command(terms, place) | unfit
    if all(each.name in unfit for each in terms.servers):
        reasons = "".join(f"\n  {each.name}: {unfit[each.name]}." for each in terms.servers)
        raise ConfigError(f"No element can do this job as it was asked for.{reasons}")
    taken = {
        name: each.variables.get(name) or environ.get(name, "")
        for each in outfit.equipment.values()
        for name in equip.variables_of(each)
    }
    equipment = {name: equip.with_variables(each, environ) for name, each in outfit.equipment.items()}
    if grant := terms.grant:
        search, fetch = grant.may_search, grant.may_fetch
        equipment = {name: each._replace(may_search=search, may_fetch=fetch) for name, each in equipment.items()}
    return terms._replace(
        warnings=warnings,
        equipment=equipment,
        unfit=unfit,
        secrets=[secrets.marking_references(taken, [f"${{{name}}}" for name in taken]), *outfit.in_settings],
    )


def _without_the_command(terms: Terms, place: equip.Place) -> dict[str, str]:
    """The adapters that would take the prompt for plain text, as it calls a command that only the primary has."""
    from turnout.agents import slash

    primary, model = terms.elements[0]
    command = slash.only_known_to(primary, terms.request.prompt, equip.call_of(primary, model, terms.role, place))
    others = (each for each in terms.servers if command and slash.dialect_of(each) is not slash.dialect_of(primary))
    # The command is a part of the prompt, and so stays out of the receipt.
    return {each.name: f"only {primary.name} knows the command that the prompt calls" for each in others}
