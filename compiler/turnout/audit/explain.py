"""What a decision hash stands for, from the table and from the receipts that carry it."""

import heapq
import json
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from operator import itemgetter
from pathlib import Path

from turnout.audit import records, replay, segments
from turnout.audit.key import Key
from turnout.audit.repeats import Repeats
from turnout.audit.verify import Entry
from turnout.base.log import warn
from turnout.base.text import quoted
from turnout.errors import ConfigError
from turnout.table import mask
from turnout.table.model import PROBES_DISABLED, Element, Row, Table

MOST_RECEIPTS_LISTED = 1000
_LINK = re.compile(rb'"prev_hmac": "([0-9a-f]{64})"')

_Match = tuple[str, str, str, int, bytes]  # a receipt's timestamp, decision hash, file, line number and line


@dataclass
class Explanation:
    role: str
    elements: list[Element]
    healthy: list[bool]
    row: Row
    probing: bool
    in_table: bool
    receipt_count: int = 0
    receipts: list[Entry] = field(default_factory=list)

    @property
    def drill_position(self) -> int:
        """The position at which the drill shows this hash, if the later elements have the same health as then."""
        return self.row.chosen_index if self.row.chosen_index >= 0 else len(self.elements) - 1


def explain(text: str, table: Table | None, folders: Sequence[Path], key: Key | None) -> Explanation | None:
    digits = text.strip().lower().removeprefix("sha256:").rstrip(".…")
    if not re.fullmatch("[0-9a-f]{1,64}", digits):
        raise ConfigError(f"{quoted(text)} is not a decision hash. Give its hex digits, or the first few.")
    prefix = f"sha256:{digits}"
    found = {each.row.decision_hash: each for each in _in_table(prefix, table)} if table else {}
    latest: deque[tuple[str, int, bytes]] = deque(maxlen=MOST_RECEIPTS_LISTED)
    logs = [_receipts_with(prefix, folder) for folder in folders]
    for _, decision_hash, file, number, line in heapq.merge(*logs, key=itemgetter(0)):
        if decision_hash not in found and (earlier := _from_receipt(json.loads(line))):
            found[decision_hash] = earlier
        if known := found.get(decision_hash):
            known.receipt_count += 1
            latest.append((file, number, line))
    if len(found) > 1:
        some = "".join(f"\n  {name[:23]}  {each.role}" for name, each in sorted(found.items())[:8])
        raise ConfigError(f"{digits} is ambiguous: it starts {len(found):,} hashes. Give more digits.{some}")
    if explanation := next(iter(found.values()), None):
        explanation.receipts = [_checked(*each, key) for each in latest]
    return explanation


def _receipts_with(prefix: str, folder: Path) -> Iterator[_Match]:
    """Every receipt whose hash starts so, sound or not. One that repeats an earlier decision is not parsed."""
    needle, repeats = f'"decision_hash": "{prefix}'.encode(), Repeats(None)
    try:
        for segment in segments.list_segments(folder):
            with segment.open() as file:
                for number, line in enumerate(segments.lines(file), 1):
                    if needle in line and (said := _time_and_hash(line, repeats)) and said[1].startswith(prefix):
                        yield *said, segment.path, number, line
    except segments.READ_ERRORS as error:
        warn(f"Not all of the audit log in {folder} could be read: {error}. Run `turnout audit verify`.")


def _time_and_hash(line: bytes, repeats: Repeats) -> tuple[str, str] | None:
    """None if the line is no receipt."""
    link = _LINK.match(line, line.rfind(b'"prev_hmac": "'))
    if link and (repeat := repeats.accept(line, link[1])):
        return repeat[2].decode(), _hash_of(repeat[3])
    record, flaw = records.examine(line, None)
    if not record or record.get("event_type") != records.RECEIPT:
        return None
    if not flaw and not replay.objection(record):
        repeats.learn(line, record["prev_hmac"].encode())
    return str(record.get("timestamp")), str(records.details_of(record).get("decision_hash"))


@lru_cache(maxsize=256)
def _hash_of(example: bytes) -> str:
    return str(json.loads(example)["details"]["decision_hash"])


def _checked(file: str, number: int, line: bytes, key: Key | None) -> Entry:
    """Checks the receipt's HMAC and its decision, with no short cut. Only the verifier checks the links."""
    record, flaw = records.examine(line, key)
    return Entry(file, number, record or {}, bool(record and not flaw and not replay.objection(record)))


def _in_table(prefix: str, table: Table) -> Iterator[Explanation]:
    for chain in table.chains.values():
        for probing in (True, False):
            for bits, row in chain.rows(probing=probing).items():
                if row.decision_hash.startswith(prefix):
                    healthy = mask.to_health(bits, len(chain.elements))
                    yield Explanation(chain.role, list(chain.elements), healthy, row, probing, in_table=True)


def _from_receipt(receipt: records.Record) -> Explanation | None:
    """Explains a hash from an earlier policy, which is not in today's table. The receipt has to replay correctly."""
    inputs, details = replay.inputs_of(receipt), records.details_of(receipt)
    if inputs is None or replay.objection(receipt):
        return None
    row = Row(details["chosen_index"], details["reason"], details["decision_hash"])
    return Explanation(*inputs, row, inputs.elements[0].probe_kind != PROBES_DISABLED, in_table=False)
