"""Keeping the store's copy of a job up to date. A disk that fails costs one warning and a bounded wait."""

import os
import sqlite3
import time
from typing import NamedTuple

from turnout.base import log
from turnout.base.times import DAY
from turnout.records import database
from turnout.records.database import Unusable, storable
from turnout.records.locks import Ownership
from turnout.records.parts import REQUEST, Parts

_SECONDS_BETWEEN_RETRIES = 1.0
_LAST_PATIENCE_SECONDS = 1.0
_PUT_PART = f"INSERT OR REPLACE INTO parts VALUES (?, ?, ?, zeroblob({database.PAGE_SIZE}), ?)"


class Place(NamedTuple):
    """Where a job is kept. `project` is what to file a new job under, and None once the store has the job."""

    folder: str
    ownership: Ownership
    project: str | None


class Mirror:
    """Copies one job's record from memory to the store. Without a `place` it writes nothing.

    If a write fails, its changes are saved with the next write that succeeds.
    """

    def __init__(self, job_id: str, parts: Parts, keep_days: float) -> None:
        self.job_id, self.parts, self._keep_days = job_id, parts, keep_days
        self.place: Place | None = None
        self._pid = os.getpid()
        self._warned = False
        self._failed_at: float | None = None

    def save(self, *, durable: bool = False, last: bool = False) -> None:
        """After a failure it tries again now and then, and does not wait. Only the `last` write waits a little."""
        if not self.place or os.getpid() != self._pid:  # a fork does not own the job
            return
        patience = None
        if self._failed_at is not None:
            if not last and time.monotonic() - self._failed_at < _SECONDS_BETWEEN_RETRIES:
                return
            patience = _LAST_PATIENCE_SECONDS if last else 0
        try:
            with database.transaction(self.place.folder, write=True, durable=durable, patience=patience) as connection:
                self.write(connection)
        except Unusable as error:
            self.failed(error)
        else:
            self.saved()

    def write(self, connection: sqlite3.Connection) -> None:
        """Write all that is unsaved. Call `saved` once that is committed."""
        if not self.place:
            return
        job, parts, now = self.job_id, self.parts, time.time()
        if self.place.project is not None:
            request = parts.get((REQUEST, 0))
            names = storable(request["task_id"]), storable(request["role"])
            connection.execute(
                "INSERT OR IGNORE INTO jobs (id, project, task_id, role, started_at, state, updated_at, expires_at,"
                " attempts) VALUES (?, ?, ?, ?, ?, '', 0, 0, 0)",
                (job, self.place.project, *names, request["started_at"]),
            )
        summary = [storable(each) if isinstance(each, str) else each for each in parts.summary()]
        changed = connection.execute(
            "UPDATE jobs SET state = ?, updated_at = ?, expires_at = ?, attempts = ?, adapter = ?, model = ?,"
            " input_tokens = ?, output_tokens = ?, cost_usd = ? WHERE id = ?",
            (parts.state, now, now + self._keep_days * DAY, *summary, job),
        )
        if not changed.rowcount:
            raise Unusable(self.place.folder, "this job's record was removed")
        for key in parts.unsaved:
            if body := parts.bodies.get(key):
                connection.execute(_PUT_PART, (job, *key, body))
            else:
                connection.execute("DELETE FROM parts WHERE job = ? AND kind = ? AND number = ?", (job, *key))

    def saved(self) -> None:
        self.parts.unsaved.clear()
        self.place, self._failed_at = self.place and self.place._replace(project=None), None

    def failed(self, error: Unusable) -> None:
        self._failed_at = time.monotonic()
        if not self._warned:
            self._warned = True
            log.warn(f"{error}\n  The job goes on, but `turnout show` and `turnout resume` may not know all of it.")

    def let_go(self) -> None:
        place, self.place = self.place, None
        if place:
            if self._failed_at is not None and os.getpid() == self._pid:
                place.ownership.leave_word(self.parts.state)
            place.ownership.release()
