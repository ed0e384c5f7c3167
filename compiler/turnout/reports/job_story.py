"""A job's record, retold for people. The text, the Markdown and the page all show these same words."""

import re
import shlex
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from turnout.agents import events
from turnout.base.text import count, shorten
from turnout.base.times import rfc3339, span
from turnout.records import results
from turnout.records.record import ACTIVE, HEAD, RUNNING, WAITING, AttemptRecord, Record
from turnout.records.results import Outcome, Usage

_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[mK]")
_VERBS = {events.COMMAND: "ran", events.EDIT: "edited", events.READ: "read"}
_HEADLINES: dict[str, str] = {
    Outcome.OK: "Finished.",
    RUNNING: "Still running.",
    WAITING: "Waiting for a provider to come back.",
    Outcome.INTERRUPTED: "Interrupted before it finished.",
}
_CUT_OFF = "ended before it had finished"


class Tone(StrEnum):
    """The values are classes of the page's style sheet."""

    GOOD = "ok"
    BAD = "broken"
    OPEN = "waiting"


class Deed(NamedTuple):
    """One thing that an agent did. `result` is a few words on how it went, and `output` is what it printed."""

    clock: str
    verb: str
    subject: str
    result: str = ""
    tone: Tone = Tone.GOOD
    output: str = ""


class Check(NamedTuple):
    """The role's check, in words."""

    command: str
    result: str
    tone: Tone
    output: str


class Chapter(NamedTuple):
    """One attempt."""

    attempt: AttemptRecord
    ending: str
    tone: Tone
    seconds: float
    facts: list[tuple[str, str]]
    deeds: list[Deed]
    gap: str  # says what was dropped, if anything
    plan: tuple[events.Step, ...]
    denials: list[tuple[str, str]]  # what was denied, and the fix
    files: list[str]
    check: Check | None


class Story(NamedTuple):
    job: Record
    headline: str
    tone: Tone
    facts: list[tuple[str, str]]
    chapters: list[Chapter]
    check: Check | None  # unless the last chapter already has it

    @property
    def files(self) -> list[str]:
        return [name for name in self.job.changed_files or () if name != HEAD]


def tell(job: Record) -> Story:
    chapters = [_chapter(each, job.state == RUNNING and each is job.attempts[-1]) for each in job.attempts]
    facts = [
        ("Task", job.request.task_id),
        ("Role", job.request.role),
        ("Folder", str(job.request.folder)),
        ("Started", rfc3339(job.started_at)),
        ("Took", "" if job.state in ACTIVE else span(job.updated_at - job.started_at)),
        ("Usage", usage_in_words(job.usage)),
    ]
    is_open = job.state in (*ACTIVE, Outcome.INTERRUPTED)
    tone = Tone.GOOD if job.state == Outcome.OK else Tone.OPEN if is_open else Tone.BAD
    check = _check(job.check)
    check = None if chapters and chapters[-1].check == check else check
    headline = _HEADLINES.get(job.state, f"Not finished: {job.state}.")
    return Story(job, headline, tone, [each for each in facts if each[1]], chapters, check)


def money(dollars: float) -> str:
    return f"${dollars:,.4f}" if 0 < dollars < 0.1 else f"${dollars:,.2f}"


def usage_in_words(usage: Usage) -> str:
    tokens = [(usage.input_tokens, "in"), (usage.output_tokens, "out")]
    known = [f"{number:,.0f} tokens {way}" for number, way in tokens if number is not None]
    known += [] if usage.cost_usd is None else [money(usage.cost_usd)]
    return ", ".join(known) or "unknown"


def _chapter(attempt: AttemptRecord, is_running: bool) -> Chapter:
    seconds = (
        attempt.duration_seconds
        or max((each.at for each in attempt.moments.values()), default=attempt.started_at) - attempt.started_at
    )
    facts = [
        ("Started", rfc3339(attempt.started_at) + (", in the CLI's earlier session" if attempt.resumed else "")),
        ("Took", "" if attempt.duration_seconds is None else span(seconds)),
        ("Usage", usage_in_words(attempt.usage)),
        ("Reported model", attempt.reported_model if attempt.reported_model != attempt.model else ""),
        ("Decision", attempt.decision_hash),
    ]
    gap = f"{count(attempt.dropped_events, 'event')} of this attempt did not fit the record"
    gap += f", among them {count(attempt.dropped_commands, 'command')}." if attempt.dropped_commands else "."
    ending, tone = _ending(attempt, is_running)
    check = _check(attempt.check)
    if check and check.tone == Tone.BAD and tone == Tone.GOOD:
        why = "its check was cut off" if check.result == _CUT_OFF else "failed the check"
        ending, tone = f"finished, but {why}", Tone.BAD
    if attempt.shared_folder:
        ending += " (another job worked in this folder, so some of the changes may be its)"
    return Chapter(
        attempt=attempt,
        ending=ending,
        tone=tone,
        seconds=max(seconds, 0),
        facts=[(name, value) for name, value in facts if value],
        deeds=list(_deeds(attempt, is_running and attempt.kind is None)),
        gap=gap if attempt.dropped_events else "",
        plan=next((each.steps for each in reversed(attempt.events) if isinstance(each, events.Plan)), ()),
        denials=[(": ".join(filter(None, [each.tool, each.subject])), each.fix) for each in attempt.denied],
        files=[name for name in attempt.changed_files or () if name != HEAD],
        check=check,
    )


def _ending(attempt: AttemptRecord, is_running: bool) -> tuple[str, Tone]:
    if attempt.kind is None:
        return ("running" if is_running else "cut off, with no end recorded"), Tone.OPEN
    if attempt.kind == Outcome.OK:
        return "finished", Tone.GOOD
    why = attempt.kind if attempt.certain else "reason unknown"
    return f"failed ({why}{f', exit {attempt.exit_code}' if attempt.exit_code else ''})", Tone.BAD


def _deeds(attempt: AttemptRecord, is_running: bool) -> Iterator[Deed]:
    answers: dict[int, events.ToolResult] = {}
    calls: dict[str, int] = {}
    for position, event in enumerate(attempt.events):  # a CLI may use an id again
        if isinstance(event, events.ToolCall):
            calls[event.id] = position
        elif isinstance(event, events.ToolResult) and event.id in calls:
            answers[calls[event.id]] = event
    for position, (at, event) in enumerate(attempt.moments.values()):
        clock = rfc3339(at)[11:19]
        if isinstance(event, events.Text) and event.text.strip():
            yield Deed(clock, "said", event.text.strip())
        elif isinstance(event, events.ToolCall):
            yield _call(clock, event, answers.get(position), is_running)
        elif isinstance(event, events.Retry | events.Error):
            verb, tone = ("retried", Tone.OPEN) if isinstance(event, events.Retry) else ("error", Tone.BAD)
            status = event.complaint.status
            yield Deed(clock, verb, event.complaint.text.strip(), f"status {status}" if status else "", tone)


def _call(clock: str, call: events.ToolCall, result: events.ToolResult | None, is_running: bool) -> Deed:
    verb = _VERBS.get(call.action, "used") if call.subject else "used"
    subject = f"{call.name} {shorten(call.subject, 200)}".strip() if verb == "used" else call.subject
    if result is None:
        return Deed(clock, verb, subject, "running" if is_running else "result unknown", Tone.OPEN)
    if result.denied:
        return Deed(clock, "tried", subject, "denied", Tone.BAD, _plain(result.output))
    failed = result.failed or bool(result.exit_code)
    words = f"exit {result.exit_code}" if result.exit_code is not None else "failed" if failed else ""
    output = _plain(result.output) if failed or call.action == events.COMMAND else ""
    return Deed(clock, verb, subject, words, Tone.BAD if failed else Tone.GOOD, output)


def _check(check: results.Check | None) -> Check | None:
    if not check:
        return None
    command, code = check.command, check.exit_code
    result = "passed" if check.passed else f"failed, exit {code}" if code else _CUT_OFF if command else "failed"
    tone = Tone.GOOD if check.passed else Tone.BAD
    return Check(shlex.join(command) if command else "", result, tone, _plain(check.output))


def _plain(output: str) -> str:
    return _COLOUR_CODE.sub("", output).replace("\r\n", "\n").strip("\n").rstrip()
