"""Keeping the store's copy of a record up to date. A disk that fails costs one warning and a bounded wait."""

import os
import sqlite3
import time
from contextlib import suppress
from operator import attrgetter

from turnout.base import log
from turnout.base.times import DAY
from turnout.records import database, formats
from turnout.records.database import Unusable, storable
from turnout.records.formats import ATTEMPT, EVENT, PROMPT, REQUEST, RESULT, TURN, Json, Key
from turnout.records.locks import Ownership
from turnout.records.record import Record
from turnout.records.results import REPORTED

_SECONDS_BETWEEN_RETRIES = 1.0
_LAST_PATIENCE_SECONDS = 1.0
_WRITES_A_SECOND = 50  # beyond that, events that changed nothing are saved with the next write
_PUT_PART = f"INSERT OR REPLACE INTO parts VALUES (?, ?, ?, zeroblob({database.PAGE_SIZE}), ?)"


class Mirror:
    """Writes the parts that are `unsaved`. If a write fails, its changes are saved with the next that succeeds."""

    def __init__(self, record: Record, keep_days: float) -> None:
        self._record, self._keep_days, self._pid = record, keep_days, os.getpid()
        self.unsaved: set[Key] = set()
        self._folder, self._new_in = "", ""
        self._ownership: Ownership | None = None
        self._warned, self._second, self._writes = False, 0, 0
        self._failed_at: float | None = None

    def open(self, folder: str, ownership: Ownership, new_in: str = "") -> None:
        """Until then it writes nothing. `new_in` is the project to file a new job under."""
        self._folder, self._ownership, self._new_in = folder, ownership, new_in
        with suppress(OSError):
            os.ftruncate(ownership.descriptor, 0)  # a run that was killed may have been asked to stop
        if new_in:
            self.unsaved |= {(REQUEST, 0), (PROMPT, 0)}
            self.save(durable=True)

    def save(self, *, durable: bool = False, last: bool = False) -> None:
        """After a failure it tries again now and then, and does not wait. Only the `last` write waits a little."""
        if not self._ownership or os.getpid() != self._pid:  # a fork does not own the job
            self.unsaved.clear()
            return
        patience = None
        if self._failed_at is not None:
            if not last and time.monotonic() - self._failed_at < _SECONDS_BETWEEN_RETRIES:
                return
            patience = _LAST_PATIENCE_SECONDS if last else 0
        try:
            with database.transaction(self._folder, write=True, durable=durable, patience=patience) as connection:
                self._write(connection)
        except Unusable as error:
            self.failed(error)
        else:
            self.unsaved.clear()
            self._new_in, self._failed_at = "", None

    def save_unless_flooded(self) -> None:
        second = int(time.monotonic())
        self._second, self._writes = second, self._writes + 1 if second == self._second else 1
        if self._writes <= _WRITES_A_SECOND:
            self.save()

    def failed(self, error: Unusable) -> None:
        self._failed_at = time.monotonic()
        if not self._warned:
            self._warned = True
            log.warn(f"{error}\n  The job goes on, but `turnout show` and `turnout resume` may not know all of it.")

    def close(self) -> None:
        try:
            self.save(durable=True, last=True)
        finally:
            ownership, self._ownership = self._ownership, None
            if ownership and self._failed_at is not None and os.getpid() == self._pid:
                ownership.leave_word(self._record.state)
            if ownership:
                ownership.release()

    def _write(self, connection: sqlite3.Connection) -> None:
        record, request, now = self._record, self._record.request, time.time()
        if self._new_in:
            connection.execute(
                "INSERT OR IGNORE INTO jobs (id, project, task_id, role, started_at, state, updated_at, expires_at,"
                " attempts) VALUES (?, ?, ?, ?, ?, '', 0, 0, 0)",
                (record.id, self._new_in, storable(request.task_id), storable(request.role), record.started_at),
            )
        last = record.attempts[-1] if record.attempts else None
        agent = (storable(last.adapter), last.model and storable(last.model)) if last else (None, None)
        expires_at, usage = now + self._keep_days * DAY, attrgetter(*REPORTED)(record.usage)
        changed = connection.execute(
            "UPDATE jobs SET state = ?, updated_at = ?, expires_at = ?, attempts = ?, adapter = ?, model = ?,"
            " input_tokens = ?, output_tokens = ?, cost_usd = ? WHERE id = ?",
            (str(record.state), now, expires_at, len(record.attempts), *agent, *usage, record.id),
        )
        if not changed.rowcount:
            raise Unusable(self._folder, "this job's record was removed")
        for kind, number in self.unsaved:
            if body := self._part(kind, number):
                connection.execute(_PUT_PART, (record.id, kind, number, formats.compact(body)))
            else:
                query = "DELETE FROM parts WHERE job = ?1 AND kind = ?2 AND (number = ?3 OR NOT ?3)"
                connection.execute(query, (record.id, kind, number))

    def _part(self, kind: str, number: int) -> Json | None:
        record = self._record
        if kind == EVENT:
            owner = next((each for each in reversed(record.attempts) if number in each.moments), None)
            return formats.event_part(owner.number, owner.moments[number]) if owner else None
        if kind == ATTEMPT:
            return formats.attempt_part(record.attempts[number - 1])
        if kind == REQUEST:
            return formats.request_part(record)
        if kind == PROMPT:
            return formats.prompt_part(record.turns[number].prompt)
        if kind == TURN:
            return formats.turn_part(record.turns[number])
        return formats.result_part(record, record.turns[number]) if kind == RESULT else None
