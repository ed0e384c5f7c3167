"""Which policy, role and chain a command line means. With a chain of its own, it needs no policy file."""

import os
from pathlib import Path
from typing import NamedTuple, Self

from turnout.base import places
from turnout.policy import given_chain
from turnout.policy.given_chain import Named
from turnout.records.request import Source
from turnout.routing import loading
from turnout.table.model import Chain, Table
from turnout.table.settings import DEFAULT_ROLE

CHAIN_VARIABLE = "TURNOUT_CHAIN"


class GivenChain(NamedTuple):
    text: str
    where: str  # the flag or the variable that gave it


def given(flag: str | None = None) -> GivenChain | None:
    """The chain of --chain, or else of the variable."""
    if flag is not None:
        return GivenChain(flag, "--chain")
    text = os.environ.get(CHAIN_VARIABLE, "").strip()
    return GivenChain(text, CHAIN_VARIABLE) if text else None


class Policy(NamedTuple):
    """The project's policy, which is empty if it has no file."""

    table: Table
    path: Path  # of the file, or of the project if it has none
    project: Path

    @classmethod
    def at(cls, config: Path | None) -> Self:
        """Raises ConfigError."""
        if config is None:
            project = places.find_project(None)
            return cls(Table.empty(), project, project)
        path = Path(os.path.abspath(config))
        table, project = loading.opened(path, is_a_table=False)
        return cls(table, path, project)

    def usual_role(self) -> str | None:
        """The role of a job that names none. None if the policy has several, and no default."""
        roles = {*self.table.chains, *self.table.fixed} or {*self.table.settings.roles} or {DEFAULT_ROLE}
        return DEFAULT_ROLE if DEFAULT_ROLE in roles else roles.pop() if len(roles) == 1 else None

    def refuse_an_unknown(self, role: str) -> None:
        """A given chain serves any role, so a slip in the name would lose the limits of the role that was meant."""
        if self.table.named_roles() and not {role.strip(), DEFAULT_ROLE} & {*self.table.settings.roles}:
            self.table.resolve(role)

    def elements(self, role: str, chain: GivenChain | None = None) -> list[Named]:
        """Those of the given chain, or else the role's own. Raises ConfigError if the role may not have them."""
        if chain is None:
            own = self.table.find(role)
            return [(each.adapter, each.model) for each in own.elements] if isinstance(own, Chain) else []
        elements = given_chain.elements_in(*chain)
        given_chain.refuse_unknown_adapters(self.table, elements, chain.where)
        given_chain.refuse_below_the_floor(self.table, role, elements, chain.where)
        return elements

    def source(self, role: str, chain: GivenChain | None) -> Source:
        return Source(self.path, chain=given_chain.spelt(self.elements(role, chain)) if chain else "")

    def table_of(self, source: Source) -> Table:
        """For a source that this policy gave. The file is not read again."""
        return given_chain.with_chain(self.table, source.chain) if source.chain else self.table
