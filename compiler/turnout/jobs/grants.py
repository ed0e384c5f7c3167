"""The role of a job that a program began with one CLI's own flags: what those gave, narrowed by the policy."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from turnout.table.settings import EDIT, FULL, PERMISSIONS, READ, Role

_THE_PROGRAMS = ("permissions", "commands", "mcp", "dirs", "instructions", "output_schema", "check")


class Grant(NamedTuple):
    """`Options.grant` is this, as a mapping. It is stored, so it holds no secret."""

    cli: str  # the one for which the program was written
    role: Mapping[str, Any]
    args: Sequence[str] = ()  # those of the program's flags that deny something, or let it read further
    bound: str = ""  # what only that CLI can keep, so that no other gets the job
    lasts: bool = False  # that holds for the later turns too
    needs_its_program: bool = False  # something that was not stored limits or equips the agent
    may_search: bool = False  # the web
    may_fetch: bool = False


def granted(grant: Grant, own_args: Mapping[str, Sequence[str]] | None, policy: Role, project: Path) -> Role:
    """The policy's role adds nothing to what the agent is asked to do, or may do."""
    given = Role(**grant.role)
    least = {unit: min(limit, policy.budget.get(unit, limit)) for unit, limit in given.budget.items()}
    role = policy._replace(
        **{name: getattr(given, name) for name in _THE_PROGRAMS},
        args={**policy.args, **(own_args or {grant.cli: grant.args})},
        effort=given.effort or policy.effort,
        budget={**policy.budget, **least},
    )
    if grant.bound:
        return role._replace(deny=())
    is_confined = policy.level in (READ, EDIT)
    if is_confined or policy.mcp is not None:
        role = role._replace(mcp=_common(role.mcp, policy.mcp or (), lambda one, other: one.startswith(f"{other}/")))
    if not is_confined:
        return role
    level = min(str(role.level), str(policy.level), key=PERMISSIONS.index)
    asked = None if role.level == FULL else role.commands
    commands = _common(asked, policy.commands, lambda one, other: one.startswith(f"{other} "))
    tops = [os.path.realpath(project / os.path.expanduser(each)) for each in policy.dirs]
    dirs = _common([*map(os.path.realpath, role.dirs)], tops, lambda one, other: Path(one).is_relative_to(other))
    return role._replace(permissions=level, commands=commands if level == EDIT else (), dirs=dirs)


def _common(asked: Sequence[str] | None, allowed: Sequence[str], is_within: Callable[[str, str], bool]) -> list[str]:
    """Each entry of either list that the other covers. To ask for None is to ask for all."""
    if asked is None:
        return list(allowed)
    pairs = [(one, other) for each in asked for given in allowed for one, other in ((each, given), (given, each))]
    return list(dict.fromkeys(one for one, other in pairs if one == other or is_within(one, other)))
