"""The classes into which the end of a run falls, and what each means for the provider."""

from dataclasses import dataclass
from typing import NamedTuple

from turnout.base.times import HOUR, MINUTE

OK, TASK_FAILED = "ok", "task_failed"
RATE_LIMITED, OVERLOADED, QUOTA = "rate_limited", "overloaded", "quota_exhausted"
MODEL_UNAVAILABLE, AUTH, LAUNCH_FAILED = "model_unavailable", "auth", "launch_failed"
UNREACHABLE, TIMEOUT = "unreachable", "timeout"
MODEL, ADAPTER = "model", "adapter"
HOLD = "hold"
LOW_HEADROOM = "low_headroom"  # the cause when a working element is skipped, as its subscription is nearly spent
UNFIT = "unfit"  # the cause when a job skips an element that cannot keep something that the user asked for
# The causes when a working element is skipped to save money.
DAILY_LIMIT, SPEND_UNKNOWN, LAST_RESORT = THRIFT = "daily_limit", "spend_unknown", "last_resort"
UNRECOGNISED = "unrecognised"  # the cause when a job skips an element that failed it for no known reason


class Failure(NamedTuple):
    """How Turnout treats one class of failure: what it benches, and for how long."""

    summary: str  # stored in place of the CLI's own message, which may contain a key or the prompt
    scope: str
    shared: bool  # whether other hosts would meet the failure too
    transient: bool  # whether the CLI's own retries may get through
    first_cooldown: float
    longest_cooldown: float
    needs_operator: bool = False


FAILURES = {
    "rate_limited": Failure("rate limited", MODEL, True, True, MINUTE, 15 * MINUTE),
    "overloaded": Failure("provider overloaded", MODEL, True, True, MINUTE, 15 * MINUTE),
    "quota_exhausted": Failure("quota exhausted", ADAPTER, True, False, 30 * MINUTE, 6 * HOUR),
    "model_unavailable": Failure("model unavailable", MODEL, True, False, 30 * MINUTE, 6 * HOUR, True),
    "auth": Failure("login or key rejected", ADAPTER, False, False, 10 * MINUTE, HOUR, True),
    "launch_failed": Failure("the program did not start", ADAPTER, False, False, 10 * MINUTE, HOUR, True),
    "unreachable": Failure("provider unreachable", ADAPTER, False, True, 30, 10 * MINUTE),
    "timeout": Failure("silent past its deadline", MODEL, False, True, 2 * MINUTE, 30 * MINUTE),
}


def is_shared(cause: str) -> bool:
    return cause == HOLD or (cause in FAILURES and FAILURES[cause].shared)


@dataclass(frozen=True)
class Verdict:
    """How a run ended.

    `kind` is "ok", "task_failed" or a provider failure, whose `scope` ("model" or "adapter") is benched until
    `retry_at` if the provider stated that. Times are in epoch seconds. `message` is for people only.

    A task failure is not `certain` when Turnout could not place it, so that another agent might yet do the task.
    A `private` failure comes from this job's own tools, settings or deadlines. It fails over, and benches nobody.
    A task failure has `overflowed` if the conversation grew too long, so that a fresh session could go on.
    It is `refused` if a model, or a gateway's guardrail, would not take the content.
    """

    kind: str
    scope: str | None = None
    retry_at: float | None = None
    message: str = ""
    observed_at: float | None = None
    certain: bool = True
    private: bool = False
    overflowed: bool = False
    refused: bool = False

    def __post_init__(self) -> None:
        if self.kind not in (OK, TASK_FAILED, *FAILURES):
            raise ValueError(f"kind is one of {', '.join([OK, TASK_FAILED, *FAILURES])}, not {self.kind!r}")
        if self.scope not in (None, MODEL, ADAPTER):
            raise ValueError(f'scope is "{MODEL}" or "{ADAPTER}", not {self.scope!r}')
        object.__setattr__(self, "scope", (self.scope or FAILURES[self.kind].scope) if self.fails_over else None)

    @property
    def fails_over(self) -> bool:
        return self.kind in FAILURES
