"""What dispatching puts into the audit log, and what happens when it cannot."""

import errno
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from turnout.agents.failures import TASK_FAILED, Verdict
from turnout.audit import receipts, records
from turnout.audit.key import UnusableKey
from turnout.audit.receipts import ReceiptForm
from turnout.audit.writer import AuditLog
from turnout.base import descriptors, locks, places
from turnout.base.log import warn
from turnout.errors import ReceiptError
from turnout.routing.health import Health
from turnout.routing.plan import Plan, Route

VERSION = 1


class Journal:
    """Writes receipts, outcomes and holds to the project's log, or to the next folder if that one is closed to it."""

    def __init__(self, health: Health) -> None:
        settings = health.table.settings.audit
        folders, sync = places.audit_folders(health.project), settings.sync
        self._logs = [AuditLog(folder, sync=sync, clock=health.clock) for folder in folders]
        self.log = self._logs[0]
        self._refuses = settings.on_failure == "refuse"
        self._policy_digest, self._host = health.table.policy_digest, os.uname().nodename

    def form(self, plan: Plan, shared: str | None, kind: str = receipts.DISPATCH) -> ReceiptForm:
        context = {"host": self._host, "policy_digest": self._policy_digest}
        return ReceiptForm(kind, plan.details() | context | ({"shared_state": shared} if shared else {}))

    def event(self, event_type: str, actor: str, resource_id: str, details: Mapping[str, object]) -> records.Event:
        details = {**details, "host": self._host, "record_version": VERSION}
        return records.event(event_type, actor, "routing_health", resource_id, details)

    def before_acting(self, event: records.Event) -> str | None:
        """Record what is about to be done. If that fails, raise ReceiptError, or warn if the policy says so."""
        try:
            return self._append(event)
        except ReceiptError as error:
            if self._refuses or isinstance(error.__cause__, locks.GaveUp):
                raise
            warn(f"{error}\n  Going on without a receipt (on_failure: warn).")
            return None

    def outcome(self, adapter: str, model: str, task_id: str, verdict: Verdict, **facts: object) -> None:
        """Record how an attempt ended. If that fails it only warns, because an error now would lose finished work."""
        details = {"adapter": adapter, "model": model, "task_id": task_id, **facts}
        details |= {"class": verdict.kind, "scope": verdict.scope, "retry_at": verdict.retry_at}
        details |= {"certain": verdict.certain, "private": verdict.private}
        event = self.event(records.OUTCOME, "turnout", task_id or adapter, details)
        try:
            self._append(event)
        except ReceiptError as error:
            warn(f"{error}\n  This outcome is not on record.")

    def _append(self, event: records.Event) -> str:
        log = self.log
        try:
            return log.append(event)
        except ReceiptError as error:
            if not _is_closed_to_us(error):
                raise
            for other in self._logs[self._logs.index(log) + 1 :]:
                with suppress(ReceiptError):
                    head, self.log = other.append(event), other
                    doomed = " Removing this worktree will delete them." if other is self._logs[-1] else ""
                    warn(f"This job may not write to {log.folder}, so its records go to {other.folder}.{doomed}")
                    return head
            raise


def _is_closed_to_us(error: ReceiptError) -> bool:
    """True of a read-only checkout, or a log with another user's key. A full disk or a busy lock will pass."""
    cause = None if descriptors.are_out(error) else error.__cause__
    return isinstance(cause, PermissionError | UnusableKey) or getattr(cause, "errno", None) == errno.EROFS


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


def record_outcome(
    health: Health, journal: Journal | None, outcome: Outcome, for_health: Verdict | None = None
) -> None:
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
