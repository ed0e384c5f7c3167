"""What a run gives back."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass, field, replace
from enum import StrEnum, auto
from typing import Any


class Outcome(StrEnum):
    OK = auto()
    TASK_FAILED = auto()
    CHECK_FAILED = auto()
    BLOCKED = auto()
    OVER_BUDGET = auto()
    NO_RECEIPT = auto()
    NO_HEALTHY_PROVIDER = auto()
    NO_ATTEMPT_LEFT = auto()
    DIRTY = auto()
    DEADLINE = auto()
    INTERRUPTED = auto()


EXIT_CODES: dict[str, int] = {
    Outcome.OK: 0,
    Outcome.TASK_FAILED: 1,
    Outcome.CHECK_FAILED: 1,
    Outcome.BLOCKED: 1,
    Outcome.OVER_BUDGET: 1,
    Outcome.NO_RECEIPT: 74,
    Outcome.NO_HEALTHY_PROVIDER: 75,
    Outcome.NO_ATTEMPT_LEFT: 75,
    Outcome.DIRTY: 76,
    Outcome.DEADLINE: 124,
    Outcome.INTERRUPTED: 130,
}
_MOST_USAGE = 10**13  # no real count is larger, and sums of these fit SQLite's integers


@dataclass(frozen=True)
class Denial:
    """A call that the CLI refused. `subject` is the command or the file, and `fix` the setting that would allow it."""

    tool: str
    subject: str
    fix: str


@dataclass(frozen=True)
class Check:
    """The role's check, or with no `command` the answer against the role's schema. `output` is the end of it."""

    command: tuple[str, ...] | None
    passed: bool
    exit_code: int | None
    output: str


@dataclass(frozen=True)
class Usage:
    """Input includes cached tokens, and None means unknown. `cost_usd` is what the CLIs said, and some say nothing.

    `estimated_usd` covers every token. While some have no price it is None, and `priced_usd` covers the others.
    """

    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    estimated_usd: float | None = None
    priced_usd: float | None = None
    unpriced_tokens: int | None = None


REPORTED = ("input_tokens", "output_tokens", "cost_usd")


def with_estimate(usage: Usage, priced_usd: float | None = None, unpriced_tokens: int | None = None) -> Usage:
    """Given neither figure, the CLI's own cost is all that is known."""
    if priced_usd is None and unpriced_tokens is None:
        tokens = (usage.input_tokens or 0) + (usage.output_tokens or 0)
        priced_usd, unpriced_tokens = usage.cost_usd, tokens if usage.cost_usd is None else None
    return total([replace(usage, priced_usd=priced_usd, unpriced_tokens=unpriced_tokens or None)])


def total(usages: Iterable[Usage]) -> Usage:
    """The sum of what is known and plausible. A figure that nobody knows is None."""
    sums: list[Any] = []
    for figures in zip(*map(astuple, usages), strict=True):
        known = [each for each in figures if isinstance(each, int | float) and 0 <= each <= _MOST_USAGE]
        sums.append(round(sum(known), 9) if known else None)
    usage = Usage(*sums)
    return replace(usage, estimated_usd=None if usage.unpriced_tokens else usage.priced_usd)


@dataclass(frozen=True)
class Attempt:
    """One launch. `exit_code` is None when the agent never started, or Turnout ended it."""

    adapter: str
    model: str | None
    kind: str
    exit_code: int | None
    decision_hash: str | None
    receipt: str | None
    duration_seconds: float
    reported_model: str | None
    message: str
    certain: bool = True
    denied: tuple[Denial, ...] = ()
    session_id: str | None = None
    resumed: bool = False  # it went on in the CLI's own session
    usage: Usage = Usage()


@dataclass(frozen=True)
class RunResult:
    """`outcome` says why the run ended, and `error` says it to people. `retry_at` comes with a refusal."""

    outcome: str
    answer: str
    attempts: tuple[Attempt, ...]
    error: str | None = None
    changed_files: tuple[str, ...] = ()  # by the attempts that failed
    retry_at: float | None = None
    check: Check | None = None  # the last one
    output: Any = field(default=None, hash=False)  # the parsed answer, if it fits the role's schema
    job_id: str | None = None
    usage: Usage = Usage()  # of the whole job, and so also of the runs before a resume
    all_changed_files: tuple[str, ...] | None = None

    @property
    def ok(self) -> bool:
        return self.outcome == Outcome.OK

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.outcome]
