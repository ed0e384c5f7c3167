"""What is kept of a job, as it is read back, and how its events are spelled on disk and in JSON."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from turnout.clis import events
from turnout.clis.events import Complaint, Event, Step, Window

RUNNING, WAITING, INTERRUPTED, FINISHED = "running", "waiting", "interrupted", "ok"
ACTIVE = (RUNNING, WAITING)  # the states of a job that has an owner
USAGE_FIELDS = ("input_tokens", "output_tokens", "cost_usd")
_MOST_USAGE = 10**13  # no real count is larger, and sums of these fit SQLite's integers

Json = dict[str, Any]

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


class AttemptRecord(NamedTuple):
    """One launch. `kind` is its class. It is None while the attempt runs, and for good if its owner died."""

    number: int  # from 1, across resumes
    adapter: str
    model: str | None
    receipt: str | None
    decision_hash: str | None
    resumed: bool
    started_at: float
    facts: Json
    usage: Json
    kind: str | None = None
    certain: bool = True
    exit_code: int | None = None
    duration_seconds: float | None = None
    reported_model: str | None = None
    message: str = ""
    denied: tuple[Json, ...] = ()
    events: tuple[Event, ...] = ()
    times: tuple[float, ...] = ()  # when each event came
    dropped_events: int = 0  # to stay within the job's budget
    dropped_commands: int = 0  # those of the dropped events that called a command


class JobRecord(NamedTuple):
    """A whole job. `prompt` is for agents only. People get `shown_prompt`, which is redacted and clipped."""

    id: str
    project: str
    folder: str
    role: str
    task_id: str
    prompt: str
    shown_prompt: str
    options: Json
    state: str
    started_at: float
    updated_at: float
    usage: Json
    attempts: tuple[AttemptRecord, ...]
    answer: str = ""
    error: str | None = None
    changed_files: list[str] | None = None
    check: Json | None = None


def total_usage(usages: Iterable[Mapping[str, Any] | None]) -> Json:
    """The sum of what is known. A field that nobody knows is None."""
    total: Json = dict.fromkeys(USAGE_FIELDS)
    for usage in filter(None, usages):
        for name in USAGE_FIELDS:
            if isinstance(value := usage.get(name), int | float) and 0 <= value <= _MOST_USAGE:
                total[name] = round((total[name] or 0) + value, 9)
    return total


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
