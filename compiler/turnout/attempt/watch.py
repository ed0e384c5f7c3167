"""Watching an agent's process until it exits, or has to be ended."""

import signal
from collections.abc import Iterable
from typing import TYPE_CHECKING

from turnout.attempt.deadlines import Deadlines
from turnout.attempt.job import DEADLINE, INTERRUPTED, Ending, Hooks, Job
from turnout.attempt.session_file import SessionFile
from turnout.attempt.transcript import Transcript
from turnout.attempt.verdict import verdict_on
from turnout.base import awake
from turnout.base.process import STDOUT, Child
from turnout.clis.events import Activity, Event, Retry
from turnout.clis.failures import FAILURES, OK, TASK_FAILED, Verdict

if TYPE_CHECKING:
    from turnout.attempt.traffic import Traffic

_TICK_SECONDS = 0.1


class Watch:
    """Feeds a running agent's output to its transcript, and ends the agent on a signal or a missed deadline."""

    def __init__(
        self, job: Job, child: Child, transcript: Transcript, session: SessionFile | None, hooks: Hooks
    ) -> None:
        self._job, self._child, self._transcript, self._session, self._hooks = job, child, transcript, session, hooks
        # The agent is not to blame for time in which nobody listened, as while we wait for a lock or for our reader.
        self._listening = awake.Stopwatch()
        limits, started = job.limits, self._listening.read()
        self._deadlines = Deadlines(transcript, limits, hooks.has_fallback, started)
        shortest = min(limits.first_output_seconds, limits.silence_seconds, 2 * limits.patience_seconds)
        self._seconds_between_looks = min(shortest / 10, 1)
        self._traffic: Traffic | None = None
        self._last_look = started
        self._announced: str | None = None

    def until_over(self, deadline: float) -> Ending:
        """`deadline` is on the clock of `awake`."""
        child, job = self._child, self._job
        while child.exit_code is None:
            for stream, chunk in child.read(_TICK_SECONDS):
                self._take(stream, chunk)
            self._follow_session()
            self._look_at_the_network()
            self._hooks.on_tick(self._transcript)
            if job.stop.signal:
                child.end(job.stop.signal, grace=5)
                return Ending(Verdict(TASK_FAILED, message="interrupted"), cut_short=INTERRUPTED)
            if awake.now() >= deadline:
                return Ending(Verdict(TASK_FAILED, message="the run's deadline has passed"), cut_short=DEADLINE)
            if verdict := self._deadlines.overdue(self._listening.read()):
                child.end(signal.SIGTERM, grace=1)
                self._follow_session(at_the_end=True)
                return Ending(verdict_on(self._transcript, 0, job.clock()) if verdict.kind == OK else verdict)
        self._catch_up()
        self._note(self._transcript.finish(job.clock()))
        self._follow_session(at_the_end=True)
        verdict = verdict_on(self._transcript, child.exit_code, job.clock(), saw_it_all=True)
        # A server that the agent was asked to start may keep running, unless another agent will take over.
        child.end(spare_daemons=verdict.certain and not verdict.fails_over)
        return Ending(verdict, child.exit_code)

    def _take(self, stream: str, chunk: bytes) -> None:
        job, transcript = self._job, self._transcript
        if stream == STDOUT:
            job.on_stdout(chunk)
        feed = transcript.feed_stdout if stream == STDOUT else transcript.feed_stderr
        self._note(feed(chunk, job.clock()))
        self._deadlines.last_output = self._listening.read()

    def _catch_up(self) -> None:
        for stream, chunk in self._child.drain():
            self._take(stream, chunk)

    def _follow_session(self, *, at_the_end: bool = False) -> None:
        transcript = self._transcript
        batches = self._session.new_batches(transcript.session, at_the_end=at_the_end) if self._session else ()
        for records in batches:
            if not at_the_end:
                self._catch_up()  # what the CLI printed before it wrote these records must be taken before them
            for event in (each for record in records for each in transcript.output.reader.session_record(record)):
                # A retry in the session file is out of date if the model has answered since.
                if transcript.awaits_model or not isinstance(event, Retry):
                    self._note(transcript.take([event], self._job.clock()))

    def _look_at_the_network(self) -> None:
        moment, deadlines = self._listening.read(), self._deadlines
        if moment - max(self._last_look, deadlines.last_output) < self._seconds_between_looks:
            return
        from turnout.attempt.traffic import Traffic  # imported late, as a short run never needs it

        self._traffic, self._last_look = self._traffic or Traffic(self._child.pid), moment
        is_streaming = self._traffic.is_streaming()
        deadlines.sees_traffic = is_streaming is not None
        if is_streaming:
            deadlines.last_output = moment
            if not self._transcript.has_ended:
                deadlines.note(self._transcript.take([Activity()], self._job.clock()), moment)

    def _note(self, events: Iterable[Event]) -> None:
        transcript, say = self._transcript, self._job.on_progress
        self._deadlines.note(events, self._listening.read())
        for event in events:
            self._hooks.on_event(event)
        kind = transcript.warning.kind if transcript.warning and not transcript.failure else None
        if kind in FAILURES and kind != self._announced:
            say(f"  the CLI {'is retrying' if transcript.adapter.speaks else 'reports'}: {FAILURES[kind].summary}")
        self._announced = kind
