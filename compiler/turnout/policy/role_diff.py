"""The part of `diff` that compares what each role may do, and how its work is checked."""

import json
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from turnout.base.text import shorten
from turnout.policy.change import Change
from turnout.table.model import Table
from turnout.table.settings import FROM_NARROWEST, FULL, Role


def role_changes(old: Table, new: Table) -> Iterator[Change]:
    for name in sorted({*old.named_roles(), *new.named_roles()}):
        before, after = old.role(name), new.role(name)
        could_and_can_run = bool(old.find(name) and new.find(name))
        for change in _changes(name, before, after):
            yield replace(change, worse=change.worse and could_and_can_run)


def _changes(name: str, before: Role, after: Role) -> Iterator[Change]:
    yield from _powers(name, before, after)
    for setting in ("check", "output_schema", "check_retries", "effort", "instructions", "args"):
        was, now = (spelt(role, setting) for role in (before, after))
        if was == now:
            continue
        if now is None and setting in ("check", "output_schema"):
            message = f"{name} has lost its {setting} (was {shorten(str(was), 120)})"
            yield Change(name, f"{setting}_dropped", message, True, was=was, now=now)
        else:
            short_was, short_now = _where_they_differ(was or "unset", now or "unset")
            message = f"{setting} of {name} is now {short_now} (was {short_was})"
            yield Change(name, f"{setting}_changed", message, was=was, now=now)


def _powers(name: str, before: Role, after: Role) -> Iterator[Change]:
    if before.level != after.level:
        wider = FROM_NARROWEST.index(after.level) > FROM_NARROWEST.index(before.level)
        verb = "widened" if wider else "narrowed"
        was, now = (role.level or "unset (up to each CLI)" for role in (before, after))
        message = f"the permissions of {name} are {verb} from {was} to {now}"
        yield Change(name, f"permissions_{verb}", message, wider, was=before.level, now=after.level)
    passed = {"was": spelt(before, "pass_env"), "now": spelt(after, "pass_env")}
    if added := [each for each in after.pass_env if each not in before.pass_env]:
        yield Change(name, "pass_env_added", f"every agent of {name} now gets {', '.join(added)}", True, (), **passed)
    if removed := [each for each in before.pass_env if each not in after.pass_env]:
        yield Change(name, "pass_env_removed", f"{name} no longer passes {', '.join(removed)}", False, (), **passed)
    if FULL in (before.level, after.level):  # any command could run, or now can
        return
    lists = {"was": spelt(before, "commands"), "now": spelt(after, "commands")}
    if added := _beyond(after.commands, before.commands):
        yield Change(name, "commands_added", f"{name} may now run {', '.join(added)}", True, (), **lists)
    if removed := _beyond(before.commands, after.commands):
        yield Change(name, "commands_removed", f"{name} no longer lists {', '.join(removed)}", False, (), **lists)


def _beyond(commands: Sequence[str], allowed: Sequence[str]) -> list[str]:
    """The commands that `allowed` does not cover. `git` covers `git commit`, but not `gitk`."""
    return [each for each in commands if not any(f"{each} ".startswith(f"{start} ") for start in allowed)]


def spelt(role: Role, setting: str) -> str | None:
    """A setting on one line, or None when it is not set."""
    value = getattr(role, setting)
    if value is None or (not value and setting not in ("check_retries", "output_schema")):
        return None
    if setting in ("check", "commands", "pass_env"):
        return shlex.join(value) if setting == "check" else ", ".join(value)
    return value if isinstance(value, str) and setting != "instructions" else json.dumps(value, ensure_ascii=False)


def _where_they_differ(was: str, now: str) -> tuple[str, str]:
    """Shortens two texts around their first difference. Their starts alone might look the same."""
    same = next((index for index, pair in enumerate(zip(was, now, strict=False)) if pair[0] != pair[1]), None)
    same = min(len(was), len(now)) if same is None else same
    lead, start = ("...", same - 30) if same > 80 else ("", 0)
    return lead + shorten(was[start:], 120), lead + shorten(now[start:], 120)
