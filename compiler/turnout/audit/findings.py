"""What a verification found: bad lines in the log, and whether a crash explains them.

A crash in mid-write leaves a torn record. The next writer seals it: it appends a record that names exactly those bytes.
Bad lines with no such seal mean that someone changed the log.
"""

import hashlib
from dataclasses import dataclass, field

from turnout.audit import records
from turnout.audit.records import Event, Record
from turnout.errors import Problem

MOST_PROBLEMS = 1000


@dataclass(frozen=True)
class Finding(Problem):
    kind: str


@dataclass(frozen=True)
class Incident:
    """A tear or a truncation. The log verifies again once an operator has signed it off."""

    finding: Finding
    acknowledgement: str
    names: Record  # the details by which an acknowledgement names it
    edited: bool  # a whole record was changed, which a crash cannot do

    def sign_off(self, actor: str, reason: str) -> Event:
        details = {**self.names, "reason": reason}
        return records.event(self.acknowledgement, actor, "audit_segment", str(self.names["segment"]), details)


@dataclass
class Findings:
    records: int = 0
    receipts: int = 0
    acknowledged: int = 0
    head: str | None = None
    notes: list[str] = field(default_factory=list)
    incidents: dict[str, Incident] = field(default_factory=dict)
    unlisted: int = 0
    _listed: list[Finding] = field(default_factory=list)

    def add(self, finding: Finding) -> None:
        if len(self._listed) < MOST_PROBLEMS:
            self._listed.append(finding)
        else:
            self.unlisted += 1

    def include(self, other: "Findings") -> None:
        """Add what was found in another log. `head` remains that of this log."""
        self.records += other.records
        self.receipts += other.receipts
        self.acknowledged += other.acknowledged
        self.unlisted += other.unlisted
        self.notes += [note for note in other.notes if note not in self.notes]
        for problem in other.problems:
            self.add(problem)

    def open_incident(self, finding: Finding, acknowledgement: str, details: Record, *, edited: bool = False) -> None:
        names = _names(acknowledgement, details)
        self.incidents[records.canonical(names)] = Incident(finding, acknowledgement, names, edited)

    def close_incident(self, acknowledgement: str, details: Record) -> None:
        if details.get("reason") and self.incidents.pop(records.canonical(_names(acknowledgement, details)), None):
            self.acknowledged += 1

    @property
    def problems(self) -> list[Finding]:
        return [*self._listed, *(incident.finding for incident in self.incidents.values())]

    @property
    def ok(self) -> bool:
        return not self._listed and not self.incidents


def _names(acknowledgement: str, details: Record) -> Record:
    position = "byte_offset" if acknowledgement == records.TEAR_ACKNOWLEDGED else "expected_head"
    return {name: details.get(name) for name in ("segment", position)}


RESTORE = "Compare the file with a backup: it is not as it was written."
SIGN_OFF = "Find out what happened, then sign it off: turnout audit ack --reason TEXT"

_MEANINGS = {
    records.PARTIAL: "this line is not valid JSON: a record was cut short or changed.",
    records.GARBAGE: "this line is not a record.",
    records.NON_CANONICAL: "this record was reformatted: its bytes are not the ones that were signed.",
    records.INVALID_HMAC: "this record's HMAC does not match: it was changed, or signed with another key.",
}


class Damage:
    """Collects consecutive bad lines, until the next good record shows whether they were sealed."""

    def __init__(self, file: str, number: int, offset: int) -> None:
        self.file, self.number, self.start, self.end = file, number, offset, offset
        self.lines = 0
        self.findings: list[Finding] = []
        self.claimed_hmac: str | None = None
        self._digest = hashlib.sha256()  # leaves out the last newline, which the sealing writer may have added
        self._newline = b""

    def extend(self, line: bytes, number: int, record: Record | None, flaw: str) -> None:
        content = line.removesuffix(b"\n")
        self._digest.update(self._newline + content)
        self._newline = line[len(content) :]
        self.end += len(line)
        self.lines += 1
        self.claimed_hmac = record["hmac"] if record else self.claimed_hmac
        if len(self.findings) < MOST_PROBLEMS:
            message, fix = _MEANINGS[flaw], RESTORE
            if record and content.endswith(b"\r"):
                message = "this line ends in CRLF, and the log is signed with LF."
                fix = "Copy the log again in binary mode, or convert its line ends back."
            self.findings.append(Finding(self.file, number, message, fix, flaw))

    def is_sealed_by(self, seal: Record) -> bool:
        details, digest = records.details_of(seal), self._digest.copy()
        if details.get("byte_offset") == self.end:
            digest.update(self._newline)
        return (
            seal.get("event_type") == records.TORN
            and details.get("verified_prefix_offset") == self.start
            and details.get("byte_offset") in (self.end - 1, self.end)
            and details.get("torn_bytes_sha256") == digest.hexdigest()
        )

    @property
    def is_unfinished_write(self) -> bool:
        return self.lines == 1 and not self._newline


def describe_tear(details: Record, edited: bool) -> str:
    tear_class, cause = details.get("tear_class"), "a crash in mid-write"
    if edited:
        cause = "an edit or another key, as no crash leaves a whole bad record behind"
    return (
        f"unacknowledged tear at byte {details.get('byte_offset')} of {details.get('segment')} ({tear_class}): "
        f"a writer sealed a torn record, probably from {cause}."
    )
