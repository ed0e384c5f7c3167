"""What a job does with one attempt's events, as they arrive."""

from collections.abc import Callable
from dataclasses import asdict

from turnout.attempt.context import Job
from turnout.base.text import shorten
from turnout.clis import events
from turnout.clis.adapters import Adapter
from turnout.clis.events import Event, Session, Text, ToolCall, ToolResult
from turnout.jobs.usage import own_usage, session_total
from turnout.records.record import AttemptRecord
from turnout.records.results import Denial, Usage
from turnout.records.writer import JobWriter

_MOST_KEPT = 100

Advise = Callable[[ToolCall, Adapter], str]


class Observer:
    """Adds each event to the job's record, reports tool calls as progress, and collects usage and denials."""

    def __init__(
        self, job: Job, advise: Advise, adapter: Adapter, record: JobWriter, earlier: AttemptRecord | None
    ) -> None:
        """`advise` says how to allow a denied call. `earlier` is the attempt whose session this one resumes."""
        self._job, self._advise, self._record, self._adapter = job, advise, record, adapter
        self._session_so_far = earlier.facts.get("session_usage", {}) if earlier else {}
        self.session_id, self.usage, self.has_said = "", Usage(), False
        self._open_calls: dict[str, ToolCall] = {}
        self.denied: list[Denial] = []

    def take(self, event: Event) -> None:
        if isinstance(event, Session) and self.session_id and not event.id:  # it only marks the start of a turn
            return
        self._record.add(event)
        self.has_said |= isinstance(event, Text)
        if isinstance(event, Session) and event.id and not self.session_id:
            self.session_id = event.id[:200]
            self._record.note({"session_id": self.session_id, "session_usage": self._session_so_far})
        elif isinstance(event, events.Usage):
            self.usage = own_usage(event, self._session_so_far)
            so_far = session_total(self._session_so_far, self.usage)
            self._record.note({"usage": asdict(self.usage), "session_usage": so_far})
        elif isinstance(event, ToolCall):
            subject = event.subject[:2000]
            subject = subject if event.action == events.COMMAND else subject.replace(f"{self._job.folder}/", "")
            call = event._replace(name=event.name[:80], input={}, subject=self._record.redact(subject))
            self._open_calls[call.id] = call
            if len(self._open_calls) > _MOST_KEPT:
                del self._open_calls[next(iter(self._open_calls))]
            self._job.on_progress(f"  tool: {_describe(call)}")
        elif isinstance(event, ToolResult) and (asked := self._open_calls.pop(event.id, None)) and event.denied:
            denial = Denial(asked.name, shorten(asked.subject, 500), self._advise(asked, self._adapter))
            self._job.on_progress(f"  denied: {_describe(asked)}. To allow it, {denial.fix}")
            self.denied += [denial] * (len(self.denied) < _MOST_KEPT and denial not in self.denied)


def _describe(call: ToolCall) -> str:
    return f"{call.name} {shorten(' '.join(call.subject.split()), 120)}".strip()
