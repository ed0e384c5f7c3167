"""What a rehearsal and a live drill share: which launches to make, and the scratch project to make them in."""

import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from turnout.agents.adapters import Adapters
from turnout.drill.results import label
from turnout.errors import ConfigError
from turnout.table.model import Chain, Table
from turnout.table.settings import Role


class Case(NamedTuple):
    """One element, launched with one set of flags. Roles that launch it alike share a case."""

    adapter: str
    model: str | None
    role: Role  # the settings of the first of `roles`. The others give the same flags
    roles: list[str]
    chains: list[str]  # the chains that serve `roles`. Empty if role_model_policy alone routes them

    @property
    def name(self) -> str:
        return label(self.adapter, self.model, self.role.level)


def cases(table: Table, adapters: Adapters, adjust: Callable[[Role], Role] = lambda role: role) -> list[Case]:
    found: dict[str, Case] = {}
    for name in sorted({*table.chains, *table.fixed, *table.settings.roles}):
        served, role = table.find(name), adjust(table.role(name))
        for each in served.elements if isinstance(served, Chain) else filter(None, [served]):
            if each.adapter is None:
                continue
            flags = [role.level, sorted(role.commands), role.effort, role.output_schema, bool(role.instructions)]
            flags.append(sorted(role.pass_env))
            key = json.dumps([each.adapter, each.model, adapters[each.adapter].args_of(role), *flags])
            case = found.setdefault(key, Case(each.adapter, each.model, role, [], []))
            if name not in case.roles:
                case.roles.append(name)
            if isinstance(served, Chain):
                case.chains.append(served.role)
    return list(found.values())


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
