"""Warnings about a policy that is valid, but probably does not do what was meant. `validate --strict` fails on them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from turnout.agents.adapters import Adapters
from turnout.base.text import closest, printable, quoted
from turnout.errors import Problem
from turnout.policy.paths import ROLE_SETTINGS, ROLES, Where, describe, mapping_at
from turnout.table.model import Chain, Fixed, Table
from turnout.table.settings import DEFAULT_ROLE

if TYPE_CHECKING:  # a drill imports `roles_without_fallback`, and should not have to load YAML
    from turnout.policy.source import Source

LONGEST_ADVISED_CHAIN = 3
OUR_CLI = "turnout"  # the value of Bernstein's `cli` that selects Turnout


def warnings(source: Source, table: Table) -> list[Problem]:
    from turnout.policy import adapter_warnings, role_warnings

    found = [*role_warnings.warnings(source, table), *adapter_warnings.warnings(source, table)]
    if not table.chains:
        fix = "Declare roles under provider_availability, or run `turnout init`."
        if any(_pins_of_turnout(source)):
            fix = "With `cli: turnout`, put the chains in a file of their own, and name that file in TURNOUT_CONFIG."
        return [source.problem(ROLES, "no role has a chain, so nothing can fail over.", fix), *found]
    adapters = Adapters(table.settings.adapters)
    found += [*_stray_roles(source), *_overridden_pins(source, table), *_unused_adapters(source, table)]
    for chain in table.chains.values():
        found += [*_weak_chain(source, chain, adapters), *_doubtful_elements(source, chain, adapters)]
    return sorted(found, key=lambda problem: problem.line or 0)


def notes(source: Source, table: Table) -> list[Problem]:
    """Remarks that do not fail `--strict`, because an upgrade of Turnout should not fail a policy that passed."""
    from turnout.policy import adapter_warnings, role_warnings

    found = [*role_warnings.notes(source, table), *adapter_warnings.notes(source, table)]
    for role in roles_without_fallback(table):
        if role not in table.chains and (target := table.find(role)):  # a chain of one has its own warning
            name = target.name if isinstance(target, Fixed) else target.elements[0].name
            where = ("role_model_policy", role) if role in table.fixed else (*ROLE_SETTINGS, role)
            message = f"role {quoted(role)} has no fallback: it only ever goes to {printable(name)}."
            found.append(source.problem(where, message, "Give it a chain under provider_availability.roles."))
    return sorted(found, key=lambda problem: problem.line or 0)


def roles_without_fallback(table: Table) -> list[str]:
    """The roles that the policy names, and that have only one element to go to."""
    served = {role: target for role in table.named_roles() if (target := table.find(role))}
    return sorted(role for role, target in served.items() if isinstance(target, Fixed) or len(target.elements) == 1)


def _stray_roles(source: Source) -> Iterator[Problem]:
    for key in source.stray_roles():
        message = f"{quoted(key.text)} looks like a role, but is at the top level, where it is ignored."
        yield Problem(source.file, key.line, message, "Indent it under `roles:`.")


def _pins_of_turnout(source: Source) -> Iterator[tuple[str | None, Where]]:
    """Where the file tells Bernstein to run tasks through Turnout, and for which role. None stands for every role."""
    if source.pinned.get("cli", "").strip() == OUR_CLI:
        yield None, ("cli",)
    for role in mapping_at(source.data, "role_model_policy"):
        for key in ("cli", "provider"):
            if (mapping_at(source.data, "role_model_policy", role).get(key) or "").strip() == OUR_CLI:
                yield role, ("role_model_policy", role, key)


def _overridden_pins(source: Source, table: Table) -> Iterator[Problem]:
    """Warns of a `cli: turnout` that Bernstein silently ignores, as it prefers a chain in the same file."""
    for role, where in _pins_of_turnout(source):
        if role in (None, DEFAULT_ROLE) or isinstance(table.find(role or ""), Chain):
            message = (
                f"Bernstein ignores `{where[-1]}: turnout` for a role that has a chain in this file. "
                "It starts the chain's CLI itself, with no failover in mid-task."
            )
            fix = (
                "Move the chains to a file of their own, and name it in TURNOUT_CONFIG. Or remove this line, and set "
                "BERNSTEIN_CONFIG_OVERRIDE='{cli: turnout, model: auto, provider_availability: null}'."
            )
            yield source.problem(where, message, fix)


def _weak_chain(source: Source, chain: Chain, adapters: Adapters) -> Iterator[Problem]:
    where = (*ROLES, chain.role)
    role, length = describe(where), len(chain.elements)
    upstreams = {adapters[each.adapter].upstream(each.model) for each in chain.elements}
    if chain.role != chain.role.strip():
        yield source.problem(where, f"{role} has spaces around its name.", "Remove them: they are part of it.")
    if length == 1:
        yield source.problem(where, f"{role} has a chain of one, so no fallback.", "Add another vendor's model.")
    elif len(upstreams) == 1:
        family = quoted(adapters[chain.elements[0].adapter].family)
        message = f"{role} rests on one adapter, {family}: an outage of its vendor takes the whole chain."
        yield source.problem(where, message, "Add another vendor's model.")
    if length > LONGEST_ADVISED_CHAIN:
        message = f"{role} has a chain of {length}, longer than {LONGEST_ADVISED_CHAIN}."
        yield source.problem(where, message, "Shorten it: long chains hide capability drift.")


def _doubtful_elements(source: Source, chain: Chain, adapters: Adapters) -> Iterator[Problem]:
    written = source.data["provider_availability"]["roles"][chain.role]["chain"]
    known = adapters.known_names()
    for position, element in enumerate(chain.elements):
        where = (*ROLES, chain.role, "chain", position)
        subject = f"{describe(where)} ({printable(element.name)})"
        if "conformance" not in written[position]:
            yield source.problem(where, f'{subject} declares no conformance, so it is "basic".', "Declare it.")
        if not element.name.isprintable() or any(each in element.name for each in ("“", "”", "${")):
            fix = "Names are passed on as they are: use straight quotes, and no variable."
            yield source.problem(where, f"{subject}: its name has characters that look like a mistake.", fix)
        if element.adapter not in known and (meant := closest(element.adapter, known, cutoff=0.7)):
            fix = f"Did you mean {quoted(meant)}? If not, declare it under turnout.adapters."
            yield source.problem(where, f"{subject}: the adapter's name looks like a typo.", fix)


def _unused_adapters(source: Source, table: Table) -> Iterator[Problem]:
    used = {each.adapter for each in table.elements()}
    declared = table.settings.adapters
    parents = {definition.get("extends") for definition in declared.values()}
    built_in = Adapters({}).known_names()
    for name in declared.keys() - used - parents:
        stands_alone = name in built_in or {"binary", "extends"} & declared[name].keys()
        if not stands_alone and (meant := closest(name, used, cutoff=0.7)):
            message = f"no chain uses adapter {quoted(name)}, whose name looks like a typo."
            yield source.problem(("turnout", "adapters", name), message, f"Did you mean {quoted(meant)}?")
