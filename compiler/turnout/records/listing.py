"""A project's jobs: listed newest first with totals, or counted for monitoring."""

import json
import sqlite3
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import asdict
from itertools import pairwise
from typing import NamedTuple

from turnout.base.text import quoted, suggest
from turnout.base.times import rfc3339
from turnout.errors import ConfigError
from turnout.records import database
from turnout.records.database import storable
from turnout.records.formats import ATTEMPT, REQUEST, Json
from turnout.records.locks import is_owned
from turnout.records.record import ACTIVE
from turnout.records.results import Outcome, Usage
from turnout.records.store import JobStore

STATES = (*ACTIVE, *map(str, Outcome))
JOBS, FAILOVERS, INPUT_TOKENS, OUTPUT_TOKENS = "jobs", "failovers", "input_tokens", "output_tokens"
_USAGE = tuple(asdict(Usage()))
_LONGEST_TITLE = 200
_SUMS = ", ".join(f"sum({name} + 0.0)" for name in _USAGE)  # a sum of integers can overflow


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
    usage: Usage


class Listing(NamedTuple):
    """The newest jobs that match. `states` and `usage` count all that match."""

    jobs: list[JobSummary]
    states: dict[str, int]
    usage: Usage

    def document(self) -> Json:
        """What `turnout jobs --json` prints, and `Router.jobs` returns."""
        jobs = [
            each._asdict()
            | {
                "started_at": rfc3339(each.started_at),
                "updated_at": rfc3339(each.updated_at),
                "usage": asdict(each.usage),
            }
            for each in self.jobs
        ]
        totals = {"jobs": sum(self.states.values()), "states": self.states, "usage": asdict(self.usage)}
        return {"ok": True, "jobs": jobs, "totals": totals}


Tally = dict[tuple[str, str], Counter[str]]  # by role and state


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
        return Listing([], {}, Usage())
    ownerless = _ownerless_jobs(store)
    # The states are read again after the locks, or a job that has just finished would look interrupted.
    with database.transaction(store.folder) as connection:
        connection.create_function("ownerless", 1, ownerless.__contains__)
        actual = f"CASE WHEN state IN {ACTIVE} AND ownerless(id) THEN '{Outcome.INTERRUPTED}' ELSE state END"
        values = {"project": store.key, "since": since, "state": state, "role": role and storable(role), "limit": limit}
        conditions = {"since": "started_at >= :since", "role": "role = :role", "state": f"{actual} = :state"}
        filters = [condition for name, condition in conditions.items() if values[name] is not None]
        where = " AND ".join(["project = :project", store.kept(connection), *filters])
        states, usage = _totals(connection, actual, where, values)
        rows = connection.execute(
            f"SELECT id, task_id, role, {actual}, started_at, updated_at, attempts, adapter, model,"
            f" {', '.join(_USAGE)} FROM jobs WHERE {where} ORDER BY started_at DESC LIMIT coalesce(:limit, -1)",
            values,
        ).fetchall()
        jobs = [JobSummary._make([*row[:6], _title(connection, row[0]), *row[6:9], Usage(*row[9:])]) for row in rows]
    return Listing(jobs, states, usage)


def _ownerless_jobs(store: JobStore) -> set[str]:
    """The ids of those that are on record as active, though no process is running them."""
    with database.transaction(store.folder) as connection:
        query = "SELECT id FROM jobs WHERE project = ? AND state IN (?, ?)"
        active = [job_id for (job_id,) in connection.execute(query, (store.key, *ACTIVE))]
        return {job_id for job_id in active if not is_owned(store.folder, job_id)}


def _totals(connection: sqlite3.Connection, actual: str, where: str, values: Json) -> tuple[dict[str, int], Usage]:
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
    usage: Json = dict.fromkeys(_USAGE)
    for state, jobs, *sums in groups:
        states[state] += jobs
        for name, value in zip(_USAGE, sums, strict=True):
            if value is not None:
                usage[name] = round((usage[name] or 0) + value, 9 if name == "cost_usd" else None)
    return dict(states.most_common()), Usage(**usage)


def _title(connection: sqlite3.Connection, job_id: str) -> str:
    row = connection.execute("SELECT body FROM parts WHERE job = ? AND kind = ?", (job_id, REQUEST)).fetchone()
    with suppress(ValueError, LookupError, TypeError):  # one damaged record must not hide the others
        return " ".join(json.loads(row[0])["shown_prompt"][: 10 * _LONGEST_TITLE].split())[:_LONGEST_TITLE]
    return ""


def tally(store: JobStore, since: float) -> Tally:
    """Count the jobs that were updated since `since`. Raises ConfigError if the store cannot be read."""
    if not database.exists(store.folder):
        return {}
    ownerless = _ownerless_jobs(store)
    found: Tally = defaultdict(Counter)
    # Read the states after checking the jobs' locks. Otherwise a job that has just finished would look interrupted.
    with database.transaction(store.folder) as connection:
        query = "SELECT id, role, state, attempts, input_tokens, output_tokens FROM jobs"
        where = f"project = ? AND updated_at >= ? AND {store.kept(connection)}"
        rows = connection.execute(f"{query} WHERE {where}", (store.key, since))
        for job_id, role, state, attempts, read, written in rows:
            counts = found[role, str(Outcome.INTERRUPTED) if state in ACTIVE and job_id in ownerless else state]
            counts.update({JOBS: 1, FAILOVERS: _failovers(connection, job_id) if attempts > 1 else 0})
            counts.update({name: n for name, n in ((INPUT_TOKENS, read), (OUTPUT_TOKENS, written)) if n is not None})
    return dict(found)


def _failovers(connection: sqlite3.Connection, job_id: str) -> int:
    """How often the job went to another element after an attempt that did not succeed."""
    rows = connection.execute("SELECT body FROM parts WHERE job = ? AND kind = ? ORDER BY number", (job_id, ATTEMPT))
    with suppress(ValueError, LookupError, TypeError):  # one damaged record must not hide the others
        attempts = [json.loads(body) for (body,) in rows]
        return sum(
            (one["adapter"], one["model"]) != (other["adapter"], other["model"]) and one.get("kind") != Outcome.OK
            for one, other in pairwise(attempts)
        )
    return 0
