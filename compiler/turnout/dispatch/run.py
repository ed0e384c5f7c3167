"""Running one task to its end: route, launch, and on a provider failure route again."""

import os
import time
from collections.abc import Callable
from pathlib import Path

from turnout.agents import worktree
from turnout.agents.deadlines import Limits
from turnout.agents.failures import FAILURES, OK, TASK_FAILED, Verdict
from turnout.agents.launch import Ending, Job, launch
from turnout.agents.transcript import Transcript
from turnout.base import places
from turnout.base.log import warn
from turnout.base.text import count, quoted, shorten
from turnout.base.times import rfc3339, span
from turnout.dispatch.dispatcher import Avoided, Dispatcher
from turnout.dispatch.handoff import listing, with_handoff
from turnout.dispatch.monitor import Monitor
from turnout.dispatch.plan import Plan
from turnout.dispatch.results import Attempt, RunResult
from turnout.dispatch.route import Route
from turnout.errors import ConfigError, NoHealthyProvider, ReceiptError, StateError
from turnout.health import machine, status
from turnout.health.machine import State
from turnout.health.store import Snapshot
from turnout.table.model import Chain

_POLL_SECONDS = 1.0


class Run:
    def __init__(self, dispatcher: Dispatcher, job: Job, role: str, task_id: str, on_dirty: str, wait: float) -> None:
        if on_dirty not in ("handoff", "stop"):
            raise ConfigError(f'on_dirty is "handoff" or "stop", not {quoted(str(on_dirty))}.')
        if not job.folder.is_dir():
            raise ConfigError(f"The agent's folder {job.folder} does not exist.")
        self._dispatcher, self._monitor, self._job = dispatcher, dispatcher.monitor, job
        self._role, self._task_id, self._on_dirty, self._wait_left = role, task_id, on_dirty, wait
        self._served_by = dispatcher.table.resolve(role)
        self._deadline = time.monotonic() + job.limits.timeout_seconds
        self._attempts: list[Attempt] = []
        self._changed: list[str] | None = []
        self._own_failures: State = {}
        self._store_knows = self._monitor.probing  # of this run's failures

    def execute(self, prompt: str) -> RunResult:
        ours = [self._dispatcher.journal.log.folder, places.state_home() / "turnout", places.cache_home() / "turnout"]
        while True:
            route = self._next_route()
            if isinstance(route, RunResult):
                return route
            before = worktree.snapshot(self._job.folder, ours)
            ending = self._attempt(route, with_handoff(prompt, self._changed))
            if not ending.verdict.fails_over:
                return self._conclude(route, ending)
            self._note_changes(before, worktree.snapshot(self._job.folder, ours))
            if result := self._reason_to_give_up():
                return result

    def _next_route(self) -> Route | RunResult:
        while not self._job.stop.signal:
            try:
                route, plan = self._dispatcher.dispatch(self._role, self._task_id, self._avoided())
            except ReceiptError as error:
                return self._result("no_receipt", str(error))
            except NoHealthyProvider as refusal:
                if not self._wait_for_a_return() and not self._job.stop.signal:
                    return self._result("no_healthy_provider", str(refusal), retry_at=refusal.retry_at)
            else:
                self._announce(route, plan)
                return route
        return self._result("interrupted", "Interrupted.")

    def _avoided(self) -> Avoided:
        """What has failed in this run is tried again only when it is back and nothing else is left."""
        chain, now = self._served_by, self._job.clock()
        if not isinstance(chain, Chain) or not self._own_failures:
            return {}
        failed = self._failed_here(chain, as_of=None)
        if self._dispatcher.plan(chain, self._role, failed).route:
            return failed
        return {} if self._store_knows else self._failed_here(chain, as_of=now)

    def _failed_here(self, chain: Chain, as_of: float | None) -> Avoided:
        """With no time, every failure counts, however old."""
        snapshot, checked = Snapshot(self._own_failures, as_of or 0), status.presumed(self._job.clock())
        found = {
            each: status.status_of(self._monitor.target(each.adapter, each.model), checked, 0, snapshot)
            for each in chain.elements
        }
        return {
            element: each._replace(detail=f"{FAILURES[each.cause].summary}, earlier in this run")
            for element, each in found.items()
            if each.cause
        }

    def _wait_for_a_return(self) -> bool:
        """Watches health rather than the clock alone: a release or another job's trial may end the wait early."""
        chain, job, announced = self._served_by, self._job, False
        while isinstance(chain, Chain) and self._wait_left > 0 and not job.stop.signal:
            plan = self._dispatcher.plan(chain, self._role, self._avoided())
            if plan.route:
                return True
            chance = min((each.next_chance for each in plan.statuses if each.next_chance), default=None)
            if chance is None or chance - job.clock() > self._wait_left:
                job.on_progress("no element is expected back within --wait")
                return False
            if not announced:
                job.on_progress(f"every element is down; waiting {span(chance - job.clock())}, until {rfc3339(chance)}")
                announced = True
            started = time.monotonic()
            time.sleep(min(max(chance - job.clock(), 0.2), _POLL_SECONDS))
            self._wait_left -= time.monotonic() - started
            self._deadline += time.monotonic() - started
        return (
            announced
            and isinstance(chain, Chain)
            and bool(self._dispatcher.plan(chain, self._role, self._avoided()).route)
        )

    def _announce(self, route: Route, plan: Plan | None) -> None:
        if route.adapter is None:
            raise ConfigError(f"role_model_policy names no `cli` or `provider` for role {quoted(self._role)}.")
        if plan and not self._attempts:
            for each in plan.passed_over():
                self._job.on_progress(f"skipping {each.adapter}/{each.model}: {each.detail}")
        if route.role != self._role and not self._attempts:
            self._job.on_progress(f"role {quoted(self._role)} has no chain, so {route.role} serves it")
        how = "switching to" if self._attempts else "running"
        trial = ", its trial after a cooldown" if route.lease else ""
        self._job.on_progress(f"{how} {_name(route)} ({route.reason}{trial})")

    def _attempt(self, route: Route, prompt: str) -> Ending:
        started, adapter = time.monotonic(), self._monitor.adapters[str(route.adapter)]
        try:
            ending = launch(self._job, adapter, route.model, prompt, self._deadline, self._lease_keeper(route))
        except BaseException:
            if route.lease:
                self._monitor.give_back(route.lease)
            raise
        verdict, seconds = ending.verdict, round(time.monotonic() - started, 3)
        facts = {"exit_code": ending.exit_code, "duration_seconds": seconds, "reported_model": ending.model or None}
        self._attempts.append(
            Attempt(
                adapter.name,
                route.model,
                verdict.kind,
                ending.exit_code,
                route.decision_hash,
                route.receipt,
                seconds,
                ending.model or None,
                verdict.message,
            )
        )
        if route.decision_hash:
            # A task that failed after the model had answered still shows that the provider is back.
            passed_trial = route.lease and verdict.kind == TASK_FAILED and ending.provider_answered
            self._record(route, Verdict(OK) if passed_trial else verdict, keep_private=ending.misconfigured)
            self._dispatcher.record_outcome(
                route, verdict, attempt=len(self._attempts), cut_short=ending.cut_short, **facts
            )
        if verdict.fails_over:
            self._job.on_progress(f"{_name(route)} failed ({verdict.kind}): {shorten(verdict.message, 300)}")
        return ending

    def _lease_keeper(self, route: Route) -> Callable[[Transcript], None]:
        """A long trial keeps its lease alive, and ends it as soon as the model is clearly at work."""
        interval, lease = self._monitor.lease_seconds / 3, route.lease
        next_renewal = time.monotonic() + interval

        def on_tick(transcript: Transcript) -> None:
            nonlocal next_renewal, lease
            if lease and time.monotonic() >= next_renewal:
                next_renewal = time.monotonic() + interval
                if transcript.has_progressed and not (transcript.warning or transcript.failure):
                    self._record(route, Verdict(OK))
                    lease = None
                else:
                    self._monitor.renew(lease)

        return on_tick

    def _record(self, route: Route, verdict: Verdict, *, keep_private: bool = False) -> None:
        target, now = self._monitor.target(str(route.adapter), str(route.model)), self._job.clock()
        if verdict.fails_over:
            self._own_failures = machine.fail(self._own_failures, target, verdict, now, now)
        if keep_private:
            verdict, self._store_knows = Verdict(TASK_FAILED), False
        try:
            self._monitor.record(target, verdict, route.dispatched_at, route.lease)
        except StateError as error:
            warn(str(error))
            self._store_knows = False

    def _note_changes(self, before: worktree.Snapshot | None, after: worktree.Snapshot | None) -> None:
        if before is None or after is None or self._changed is None:
            self._changed = None
        elif changed := worktree.changed(self._job.folder, before, after):
            self._changed = sorted({*self._changed, *changed})
            self._job.on_progress(f"it had changed {count(len(changed), 'file')}: {shorten(', '.join(changed), 200)}")

    def _reason_to_give_up(self) -> RunResult | None:
        if self._on_dirty == "stop" and self._changed != []:
            files = listing(self._changed) if self._changed else "(too many files to tell which)"
            return self._result(
                "dirty", f"Stopped: the failed attempt changed the work tree. Its work is kept:\n{files}"
            )
        if not isinstance(self._served_by, Chain):
            return self._result("no_attempt_left", f"Role {quoted(self._role)} has no chain, so no fallback.")
        if len(self._attempts) >= self._job.limits.max_attempts:
            return self._result(
                "no_attempt_left", f"No attempt is left after {len(self._attempts)} (run.max_attempts)."
            )
        if time.monotonic() >= self._deadline:
            return self._result("deadline", "The run's deadline has passed.")
        return None

    def _conclude(self, route: Route, ending: Ending) -> RunResult:
        if ending.cut_short:
            return self._result(ending.cut_short, f"{ending.verdict.message.capitalize()}.", ending.answer)
        if ending.verdict.kind == OK:
            return self._result(OK, None, ending.answer)
        how = "was ended" if ending.exit_code is None else f"exited with {ending.exit_code}"
        error = f"The task failed, which no other provider would mend. {_name(route)} {how}: {ending.verdict.message}"
        return self._result(TASK_FAILED, error, ending.answer)

    def _result(self, outcome: str, error: str | None, answer: str = "", retry_at: float | None = None) -> RunResult:
        return RunResult(outcome, answer, tuple(self._attempts), error, tuple(self._changed or ()), retry_at)


def _name(route: Route) -> str:
    return f"{route.adapter}/{route.model}" if route.model else str(route.adapter)


def job_for(monitor: Monitor, folder: Path, **overrides: float | None) -> Job:
    settings = {**monitor.table.settings.get("run", {}), **{k: v for k, v in overrides.items() if v is not None}}
    return Job(monitor.project, Path(os.path.abspath(folder)), Limits(**settings), monitor.clock)
