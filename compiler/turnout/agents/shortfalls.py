"""Finds the settings of a role that an adapter cannot enforce, or enforces only in part. No I/O."""

import re
from collections.abc import Iterator, Sequence

from turnout.agents.adapters import Adapter
from turnout.agents.draft import Override
from turnout.table.settings import EDIT, READ, Role, Shortfall

# Any other character is a wildcard, a separator or shell syntax in some CLI's permission rules.
_PLAIN_COMMAND = r" *[\w./][\w ./:=@+%-]*"


def shortfalls(adapter: Adapter, role: Role) -> Iterator[Shortfall]:
    level, translation = role.level, adapter.cli.roles if adapter.cli else None
    is_declared, where = level in adapter.permissions, f"turnout.adapters.{adapter.name}.permissions.{level}"
    if level and not (translation or is_declared):
        fix = f"Give {where} the arguments that hold it to that, or take it out of this chain."
        if adapter.hides_a_built_in:
            fix = f"To build on the built-in {adapter.family}, add `output: {adapter.family}` to the adapter."
        yield Shortfall("permissions", True, f"has no known way to keep `permissions: {level}`", fix)
    if role.commands and level == READ:
        fix = "Use `permissions: edit`, or remove `commands`."
        yield Shortfall("commands", False, "is not given `commands` under `permissions: read`", fix)
    if role.commands and level == EDIT and is_declared:
        message = "is not given `commands`, as it declares its own permissions"
        yield Shortfall("commands", False, message, f"Allow them in {where}.")
    if not translation:
        if role.effort:
            fix = f"Put its own flag for that in the role's `args.{adapter.name}`."
            yield Shortfall("effort", False, "has no known way to set `effort`, and ignores it", fix)
        return
    if level == EDIT and not is_declared:
        yield from _unsafe_commands(role.commands)
    if level:
        of_the_role = adapter.args_of(role)
        left = () if is_declared else adapter.with_args(of_the_role).own_args[: -len(of_the_role) or None]
        yield from _overridden(level, translation.overrides, left, f"turnout.adapters.{adapter.name}.args")
        yield from _overridden(level, translation.overrides, of_the_role, "the role's `args`")
    yield from translation.shortfalls(role._replace(permissions=None, commands=()) if is_declared else role)


def _unsafe_commands(commands: Sequence[str]) -> Iterator[Shortfall]:
    for command in commands:
        if not re.fullmatch(_PLAIN_COMMAND, command):
            fix = "Give only the first words of a command, with no wildcard, quote or shell syntax, or use a script."
            yield Shortfall("commands", True, f"cannot make a rule of the command {command!r}", fix)


def _overridden(level: str, overrides: Sequence[Override], args: Sequence[str], where: str) -> Iterator[Shortfall]:
    for index, argument in enumerate(args):
        for override in (each for each in overrides if each.flag.is_spelt(argument)):
            value = override.flag.values_in(args[index : index + 2])[0]
            if not re.fullmatch(override.value, value, re.S):
                continue
            # A value may hold a key, so only a plain word or the name of a setting is shown.
            shown = re.match(r"[\w.-]{1,40}(?==|$)|", value)
            name = argument.partition("=")[0] if argument.startswith("--") else argument[:2]
            flag = f"{name} {shown[0] if shown else ''}".strip()
            if level in override.breaks:
                message = f"cannot keep `permissions: {level}` with `{flag}` in {where}"
                yield Shortfall("permissions", True, message, "Remove that flag, or move it to a role that needs it.")
            elif level in override.bends:
                message = f"has `{flag}` in {where}, which may change what `permissions: {level}` allows"
                yield Shortfall("permissions", False, message, "Remove that flag, unless you mean it.")
            break
