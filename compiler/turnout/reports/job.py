"""The layout of `turnout jobs` and `turnout show`. The words of one job's story come from job_story.py."""

import json
import time
from collections.abc import Iterable, Iterator

from turnout.agents.events import COMPLETED, IN_PROGRESS
from turnout.base.text import count, printable, shorten
from turnout.base.times import rfc3339, span
from turnout.records.formats import document
from turnout.records.listing import JobSummary, Listing
from turnout.records.record import ACTIVE, Record
from turnout.records.results import Outcome
from turnout.reports.job_story import Chapter, Check, Story, money, tell, usage_in_words
from turnout.reports.terminal import columns

FORMATS = ("text", "json", "markdown", "html")
_MARKS = {COMPLETED: "x", IN_PROGRESS: ">"}
_LINES_OF_OUTPUT = 5
_HEADING = ["JOB", "STARTED", "TOOK", "STATE", "ROLE", "LAST AGENT", "TOKENS IN/OUT", "COST", "TASK"]


def table(listing: Listing, *, filtered: bool, colour: bool) -> str:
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


def report(job: Record, format_name: str) -> str:
    if format_name == "json":
        return json.dumps(document(job), indent=2) + "\n"
    if format_name == "text":
        return "".join(printable(line.expandtabs(4)).rstrip() + "\n" for line in _text(tell(job)))
    from turnout.reports.render import render

    story = tell(job)
    if format_name == "markdown":
        return render("job.md.j2", story=story, job=job)
    return render("job.html.j2", story=story, job=job, bars=_bars(story))


def _bars(story: Story) -> list[tuple[Chapter, float, float]]:
    """Each attempt's left edge and width, in percent."""
    start = story.job.started_at
    length = max([*(each.attempt.started_at + each.seconds - start for each in story.chapters), 0.001])
    return [
        (each, round(max(each.attempt.started_at - start, 0) / length * 100, 2), round(each.seconds / length * 100, 2))
        for each in story.chapters
    ]


def _text(story: Story) -> Iterator[str]:
    """An agent's lines are always indented, so none can pass for a heading."""
    job = story.job
    yield f"Job {job.id}: {story.headline}"
    yield from (f"  {name}: {value}" for name, value in story.facts)
    yield from _section("Prompt", job.shown_prompt.strip().split("\n"))
    for chapter in story.chapters:
        attempt = chapter.attempt
        yield from _section(f"Attempt {attempt.number}, {attempt.name}: {chapter.ending}", [*_chapter(chapter)])
    yield from _section("Check", [*_check(story.check)])
    yield from _section("Changed files", story.files)
    yield from _section("Answer", _quoted(job.answer.strip(), ""))
    yield from _section("Why it stopped", _quoted((job.error or "").strip(), ""))
    if job.state not in (*ACTIVE, Outcome.OK):
        yield from ("", f"To go on: turnout resume {job.id}")


def _chapter(chapter: Chapter) -> Iterator[str]:
    yield from (f"{name}: {value}" for name, value in chapter.facts)
    if chapter.gap:
        yield chapter.gap
    for deed in chapter.deeds:
        first, *rest = deed.subject.split("\n")
        yield f"{deed.clock}  {deed.verb:<7}  {first}" + (f"  ({deed.result})" if deed.result else "")
        yield from (" " * 19 + line for line in rest)
        yield from _quoted(deed.output, " " * 19 + "| ")[-_LINES_OF_OUTPUT:]
    yield from _list("Plan", (f"[{_MARKS.get(step.status, ' ')}] {step.text}" for step in chapter.plan))
    yield from _list("Denied", (line for what, fix in chapter.denials for line in [what, *_quoted(fix, "  ")]))
    yield from _list("Changed files", chapter.files)
    yield from _list("Commits", chapter.attempt.commits)
    yield from _list("Check", _check(chapter.check))
    yield from _list("Ended with", _quoted(chapter.attempt.message.strip(), ""))


def _check(check: Check | None) -> Iterator[str]:
    if check:
        yield f"{check.command}  ({check.result})" if check.command else check.result
        yield from _quoted(check.output, "| ")[-4 * _LINES_OF_OUTPUT :]


def _section(heading: str, lines: list[str]) -> list[str]:
    return ["", heading, *(f"  {line}" for line in lines)] if lines else []


def _list(heading: str, lines: Iterable[str]) -> list[str]:
    return _section(f"{heading}:", list(lines))[1:]


def _quoted(text: str, margin: str) -> list[str]:
    return [margin + line for line in text.split("\n")] if text else []
