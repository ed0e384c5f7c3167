"""The layout of `turnout jobs` and `turnout show`. The words of one job's story come from job_story.py."""

import json
import re
import time
from collections.abc import Iterable, Iterator

from turnout.agents.events import COMPLETED, IN_PROGRESS
from turnout.base.text import count, printable, shorten
from turnout.base.times import rfc3339, span
from turnout.records.formats import document
from turnout.records.listing import JobSummary, Listing
from turnout.records.record import ACTIVE, Effects, Record
from turnout.records.results import Outcome, Usage
from turnout.reports.job_story import Chapter, Check, Part, Story, estimate, tell, usage_in_words
from turnout.reports.terminal import Screen, columns, page

FORMATS = ("text", "json", "markdown", "html")
_MARKS = {COMPLETED: "x", IN_PROGRESS: ">"}
_LINES_OF_OUTPUT = 5
_REST_OF_A_UUID = r"(?<=^[\da-f]{8})(-[\da-f]{4}){3}-[\da-f]{12}$"
_HEADING = ["JOB", "STARTED", "TOOK", "STATE", "ROLE", "LAST AGENT", "DID", "TOKENS IN/OUT", "EST. COST", "TASK"]
_LEAST_USEFUL_FIRST = ["TOKENS IN/OUT", "ROLE", "TOOK", "LAST AGENT", "STARTED", "EST. COST", "DID"]


def table(listing: Listing, *, filtered: bool, screen: Screen) -> str:
    if not listing.jobs:
        return "No job matches.\n" if filtered else "This project has no recorded job.\n"
    total = sum(listing.states.values())
    states = ", ".join(f"{number:,} {state}" for state, number in listing.states.items())
    rows = _groups(listing) if listing.by else [_HEADING, *(_row(each, screen) for each in listing.jobs)]
    lines = columns(rows, screen, drop=() if listing.by else _LEAST_USEFUL_FIRST, clip=["TASK"])
    lines += ["", printable(f"{count(total, 'job')}: {states}. Usage: {usage_in_words(listing.spent.usage)}.")]
    if (silent := listing.spent.silent) and listing.spent.usage != Usage():
        lines.append(f"That leaves out {count(silent, 'attempt')} whose agent reported no usage.")
    if not listing.by and total > len(listing.jobs):
        lines.append(f"These are the newest {len(listing.jobs):,}. --limit 0 lists all.")
    return page(lines, screen)


def _groups(listing: Listing) -> list[list[str]]:
    rows = [[str(listing.by).upper(), "JOBS", "TOKENS IN/OUT", "EST. COST"]]
    for name, (jobs, usage, silent) in listing.groups.items():
        rows.append([shorten(name, 60), f"{jobs:,}", _tokens(usage), estimate(usage, is_partial=bool(silent))])
    return rows


def _tokens(usage: Usage) -> str:
    tokens = [usage.input_tokens, usage.output_tokens]
    return "/".join("-" if each is None else f"{each:,.0f}" for each in tokens) if tokens != [None, None] else "-"


def _row(job: JobSummary, screen: Screen) -> list[str]:
    agent = "/".join(filter(None, [job.adapter, job.model])) or "-"
    outline = job.outline
    tries = job.attempts - outline.attempts_before
    counts = ", ".join(f"{name} {number}" for name, number in (("turn", outline.turns), ("try", tries)) if number > 1)
    task = re.sub(_REST_OF_A_UUID, "", job.task_id) if screen.width else job.task_id  # it would crowd out the prompt
    return [
        job.id,
        f"{span(time.time() - job.started_at).split()[0]} ago" if screen.width else rfc3339(job.started_at),
        span((time.time() if job.state in ACTIVE else job.updated_at) - job.started_at - outline.pauses),
        job.state,
        shorten(job.role, 30),
        shorten(agent, 36) + (counts and f" ({counts})"),
        _did(job.effects),
        _tokens(job.usage),
        estimate(job.usage, is_partial=bool(job.uncounted_attempts)),
        shorten(": ".join(filter(None, [task, job.title])), 60),
    ]


def _did(effects: Effects) -> str:
    files, commits, denials = effects
    made = [count(number, noun) for number, noun in ((files, "file"), (commits, "commit")) if number]
    said = ", ".join(made) or ("-" if files is None else "nothing")
    return f"{said}, {denials:,} denied" if denials else said


def report(job: Record, format_name: str, screen: Screen) -> str:
    if format_name == "json":
        return json.dumps(document(job), indent=2) + "\n"
    if format_name == "text":
        return page((printable(line.expandtabs(4)).rstrip() for line in _text(tell(job))), screen)
    from turnout.reports.render import render

    story = tell(job)
    if format_name == "markdown":
        return render("job.md.j2", story=story, job=job)
    return render("job.html.j2", story=story, job=job, bars=list(map(_bars, story.parts)))


def _bars(part: Part) -> list[tuple[Chapter, float, float]]:
    """Each attempt's left edge and width, in percent."""
    start = part.turn.started_at
    length = max([*(each.attempt.started_at + each.seconds - start for each in part.chapters), 0.001])
    return [
        (each, round(max(each.attempt.started_at - start, 0) / length * 100, 2), round(each.seconds / length * 100, 2))
        for each in part.chapters
    ]


def _text(story: Story) -> Iterator[str]:
    """An agent's lines are always indented, so none can pass for a heading."""
    job = story.job
    yield f"Job {job.id}: {story.headline}"
    yield from (f"  {name}: {value}" for name, value in story.facts)
    for part in story.parts:
        yield from _part(part, [] if part.heading else story.files)
    if len(story.parts) > 1:
        yield from _section("Changed files, in all turns", story.files)
    if job.state not in (*ACTIVE, Outcome.OK):
        yield from ("", f"To go on: turnout resume {job.id}")


def _part(part: Part, files: list[str]) -> Iterator[str]:
    turn = part.turn
    yield from _section(f"=== {part.heading}", [f"{name}: {value}" for name, value in part.facts])
    yield from _section("Prompt", turn.shown_prompt.strip().split("\n"))
    for chapter in part.chapters:
        attempt = chapter.attempt
        yield from _section(f"Attempt {attempt.number}, {attempt.name}: {chapter.ending}", [*_chapter(chapter)])
    yield from _section("Check", [*_check(part.check)])
    yield from _section("Changed files", files)
    yield from _section("Answer", _quoted(turn.answer.strip(), ""))
    yield from _section("Why it stopped", _quoted(part.why, ""))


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
    yield from _list("Ended with", _quoted(chapter.last_words, ""))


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
