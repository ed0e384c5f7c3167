"""A real pseudo-terminal, and what a person would see on it."""

import fcntl
import os
import pty
import select
import struct
import termios
import time

import pyte

_ROWS = 300


class Terminal:
    """It is the controlling terminal of what it starts, so keys and resizes become signals."""

    def __init__(self, width):
        self._ours, self._theirs = pty.openpty()
        self.screen, self.printed = pyte.Screen(width, _ROWS), b""
        self._stream = pyte.ByteStream(self.screen)
        self.resize(width)

    def resize(self, width):
        self.screen.resize(columns=width)
        fcntl.ioctl(self._ours, termios.TIOCSWINSZ, struct.pack("HHHH", _ROWS, width, 0, 0))

    def start(self, site, *arguments, **options):
        def take_the_terminal():
            fcntl.ioctl(2, termios.TIOCSCTTY, 0)

        streams = {"stdout": self._theirs, "stderr": self._theirs}
        self.process = site.start(*arguments, start_new_session=True, preexec_fn=take_the_terminal, **streams | options)
        os.close(self._theirs)
        return self

    def type(self, keys):
        os.write(self._ours, keys)

    def read(self, seconds=0.1):
        """False once nothing can write to it any more."""
        if not select.select([self._ours], [], [], seconds)[0]:
            return True
        try:
            data = os.read(self._ours, 65536)
        except OSError:  # Linux's end of file
            return False
        self.printed += data
        self._stream.feed(data)
        return bool(data)

    def wait_for(self, condition):
        deadline = time.monotonic() + 60
        while not condition(self.lines):
            is_open = self.read()
            assert is_open, self.lines
            assert time.monotonic() < deadline, self.lines

    def finish(self):
        """Reads to the end, and gives the exit code."""
        deadline = time.monotonic() + 300
        while self.read():
            assert time.monotonic() < deadline, self.lines
        os.close(self._ours)
        return self.process.wait()

    @property
    def lines(self):
        rows, columns = self.screen.buffer, range(self.screen.columns)
        used = range(max(rows, default=-1) + 1)
        return "\n".join("".join(rows[y][x].data for x in columns).rstrip() for y in used).rstrip().splitlines()
