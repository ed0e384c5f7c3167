"""The clock that deadlines are on. It stands still while this process is suspended, as by Ctrl-Z or a frozen container.

No signal tells of every kind of suspension. So a thread reads the clock several times a second, and a longer gap
between two readings is time in which nothing here could run. Waiting for a lock or a reader counts as usual.
"""

import os
import time
from _thread import allocate_lock  # `threading` is slower to import
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_SECONDS_BETWEEN_BEATS = 0.1
_LONGEST_GAP_SECONDS = 0.3


class Stopwatch:
    """Counts only the time during which it is being read. Of a longer gap between readings, it counts the start."""

    def __init__(self) -> None:
        self._read_at = time.monotonic()
        self.missed = 0.0

    def read(self, excused: float = 0) -> float:
        """`excused` is how much more of the gap since the last reading to count."""
        moment = time.monotonic()
        self.missed += max(moment - self._read_at - _LONGEST_GAP_SECONDS - excused, 0)
        self._read_at = moment
        return moment - self.missed


class _Clock:
    def __init__(self) -> None:
        self._stopwatch, self._worked = Stopwatch(), 0.0
        self.forget_threads()

    def forget_threads(self) -> None:
        self._lock = allocate_lock()
        self.pulses: set[object] = set()

    def read(self) -> float:
        with self._lock:
            # A long computation can keep the pulse's thread from running, but then this process was awake.
            before, self._worked = self._worked, time.process_time()
            return self._stopwatch.read(max(self._worked - before, 0) if self.pulses else float("inf"))


_clock = _Clock()
os.register_at_fork(after_in_child=_clock.forget_threads)


def now() -> float:
    """As `time.monotonic`, less the suspensions that came while some thread was in `skipping_suspensions`."""
    return _clock.read()


@contextmanager
def skipping_suspensions() -> Iterator[None]:
    """Keeps a pulse, by which `now` can tell a suspension from a wait. Blocks may nest and overlap."""
    import threading  # routing does not pay for it

    is_over = threading.Event()

    def beat() -> None:
        while not is_over.wait(_SECONDS_BETWEEN_BEATS):
            now()

    pulse = threading.Thread(target=beat, name="turnout-pulse", daemon=True)
    now()  # the time before this block was no suspension
    with suppress(RuntimeError):  # if no more threads can be had, the job does without
        pulse.start()
        _clock.pulses.add(pulse)
    try:
        yield
    finally:
        now()
        _clock.pulses.discard(pulse)
        is_over.set()
        if pulse.is_alive():
            pulse.join()
