"""Starting a job, or taking over one that is unfinished."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from turnout.attempt.context import Job
from turnout.base import awake, places
from turnout.base.text import count
from turnout.clis.failures import TASK_FAILED
from turnout.errors import ConfigError
from turnout.jobs import leftovers
from turnout.jobs.countdown import Countdown
from turnout.jobs.dirty import DIRTY
from turnout.jobs.run import Run
from turnout.jobs.terms import Options, as_utf8, inherited, stored
from turnout.records.database import Unusable
from turnout.records.locks import TaskLock
from turnout.records.record import ACTIVE, FINISHED, JobRecord
from turnout.records.results import RunResult
from turnout.records.store import JobStore, finished, project_key
from turnout.routing.dispatcher import Dispatcher
from turnout.table.model import Table


def keep_days(table: Table) -> float:
    return table.settings.jobs.keep_days


class Starter:
    """The one way into a job, for the command line and for both routers."""

    def __init__(self, dispatcher: Dispatcher, job: Job, countdown: Countdown, options: Options) -> None:
        self._dispatcher, self._job, self._countdown, self._options = dispatcher, job, countdown, options
        self._store = JobStore(dispatcher.monitor.project)
        self._keep_days = keep_days(dispatcher.table)

    @awake.skipping_suspensions()
    def start(self, role: str, task_id: str, prompt: str, *, resume: bool = False) -> RunResult:
        """With `resume`, an unfinished job of this task id goes on instead."""
        if not isinstance(prompt, str):
            raise ConfigError(f"The prompt is text, not a {type(prompt).__name__}. For a file, pass what it holds.")
        as_utf8(prompt, "The prompt")
        if resume and not task_id:
            raise ConfigError("To resume a task, give its task id. To resume a job by its own id, use `resume`.")
        if not self._job.folder.is_dir():
            raise ConfigError(f"The agent's folder {self._job.folder} does not exist.")
        run = self._run(self._job, role, task_id, self._options)
        with self._alone(task_id) as task:
            if resume and (past := self._to_go_on_with(role, task_id, prompt)):
                again = self._run_again(past)
                try:
                    return self._go_on(again, past, task)
                except Unusable as error:  # a job never fails because of its record
                    self._job.on_progress(f"starting a new job, as job {past.id} cannot be taken over: {error.reason}")
            with self._store.create(
                folder=self._job.folder,
                role=role,
                task_id=task_id,
                prompt=prompt,
                options=stored(self._options, run.role) | {"level": run.role.level},
                keep_days=self._keep_days,
                environ=self._job.environ,
            ) as writer:
                writer.on_process = task.note
                return run.execute(writer)

    @awake.skipping_suspensions()
    def resume(self, name: str) -> RunResult:
        record = self._store.read(name)
        if record.state == FINISHED:
            raise finished(record.id)
        # This raises if the job cannot go on. It comes first, so that such a job's record is left untouched.
        run = self._run_again(record)
        with self._alone(record.task_id, project_key(Path(record.project))) as task:
            # Whoever names a job that `on_dirty` has stopped was told why, and wants it to go on.
            return self._go_on(run, record, task, may_hand_over=record.state == DIRTY)

    @contextmanager
    def _alone(self, task_id: str, project: str | None = None) -> Iterator[TaskLock]:
        """Keeps other runs of the task out, and ends what a killed one has left."""
        folders = [places.state_home() / "turnout", self._dispatcher.journal.log.folder]
        with closing(TaskLock(folders, project or self._store.key, task_id)) as task:
            if ended := sum(map(leftovers.end_processes, task.marks_left)):
                self._job.on_progress(f"ended {count(ended, 'command')} that the task's last run had left running")
            yield task

    def _to_go_on_with(self, role: str, task_id: str, prompt: str) -> JobRecord | None:
        """The unfinished job of this very task. If there is only one of another, that is said."""
        folder, same_prompt = os.path.realpath(self._job.folder), self._store.of_task(task_id, role, prompt)
        past = next((each for each in same_prompt if os.path.realpath(each.folder) == folder), None)
        if past:
            reason = _why_it_is_over(past)
        elif past := next(self._store.of_task(task_id, role), None):
            reason = f"had another {'folder' if past.prompt == prompt else 'prompt'}"
        if past is None or past.state == FINISHED:
            return None
        if reason:
            self._job.on_progress(f"starting a new job, as job {past.id} {reason}")
        return None if reason else past

    def _run_again(self, record: JobRecord) -> Run:
        if not Path(record.folder).is_dir():
            raise ConfigError(f"Job {record.id} cannot go on: its folder {record.folder} is gone.\n  Start a new job.")
        options = inherited(self._options, record.options, self._dispatcher.table.role(record.role))
        return self._run(replace(self._job, folder=Path(record.folder)), record.role, record.task_id, options)

    def _run(self, job: Job, role: str, task_id: str, options: Options) -> Run:
        dispatcher = self._dispatcher.in_folder(job.folder)
        return Run(dispatcher, self._store, job, role, task_id, options, self._countdown)

    def _go_on(self, run: Run, record: JobRecord, task: TaskLock, *, may_hand_over: bool = False) -> RunResult:
        with self._store.take_over(record.id, keep_days=self._keep_days, environ=self._job.environ) as writer:
            writer.on_process = task.note
            writer.keep_options(stored(self._options, run.role))
            self._job.on_progress(f"resuming job {record.id} in {record.folder}")
            if (level := record.options.get("level", run.role.level)) != run.role.level:
                was, now = level or "none set", run.role.level or "none set"
                self._job.on_progress(f"its permissions have changed since it began, from {was} to {now}")
            return run.execute(writer, may_hand_over=may_hand_over)


def _why_it_is_over(record: JobRecord) -> str | None:
    """Why `--resume` should start a new job instead of resuming this one, if it should.

    Otherwise a nightly task would be stuck for ever with a job that cannot succeed.
    """
    if record.state in (FINISHED, *ACTIVE):
        return None
    if record.state == TASK_FAILED and record.attempts and record.attempts[-1].certain:
        return "failed through its task"
    failed_runs = sum(each.facts.get("failed_runs", 0) for each in record.attempts)
    return "has already had a second try, and failed again" if failed_runs > 1 else None
