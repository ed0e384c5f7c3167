"""Declared adapters that are valid, and probably do not do what their author hopes."""

from collections.abc import Iterator

from turnout.agents import registry
from turnout.agents.adapters import STDIN, Adapter, Adapters
from turnout.agents.delivery import PLACEHOLDER
from turnout.base.text import quoted
from turnout.errors import Problem
from turnout.policy.paths import ADAPTERS
from turnout.policy.source import Source
from turnout.table.model import Table


def warnings(source: Source, table: Table) -> Iterator[Problem]:
    for adapter in _declared(table):
        if adapter.is_spared and not (adapter.speaks and adapter.speaks.reports_headroom):
            able = [name for name in registry.NAMES if registry.get(name).reports_headroom]
            message = f"adapter {quoted(adapter.name)} never reports its headroom, so it is never spared."
            fix = f"Remove `reserve` and `overage`. They work for: {', '.join(able)}."
            if adapter.hides_a_built_in and adapter.family in able:
                fix = f"It counts as a program of your own. Add `output: {adapter.family}`."
            yield source.problem((*ADAPTERS, adapter.name), message, fix)


def notes(source: Source, table: Table) -> Iterator[Problem]:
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
