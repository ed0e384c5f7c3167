"""How a project's recent jobs went, in numbers, for monitoring."""

import json
import sqlite3
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import pairwise

from turnout.clis.failures import OK
from turnout.records import database
from turnout.records.listing import ownerless_jobs
from turnout.records.parts import ATTEMPT
from turnout.records.record import ACTIVE, INTERRUPTED
from turnout.records.store import JobStore

JOBS, FAILOVERS, INPUT_TOKENS, OUTPUT_TOKENS = "jobs", "failovers", "input_tokens", "output_tokens"

Tally = dict[tuple[str, str], Counter[str]]  # by role and state


def tally(store: JobStore, since: float) -> Tally:
    """Count the jobs that were updated since `since`. Raises ConfigError if the store cannot be read."""
    if not database.exists(store.folder):
        return {}
    ownerless = ownerless_jobs(store)
    found: Tally = defaultdict(Counter)
    # Read the states after checking the jobs' locks. Otherwise a job that has just finished would look interrupted.
    with database.transaction(store.folder) as connection:
        query = "SELECT id, role, state, attempts, input_tokens, output_tokens FROM jobs"
        rows = connection.execute(f"{query} WHERE project = ? AND updated_at >= ?", (store.key, since))
        for job_id, role, state, attempts, read, written in rows:
            counts = found[role, INTERRUPTED if state in ACTIVE and job_id in ownerless else state]
            counts.update({JOBS: 1, FAILOVERS: _failovers(connection, job_id) if attempts > 1 else 0})
            counts.update({name: n for name, n in ((INPUT_TOKENS, read), (OUTPUT_TOKENS, written)) if n is not None})
    return dict(found)


def _failovers(connection: sqlite3.Connection, job_id: str) -> int:
    """How often the job went to another element after an attempt that did not succeed."""
    rows = connection.execute("SELECT body FROM parts WHERE job = ? AND kind = ? ORDER BY number", (job_id, ATTEMPT))
    with suppress(ValueError, LookupError, TypeError):  # one damaged record must not hide the others
        attempts = [json.loads(body) for (body,) in rows]
        return sum(
            (one["adapter"], one["model"]) != (other["adapter"], other["model"]) and one.get("kind") != OK
            for one, other in pairwise(attempts)
        )
    return 0
