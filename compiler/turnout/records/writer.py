"""Recording a job as it goes. The record lives in memory and is copied to the store, so a bad disk stops no job."""

import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Self

from turnout.agents import events
from turnout.agents.events import COMMAND, Session, Text, ToolCall, ToolResult
from turnout.attempt.context import Notice, Printed
from turnout.records import formats, redaction
from turnout.records.dotenv_files import DotenvFiles, is_dotenv, values_in
from turnout.records.formats import ATTEMPT, EVENT, OVERDUE, PROMPT, REQUEST, RESULT, TURN, TYPE_NAMES
from turnout.records.mirror import Mirror
from turnout.records.record import ACTIVE, AttemptRecord, Discarded, Event, Finished, Metered, Moment, Record, Resumed
from turnout.records.results import Outcome

BUDGET = 2_000_000  # bytes of one job's events
_SHORTEST_COMMAND = 300
_ATTEMPTS_SPARED = 10
_SECONDS_BETWEEN_BATCHES = 1.0
_ONLY_THE_LAST = (events.Usage, events.Headroom, events.Background)


class Writer:
    """Adds events to a record, redacted and cut to size. It owns the job until it is closed. Get one from `JobStore`.

    The secrets of this process, of the job's `environ` and of its dotenv files are redacted.
    """

    def __init__(self, record: Record, environ: Mapping[str, str], keep_days: float) -> None:
        self.record, self.mirror, self._clipper = record, Mirror(record, keep_days), redaction.Clipper()
        self._dotenv = DotenvFiles(record.request.folder, Path(record.project))
        self._sizes = {n: _size(each.number, m) for each in record.attempts for n, m in each.moments.items()}
        self._size = sum(self._sizes.values())
        self._speech: list[str] = []  # the pieces of a text that may go on, not yet redacted
        self._speech_size, self._speech_number, self._speech_at, self._speech_kept_at = 0, 0, 0.0, 0.0
        self._pieces_told = 0
        self._clipper.learn(os.environ)
        self._learn_dotenv()
        self.learn(environ)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def learn(self, environ: Mapping[str, str]) -> None:
        """From now on, the secrets in `environ` are redacted too."""
        is_news = self._clipper.learn(environ)
        for number, turn in enumerate(self.record.turns):
            if is_news or not turn.shown_prompt:
                self._redact_prompt(number)

    def add(self, event: Event) -> list[Event]:
        """Returns what may be shown now: the event as it was kept, after any text that it brings to an end."""
        if isinstance(event, Notice | Printed):
            return [self._clipper.event(event)]
        if isinstance(event, Text):
            return self._hear(event)
        if isinstance(event, Metered):  # it may come between the pieces of a text
            self.record.add(event)
            self.mirror.unsaved.add((ATTEMPT, len(self.record.attempts)))
            self.mirror.save_unless_flooded()
            return []
        if isinstance(event, events.Event):
            return self._add_of_the_agent(event)
        self._learn_dotenv()
        record, said, event = self.record, self._end_speech(), self._clipper.event(event)
        record.add(event, _now())
        for number in filter(None, [len(record.attempts), isinstance(event, Discarded) and event.attempt]):
            self.mirror.unsaved.add((ATTEMPT, number))
        turn, latest = record.turn, len(record.turns) - 1
        begins_a_turn = isinstance(event, Resumed) and event.prompt is not None
        if isinstance(event, Resumed):
            self.mirror.unsaved |= {(REQUEST, 0), (RESULT, latest), (OVERDUE, 0)}
        if begins_a_turn:
            self._redact_prompt(latest)
            self.mirror.unsaved |= {(PROMPT, latest), (TURN, latest), (RESULT, latest - 1)}
        if isinstance(event, Finished):
            longest = redaction.LONGEST_ANSWER_OF_A_TASK if record.request.task_id else redaction.LONGEST_ANSWER
            turn.answer = self._clipper.ends(turn.answer, longest)
            turn.error = turn.error and self._clipper.ends(turn.error, redaction.LONGEST_TEXT)
            self.mirror.unsaved.add((RESULT, latest))
            self.close()
        self.mirror.save(durable=begins_a_turn)
        return [*said, event]

    def close(self) -> None:
        """Give the job up. Without an outcome it is `interrupted`."""
        self._end_speech()
        if self.record.state in ACTIVE:
            self.record.state = Outcome.INTERRUPTED
        self.mirror.close()

    def _redact_prompt(self, number: int) -> None:
        turn = self.record.turns[number]
        shown = self._clipper.ends(turn.shown_prompt or turn.prompt, redaction.LONGEST_ANSWER)
        if shown != turn.shown_prompt:
            turn.shown_prompt = shown
            self.mirror.unsaved.add((TURN, number) if number else (REQUEST, 0))

    def _add_of_the_agent(self, event: events.Event) -> list[Event]:
        """A command, its result and an edit are synced to the disk, to survive a power cut."""
        attempt = self.record.attempts[-1]
        only_starts_a_turn = isinstance(event, Session) and attempt.session_id and not event.id
        if only_starts_a_turn or type(event) not in TYPE_NAMES:
            return []
        said, number = [], None
        if isinstance(event, _ONLY_THE_LAST):  # these may come between the pieces of a text
            number = next((n for n, each in attempt.moments.items() if type(each.event) is type(event)), None)
        else:
            self._learn_dotenv(event)
            said = self._end_speech()
        kept = self._keep(number or self.record.last_moment + 1, event, _now())
        if isinstance(event, Session | events.Usage):
            self.mirror.unsaved.add((ATTEMPT, attempt.number))
        if _has_effects(kept, attempt):
            self.mirror.save(durable=True)
        else:
            self.mirror.save_unless_flooded()
        return [*said, kept]

    def _keep(self, number: int, event: events.Event, at: float) -> events.Event:
        kept = self._clipper.event(event)
        assert isinstance(kept, events.Event)
        self.record.keep(number, Moment(at, kept))
        self._resize(number, _size(len(self.record.attempts), Moment(at, kept)))
        if self._size > BUDGET:
            self._make_room()
        return kept

    def _resize(self, number: int, size: int) -> None:
        self._size += size - self._sizes.pop(number, 0)
        if size:
            self._sizes[number] = size
        self.mirror.unsaved.add((EVENT, number))

    def _make_room(self) -> None:
        """It frees a quarter of the budget at a time, so that it is seldom needed."""
        for attempt, number, goes_whole in _in_order_of_loss(self.record):
            at, event = attempt.moments[number]
            # A result goes with its call, or it would be the result of nothing.
            if self._size <= BUDGET * 3 // 4 and not (goes_whole and isinstance(event, ToolResult)):
                break
            if goes_whole:
                del attempt.moments[number]
                attempt.dropped_events += 1
                attempt.dropped_commands += isinstance(event, ToolCall) and event.action == COMMAND
                self.mirror.unsaved.add((ATTEMPT, attempt.number))
                self._resize(number, 0)
            elif (bare := _bare(event)) != event:
                attempt.moments[number] = Moment(at, bare)
                self._resize(number, _size(attempt.number, attempt.moments[number]))

    def _learn_dotenv(self, event: Event | None = None) -> None:
        """A file may appear or change in mid-job, so this looks again before anything that may quote it is kept."""
        if isinstance(event, ToolCall):
            self._dotenv.look_out_for(event.subject)
            if event.action == events.EDIT and is_dotenv(event.subject):  # the call holds what the file will
                for text in (each for each in event.input.values() if isinstance(each, str)):
                    self._clipper.learn_dotenv(values_in(text))
        for values in self._dotenv.news():
            self._clipper.learn_dotenv(values)

    def _hear(self, piece: Text) -> list[Event]:
        """The pieces are joined before they are redacted or shown, since a key may be spread over two."""
        said = []
        if not (piece.continues and self._speech):
            said = self._end_speech()
            self._speech_number, self._speech_at = self.record.last_moment + 1, _now()
            self._keep(self._speech_number, Text(""), self._speech_at)
        self._speech.append(piece.text)
        self._speech_size += len(piece.text) + 50  # what a string costs besides its text
        reach = redaction.LONGEST_TEXT + 2 * self._clipper.margin  # clipping looks no further from either end
        if self._speech_size > 8 * reach:
            text = "".join(self._speech)
            self._speech = [text if len(text) <= 2 * reach else text[:reach] + text[-reach:]]
            self._speech_size, self._pieces_told = len(self._speech[0]), 0
        if not piece.continues:
            said += self._tell_speech()
            self.mirror.save_unless_flooded()
        elif time.monotonic() - self._speech_kept_at >= _SECONDS_BETWEEN_BATCHES:
            text, self._speech_kept_at = "".join(self._speech), time.monotonic()
            whole_words = text[: max(text.rfind(" "), text.rfind("\n"), 0)]  # the last may be the start of a key
            self._keep(self._speech_number, Text(whole_words), self._speech_at)
            self.mirror.save()
        return said

    def _tell_speech(self) -> list[Event]:
        told, self._pieces_told = self._pieces_told, len(self._speech)
        if told == len(self._speech):
            return []
        kept = self._keep(self._speech_number, Text("".join(self._speech)), self._speech_at)
        return [self._clipper.event(Text("".join(self._speech[told:]))) if told else kept]

    def _end_speech(self) -> list[Event]:
        said = self._tell_speech()
        self._speech, self._speech_size, self._pieces_told = [], 0, 0
        return said


def _in_order_of_loss(record: Record) -> Iterator[tuple[AttemptRecord, int, bool]]:
    """Old detail first, and the list of commands last. Each event comes with whether it goes whole, or only in part."""
    seen, last = [], {}
    for attempt in record.attempts:
        commands: dict[str, bool] = {}
        for number, (_, event) in attempt.moments.items():
            if isinstance(event, ToolCall):
                commands[event.id] = event.action == COMMAND
            elif not isinstance(event, ToolResult):
                last[attempt.number, type(event)] = number
            seen.append((attempt, number, isinstance(event, ToolCall | ToolResult) and commands.get(event.id, False)))
    # The hand-off needs each attempt's last plan and last words. Only a job that was resumed many times loses any.
    spared, recent = set(last.values()), len(record.attempts) - _ATTEMPTS_SPARED
    yield from ((attempt, n, not is_command) for attempt, n, is_command in seen if n not in spared)
    yield from ((attempt, n, True) for attempt, n, _ in seen if n in spared and attempt.number < recent)
    yield from ((attempt, n, True) for attempt, n, is_command in seen if is_command)


def _bare(event: events.Event) -> events.Event:
    """A command, or its exit code, and nothing more."""
    if isinstance(event, ToolResult):
        return event._replace(output=redaction.CUT if event.output else "")
    assert isinstance(event, ToolCall)
    is_long, start = len(event.subject) > _SHORTEST_COMMAND, event.subject[: _SHORTEST_COMMAND - len(redaction.CUT)]
    return event._replace(input={}, subject=start + redaction.CUT if is_long else event.subject)


def _has_effects(event: events.Event, attempt: AttemptRecord) -> bool:
    if isinstance(event, ToolResult):
        return bool((call := attempt.call(event.id)) and call.action == COMMAND)
    return isinstance(event, ToolCall) and event.action != events.READ


def _size(attempt: int, moment: Moment) -> int:
    return len(formats.compact(formats.event_part(attempt, moment)))


def _now() -> float:
    return round(time.time(), 3)
