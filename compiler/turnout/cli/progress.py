"""How a running job is shown: a log off a terminal, and on one a live line and a summary."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from turnout.agents.events import Activity, Text
from turnout.attempt.context import Notice, Printed
from turnout.base.text import printable
from turnout.base.times import rfc3339
from turnout.cli import output
from turnout.records.record import WAITING, Checking, Event, Launching, Record
from turnout.records.results import RunResult, Usage

_SECONDS_BETWEEN_FRAMES = 0.25
_STARTING = "starting"


class Progress:
    """With `raw`, the agent's own output may reach the same terminal, so there is no live line."""

    def __init__(self, task_id: str, *, raw: bool) -> None:
        self._task = f"[{task_id}] " if task_id else ""
        self._is_a_log = not os.isatty(2)
        self._is_live = not (self._is_a_log or raw) and output.takes_escape_codes()
        self._record: Record | None = None
        self._action = self._last_notice = _STARTING
        self._started_at = self._heard_at = time.monotonic()

    def watch(self, record: Record) -> None:
        self._record = record

    def tell(self, event: Event) -> None:
        """Off a terminal each line has the time and the task id, as a log is read later and may mix several jobs."""
        self._heard_at = time.monotonic()
        match event:
            case Notice(text) if self._is_a_log:
                output.progress(f"{rfc3339(time.time())} {self._task}{text}")
            case Notice(text, is_passing=True) if self._is_live and _has_the_terminal():
                self._action = text.strip().removeprefix("tool: ")
            case Notice(text):
                self._last_notice = text.strip()
                output.progress(text)
            case Launching():
                self._action = _STARTING
            case Checking():
                self._action = "checking"
            case Activity() | Text() | Printed() if self._action == _STARTING:
                self._action = "working"

    @contextmanager
    def live_line(self) -> Iterator[None]:
        """A thread draws it, so that its clock goes on while the job waits or its agent is silent."""
        if not self._is_live:
            yield
            return
        from threading import Event, Thread

        def draw() -> None:
            while not is_over.wait(_SECONDS_BETWEEN_FRAMES):
                self._draw()

        is_over, thread = Event(), Thread(target=draw, name="turnout-live-line", daemon=True)
        with suppress(RuntimeError):  # if no more threads can be had, the job does without
            thread.start()
        self._is_live = thread.is_alive()
        try:
            yield
        finally:
            is_over.set()
            if self._is_live:
                thread.join()
                output.remarks.end_the_live_line(erase=_has_the_terminal())

    def sum_up(self, result: RunResult) -> None:
        """A log gets none, as a script that joins both streams finds the answer at its end."""
        if not self._is_a_log and self._record:  # with none, no job ran
            from turnout.reports.job_now import summary

            output.progress(summary(result, self._record, time.monotonic() - self._started_at))

    def _draw(self) -> None:
        if not _has_the_terminal():
            output.remarks.end_the_live_line(erase=False)
            return
        with suppress(OSError):  # with no descriptor left, the late imports fail
            output.remarks.draw(self._line())

    def _line(self) -> bytes:
        from turnout.reports.job_now import live_line

        record, now, encoding = self._record, time.monotonic(), sys.stderr.encoding
        is_waiting = record is not None and record.state == WAITING
        element = "waiting" if is_waiting else record.attempts[-1].name if record and record.attempts else "turnout"
        names = (self._task + element, self._last_notice if is_waiting else self._action)
        who, action = (printable(each).encode(encoding, "backslashreplace").decode(encoding) for each in names)
        silence = 0 if is_waiting else now - self._heard_at
        usage = record.usage if record else Usage()
        line = live_line(who, now - self._started_at, action, silence, usage, output.width_of(2) - 1)
        return (f"\x1b[36m{line}\x1b[0m" if output.wants_colour() else line).encode(encoding)


def _has_the_terminal() -> bool:
    """A job in the background must not draw over what its user is typing."""
    try:
        return os.tcgetpgrp(2) == os.getpgrp()
    except OSError:  # it is not our controlling terminal, so there is no background
        return True
