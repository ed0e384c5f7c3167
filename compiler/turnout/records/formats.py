"""A record as JSON: the parts that the store holds, and the documents that `show --json` prints. No I/O.

No other code knows how a record is spelt on disk.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from turnout.agents import events
from turnout.agents.events import Complaint, Event, Step, Window
from turnout.base.times import rfc3339
from turnout.records.record import AttemptRecord, Moment, Record
from turnout.records.request import KEPT, Options, Request, Source
from turnout.records.results import Attempt, Check, Denial, Usage, total
from turnout.table.settings import FULL

PROMPT, REQUEST, ATTEMPT, EVENT, RESULT = "prompt", "request", "attempt", "event", "result"
OVERDUE = "overdue"  # a part whose number is the time at which an unfinished job was first seen to have expired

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


def compact(body: Json) -> str:
    return json.dumps(body, separators=(",", ":"), default=vars)


def request_part(record: Record) -> Json:
    request, source = record.request, record.request.source
    options = {name: value for name in KEPT if (value := getattr(request.options, name)) is not None}
    if source:
        options["table" if source.is_a_table else "config"] = str(source.path)
    return {
        **{name: getattr(record, name) for name in ("project", "started_at", "shown_prompt")},
        **{name: str(getattr(request, name)) for name in ("folder", "role", "task_id")},
        "options": options | {"level": record.level},
    }


def attempt_part(attempt: AttemptRecord) -> Json:
    given = {name: value for name, value in vars(attempt).items() if name not in ("number", "moments", "was_compared")}
    facts = {name: value for name, value in given.items() if name not in _AT_THE_TOP and value != _BLANK[name]}
    if attempt.was_compared:
        facts["changed_files"] = attempt.changed_files
    return {name: value for name, value in given.items() if name in _AT_THE_TOP} | {"facts": facts}


def event_part(attempt: int, moment: Moment) -> Json:
    return {"attempt": attempt, "at": moment.at, **event_to_json(moment.event)}


def result_part(record: Record) -> Json:
    return {name: getattr(record, name) for name in ("answer", "error", "changed_files", "check")}


def record_from(job_id: str, state: str, updated_at: float, rows: Iterable[tuple[str, int, str]]) -> Record:
    """Raises ValueError, LookupError, TypeError or AttributeError for a record that is damaged."""
    parts = {(kind, number): json.loads(body) for kind, number, body in sorted(rows)}
    stored, result = parts[REQUEST, 0], parts.get((RESULT, 0), {})
    options = stored["options"]
    path = options.get("table") or options.get("config")
    request = Request(
        stored["role"],
        parts[PROMPT, 0]["prompt"],
        Path(stored["folder"]),
        stored["task_id"],
        Source(Path(path), "table" in options) if path else None,
        Options(**{name: options.get(name) for name in KEPT}),
    )
    level = options.get("level", FULL)
    record = Record(job_id, request, stored["project"], level, stored["started_at"], updated_at, stored["shown_prompt"])
    vars(record).update(result, state=state, check=_check(result.get("check")))
    for (kind, number), body in parts.items():
        if kind == ATTEMPT:
            record.attempts.append(_attempt(number, body))
        elif kind == EVENT:
            record.attempts[body["attempt"] - 1].moments[number] = Moment(body["at"], event_from_json(body))
            record.last_moment = number
    return record


def _attempt(number: int, body: Json) -> AttemptRecord:
    facts = body["facts"]
    given = {name: value for name, value in (facts | body).items() if name in _BLANK}
    check = _check(given.get("check"))
    has_failed_it = check and not check.passed and not (check.command and check.exit_code is None)
    given |= {
        "was_compared": "changed_files" in facts,
        "usage": total([Usage(**(body.get("usage") or facts.get("usage") or {}))]),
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
        "prompt": record.shown_prompt,
        **result_part(record),
        "check": record.check and asdict(record.check),
        "usage": asdict(record.usage),
        "attempts": list(map(_attempt_document, record.attempts)),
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
