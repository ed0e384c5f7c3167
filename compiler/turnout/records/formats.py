"""A record as JSON: the parts that the store holds, and the documents that `show --json` prints. No I/O.

No other code knows how a record is spelt on disk. Each record has a format of its own, the lowest that can hold it,
because projects with different releases of Turnout share one store. Format 2 added later turns, `grant`, `chain`
and `budget_usd`.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, NamedTuple

from turnout.agents import events
from turnout.agents.events import Complaint, Event, Step, Window
from turnout.base.times import rfc3339
from turnout.records.record import AttemptRecord, Moment, Record, Turn, certain_changes
from turnout.records.request import KEPT, Options, Request, Source
from turnout.records.results import REPORTED, Attempt, Check, Denial, Usage, total, with_estimate
from turnout.table.settings import FULL

FORMAT = 2
REQUEST, ATTEMPT, EVENT = "request", "attempt", "event"
PROMPT, TURN, RESULT = "prompt", "turn", "result"  # numbered by turn, from 0. The first has its TURN in the REQUEST
OVERDUE = "overdue"  # a part whose number is the time at which an unfinished job was first seen to have expired
ESTIMATE = ("priced_usd", "unpriced_tokens")

Json = dict[str, Any]
Key = tuple[str, int]  # a kind of part, and its number among those of its kind

# These names are stored and printed, so they never change.
EVENT_TYPES: dict[str, Any] = {
    "session": events.Session,
    "text": events.Text,
    "tool_call": events.ToolCall,
    "tool_result": events.ToolResult,
    "plan": events.Plan,
    "usage": events.Usage,
    "headroom": events.Headroom,
    "background": events.Background,
    "retry": events.Retry,
    "error": events.Error,
    "done": events.Done,
}
TYPE_NAMES = {kind: name for name, kind in EVENT_TYPES.items()}

# An attempt's part has these at its top, and its other fields under `facts`.
_AT_THE_TOP = {each.name for each in fields(Attempt)} - {"session_id"}
_AT_THE_TOP |= {"started_at", "dropped_events", "dropped_commands"}
_BLANK = vars(AttemptRecord(0, "", None))


class TooNew(Exception):
    """A later release wrote this record."""


class Outline(NamedTuple):
    """What a list of jobs shows of one, besides its row."""

    first_prompt: str = ""
    turns: int = 1
    attempts_before: int = 0  # the latest turn
    pauses: float = 0


def compact(body: Json) -> str:
    return json.dumps(body, separators=(",", ":"), default=vars)


def request_part(record: Record) -> Json:
    request, source = record.request, record.request.source
    options = {name: value for name in KEPT if (value := getattr(request.options, name)) is not None}
    if source:
        options["table" if source.is_a_table else "config"] = str(source.path)
    if source and source.chain:
        options["chain"] = source.chain
    options["level"] = record.level
    # A release that knows only format 1 looks at no number. It refuses a record that lacks `options`.
    is_plain = len(record.turns) == 1 and not options.keys() & {"grant", "chain", "budget_usd"}
    return {
        **{name: getattr(record, name) for name in ("project", "started_at")},
        "shown_prompt": record.turns[0].shown_prompt,
        **{name: str(getattr(request, name)) for name in ("folder", "role", "task_id")},
        **({"options": options} if is_plain else {"format": FORMAT, "choices": options}),
    }


def prompt_part(prompt: str) -> Json:
    return {"prompt": prompt}


def turn_part(turn: Turn) -> Json:
    return {name: getattr(turn, name) for name in ("started_at", "first", "pause", "shown_prompt")}


def attempt_part(attempt: AttemptRecord) -> Json:
    given = {name: value for name, value in vars(attempt).items() if name not in ("number", "moments", "was_compared")}
    facts = {name: value for name, value in given.items() if name not in _AT_THE_TOP and value != _BLANK[name]}
    if attempt.was_compared:
        facts["changed_files"] = attempt.changed_files
    # A release that knows only format 1 takes a usage with any other key for damage.
    if "session_usage" in facts:
        facts["session_usage"] = _as_reported(attempt.session_usage)
    if estimate := {name: value for name in ESTIMATE if (value := getattr(attempt.usage, name)) is not None}:
        facts["estimate"] = estimate
    top = {name: value for name, value in given.items() if name in _AT_THE_TOP}
    return top | {"usage": _as_reported(attempt.usage), "facts": facts}


def _as_reported(usage: Usage) -> Json:
    return {name: getattr(usage, name) for name in REPORTED}


def usage_from(attempt: Json) -> Usage:
    """From an attempt's part."""
    facts = attempt["facts"]
    reported = total([Usage(**(attempt.get("usage") or facts.get("usage") or {}))])
    return with_estimate(reported, *map(facts.get("estimate", {}).get, ESTIMATE))


def event_part(attempt: int, moment: Moment) -> Json:
    return {"attempt": attempt, "at": moment.at, **event_to_json(moment.event)}


def result_part(record: Record, turn: Turn) -> Json | None:
    """None while the turn has no result."""
    result = {name: getattr(turn, name) for name in ("answer", "error", "check")}
    if turn.outcome:
        return result | {"outcome": turn.outcome}
    return result | {"changed_files": record.changed_files} if record.run.finished else None


def outline_from(bodies: Iterable[str]) -> Outline:
    """From a job's REQUEST and its TURNs, in order. Raises as `record_from` does."""
    request, *later = map(json.loads, bodies)
    before, pauses = later[-1]["first"] if later else 0, sum(each["pause"] for each in later)
    return Outline(str(request["shown_prompt"]), 1 + len(later), before, pauses)


def record_from(job_id: str, state: str, updated_at: float, rows: Iterable[tuple[str, int, str]]) -> Record:
    """Raises TooNew, or ValueError, LookupError, TypeError or AttributeError for a record that is damaged."""
    parts = {(kind, number): json.loads(body) for kind, number, body in sorted(rows)}
    stored = parts[REQUEST, 0]
    if stored.get("format", 1) > FORMAT:
        raise TooNew
    options = stored["choices" if "format" in stored else "options"]
    turns = [_turn(parts, number) for number in range(1 + sum(kind == TURN for kind, _ in parts))]
    path = options.get("table") or options.get("config")
    request = Request(
        stored["role"],
        turns[-1].prompt,
        Path(stored["folder"]),
        stored["task_id"],
        Source(Path(path), "table" in options, options.get("chain", "")) if path else None,
        Options(**{name: options.get(name) for name in KEPT}),
    )
    level = options.get("level", FULL)
    record = Record(job_id, request, stored["project"], level, stored["started_at"], updated_at, state, turns)
    record.changed_files = parts.get((RESULT, len(turns) - 1), {}).get("changed_files")
    for (kind, number), body in parts.items():
        if kind == ATTEMPT:
            record.attempts.append(attempt_from(number, body))
        elif kind == EVENT:
            record.attempts[body["attempt"] - 1].moments[number] = Moment(body["at"], event_from_json(body))
            record.last_moment = number
    return record


def _turn(parts: Mapping[Key, Json], number: int) -> Turn:
    given = parts[TURN if number else REQUEST, number] | parts[PROMPT, number] | parts.get((RESULT, number), {})
    given["check"] = _check(given.get("check"))
    return Turn(**{each.name: given[each.name] for each in fields(Turn) if each.name in given})


def attempt_from(number: int, body: Json) -> AttemptRecord:
    facts = body["facts"]
    given = {name: value for name, value in (facts | body).items() if name in _BLANK}
    check = _check(given.get("check"))
    has_failed_it = check and not check.passed and not (check.command and check.exit_code is None)
    given |= {
        "was_compared": "changed_files" in facts,
        "usage": usage_from(body),
        "session_usage": Usage(**given.get("session_usage", {})),
        "denied": tuple(Denial(each["tool"], each["subject"], each["fix"]) for each in given.get("denied", ())),
        "check": check,
        "mark": None if given.get("kind") else given.get("mark"),
        "answer": None if has_failed_it else given.get("answer"),
    }
    return AttemptRecord(number, **given)


def _check(stored: Mapping[str, Any] | None) -> Check | None:
    if not stored:
        return None
    command = tuple(stored["command"]) if stored["command"] else None
    return Check(command, stored["passed"], stored["exit_code"], stored["output"])


def event_to_json(event: Event) -> Json:
    fields = event._asdict()
    if isinstance(event, events.Plan):
        fields["steps"] = [step._asdict() for step in event.steps]
    elif isinstance(event, events.Headroom):
        fields["windows"] = [window._asdict() for window in event.windows]
    elif isinstance(event, events.Retry | events.Error):
        del fields["complaint"]
        fields |= {"text": event.complaint.text, "status": event.complaint.status}
    elif isinstance(event, events.Text):
        del fields["continues"]  # the pieces are joined before they are kept
    return {"type": TYPE_NAMES[type(event)], **fields}


def event_from_json(stored: Json) -> Event:
    kind, fields = EVENT_TYPES[stored["type"]], dict(stored)
    if kind is events.Plan:
        fields["steps"] = tuple(Step(step["text"], step["status"]) for step in stored["steps"])
    elif kind is events.Headroom:
        fields["windows"] = tuple(Window(*(each[n] for n in Window._fields if n in each)) for each in stored["windows"])
    elif kind is events.Usage:
        fields["cumulative"] = tuple(stored["cumulative"])
    elif kind in (events.Retry, events.Error):
        fields["complaint"] = Complaint(stored["text"], stored["status"])
    event: Event = kind(**{name: fields[name] for name in kind._fields if name in fields})
    return event


def document(record: Record) -> Json:
    """What `turnout show --json` prints, and `Router.show` returns."""
    return {
        "ok": True,
        "id": record.id,
        "task_id": record.request.task_id,
        "role": record.request.role,
        "state": record.state,
        "project": record.project,
        "folder": str(record.request.folder),
        "started_at": rfc3339(record.started_at),
        "updated_at": rfc3339(record.updated_at),
        "prompt": record.turns[0].shown_prompt,
        **_result_document(record.turn),
        "changed_files": record.changed_files,
        "usage": asdict(record.usage),
        "turns": [_turn_document(record, number, *each) for number, each in enumerate(record.by_turn(), 1)],
        "attempts": list(map(_attempt_document, record.attempts)),
    }


def _result_document(turn: Turn) -> Json:
    return {"answer": turn.answer, "error": turn.error, "check": turn.check and asdict(turn.check)}


def _turn_document(record: Record, number: int, turn: Turn, attempts: list[AttemptRecord]) -> Json:
    return {
        "number": number,
        "state": turn.outcome or record.state,
        "started_at": rfc3339(turn.started_at),
        "prompt": turn.shown_prompt,
        **_result_document(turn),
        "changed_files": certain_changes(attempts),
        "usage": asdict(total(each.usage for each in attempts)),
        "attempts": [each.number for each in attempts],
    }


def attempt_document(attempt: Attempt) -> Json:
    """As `turnout run --json` prints it."""
    return {"class" if name == "kind" else name: value for name, value in asdict(attempt).items()}


def _attempt_document(attempt: AttemptRecord) -> Json:
    return {
        "number": attempt.number,
        **attempt_document(attempt.as_result()),
        **{name: getattr(attempt, name) for name in ("changed_files", "dropped_events", "dropped_commands")},
        "started_at": rfc3339(attempt.started_at),
        "commits": attempt.commits or None,
        "check": attempt.check and asdict(attempt.check),
        "events": [event_to_json(event) | {"at": rfc3339(at)} for at, event in attempt.moments.values()],
    }
