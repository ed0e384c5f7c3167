"""The verifier's short cut. Most receipts repeat a decision, and differ only in task, times and link.

A line whose other bytes equal those of a receipt that passed every check needs no parsing and no replay.
It is only ever accepted here: whatever this module doubts takes the long way, which words the problem.
"""

import re

from turnout.audit.key import Key

_PLAIN = rb'"[ !#-\[\]-~]*+"'
_ENDING = re.compile(
    rb', "task_id": %b\}, "event_type": "routing\.failover_receipt"(, "hmac": "([0-9a-f]{64})"), '
    rb'"prev_hmac": "(.{64})", "resource_id": %b, "resource_type": "routing_receipt", '
    rb'"scheme": 2, "timestamp": %b\}\n' % (_PLAIN, _PLAIN, _PLAIN)
)
_PROBE_TIME = re.compile(rb'_at": [1-9][0-9]*+(?:\.[0-9]++)?')  # checked_at and retry_at, which decide nothing
_BLANK = b"\n"  # no line can hold it
_LONGEST, _MOST = 4096, 2048


class Repeats:
    def __init__(self, key: Key | None) -> None:
        self._mac = key.schemes[2].of if key else None
        self._known: set[bytes] = set()

    def accept(self, line: bytes, previous: bytes) -> bytes | None:
        """The line's HMAC, if it is a known decision that follows `previous` and is signed."""
        cut = line.rfind(b', "task_id": "')
        ending = _ENDING.match(line, cut)
        if not ending or ending[3] != previous:
            return None
        decision = _decision(line[:cut], previous)
        if decision not in self._known and _PROBE_TIME.sub(_BLANK, decision) not in self._known:
            return None
        start, end = ending.span(1)
        if self._mac and self._mac(previous + line[:start] + line[end:-1]) != ending[2]:
            return None
        return ending[2]

    def learn(self, line: bytes, previous: bytes) -> None:
        cut = line.rfind(b', "task_id": "')
        if 0 < cut < _LONGEST and _ENDING.match(line, cut):
            if len(self._known) >= _MOST:
                self._known.clear()
            decision = _decision(line[:cut], previous)
            self._known |= {decision, _PROBE_TIME.sub(_BLANK, decision)}


def _decision(opening: bytes, previous: bytes) -> bytes:
    return opening.replace(b'"prev_chain_digest": "' + previous, _BLANK + _BLANK, 1)
