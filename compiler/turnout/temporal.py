"""A Temporal activity that runs one job. Temporal does the queueing and the retries. Needs `turnout[temporal]`."""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass
from datetime import timedelta
from types import NoneType
from typing import Any, Literal

from temporalio import activity
from temporalio.exceptions import ApplicationError

from turnout.agents.events import Event
from turnout.api.async_router import AsyncRouter
from turnout.api.router import Router
from turnout.base.text import shorten
from turnout.errors import ConfigError
from turnout.records.locks import TaskIsRunning
from turnout.records.results import Outcome, RunResult

RUN_JOB = "turnout.run_job"  # the activity's name
_NOT_THE_TASKS_FAULT = (Outcome.NO_HEALTHY_PROVIDER, Outcome.NO_ATTEMPT_LEFT, Outcome.NO_RECEIPT)
_LONGEST_ANSWER = 100_000  # Temporal refuses a result of 2 MB, and JSON may take 12 bytes for one character
_MOST_FILES = 500
_TEXTS: dict[str, tuple[type, ...]] = {
    "role": (str,),
    "cwd": (str,),
    "task_id": (str, NoneType),
    "instructions": (str, NoneType),
}
_MOST_SECONDS_BETWEEN_BEATS = 10.0


@dataclass(frozen=True)
class Task:
    """The fields mean what they do to `Router.run`. With no `task_id`, the workflow's id is the task id."""

    role: str
    prompt: str
    cwd: str = "."
    task_id: str | None = None
    permissions: Literal["read", "edit", "full"] | None = None
    instructions: str | None = None
    check: list[str] | None = None
    output_schema: dict[str, Any] | None = None
    timeout: float | None = None
    budget_usd: float | None = None


@dataclass(frozen=True)
class Result:
    """A job that has ended `ok`. If it `is_cut`, `turnout show` on its worker has more."""

    job_id: str | None
    answer: str
    output: Any = None
    changed_files: list[str] | None = None
    estimated_usd: float | None = None
    is_cut: bool = False


class Activities:
    """Give a worker `Activities(router).run_job`."""

    def __init__(self, router: Router) -> None:
        self._router = AsyncRouter(router)

    @activity.defn(name=RUN_JOB)
    async def run_job(self, given: Any) -> Result:
        """Runs a `Task` once: a retry on this machine goes on with its job, or gives the answer that it already has."""
        info, seen, task = activity.info(), Counter[str](), _task_from(given)

        def beat(event: Event) -> None:
            seen[type(event).__name__] += 1  # only counts, as whoever sees the workflow sees its heartbeats
            activity.heartbeat(dict(seen))

        options: dict[str, Any] = vars(task) | {"task_id": task.task_id or info.workflow_id}
        beating = asyncio.create_task(_keep_beating(seen, info.heartbeat_timeout))
        try:
            result = await self._router.run(**options, once=True, on_event=beat)
        except ConfigError as error:
            # A try that Temporal has given up on may still be ending its agent.
            is_final = not isinstance(error, TaskIsRunning)
            raise ApplicationError(str(error), type=type(error).__name__, non_retryable=is_final) from None
        finally:
            beating.cancel()
        if not result.ok:
            raise _failure(result)
        files = result.all_changed_files
        return Result(
            result.job_id,
            result.answer[-_LONGEST_ANSWER:],
            result.output if len(result.answer) <= _LONGEST_ANSWER else None,
            None if files is None else list(files[:_MOST_FILES]),
            result.usage.estimated_usd,
            is_cut=len(result.answer) > _LONGEST_ANSWER or len(files or ()) > _MOST_FILES,
        )


def _task_from(given: Any) -> Task:
    """Temporal's own decoding would drop a misspelt limit, and would try a field of the wrong type again for ever."""
    try:
        task = given if isinstance(given, Task) else Task(**given)
        if name := next((name for name in _TEXTS if not isinstance(getattr(task, name), _TEXTS[name])), None):
            raise TypeError(f"{name} must be text")
    except TypeError as error:
        message = f"The input is not a task: {str(error).removeprefix('Task.__init__() ')}."
        raise ApplicationError(message, type=ConfigError.__name__, non_retryable=True) from None
    return task


async def _keep_beating(seen: Counter[str], timeout: timedelta | None) -> None:
    """An agent may be quiet for minutes, and a cancellation arrives only as the answer to a heartbeat."""
    pause = min(timeout.total_seconds() / 4, _MOST_SECONDS_BETWEEN_BEATS) if timeout else _MOST_SECONDS_BETWEEN_BEATS
    while True:
        activity.heartbeat(dict(seen))
        await asyncio.sleep(pause)


def _failure(result: RunResult) -> ApplicationError:
    """Its `type` is the outcome. Only its first line is told, as the rest may quote the output of a check."""
    return ApplicationError(
        shorten((result.error or result.outcome).partition("\n")[0], 1000),
        {"job_id": result.job_id},
        type=result.outcome,
        non_retryable=result.outcome not in _NOT_THE_TASKS_FAULT,
        next_retry_delay=timedelta(seconds=max(result.retry_at - time.time(), 1)) if result.retry_at else None,
    )
