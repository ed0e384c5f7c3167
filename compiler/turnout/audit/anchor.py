"""The last head that was written here, kept outside the log: a chain cannot show that its end was cut off."""

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from turnout.audit.key import Key
from turnout.audit.segments import Segment
from turnout.base.files import Descriptor

# Always the same length and within one sector, so that overwriting it in place cannot tear it.
_FORMAT = b"turnout-anchor 1 %b %016d %016d %b "
_PATTERN = re.compile(rb"(turnout-anchor 1 (\S{16}) (\d{16}) (\d{16}) (\w{64}) )(\w{64})\n")


class Anchor(NamedTuple):
    """A record, and where it was put."""

    segment: str
    start: int
    end: int
    hmac: bytes

    def is_in(self, log: list[Segment]) -> bool:
        return any(self._is_in(each) for each in reversed(log) if each.name == self.segment)

    def _is_in(self, segment: Segment) -> bool:
        length = self.end - 1 - self.start
        with segment.open() as file:
            file.seek(self.start)  # this streams an archive, but the next append moves the anchor out of it
            content = file.read(length)
        return len(content) == length and b'"hmac": "%b"' % self.hmac in content


class ForgedAnchor(Exception):
    """The anchor was changed, or was made with another key."""


class AnchorFile:
    """Keyed by the chain's first line, so a new chain is no alarm, and then by folder, as copies may diverge."""

    def __init__(self, home: Path, first_line: bytes, folder: Path) -> None:
        self._chain = home / "turnout" / "anchors" / _name(first_line.rstrip(b"\n"))
        self.path = str(self._chain / _name(os.fsencode(os.path.realpath(folder))))
        self._file: Descriptor | None = None

    def read(self, key: Key) -> Anchor | None:
        """This folder's anchor. A log that was moved or restored here answers to the chain's latest."""
        with suppress(FileNotFoundError, NotADirectoryError):
            return _parse(Path(self.path).read_bytes(), key)
        others = (_parse(path.read_bytes(), key) for path in self._chain.glob("*"))
        return max(filter(None, others), default=None)

    def write(self, segment: str, start: int, end: int, hmac: bytes, key: Key) -> None:
        content = _FORMAT % (segment.encode(), start, end, hmac)
        if self._file is None:
            self._chain.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._file = Descriptor(self.path, os.O_WRONLY | os.O_CREAT, 0o600)
        os.pwrite(self._file.number, b"%b%b\n" % (content, key.anchor.of(content)), 0)


def _name(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _parse(content: bytes, key: Key) -> Anchor | None:
    if not content.strip(b"\0"):
        return None  # a crash came between creating it and writing it
    match = _PATTERN.match(content)
    if not match or key.anchor.of(match[1]) != match[6]:
        raise ForgedAnchor
    return Anchor(match[2].decode(), int(match[3]), int(match[4]), match[5])
