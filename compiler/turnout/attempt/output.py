"""A CLI's two streams, from bytes to events. No I/O."""

import json
import re
from collections import deque

from turnout.agents.adapters import Adapter
from turnout.agents.events import Activity, Complaint, Event, Retry, Session
from turnout.agents.rules import LONGEST_MESSAGE, Declared, OwnRule
from turnout.base.buffers import CUT_MARK, LineSplitter, TextTail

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
