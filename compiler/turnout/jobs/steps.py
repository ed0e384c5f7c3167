"""What a job does next. One pure function chooses that, from the record, the health and the time."""

from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import NamedTuple

from turnout.agents.failures import OK
from turnout.jobs import budget, handoff, history, narration
from turnout.jobs.terms import Terms
from turnout.records.record import WAITING, Examined, Finished, Record, Try, standing_changes
from turnout.records.request import STOP, STRICT
from turnout.records.results import Check, Outcome
from turnout.routing.plan import Route
from turnout.table.model import Chain
from turnout.table.settings import READ

_FIRST_PAUSE_IN_A_CROWD, _LONGEST_PAUSE_IN_A_CROWD = 2.0, 40.0


class Outlook(NamedTuple):
    """The table's choice for this run now. With no route, `next_chance` is when an element is due back, if known."""

    route: Route | None
    next_chance: float | None = None


class Situation(NamedTuple):
    """What the choice depends on, besides the record."""

    now: float
    outlook: Callable[[], Outlook]  # a function, because most steps need no look at health
    is_stopped: bool = False  # by a signal
    is_late: bool = False  # the run's deadline has passed
    seconds_waited: float = 0
    tampered: Sequence[str] = ()  # the protected files that are as an agent of this job left them
    has_a_place: Callable[[Route], bool] = lambda _: True  # false until its turn comes, where there is `max_jobs`


class CatchUp(NamedTuple):
    """Look at what has happened to the job's processes and files while no run was watching."""


class Launch(NamedTuple):
    """Start an agent on this route. With no route, put the refusal on record."""

    route: Route | None


class Wait(NamedTuple):
    until: float


class Queue(NamedTuple):
    """Wait for a place on this route. With `not_before`, only let the crowd there thin out until then."""

    route: Route
    not_before: float | None = None


class Examine(NamedTuple):
    """Hold the answer to the role's schema and check."""

    answer: str


Step = CatchUp | Launch | Wait | Queue | Examine | Finished


def next_step(record: Record, terms: Terms, situation: Situation) -> Step:
    run = record.run
    if run.is_behind:
        return CatchUp()
    if run.refusal and run.refusal.outcome != Outcome.NO_HEALTHY_PROVIDER:
        return Finished(run.refusal.outcome, run.refusal.error)
    step: Step | None
    if run.answer is not None:
        step = _after_success(record, terms, situation, run.answer)
    elif run.tries:
        step = _after_failure(record, terms, situation)
    else:
        step = _tampering(situation)
    return _next_attempt(record, terms, situation) if step is None else step


def _after_success(record: Record, terms: Terms, situation: Situation, answer: str) -> Step | None:
    """None if the agent is to be shown a failed check, and asked again."""
    role, run = terms.role, record.run
    asked = terms.role_for(record.attempts[-1].adapter)
    if tampering := _tampering(situation, answer):
        return tampering
    if run.examined is None and (asked.check or asked.output_schema is not None):
        return Examine(answer)
    examined = run.examined or Examined(answer)
    if examined.was_cut_short:
        outcome = Outcome.INTERRUPTED if situation.is_stopped else Outcome.DEADLINE
        return Finished(outcome, narration.CHECK_WAS_CUT_SHORT, answer, setback=outcome == Outcome.DEADLINE)
    check = examined.check
    has_failed = check is not None and not check.passed
    if has_failed and examined.can_be_mended and run.failed_checks <= role.check_retries and _may_try(record, terms):
        return None
    has_passed_a_command = check is not None and check.passed and check.command is not None
    if role.level != READ and not has_passed_a_command and (call := history.closed_door(record)):
        why = narration.blockage(call, terms, record.attempts[-1].adapter)
        return Finished(Outcome.BLOCKED, why, examined.answer, output=examined.output, setback=True)
    if check and has_failed:
        return Finished(Outcome.CHECK_FAILED, narration.check_failure(check), answer, setback=True)
    return Finished(Outcome.OK, None, examined.answer, output=examined.output)


def _after_failure(record: Record, terms: Terms, situation: Situation) -> Finished | None:
    """Why the run must end after its last attempt, if it must."""
    last, has_chain = record.run.tries[-1], isinstance(terms.target, Chain)
    ending, may_try = last.ending, _may_try(record, terms)
    if ending.cut_short == Outcome.OVER_BUDGET and (why := budget.why_spent(record, terms)):
        return Finished(Outcome.OVER_BUDGET, why, ending.answer)
    if ending.cut_short:
        return Finished(Outcome(ending.cut_short), f"{ending.verdict.message.capitalize()}.", ending.answer)
    if ending.lost_session:  # the session is at fault, so the same element begins another
        return None
    if ending.was_crowded_out:
        return None
    changed = standing_changes([each.attempt for each in record.run.tries if each.attempt.kind != OK])
    if ending.verdict.overflowed and may_try and history.is_worth_a_fresh_session(record):
        return _objection(record, changed)
    unplaced = _unplaced(record, terms)
    if not (ending.verdict.fails_over or unplaced is last):
        return _task_failure(last, situation)
    if unplaced and not (has_chain and may_try and (record.request.options.wait or situation.outlook().route)):
        return _task_failure(unplaced, situation)
    if objection := _objection(record, changed):
        return objection
    if not (has_chain and may_try):
        return Finished(Outcome.NO_ATTEMPT_LEFT, narration.no_attempt_left(record.request.role, has_chain=has_chain))
    return None


def _next_attempt(record: Record, terms: Terms, situation: Situation) -> Step:
    if situation.is_stopped:
        return Finished(Outcome.INTERRUPTED, "Interrupted.")
    if situation.is_late:
        return Finished(Outcome.DEADLINE, "The run's deadline has passed.")
    if budget.is_spent(record, terms):
        return Finished(Outcome.OVER_BUDGET, budget.why_spent(record, terms), record.run.answer or "")
    route, chance = situation.outlook()
    if route:
        return _towards(route, record, terms, situation)
    unplaced, refusal, wait = _unplaced(record, terms), record.run.refusal, record.request.options.wait
    if wait and chance is not None and max(chance - situation.now, 0) <= wait - situation.seconds_waited:
        return Wait(chance) if unplaced or refusal else Launch(None)
    if unplaced:
        return _task_failure(unplaced, situation)
    return Finished(refusal.outcome, refusal.error, retry_at=refusal.retry_at) if refusal else Launch(None)


def _towards(route: Route, record: Record, terms: Terms, situation: Situation) -> Step:
    """The files may change while a job waits, so it catches up before `on_dirty` judges them."""
    objection = _objection_to_handing_over(record)
    if objection and handoff.own_session(record, terms, route):
        objection = None
    if record.state != WAITING and (objection := objection or _objection_after_a_crowd(record, terms, route)):
        return objection
    if situation.now < (not_before := _end_of_the_pause(record, route)):
        return Queue(route, not_before)
    if not situation.has_a_place(route):
        return Queue(route)
    return CatchUp() if record.state == WAITING else Launch(route)


def _end_of_the_pause(record: Record, route: Route) -> float:
    """When a job that was crowded out may start on the same element again. Each pause is twice the last."""
    crowded = list(takewhile(lambda each: each.ending.was_crowded_out, reversed(record.run.tries)))
    if not (crowded and _is_on(route, crowded[0])):
        return 0
    verdict = crowded[0].ending.verdict
    at = verdict.observed_at or crowded[0].at
    pause = min(_FIRST_PAUSE_IN_A_CROWD * 2 ** min(len(crowded) - 1, 16), _LONGEST_PAUSE_IN_A_CROWD)
    scatter = at * 1000 % 1 / 2  # so that jobs which were refused together do not come back together
    return max(at + pause, verdict.retry_at or 0) + pause * scatter


def _is_on(route: Route, tried: Try) -> bool:
    return (route.adapter, route.model) == (tried.attempt.adapter, tried.attempt.model)


def _objection_after_a_crowd(record: Record, terms: Terms, route: Route) -> Finished | None:
    """`on_dirty` lets an agent go on with its own work after a crowd, but no other."""
    unfinished = list(takewhile(lambda each: each.attempt.kind != OK, reversed(record.run.tries)))
    if not any(each.ending.was_crowded_out for each in unfinished):
        return None
    if _is_on(route, unfinished[0]) and handoff.own_session(record, terms, route):
        return None
    return _objection(record, standing_changes([each.attempt for each in unfinished]))


def patience(record: Record, terms: Terms, seconds_waited: float) -> float:
    """How long the run may still wait for an element that is better than a last resort, which gets its last attempt."""
    has_two_left = sum(each.counts for each in record.run.tries) + 1 < terms.limits.max_attempts
    return max(record.request.options.wait - seconds_waited, 0) if has_two_left else 0


def _may_try(record: Record, terms: Terms) -> bool:
    return sum(each.counts for each in record.run.tries) < terms.limits.max_attempts


def _unplaced(record: Record, terms: Terms) -> Try | None:
    """The last failure whose cause Turnout does not know, if the job is to try the next element after such a one."""
    since_a_success = takewhile(lambda each: each.attempt.kind != OK, reversed(record.run.tries))
    unplaced = next((each for each in since_a_success if not each.attempt.certain), None)
    return unplaced if terms.limits.on_unrecognised == "next" else None


def _task_failure(failed: Try, situation: Situation) -> Finished:
    why, answer = narration.task_failure(failed.attempt), failed.ending.answer
    return _tampering(situation, answer) or Finished(Outcome.TASK_FAILED, why, answer, setback=True)


def _tampering(situation: Situation, answer: str = "") -> Finished | None:
    """A changed script is not run, and no run starts under a changed policy. It waits for a person."""
    if not situation.tampered:
        return None
    why = narration.tampering(situation.tampered)
    return Finished(Outcome.CHECK_FAILED, why, answer, Check(None, False, None, why))


def _objection(record: Record, changed: Sequence[str] | None) -> Finished | None:
    """Why `on_dirty` keeps unfinished work from another agent, if it does. `changed` is None if there is no telling."""
    on_dirty = record.request.options.on_dirty
    if on_dirty in (STOP, STRICT) and changed != []:
        return Finished(Outcome.DIRTY, narration.dirty_files(changed))
    if on_dirty == STRICT and history.has_run_a_command(record):
        return Finished(Outcome.DIRTY, "Stopped: this job has run a command, which another agent might repeat.")
    return None


def _objection_to_handing_over(record: Record) -> Finished | None:
    """The same, about the work that earlier runs left unfinished."""
    unfinished = list(takewhile(lambda each: each.kind != OK, reversed(history.unsettled(record))))
    if record.run.may_hand_over or len(unfinished) <= len(record.run.tries):
        return None
    return _objection(record, standing_changes(unfinished))
