"""What `show --follow` prints of a job as it runs. Each passage has a key, so that it is printed only once."""

from collections.abc import Hashable, Iterator

from turnout.agents.events import Error, Retry, Text, ToolCall, ToolResult
from turnout.base.text import printable, shorten
from turnout.base.times import rfc3339
from turnout.records.record import ACTIVE, WAITING, Record
from turnout.reports.job_story import Chapter, echoes, tell

Passage = tuple[Hashable, str]


def passages(job: Record) -> Iterator[Passage]:
    """An agent's lines are always indented, so none can pass for a heading."""
    story = tell(job)
    yield "job", _lines(f"Job {job.id}, in {job.request.folder}")
    for number, part in enumerate(story.parts):
        yield ("prompt", number), _lines("Prompt", part.turn.shown_prompt)
        for chapter in part.chapters:
            yield from _of_attempt(chapter, is_open=job.state in ACTIVE and chapter.attempt is job.attempts[-1])
    if job.state == WAITING:
        yield ("waiting", len(job.attempts)), _lines("Waiting")
    if job.state not in ACTIVE:
        closing = [*(f"{name}: {value}" for name, value in story.facts[-2:]), story.parts[-1].why]
        yield "answer", _lines("Answer", job.turn.answer) if job.turn.answer.strip() else ""
        yield "end", _lines(story.headline, "\n".join(closing))


def _of_attempt(chapter: Chapter, *, is_open: bool) -> Iterator[Passage]:
    attempt = chapter.attempt
    yield ("attempt", attempt.number), _lines(f"Attempt {attempt.number}, {attempt.name}")
    repeated = echoes(attempt)
    told = {
        n: each
        for n, each in attempt.moments.items()
        if isinstance(each.event, Text | ToolCall | ToolResult | Retry | Error) and n not in repeated
    }
    for number, (at, event) in told.items():
        may_go_on = is_open and attempt.kind is None and number == next(reversed(told)) and isinstance(event, Text)
        if (words := _words(event)) and not may_go_on:
            yield number, _lines("", f"{rfc3339(at)[11:19]}  {words}")
    if attempt.kind is not None or not is_open:
        how = attempt.cut_short or attempt.kind or "cut off"
        yield ("ended", attempt.number), _lines(f"Attempt {attempt.number} has ended: {how}", chapter.last_words)
    if check := chapter.check:
        yield ("check", attempt.number), _lines(f"Check: {check.command}  ({check.result})")


def _words(event: object) -> str:
    match event:
        case Text(text):
            return text.strip() and f"said: {text.strip()}"
        case ToolCall(name=name, subject=subject):
            return f"tool: {name} {shorten(' '.join(subject.split()), 200)}"
        case ToolResult(denied=True):
            return "that was denied"
        case ToolResult(failed=failed, exit_code=code) if failed or code:
            return f"that failed (exit {code})" if code else "that failed"
        case Error(complaint):
            return f"error: {complaint.text.strip()}"
        case Retry(complaint):
            return f"error: {shorten(complaint.text.strip(), 300)}"
    return ""


def _lines(heading: str, body: str = "") -> str:
    lines = [*filter(None, [heading]), *(f"  {line}" for line in body.strip().split("\n") if body.strip())]
    return "".join(printable(line.expandtabs(4)).rstrip() + "\n" for line in lines)
