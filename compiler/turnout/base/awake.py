"""The clock that deadlines are on. It stands still while this process is suspended, as by Ctrl-Z or a frozen container.

No signal tells of every kind of suspension. So a thread reads the clock several times a second, and a longer gap
between two readings is time in which nothing here could run. Waiting for a lock or a reader counts as usual.
"""

import os
import sys
import time
from _thread import allocate_lock  # `threading` is slower to import
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_SECONDS_BETWEEN_BEATS = 0.25
_LONGEST_GAP_SECONDS = 0.3
_M_ARENA_MAX = -8  # from malloc.h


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
    """The process has one, and one thread that reads it for as long as any block needs that."""

    def __init__(self) -> None:
        self._stopwatch, self._worked = Stopwatch(), 0.0
        self.forget_threads()

    def forget_threads(self) -> None:
        self._lock = allocate_lock()
        self._blocks: set[object] = set()
        self._stop_the_pulse: Callable[[], None] | None = None

    def read(self) -> float:
        with self._lock:
            return self._read()

    def enter(self, block: object) -> None:
        with self._lock:
            self._read()  # the time before the first block was no suspension
            self._blocks.add(block)
            with suppress(RuntimeError):  # if no more threads can be had, the job does without
                self._stop_the_pulse = self._stop_the_pulse or _start_a_pulse()

    def leave(self, block: object) -> None:
        with self._lock:
            self._read()
            self._blocks.discard(block)
            if self._blocks:
                return
            stop, self._stop_the_pulse = self._stop_the_pulse, None
        if stop:
            stop()

    def _read(self) -> float:
        # A long computation can keep the pulse's thread from running, but then this process was awake.
        before, self._worked = self._worked, time.process_time()
        return self._stopwatch.read(max(self._worked - before, 0) if self._stop_the_pulse else float("inf"))


_clock = _Clock()
os.register_at_fork(after_in_child=_clock.forget_threads)


def now() -> float:
    """As `time.monotonic`, less the suspensions that came while some thread was in `skipping_suspensions`."""
    return _clock.read()


@contextmanager
def skipping_suspensions() -> Iterator[None]:
    """Keeps a pulse, by which `now` can tell a suspension from a wait. Blocks may nest and overlap."""
    block = object()
    try:
        _clock.enter(block)
        yield
    finally:
        _clock.leave(block)


def _start_a_pulse() -> Callable[[], None]:
    """Returns the function that stops it."""
    import threading  # routing does not pay for it

    running = allocate_lock()  # to wait for a bare lock costs less than for an Event
    running.acquire()

    def beat() -> None:
        while not running.acquire(timeout=_SECONDS_BETWEEN_BEATS):
            now()

    def stop() -> None:
        running.release()
        thread.join()

    thread = threading.Thread(target=beat, name="turnout-pulse", daemon=True)
    _spare_the_address_space()
    thread.start()
    return stop


def _spare_the_address_space() -> None:
    """glibc reserves 64 MiB for each thread's own heap. Under `ulimit -v`, a job may need that for its output."""
    import resource

    if sys.platform == "linux" and resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        with suppress(ImportError, OSError, AttributeError):  # not glibc
            import ctypes

            ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
