"""When `--on-dirty` keeps unfinished work from going to another agent. No I/O."""

from collections.abc import Sequence
from itertools import takewhile

from turnout.clis.failures import OK
from turnout.jobs import history
from turnout.jobs.handoff import listing
from turnout.jobs.terms import STOP, STRICT
from turnout.records.record import JobRecord

DIRTY = "dirty"


def objection(on_dirty: str | None, changed: Sequence[str] | None, record: JobRecord) -> str | None:
    """Why the job must stop, if it must. `changed` is None if there were too many files to tell."""
    if on_dirty in (STOP, STRICT) and changed != []:
        files = listing(changed) if changed else "(too many files to tell which)"
        return f"Stopped: the failed attempt changed these files, which are kept:\n{files}"
    if on_dirty == STRICT and history.has_run_a_command(record):
        return "Stopped: this job has run a command, which another agent might repeat."
    return None


def objection_on_resuming(on_dirty: str | None, record: JobRecord) -> str | None:
    """The same, about the work that earlier runs left unfinished."""
    unfinished = list(takewhile(lambda each: each.kind != OK, reversed(record.attempts)))
    return objection(on_dirty, history.changed_files(unfinished), record) if unfinished else None
