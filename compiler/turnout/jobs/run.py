"""A job from its start to its end. Every way in calls `start` or `resume`, and shows the events that they yield.

Both lead to one loop: choose a step (`steps.py`), do it, and add its events to the record. The last thing that they
yield is the run's result. To close them early ends the agent, and leaves a job that can be resumed.
"""

import os
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from copy import copy
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from turnout.agents.events import Text, ToolResult
from turnout.agents.failures import OK, Verdict
from turnout.attempt.context import Context, Ending, Notice, Pulse, Started, Stop
from turnout.attempt.launch import launch
from turnout.base import awake, descriptors, locks, places, process, secrets
from turnout.base.text import count
from turnout.base.times import rfc3339_or_none
from turnout.errors import ConfigError, NoHealthyProvider, ReceiptError
from turnout.jobs import check, keys, narration
from turnout.jobs.changes import Snapshot, Tree
from turnout.jobs.handoff import handoff
from turnout.jobs.health import Reporter, outlook
from turnout.jobs.protected import Protected
from turnout.jobs.steps import CatchUp, Examine, Launch, Situation, Step, Wait, next_step
from turnout.jobs.terms import Terms, narrowed_by, refuse_more_power, terms_of
from turnout.records.database import Unusable
from turnout.records.locks import TaskLock
from turnout.records.record import (
    ACTIVE,
    WAITING,
    CaughtUp,
    Changed,
    Checking,
    Denied,
    Ended,
    Event,
    Finished,
    Launching,
    Record,
    Refused,
    Resumed,
    Unshared,
    Waiting,
)
from turnout.records.request import STOP, STRICT, Options, Request, Source
from turnout.records.results import Outcome, RunResult
from turnout.records.store import JobStore, finished, project_key
from turnout.records.writer import Writer
from turnout.routing import missing_programs
from turnout.routing.dispatcher import Dispatcher, Overtaken
from turnout.routing.plan import Route

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.2, 1.0  # between looks at health, which a release or a trial may change
# If an agent fails and prints less plain text than this, the text is taken for an error or a banner, not for work.
_SHORTEST_REPORT = 200

Events = Generator[Event | RunResult, None, None]


class Countdown:
    """When a run must end, counted from when this is made. Times are on the clock of `awake`."""

    def __init__(self, seconds: float, stop: Stop) -> None:
        self.stop, self._ends_at = stop, awake.now() + seconds
        self.seconds_waited = 0.0  # for a provider to come back, which does not count against the deadline

    @property
    def deadline(self) -> float:
        return self._ends_at + self.seconds_waited

    def must_end(self) -> bool:
        return bool(self.stop.signal) or awake.now() >= self.deadline


class Host(NamedTuple):
    """What the way in provides, and no record keeps."""

    source: Source  # the caller's policy or table
    dispatcher: Dispatcher  # of that
    open: Callable[[Source], Dispatcher]  # for a job that began under another
    countdown: Countdown
    environ: Mapping[str, str] = os.environ


def start(host: Host, request: Request, *, or_resume: bool = False) -> Events:
    """With `or_resume`, an unfinished job of the same task goes on instead. Raises ConfigError."""
    table, project = host.dispatcher.table, host.dispatcher.health.project
    request.check()
    refuse_more_power(request, table)
    if or_resume and not request.task_id:
        raise ConfigError("To resume a task, give its task id. To resume a job by its own id, use `resume`.")
    terms, store = terms_of(request, table, project), JobStore(project)
    with ExitStack() as held:
        task = yield from _alone(host, held, store.key, request.task_id)
        past, why_not = _unfinished_job(store, request) if or_resume else (None, None)
        if past and not why_not:
            try:
                yield from _take_over(host, task, past, terms.request.options)
                return
            except Unusable as error:  # a job never fails because of its record
                why_not = f"cannot be taken over: {error.reason}"
        if past:
            yield Notice(f"starting a new job, as job {past.id} {why_not}")
        with store.create(terms.request, terms.role.level, table.settings.jobs.keep_days, host.environ) as writer:
            yield from Job(host, terms, store, writer, task).run()


def resume(host: Host, record: Record, options: Options) -> Events:
    """Go on with a job that has not ended `ok`. Raises ConfigError."""
    if record.state == Outcome.OK:
        raise finished(record.id)
    with ExitStack() as held:
        task = yield from _alone(host, held, project_key(Path(record.project)), record.request.task_id)
        # Whoever names a job that `on_dirty` has stopped was told why, and wants it to go on.
        yield from _take_over(host, task, record, options, may_hand_over=record.state == Outcome.DIRTY)


def own_source(record: Record) -> Source | None:
    """The file that a job began under, which an old record may not name. Raises ConfigError if it is gone."""
    if (source := record.request.source) and not os.path.exists(source.path):
        raise ConfigError(
            f"Job {record.id} cannot go on: it began under {source.path}, which is gone.\n"
            "  Put that file back, or start a new job."
        )
    return source


def _alone(host: Host, held: ExitStack, project: str, task_id: str) -> Generator[Event, None, TaskLock]:
    """Keeps other runs of the task out, and ends what a killed one has left."""
    held.enter_context(awake.skipping_suspensions())
    folders = [places.state_home() / "turnout", host.dispatcher.journal.log.folder]
    task = held.enter_context(closing(TaskLock(folders, project, task_id)))
    if ended := sum(map(process.end_marked, task.marks_left)):
        yield Notice(f"ended {count(ended, 'command')} that the task's last run had left running")
    return task


def _unfinished_job(store: JobStore, request: Request) -> tuple[Record | None, str | None]:
    """The latest job of this task, or else of its id, and why that is not to be resumed, if it is not."""
    folder, same_prompt = os.path.realpath(request.folder), store.of_task(request.task_id, request.role, request.prompt)
    same = next((each for each in same_prompt if os.path.realpath(each.request.folder) == folder), None)
    past = same or next(store.of_task(request.task_id, request.role), None)
    if past is None or past.state == Outcome.OK:
        return None, None
    if same is None:
        return past, f"had another {'folder' if past.request.prompt == request.prompt else 'prompt'}"
    if past.request.source and not os.path.exists(past.request.source.path):
        return past, f"began under {past.request.source.path}, which is gone"
    # A nightly task must not be stuck for ever with a job that cannot succeed.
    if past.state == Outcome.TASK_FAILED and past.attempts and past.attempts[-1].certain:
        return past, "failed through its task"
    if past.state not in ACTIVE and sum(each.failed_runs for each in past.attempts) > 1:
        return past, "has already had a second try, and failed again"
    return past, None


def _take_over(host: Host, task: TaskLock, record: Record, options: Options, *, may_hand_over: bool = False) -> Events:
    """The job goes on under the file that it began under. The caller's own file can only narrow its permissions."""
    request, ceiling = record.request, record.level
    if not request.folder.is_dir():
        raise ConfigError(f"Job {record.id} cannot go on: its folder {request.folder} is gone.\n  Start a new job.")
    if (source := own_source(record) or host.source) != host.source:
        ceiling = narrowed_by(host.dispatcher.table, request.role, ceiling)
        host = host._replace(source=source, dispatcher=host.open(source))
    table, project = host.dispatcher.table, host.dispatcher.health.project
    # This raises if the job cannot go on. It comes first, so that such a job's record is left untouched.
    terms = terms_of(request._replace(options=options.over(request.options), source=source), table, project, ceiling)
    store = JobStore(project)
    with store.take_over(record.id, table.settings.jobs.keep_days, host.environ) as writer:
        yield from Job(host, terms, store, writer, task).run(Resumed(options, source, may_hand_over))


class Job:
    """Does the steps of one run. All that it learns goes into the record, as events."""

    def __init__(self, host: Host, terms: Terms, store: JobStore, writer: Writer, task: TaskLock) -> None:
        health, folder, settings = host.dispatcher.health, terms.request.folder, host.dispatcher.table.settings
        self._terms, self._store, self._writer, self._record, self._task = terms, store, writer, writer.record, task
        self._dispatcher, self._countdown = host.dispatcher.in_folder(folder), host.countdown
        primary = terms.servers[0] if settings.run.project_instructions else None
        self._context = Context(
            health.project, folder, settings, terms.role, primary, host.environ, host.countdown.stop, health.clock
        )
        homes = places.state_home() / "turnout", places.cache_home() / "turnout"
        self._tree = Tree(folder, [host.dispatcher.journal.log.folder, Path(store.folder), *homes], host.environ)
        self._protected = Protected(terms, health.project, settings)

    def run(self, *opening: Event) -> Events:
        record, terms = self._record, self._terms
        for event in (*opening, *map(Notice, terms.warnings)):
            yield from self._add(event)
        with locks.giving_up_when(self._countdown.must_end):
            while not record.run.finished:
                step = next_step(record, terms, self._situation(record))
                with closing(self._do(step)) as events:
                    for event in events:
                        yield from self._add(event)
        yield self._result()

    def _add(self, event: Event) -> Iterator[Event]:
        if isinstance(event, Started | Checking):
            self._task.note(event.mark)
        for kept in self._writer.add(event):
            yield kept
            yield from map(Notice, narration.progress(kept, self._record, self._context.clock()))

    def _situation(self, record: Record) -> Situation:
        countdown = self._countdown
        return Situation(
            now=self._context.clock(),
            outlook=cache(lambda: outlook(self._dispatcher, record)[0]),
            is_stopped=bool(countdown.stop.signal),
            is_late=awake.now() >= countdown.deadline,
            seconds_waited=countdown.seconds_waited,
            tampered=self._protected.still_changed(record),
        )

    def _do(self, step: Step) -> Generator[Event, None, None]:
        if not isinstance(step, Launch):
            self._tree.forget()
        match step:
            case CatchUp():
                yield from self._catch_up()
            case Launch(route):
                yield from self._dispatch(route)
            case Examine(answer):
                yield from check.examine(self._context, answer, self._countdown.deadline)
            case Wait(until):
                yield from self._wait(until)
            case Finished():
                yield step

    def _catch_up(self) -> Iterator[Event]:
        record = self._record
        for last in record.attempts[-1:]:
            if ended := process.end_marked(last.check_mark or last.mark or ""):
                yield Notice(f"ended {count(ended, 'command')} that its last run had left running")
            if not last.was_compared:
                yield self._changes(Snapshot(last.started_at, last.head), was_killed=True)
        for attempt in record.attempts:
            gone = self._tree.discarded(attempt, record)
            if [*gone.files, *gone.commits] != [*attempt.discarded_files, *attempt.discarded_commits]:
                yield gone
        yield CaughtUp()

    def _wait(self, until: float) -> Iterator[Event]:
        if self._record.state != WAITING:
            yield Waiting(until)
        started = awake.now()
        time.sleep(min(max(until - self._context.clock(), _SHORTEST_PAUSE), _LONGEST_PAUSE))
        self._countdown.seconds_waited += awake.now() - started

    def _dispatch(self, chosen: Route | None) -> Iterator[Event]:
        """The receipt is written only if the table still makes the choice that the step was based on."""
        record, dispatcher, request = self._record, self._dispatcher, self._record.request
        descriptors.require_spare()
        before = self._tree.snapshot() if chosen else None  # it can be slow, so it comes before the receipt
        if before and self._countdown.must_end():
            return
        avoided = outlook(dispatcher, record)[1] if record.run.tries else {}
        try:
            route, plan = dispatcher.dispatch(
                request.role, request.task_id, avoided, chosen.chosen_index if chosen else -1
            )
        except Overtaken:
            return
        except NoHealthyProvider as refusal:
            yield Refused(Outcome.NO_HEALTHY_PROVIDER, str(refusal), refusal.retry_at)
            return
        except ReceiptError as error:
            gave_up = Outcome.INTERRUPTED if self._context.stop.signal else Outcome.DEADLINE
            yield Refused(gave_up if isinstance(error.__cause__, locks.GaveUp) else Outcome.NO_RECEIPT, str(error))
            return
        try:
            yield from map(Notice, narration.dispatch(route, plan, record))
            yield from self._attempt(route, before or self._tree.snapshot())
        except BaseException:
            if route.lease:
                dispatcher.health.give_back(route.lease)
            raise

    def _attempt(self, route: Route, before: Snapshot) -> Iterator[Event]:
        record, terms, reporter = self._record, self._terms, Reporter(self._dispatcher, route)
        adapter, handed = terms.adapters[str(route.adapter)], handoff(record, terms, route)
        environ = keys.environ_for(self._context, self._dispatcher.table, record.request.role, adapter, route.model)
        self._writer.learn(secrets.marking_references(environ, adapter.env.values()))
        started = time.monotonic()
        yield Launching(
            adapter.name,
            route.model,
            route.receipt,
            route.decision_hash,
            handed.goes_on_from,
            before.head,
            self._protected.at_launch(),
            hides_calls=bool(adapter.speaks and adapter.speaks.tools_unseen),
        )
        running = launch(
            replace(self._context, environ=environ),
            adapter,
            route.model,
            handed.prompt,
            self._countdown.deadline,
            handed.session,
            has_fallback=lambda verdict: self._would_go_on(verdict, before),
        )
        with closing(running):
            for sign in running:
                if isinstance(sign, Pulse):
                    reporter.pulse(sign)
                    continue
                yield sign
                if isinstance(sign, ToolResult) and sign.denied and (call := record.attempts[-1].call(sign.id)):
                    yield Denied(narration.denial(call, record, terms))
        seconds = round(time.monotonic() - started, 3)
        yield self._changes(before)
        yield from self._plain_report(running.ending)
        yield Ended(running.ending, seconds)
        reporter.end(record)
        if not reporter.is_known:
            yield Unshared()
        if not (last := record.attempts[-1]).certain:
            self._notify("uncertain_failure", adapter=last.adapter, model=last.model, exit_code=last.exit_code)

    def _would_go_on(self, verdict: Verdict, before: Snapshot) -> bool:
        """Whether another attempt would start at once, if the running one were ended now with this verdict."""
        trial, run = copy(self._record), self._record.run
        trial.attempts = [*trial.attempts[:-1], copy(trial.attempts[-1])]
        trial.run = replace(run, tries=list(run.tries), health_knows=False)
        minds_changes = trial.request.options.on_dirty in (STOP, STRICT)
        trial.add(self._tree.changes(before) if minds_changes else Changed([]))
        trial.add(Ended(Ending(replace(verdict, observed_at=self._context.clock()))))
        step, last = next_step(trial, self._terms, self._situation(trial)), trial.attempts[-1]
        route = step.route if isinstance(step, Launch) else None
        return route is not None and (route.adapter, route.model) != (last.adapter, last.model)

    def _changes(self, before: Snapshot, *, was_killed: bool = False) -> Changed:
        record, changes = self._record, self._tree.changes(before)
        is_shared = changes.changed_files and self._store.has_company(record.id, record.request.folder, before.taken_at)
        tampered = self._protected.changed_by(record, was_killed=was_killed)
        return changes._replace(shared_folder=bool(is_shared), tampered=tampered)

    def _plain_report(self, ending: Ending) -> Iterator[Event]:
        """What an agent that prints no events has said, if the next one should hear it."""
        attempt, said, message = self._record.attempts[-1], ending.answer.strip(), ending.verdict.message
        is_work = ending.verdict.kind == OK or len(said) - len(message) >= _SHORTEST_REPORT
        has_said = any(isinstance(each, Text) for each in attempt.events)
        if said and not has_said and (is_work or (attempt.changed_files and said != message)):
            yield Text(said)

    def _result(self) -> RunResult:
        result, context = self._record.result(), self._context
        if not result.ok:
            last = result.attempts[-1] if result.attempts else None
            self._notify(
                "job_failed",
                outcome=result.outcome,
                attempts=len(self._record.attempts),
                adapter=last and last.adapter,
                model=last and last.model,
                retry_at=rfc3339_or_none(result.retry_at),
            )
        if result.outcome in (Outcome.NO_HEALTHY_PROVIDER, Outcome.NO_ATTEMPT_LEFT):
            # It shows the PATH, which the record must not keep.
            advice = missing_programs.advice(self._terms.servers, context.project, context.environ)
            result = replace(result, error="\n".join(filter(None, [result.error, advice])))
        return result

    def _notify(self, event: str, **facts: object) -> None:
        """The facts leave this machine. So they are ids, outcomes and counts, and never a message or a file name."""
        request = self._record.request
        ids = {"job_id": self._record.id, "task_id": request.task_id, "role": request.role}
        self._dispatcher.health.notifier.send(event, self._context.clock(), **ids, **facts)
