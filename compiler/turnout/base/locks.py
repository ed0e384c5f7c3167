"""Locks on files. Each excludes both threads and processes, and is freed if its holder dies."""

import errno
import fcntl
import os
import time
import weakref
from _thread import LockType, allocate_lock  # `threading` is slower to import
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from turnout.base import awake, forks

PATIENCE_SECONDS = 60.0
# Even a job that must end waits this long for a lock, so that a briefly busy lock does not lose the job's last record.
_SHORTEST_WAIT_SECONDS = 1.0
_SECONDS_BETWEEN_LOOKS = 0.25
_SECONDS_OF_RIGHT_OF_WAY = 0.0002
_LONGEST_BRIEF_HOLD_SECONDS = 1.5
_MARK_BYTES = _MARK_OFFSET = 8  # a mark is a process id and four random bytes. What comes before it is the caller's

_must_end: ContextVar[Callable[[], bool] | None] = ContextVar("must_end", default=None)

# An flock cannot be waited for with a time limit, so it has to be polled. This process's threads therefore sleep in a
# queue for each file, and only the first of them polls.
_queues: dict[str, "_Queue"] = {}
os.register_at_fork(after_in_child=_queues.clear)  # the threads that were in them do not exist in the child


class GaveUp(TimeoutError):
    """The wait for a lock was ended by `giving_up_when`."""


@contextmanager
def giving_up_when(must_end: Callable[[], bool]) -> Iterator[None]:
    """Inside, this thread stops waiting for a lock once `must_end()` is true, as after a signal or a deadline."""
    token = _must_end.set(must_end)
    try:
        yield
    finally:
        _must_end.reset(token)


class _OpenFile:
    """A lock's open file, which closes when nothing refers to it any more.

    A forked child has new queues, so `queue` tells whether the file was opened in this process or before a fork.
    """

    def __init__(self, path: str, flags: int, mode: int, queue: "_Queue") -> None:
        with forks.held_off:
            self.number, self.queue = os.open(path, flags, mode), queue
            forks.private.add(self.number)
        self.close = weakref.finalize(self, _close, self.number)
        self.close.atexit = False


def _close(descriptor: int) -> None:
    forks.private.discard(descriptor)
    os.close(descriptor)


class Lock:
    """A lock on one file. `with` takes it and gives the file's descriptor, or raises TimeoutError after `patience`.

    Threads may share one Lock. `keep_open` saves opening the file each time, but the caller must then use `confirm` to
    notice that the file was replaced.

    A `brief` lock is only ever held for a moment, so an idle holder that keeps it is stopped or hangs. Each holder
    marks the file, which tells such a holder from a long line of healthy ones. A process waits for it only once.
    """

    def __init__(
        self,
        path: str,
        flags: int,
        mode: int = 0o600,
        *,
        shared: bool = False,
        keep_open: bool = False,
        brief: bool = False,
        patience: float | None = None,
    ) -> None:
        self._path, self._flags, self._mode, self._keep_open = path, flags, mode, keep_open
        self._kind = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB
        self._patience = PATIENCE_SECONDS if patience is None else patience
        self._brief = brief
        self._file: _OpenFile | None = None

    def __enter__(self) -> int:
        queue = _queues.get(self._path) or _queues.setdefault(self._path, _Queue())
        waiting_since = None if queue.turn.acquire(False) else queue.wait_for_turn(self._patience)
        file = self._file
        try:
            if file is None or file.queue is not queue:
                file = self._file = _OpenFile(self._path, self._flags, self._mode, queue)
            try:
                fcntl.flock(file.number, self._kind)
            except BlockingIOError:
                self._poll(file, waiting_since or awake.now())
            if self._brief:
                with suppress(OSError):
                    os.pwrite(file.number, os.getpid().to_bytes(4) + os.urandom(4), _MARK_OFFSET)
        except BaseException:
            self._forget()
            queue.turn.release()
            raise
        self._held = file
        return file.number

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        file = self._held
        try:
            # Closing is not enough: a program that another thread is just starting shares the lock until its exec.
            fcntl.flock(file.number, fcntl.LOCK_UN)
        finally:
            if kind or not self._keep_open:
                self._forget()
            file.queue.turn.release()

    def confirm(self) -> None:
        """Raise FileNotFoundError if the locked file was deleted or replaced, as the lock then excludes nobody."""
        if not os.path.samestat(os.fstat(self._held.number), os.stat(self._path)):
            raise FileNotFoundError(errno.ENOENT, "The lock was replaced", self._path)

    def _poll(self, file: _OpenFile, since: float) -> None:
        pause = 0.0001
        while True:
            time.sleep(pause)
            stuck_for = file.queue.seconds_stuck(file.number) if self._brief else 0
            try:
                return fcntl.flock(file.number, self._kind)
            except BlockingIOError:
                _check_patience(since, self._patience)
            if stuck_for >= _LONGEST_BRIEF_HOLD_SECONDS:
                raise TimeoutError(f"another process has held the lock for {stuck_for:.1f} s") from None
            # A crowd that kept looking often would take the CPU from the holder that it is waiting for.
            pause = min(pause * 2, max(0.005, (awake.now() - since) / 20), 0.05)

    def _forget(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()


class _Queue:
    """This process's threads that want one file. One has the turn, one is next, and the others sleep."""

    def __init__(self) -> None:
        self.turn, self._next = allocate_lock(), allocate_lock()
        self._mark: bytes | None = None
        self._mark_seen_at = 0.0

    def seconds_stuck(self, descriptor: int) -> float:
        """For how long this process has seen one holder, and no sign that it is at work. Call it only with the turn."""
        now, mark = awake.now(), os.pread(descriptor, _MARK_BYTES, _MARK_OFFSET)
        is_overdue = now - self._mark_seen_at >= _LONGEST_BRIEF_HOLD_SECONDS
        if mark != self._mark or (is_overdue and _is_at_work(int.from_bytes(mark[:4]))):
            self._mark, self._mark_seen_at = mark, now
        return now - self._mark_seen_at

    def wait_for_turn(self, patience: float) -> float:
        """Block until this thread has the turn. Returns the time at which the wait began."""
        since = awake.now()
        _take(self._next, since, patience)
        try:
            if not self.turn.acquire(False):
                # Waking a thread takes longer than a whole dispatch. So pause, and let the running thread take the lock
                # a few more times first.
                time.sleep(_SECONDS_OF_RIGHT_OF_WAY)
                _take(self.turn, since, patience)
        finally:
            self._next.release()
        return since


def _is_at_work(pid: int) -> bool:
    """Whether another process is only slow, for want of a CPU or of the disk. Without /proc, nobody can tell."""
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task") if pid != os.getpid() else ():
            with suppress(OSError), open(f"/proc/{pid}/task/{thread}/stat", "rb") as file:
                if file.read().rpartition(b") ")[2][:1] in (b"R", b"D"):
                    return True
    return False


def _take(lock: LockType, since: float, patience: float) -> None:
    step = _SECONDS_BETWEEN_LOOKS if _must_end.get() else patience
    while not lock.acquire(timeout=max(min(step, since + patience - awake.now()), 0)):
        _check_patience(since, patience)


def _check_patience(since: float, patience: float) -> None:
    waited, must_end = awake.now() - since, _must_end.get()
    gives_up = waited >= _SHORTEST_WAIT_SECONDS and must_end and must_end()
    if gives_up or waited >= patience:
        kind = GaveUp if gives_up else TimeoutError
        raise kind(f"another process has held the lock for {waited:.0f} s") from None
