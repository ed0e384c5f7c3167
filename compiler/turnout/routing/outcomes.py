"""Recording how a task ended. `run`, `Router.report` and `classify --record` all come through here."""

from collections.abc import Mapping
from typing import NamedTuple

from turnout.agents.failures import TASK_FAILED, Verdict
from turnout.routing.health import Health
from turnout.routing.journal import Journal
from turnout.routing.route import Route


class Outcome(NamedTuple):
    """How one task ended on one element, as health and the audit log need to know it."""

    adapter: str
    model: str
    task_id: str
    verdict: Verdict
    started_at: float | None
    facts: Mapping[str, object]  # for the log
    lease: str | None = None

    @classmethod
    def of(cls, route: Route, verdict: Verdict, **facts: object) -> "Outcome":
        link = {"role": route.role, "decision_hash": route.decision_hash, "receipt_hmac": route.receipt}
        adapter, model = str(route.adapter), str(route.model)
        return cls(adapter, model, route.task_id, verdict, route.dispatched_at, link | facts, route.lease)


def record(health: Health, journal: Journal | None, outcome: Outcome, for_health: Verdict | None = None) -> None:
    """Tell health, then the log. Raises StateError if health cannot be written; the log has the outcome even then.

    Health gets `for_health` in place of the verdict, if given. For example, a task may fail though its provider works.
    """
    adapter, model, task_id, verdict, started_at, facts, lease = outcome
    if verdict.private:
        for_health = Verdict(TASK_FAILED)  # this benches nobody, and only gives back the lease of a trial
    try:
        health.record(adapter, model, for_health or verdict, started_at, lease)
    finally:
        if journal:
            journal.outcome(adapter, model, task_id, verdict, **{"started_at": started_at, **facts})
