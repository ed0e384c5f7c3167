"""Health as one run sees it: where the job can go next, and what the run tells other jobs."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict

from turnout.agents.failures import FAILURES, LAST_RESORT, OK, TASK_FAILED, UNFIT, UNRECOGNISED, Verdict
from turnout.attempt.context import Pulse, Report
from turnout.base.log import warn
from turnout.errors import NoHealthyProvider, StateError
from turnout.health import future, machine, status
from turnout.health.machine import State
from turnout.health.status import Status
from turnout.health.store import Snapshot
from turnout.jobs.steps import Outlook
from turnout.records.record import Record, Try
from turnout.routing.dispatcher import Avoided, Dispatcher
from turnout.routing.journal import Journal, Outcome, record_outcome
from turnout.routing.plan import Plan, Route
from turnout.table.model import Chain

_SECONDS_BETWEEN_READINGS = 5.0


def outlook(
    dispatcher: Dispatcher, record: Record, unfit: Mapping[str, str], waits_until: float | None = None
) -> tuple[Outlook, Avoided]:
    """The table's choice, and the elements that it was told to skip because they are unfit, or have failed in this run.

    A benched one is tried again only when its cooldown is over and no other element is left. A last resort is skipped
    too, while an earlier element is due back by `waits_until`.
    """
    chain, health = dispatcher.table.resolve(record.request.role), dispatcher.health
    if not isinstance(chain, Chain):
        try:
            return Outlook(dispatcher.peek(record.request.role)), {}
        except NoHealthyProvider as refusal:
            return Outlook(None, refusal.retry_at), {}
    tries = [each for each in record.run.tries if each.counts]
    never = {
        each: Status(UNFIT, unfit[each.adapter], health.clock()) for each in chain.elements if each.adapter in unfit
    }
    plan, avoided = _plan(dispatcher, chain, record, tries, never)
    while waits_until and (chosen := chain.chosen(plan.row)) and health.adapters[chosen.adapter].last_resort:
        spared = Status(LAST_RESORT, "it is a last resort, and a better element is due back", health.clock())
        without, others = _plan(dispatcher, chain, record, tries, never | {chosen: spared})
        better = without.statuses[: plan.row.chosen_index]
        if not any(each.healthy or (each.retry_at and (each.next_chance or 0) <= waits_until) for each in better):
            break
        plan, avoided, never = without, others, never | {chosen: spared}
    fit = (status for each, status in zip(chain.elements, plan.statuses, strict=True) if each not in never)
    chance = min((each.next_chance for each in fit if each.next_chance), default=None)
    return Outlook(plan.route, chance), avoided


def _plan(
    dispatcher: Dispatcher, chain: Chain, record: Record, tries: Sequence[Try], never: Avoided
) -> tuple[Plan, Avoided]:
    health = dispatcher.health
    avoided = _failed_here(dispatcher, chain, tries, as_of=0)  # at time 0, no cooldown has ended
    plan = dispatcher.plan(chain, {**avoided, **never})
    if avoided and not plan.route:
        is_shared = health.probing and record.run.health_knows and not any(t.ending.verdict.private for t in tries)
        unknown_to_health = [each for each in tries if not (is_shared and each.attempt.certain)]
        avoided = _failed_here(dispatcher, chain, unknown_to_health, as_of=health.clock())
        plan = dispatcher.plan(chain, {**avoided, **never})
    return plan, {**avoided, **never}


def _failed_here(dispatcher: Dispatcher, chain: Chain, tries: Sequence[Try], as_of: float) -> Avoided:
    health, now = dispatcher.health, dispatcher.health.clock()
    failures: State = {}
    unplaced = set()
    for attempt, ending, _ in tries:
        verdict, at = ending.verdict, ending.verdict.observed_at or now
        if verdict.fails_over:
            failures = machine.fail(failures, health.target(attempt.adapter, str(attempt.model)), verdict, at, at)
        if not (verdict.certain or verdict.private):
            unplaced.add((attempt.adapter, attempt.model))
    snapshot, avoided = Snapshot(future.corrected(failures, as_of) if as_of else failures, as_of), {}
    for each in chain.elements if failures or unplaced else ():
        found = status.status_of(health.target(each.adapter, each.model), status.presumed(now), 0, snapshot)
        if (each.adapter, each.model) in unplaced:
            detail = "this job has already failed on it, for a reason that Turnout does not know"
            avoided[each] = Status(UNRECOGNISED, detail, now)
        elif found.cause:
            avoided[each] = found._replace(detail=f"{FAILURES[found.cause].summary}, earlier in this run")
    return avoided


class Reporter:
    """Tells shared health and the log of one attempt. `is_known` stays true as long as health could be told."""

    def __init__(self, dispatcher: Dispatcher, route: Route) -> None:
        self._journal, self._health, self._route, self._lease = (
            dispatcher.journal,
            dispatcher.health,
            route,
            route.lease,
        )
        self._next_renewal, self._next_reading = time.monotonic() + self._health.lease_seconds / 3, 0.0
        self._headroom: Report | None = None
        self.is_known = True

    def pulse(self, pulse: Pulse) -> None:
        """Looks after the lease of a trial, and shares headroom with other jobs while the attempt runs."""
        if self._lease and time.monotonic() >= self._next_renewal:
            self._next_renewal = time.monotonic() + self._health.lease_seconds / 3
            self._keep_lease(self._lease, pulse)
        if pulse.headroom not in (None, self._headroom) and time.monotonic() >= self._next_reading:
            self._share_headroom(pulse.headroom)
            self._next_reading = time.monotonic() + _SECONDS_BETWEEN_READINGS

    def end(self, record: Record) -> None:
        attempt, ending, _ = record.run.tries[-1]
        verdict = for_health = ending.verdict
        self._share_headroom(ending.headroom)
        if ending.lost_session:
            for_health = Verdict(TASK_FAILED)
        elif self._route.lease and verdict.kind == TASK_FAILED and verdict.certain and ending.provider_answered:
            for_health = Verdict(OK)  # the task failed, but the provider has passed its trial
        facts = {
            name: getattr(attempt, name) for name in ("exit_code", "duration_seconds", "reported_model", "cut_short")
        }
        facts |= {"attempt": attempt.number, "job_id": record.id, "usage": asdict(attempt.usage)}
        self._share(self._journal, Outcome.of(self._route, verdict, **facts), for_health)

    def _keep_lease(self, lease: str, pulse: Pulse) -> None:
        """Renew it until the model is clearly working. Plain text cannot show that, so there no error is enough."""
        prints_text = not self._health.adapters[str(self._route.adapter)].prints_events
        if pulse.is_failing or not (pulse.has_progressed or pulse.has_spoken or prints_text):
            self._health.renew(lease)
            return
        self._lease = None
        if pulse.has_progressed:
            self._share(None, Outcome.of(self._route, Verdict(OK)))
        else:
            self._health.end_trial(lease)

    def _share(self, journal: Journal | None, outcome: Outcome, for_health: Verdict | None = None) -> None:
        if self._route.decision_hash is None:  # a role with no chain has no health and no receipt
            return
        try:
            record_outcome(self._health, journal, outcome, for_health)
        except StateError as error:
            warn(str(error))
            self.is_known = False

    def _share_headroom(self, report: Report | None) -> None:
        route = self._route
        if report is None or report == self._headroom or route.decision_hash is None:
            return
        self._headroom = report
        try:
            self._health.record_headroom(str(route.adapter), str(route.model), *report, route.dispatched_at)
        except StateError as error:
            warn(str(error))
