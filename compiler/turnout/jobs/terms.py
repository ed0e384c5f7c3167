"""What the caller of one run may choose, and how that adjusts the policy."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from turnout.attempt.context import Job
from turnout.base.text import near_miss, quoted
from turnout.clis.adapters import Adapter
from turnout.clis.events import Event
from turnout.errors import ConfigError
from turnout.routing.monitor import Monitor
from turnout.table.model import Chain, Table
from turnout.table.settings import DEFAULT_ROLE, EDIT, FULL, PERMISSIONS, Role

HANDOFF, STOP, STRICT = ON_DIRTY = ("handoff", "stop", "strict")
_KEPT_WITH_THE_JOB = ("on_dirty", "permissions", "instructions", "check", "output_schema")


class Options(NamedTuple):
    on_dirty: str | None = None
    wait: float = 0
    timeout: float | None = None
    permissions: str | None = None
    instructions: str | None = None
    check: Sequence[str] | None = None
    output_schema: Mapping[str, Any] | str | os.PathLike[str] | None = None
    config: str | None = None  # the path of the policy or the table, so that `resume` finds it again
    on_event: Callable[[Event], None] | None = None


def stored(options: Options, role: Role) -> dict[str, Any]:
    """What a job keeps of its options. A schema is kept as it was read, since its file may go."""
    options = options if options.output_schema is None else options._replace(output_schema=role.output_schema)
    return {name: value for name in (*_KEPT_WITH_THE_JOB, "config") if (value := getattr(options, name)) is not None}


def inherited(given: Options, kept: Mapping[str, Any], role: Role) -> Options:
    """The options of a resumed job: those `given` now, and for the rest those that it `kept`.

    If the policy now allows the role less than the job had asked for, the policy wins.
    """
    old = {name: kept[name] for name in _KEPT_WITH_THE_JOB if name in kept and getattr(given, name) is None}
    if "permissions" in old and PERMISSIONS.index(old["permissions"]) > PERMISSIONS.index(role.level or EDIT):
        del old["permissions"]
    return given._replace(**old)


def as_utf8(text: str, name: str) -> str:
    """The text as an agent will read it. Raises ConfigError if it stands for bytes in another encoding."""
    is_mostly_controls = len(re.findall("[\0-\x06]", text[:1000])) > len(text[:1000]) / 3
    if text.startswith(("\udcff\udcfe", "\udcfe\udcff")) or is_mostly_controls:
        fix = "Convert it, as with: iconv -f UTF-16LE -t UTF-8"
        raise ConfigError(f"{name} is UTF-16 or UTF-32, and agents read only UTF-8.\n  {fix}")
    # Python keeps each byte that it could not decode as a character of this range.
    for undecoded in re.finditer("[\udc80-\udcff]+", text):
        try:
            os.fsencode(undecoded[0]).decode()  # it was UTF-8 after all, but the locale is not
        except UnicodeError:
            line, byte = text.count("\n", 0, undecoded.start()) + 1, ord(undecoded[0][0]) - 0xDC00
            raise ConfigError(
                f"{name} is not UTF-8: line {line} has the byte 0x{byte:02X}, which an agent would read wrongly.\n"
                "  Convert it, as with: iconv -f WINDOWS-1252 -t UTF-8"
            ) from None
    return text


def job_for(monitor: Monitor, folder: Path, timeout_seconds: float | None = None) -> Job:
    settings = monitor.table.settings
    limits = settings.run._replace(timeout_seconds=timeout_seconds or settings.run.timeout_seconds)
    unconfined = any(each.level == FULL for each in settings.roles.values())
    return Job(monitor.project, Path(os.path.abspath(folder)), limits, monitor.clock, has_unconfined_roles=unconfined)


def adapters_of(monitor: Monitor, role: str) -> list[Adapter]:
    """The adapters that may serve the role, the primary first."""
    found = monitor.table.resolve(role)
    names = [each.adapter for each in found.elements] if isinstance(found, Chain) else [found.adapter]
    return [monitor.adapters[name] for name in dict.fromkeys(names) if name]


def role_for(monitor: Monitor, name: str, options: Options, on_warning: Callable[[str], None]) -> Role:
    """The policy's role, adjusted by the options, and with its schema read. Raises ConfigError."""
    if options.on_dirty not in (None, *ON_DIRTY):
        raise ConfigError(f"on_dirty is one of {', '.join(ON_DIRTY)}, not {quoted(str(options.on_dirty))}.")
    if options.check is not None and (isinstance(options.check, str) or not all(map(_is_argument, options.check))):
        raise ConfigError('check is a list of a program and its arguments, such as ["make", "test"].')
    declared = monitor.table.role(name)
    refuse_a_typo(monitor.table, name)
    added = as_utf8(options.instructions or "", "The text of the instructions")
    role = declared._replace(
        permissions=_narrowed(name, declared, options.permissions),
        instructions="\n\n".join(filter(None, [declared.instructions, added])),
        check=declared.check if options.check is None else tuple(options.check),
    )
    if options.output_schema is not None:
        role = role._replace(output_schema=_schema(options.output_schema, Path.cwd()))
    elif declared.output_schema is not None:
        declared = declared._replace(output_schema=_schema(declared.output_schema, monitor.project))
        role = role._replace(output_schema=declared.output_schema)
    # What the policy itself asks for was checked when it was compiled.
    for adapter in adapters_of(monitor, name) if role != declared else ():
        for new in (each for each in adapter.shortfalls(role) if each not in [*adapter.shortfalls(declared)]):
            if new.is_error:
                raise ConfigError(f"With these options, {adapter.name} {new.message}.\n  {new.fix}")
            if new.setting != "commands":  # to drop them is the point of narrowing
                on_warning(f"with these options, {adapter.name} {new.message}")
    return role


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


def _is_argument(value: object) -> bool:
    return isinstance(value, str) and "\0" not in value


def _narrowed(name: str, role: Role, asked: str | None) -> str | None:
    if asked is None:
        return role.permissions
    if asked not in PERMISSIONS:
        raise ConfigError(f"permissions is one of {', '.join(PERMISSIONS)}, not {quoted(str(asked))}.")
    if PERMISSIONS.index(asked) > PERMISSIONS.index(role.level or EDIT):
        has = f"has {role.level}" if role.level else "sets none, and so may only edit"
        raise ConfigError(
            f"A run can only narrow its role's permissions. It asks for {asked}, and role {quoted(name)} {has}.\n"
            f"  To allow more, set turnout.roles.{name}.permissions in the policy."
        )
    return asked


def _schema(value: Mapping[str, Any] | str | os.PathLike[str], folder: Path) -> Mapping[str, Any]:
    from turnout.policy import output_schema  # jsonschema is slow to import

    return output_schema.load(value if isinstance(value, Mapping) else os.fspath(value), folder)
