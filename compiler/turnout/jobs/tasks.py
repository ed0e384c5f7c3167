"""A task is an id, a prompt and a folder. This finds what its earlier jobs have come to."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from turnout.base import secrets
from turnout.errors import ConfigError
from turnout.jobs.terms import Terms
from turnout.records.record import ACTIVE, Record, Turn, certain_changes
from turnout.records.redaction import CUT
from turnout.records.request import Request
from turnout.records.results import Outcome, RunResult
from turnout.records.store import JobStore


def unfinished_job(store: JobStore, request: Request, *, once: bool) -> tuple[Record | None, str | None]:
    """The latest job of this task, or else of its id, and why that is not to be resumed, if it is not."""
    same = next(_jobs_of(store, request), None)
    past = same or next(store.of_task(request.task_id, request.role), None)
    if past is None or past.state == Outcome.OK:
        return None, None
    if same is None:
        return past, f"had another {'folder' if past.turns[0].prompt == request.prompt else 'prompt'}"
    # What it would answer now is not what this prompt asks. But `once` must not do the work, and spend a budget, again.
    if past.turns[1:] and not once:
        return past, f"has had another prompt since. To finish that turn: turnout resume {past.id}"
    if past.request.source and not os.path.exists(past.request.source.path):
        return past, f"began under {past.request.source.path}, which is gone"
    # A nightly task must not be stuck for ever with a job that cannot succeed.
    if past.state == Outcome.TASK_FAILED and past.attempts and past.attempts[-1].certain:
        return past, "failed through its task"
    if past.state not in ACTIVE and sum(each.failed_runs for each in past.attempts) > 1:
        return past, "has already had a second try, and failed again"
    return past, None


def finished_job(store: JobStore, terms: Terms, keep_days: float) -> RunResult | None:
    """The stored result of this task, if a job has ended it `ok`. Raises ConfigError if there is no telling."""
    if not keep_days:
        raise ConfigError(
            "To run a task only once, Turnout must keep a record of it.\n  Set turnout.jobs.keep_days above 0."
        )
    for record in _jobs_of(store, terms.request, must_know=True):
        # The first turn answers this prompt. If that failed, a later one may have mended it, but must pass the check.
        turns = [record.turns[0], *(each for each in record.turns[1:] if _was_checked(each, terms))]
        if turn := next((each for each in turns if (each.outcome or record.state) == Outcome.OK), None):
            changed = certain_changes(record.attempts)
            result = RunResult(str(Outcome.OK), turn.answer, (), check=turn.check, job_id=record.id, usage=record.usage)
            if terms.role.output_schema is not None:
                with suppress(ValueError, RecursionError):
                    result = replace(result, output=json.loads(turn.answer))
            return replace(result, all_changed_files=None if changed is None else tuple(changed))
    return None


def losses_in(answer: str) -> Iterator[str]:
    """How a stored answer differs from the one that its agent gave."""
    if secrets.REDACTED in answer:
        yield f"its stored answer has {secrets.REDACTED} in place of what looked like a secret"
    if answer.startswith(CUT, (len(answer) - len(CUT)) // 2):
        yield f"its answer was too long to store, so {CUT} stands for the middle"


def _was_checked(turn: Turn, terms: Terms) -> bool:
    if terms.role.check:
        return bool(turn.check and turn.check.command)
    return terms.role.output_schema is None or turn.check is not None


def _jobs_of(store: JobStore, request: Request, *, must_know: bool = False) -> Iterator[Record]:
    same_prompt = store.of_task(request.task_id, request.role, request.prompt, must_know=must_know)
    return (each for each in same_prompt if os.path.realpath(each.request.folder) == os.path.realpath(request.folder))
