"""The state of an attempt, built up from its two streams. No I/O: the caller passes in the output and the time."""

import json
import re
from collections import deque
from collections.abc import Iterable

from turnout.agents import rules
from turnout.agents.adapters import Adapter
from turnout.agents.events import (
    READ,
    Activity,
    Background,
    Complaint,
    Done,
    Error,
    Event,
    Headroom,
    Model,
    Retry,
    Session,
    Text,
    ToolCall,
    ToolResult,
)
from turnout.agents.failures import UNREACHABLE, Verdict
from turnout.agents.rules import LONGEST_MESSAGE, Declared, OwnRule
from turnout.attempt import context
from turnout.base.buffers import CUT_MARK, LineSplitter, TextTail


class Transcript:
    """What the agent has said and done so far, and any error. The deadlines and the verdict are based on it."""

    def __init__(self, adapter: Adapter, prompt: str = "") -> None:
        self.adapter, self.output = adapter, Output(adapter, prompt)
        self.declared = [OwnRule(each) for each in adapter.failures]
        self.hides_its_stream = bool(adapter.speaks and adapter.speaks.streams_unseen)
        self.model = self.session = ""
        self.changed_model = ""  # the model to which the CLI says that it has switched, if any
        self.has_spoken = False  # the model has begun to answer
        self.has_progressed = False  # the model has completed something, so the provider works
        self.unanswered_calls: set[str] = set()  # the tool calls since the agent's last words that have no result
        self.awaits_model = True
        self.open_tools = 0
        self.background = Background(0)
        self.headroom: context.Report | None = None
        self.succeeded = False
        self.warning: Verdict | None = None  # a failure that the CLI is still retrying
        self.error: Error | None = None
        self.failure: Verdict | None = None  # the verdict on that error
        self.refusal: Verdict | None = None  # the content was refused, and no request has got through since
        self.answer_is_lost = False
        self._has_acted = False  # the agent has called a tool that may do more than read
        self._answer, self._answer_is_open = TextTail(), False

    def feed_stdout(self, chunk: bytes, now: float) -> list[Event]:
        events = self.output.feed_stdout(chunk)
        self.answer_is_lost |= self.output.lost_an_event
        self.output.lost_an_event = False
        return self.take(events, now)

    def feed_stderr(self, chunk: bytes, now: float) -> list[Event]:
        return self.take(self.output.feed_stderr(chunk), now)

    def finish(self, now: float) -> list[Event]:
        return self.take(self.output.finish(), now)

    def take(self, events: Iterable[Event], now: float) -> list[Event]:
        events = list(events)
        for event in events:
            self._take_work(event)
            self._take_state(event, now)
        return events

    def judge(self, complaint: Complaint, now: float) -> Verdict:
        return rules.judge(complaint, self.declared, self.adapter.wordings(), now)

    def is_structured(self, *, failed: bool) -> bool:
        """Whether to read stdout as the CLI's events, and not as plain text.

        The first line cannot settle this: a wrapper may print a banner, and a plain answer may quote events or be JSON.
        """
        output = self.output
        if output.first_is_event:
            is_typed = bool(self.warning and self.warning.retry_at)
            return output.opened or failed or self.succeeded or self.error is not None or is_typed
        return output.last_is_event and (output.opened or failed or self.succeeded)

    @property
    def has_ended(self) -> bool:
        return self.succeeded or bool(self.error and self.error.final)

    @property
    def has_replied(self) -> bool:
        """Whether the agent has answered, or else has done its work with tools. To read and fall silent is neither."""
        return self._has_acted or (self._answer_is_open and bool(str(self._answer).strip()))

    @property
    def answer(self) -> str:
        return str(self._answer_source).removesuffix("\n")

    @property
    def answer_was_cut(self) -> bool:
        return self._answer_source.was_cut or CUT_MARK in self.answer

    @property
    def _answer_source(self) -> TextTail:
        return self._answer if self.is_structured(failed=False) else self.output.stdout

    def _take_work(self, event: Event) -> None:
        match event:
            case Activity(completed):
                self._at_work(completed=completed)
            case Text(text, continues):
                self._at_work(completed=True)
                self._say(text, continues=continues)
            case ToolCall(id=call_id, action=action):
                self._at_work(completed=True)
                self.open_tools, self._answer_is_open = self.open_tools + 1, False
                self._has_acted |= action != READ
                self.unanswered_calls.add(call_id)
            case ToolResult(id=call_id):
                self.unanswered_calls.discard(call_id)
                self.open_tools = max(self.open_tools - 1, 0)
                self.awaits_model = not self.open_tools
            case Done(answer, used_tools) if not (self.error and self.error.final):
                self._at_work(completed=True)
                self.succeeded, self._has_acted = True, self._has_acted or used_tools
                # A result may only repeat what the agent said before its last tool call.
                if answer is not None and (self.answer_is_lost or answer != str(self._answer)):
                    self._say(answer, continues=False)

    def _take_state(self, event: Event, now: float) -> None:
        match event:
            case Session(session):
                self.has_spoken = self.has_progressed  # text before this event may have been a wrapper's banner
                self.session, self.succeeded, self.error, self.failure = self.session or session, False, None, None
                self.background = self.background._replace(wait=0)
            case Model(name, changed) if name:
                self.model, self.changed_model = name, name if changed else self.changed_model
            case Background():
                self.background = event
            case Headroom():
                self.headroom = context.updated(self.headroom, event, now)
            case Retry(complaint):
                self.warning = self._refusal_or(self._judge_retry(complaint, now))
            case Error(complaint):
                self.error, self.failure, self.succeeded = event, self._refusal_or(self.judge(complaint, now)), False

    def _refusal_or(self, verdict: Verdict | None) -> Verdict | None:
        """A refusal outlasts the errors that the CLI meets as it tries again, or they would cause a failover."""
        if verdict and verdict.refused:
            self.refusal = verdict
        return self.refusal or verdict

    def _judge_retry(self, complaint: Complaint, now: float) -> Verdict | None:
        """The verdict on an error that the CLI is retrying.

        A built-in CLI's unknown error with no HTTP status counts as `unreachable`. As a guess, it benches nobody.
        """
        verdict = self.judge(complaint, now)
        if not (verdict.certain or self.adapter.speaks):
            return None  # an unknown program may be speaking of anything, such as a flaky test
        if verdict.certain or rules.status_of(complaint):
            return verdict
        return Verdict(UNREACHABLE, message=verdict.message, observed_at=now, private=True)

    def _at_work(self, *, completed: bool) -> None:
        self.has_spoken, self.succeeded, self.awaits_model, self.warning = True, False, False, None
        self.has_progressed |= completed
        if completed and not (self.error and self.error.final):
            self.error = self.failure = self.refusal = None

    def _say(self, text: str, *, continues: bool) -> None:
        if not (continues and self._answer_is_open):
            self._answer, self.answer_is_lost = TextTail(), False
        self._answer.append(text)
        self._answer_is_open = True
        if text.strip():
            self.unanswered_calls.clear()


_FIRST_LINES_KEPT, _LAST_LINES_KEPT = 20, 200
_DEEPEST = 200  # no CLI's event is nested deeper, and code that walks one could then run out of stack
_OBJECT_LINE = re.compile(r"^[ \ufeff]{0,8}\{.*", re.M)
_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")
_SPEAKER = r"(?!\w+(Error|Exception):)(\[?[\w .-]{1,30}[:\]] ){0,2}"


class Output:
    """Parses stdout and stderr into events. It also keeps the end of each as text, for a CLI that prints no events."""

    def __init__(self, adapter: Adapter, prompt: str) -> None:
        self.reader = adapter.reader()
        self._adapter, self.prompt = adapter, prompt.strip()
        self._declared = [OwnRule(each) for each in adapter.failures]
        self._stdout_lines, self._stderr_lines = LineSplitter(), LineSplitter()
        self._last_of_stderr: deque[str] = deque(maxlen=_LAST_LINES_KEPT)
        self.first_of_stderr: list[str] = []
        self.stdout = TextTail()
        self.first_is_event: bool | None = None  # None while stdout is blank
        self.last_is_event = self.opened = self.reached_the_model = False
        self.lost_an_event = False  # an event's line was too long, and no longer parsed once it was cut

    def feed_stdout(self, chunk: bytes) -> list[Event]:
        """An empty chunk ends the stream."""
        text = self._stdout_lines.feed(chunk).decode(errors="replace")
        self.stdout.append(text)
        found: list[Event] = []
        position = 0
        for match in _OBJECT_LINE.finditer(text) if self._adapter.speaks else ():
            if (events := self._events(match[0])) is not None:
                self._note_kind(text[position : match.start()], is_event=False)
                self._note_kind(match[0], is_event=True)
                found += events
                position = match.end()
            else:
                self.lost_an_event |= CUT_MARK in match[0]
        self._note_kind(text[position:], is_event=False)
        if not (self.opened or self.first_is_event or self.last_is_event) and chunk.lstrip()[:1] not in b"{":
            found.append(Activity(completed=not self._adapter.prints_events))
        return found

    def feed_stderr(self, chunk: bytes) -> list[Event]:
        found: list[Event] = []
        for whole_line in self._stderr_lines.feed(chunk).decode(errors="replace").splitlines():
            line = _COLOUR.sub("", whole_line[:LONGEST_MESSAGE])
            self._last_of_stderr.append(line)
            if len(self.first_of_stderr) < _FIRST_LINES_KEPT:
                self.first_of_stderr.append(line)
            self.reached_the_model |= bool(re.match(self.reader.reached_the_model, line))
            events = list(self.reader.stderr(line))
            if not events and opens_with_rule(line, self._declared):
                events = [Retry(Complaint(line))]
            if events and not self.reader.echoes and line not in self.prompt:
                found += events
        return found

    def finish(self) -> list[Event]:
        found = self.feed_stderr(b"") + self.feed_stdout(b"")
        if self._adapter.speaks and not self.first_is_event and (events := self._events(str(self.stdout))):
            self.first_is_event = True  # one JSON document, however it is indented
            found += events
        return found

    def start_of_stdout(self) -> str:
        return _plain(self._without_prompt(str(self.stdout))[:LONGEST_MESSAGE])

    def end_of_stdout(self) -> str:
        return _plain(self._without_prompt(str(self.stdout))[-LONGEST_MESSAGE:])

    def end_of_stderr(self) -> list[str]:
        return self._without_prompt("\n".join(self._last_of_stderr)).split("\n")

    def _events(self, text: str) -> list[Event] | None:
        """None if the text holds no event of this CLI."""
        try:
            document = json.loads(text.lstrip("\ufeff"))
        except (ValueError, RecursionError):
            return None
        if text.count("[") + text.count("{") > _DEEPEST and _is_too_deep(document):
            return None
        found: list[Event] | None = None
        for each in document if isinstance(document, list) else [document]:
            if isinstance(each, dict) and (events := self.reader.event(each)) is not None:
                found = [*(found or ()), *events]
        self.opened |= any(isinstance(event, Session) for event in found or ())
        return found

    def _note_kind(self, text: str, *, is_event: bool) -> None:
        if text.strip():
            self.first_is_event = is_event if self.first_is_event is None else self.first_is_event
            self.last_is_event = is_event

    def _without_prompt(self, text: str) -> str:
        """Remove an echo of the prompt, which may quote an error. A very short one stays: an error may contain it."""
        return text.replace(self.prompt, "", 1) if len(self.prompt) > 12 else text


def opens_with_rule(line: str, declared: Declared) -> bool:
    """Whether one of the adapter's own failure rules matches at the start of the line, or after a label.

    A rule for "out of credits" opens `acme: out of credits`, but not `Fixed the out of credits banner`.
    """
    speaker = re.match(_SPEAKER, line) if declared else None
    starts = (rule.start_in(line) for rule in declared)
    return any(start is not None and speaker and start <= speaker.end() for start in starts)


def _plain(text: str) -> str:
    return _COLOUR.sub("", text).replace("\r\n", "\n").strip()


def _is_too_deep(document: object) -> bool:
    level = [document]
    for _ in range(_DEEPEST):
        containers = (
            each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list)
        )
        if not (level := [part for container in containers for part in container]):
            return False
    return True
