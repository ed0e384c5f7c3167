"""Health as one run sees it: the elements that failed in it, the trial that it holds, and waiting for a recovery."""

import time
from collections.abc import Callable

from turnout.attempt.context import Ending, Job
from turnout.attempt.transcript import Transcript
from turnout.attempt.windows import Report
from turnout.base import awake
from turnout.base.log import warn
from turnout.base.times import rfc3339, span
from turnout.clis.failures import FAILURES, OK, TASK_FAILED, UNRECOGNISED, Verdict
from turnout.errors import StateError
from turnout.health import future, machine, status
from turnout.health.keys import Target
from turnout.health.machine import State
from turnout.health.status import Status
from turnout.health.store import Snapshot
from turnout.jobs.countdown import Countdown
from turnout.routing import outcomes
from turnout.routing.dispatcher import Avoided, Dispatcher
from turnout.routing.journal import Journal
from turnout.routing.outcomes import Outcome
from turnout.routing.route import Route
from turnout.table.model import Chain, Element

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.2, 1.0
_SECONDS_BETWEEN_READINGS = 5.0


class RunHealth:
    """Remembers one run's failures so that the run moves on to other elements, and reports them to shared health."""

    def __init__(self, dispatcher: Dispatcher, job: Job, chain: Chain, countdown: Countdown) -> None:
        self._dispatcher, self._monitor, self._job, self._chain = dispatcher, dispatcher.monitor, job, chain
        self._own_failures: State = {}
        self._unplaced: dict[Element, Status] = {}  # elements on which the job failed for an unknown reason
        self._store_knows = self._monitor.probing  # whether the health store has all of this run's failures
        self._countdown = countdown
        self._shared_headroom: Report | None = None

    def avoided(self) -> Avoided:
        """The elements to skip, because they failed in this run.

        A benched one is tried again only when its cooldown is over and no other element is left.
        """
        # At time 0 no cooldown has ended, so every failure counts.
        failed = self._failed_here(self._own_failures, as_of=0)
        if not failed or self._dispatcher.plan(self._chain, failed).route:
            return failed
        return self._failed_here({} if self._store_knows else self._own_failures, as_of=self._job.clock())

    def has_route(self) -> bool:
        return self._dispatcher.plan(self._chain, self.avoided()).route is not None

    def has_fallback(self, route: Route, verdict: Verdict) -> bool:
        """Whether another element could serve now, if the running attempt ended with this verdict."""
        now, failures = self._job.clock(), self._own_failures
        if verdict.fails_over:
            failures = machine.fail(failures, self._target(route), verdict, now, now)
        avoided = {**self._failed_here(failures, as_of=now), **self._passed_over(route)}
        return self._dispatcher.plan(self._chain, avoided).route is not None

    def wait_for_a_return(self, budget: float) -> bool:
        """Wait until an element can serve. False if none will within `budget`, or if the job is stopped.

        This polls health, because a release or another job's trial may end the wait early.
        """
        job, announced = self._job, False
        while budget and not job.stop.signal:
            plan = self._dispatcher.plan(self._chain, self.avoided())
            if plan.route:
                return True
            chance = min((each.next_chance for each in plan.statuses if each.next_chance), default=None)
            if chance is None or max(chance - job.clock(), 0) > budget - self._countdown.seconds_waited:
                job.on_progress("no element is expected back within --wait")
                break
            if not announced:
                job.on_progress(f"every element is down; waiting {span(chance - job.clock())}, until {rfc3339(chance)}")
                announced = True
            started = awake.now()
            time.sleep(min(max(chance - job.clock(), _SHORTEST_PAUSE), _LONGEST_PAUSE))
            self._countdown.seconds_waited += awake.now() - started
        return False

    def reporter(self, route: Route) -> Callable[[Transcript], None]:
        """A tick hook that looks after the trial's lease, and shares headroom with other jobs during the attempt."""
        keep_lease, next_reading = self._lease_keeper(route), 0.0

        def on_tick(transcript: Transcript) -> None:
            nonlocal next_reading
            keep_lease(transcript)
            if transcript.headroom not in (None, self._shared_headroom) and time.monotonic() >= next_reading:
                self._share_headroom(route, transcript.headroom)
                next_reading = time.monotonic() + _SECONDS_BETWEEN_READINGS

        return on_tick

    def _lease_keeper(self, route: Route) -> Callable[[Transcript], None]:
        """A tick hook that renews a trial's lease until the model is clearly working, and then ends the trial.

        Plain text cannot show that the model works. For such a CLI, it is enough to reach a renewal with no error.
        """
        interval, lease = self._monitor.lease_seconds / 3, route.lease
        next_renewal = time.monotonic() + interval
        prints_text = not self._monitor.adapters[str(route.adapter)].prints_events

        def on_tick(transcript: Transcript) -> None:
            nonlocal next_renewal, lease
            if lease and time.monotonic() >= next_renewal:
                next_renewal = time.monotonic() + interval
                seems_well = not (transcript.warning or transcript.failure)
                if seems_well and transcript.has_progressed:
                    self._share(None, Outcome.of(route, Verdict(OK)))
                    lease = None
                elif seems_well and (prints_text or transcript.has_spoken):
                    self._monitor.end_trial(lease)
                    lease = None
                else:
                    self._monitor.renew(lease)

        return on_tick

    def record(self, route: Route, ending: Ending, **facts: object) -> None:
        verdict, now = ending.verdict, self._job.clock()
        self._share_headroom(route, ending.headroom)
        if ending.resume_failed:  # the session is at fault, not the element, so the element gets the job again
            self._share(self._dispatcher.journal, Outcome.of(route, verdict, **facts), Verdict(TASK_FAILED))
            return
        if verdict.fails_over:
            self._own_failures = machine.fail(self._own_failures, self._target(route), verdict, now, now)
        if verdict.private:
            self._store_knows = False
        elif not verdict.certain:
            self._unplaced |= self._passed_over(route)
        elif route.lease and verdict.kind == TASK_FAILED and ending.provider_answered:
            verdict = Verdict(OK)  # the task failed, but the provider has passed its trial
        self._share(self._dispatcher.journal, Outcome.of(route, ending.verdict, **facts), verdict)

    def _share(self, journal: Journal | None, outcome: Outcome, for_health: Verdict | None = None) -> None:
        try:
            outcomes.record(self._monitor, journal, outcome, for_health)
        except StateError as error:
            warn(str(error))
            self._store_knows = False

    def _share_headroom(self, route: Route, report: Report | None) -> None:
        if report is None or report == self._shared_headroom:
            return
        self._shared_headroom = report
        try:
            self._monitor.record_headroom(str(route.adapter), str(route.model), *report, route.dispatched_at)
        except StateError as error:
            warn(str(error))

    def _passed_over(self, route: Route) -> Avoided:
        detail = "this job has already failed on it, for a reason that Turnout does not know"
        return {self._chain.elements[route.chosen_index or 0]: Status(UNRECOGNISED, detail, self._job.clock())}

    def _failed_here(self, failures: State, as_of: float) -> Avoided:
        failures = future.corrected(failures, as_of) if as_of else failures
        snapshot, presumed = Snapshot(failures, as_of), status.presumed(self._job.clock())
        found = {each: status.status_of(self._target(each), presumed, 0, snapshot) for each in self._chain.elements}
        return {
            element: each._replace(detail=f"{FAILURES[each.cause].summary}, earlier in this run")
            for element, each in found.items()
            if each.cause
        } | self._unplaced

    def _target(self, named: Route | Element) -> Target:
        return self._monitor.target(str(named.adapter), str(named.model))
