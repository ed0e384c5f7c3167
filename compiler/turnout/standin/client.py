"""The program that started us: what it sends, where its output goes, and whether it is still there."""

import os
import re
import select
import signal
import stat
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from time import monotonic

from turnout.agents.fields import Document, get, text
from turnout.attempt.context import Stop
from turnout.standin.messages import message_in
from turnout.standin.real import remark

_CHUNK = 1024 * 1024
_SECONDS_FOR_STDIN = 3
_SECONDS_OF_GRACE = 2.0
_TICK_SECONDS = 0.1


class Client:
    """Nothing here blocks for long: a program may well be writing to us, and not reading, while we write to it."""

    def __init__(self, *, streams: bool) -> None:
        self.inbox: deque[Document] = deque()
        self.has_ended = not streams  # it will send nothing more
        self.fault = ""  # Claude Code's words for a line at which it gives up
        self.lost_output = False
        self._pending = bytearray()
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._writer = Thread(target=self._write_on, daemon=True)
        self._writer.start()
        self._reader, self._parent = select.poll(), None
        with suppress(OSError):
            if stat.S_ISFIFO(mode := os.fstat(1).st_mode) or stat.S_ISSOCK(mode):
                self._reader.register(1, 0)
            # A script may be left to run after its shell has gone, but not the other end of a conversation.
            self._parent = os.getppid() if streams and not stat.S_ISREG(mode) else None
        self.signal, self._stop = 0, Stop()
        for each in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if each != signal.SIGHUP or signal.getsignal(each) != signal.SIG_IGN:  # as under nohup
                signal.signal(each, self._on_signal)

    def new_stop(self) -> Stop:
        """For one run. A signal sets it, and so may whatever else ends that run alone."""
        self._stop = Stop()
        self._stop.signal = self.signal or None
        return self._stop

    def must_end(self) -> bool:
        """A client that has gone, or has sent a line that cannot be read, counts as one that has sent SIGTERM."""
        is_gone = self.lost_output or self._reader.poll(0) or self._parent not in (None, os.getppid())
        if is_gone or (self.fault and not self.inbox):
            self._on_signal(signal.SIGTERM)
        return bool(self.signal)

    def hear_no_more(self) -> None:
        self.inbox.clear()
        self.has_ended = True

    def _on_signal(self, number: int, _: object = None) -> None:
        self.signal, self._stop.signal = self.signal or number, self._stop.signal or number

    def wait(self, seconds: float, readers: Sequence[int] = (), writers: Sequence[int] = ()) -> None:
        """Until one of these descriptors is ready, or the client has sent something. That goes to the inbox."""
        while _is_ready([*readers, *([] if self.has_ended else [0])], writers, seconds):
            if (chunk := _read()) is None:
                return
            self._take(chunk)
            seconds, readers, writers = 0, (), ()
            if self.inbox:
                return

    def write(self, data: bytes) -> None:
        self._outbox.put(data)

    def finish(self) -> None:
        """Waits until all is written, or for a short while after a signal."""
        self._outbox.put(None)
        grace = _SECONDS_OF_GRACE
        while self._writer.is_alive() and grace > 0:
            self._writer.join(_TICK_SECONDS)
            grace -= _TICK_SECONDS * bool(self.signal)

    def _take(self, chunk: bytes) -> None:
        self._pending += chunk
        if chunk and b"\n" not in chunk:
            return
        *lines, rest = self._pending.split(b"\n") if chunk else [self._pending, bytearray()]
        self._pending, self.has_ended = rest, not chunk
        for line in map(bytes, filter(bytearray.strip, lines)):
            message = message_in(line)
            if fault := _fault_in(line, message):
                self.inbox = deque(each for each in self.inbox if each.get("type") != "user")
                self.fault, self.has_ended = fault, True
                return
            self.inbox.append(message or {})
            self.has_ended |= text(message, "request", "subtype") == "end_session"

    def _write_on(self) -> None:
        while (data := self._outbox.get()) is not None:
            left = memoryview(data)
            while left and not self.lost_output:
                try:
                    left = left[os.write(1, left) :]
                except BlockingIOError:
                    select.select([], [1], [])
                except OSError:
                    self.lost_output = True


def piped_prompt() -> str:
    """What Claude Code would read of stdin. Many programs leave that open, and never write to it."""
    if os.isatty(0):
        return ""
    data, deadline = bytearray(), monotonic() + _SECONDS_FOR_STDIN
    while _is_ready([0], [], None if data else max(deadline - monotonic(), 0)):
        if (chunk := _read()) == b"":
            return data.decode("utf-8-sig", "replace")
        data += chunk or b""
    remark(
        f"Warning: no stdin data received in {_SECONDS_FOR_STDIN}s, proceeding without it. If piping from a slow "
        "command, redirect stdin explicitly: < /dev/null to skip, or wait longer."
    )
    return ""


def _is_ready(readers: Sequence[int], writers: Sequence[int], seconds: float | None) -> bool:
    """Whether stdin is. It returns as soon as any of them is."""
    return 0 in select.select(readers, writers, [], seconds)[0]


def _read() -> bytes | None:
    try:
        return os.read(0, _CHUNK)
    except BlockingIOError:
        return None
    except OSError:  # `nohup` leaves a stdin that cannot be read
        return b""


def _fault_in(line: bytes, message: Document | None) -> str:
    if message is None:
        words = line.decode(errors="replace").strip()
        kind = re.match(r'\{\s*"type"\s*:\s*"(\w{1,40})"', words)
        facts = f"type={kind[1] if kind else 'unknown'}, {len(words)} chars"
        return f"Error parsing streaming input line ({facts}): SyntaxError"
    if message.get("type") == "control_request" and not message.get("request"):
        return "Error: Missing request on control_request"
    if message.get("type") == "user" and get(message, "message", "role") != "user":
        return f"Error: Expected message role 'user', got '{text(message, 'message', 'role')[:40] or 'undefined'}'"
    return ""
