"""What a run gives back."""

from dataclasses import dataclass, field
from typing import Any

EXIT_CODES = {
    "ok": 0,
    "task_failed": 1,
    "check_failed": 1,
    "blocked": 1,
    "no_receipt": 74,
    "no_healthy_provider": 75,
    "no_attempt_left": 75,
    "dirty": 76,
    "deadline": 124,
    "interrupted": 130,
}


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
    """As the CLI reported it. Input includes cached tokens, and None means unknown."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None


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
        return self.outcome == "ok"

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.outcome]
