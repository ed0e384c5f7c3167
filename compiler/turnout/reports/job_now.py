"""A job in one line: while it runs, and when it has ended."""

from itertools import pairwise

from turnout.base.text import count
from turnout.base.times import span
from turnout.records.record import HEAD, Record
from turnout.records.results import RunResult, Usage
from turnout.reports.job_story import estimate, uncounted
from turnout.reports.status import name_of
from turnout.reports.terminal import clipped

_NOTABLE_SILENCE_SECONDS = 10


def live_line(who: str, seconds: float, action: str, silence: float, usage: Usage, width: int) -> str:
    """The action gives way first, so that the time and the spend are always seen."""
    from rich.cells import cell_len

    start = f"{clipped(who, max(width // 2 - 4, 12))}  {span(seconds)}  "
    quiet = f"silent for {span(silence)}" if silence >= _NOTABLE_SILENCE_SECONDS else ""
    end = "".join(f"  {each}" for each in (quiet, _spend(usage)) if each)
    return clipped(start + clipped(action, max(width - cell_len(start + end), 0)) + end, width)


def summary(result: RunResult, record: Record, seconds: float) -> str:
    names = [name_of(each.adapter, each.model) for each in result.attempts]
    switches = sum(before != after for before, after in pairwise(names))
    files = sum(name != HEAD for name in result.all_changed_files or ())
    denials = sum(len(each.denied) for each in result.attempts)
    where = f" on {names[-1]}" if names else ""
    facts = [
        f"ok{where} in {span(seconds)}" if result.ok else f"{result.outcome} after {span(seconds)}{where}",
        count(switches, "failover") if switches else "",
        f"{count(files, 'file')} changed" if files else "",
        f"{denials:,} denied" if denials else "",
        _spend(result.usage, is_partial=bool(uncounted(record.attempts))),
    ]
    # Any other ending has just named the job, with how to go on.
    return ", ".join(filter(None, facts)) + (f" (job {result.job_id})" if result.ok else "")


def _spend(usage: Usage, *, is_partial: bool = False) -> str:
    if usage.priced_usd is not None:
        return estimate(usage, is_partial=is_partial)
    tokens = (usage.input_tokens or 0) + (usage.output_tokens or 0)
    return count(round(tokens), "token") if tokens else ""
