"""A job from its start to its end. Every way in calls `start` or `resume`, and shows the events that they yield.

A new job, a resume and a follow-up are one loop: choose a step (`steps.py`), do it, and add its events to the record.
The last thing yielded is the run's result. To close them early ends the agent, and leaves a job that can be resumed.
"""

import os
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing
from copy import copy
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from turnout.agents.events import Text, ToolCall, ToolResult
from turnout.agents.failures import OK, Verdict
from turnout.agents.reader import Reply
from turnout.attempt.context import Context, Ending, Notice, Pulse, Running, Started, Stop
from turnout.attempt.launch import launch
from turnout.base import awake, descriptors, locks, places, process, secrets
from turnout.base.text import count
from turnout.base.times import rfc3339_or_none
from turnout.errors import ConfigError, NoHealthyProvider, ReceiptError, StateError
from turnout.jobs import check, keys, narration, tasks
from turnout.jobs.changes import Snapshot
from turnout.jobs.crowd import Crowd
from turnout.jobs.equipment import equipped
from turnout.jobs.handoff import handoff
from turnout.jobs.health import Reporter, outlook
from turnout.jobs.meter import Meter
from turnout.jobs.place import Place
from turnout.jobs.protected import Protected
from turnout.jobs.steps import CatchUp, Examine, Launch, Outlook, Queue, Situation, Step, Wait, next_step, patience
from turnout.jobs.terms import Terms, narrowed_by, refuse_more_power, terms_of
from turnout.jobs.workplaces import Workplaces
from turnout.records.database import Unusable
from turnout.records.locks import TaskLock, is_asked_to_stop
from turnout.records.record import (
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
    effects_of,
)
from turnout.records.request import STOP, STRICT, Options, Request, Source
from turnout.records.results import Outcome, RunResult
from turnout.records.store import JobStore, finished, project_key
from turnout.records.writer import Writer
from turnout.routing import missing_programs
from turnout.routing.dispatcher import Avoided, Dispatcher, Overtaken
from turnout.routing.plan import Route
from turnout.table.model import Chain
from turnout.table.settings import FROM_NARROWEST, FULL

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.2, 1.0  # between looks at health, which a release or a trial may change
# If an agent fails and prints less plain text than this, the text is taken for an error or a banner, not for work.
_SHORTEST_REPORT = 200

Events = Generator[Event | RunResult, None, None]


class Countdown:
    """When a run must end, counted from when this is made. Times are on the clock of `awake`."""

    def __init__(self, seconds: float, stop: Stop, while_in_line: Callable[[], None] = lambda: None) -> None:
        self._while_in_line = while_in_line  # for a way in that has a program to attend to, which may ask for a stop
        self.stop, self._ends_at = stop, awake.now() + seconds
        self.seconds_waited = 0.0  # for a provider to come back, which does not count against the deadline
        self._in_line_since: float | None = None

    @property
    def deadline(self) -> float:
        in_line = 0 if self._in_line_since is None else awake.now() - self._in_line_since
        return self._ends_at + self.seconds_waited + in_line

    def stand_still(self, is_in_line: bool) -> None:
        """Time in line counts neither against the deadline nor against `--wait`."""
        self._ends_at = self.deadline - self.seconds_waited
        self._in_line_since = awake.now() if is_in_line else None

    def must_end(self) -> bool:
        if self._in_line_since is not None:
            self._while_in_line()
        return bool(self.stop.signal) or awake.now() >= self.deadline


class Host(NamedTuple):
    """What the way in provides, and no record keeps."""

    source: Source  # the caller's policy or table
    dispatcher: Dispatcher  # of that
    open: Callable[[Source], Dispatcher]  # for a job that began under another
    countdown: Countdown
    environ: Mapping[str, str] = os.environ
    launch: Callable[..., Running] = launch
    watch: Callable[[Record], None] = lambda _: None  # is given the record that the events go into, only to read it


def start(host: Host, request: Request, *, or_resume: bool = False, once: bool = False) -> Events:
    """With `or_resume`, an unfinished job of the same task goes on instead. Raises ConfigError.

    `once` does that too, and gives the stored result if the task has already ended `ok`.
    """
    table, project, or_resume = host.dispatcher.table, host.dispatcher.health.project, or_resume or once
    request.check(needs_its_folder=not once)  # that of a finished task may have been removed
    refuse_more_power(request, table)
    if or_resume and not request.task_id:
        raise ConfigError("To resume a task, give its task id. To resume a job by its own id, use `resume`.")
    terms, store = terms_of(request, table, project), JobStore(project)
    with ExitStack() as held:
        task = yield from _alone(host, held, store.key, request.task_id)
        if once and (done := tasks.finished_job(store, terms, table.settings.jobs.keep_days)):
            yield Notice(f"job {done.job_id} has already done this task, so nothing starts")
            yield from map(Notice, tasks.losses_in(done.answer))
            yield done
            return
        request.check()
        terms = equipped(terms, project, host.environ)
        past, why_not = tasks.unfinished_job(store, request, once=once) if or_resume else (None, None)
        if past and not why_not:
            try:
                yield from _take_over(host, task, past, Resumed(terms.request.options, None))
                return
            except Unusable as error:  # a job never fails because of its record
                why_not = f"cannot be taken over: {error.reason}"
        if past:
            yield Notice(f"starting a new job, as job {past.id} {why_not}")
        with store.create(terms.request, terms.role.level, table.settings.jobs.keep_days, host.environ) as writer:
            yield from Job(host, terms, store, writer, task).run()


def resume(host: Host, record: Record, options: Options, prompt: str | None = None) -> Events:
    """Go on with a job that has not ended `ok`, or with a `prompt` give any job another turn. Raises ConfigError."""
    if record.state == Outcome.OK and prompt is None:
        raise finished(record.id)
    with ExitStack() as held:
        task = yield from _alone(host, held, project_key(Path(record.project)), record.request.task_id)
        # Whoever names a job that `on_dirty` has stopped was told why, and wants it to go on.
        yield from _take_over(host, task, record, Resumed(options, None, record.state == Outcome.DIRTY, prompt))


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


def _take_over(host: Host, task: TaskLock, seen: Record, resumed: Resumed) -> Events:
    """The job goes on under the file that it began under. The caller's own file can only narrow its permissions."""
    if not (folder := seen.request.folder).is_dir():
        raise ConfigError(f"Job {seen.id} cannot go on: its folder {folder} is gone.\n  Start a new job.")
    most: str | None = FULL
    source = own_source(seen) or host.source
    source = source._replace(chain=host.source.chain or source.chain)  # no job goes to an element just left out
    if source != host.source:
        most = narrowed_by(host.dispatcher.table, seen.request.role, most)
        host = host._replace(source=source, dispatcher=host.open(source))
    table, project, resumed = host.dispatcher.table, host.dispatcher.health.project, resumed._replace(source=source)

    def terms_for(record: Record) -> Terms:
        request = resumed.request_after(record.request)
        request.check()
        ceiling = min(resumed.level_after(record.level), most, key=FROM_NARROWEST.index)
        return equipped(terms_of(request, table, project, ceiling), project, host.environ)

    # These raise if the job cannot go on. They come first, so that such a job's record is left untouched.
    if resumed.prompt is not None:
        refuse_more_power(seen.request._replace(options=resumed.options), table)
    terms, store, keep_days = terms_for(seen), JobStore(project), table.settings.jobs.keep_days
    if resumed.options.output_schema:  # as it was read, since the file may go
        resumed = resumed._replace(options=replace(resumed.options, output_schema=terms.request.options.output_schema))
    with store.take_over(seen.id, keep_days, host.environ, for_a_turn=resumed.prompt is not None) as writer:
        now = writer.record
        if (now.request._replace(source=seen.request.source), now.level) != (seen.request, seen.level):
            terms = terms_for(now)  # another run came between
        yield from Job(host, terms, store, writer, task).run(resumed)


class Job:
    """Does the steps of one run. All that it learns goes into the record, as events."""

    def __init__(self, host: Host, terms: Terms, store: JobStore, writer: Writer, task: TaskLock) -> None:
        health, folder, settings = host.dispatcher.health, terms.request.folder, host.dispatcher.table.settings
        self._terms, self._store, self._writer, self._record, self._task = terms, store, writer, writer.record, task
        self._dispatcher, self._countdown, self._launch = host.dispatcher.in_folder(folder), host.countdown, host.launch
        primary = terms.servers[0] if settings.run.project_instructions else None
        self._context = Context(
            health.project, folder, settings, terms.role, primary, host.environ, host.countdown.stop, health.clock
        )
        homes = places.state_home() / "turnout", places.cache_home() / "turnout"
        self._tree = Workplaces(terms, [host.dispatcher.journal.log.folder, Path(store.folder), *homes], host.environ)
        self._protected = Protected(terms, health.project, settings)
        self._place = Place(self._dispatcher.health, self._countdown.must_end)
        self._crowd = Crowd(self._dispatcher.health, self._countdown.stop)
        host.watch(self._record)

    def run(self, *opening: Event) -> Events:
        record, terms = self._record, self._terms
        self._countdown.stop.is_asked = partial(is_asked_to_stop, self._store.folder, record.id)
        for event in (*opening, *map(Notice, terms.warnings)):
            yield from self._add(event)
        with locks.giving_up_when(self._countdown.must_end), closing(self._place):
            while not record.run.finished:
                step = next_step(record, self._terms, self._situation(record))
                with closing(self._do(step)) as events:
                    for event in events:
                        yield from self._add(event)
        yield self._result()

    def _add(self, event: Event) -> Iterator[Event]:
        if isinstance(event, Started | Checking):
            self._task.note(event.mark)
        for kept in self._writer.add(event):
            yield kept
            for line in narration.progress(kept, self._record, self._context.clock()):
                yield Notice(line, is_passing=isinstance(kept, ToolCall))

    def _situation(self, record: Record) -> Situation:
        countdown, now = self._countdown, self._context.clock()
        return Situation(
            now=now,
            outlook=cache(lambda: self._outlook(record, now)[0]),
            is_stopped=bool(countdown.stop.signal),
            is_late=awake.now() >= countdown.deadline,
            seconds_waited=countdown.seconds_waited,
            tampered=self._protected.still_changed(record),
            has_a_place=self._place.admits,
        )

    def _outlook(self, record: Record, now: float) -> tuple[Outlook, Avoided]:
        seconds = patience(record, self._terms, self._countdown.seconds_waited)
        return outlook(self._dispatcher, record, self._terms.unfit, now + seconds if seconds else None)

    def _do(self, step: Step) -> Generator[Event, None, None]:
        if not isinstance(step, Launch):
            self._tree.forget()
        if not isinstance(step, Queue | CatchUp):
            self._place.keep_only_for(step.route if isinstance(step, Launch) else None)
        self._countdown.stand_still(isinstance(step, Queue))
        match step:
            case CatchUp():
                yield from self._catch_up()
            case Launch(route):
                yield from self._dispatch(route)
            case Examine(answer):
                yield from check.examine(self._context, answer, self._countdown.deadline)
            case Wait(until):
                yield from self._wait(until)
            case Queue():
                yield from self._queue(step)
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

    def _queue(self, step: Queue) -> Iterator[Event]:
        try:
            yield from self._place.wait(step)
        except StateError as error:
            if not isinstance(self._terms.target, Chain):
                raise StateError(f"{step.route.adapter} cannot be started, as {error}.") from error
            self._terms = self._terms._replace(unfit={**self._terms.unfit, str(step.route.adapter): str(error)})

    def _dispatch(self, chosen: Route | None) -> Iterator[Event]:
        """The receipt is written only if the table still makes the choice that the step was based on."""
        record, dispatcher, request = self._record, self._dispatcher, self._record.request
        descriptors.require_spare()
        before = self._tree.snapshot() if chosen else None  # it can be slow, so it comes before the receipt
        if before and self._countdown.must_end():
            return
        may_avoid = record.run.tries or self._terms.unfit or request.options.wait
        avoided = self._outlook(record, self._context.clock())[1] if may_avoid else {}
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
        environ |= terms.equipment[adapter.name].variables
        for each in filter(None, [secrets.marking_references(environ, adapter.env.values()), *terms.secrets]):
            self._writer.learn(each)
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
        self._crowd.join(route, adapter)
        meter = Meter(record, terms, self._dispatcher.health)
        equipment = terms.equipment[adapter.name]._replace(is_metered=bool(meter.ceiling))
        running = self._launch(
            replace(self._context, environ=environ, equipment=equipment, ceiling=meter.ceiling),
            adapter,
            route.model,
            handed.task,
            self._countdown.deadline,
            handed.session,
            has_fallback=lambda verdict: not self._crowd.explains(verdict) and self._would_go_on(verdict, before),
            note=handed.note,
        )
        with closing(running):
            for sign in running:
                self._crowd.hear(sign)
                yield from meter.take(sign)
                if isinstance(sign, Pulse):
                    reporter.pulse(sign)
                if isinstance(sign, Pulse | Reply):
                    continue
                yield sign
                if isinstance(sign, ToolResult) and sign.denied and (call := record.attempts[-1].call(sign.id)):
                    yield Denied(narration.denial(call, record, terms))
        seconds = round(time.monotonic() - started, 3)
        running.ending = self._crowd.judged(running.ending)
        if not running.ending.verdict.fails_over:  # otherwise the next in line must first learn of the failure
            self._place.close()
        yield self._changes(before)
        yield from meter.close()
        yield from self._plain_report(running.ending)
        yield Ended(running.ending, seconds)
        reporter.end(record)
        self._place.close()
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
        trial.add(self._tree.changes_by(trial.attempts[-1], before) if minds_changes else Changed([]))
        trial.add(Ended(Ending(replace(verdict, observed_at=self._context.clock()))))
        step, last = next_step(trial, self._terms, self._situation(trial)), trial.attempts[-1]
        route = step.route if isinstance(step, Launch | Queue) else None
        return route is not None and (route.adapter, route.model) != (last.adapter, last.model)

    def _changes(self, before: Snapshot, *, was_killed: bool = False) -> Changed:
        record, changes = self._record, self._tree.changes_by(self._record.attempts[-1], before)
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
        last = self._record.attempts[-1] if result.attempts else None
        facts = {"outcome": result.outcome, "attempts": len(self._record.attempts)}
        facts |= {"adapter": last and last.adapter, "model": last and last.model}
        if result.ok:
            self._notify(
                "job_finished", **facts, **effects_of(self._record.attempts)._asdict(), usage=vars(result.usage)
            )
        else:
            facts["class"] = last.kind if last and last.kind != OK and not last.cut_short else None
            self._notify("job_failed", **facts, retry_at=rfc3339_or_none(result.retry_at))
        if result.outcome == Outcome.OVER_BUDGET:
            self._notify("over_budget", budget=dict(self._terms.role.budget), usage=vars(result.usage))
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
