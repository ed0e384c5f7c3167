"""Running one job to its end: route, attempt, check, and after a failure route again."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from turnout.attempt.context import DEADLINE, INTERRUPTED, Ending, Hooks, Job
from turnout.base import awake, locks, places
from turnout.base.text import count, quoted
from turnout.base.times import rfc3339_or_none
from turnout.clis.failures import OK, TASK_FAILED, Verdict
from turnout.errors import ConfigError, NoHealthyProvider, ReceiptError
from turnout.jobs import check as acceptance
from turnout.jobs import dirty, history, keys, leftovers, narration
from turnout.jobs.attempts import Launched, Workplace
from turnout.jobs.changes import Worktree
from turnout.jobs.countdown import Countdown
from turnout.jobs.denials import fix_for
from turnout.jobs.handoff import Handoff, handoff
from turnout.jobs.health import RunHealth
from turnout.jobs.protected import Protected
from turnout.jobs.terms import STOP, STRICT, Options, adapters_of, role_for
from turnout.records.record import RUNNING, WAITING
from turnout.records.results import Attempt, Check, RunResult, Usage
from turnout.records.store import JobStore
from turnout.records.writer import JobWriter
from turnout.routing import missing_programs
from turnout.routing.dispatcher import Dispatcher
from turnout.routing.route import Route
from turnout.table.model import Chain
from turnout.table.settings import DEFAULT_ROLE, READ

_REFUSED, _NO_ATTEMPT_LEFT = "no_healthy_provider", "no_attempt_left"
_CHECK_FAILED, _BLOCKED = "check_failed", "blocked"


class Run:
    """One process's part of a job. After a resume, the record also holds the attempts of earlier runs."""

    _record: JobWriter

    def __init__(
        self,
        dispatcher: Dispatcher,
        store: JobStore,
        job: Job,
        role: str,
        task_id: str,
        options: Options,
        countdown: Countdown,
    ) -> None:
        monitor, chain = dispatcher.monitor, dispatcher.table.resolve(role)
        if not (adapters := adapters_of(monitor, role)):
            raise ConfigError(f"role_model_policy names no `cli` or `provider` for role {quoted(role)}.")
        self.role = role_for(monitor, role, options, job.on_progress)
        self._job = job = replace(job, role=self.role, primary=adapters[0] if job.limits.project_instructions else None)
        self._dispatcher, self._monitor, self._countdown = dispatcher, monitor, countdown
        self._role_name, self._task_id, self._options = role, task_id, options
        entries = dispatcher.table.settings.roles
        entry = DEFAULT_ROLE if role not in entries and DEFAULT_ROLE in entries else role
        self._advise = partial(fix_for, entry=entry, role=dispatcher.table.role(role), level=self.role.level)
        self._health = RunHealth(dispatcher, job, chain, countdown) if isinstance(chain, Chain) else None
        homes = places.state_home() / "turnout", places.cache_home() / "turnout"
        table, schema = dispatcher.table, dispatcher.table.role(role).output_schema
        protected = Protected(job.folder, job.project, table, options.config, self.role.check, schema)
        self._place = Workplace(
            Worktree(job.folder, [dispatcher.journal.log.folder, Path(store.folder), *homes], job.environ),
            None if self.role.level == READ else protected,
            lambda job_id, since: store.has_company(job_id, str(job.folder), since),
        )
        self._attempts: list[Attempt] = []
        self._attempts_left, self._check_retries = job.limits.max_attempts, self.role.check_retries
        self._last_route: Route | None = None
        self._changed: list[str] | None = []  # by this run's failed attempts
        self._unplaced: tuple[Route, Ending] | None = None  # the last failure whose cause Turnout did not recognise
        self._check: Check | None = None
        self._reached_its_check = False  # and was cut short there
        self._objection: str | None = None  # why only the agent's own session may go on with an earlier run's work

    def execute(self, record: JobWriter, *, may_hand_over: bool = False) -> RunResult:
        """With `may_hand_over`, what earlier runs left unfinished may go to another agent, despite `on_dirty`."""
        self._record = record
        record.on_event = self._options.on_event
        with locks.giving_up_when(self._countdown.must_end):
            result = self._take_over(may_hand_over) if record.taken_over else None
            while result is None:
                route = self._next_route()
                result = route if isinstance(route, RunResult) else self._after(route, self._attempt(route))
            if self._has_failed_by_itself(result):
                record.note({"failed_runs": record.read().attempts[-1].facts.get("failed_runs", 0) + 1})
            whole = record.read()
            changed, check = history.all_changed_files(whole), asdict(self._check) if self._check else None
            record.finish(result.outcome, answer=result.answer, error=result.error, changed_files=changed, check=check)
        if not result.ok:
            self._announce_failure(result, len(whole.attempts))
        if result.outcome in (_REFUSED, _NO_ATTEMPT_LEFT):  # after the record is closed, which must not keep the PATH
            advice = missing_programs.advice(
                adapters_of(self._monitor, self._role_name), self._job.project, self._job.environ
            )
            result = replace(result, error="\n".join(filter(None, [result.error, advice])))
        all_changed = None if changed is None else tuple(changed)
        return replace(result, job_id=record.id, usage=Usage(**whole.usage), all_changed_files=all_changed)

    def _take_over(self, may_hand_over: bool) -> RunResult | None:
        """Catch up with what has happened since the last run. Returns the job's result, if that needs no agent."""
        record = self._record
        if not (attempts := record.read().attempts):
            return None
        if ended := leftovers.end_processes(attempts[-1].facts.get("mark") or ""):
            self._job.on_progress(f"ended {count(ended, 'command')} that its last run had left running")
        if "changed_files" not in attempts[-1].facts:
            self._place.note_changes(record, leftovers.snapshot_before(attempts[-1]), was_killed=True)
        self._note_what_was_discarded()
        if not may_hand_over:
            self._objection = dirty.objection_on_resuming(self._options.on_dirty, record.read())
        answer = history.unchecked_answer(record.read())
        return self._tampering("") if answer is None else self._after_success(answer)

    def _note_what_was_discarded(self) -> None:
        job = self._record.read()
        for attempt in job.attempts:
            gone = leftovers.discarded(attempt, job.attempts[0], job.folder, self._place.tree)
            if any(names != attempt.facts.get(kind, []) for kind, names in gone.items()):
                self._record.note(gone, attempt.number)
                self._record.note({"answer": None})  # it may tell of work that is gone

    def _has_failed_by_itself(self, result: RunResult) -> bool:
        """Whether the work was at fault, or its check. A changed policy or script waits for a person instead."""
        is_stuck_in_its_check = result.outcome == DEADLINE and self._reached_its_check
        return (result.outcome in (TASK_FAILED, _CHECK_FAILED, _BLOCKED) or is_stuck_in_its_check) and not (
            self._place.protected and self._place.protected.still_changed(self._record.read())
        )

    def _announce_failure(self, result: RunResult, attempts: int) -> None:
        last = self._attempts[-1] if self._attempts else None
        self._notify(
            "job_failed",
            outcome=result.outcome,
            attempts=attempts,
            adapter=last and last.adapter,
            model=last and last.model,
            retry_at=rfc3339_or_none(result.retry_at),
        )

    def _notify(self, event: str, **facts: object) -> None:
        """The facts leave this machine. So they are ids, outcomes and counts, and never a message or a file name."""
        ids = {"job_id": self._record.id, "task_id": self._task_id, "role": self._role_name}
        self._monitor.notifier.send(event, self._job.clock(), **ids, **facts)

    def _next_route(self) -> Route | RunResult:
        health, stop = self._health, self._job.stop
        while not stop.signal:
            if self._unplaced and health and not (health.has_route() or self._wait_for_a_return()):
                if stop.signal:
                    break
                return self._conclude(*self._unplaced)
            try:
                avoided = health.avoided() if health else {}
                route, plan = self._dispatcher.dispatch(self._role_name, self._task_id, avoided)
            except ReceiptError as error:
                if isinstance(error.__cause__, locks.GaveUp):
                    return self._result(INTERRUPTED if stop.signal else DEADLINE, str(error))
                return self._result("no_receipt", str(error))
            except NoHealthyProvider as refusal:
                if not self._wait_for_a_return() and not stop.signal:
                    return self._result(_REFUSED, str(refusal), retry_at=refusal.retry_at)
            else:
                if self._objection and not self._handoff(route).session:
                    if route.lease:
                        self._monitor.give_back(route.lease)
                    return self._result(dirty.DIRTY, self._objection)
                for line in narration.start(route, plan, self._last_route):
                    self._job.on_progress(line)
                self._last_route = route
                return route
        return self._result(INTERRUPTED, "Interrupted.")

    def _wait_for_a_return(self) -> bool:
        if not (self._health and self._options.wait):
            return False
        self._record.set_state(WAITING)
        is_back = self._health.wait_for_a_return(self._options.wait)
        self._record.set_state(RUNNING)
        self._note_what_was_discarded()
        return is_back

    def _handoff(self, route: Route) -> Handoff:
        adapters, style = self._monitor.adapters, self._job.limits.handoff
        return handoff(self._record.read(), adapters[str(route.adapter)], route.model, adapters, style)

    def _attempt(self, route: Route) -> Ending:
        job, record, health = self._job, self._record, self._health
        adapter = self._monitor.adapters[str(route.adapter)]
        try:
            handed = self._handoff(route)
            environ = keys.environ_for(job, self._dispatcher.table, self._role_name, adapter, route.model)
            job = replace(job, environ=environ)
            launched = Launched(job, self._advise, record, route, adapter, handed, self._place)
            hooks = Hooks(has_fallback=partial(self._has_fallback, route, launched))
            hooks = hooks._replace(on_tick=health.reporter(route)) if health else hooks
            if handed.session:
                job.on_progress("  it goes on in its own session")
            ending, attempt = launched.run(self._countdown.deadline, hooks)
        except BaseException:
            if route.lease:
                self._monitor.give_back(route.lease)
            raise
        self._attempts.append(attempt)
        self._attempts_left -= not ending.resume_failed
        if health:
            facts = {name: getattr(attempt, name) for name in ("exit_code", "duration_seconds", "reported_model")}
            facts |= {"attempt": len(self._attempts), "cut_short": ending.cut_short}
            health.record(route, ending, **facts, job_id=record.id, usage=asdict(attempt.usage))
        if not attempt.certain:
            self._notify("uncertain_failure", adapter=attempt.adapter, model=attempt.model, exit_code=attempt.exit_code)
        for line in narration.end(route, ending, launched.changed):
            job.on_progress(line)
        if attempt.kind != OK:
            is_known = self._changed is not None and launched.changed is not None
            self._changed = sorted({*(self._changed or ()), *(launched.changed or ())}) if is_known else None
        return ending

    def _has_fallback(self, route: Route, launched: Launched, verdict: Verdict) -> bool:
        """Whether the job would go on, if the running attempt were ended now."""
        on_dirty = self._options.on_dirty
        if not self._health or self._attempts_left <= 1:
            return False
        if not verdict.certain and self._job.limits.on_unrecognised == "stop":
            return False
        if on_dirty == STRICT and history.has_run_a_command(self._record.read()):
            return False
        if on_dirty in (STOP, STRICT) and launched.has_changed_files():
            return False
        return self._health.has_fallback(route, verdict)

    def _after(self, route: Route, ending: Ending) -> RunResult | None:
        """The job's result, unless another attempt is to follow."""
        verdict = ending.verdict
        if ending.resume_failed and not ending.cut_short:
            return None
        if verdict.kind == OK:
            self._unplaced = self._objection = None
            return self._after_success(ending.answer)
        if verdict.overflowed and self._attempts_left and history.is_worth_a_fresh_session(self._record.read()):
            self._job.on_progress(f"{narration.name_of(route)} has filled its context, so a new session goes on")
            objection = dirty.objection(self._options.on_dirty, self._changed, self._record.read())
            return self._result(dirty.DIRTY, objection) if objection else None
        if not verdict.certain and self._job.limits.on_unrecognised == "next":
            self._unplaced = route, ending
        elif not verdict.fails_over:
            return self._conclude(route, ending)
        return self._reason_to_give_up()

    def _after_success(self, answer: str) -> RunResult | None:
        record, tampering = self._record, self._tampering(answer)
        if tampering or self.role.check or self.role.output_schema is not None:
            record.keep_answer(answer)
        if tampering:
            return tampering
        examined = acceptance.examine(self._job, record, answer, self._countdown.deadline)
        self._check = check = examined.check
        if check:
            record.note({"check": asdict(check)})
        if examined.was_cut_short:
            self._reached_its_check, outcome = True, INTERRUPTED if self._job.stop.signal else DEADLINE
            return self._result(outcome, "The agent has finished, but the check was ended before it did.", answer)
        if check is None or check.passed:
            blockage = None if check and check.command else self._blockage(examined.answer)
            return replace(blockage or self._result(OK, None, examined.answer), output=examined.output)
        if not (self._check_retries and self._attempts_left and examined.can_be_mended):
            return self._blockage(answer) or self._result(_CHECK_FAILED, narration.check_failure(check), answer)
        self._check_retries -= 1
        self._job.on_progress(f"{narration.check_in_brief(check)}; the agent is shown that, and goes on")
        return None

    def _tampering(self, answer: str) -> RunResult | None:
        """A changed script is not run, and no agent starts under a changed policy: both have the user's own rights."""
        if not (names := self._place.protected and self._place.protected.still_changed(self._record.read())):
            return None
        self._check = Check(None, False, None, narration.tampering(names))
        return self._result(_CHECK_FAILED, self._check.output, answer)

    def _blockage(self, answer: str) -> RunResult | None:
        job = self._record.read()
        if self.role.level == READ or not (call := history.closed_door(job)):
            return None
        self._record.note({"blocked": True, "answer": None})
        fix = self._advise(call, self._monitor.adapters[job.attempts[-1].adapter])
        return self._result(_BLOCKED, narration.blockage(call, fix), answer)

    def _reason_to_give_up(self) -> RunResult | None:
        health = self._health
        if self._unplaced and not (health and self._attempts_left and (self._options.wait or health.has_route())):
            return self._conclude(*self._unplaced)
        if objection := dirty.objection(self._options.on_dirty, self._changed, self._record.read()):
            return self._result(dirty.DIRTY, objection)
        if not health:
            return self._result(_NO_ATTEMPT_LEFT, f"Role {quoted(self._role_name)} has no chain, so no fallback.")
        if not self._attempts_left:
            return self._result(_NO_ATTEMPT_LEFT, "No attempt is left (run.max_attempts).")
        if awake.now() >= self._countdown.deadline:
            return self._result(DEADLINE, "The run's deadline has passed.")
        return None

    def _conclude(self, route: Route, ending: Ending) -> RunResult:
        if ending.cut_short:
            return self._result(ending.cut_short, f"{ending.verdict.message.capitalize()}.", ending.answer)
        tampering = self._tampering(ending.answer)
        return tampering or self._result(TASK_FAILED, narration.task_failure(route, ending), ending.answer)

    def _result(self, outcome: str, error: str | None, answer: str = "", retry_at: float | None = None) -> RunResult:
        attempts, changed = tuple(self._attempts), tuple(self._changed or ())
        return RunResult(outcome, answer, attempts, error, changed, retry_at, self._check)
