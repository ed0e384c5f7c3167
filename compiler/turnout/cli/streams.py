"""Replacements for stdin, stdout and stderr.

They lose no data when a descriptor is non-blocking, and a program that stops reading cannot keep a job from ending.
They never change a descriptor's flags, as other processes share those.
"""

import errno
import io
import os
import time
from _thread import allocate_lock  # `threading` is slower to import
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from turnout.base import awake

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

_TICK_SECONDS = 0.1
_GRACE_SECONDS = 2.0  # how much longer to wait for a reader once it is time to end
_MOST_UNREAD_REMARKS = 1024 * 1024  # in bytes
_CHUNK = 65536
_ERASE = b"\r\x1b[J"  # all that is below too, as a terminal that is made narrower may fold the line


def _is_ready(descriptor: int, *, to_write: bool, seconds: float | None = None) -> bool:
    import select  # imported here, as few commands ever wait

    readers, writers = ([], [descriptor]) if to_write else ([descriptor], [])
    return any(select.select(readers, writers, [], seconds))


def has_input_within(seconds: float, must_end: Callable[[], bool]) -> bool:
    """Whether stdin has a byte or has ended by then. It is also true if `must_end()` becomes true first."""
    deadline = awake.now() + seconds
    while not (_is_ready(0, to_write=False, seconds=_TICK_SECONDS) or must_end()):
        if awake.now() >= deadline:
            return False
    return True


def has_unread_input() -> bool:
    """Whether bytes are waiting on stdin now. It takes none, as they may be meant for another program."""
    import fcntl
    import termios

    try:
        return not os.isatty(0) and any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    except OSError:
        return False


def read_input(most: int, must_end: Callable[[], bool]) -> bytes | None:
    """Reads stdin to its end, or to about `most` bytes. None if `must_end()` becomes true first."""
    data = bytearray()
    while len(data) < most:
        if must_end():
            return None
        if _is_ready(0, to_write=False, seconds=_TICK_SECONDS):
            try:
                chunk = os.read(0, _CHUNK)
            except BlockingIOError:
                continue
            except OSError as error:
                if error.errno != errno.EBADF:  # `nohup` leaves a stdin that cannot be read
                    raise
                break
            if not chunk:
                break
            data += chunk
    return bytes(data)


class _Stream(io.RawIOBase):
    def __init__(self, descriptor: int, name: str) -> None:
        self._descriptor, self.name = descriptor, name

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)


class Inlet(_Stream):
    """Stdin. If the descriptor is non-blocking and has no data yet, a read waits, and does not report the end."""

    def __init__(self) -> None:
        super().__init__(0, "<stdin>")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        while True:
            try:
                return os.readv(0, [buffer])
            except BlockingIOError:
                _is_ready(0, to_write=False)


class _Outlet(_Stream):
    """The base of stdout and stderr. It writes every byte that it is given, until the first error.

    Once `must_end` is set, a thread does the writing, because a blocked write cannot be given a time limit.
    """

    def __init__(self, descriptor: int, name: str) -> None:
        super().__init__(descriptor, name)
        self.must_end: Callable[[], bool] | None = None
        self._error: OSError | None = None
        self._backlog: _Backlog | None = None
        self._grace = _GRACE_SECONDS

    def writable(self) -> bool:
        return True

    def _put(self, data: bytes) -> None:
        if self.must_end:
            self._backlog = self._backlog or _Backlog(self._write_all)
            self._backlog.add(data)
        else:
            self._write_all(data)

    def _write_all(self, data: bytes) -> None:
        left = memoryview(data)
        while left and not self._error:
            try:
                left = left[os.write(self._descriptor, left) :]
            except BlockingIOError:
                _is_ready(self._descriptor, to_write=True)
            except OSError as error:
                self._error = error

    def _catch_up(self, is_late: Callable[[], bool]) -> bool:
        """Waits for the backlog to be written. False once `is_late()` has been true for the whole grace period."""
        while self._backlog and self._backlog.size:
            if self._grace <= 0:
                return False
            started = time.monotonic()
            self._backlog.wait(_TICK_SECONDS)
            self._grace -= (time.monotonic() - started) * is_late()
        return True


class Remarks(_Outlet):
    """Stderr. If it is closed, full or not being read, lines are dropped, so that logging cannot end or stall a job."""

    def __init__(self) -> None:
        super().__init__(2, "<stderr>")
        self._dropped = 0
        self._lock, self._is_in_mid_line = allocate_lock(), False
        self._live_line: bytes | None = None  # empty while it waits to be drawn again

    def write(self, data: "ReadableBuffer") -> int:
        data = bytes(data)
        with self._lock:
            if self._backlog and self._backlog.size > _MOST_UNREAD_REMARKS:
                self._dropped += data.count(b"\n")
            else:
                if self._live_line is not None and not self._is_in_mid_line:
                    self._live_line = b""
                    self._put(_ERASE)  # even if ours is gone, as several jobs may share a terminal
                self._admit_losses()
                self._put(data)
                self._is_in_mid_line = not data.endswith(b"\n") if data else self._is_in_mid_line
        return len(data)

    def draw(self, line: bytes) -> None:
        """Puts a line on a terminal in place of the last one, until the next write. A stalled terminal is sent none.

        The cursor stays at its start, which is then found again after a resize.
        """
        with self._lock:
            if line != self._live_line and not (self._is_in_mid_line or (self._backlog and self._backlog.size)):
                self._live_line = line
                self._put(_ERASE + line + b"\r")

    def end_the_live_line(self, *, erase: bool) -> None:
        with self._lock:
            if erase and self._live_line:
                self._put(_ERASE)
            self._live_line = None

    def finish(self) -> None:
        """Waits briefly for unwritten lines. If stdout goes to the same reader, waits as long as stdout would."""
        if must_end := self.must_end:
            self._admit_losses()
            self._catch_up(must_end if os.path.sameopenfile(1, 2) else lambda: self._is_stalled() or must_end())

    def _is_stalled(self) -> bool:
        return bool(self._backlog and time.monotonic() - self._backlog.moved_at > _TICK_SECONDS)

    def _admit_losses(self) -> None:
        dropped, self._dropped = self._dropped, 0
        if dropped:
            self._put(b"turnout: stderr was not being read, so lines were dropped here: %d.\n" % dropped)


class Results(_Outlet):
    """Stdout."""

    def __init__(self, remarks: Remarks) -> None:
        super().__init__(1, "<stdout>")
        self._remarks = remarks
        self.was_cut = False  # some output was not written, because the reader stalled

    def write(self, data: "ReadableBuffer") -> int:
        """Ignores a closed pipe, which only means that the reader wants no more. A full disk still raises OSError."""
        data = bytes(data)
        try:
            self.send(data)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.ECONNRESET):
                raise
        return len(data)

    def send(self, data: bytes) -> None:
        """Like `write`, but raises OSError for a closed pipe too. After one failure, it does nothing."""
        if self._error or self.was_cut or not data:
            return
        if self.must_end and os.path.sameopenfile(1, 2):
            self._remarks.finish()  # stderr has the same reader, so write its lines first to keep the order
        self._put(data)
        self.was_cut = bool(self.must_end and not self._catch_up(self.must_end))
        if self._error:
            raise self._error


class _Backlog:
    """Bytes that a thread writes in order. The process can exit while that thread is blocked."""

    def __init__(self, write: Callable[[bytes], None]) -> None:
        from threading import Condition, Thread  # imported here, as only a job needs a thread

        self._write, self._changed = write, Condition()
        self._parts: deque[bytes] = deque()
        self.size, self.moved_at = 0, time.monotonic()
        Thread(target=self._work, daemon=True).start()

    def add(self, data: bytes) -> None:
        with self._changed:
            self._parts.append(data)
            self.size += len(data)
            self._changed.notify_all()

    def wait(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self.size, seconds)

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._parts)
                data = self._parts.popleft()
            self._write(data)
            with self._changed:
                self.size, self.moved_at = self.size - len(data), time.monotonic()
                self._changed.notify_all()
