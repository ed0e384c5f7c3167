"""What the drills share: which launches a job would make, with what, and the scratch project to make them in."""

import json
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from turnout.agents import equip
from turnout.agents.equipment import Equipment
from turnout.base import secrets
from turnout.base.text import quoted
from turnout.drill.results import label
from turnout.errors import ConfigError
from turnout.routing.health import Health
from turnout.table.model import Chain
from turnout.table.settings import DEFAULT_ROLE, Role


class Obstacle(NamedTuple):
    """Why a job would not start an element, however healthy."""

    detail: str
    fix: str


class Case(NamedTuple):
    """One element, launched with one set of flags and one equipment. Roles that launch it alike share a case."""

    adapter: str
    model: str | None
    role: Role  # the settings of the first of `roles`. The others give the same flags
    roles: list[str]
    chains: list[str]  # the chains that serve `roles`. Empty if role_model_policy alone routes them
    equipment: Equipment  # its servers still hold their `${VAR}`
    obstacle: Obstacle | None

    @property
    def name(self) -> str:
        return label(self.adapter, self.model, self.role.level)


def cases(health: Health, adjust: Callable[[Role], Role] = lambda role: role) -> list[Case]:
    table, adapters = health.table, health.adapters
    found: dict[str, Case] = {}
    for name in sorted({*table.chains, *table.fixed, *table.settings.roles}):
        served, role = table.find(name), adjust(table.role(name))
        listed = served.elements if isinstance(served, Chain) else filter(None, [served])
        elements = [(each.adapter, each.model) for each in listed if each.adapter]
        equipment, obstacles = _outfit(health, name, elements) if elements else ({}, {})
        for adapter, model in elements:
            given, obstacle = equipment.get(adapter, Equipment()), obstacles.get(adapter)
            flags = [role.level, sorted(role.commands), role.effort, role.output_schema, bool(role.instructions)]
            key = json.dumps([adapter, model, adapters[adapter].args_of(role), *flags, sorted(role.pass_env)])
            key += repr([given, obstacle])
            case = found.setdefault(key, Case(adapter, model, role, [], [], given, obstacle))
            if name not in case.roles:
                case.roles.append(name)
            if isinstance(served, Chain):
                case.chains.append(served.role)
    return list(found.values())


def _outfit(
    health: Health, name: str, elements: Sequence[tuple[str, str | None]]
) -> tuple[Mapping[str, Equipment], dict[str, Obstacle]]:
    """What a job in the project's own folder would give each adapter, and why it would not start some."""
    pairs = [(health.adapters[adapter], model or "") for adapter, model in elements]
    try:
        outfit = equip.equip(health.table.role(name), pairs, equip.Place(health.project, health.project, os.environ))
    except equip.Unfounded as error:
        refusal = Obstacle(f"no job of {quoted(name)} would start: its `{error.setting}` {error.message}", error.fix)
        return {}, {adapter: refusal for adapter, _ in elements}
    roles, obstacles = health.table.settings.roles, {}
    entry = DEFAULT_ROLE if name not in roles and DEFAULT_ROLE in roles else name
    for adapter, lacks in outfit.lacks.items():
        accepted = ", ".join(dict.fromkeys(each.setting for each in lacks))
        obstacles[adapter] = Obstacle(
            f"a job of {quoted(name)} would pass it over: {equip.reason(lacks)}",
            f"To do without, add {adapter}: [{accepted}] to turnout.roles.{entry}.accept.",
        )
    return outfit.equipment, obstacles


def redacted(words: str, equipment: Equipment) -> str:
    """Without the environment's secrets, nor any value that the servers are given."""
    templates = [f"${{{name}}}" for name in equip.variables_of(equipment)]
    given = (value for each in equipment.servers for value in (*each.env.values(), *each.headers.values()))
    own = {f"SERVER_{number}_SECRET": value for number, value in enumerate(given) if not value.startswith("/")}
    return secrets.redact(words, secrets.marking_references(os.environ, templates) | own)


@contextmanager
def scratch_project() -> Iterator[Path]:
    """An empty git repository, as some CLIs work in nothing else. Its parent is scratch too."""
    try:
        with tempfile.TemporaryDirectory(prefix="turnout-drill-", ignore_cleanup_errors=True) as root:
            project = Path(root).resolve() / "project"
            for folder in ("objects", "refs"):
                (project / ".git" / folder).mkdir(parents=True)
            (project / ".git" / "HEAD").write_text("ref: refs/heads/main\n")
            yield project
    except OSError as error:
        raise ConfigError(f"The drill cannot set up its scratch folder: {error}.\n  Check TMPDIR.") from None
