"""How a turn ends for the caller: with one result, which counts all its attempts."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from turnout.agents.failures import OK
from turnout.agents.fields import Document, items, number
from turnout.records.results import Attempt, Outcome, RunResult
from turnout.standin import messages
from turnout.standin.real import remark
from turnout.standin.screen import Screen

_SPENT = (Outcome.NO_HEALTHY_PROVIDER, Outcome.NO_ATTEMPT_LEFT)


@dataclass
class Share:
    """What the stand-in saw of one attempt."""

    is_claudes: bool
    result: Document | None = None  # Claude Code's own
    denials: list[Document] = field(default_factory=list)


@dataclass
class Tally:
    """A turn so far."""

    started: float
    shares: list[Share] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)  # one for each share, once its run has ended
    rounds: int = 0  # of tool calls
    reached_the_limit: int = 0  # of rounds


def is_claudes_to_end(result: RunResult, tally: Tally) -> bool:
    """Whether Claude Code made the last attempt, and ended it in words of its own."""
    if not (tally.shares and (last := tally.shares[-1]).is_claudes and result.attempts):
        return False
    if result.outcome == Outcome.OVER_BUDGET:
        return False
    if result.outcome == Outcome.INTERRUPTED:
        return last.result is not None and result.attempts[-1].kind in (OK, Outcome.TASK_FAILED)
    return last.result is not None or (result.outcome == Outcome.TASK_FAILED and bool(result.attempts[-1].exit_code))


def as_a_shell_gives_it(exit_code: int) -> int:
    return exit_code if exit_code >= 0 else 128 - exit_code


def totals(result: RunResult, tally: Tally, now: float) -> Document:
    owns = [each.result or {} for each in tally.shares]
    denials = [each for share in tally.shares for each in (*items(share.result, "permission_denials"), *share.denials)]
    milliseconds = round((now - tally.started) * 1000)
    return {
        "duration_ms": milliseconds,
        "duration_api_ms": milliseconds,
        "num_turns": tally.rounds + 1,
        **messages.spending([(each, share.result) for each, share in zip(tally.attempts, tally.shares, strict=False)]),
        "total_cost_usd": max([result.usage.priced_usd or 0, *(number(each, "total_cost_usd") or 0 for each in owns)]),
        "permission_denials": denials,
    }


def say_the_end(screen: Screen, result: RunResult, tally: Tally, more: Document) -> bool:
    """For a turn that Claude Code has not ended itself. `more` goes into the result. Returns whether it has failed."""
    *before, last = _ending(result, tally)
    for message in before:
        screen.say(message)
    screen.say(last | more)
    if last["is_error"] and result.outcome != Outcome.INTERRUPTED and not tally.reached_the_limit:
        remark(f"turnout-claude: {result.error}")
    return bool(last["is_error"])


def _ending(result: RunResult, tally: Tally) -> Sequence[Document]:
    """An outcome of Turnout's own, such as `blocked`, is for the job's record. The caller gets the answer."""
    has_answered = bool(result.attempts) and result.attempts[-1].kind == OK
    if limit := tally.reached_the_limit:
        return [messages.failure(f"Reached maximum number of turns ({limit})", "error_max_turns", "max_turns")]
    if result.outcome == Outcome.OVER_BUDGET:
        return [messages.failure("Reached maximum budget", "error_max_budget_usd", "budget_exhausted")]
    if result.outcome in _SPENT:
        return messages.at_the_limit(result.retry_at)
    if result.outcome == Outcome.INTERRUPTED:
        said = messages.user([messages.said(messages.INTERRUPTED)])
        return [said, messages.failure(messages.INTERRUPTED, reason="aborted_streaming")]
    # A changed policy fails the check too, with the run's own error as its output. That is no fault of the answer.
    if has_answered and result.check and not result.check.passed and result.check.output != result.error:
        return [messages.failure(result.check.output, "error_max_structured_output_retries")]
    if has_answered or result.ok:
        output = {} if result.output is None else {"structured_output": result.output}
        return [messages.success(result.answer) | output]
    return [messages.failure(result.error or result.outcome)]
