"""Warnings about a policy that is valid, but probably does not do what was meant. `validate --strict` fails on them."""

from collections.abc import Iterator

from turnout.agents import registry
from turnout.agents.adapters import STDIN, Adapter, Adapters
from turnout.agents.prepare import PLACEHOLDER
from turnout.base.text import closest, printable, quoted, suggest
from turnout.errors import Problem
from turnout.policy import fixed, role_fit
from turnout.policy.paths import ADAPTERS, ROLE_SETTINGS, ROLES, Where, describe, mapping_at
from turnout.policy.source import Source
from turnout.table.model import Chain, Fixed, Table
from turnout.table.settings import DEFAULT_ROLE, Role

LONGEST_ADVISED_CHAIN = 3
OUR_CLI = "turnout"  # the value of Bernstein's `cli` that selects Turnout


def warnings(source: Source, table: Table) -> list[Problem]:
    found = [*role_warnings(source, table), *_of_adapters(source, table)]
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
    found = [*role_notes(source, table), *_adapter_notes(source, table)]
    for role in table.roles_without_fallback():
        if role not in table.chains and (target := table.find(role)):  # a chain of one has its own warning
            name = target.name if isinstance(target, Fixed) else target.elements[0].name
            where = ("role_model_policy", role) if role in table.fixed else (*ROLE_SETTINGS, role)
            message = f"role {quoted(role)} has no fallback: it only ever goes to {printable(name)}."
            found.append(source.problem(where, message, "Give it a chain under provider_availability.roles."))
    return sorted(found, key=lambda problem: problem.line or 0)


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


def _of_adapters(source: Source, table: Table) -> Iterator[Problem]:
    for adapter in _declared(table):
        if adapter.is_spared and not (adapter.speaks and adapter.speaks.reports_headroom):
            able = [name for name in registry.NAMES if registry.get(name).reports_headroom]
            message = f"adapter {quoted(adapter.name)} never reports its headroom, so it is never spared."
            fix = f"Remove `reserve` and `overage`. They work for: {', '.join(able)}."
            if adapter.hides_a_built_in and adapter.family in able:
                fix = f"It counts as a program of your own. Add `output: {adapter.family}`."
            yield source.problem((*ADAPTERS, adapter.name), message, fix)


def _adapter_notes(source: Source, table: Table) -> Iterator[Problem]:
    """Remarks that do not fail --strict, because an older policy may have been written this way on purpose."""
    for adapter in _declared(table):
        where, name, family = (*ADAPTERS, adapter.name), quoted(adapter.name), adapter.family
        if adapter.hides_a_built_in:
            message = f"adapter {name} has its own `args`, `binary` or `output`, so it is not the built-in {family}."
            yield source.problem(where, message, f"To build on the built-in one, add `output: {family}`.")
        if adapter.prompt == STDIN and any(PLACEHOLDER in each for each in adapter.args or ()):
            message = f"adapter {name} gets its prompt on stdin, so {PLACEHOLDER} in its args stays as it is."
            yield source.problem(where, message, "Add `prompt: argument` or `prompt: file`.")


def _declared(table: Table) -> list[Adapter]:
    declared = table.settings.adapters
    adapters = Adapters(declared)
    return [adapters[name] for name in declared]


def role_warnings(source: Source, table: Table) -> Iterator[Problem]:
    yield from role_fit.findings(source, table, "warning")
    yield from _roles_nobody_asks_for(source, table)
    yield from _args_nobody_gets(source, table, known=False)
    for key in source.stray_permissions():
        message = f"{quoted(key.text)} sets permissions, but is at the top level, where it is ignored."
        yield Problem(source.file, key.line, message, "Indent it, so that it is in turnout.roles.")


def role_notes(source: Source, table: Table) -> Iterator[Problem]:
    yield from role_fit.findings(source, table, "note")
    yield from _args_nobody_gets(source, table, known=True)
    yield from _bernsteins_words(source, table)


def _bernsteins_words(source: Source, table: Table) -> Iterator[Problem]:
    adapters = Adapters(table.settings.adapters)
    for role, entry in mapping_at(source.data, "role_model_policy").items():
        where, effort = ("role_model_policy", role), fixed.effort(entry or {})
        typed = mapping_at(entry).get("effort", "").strip()
        is_overridden = table.settings.roles.get(role_fit.settings_owner(table, role), Role()).effort
        if typed and typed.lower() != effort and not is_overridden:
            outcome = f"is taken as {quoted(effort)}" if effort else "is not a level that Turnout knows, and is ignored"
            fix = "Turnout's levels are low, medium and high. For another, pass the CLI's own flag in the role's args."
            yield source.problem((*where, "effort"), f"role {quoted(role)}: effort {quoted(typed)} {outcome}.", fix)
        label, target = (mapping_at(entry).get("provider") or "").strip(), table.fixed[role]
        meant = fixed.hinted_adapter(label, adapters) or closest(label, adapters.known_names(), cutoff=0.8)
        is_a_label = label and not fixed.adapter_named(label, adapters) and not entry.get("cli")
        if is_a_label and meant and meant != target.adapter and table.find(role) is target:
            message = f"role {quoted(role)}: provider {quoted(label)} names no adapter, so it goes to {target.name}."
            yield source.problem((*where, "provider"), printable(message), f"If you meant {quoted(meant)}, write that.")


def _roles_nobody_asks_for(source: Source, table: Table) -> Iterator[Problem]:
    written, routed = role_fit.written_names(source), {*table.chains, *table.fixed, DEFAULT_ROLE}
    without_settings = sorted(routed - written.keys())
    for name in sorted(written.keys() - {each.strip() for each in routed}):
        where = (*ROLE_SETTINGS, written[name])
        if meant := closest(name, without_settings, cutoff=0.8):
            message = f"{describe(where)} looks like a typo: {quoted(meant)} does not get these settings."
            yield source.problem(where, message, f"Did you mean {quoted(meant)}? If not, give it a chain of its own.")
        elif table.find(name) is None:
            message = f"{describe(where)} has settings, but no chain, and there is no default one."
            yield source.problem(where, message, "Give it a chain under provider_availability.roles.")


def _args_nobody_gets(source: Source, table: Table, *, known: bool) -> Iterator[Problem]:
    """Finds a role's `args` for an adapter that does not serve the role.

    A `known` adapter may join the chain later, so it gets only a note. Any other name is probably a typo.
    """
    adapters = Adapters(table.settings.adapters)
    for name, written in role_fit.written_names(source).items():
        given = mapping_at(source.data, *ROLE_SETTINGS, written, "args")
        sharing = {name, *table.named_roles()} if name == DEFAULT_ROLE else {name}
        servers = {
            server.adapter
            for role in sharing
            if role_fit.settings_owner(table, role) == name
            for server in role_fit.servers(table, role)
        }
        serving = sorted({*servers, *(adapters[each].family for each in servers)})
        for adapter in given:
            if adapter.strip() not in serving and (adapter.strip() in adapters.known_names()) == known:
                where = (*ROLE_SETTINGS, written, "args", adapter)
                message = f"{describe(where[:4])} has {quoted(adapter)}, but no adapter of that name serves the role."
                yield source.problem(where, message, suggest(adapter, serving))
