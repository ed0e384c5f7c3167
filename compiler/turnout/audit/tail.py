"""Finding where the chain ends, and what a crash left after it, by reading from the end."""

import hashlib
import os
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from turnout.audit import records, segments
from turnout.audit.key import Key
from turnout.audit.segments import Segment

# This many whole records in a row with a bad HMAC are a wrong key, not a tear.
_MISMATCHES_TRIED = 16


class Tear(NamedTuple):
    """The details of a `chain.torn_record`."""

    segment: str
    byte_offset: int
    verified_prefix_offset: int
    torn_bytes_sha256: str
    tear_class: str


class Tail(NamedTuple):
    head: bytes
    tear: Tear | None
    ends_in_newline: bool


def find_tail(log: list[Segment], key: Key | None, *, key_is_proven: bool) -> Tail | None:
    """None when the records do not match the key."""
    head, good_end, mismatches = records.GENESIS, 0, 0
    last_line, tear_class = b"\n", records.UNTERMINATED
    for segment, offset, line in _lines_from_the_end(log):
        record, flaw = records.examine(line, key)
        newest = segment is log[-1] and segment.live
        if newest and offset + len(line) == os.path.getsize(segment.path):
            last_line, tear_class = line, flaw or tear_class
        if record and not flaw:
            head, good_end = record["hmac"].encode(), offset + len(line) if newest else 0
            break
        mismatches += record is not None
        if mismatches == _MISMATCHES_TRIED and not key_is_proven:
            return None
    if mismatches and head == records.GENESIS and not key_is_proven:
        return None
    ends_in_newline = last_line.endswith(b"\n")
    intact = ends_in_newline and tear_class == records.UNTERMINATED
    return Tail(head, None if intact else _tear(log[-1], good_end, tear_class), ends_in_newline)


def _lines_from_the_end(log: list[Segment]) -> Iterator[tuple[Segment, int, bytes]]:
    for segment in reversed(log):
        with segment.open() as file:
            if segment.live:
                for offset, line in segments.lines_backwards(file.fileno(), file.seek(0, os.SEEK_END)):
                    yield segment, offset, line
            else:
                for line in reversed(deque(segments.lines(file), _MISMATCHES_TRIED)):
                    yield segment, 0, line


def _tear(segment: Segment, good_end: int, tear_class: str) -> Tear:
    with open(segment.path, "rb") as file:
        file.seek(good_end)
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        return Tear(segment.name, file.tell(), good_end, digest, tear_class)
