"""Starting a job, or taking over one that is unfinished."""

from dataclasses import replace
from pathlib import Path

from turnout.attempt.job import Job
from turnout.base import awake
from turnout.clis.failures import TASK_FAILED
from turnout.errors import ConfigError
from turnout.jobs import leftovers
from turnout.jobs.countdown import Countdown
from turnout.jobs.dirty import DIRTY
from turnout.jobs.options import Options, as_utf8, inherited, stored
from turnout.jobs.record import ACTIVE, FINISHED, JobRecord
from turnout.jobs.results import RunResult
from turnout.jobs.run import Run
from turnout.jobs.store import JobStore
from turnout.jobs.writer import JobWriter
from turnout.routing.dispatcher import Dispatcher
from turnout.table.model import Table


def keep_days(table: Table) -> float:
    return float(table.settings.get("jobs", {}).get("keep_days", 14))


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
        past = self._store.newest(task_id, role) if resume else None
        if past and (reason := _why_it_is_over(past)):
            self._job.on_progress(f"starting afresh, as job {past.id} {reason}")
            resume = False
        elif past and past.state != FINISHED:
            self._run_again(past)  # only to raise now if it cannot go on, before its record is touched
        with self._store.create(
            folder=self._job.folder,
            role=role,
            task_id=task_id,
            prompt=prompt,
            options=stored(self._options, run.role) | {"level": run.role.level},
            keep_days=self._keep_days,
            resume=resume,
            environ=self._job.environ,
        ) as writer:
            if not writer.taken_over:
                return run.execute(writer)
            record = writer.read()
            if (record.prompt, record.folder) != (prompt, str(self._job.folder)):
                self._job.on_progress(f"job {record.id} keeps the prompt and the folder that it began with")
            return self._go_on(self._run_again(record), writer)

    @awake.skipping_suspensions()
    def resume(self, name: str) -> RunResult:
        record = self._store.read(name)
        # This raises if the job cannot go on. It comes first, so that such a job's record is left untouched.
        run = None if record.state == FINISHED else self._run_again(record)
        with self._store.take_over(record.id, keep_days=self._keep_days, environ=self._job.environ) as writer:
            # Whoever names a job that `on_dirty` has stopped was told why, and wants it to go on.
            return self._go_on(run or self._run_again(record), writer, may_hand_over=record.state == DIRTY)

    def _run_again(self, record: JobRecord) -> Run:
        if not Path(record.folder).is_dir():
            raise ConfigError(f"Job {record.id} cannot go on: its folder {record.folder} is gone.\n  Start a new job.")
        options = inherited(self._options, record.options, self._dispatcher.table.role(record.role))
        return self._run(replace(self._job, folder=Path(record.folder)), record.role, record.task_id, options)

    def _run(self, job: Job, role: str, task_id: str, options: Options) -> Run:
        dispatcher = self._dispatcher.in_folder(job.folder)
        return Run(dispatcher, self._store, job, role, task_id, options, self._countdown)

    def _go_on(self, run: Run, writer: JobWriter, *, may_hand_over: bool = False) -> RunResult:
        record = writer.read()
        writer.keep_options(stored(self._options, run.role))
        self._job.on_progress(f"resuming job {record.id} in {record.folder}")
        if (level := record.options.get("level", run.role.level)) != run.role.level:
            now = run.role.level or "none set"
            self._job.on_progress(f"its permissions have changed since it began, from {level or 'none set'} to {now}")
        if record.attempts and (last := record.attempts[-1]).kind is None:
            if ended := leftovers.end_processes(last):
                self._job.on_progress(f"ended {ended} that its last attempt had left running")
            if "changed_files" not in last.facts:
                facts = leftovers.changes(last, Path(record.folder), run.own_folders, self._job.environ)
                writer.note(
                    facts | {"shared_folder": self._store.has_company(record.id, record.folder, last.started_at)}
                )
        return run.execute(writer, may_hand_over=may_hand_over)


def _why_it_is_over(record: JobRecord) -> str | None:
    """Why `--resume` should start a new job instead of resuming this one, if it should.

    Otherwise a nightly task would be stuck for ever with a job that cannot succeed.
    """
    if record.state in (FINISHED, *ACTIVE):
        return None
    if not Path(record.folder).is_dir():
        return "has lost its folder"
    is_the_tasks_fault = record.state == TASK_FAILED and record.attempts and record.attempts[-1].certain
    return "failed through its task" if is_the_tasks_fault else None
