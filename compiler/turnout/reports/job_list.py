"""The list of jobs, as a table."""

import time

from turnout.base.text import count, printable, shorten
from turnout.base.times import rfc3339, span
from turnout.records.listing import JobSummary, Listing
from turnout.records.record import ACTIVE
from turnout.reports.job_story import money, usage_in_words
from turnout.reports.terminal import columns

_HEADING = ["JOB", "STARTED", "TOOK", "STATE", "ROLE", "LAST AGENT", "TOKENS IN/OUT", "COST", "TASK"]


def text(listing: Listing, *, filtered: bool, colour: bool) -> str:
    if not listing.jobs:
        return "No job matches.\n" if filtered else "This project has no recorded job.\n"
    total = sum(listing.states.values())
    states = ", ".join(f"{number:,} {state}" for state, number in listing.states.items())
    lines = columns([_HEADING, *map(_row, listing.jobs)], colour=colour)
    lines += ["", printable(f"{count(total, 'job')}: {states}. Usage: {usage_in_words(listing.usage)}.")]
    if total > len(listing.jobs):
        lines.append(f"These are the newest {len(listing.jobs):,}. --limit 0 lists all.")
    return "\n".join(lines) + "\n"


def _row(job: JobSummary) -> list[str]:
    tokens = [job.usage.input_tokens, job.usage.output_tokens]
    agent = "/".join(filter(None, [job.adapter, job.model])) or "-"
    return [
        job.id,
        rfc3339(job.started_at),
        span((time.time() if job.state in ACTIVE else job.updated_at) - job.started_at),
        job.state,
        shorten(job.role, 30),
        shorten(agent, 36) + (f" (try {job.attempts})" if job.attempts > 1 else ""),
        "/".join("-" if each is None else f"{each:,.0f}" for each in tokens) if tokens != [None, None] else "-",
        "-" if job.usage.cost_usd is None else money(job.usage.cost_usd),
        shorten(": ".join(filter(None, [job.task_id, job.title])), 60),
    ]
