"""The anchor: a note, kept outside the log, of the last record that this machine wrote to it.

A log whose end was cut off still has valid links. Only the anchor shows that records are missing.
"""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from turnout.audit.key import Key
from turnout.audit.segments import Segment
from turnout.base.files import Descriptor

# An anchor always has the same length and fits in one disk sector, so a crash cannot leave it half overwritten.
_FORMAT = b"turnout-anchor 1 %b %016d %016d %b "
_PATTERN = re.compile(rb"(turnout-anchor 1 (\S{16}) (\d{16}) (\d{16}) (\w{64}) )(\w{64})\n")


class Anchor(NamedTuple):
    """A record's HMAC, with its file and its bytes in that file."""

    segment: str
    start: int
    end: int
    hmac: bytes

    def is_in(self, log: list[Segment]) -> bool:
        return any(self._is_in(each) for each in reversed(log) if each.name == self.segment)

    def _is_in(self, segment: Segment) -> bool:
        length = self.end - 1 - self.start
        with segment.open() as file:
            file.seek(self.start)  # slow in a gzipped file, but after the next append the anchor is in a plain one
            content = file.read(length)
        return len(content) == length and b'"hmac": "%b"' % self.hmac in content


class ForgedAnchor(Exception):
    """The anchor was changed, or was made with another key."""


class AnchorFile:
    """Reads and writes one log's anchor.

    Its path comes from the log's first line, so that it still serves a log that was moved. It also comes from the log's
    folder, because two copies of a log may grow apart.
    """

    def __init__(self, home: Path, first_line: bytes, folder: Path) -> None:
        self._chain = _chain(home, first_line)
        self.path = str(self._chain / name_of(folder))
        self._file: Descriptor | None = None

    def read(self, key: Key) -> Anchor | None:
        """This folder's anchor. A log that was moved or restored here has none, so it gets the latest of any copy."""
        with suppress(FileNotFoundError, NotADirectoryError):
            return _parse(Path(self.path).read_bytes(), key)
        others = (_parse(path.read_bytes(), key) for path in self._chain.glob("*"))
        return max(filter(None, others), default=None)

    def of_the_log_before(self, key: Key) -> Anchor | None:
        """The anchor of the log that this folder held before, if no writer here has yet seen the present one."""
        if os.path.exists(self.path):
            return None
        with suppress(OSError, ForgedAnchor, ValueError):  # there was none, or it had another key
            last = max(self._chain.parent.glob(f"*/{os.path.basename(self.path)}"), key=os.path.getmtime)
            return _parse(last.read_bytes(), key)
        return None

    def write(self, segment: str, start: int, end: int, hmac: bytes, key: Key) -> None:
        content = _FORMAT % (segment.encode(), start, end, hmac)
        if self._file is None:
            self._chain.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._file = Descriptor(self.path, os.O_WRONLY | os.O_CREAT, 0o600)
        os.pwrite(self._file.number, b"%b%b\n" % (content, key.anchor.of(content)), 0)


def hand_over(home: Path, folder: Path, new_folder: Path, first_line_of_what_stays: bytes | None = None) -> None:
    """Note that the folder's log is moving, so that it is not missed there."""
    staying = _chain(home, first_line_of_what_stays or b"")
    for path in list(staying.parent.glob(f"*/{name_of(folder)}")):
        if path.parent != staying:
            with suppress(OSError):  # then it will be missed, which errs on the safe side
                path.rename(path.with_name(name_of(new_folder)))


def name_of(folder: Path) -> str:
    return _name(os.fsencode(os.path.realpath(folder)))


def _chain(home: Path, first_line: bytes) -> Path:
    return home / "turnout" / "anchors" / _name(first_line.rstrip(b"\n"))


def _name(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _parse(content: bytes, key: Key) -> Anchor | None:
    if not content.strip(b"\0"):
        return None  # a crash came between creating it and writing it
    match = _PATTERN.match(content)
    if not match or key.anchor.of(match[1]) != match[6]:
        raise ForgedAnchor
    return Anchor(match[2].decode(), int(match[3]), int(match[4]), match[5])
