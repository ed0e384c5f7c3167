"""Checking a whole log in constant memory: each HMAC, each link, each decision, and that its end is not cut off."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from turnout.audit import records, replay, segments
from turnout.audit.anchor import Anchor, AnchorFile, ForgedAnchor
from turnout.audit.findings import RESTORE, SIGN_OFF, Damage, Finding, Findings, describe_tear
from turnout.audit.key import Key, key_path, wrong_key
from turnout.audit.records import Record
from turnout.audit.repeats import Repeat, Repeats
from turnout.audit.segments import Segment
from turnout.base import places
from turnout.base.locks import Lock

_LINES_PER_PROGRESS_REPORT = 4096


class Entry(NamedTuple):
    """A parsed record and its place. It is `verified` if its HMAC and its decision hold."""

    file: str
    line: int
    record: Record
    verified: bool
    follows_gap: bool = False  # records before it are missing or unreadable


class Verifier:
    """Checks one log. It ignores what is appended after it was created, so that writers need not wait for it."""

    def __init__(self, folder: Path, key: Key | None, expected_head: str | None = None) -> None:
        self.findings = Findings()
        self._folder, self._key = folder, key
        self._previous = records.GENESIS
        self._damage: Damage | None = None
        self._repeats = Repeats(key)
        self._mismatches = 0
        self._anchor: Anchor | None = None
        self._anchor_before: Anchor | None = None  # of the log that was in this folder before
        self._sizes: dict[Segment, int] = {}
        try:
            self._take_snapshot()
        except segments.READ_ERRORS as error:
            self._report_unreadable(str(folder), error)
        self._expected_head = expected_head.encode() if expected_head else None
        anchored = [each and each.hmac for each in (self._anchor, self._anchor_before)]
        self._unseen_heads = {self._expected_head, *anchored} - {None}

    @property
    def total_bytes(self) -> int:
        return sum(self._sizes.values())

    def verify(self, progress: Callable[[int], None] | None = None) -> Findings:
        """`progress` is told how many more bytes are done. Raises UnusableKey if no record fits the key."""
        for _ in self._walk(with_repeats=False, progress=progress or (lambda _: None)):
            pass
        return self.findings

    def entries(self) -> Iterator[Entry | Repeat]:
        """Every record, good or not. A sound receipt that repeats an earlier decision comes unparsed, as a Repeat.

        `findings` is complete only after the last one.
        """
        return self._walk(with_repeats=True, progress=lambda _: None)

    def _take_snapshot(self) -> None:
        with ExitStack() as stack:
            with suppress(OSError):  # a copy of a log has no lock, and needs none
                stack.enter_context(Lock(str(self._folder / segments.LOCK_NAME), os.O_RDONLY, shared=True))
            self._sizes = {each: os.path.getsize(each.path) for each in segments.list_segments(self._folder)}
            if self._key and (first_line := segments.first_line(list(self._sizes))):
                self._read_anchor(AnchorFile(places.state_home(), first_line, self._folder), self._key)

    def _read_anchor(self, file: AnchorFile, key: Key) -> None:
        self._anchor_before = file.of_the_log_before(key)
        try:
            self._anchor = file.read(key)
        except (ForgedAnchor, OSError):
            message = "this log's anchor cannot be authenticated, so a cut-off end would not show."
            self.findings.add(Finding(file.path, None, message, "Check the head with --expect-head.", "anchor"))

    def _walk(self, *, with_repeats: bool, progress: Callable[[int], None]) -> Iterator[Entry | Repeat]:
        for segment, size in self._sizes.items():
            try:
                yield from self._walk_segment(segment, size, with_repeats, progress)
            except segments.READ_ERRORS as error:
                self._report_unreadable(segment.path, error)
            self._report_damage()
        self._conclude()

    def _walk_segment(
        self, segment: Segment, size: int, with_repeats: bool, progress: Callable[[int], None]
    ) -> Iterator[Entry | Repeat]:
        offset = number = reported = repeats = 0
        line, accept = b"\n", self._repeats.accept
        with segment.open() as file:
            for next_line in segments.lines(file):
                if segment.live and offset + len(next_line) > size and not (next_line := next_line[: size - offset]):
                    break
                line, number = next_line, number + 1
                if not self._damage and (repeat := accept(line, self._previous)):
                    self._previous, repeats = repeat[0], repeats + 1
                    self._unseen_heads.discard(self._previous)
                    if with_repeats:
                        yield repeat
                elif entry := self._examine(segment, line, number, offset):
                    yield entry
                offset += len(line)
                if not number % _LINES_PER_PROGRESS_REPORT:
                    done = min(os.lseek(file.fileno(), 0, os.SEEK_CUR), size)
                    progress(done - reported)
                    reported = done
        progress(size - reported)
        self.findings.records += repeats
        self.findings.receipts += repeats
        if not line.endswith(b"\n") and (not self._damage or self._damage.is_unfinished_write):
            self._damage = None
            message = "the file ends in a torn record, which no writer has sealed: a crash in mid-write, or a cut."
            tear = Finding(segment.path, number, message, SIGN_OFF, "tear")
            names = {"segment": segment.name, "byte_offset": offset}
            self.findings.open_incident(tear, records.TEAR_ACKNOWLEDGED, names)

    def _examine(self, segment: Segment, line: bytes, number: int, offset: int) -> Entry | None:
        record, flaw = records.examine(line, self._key)
        if flaw or not record:
            self._mismatches += flaw == records.INVALID_HMAC
            self._damage = self._damage or Damage(segment.path, number, offset)
            self._damage.extend(line, number, record, flaw or records.GARBAGE)
            return Entry(segment.path, number, record, False) if record else None
        after_edit = bool(self._damage and self._damage.claimed_hmac)
        is_linked = self._check_link(record, segment.path, number)
        self._note_incident(record, segment.path, number, after_edit)
        self.findings.records += 1
        self._previous = record["hmac"].encode()
        self._unseen_heads.discard(self._previous)
        objection = None
        if record.get("event_type") == records.RECEIPT:
            self.findings.receipts += 1
            if objection := replay.objection(record):
                fix = "Find out what wrote it: the table never makes this decision."
                self.findings.add(Finding(segment.path, number, f"{objection}.", fix, "replay"))
            else:
                self._repeats.learn(line, record["prev_hmac"].encode())
        return Entry(segment.path, number, record, not objection, follows_gap=not is_linked)

    def _check_link(self, record: Record, file: str, number: int) -> bool:
        allowed = {self._previous.decode()}
        if damage := self._damage:
            if not damage.is_sealed_by(record):
                self._report_damage()
                return False  # the bad lines before it are reported, so its link is no further problem
            self._damage = None
            allowed.add(damage.claimed_hmac or "")  # Bernstein links a seal to the bad record itself
        elif not self._key and _seals_a_bad_hmac(record):
            return True  # it links to the last good record, and without the key we cannot tell which that was
        if record["prev_hmac"] not in allowed:
            message = "broken link: records before this one were dropped, repeated or reordered."
            if self._previous == records.GENESIS:
                message = "broken link: the log starts in mid-chain, so its first records or days are missing."
            self.findings.add(Finding(file, number, message, RESTORE, "link"))
        return record["prev_hmac"] in allowed

    def _note_incident(self, record: Record, file: str, number: int, after_edit: bool) -> None:
        details = records.details_of(record)
        match record.get("event_type"):
            case records.TORN:
                edited = after_edit or _seals_a_bad_hmac(record)
                tear = Finding(file, number, describe_tear(details, edited), SIGN_OFF, "tear")
                self.findings.open_incident(tear, records.TEAR_ACKNOWLEDGED, details, edited=edited)
            case records.TRUNCATED:
                found = "the log behind its anchor" if details.get("expected_head") else "the anchor damaged"
                message = f"unacknowledged truncation: a writer found {found}, so records may be lost."
                truncation = Finding(file, number, message, SIGN_OFF, "truncation")
                self.findings.open_incident(truncation, records.TRUNCATION_ACKNOWLEDGED, details)
            case records.TEAR_ACKNOWLEDGED | records.TRUNCATION_ACKNOWLEDGED as acknowledgement:
                self.findings.close_incident(acknowledgement, details)

    def _report_damage(self) -> None:
        if damage := self._damage:
            for finding in damage.findings:
                self.findings.add(finding)
            self.findings.unlisted += damage.lines - len(damage.findings)
            self._previous = damage.claimed_hmac.encode() if damage.claimed_hmac else self._previous
            self._damage = None

    def _report_unreadable(self, file: str, error: Exception) -> None:
        message = f"cannot be read: {getattr(error, 'strerror', None) or error}."
        self.findings.add(Finding(file, None, message, "Check its permissions, or restore it.", "unreadable"))

    def _conclude(self) -> None:
        findings, folder = self.findings, str(self._folder)
        if self._mismatches and not findings.records and not self._anchor:
            raise wrong_key(key_path())
        findings.head = self._previous.decode() if findings.records else None
        if not findings.records and findings.ok:
            fix = "Check the folder, or TURNOUT_AUDIT_DIR. An empty log proves nothing."
            findings.add(Finding(folder, None, "there is no audit log here: no records were found.", fix, "empty"))
        if self._anchor and self._anchor.hmac in self._unseen_heads:
            message = (
                f"truncated: the log has fallen behind its anchor. Record {self._anchor.hmac[:12].decode()}, "
                f"which ended at byte {self._anchor.end} of {self._anchor.segment}, is not in it."
            )
            fix = f"That is expected of an older copy. Otherwise: {SIGN_OFF[0].lower()}{SIGN_OFF[1:]}"
            findings.add(Finding(folder, None, message, fix, "truncation"))
        if self._anchor_before and self._anchor_before.hmac in self._unseen_heads:
            message = (
                "the log that this machine wrote here is gone, and another has taken its place. "
                f"It ended with record {self._anchor_before.hmac[:12].decode()}, in {self._anchor_before.segment}."
            )
            findings.add(Finding(folder, None, message, SIGN_OFF, "truncation"))
        if self._expected_head in self._unseen_heads:
            message = "the expected head is not in this log: it was truncated, or is another log."
            findings.add(Finding(folder, None, message, RESTORE, "truncation"))
        findings.notes += self._caveats()

    def _caveats(self) -> Iterator[str]:
        if not self._key and self.findings.records:
            yield (
                "Not checked, for want of the key: the HMACs and the anchor. "
                "Whoever can write these files could have rewritten them and still pass."
            )
        elif self.findings.records and not self._anchor and not self._expected_head:
            yield "This machine has no anchor for this log, so a cut-off end would not show. See --expect-head."
        for name in segments.strays(self._folder):
            yield f"{name} is no part of the chain and was not read. It breaks Bernstein's verifier: move it."


def _seals_a_bad_hmac(record: Record) -> bool:
    tear_class = records.details_of(record).get("tear_class")
    return record.get("event_type") == records.TORN and tear_class == records.INVALID_HMAC
