"""Finding the log's last good record, and whatever a crash left after it, by reading from the end."""

import hashlib
import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from turnout.audit import records, segments
from turnout.audit.anchor import Anchor, AnchorFile, ForgedAnchor
from turnout.audit.key import Key, UnusableKey, wrong_key
from turnout.audit.records import Event
from turnout.audit.segments import Segment

# If this many whole records in a row have a bad HMAC, the key is wrong. A crash would not do that.
_MISMATCHES_TRIED = 16


class Tear(NamedTuple):
    """The details of a `chain.torn_record`."""

    segment: str
    byte_offset: int
    verified_prefix_offset: int
    torn_bytes_sha256: str
    tear_class: str


class Tail(NamedTuple):
    """How the log ends. `head` is the HMAC of its last good record."""

    head: bytes
    tear: Tear | None
    ends_in_newline: bool


def inspect_end(log: list[Segment], key: Key | None, anchor_file: AnchorFile) -> tuple[Tail, list[Event]] | None:
    """The tail, and the records that would put its damage on record. None when the log does not match the key."""
    anchor, forged = None, False
    try:
        anchor = anchor_file.read(key) if key else None
    except ForgedAnchor:
        forged = True
    except OSError:
        pass  # writing the anchor will fail too, and the writer warns of that
    tail = _find_tail(log, key, key_is_proven=anchor is not None)
    if tail is None:
        return None
    anchor = (key and anchor_file.of_the_log_before(key)) or anchor
    return tail, _damage(tail, anchor, log, anchor_is_forged=forged)


def why_nothing_matches(first_line: bytes, key_path: Path) -> UnusableKey:
    if first_line.endswith(b"\r\n"):
        return UnusableKey("The log's lines end in CRLF, and were signed with LF. Convert its line ends back.")
    return wrong_key(key_path)


def _damage(tail: Tail, anchor: Anchor | None, log: list[Segment], *, anchor_is_forged: bool) -> list[Event]:
    events, lost = [], anchor if anchor and not anchor.is_in(log) else None
    if tear := tail.tear:
        events.append(records.event(records.TORN, "audit-log", "audit_segment", tear.segment, tear._asdict()))
        if anchor and anchor.segment == tear.segment and anchor.start >= tear.verified_prefix_offset:
            # If the anchor names the first torn record, nothing was lost but the tear, so there is no truncation.
            lost = anchor if anchor.start > tear.verified_prefix_offset else None
    if lost or anchor_is_forged:
        events.append(truncation(tail, lost.segment if lost else log[-1].name, lost))
    return events


def truncation(tail: Tail, segment: str, lost: Anchor | None) -> Event:
    details = {"segment": segment, "byte_offset": lost and lost.end, "found_head": tail.head.decode()}
    details["expected_head"] = lost.hmac.decode() if lost else None
    return records.event(records.TRUNCATED, "audit-log", "audit_segment", segment, details)


def _find_tail(log: list[Segment], key: Key | None, *, key_is_proven: bool) -> Tail | None:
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
