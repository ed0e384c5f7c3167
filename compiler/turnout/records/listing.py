"""A project's jobs: listed newest first with totals, or counted for monitoring."""

import json
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from itertools import pairwise
from typing import Any, NamedTuple

from turnout.base.text import quoted, suggest
from turnout.base.times import rfc3339
from turnout.errors import ConfigError
from turnout.records import database, formats
from turnout.records.database import storable
from turnout.records.formats import ATTEMPT, REQUEST, TURN, Json, Outline
from turnout.records.locks import is_owned
from turnout.records.record import ACTIVE, WAITING, Effects, effects_of
from turnout.records.results import Outcome, Usage
from turnout.records.spending import GROUPS, Spending, spending
from turnout.records.store import JobStore

STATES = (*ACTIVE, *map(str, Outcome))
JOBS, FAILOVERS, INPUT_TOKENS, OUTPUT_TOKENS = "jobs", "failovers", "input_tokens", "output_tokens"
MICRODOLLARS, UNPRICED_TOKENS = "microdollars", "unpriced_tokens"
_LONGEST_TITLE = 200


class JobSummary(NamedTuple):
    """A job's line in a list. `adapter` and `model` are its last attempt's."""

    id: str
    task_id: str
    role: str
    state: str
    started_at: float
    updated_at: float
    attempts: int
    adapter: str | None
    model: str | None
    usage: Usage
    outline: Outline
    effects: Effects
    uncounted_attempts: int

    @property
    def title(self) -> str:
        return " ".join(self.outline.first_prompt[: 10 * _LONGEST_TITLE].split())[:_LONGEST_TITLE]

    def document(self) -> Json:
        return {name: value for name, value in self._asdict().items() if name not in ("outline", "effects")} | {
            **self.effects._asdict(),
            "started_at": rfc3339(self.started_at),
            "updated_at": rfc3339(self.updated_at),
            "usage": asdict(self.usage),
            "title": self.title,
            "turns": self.outline.turns,
        }


class Listing(NamedTuple):
    """The newest jobs that match. The other fields count all that match."""

    jobs: list[JobSummary]
    states: dict[str, int]
    spent: Spending
    by: str | None = None
    groups: Mapping[str, Spending] = {}

    def document(self) -> Json:
        """What `turnout jobs --json` prints, and `Router.jobs` returns."""
        totals = {"jobs": sum(self.states.values()), "states": self.states, "usage": asdict(self.spent.usage)}
        totals["uncounted_attempts"] = self.spent.silent
        if self.by:
            totals["by"] = [
                {self.by: name, "jobs": each.jobs, "usage": asdict(each.usage)} for name, each in self.groups.items()
            ]
        return {"ok": True, "jobs": [each.document() for each in self.jobs], "totals": totals}


Tally = dict[tuple[str, str], Counter[str]]  # by role and state


def list_jobs(
    store: JobStore,
    *,
    since: float | None = None,
    state: str | None = None,
    role: str | None = None,
    limit: int | None = None,
    by: str | None = None,
) -> Listing:
    """The jobs that ran at or after `since`, and match the rest. A `limit` of 0 or None lists all.

    Raises ConfigError if a filter makes no sense, or the store cannot be read.
    """
    if state not in (None, *STATES):
        raise ConfigError(f"No job can be in the state {quoted(str(state))}. {suggest(str(state), STATES)}")
    if not isinstance(since, int | float | None):
        raise ConfigError("since is a time in epoch seconds, such as time.time() - 3600.")
    if limit is not None and not (isinstance(limit, int) and 0 <= limit < 2**63):
        raise ConfigError("limit is a whole number of jobs, or 0 for all.")
    if by not in (None, *GROUPS):
        raise ConfigError(f"by is one of {', '.join(GROUPS)}, not {quoted(str(by))}.")
    limit = limit or None
    if not database.exists(store.folder):
        return Listing([], {}, Spending(), by)
    ownerless = _ownerless_jobs(store)
    # The states are read again after the locks, or a job that has just finished would look interrupted.
    with database.transaction(store.folder) as connection:
        connection.create_function("ownerless", 1, ownerless.__contains__)
        actual = f"CASE WHEN state IN {ACTIVE} AND ownerless(id) THEN '{Outcome.INTERRUPTED}' ELSE state END"
        values = {"project": store.key, "since": since, "state": state, "role": role and storable(role), "limit": limit}
        conditions = {"since": "updated_at >= :since", "role": "role = :role", "state": f"{actual} = :state"}
        filters = [condition for name, condition in conditions.items() if values[name] is not None]
        where = " AND ".join(["project = :project", store.kept(connection), *filters])
        states, spent = _states(connection, actual, where, values), spending(connection, where, values)
        groups = spending(connection, where, values, GROUPS[by]) if by else {}
        rows = connection.execute(
            f"SELECT id, task_id, role, {actual}, started_at, updated_at, attempts, adapter, model"
            f" FROM jobs WHERE {where} ORDER BY started_at DESC LIMIT coalesce(:limit, -1)",
            values,
        ).fetchall()
        jobs = [_summary(connection, row) for row in rows]
    return Listing(jobs, states, spent.get("", Spending()), by, groups)


def _ownerless_jobs(store: JobStore) -> set[str]:
    """The ids of those that are on record as active, though no process is running them."""
    with database.transaction(store.folder) as connection:
        query = "SELECT id FROM jobs WHERE project = ? AND state IN (?, ?)"
        active = [job_id for (job_id,) in connection.execute(query, (store.key, *ACTIVE))]
        return {job_id for job_id in active if not is_owned(store.folder, job_id)}


def _states(connection: sqlite3.Connection, actual: str, where: str, values: Json) -> dict[str, int]:
    """How many jobs are in each state.

    Jobs that have ended are counted from the index alone. Only the few active ones need their real state worked out.
    """
    groups = connection.execute(
        "SELECT state, count(*) FROM jobs INDEXED BY by_state"
        f" WHERE {where} AND state NOT IN {ACTIVE} GROUP BY state"
        f" UNION ALL SELECT {actual}, count(*) FROM jobs INDEXED BY by_state"
        f" WHERE {where} AND state IN {ACTIVE} GROUP BY 1",
        values,
    ).fetchall()
    states: Counter[str] = Counter()
    for state, jobs in groups:
        states[state] += jobs
    return dict(states.most_common())


def _summary(connection: sqlite3.Connection, row: Sequence[Any]) -> JobSummary:
    spent = spending(connection, "id = :id", {"id": row[0]}).get("", Spending())
    return JobSummary._make(
        [*row, spent.usage, _outline(connection, row[0]), _effects(connection, row[0]), spent.silent]
    )


def _outline(connection: sqlite3.Connection, job_id: str) -> Outline:
    query = "SELECT body FROM parts WHERE job = ? AND kind IN (?, ?) ORDER BY number"
    rows = connection.execute(query, (job_id, REQUEST, TURN)).fetchall()
    with suppress(ValueError, LookupError, TypeError):  # one damaged record must not hide the others
        return formats.outline_from(body for (body,) in rows)
    return Outline()


def _effects(connection: sqlite3.Connection, job_id: str) -> Effects:
    rows = connection.execute("SELECT number, body FROM parts WHERE job = ? AND kind = ?", (job_id, ATTEMPT))
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        return effects_of([formats.attempt_from(number, json.loads(body)) for number, body in rows])
    return Effects()


def tally(store: JobStore, since: float) -> Tally:
    """Count the jobs that were updated since `since`. Raises ConfigError if the store cannot be read."""
    if not database.exists(store.folder):
        return {}
    ownerless = _ownerless_jobs(store)
    found: Tally = defaultdict(Counter)
    # Read the states after checking the jobs' locks. Otherwise a job that has just finished would look interrupted.
    with database.transaction(store.folder) as connection:
        query = "SELECT id, role, state, attempts, input_tokens, output_tokens FROM jobs"
        where = f"project = :project AND updated_at >= :since AND {store.kept(connection)}"
        values = {"project": store.key, "since": since}
        rows, spent = connection.execute(f"{query} WHERE {where}", values), spending(connection, where, values, "id")
        for job_id, role, state, attempts, read, written in rows:
            counts = found[role, str(Outcome.INTERRUPTED) if state in ACTIVE and job_id in ownerless else state]
            counts.update({JOBS: 1, FAILOVERS: _failovers(connection, job_id) if attempts > 1 else 0})
            counts.update({name: n for name, n in ((INPUT_TOKENS, read), (OUTPUT_TOKENS, written)) if n is not None})
            if (usage := spent.get(job_id, Spending()).usage).priced_usd is not None or usage.unpriced_tokens:
                counts[MICRODOLLARS] += round((usage.priced_usd or 0) * 1e6)
                counts[UNPRICED_TOKENS] += usage.unpriced_tokens or 0
    return dict(found)


def waiting(store: JobStore) -> Counter[str]:
    """By role, the jobs that are waiting now. Raises ConfigError if the store cannot be read."""
    if not database.exists(store.folder):
        return Counter()
    with database.transaction(store.folder) as connection:
        rows = connection.execute("SELECT id, role FROM jobs WHERE project = ? AND state = ?", (store.key, WAITING))
        return Counter(role for job_id, role in rows if is_owned(store.folder, job_id))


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
