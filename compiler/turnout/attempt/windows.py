"""What one attempt has learnt of its subscription's windows. No I/O."""

from dataclasses import replace
from typing import NamedTuple

from turnout.agents.events import Headroom
from turnout.agents.failures import QUOTA, Verdict
from turnout.base.times import DAY, MINUTE

_MOST_WINDOWS = 16


class Report(NamedTuple):
    """The latest figure for each window, and when the last of them came."""

    headroom: Headroom
    at: float


def updated(report: Report | None, news: Headroom, now: float) -> Report:
    named = {each.name for each in news.windows}
    kept = [each for each in report.headroom.windows if each.name not in named] if report else []
    return Report(news._replace(windows=(*news.windows, *kept)[:_MOST_WINDOWS]), now)


def with_exact_reset(verdict: Verdict, report: Report | None, model: str, now: float) -> Verdict:
    """Give a quota verdict the exact reset time of the window that ran out.

    A message such as "try again at 7:50 AM" has no date, zone or seconds, but the CLI's report of the window does.
    """
    if verdict.kind != QUOTA or report is None:
        return verdict
    windows = (each for each in report.headroom.windows if each.models in model.lower())
    used = [(each.resets_at, each.used) for each in windows if each.resets_at and each.resets_at > now]
    stated = verdict.retry_at
    if any(reset == stated for reset, _ in used):
        return verdict
    spent = [reset for reset, share in used if share >= 1]
    named = [reset for reset, _ in used if stated and (reset - stated + MINUTE) % DAY < 2 * MINUTE]
    return replace(verdict, retry_at=max(spent, default=None) or min(named, default=stated))
