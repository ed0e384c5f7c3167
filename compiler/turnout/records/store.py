"""The job records of one user: starting one, taking one over, reading one, and removing those that have expired."""

import hashlib
import json
import os
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

from turnout.base import descriptors, places
from turnout.base.checkouts import linked_worktree
from turnout.base.text import quoted
from turnout.base.times import DAY
from turnout.errors import ConfigError, TurnoutError
from turnout.records import database, formats
from turnout.records.database import Unusable, storable
from turnout.records.formats import OVERDUE, PROMPT, REQUEST
from turnout.records.locks import Ownership, ask_to_stop, is_owned, last_words
from turnout.records.record import ACTIVE, RUNNING, Record
from turnout.records.request import Request
from turnout.records.results import Outcome
from turnout.records.writer import Writer

SHORTEST_PREFIX = 4
_SECONDS_TO_STOP = 30
_SECONDS_OF_REMOVING = 0.05
_SECONDS_OF_REMOVING_BEFORE_READING = 0.3

# The clock may be wrong today. So a job that could still be resumed goes only a day after it was first seen to have
# expired, unless it was to be kept for less than a day.
_EXPIRED = "SELECT id FROM jobs WHERE expires_at < :now"
_SEEN = f"SELECT 1 FROM parts WHERE job = jobs.id AND kind = '{OVERDUE}' AND number <= :now"
_WAS_SEEN = f"EXISTS ({_SEEN})"
_MAY_GO = f"(state = '{Outcome.OK}' OR expires_at - updated_at < {DAY - 1} OR EXISTS ({_SEEN} - {DAY}))"
# A call removes only so many records. Those that it has left are hidden, by the condition `JobStore.kept`.
_HIDDEN = f"SELECT number FROM jobs WHERE expires_at < :now AND {_MAY_GO} AND NOT (state IN {ACTIVE} AND is_owned(id))"


def project_key(project: Path) -> str:
    """What a project's jobs are filed under. All worktrees of a repository share it."""
    linked = linked_worktree(str(project))
    path = os.path.join(linked.main or linked.repository, linked.inner) if linked else project
    return hashlib.sha256(os.fsencode(os.path.realpath(path))).hexdigest()[:16]  # short, as three indexes hold it


class JobStore:
    """The records as one project sees them.

    A job is named by its id, or, among this project's jobs, by its task id (the newest) or a prefix of its id.
    """

    def __init__(self, project: Path, folder: Path | None = None) -> None:
        self._project, self.key, self.folder = project, project_key(project), str(folder or places.jobs_folder())

    @classmethod
    def for_reading(cls, project: Path) -> Self:
        """The store, after a little more tidying than a job can afford."""
        store = cls(project)
        store.tidy(seconds=_SECONDS_OF_REMOVING_BEFORE_READING)
        return store

    def create(self, request: Request, level: str | None, keep_days: float, environ: Mapping[str, str]) -> Writer:
        """Start a record. If the store cannot take it, it is kept in memory."""
        record = Record(os.urandom(6).hex(), request, str(self._project), level, time.time())
        writer = Writer(record, environ, keep_days)
        try:
            if keep_days:
                database.create(self.folder)
                writer.mirror.open(self.folder, Ownership(self.folder, record.id), self.key)
        except OSError as error:
            descriptors.raise_if_out(error)
            fix = "Mend that, name another folder with TURNOUT_JOBS_DIR, or set turnout.jobs.keep_days to 0."
            writer.mirror.failed(Unusable(self.folder, error.strerror or str(error), fix))
        self.tidy()
        return writer

    def take_over(
        self, job_id: str, keep_days: float, environ: Mapping[str, str], *, for_a_turn: bool = False
    ) -> Writer:
        """Own a job, even if the store cannot be written now. With `keep_days` 0 it moves to memory.

        A finished job is refused, unless it is to get another turn.
        """
        try:
            ownership = Ownership(self.folder, job_id)
        except BlockingIOError:
            message = f"Job {job_id} is still running.\n  Wait for it to end, or see `turnout show {job_id}`."
            raise ConfigError(message) from None
        except OSError as error:
            descriptors.raise_if_out(error)
            raise Unusable(self.folder, error.strerror or str(error)) from error
        try:
            with database.transaction(self.folder, write=not keep_days) as connection:
                record = self._record(connection, job_id)
                file = self._hear_last_word(record)
                if record.state == Outcome.OK and not for_a_turn:
                    raise finished(job_id)
                if not keep_days:
                    _remove(connection, job_id)
            if file:
                Path(file).unlink(missing_ok=True)
            writer = Writer(record, environ, keep_days)
        except BaseException:
            ownership.release()
            raise
        if keep_days:
            writer.mirror.open(self.folder, ownership)
        else:
            ownership.release()
        self.tidy(wipe=not keep_days)
        return writer

    def read(self, name: str) -> Record:
        """Raises ConfigError if there is no such job, or the store cannot be read."""
        if not database.exists(self.folder):
            raise _unknown(name)
        with database.transaction(self.folder) as connection:
            job_id, state = self._find(connection, name)
            has_owner = is_owned(self.folder, job_id)
        # The state is read after the lock, or a job that has just finished would look interrupted.
        with database.transaction(self.folder) as connection:
            record = self._record(connection, job_id)
        if not (has_owner or self._hear_last_word(record)) and state in ACTIVE and record.state in ACTIVE:
            record.state = Outcome.INTERRUPTED
        return record

    def of_task(
        self, task_id: str, role: str, prompt: str | None = None, *, must_know: bool = False
    ) -> Iterator[Record]:
        """The jobs of this task id and role, and of this first prompt if one is given, newest first.

        Those that cannot be read are left out. With `must_know`, that raises ConfigError.
        """
        query = (
            "SELECT id FROM jobs JOIN parts ON job = id AND kind = ? AND parts.number = 0 WHERE project = ?"
            " AND task_id = ? AND +role = ? AND body = coalesce(?, body) AND {} ORDER BY jobs.number DESC"
        )
        body, rows = None if prompt is None else formats.compact(formats.prompt_part(prompt)), []
        forgiven = () if must_know else (ConfigError,)
        if database.exists(self.folder):
            with suppress(*forgiven), database.transaction(self.folder) as connection:
                values = PROMPT, self.key, storable(task_id), storable(role), body
                rows = connection.execute(query.format(self.kept(connection)), values).fetchall()
        for (job_id,) in rows:
            with suppress(*forgiven):
                yield self.read(job_id)

    def stop(self, name: str) -> tuple[Record, bool]:
        """Has a job's owner interrupt it, and waits for that. Gives the record, and whether the job was running."""
        job_id, deadline = self.read(name).id, time.monotonic() + _SECONDS_TO_STOP
        was_running = is_owned(self.folder, job_id)
        while is_owned(self.folder, job_id):
            if time.monotonic() >= deadline:
                raise TurnoutError(
                    f"Job {job_id} has not stopped after {_SECONDS_TO_STOP} seconds.\n"
                    "  Its process may be suspended, or of an earlier release, which only a signal stops."
                )
            ask_to_stop(self.folder, job_id)
            time.sleep(0.05)
        return self.read(job_id), was_running

    def has_company(self, job_id: str, folder: Path, since: float) -> bool:
        """Whether another of this project's jobs has been at work in, above or below this folder since then."""
        query = (
            "SELECT id, updated_at, body FROM (SELECT * FROM jobs WHERE project = ? ORDER BY number DESC LIMIT 500)"
            " JOIN parts ON job = id AND kind = ? WHERE id != ? AND (updated_at >= ? OR state = ?)"
        )
        if not database.exists(self.folder):
            return False
        with suppress(Unusable, ValueError, LookupError):
            with database.transaction(self.folder, patience=0.1) as connection:
                rows = connection.execute(query, (self.key, REQUEST, job_id, since, RUNNING)).fetchall()
            for other, updated_at, request in rows:
                shorter, longer = sorted([f"{folder}/", f"{json.loads(request)['folder']}/"], key=len)
                if longer.startswith(shorter) and (updated_at >= since or is_owned(self.folder, other)):
                    return True
        return False

    def kept(self, connection: sqlite3.Connection) -> str:
        """An SQL condition on `jobs` that leaves out the expired records which are still to be removed."""
        connection.create_function("is_owned", 1, lambda job_id: is_owned(self.folder, job_id))
        return f"jobs.number NOT IN ({_HIDDEN.replace(':now', repr(time.time()))})"

    def tidy(self, *, wipe: bool = False, seconds: float = _SECONDS_OF_REMOVING) -> None:
        """Take in late outcomes, and remove every project's expired records. It never fails, and stops in `seconds`."""
        if not database.exists(self.folder):
            return
        deadline = time.monotonic() + seconds
        with suppress(Unusable, OSError):
            for job_id, (outcome, file) in last_words(self.folder).items():
                with database.transaction(self.folder, write=True, durable=True, patience=0.1) as connection:
                    connection.execute(
                        f"UPDATE jobs SET state = ? WHERE id = ? AND state != '{Outcome.OK}'", (outcome, job_id)
                    )
                os.unlink(file)
        with suppress(Unusable):
            while time.monotonic() < deadline and self._remove_some():
                wipe = True
            if wipe:
                database.wipe_log(self.folder)

    def _remove_some(self) -> bool:
        now = {"now": time.time()}
        with database.transaction(self.folder, patience=0) as connection:
            if not connection.execute(f"{_EXPIRED} AND ({_MAY_GO} OR NOT {_WAS_SEEN}) LIMIT 1", now).fetchall():
                return False
        removed, deadline = False, time.monotonic() + _SECONDS_OF_REMOVING
        with database.transaction(self.folder, write=True, patience=0.1) as connection:
            connection.execute(
                f"INSERT INTO parts SELECT id, '{OVERDUE}', CAST(:now AS INTEGER), x'', '{{}}'"
                f" FROM ({_EXPIRED} AND NOT {_MAY_GO} AND NOT {_WAS_SEEN})",
                now,
            )
            query = f"{_EXPIRED} AND {_MAY_GO} ORDER BY expires_at LIMIT 1000"
            for (job_id,) in connection.execute(query, now).fetchall():
                with suppress(BlockingIOError):  # a job that is still running stays
                    Ownership(self.folder, job_id, patience=0).release()
                    _remove(connection, job_id)
                    removed = True
                if removed and time.monotonic() >= deadline:
                    break
        return removed

    def _hear_last_word(self, record: Record) -> str | None:
        """Takes in an outcome that the store did not take, and returns the file that told it."""
        outcome, file = last_words(self.folder).get(record.id, (record.state, None))
        if record.state != Outcome.OK:  # or else the word is of a turn that never reached the store
            record.state = outcome
        return file

    def _record(self, connection: sqlite3.Connection, job_id: str) -> Record:
        if not (row := connection.execute("SELECT state, updated_at FROM jobs WHERE id = ?", (job_id,)).fetchone()):
            raise _unknown(job_id)
        parts = connection.execute("SELECT kind, number, body FROM parts WHERE job = ?", (job_id,)).fetchall()
        try:
            return formats.record_from(job_id, row[0], row[1], parts)
        except formats.TooNew:
            raise Unusable(self.folder, f"a later release wrote job {job_id}", "Upgrade Turnout.") from None
        except (ValueError, LookupError, TypeError, AttributeError, ConfigError) as error:
            raise Unusable(self.folder, f"the record of job {job_id} is damaged") from error

    def _find(self, connection: sqlite3.Connection, name: str) -> tuple[str, str]:
        """A job's id and stored state."""

        def matching(condition: str) -> list[tuple[str, str]]:
            query = f"SELECT id, state FROM jobs WHERE {self.kept(connection)} AND {condition} LIMIT 6"
            return connection.execute(query, {"name": storable(name), "project": self.key}).fetchall()

        if not name:
            raise _unknown(name)
        if found := matching("id = :name") or matching("project = :project AND task_id = :name ORDER BY number DESC"):
            return found[0]
        rows = matching("id > :name AND id < :name || 'g' AND +project = :project ORDER BY id")
        if len(rows) > 1:
            ids = ", ".join(row[0] for row in rows[:5]) + (", ..." if len(rows) > 5 else "")
            raise ConfigError(f"Several jobs' ids begin with {quoted(name)}: {ids}.\n  Give more of the id.")
        if not rows:
            raise _unknown(name)
        if len(name) < SHORTEST_PREFIX:  # more likely a task id that does not exist
            raise ConfigError(f"No job has the task id {quoted(name)}. Did you mean job {rows[0][0]}?")
        return rows[0]


def finished(job_id: str) -> ConfigError:
    return ConfigError(
        f"Job {job_id} is finished, so there is nothing to resume.\n"
        f"  See `turnout show {job_id}`, or add a prompt to give it another turn."
    )


def _remove(connection: sqlite3.Connection, job_id: str) -> None:
    connection.execute("DELETE FROM parts WHERE job = ?", (job_id,))
    connection.execute("DELETE FROM jobs WHERE id = ?", (job_id,))


def _unknown(name: str) -> ConfigError:
    return ConfigError(
        f"This project has no job {quoted(name)}.\n"
        "  `turnout jobs` lists those that are kept. A record is removed after turnout.jobs.keep_days."
    )
