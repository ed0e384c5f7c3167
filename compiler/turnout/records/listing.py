"""A project's jobs, newest first, with totals."""

import json
import sqlite3
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from turnout.base.text import quoted, suggest
from turnout.errors import ConfigError
from turnout.records import database
from turnout.records.database import storable
from turnout.records.locks import is_owned
from turnout.records.parts import REQUEST
from turnout.records.record import ACTIVE, INTERRUPTED, USAGE_FIELDS, Json, total_usage
from turnout.records.results import EXIT_CODES
from turnout.records.store import JobStore

STATES = tuple(dict.fromkeys([*ACTIVE, *EXIT_CODES]))
_LONGEST_TITLE = 200
_SUMS = ", ".join(f"sum({name} + 0.0)" for name in USAGE_FIELDS)  # a sum of integers can overflow


class JobSummary(NamedTuple):
    """A job's line in a list. `adapter` and `model` are its last attempt's, and `title` is the start of its prompt."""

    id: str
    task_id: str
    role: str
    state: str
    started_at: float
    updated_at: float
    title: str
    attempts: int
    adapter: str | None
    model: str | None
    usage: Json


class Listing(NamedTuple):
    """The newest jobs that match. `states` and `usage` count all that match."""

    jobs: list[JobSummary]
    states: dict[str, int]
    usage: Json


def list_jobs(
    store: JobStore,
    *,
    since: float | None = None,
    state: str | None = None,
    role: str | None = None,
    limit: int | None = None,
) -> Listing:
    """The jobs that started at or after `since`, and match the rest. A `limit` of 0 or None lists all.

    Raises ConfigError if a filter makes no sense, or the store cannot be read.
    """
    if state not in (None, *STATES):
        raise ConfigError(f"No job can be in the state {quoted(str(state))}. {suggest(str(state), STATES)}")
    if not isinstance(since, int | float | None):
        raise ConfigError("since is a time in epoch seconds, such as time.time() - 3600.")
    if limit is not None and not (isinstance(limit, int) and 0 <= limit < 2**63):
        raise ConfigError("limit is a whole number of jobs, or 0 for all.")
    limit = limit or None
    if not database.exists(store.folder):
        return Listing([], {}, total_usage([]))
    ownerless = ownerless_jobs(store)
    # The states are read again after the locks, or a job that has just finished would look interrupted.
    with database.transaction(store.folder) as connection:
        connection.create_function("ownerless", 1, ownerless.__contains__)
        actual = f"CASE WHEN state IN {ACTIVE} AND ownerless(id) THEN '{INTERRUPTED}' ELSE state END"
        values = {"project": store.key, "since": since, "state": state, "role": role and storable(role), "limit": limit}
        conditions = {"since": "started_at >= :since", "role": "role = :role", "state": f"{actual} = :state"}
        where = " AND ".join(["project = :project", *(v for k, v in conditions.items() if values[k] is not None)])
        states, usage = _totals(connection, actual, where, values)
        rows = connection.execute(
            f"SELECT id, task_id, role, {actual}, started_at, updated_at, attempts, adapter, model,"
            f" {', '.join(USAGE_FIELDS)} FROM jobs WHERE {where} ORDER BY started_at DESC LIMIT coalesce(:limit, -1)",
            values,
        ).fetchall()
        jobs = [
            JobSummary._make(
                [*row[:6], _title(connection, row[0]), *row[6:9], dict(zip(USAGE_FIELDS, row[9:], strict=True))]
            )
            for row in rows
        ]
    return Listing(jobs, states, usage)


def ownerless_jobs(store: JobStore) -> set[str]:
    """The ids of those that are on record as active, though no process is running them."""
    with database.transaction(store.folder) as connection:
        query = "SELECT id FROM jobs WHERE project = ? AND state IN (?, ?)"
        active = [job_id for (job_id,) in connection.execute(query, (store.key, *ACTIVE))]
        return {job_id for job_id in active if not is_owned(store.folder, job_id)}


def _totals(connection: sqlite3.Connection, actual: str, where: str, values: Json) -> tuple[dict[str, int], Json]:
    """How many jobs are in each state, and their usage.

    Jobs that have ended are counted from the index alone. Only the few active ones need their real state worked out.
    """
    groups = connection.execute(
        f"SELECT state, count(*), {_SUMS} FROM jobs INDEXED BY by_state"
        f" WHERE {where} AND state NOT IN {ACTIVE} GROUP BY state"
        f" UNION ALL SELECT {actual}, count(*), {_SUMS} FROM jobs INDEXED BY by_state"
        f" WHERE {where} AND state IN {ACTIVE} GROUP BY 1",
        values,
    ).fetchall()
    states: Counter[str] = Counter()
    usage: Json = dict.fromkeys(USAGE_FIELDS)
    for state, jobs, *sums in groups:
        states[state] += jobs
        for name, value in zip(USAGE_FIELDS, sums, strict=True):
            if value is not None:
                usage[name] = round((usage[name] or 0) + value, 9 if name == "cost_usd" else None)
    return dict(states.most_common()), usage


def _title(connection: sqlite3.Connection, job_id: str) -> str:
    row = connection.execute("SELECT body FROM parts WHERE job = ? AND kind = ?", (job_id, REQUEST)).fetchone()
    with suppress(ValueError, LookupError, TypeError):  # one damaged record must not hide the others
        return " ".join(json.loads(row[0])["shown_prompt"][: 10 * _LONGEST_TITLE].split())[:_LONGEST_TITLE]
    return ""
