"""Which chain serves a call: TURNOUT_CHAIN, or that of a role in the policy."""

import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from turnout.agents.adapters import Adapter, Adapters
from turnout.agents.failures import UNFIT
from turnout.base import places
from turnout.health.status import Status
from turnout.jobs.choice import CHAIN_VARIABLE, Policy, given
from turnout.policy.given_chain import Named, spelt
from turnout.records.request import Source
from turnout.routing.dispatcher import Dispatcher
from turnout.routing.health import Health
from turnout.routing.plan import Route
from turnout.standin.flags import CLAUDE
from turnout.standin.real import NotOurs, remark
from turnout.table.model import Chain
from turnout.table.settings import DEFAULT_ROLE


def is_claude(adapter: Adapter) -> bool:
    return adapter.family == CLAUDE and adapter.is_built_in


class Choice(NamedTuple):
    role: str
    elements: list[Named]
    policy: Policy

    @property
    def project(self) -> Path:
        return self.policy.project

    @property
    def claudes(self) -> list[Adapter]:
        adapters = Adapters(self.policy.table.settings.adapters)
        return [adapters[name] for name, _ in self.elements if is_claude(adapters[name])]

    @property
    def has_limits(self) -> bool:
        """Whether Claude Code, run by itself, would escape a limit on spend or on jobs."""
        table = self.policy.table
        claude = Adapters(table.settings.adapters)[CLAUDE]
        return bool(table.role(self.role).budget or claude.daily_usd or claude.max_jobs)

    def source(self, model: str) -> Source:
        """`model` takes the place of the first Claude element's."""
        elements, names = list(self.elements), [name for name, _ in self.elements]
        if model and self.claudes:
            elements[names.index(self.claudes[0].name)] = self.claudes[0].name, model
        is_the_policys = elements == self.policy.elements(self.role)
        return Source(self.policy.path, chain="" if is_the_policys else spelt(dict.fromkeys(elements)))


def choose() -> Choice:
    """Raises ConfigError, or NotOurs if there is no chain."""
    policy = Policy.at(places.locate_config(None))
    chains = list(policy.table.chains)
    if role := os.environ.get("TURNOUT_ROLE", "").strip():
        policy.refuse_an_unknown(role)
    else:
        role = chains[0] if len(chains) == 1 else policy.usual_role() or DEFAULT_ROLE
    if not (elements := policy.elements(role, given())):
        fix = "name one of the policy's roles in TURNOUT_ROLE, or set" if chains else "set"
        remark(
            "turnout-claude: there is no chain, so Claude Code runs alone. "
            f"To add a fallback, {fix} {CHAIN_VARIABLE}=claude/opus,codex/MODEL"
        )
        raise NotOurs
    return Choice(role, elements, policy)


class Dispatchers:
    """Opens each source once. The policy is not read again, so a conversation keeps the one that it began with."""

    def __init__(self, choice: Choice) -> None:
        self._policy, self.open = choice.policy, cache(self._open)

    def _open(self, source: Source) -> Dispatcher:
        return Dispatcher(Health(self._policy.table_of(source), self._policy.project))


def next_route(dispatcher: Dispatcher, role: str, unfit: Mapping[str, str]) -> Route | None:
    """Where a turn would go now. This writes no receipt."""
    chain = dispatcher.table.resolve(role)
    assert isinstance(chain, Chain)
    never = {each: Status(UNFIT, "", 0) for each in chain.elements if each.adapter in unfit}
    return dispatcher.plan(chain, never).route
