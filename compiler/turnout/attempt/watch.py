"""Watching an agent's process and its session file, until it exits or has to be ended."""

import glob
import json
import signal
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from itertools import chain, filterfalse
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from turnout.agents import fields
from turnout.agents.events import Activity, Error, Event, Retry, ToolResult, Usage
from turnout.agents.failures import FAILURES, LAUNCH_FAILED, OK, TASK_FAILED, Verdict
from turnout.agents.fields import Document
from turnout.attempt.context import DEADLINE, INTERRUPTED, Context, Ending, Notice, Printed, Pulse, Sign
from turnout.attempt.deadlines import Deadlines
from turnout.attempt.login import Login
from turnout.attempt.overrun import Overrun
from turnout.attempt.transcript import Transcript
from turnout.attempt.verdict import verdict_on
from turnout.base import awake
from turnout.base.buffers import LineSplitter
from turnout.base.process import STDOUT
from turnout.base.times import parse_moment

_SECONDS_BETWEEN_LOOKS, _LONGEST_PAUSE = 0.3, 10.0
_CHUNK_BYTES, _MOST_CHUNKS = 1024 * 1024, 16


class SessionFile:
    """Reads the records that a CLI adds to its session file as it runs. A missing or unreadable file has none."""

    def __init__(self, place: Callable[[str], tuple[Path, str]], since: float | None = None) -> None:
        self._place = place
        self._others: dict[str, SessionFile] = {}
        self._since = since or time.time()  # a resumed session holds older records
        self._file: Path | None = None
        self._lines, self._made_at = LineSplitter(), time.time()
        self._offset, self._next_look = 0, 0.0
        self._waiting: deque[list[Document]] = deque()
        self.foresee: Callable[[Document], None] = lambda _: None  # is shown each record as soon as it is read

    def of_subagent(self, session: str) -> "SessionFile":
        if session not in self._others:
            self._others[session] = SessionFile(self._place, self._since)
        return self._others[session]

    def look_ahead(self, session: str) -> None:
        """Read what is new, so that it can be foreseen. `new_batches` gives it later."""
        if self._file or time.monotonic() >= self._next_look:
            self._read_on(session)

    def new_batches(self, session: str, *, at_once: bool = False) -> Iterator[list[Document]]:
        """The new records, in one batch for each read of the file."""
        if at_once or time.monotonic() >= self._next_look:
            self._read_on(session)
        while self._waiting:
            yield self._waiting.popleft()

    def _read_on(self, session: str) -> None:
        if not session:
            return
        for _ in range(_MOST_CHUNKS):
            if not (chunk := self._read(session)):
                break
            self._waiting.append(list(self._records_in(self._lines.feed(chunk).splitlines())))
            for record in self._waiting[-1]:
                self.foresee(record)
        # Searching for the file costs more than reading it, and it may never appear. So search less and less often.
        searching = 0 if self._file else min((time.time() - self._made_at) / 20, _LONGEST_PAUSE)
        self._next_look = time.monotonic() + max(_SECONDS_BETWEEN_LOOKS, searching)

    def _records_in(self, lines: Iterable[bytes]) -> Iterator[Document]:
        for line in lines:
            with suppress(ValueError, RecursionError):
                record = json.loads(line)
                if (parse_moment(fields.text(record, "timestamp")) or 0) >= self._since:
                    yield record

    def _read(self, session: str) -> bytes:
        try:
            if self._file is None:
                folder, pattern = self._place(glob.escape(session))
                self._file = next(folder.glob(pattern))
            with self._file.open("rb") as file:
                file.seek(self._offset)
                chunk = file.read(_CHUNK_BYTES)
        except (StopIteration, OSError, ValueError):
            return b""
        self._offset += len(chunk)
        return chunk


if TYPE_CHECKING:
    from turnout.attempt.traffic import Traffic

_SHORTEST_TICK, _LONGEST_TICK, _LONGEST_REST = 0.1, 0.5, 2.0  # seconds
_LONG_ABSENCE_SECONDS = 1.0


class Watched(Protocol):
    """A `Child`, or one turn of a child that lives through many."""

    @property
    def pid(self) -> int: ...
    @property
    def exit_code(self) -> int | None: ...
    def read(self, timeout: float) -> Iterator[tuple[str, bytes]]: ...
    def drain(self) -> Iterator[tuple[str, bytes]]: ...
    def end(self, *, spare_daemons: bool) -> None: ...
    def ending(self, first_signal: int, grace: float, *, tools_last: bool) -> Iterator[tuple[str, bytes]]: ...


class Watch:
    """Feeds a running agent's output to its transcript, and ends the agent on a signal or a missed deadline."""

    def __init__(
        self,
        context: Context,
        child: Watched,
        transcript: Transcript,
        session: SessionFile | None,
        has_fallback: Callable[[Verdict], bool],
    ) -> None:
        self._context, self._child, self._transcript, self._session = context, child, transcript, session
        self._signs: list[Sign] = []  # not yet yielded
        # The agent is not to blame for time in which nobody listened, as while we wait for a lock or for our reader.
        self._listening, self._missed = awake.Stopwatch(), 0.0
        limits, started = context.settings.run, self._listening.read()
        self._deadlines = Deadlines(transcript, limits, has_fallback, started)
        self._traffic: Traffic | None = None
        self._last_look = started
        self._announced: str | None = None
        self._login = Login(transcript.output.prompt, prints_events=transcript.adapter.prints_events)
        if session:
            session.foresee = transcript.output.reader.foresee
        self._usage: Usage | None = None  # the last in the session file
        self._overrun = Overrun(transcript)

    def until_over(self, deadline: float) -> Generator[Sign, None, Ending]:
        """`deadline` is on the clock of `awake`."""
        child, context, transcript = self._child, self._context, self._transcript
        while child.exit_code is None:
            self._take_all(self._await_output(deadline))
            self._follow_session()
            self._look_at_the_network()
            yield from self._news()
            is_failing = bool(transcript.warning or transcript.failure)
            yield Pulse(transcript.headroom, transcript.has_spoken, transcript.has_progressed, is_failing)
            if context.stop.signal:
                yield from self._end(context.stop.signal, grace=5)
                return Ending(Verdict(TASK_FAILED, message="interrupted"), cut_short=INTERRUPTED)
            if awake.now() < deadline and not self._overdue() and not self._at_the_ceiling():
                continue
            # Judge only by all that has arrived, as the agent may have recovered or finished since we last looked.
            self._catch_up()
            self._follow_session(at_once=True)
            if child.exit_code is not None:
                break
            if awake.now() >= deadline:
                yield from self._end(signal.SIGTERM, grace=2)
                return Ending(Verdict(TASK_FAILED, message="the run's deadline has passed"), cut_short=DEADLINE)
            yield from self._news()
            if ending := self._at_the_ceiling():
                yield from self._end(signal.SIGTERM, grace=2, tools_last=True)
                return ending
            if verdict := self._overdue():
                verdict = verdict_on(transcript, 0, context.clock()) if verdict.kind == OK else verdict
                yield from self._end(signal.SIGTERM, grace=1)
                return Ending(verdict)
        self._take_the_rest()
        yield from self._news()
        verdict = verdict_on(transcript, child.exit_code, context.clock(), saw_it_all=True)
        if self._may_be_logging_in and verdict.kind in (OK, TASK_FAILED, LAUNCH_FAILED) and not verdict.refused:
            verdict = self._login.after_exit(failed=verdict.kind != OK) or verdict
        # A server that the agent was asked to start may keep running, unless another agent will take over.
        child.end(spare_daemons=verdict.certain and not verdict.fails_over)
        return Ending(verdict, child.exit_code)

    def _await_output(self, deadline: float) -> list[tuple[str, bytes]]:
        """While the agent is quiet and nothing is due, most ticks only ask whether it has exited or must stop."""
        child, context, listening = self._child, self._context, self._listening
        moment = listening.read()
        rest = min(self._pause(moment) / 4, context.settings.state.lease_seconds / 10, deadline - awake.now())
        rest = min(rest, _SECONDS_BETWEEN_LOOKS) if context.ceiling else rest  # a session file may tell of spend
        tick = min(max(rest / 2, _SHORTEST_TICK), _LONGEST_TICK)
        last_tick = moment + min(rest, _LONGEST_REST) - tick
        while True:
            arrived = list(child.read(tick))
            if context.meanwhile():
                self._deadlines.excuse(listening.read(excused=tick - _SHORTEST_TICK))
            is_due = listening.read(excused=tick - _SHORTEST_TICK) > last_tick
            if arrived or is_due or context.stop.signal or child.exit_code is not None:
                return arrived

    def _pause(self, moment: float) -> float:
        return self._deadlines.seconds_between_looks(moment, is_urgent=self._login.is_waiting)

    def _end(self, signal_number: int, grace: float, *, tools_last: bool = False) -> Iterator[Sign]:
        """What the agent says on its way out still counts, except that a tool has failed: we may have ended that."""
        yield from self._news()
        for arrived in self._child.ending(signal_number, grace, tools_last=tools_last):
            self._take(*arrived)
            yield from filterfalse(_is_a_failed_tool, self._news())
        self._take_the_rest()
        yield from filterfalse(_is_a_failed_tool, self._news())

    def _take_the_rest(self) -> None:
        self._catch_up()
        self._note(self._transcript.finish(self._context.clock()))
        self._follow_session(at_the_end=True)

    def _news(self) -> list[Sign]:
        """The replies come first, as a CLI's totals include them."""
        reader = self._transcript.output.reader
        self._overrun.note(reader.replies)
        signs, self._signs, reader.replies = [*reader.replies, *self._signs], [], []
        return signs

    def _at_the_ceiling(self) -> Ending | None:
        ending = self._context.ceiling() if self._context.ceiling else None
        return ending if ending and self._overrun.must_end(self._listening.read()) else None

    def _overdue(self) -> Verdict | None:
        moment = self._listening.read()
        verdict = self._deadlines.overdue(moment)
        if verdict is None and self._may_be_logging_in:
            verdict = self._login.overdue(moment, self._deadlines.last_output)
        # Content that one provider has refused must not go to the next, whatever went wrong afterwards.
        return (self._transcript.refusal or verdict) if verdict and verdict.kind != OK else verdict

    @property
    def _may_be_logging_in(self) -> bool:
        """Plain text counts as progress, so only events can show that the CLI has got past its login."""
        transcript = self._transcript
        return not (transcript.is_structured(failed=False) and (transcript.has_progressed or transcript.has_ended))

    def _take_all(self, arrived: list[tuple[str, bytes]]) -> None:
        self._listening.read()
        absence, self._missed = self._listening.missed - self._missed, self._listening.missed
        if absence > _LONG_ABSENCE_SECONDS and self._child.exit_code is None:
            # Which stream spoke last is no longer known. Take stderr's errors first, so that a reply clears them: a CLI
            # that is still failing will say so again.
            arrived = sorted([*arrived, *self._child.drain()], key=lambda each: each[0] == STDOUT)
        for stream, chunk in arrived:
            self._take(stream, chunk)

    def _take(self, stream: str, chunk: bytes) -> None:
        context, transcript = self._context, self._transcript
        if stream == STDOUT:
            self._signs.append(Printed(chunk))
        self._login.feed(stream, chunk)
        if self._session:
            self._session.look_ahead(transcript.session)
        feed = transcript.feed_stdout if stream == STDOUT else transcript.feed_stderr
        self._note(feed(chunk, context.clock()))
        self._deadlines.last_output = self._listening.read()

    def _catch_up(self) -> None:
        self._take_all(list(self._child.drain()))

    def _follow_session(self, *, at_once: bool = False, at_the_end: bool = False) -> None:
        transcript = self._transcript
        batches = self._session.new_batches(transcript.session, at_once=at_once or at_the_end) if self._session else ()
        for records in batches:
            if not at_the_end:
                self._catch_up()  # what the CLI printed before it wrote these records must be taken before them
            failures = [self._take_record(record) for record in records]
            if not (failures and all(failures)):
                self._deadlines.note_life(self._listening.read())
        if self._session:
            self._follow_subagents(self._session, at_once=at_once or at_the_end)

    def _follow_subagents(self, file: SessionFile, *, at_once: bool) -> None:
        """Only for what they use. One may start another, so the list grows as it is read."""
        reader, followed = self._transcript.output.reader, {self._transcript.session}
        while waiting := [each for each in reader.other_sessions if each not in followed]:
            followed.update(waiting)
            for session in waiting:
                for record in chain.from_iterable(file.of_subagent(session).new_batches(session, at_once=at_once)):
                    reader.subagent_record(session, record)

    def _take_record(self, record: Document) -> bool:
        """Returns whether it records a failed request: an error, or a count of tokens that has not risen."""
        transcript, has_failed = self._transcript, False
        for event in transcript.output.reader.session_record(record):
            if isinstance(event, Usage):
                before, self._usage = self._usage, event
                has_failed |= event == before
                if before and event != before:
                    self._deadlines.note_unseen_reply()
            has_failed |= isinstance(event, Retry | Error)
            # A retry in the session file is out of date if the model has answered since.
            if transcript.awaits_model or not isinstance(event, Retry):
                self._note(transcript.take([event], self._context.clock()))
        return has_failed

    def _look_at_the_network(self) -> None:
        moment, deadlines = self._listening.read(), self._deadlines
        if moment - max(self._last_look, deadlines.last_output) < self._pause(moment):
            return
        from turnout.attempt.traffic import Traffic  # imported late, as a short run never needs it

        self._traffic, self._last_look = self._traffic or Traffic(self._child.pid), moment
        is_streaming = self._traffic.is_streaming()
        deadlines.sees_traffic = is_streaming is not None
        if is_streaming:
            deadlines.last_output = moment
            if not self._transcript.has_ended:
                self._note(self._transcript.take([Activity()], self._context.clock()))

    def _note(self, events: Iterable[Event]) -> None:
        transcript = self._transcript
        self._deadlines.note(events, self._listening.read())
        self._signs += events
        self._overrun.note(events)
        kind = transcript.warning.kind if transcript.warning and not transcript.failure else None
        if kind in FAILURES and kind != self._announced:
            does = "is retrying" if transcript.adapter.speaks else "reports"
            self._signs.append(Notice(f"  the CLI {does}: {FAILURES[kind].summary}"))
        self._announced = kind


def _is_a_failed_tool(sign: Sign) -> bool:
    return isinstance(sign, ToolResult) and sign.failed and not sign.denied
