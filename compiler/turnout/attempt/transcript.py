"""The state of an attempt, built up from its events. No I/O: the caller passes in the output and the time."""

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
from turnout.agents.rules import OwnRule
from turnout.attempt import context
from turnout.attempt.output import Output
from turnout.base.buffers import CUT_MARK, TextTail


class Transcript:
    """What the agent has said and done so far, and any error. The deadlines and the verdict are based on it."""

    def __init__(self, adapter: Adapter, prompt: str = "") -> None:
        self.adapter, self.output = adapter, Output(adapter, prompt)
        self.declared = [OwnRule(each) for each in adapter.failures]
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
