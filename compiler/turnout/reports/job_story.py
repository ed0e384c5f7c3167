"""A job's record, retold for people. The text, the Markdown and the page all show these same words."""

import re
import shlex
from collections.abc import Iterator
from enum import StrEnum
from itertools import pairwise
from typing import NamedTuple

from turnout.agents import events
from turnout.base.text import count, money, shorten
from turnout.base.times import rfc3339, span
from turnout.records import results
from turnout.records.record import ACTIVE, HEAD, RUNNING, WAITING, AttemptRecord, Record, Turn
from turnout.records.results import Outcome, Usage, total
from turnout.reports.terminal import short_hash

_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*[mK]")
_VERBS = {events.COMMAND: "ran", events.EDIT: "edited", events.READ: "read"}
_HEADLINES: dict[str, str] = {
    Outcome.OK: "Finished.",
    RUNNING: "Still running.",
    WAITING: "Waiting for its turn, or for a provider to come back.",
    Outcome.INTERRUPTED: "Interrupted before it finished.",
    Outcome.OVER_BUDGET: "Stopped at its budget.",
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

    @property
    def last_words(self) -> str:
        """The message that it ended with, unless its deeds have told that already."""
        message = self.attempt.message.strip()
        told = (each.subject for each in self.deeds if each.verb in ("error", "said"))
        return "" if any(each.split() == message.split() for each in told) else message


class Part(NamedTuple):
    """One turn. If it is the job's only one, it has no heading and no facts."""

    turn: Turn
    heading: str
    tone: Tone
    facts: list[tuple[str, str]]
    chapters: list[Chapter]
    check: Check | None  # unless the last chapter already has it

    @property
    def why(self) -> str:
        """Why it stopped, less the last attempt's message and the check's output, which are told before."""
        error = (self.turn.error or "").strip()
        message = self.chapters[-1].attempt.message.strip() if self.chapters else ""
        if message and error.endswith(f": {message}"):
            return error.removesuffix(f": {message}") + "."
        first, *rest = error.split("\n")
        output = self.turn.check.output if self.turn.check else ""
        if rest and output and all(each.strip().removesuffix("...") in output for each in rest):
            return first.removesuffix(":") + "."
        return error


class Story(NamedTuple):
    job: Record
    headline: str
    tone: Tone
    facts: list[tuple[str, str]]
    parts: list[Part]

    @property
    def files(self) -> list[str]:
        return [name for name in self.job.changed_files or () if name != HEAD]


def tell(job: Record) -> Story:
    pauses = sum(each.pause for each in job.turns)
    facts = [
        ("Task", job.request.task_id),
        ("Role", job.request.role),
        ("Folder", str(job.request.folder)),
        ("Started", rfc3339(job.started_at)),
        ("Took", "" if job.state in ACTIVE else span(job.updated_at - job.started_at - pauses)),
        ("Usage", _usage_of(job.attempts)),
    ]
    parts = [_part(job, number, *each) for number, each in enumerate(job.by_turn(), 1)]
    return Story(job, *_headline(job.state), [each for each in facts if each[1]], parts)


def estimate(usage: Usage, *, is_partial: bool = False) -> str:
    """For a table's cell. A sum that leaves something out ends in a plus."""
    if usage.priced_usd is None:
        return "unpriced" if usage.unpriced_tokens else "-"
    return f"~{money(usage.priced_usd)}{'+' if usage.unpriced_tokens or is_partial else ''}"


def usage_in_words(usage: Usage) -> str:
    tokens = [(usage.input_tokens, "in"), (usage.output_tokens, "out")]
    known = [f"{number:,.0f} tokens {way}" for number, way in tokens if number is not None]
    if usage.estimated_usd is not None:
        known.append(f"an estimated {money(usage.estimated_usd)}")
    elif usage.priced_usd is not None:
        known.append(f"an estimated {money(usage.priced_usd)} plus {usage.unpriced_tokens:,} tokens with no price")
    elif usage.unpriced_tokens:
        known.append("no known price")
    return ", ".join(known) or "unknown"


def uncounted(attempts: list[AttemptRecord]) -> int:
    """An attempt that was cut off may have worked, and yet have reported nothing."""
    worked = (each for each in attempts if any(isinstance(x, events.Text | events.ToolCall) for x in each.events))
    return sum(each.usage == Usage() for each in worked)


def _usage_of(attempts: list[AttemptRecord]) -> str:
    usage = total(each.usage for each in attempts)
    missing = uncounted(attempts) if usage != Usage() else 0
    return usage_in_words(usage) + (f", without {count(missing, 'attempt')} of unknown usage" if missing else "")


def echoes(attempt: AttemptRecord) -> set[int]:
    """The numbers of the errors that only repeat the one before, as a CLI does when it gives up."""
    errors = [
        (number, event.complaint.text if isinstance(event, events.Error) else None)
        for number, (_, event) in attempt.moments.items()
        if isinstance(event, events.Text | events.ToolCall | events.Retry | events.Error)
    ]
    return {number for (_, before), (number, text) in pairwise(errors) if text and text == before}


def _headline(state: str) -> tuple[str, Tone]:
    is_open = state in (*ACTIVE, Outcome.INTERRUPTED)
    tone = Tone.GOOD if state == Outcome.OK else Tone.OPEN if is_open else Tone.BAD
    return _HEADLINES.get(state, f"Not finished: {state}."), tone


def _part(job: Record, number: int, turn: Turn, attempts: list[AttemptRecord]) -> Part:
    state = turn.outcome or job.state
    chapters = [_chapter(each, state == RUNNING and each is attempts[-1]) for each in attempts]
    check, (headline, tone) = _check(turn.check), _headline(state)
    check = None if chapters and chapters[-1].check == check else check
    if len(job.turns) == 1:
        return Part(turn, "", tone, [], chapters, check)
    facts = [("Started", rfc3339(turn.started_at)), ("Usage", _usage_of(attempts))]
    return Part(turn, f"Turn {number} of {len(job.turns)}: {headline}", tone, facts, chapters, check)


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
        ("Decision", short_hash(attempt.decision_hash or "")),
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
    if attempt.cut_short:
        return f"stopped ({attempt.cut_short})", Tone.OPEN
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
    repeated = echoes(attempt)
    for position, (number, (at, event)) in enumerate(attempt.moments.items()):
        clock = rfc3339(at)[11:19]
        if isinstance(event, events.Text) and event.text.strip():
            yield Deed(clock, "said", event.text.strip())
        elif isinstance(event, events.ToolCall):
            yield _call(clock, event, answers.get(position), is_running)
        elif isinstance(event, events.Retry | events.Error) and number not in repeated:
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
