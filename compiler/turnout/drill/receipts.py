"""The drill's receipts: one for each chain, with the decision that a dispatch would make at this moment."""

from collections.abc import Iterable, Sequence

from turnout.audit.receipts import DRILL
from turnout.health.status import Status
from turnout.routing.health import Health
from turnout.routing.journal import Journal
from turnout.routing.plan import Plan
from turnout.table.model import Chain


def write_receipts(health: Health, chains: Iterable[tuple[Chain, Sequence[Status]]], shared: str | None) -> None:
    """`shared` says whether the shared state server answered, if there is one."""
    journal = Journal(health)
    for chain, statuses in chains:
        plan = Plan(chain, chain.role, statuses, health.probing)
        journal.before_acting(journal.form(plan, shared, DRILL).fill(""))
