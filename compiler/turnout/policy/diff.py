"""Compares two tables, to tell how a change of policy changes behaviour."""

import json
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from turnout.base.text import shorten
from turnout.policy.whatif import Name, outcome
from turnout.table.model import LEVELS, Chain, Element, Fixed, Table
from turnout.table.settings import DEFAULT_ROLE, FROM_NARROWEST, FULL, Role


@dataclass(frozen=True)
class Change:
    """One difference in behaviour between two policies.

    `down` is the smallest outage that shows it. `was` or `now` is None for a refusal, or for a setting that is unset.
    """

    role: str | None
    kind: str
    message: str
    worse: bool = False
    down: Sequence[Name] = ()
    was: str | None = None
    now: str | None = None


def diff(old: Table, new: Table) -> list[Change]:
    changes: list[Change] = []
    for role in sorted({*old.chains, *new.chains, *old.fixed, *new.fixed}):
        before, after = old.find(role), new.find(role)
        if isinstance(before, Chain) and isinstance(after, Chain):
            if role in (before.role, after.role):  # otherwise the change is reported under the default role
                changes += [*_structure(role, before, after), *_outages(role, old, before, new, after)]
        elif before != after:
            changes.append(_change_of_kind(role, before, after))
    return [*changes, *_role_changes(old, new), *_settings(old, new)]


def _structure(role: str, before: Chain, after: Chain) -> Iterator[Change]:
    if after.role != role:
        yield Change(role, "falls_to_default", f"{role} has lost its chain, and now falls to {DEFAULT_ROLE}")
    elif before.role != role:
        yield Change(role, "role_added", f"{role} now has a chain of its own (it fell to {DEFAULT_ROLE})")
    if before.floor != after.floor:
        lower = LEVELS.index(after.floor) < LEVELS.index(before.floor)
        verb = "lowered" if lower else "raised"
        message = f"the floor of {role} is {verb} from {before.floor} to {after.floor}"
        yield Change(role, f"floor_{verb}", message, lower, was=before.floor, now=after.floor)
    earlier = {_name(each): each for each in before.elements}
    for element in after.elements:
        was = earlier.get(_name(element), element).conformance
        if was != element.conformance:
            message = f"in {role}, {element.name} is now declared {element.conformance} (was {was})"
            yield Change(role, "conformance_changed", message, was=was, now=element.conformance)


def _outages(role: str, old: Table, before: Chain, new: Table, after: Chain) -> list[Change]:
    """The smallest outages in which the role now goes to another element.

    An element serves when it is up and all before it are down. So for each pair of an old and a new element, only one
    outage need be tried: that of all the elements before either of them.
    """
    changes = []
    for ends in product(range(len(before.elements) + 1), range(len(after.elements) + 1)):
        down = list(dict.fromkeys(map(_name, before.elements[: ends[0]] + after.elements[: ends[1]])))
        was, now = outcome(old, before, down).chosen, outcome(new, after, down).chosen
        is_smallest = (was, now) == (_at(before, ends[0]), _at(after, ends[1]))
        if is_smallest and (was and _name(was)) != (now and _name(now)):
            changes.append(_outage_change(role, down, was, now, before.elements + after.elements))
    return sorted(changes, key=lambda change: len(change.down))


def _outage_change(
    role: str, down: list[Name], was: Element | None, now: Element | None, involved: Sequence[Element]
) -> Change:
    before, after = was.name if was else None, now.name if now else None
    if not down:
        message = f"the primary of {role} is now {after} (was {before})"
        return Change(role, "primary_changed", message, was=before, now=after)
    standing = {each.adapter for each in involved if _name(each) not in down}
    *others, last = dict.fromkeys(f"{adapter}/{model}" if adapter in standing else adapter for adapter, model in down)
    outage = f"{', '.join(others)} and {last}" if others else last
    effect = f"now goes to {after}" if now else "is now refused"
    kind = "now_refused" if not now else "rerouted" if was else "now_served"
    message = f"with {outage} down, {role} {effect} (was {before or 'refused'})"
    return Change(role, kind, message, now is None, down, before, after)


def _change_of_kind(role: str, before: Chain | Fixed | None, after: Chain | Fixed | None) -> Change:
    was, now = _describe(before), _describe(after)
    if after is None:
        return Change(
            role, "falls_to_nothing", f"{role} now falls to nothing: it is refused (was {was})", True, was=was
        )
    if isinstance(before, Chain):
        message = f"{role} has lost its chain: it now goes to {now}, with no floor and no failover (was {was})"
        return Change(role, "falls_to_fixed", message, True, was=was, now=now)
    kind = "role_added" if before is None else "primary_changed"
    return Change(role, kind, f"{role} now goes to {now} ({f'was {was}' if was else 'a new role'})", was=was, now=now)


def _settings(old: Table, new: Table) -> Iterator[Change]:
    for name in ("probes_enabled", "probe_ttl_minutes"):
        was, now = (str(getattr(table, name)).lower() for table in (old, new))
        if was != now:
            yield Change(None, "setting_changed", f"{name} is now {now} (was {was})", was=was, now=now)
    before, after = (_flattened("turnout", {**table.section, "roles": {}}) for table in (old, new))
    for name in sorted(before.keys() | after.keys()):
        if before.get(name) != after.get(name):
            was, now = (json.dumps(each[name]) if name in each else "unset" for each in (before, after))
            yield Change(None, "setting_changed", f"{name} is now {now} (was {was})", was=was, now=now)


def _flattened(name: str, value: object) -> dict[str, object]:
    if not isinstance(value, dict):
        return {name: value}
    return {path: leaf for key, item in value.items() for path, leaf in _flattened(f"{name}.{key}", item).items()}


def _describe(target: Chain | Fixed | None) -> str | None:
    if isinstance(target, Chain):
        return ", then ".join(each.name for each in target.elements)
    return f"{target.name} by role_model_policy" if target else None


def _at(chain: Chain, position: int) -> Element | None:
    return chain.elements[position] if position < len(chain.elements) else None


def _name(element: Element) -> Name:
    return element.adapter, element.model


def _role_changes(old: Table, new: Table) -> Iterator[Change]:
    for name in sorted({*old.named_roles(), *new.named_roles()}):
        before, after = old.role(name), new.role(name)
        could_and_can_run = bool(old.find(name) and new.find(name))
        for change in _changes(name, before, after):
            yield replace(change, worse=change.worse and could_and_can_run)


def _changes(name: str, before: Role, after: Role) -> Iterator[Change]:
    yield from _powers(name, before, after)
    for unit in ("usd", "tokens"):
        if (old := before.budget.get(unit)) != (new := after.budget.get(unit)):
            told = f"{name}: budget.{unit} is now {new or 'unset'} (was {old or 'unset'})"
            is_lifted = old is not None and (new is None or new > old)
            yield Change(
                name, "budget_changed", told, is_lifted, was=(old and str(old)) or None, now=(new and str(new)) or None
            )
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


_EVERY_SERVER = "every server of .mcp.json"
# For each list: how to tell of an entry that is added and of one that is removed, and which of the two widens the role.
_LISTS = {
    "pass_env": ("every agent of {} now gets {}", "{} no longer passes {}", "added"),
    "mcp": ("{} may now call {}", "{} may no longer call {}", "added"),
    "dirs": ("{} may now work in {}", "{} may no longer work in {}", "added"),
    "deny": ("{} is now denied {}", "{} is no longer denied {}", "removed"),
    "accept": ("{} now accepts {}", "{} no longer accepts {}", "added"),
}


def _entries(role: Role, setting: str) -> Sequence[str]:
    if setting == "accept":
        return [f"{adapter} without {each}" for adapter, accepted in role.accept.items() for each in accepted]
    if setting == "mcp" and role.mcp is None and role.level == FULL:
        return [_EVERY_SERVER]
    return getattr(role, setting) or ()


def _is_covered(setting: str, entry: str, others: Sequence[str]) -> bool:
    """A server covers its own tools."""
    return entry in others or (setting == "mcp" and bool({entry.rpartition("/")[0], _EVERY_SERVER} & {*others}))


def _powers(name: str, before: Role, after: Role) -> Iterator[Change]:
    if before.level != after.level:
        wider = FROM_NARROWEST.index(after.level) > FROM_NARROWEST.index(before.level)
        verb = "widened" if wider else "narrowed"
        was, now = (role.level or "unset (up to each CLI)" for role in (before, after))
        message = f"the permissions of {name} are {verb} from {was} to {now}"
        yield Change(name, f"permissions_{verb}", message, wider, was=before.level, now=after.level)
    for setting, (gains, loses, widens_by) in _LISTS.items():
        lists = {"was": spelt(before, setting), "now": spelt(after, setting)}
        earlier, later = _entries(before, setting), _entries(after, setting)
        if getattr(before, setting) == getattr(after, setting):
            continue  # what follows from the permissions alone has been told
        for how, words, ours, theirs in (("added", gains, later, earlier), ("removed", loses, earlier, later)):
            if only := [each for each in ours if not _is_covered(setting, each, theirs)]:
                yield Change(
                    name, f"{setting}_{how}", words.format(name, ", ".join(only)), how == widens_by, (), **lists
                )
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
    if setting in ("check", "commands", *_LISTS):
        return shlex.join(value) if setting == "check" else ", ".join(_entries(role, setting))
    return value if isinstance(value, str) and setting != "instructions" else json.dumps(value, ensure_ascii=False)


def _where_they_differ(was: str, now: str) -> tuple[str, str]:
    """Shortens two texts around their first difference. Their starts alone might look the same."""
    same = next((index for index, pair in enumerate(zip(was, now, strict=False)) if pair[0] != pair[1]), None)
    same = min(len(was), len(now)) if same is None else same
    lead, start = ("...", same - 30) if same > 80 else ("", 0)
    return lead + shorten(was[start:], 120), lead + shorten(now[start:], 120)
