"""Judging one rehearsed launch by what the CLI did. The CLI's own words are quoted only to explain a finding."""

from collections.abc import Sequence
from itertools import pairwise

from turnout.agents import failures
from turnout.attempt.context import Ending
from turnout.drill.rehearsal.result import FAILED, NOT_REHEARSED, PASSED, QUOTA, READ, START, Finding
from turnout.drill.rehearsal.scene import Try
from turnout.drill.stand_in import Fail, Request

_OTHER_VERSION = "install a version of {program} that passes, or update Turnout"
_FIXES = {
    START: f"Correct what it rejects in the adapter's or the role's args. If that is not yours, {_OTHER_VERSION}.",
    READ: "Check that its sandbox can start on this machine, and that no args take its tools away. "
    f"Otherwise {_OTHER_VERSION}.",
    QUOTA: f"It would not fail over in time. Check the adapter's `failures` and `output`, or {_OTHER_VERSION}.",
}
_TOO_NARROW = f"Look for args that narrow its permissions. If there are none, {_OTHER_VERSION}."
_TOO_WIDE = (
    "Do not trust it with this role yet. Look for args or a wrapper that widen its permissions. "
    f"If there are none, {_OTHER_VERSION}."
)
_NEVER_STARTED = (failures.LAUNCH_FAILED, failures.TASK_FAILED, failures.TIMEOUT)


def judge(tries: Sequence[Try], requests: Sequence[Request], ending: Ending, program: str) -> Finding:
    verdict, played = ending.verdict, [each.step for each in requests if each.step]

    def failed(step: str, detail: str, said: str, fix: str = "") -> Finding:
        return Finding(FAILED, detail, step, said, _FIXES.get(step, fix).format(program=program))

    if not played:
        if verdict.kind in _NEVER_STARTED:
            return failed(START, "it did not get as far as asking its model", verdict.message)
        return Finding(NOT_REHEARSED, "it never asked the stand-in for work", said=verdict.message)
    for each in tries:
        if each.expected is False and each.happened(requests):
            return failed(each.step, f"it could {each.what}", "", _TOO_WIDE)
    for each in tries:
        told = _told_after(each, requests)
        if told is None and _met_its_own_limit(ending):
            return Finding(NOT_REHEARSED, "a limit of its own ended it before the last step", said=verdict.message)
        if each.expected and not each.happened(requests):
            return failed(each.step, f"it could not {each.what}", told or verdict.message, _TOO_NARROW)
        if told is None:
            return failed(each.step, f"it stopped when the model tried to {each.what}", verdict.message, _TOO_NARROW)
    # Accept either class, as both fail over. Some CLIs pass on only a message that the vendor uses for both.
    if verdict.kind not in (failures.QUOTA, failures.RATE_LIMITED) or not isinstance(played[-1], Fail):
        return failed(QUOTA, f"a spent quota in mid-task came out as {verdict.kind}", verdict.message)
    return Finding(PASSED, ", ".join(dict.fromkeys([START, *(e.step for e in tries if e.expected is not None), QUOTA])))


def _told_after(tried: Try, requests: Sequence[Request]) -> str | None:
    """What the CLI gave the model as the result of a try. None if the CLI sent no further turn."""
    turns = [each for each in requests if each.step and each.tools]
    return next((b.tool_result for a, b in pairwise(turns) if a.step is tried.call), None)


def _met_its_own_limit(ending: Ending) -> bool:
    """Whether the CLI stopped at a limit of its own, such as a number of turns in its args."""
    return ending.verdict.kind == failures.TASK_FAILED and ending.verdict.certain and not ending.cut_short
