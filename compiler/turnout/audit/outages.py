"""The story of each outage, told by the receipts and outcomes of one or more logs."""

import heapq
import math
from array import array
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from turnout.agents.failures import FAILURES, HOLD, is_shared
from turnout.audit.findings import Finding
from turnout.audit.key import Key
from turnout.audit.sightings import Gap, Observer, Sighting, Task, Witness
from turnout.audit.verify import Verifier

MOVED, REFUSED = "moved", "refused"
_BUCKETS = 16


class Tasks:
    """The tasks that one outage moved or refused. A receipt that is in two folders counts once.

    Only the first `most` of each kind are listed. A later one takes eight bytes, so a long outage needs little memory.
    """

    def __init__(self, most: float) -> None:
        self._listed: dict[bytes, Task] = {}
        self._room = {MOVED: most, REFUSED: most}
        # The hashes of the other receipts. They are in buckets so that `total` needs a set of only a few at a time.
        self._unlisted: dict[str, dict[int, array[int]]] = {
            kind: defaultdict(lambda: array("q")) for kind in self._room
        }

    def add(self, receipt: bytes, task: Task) -> None:
        kind = MOVED if task.moved_to else REFUSED
        if self._room[kind] or receipt in self._listed:
            self._room[kind] -= receipt not in self._listed
            self._listed[receipt] = task
        else:
            number = hash(receipt)
            self._unlisted[kind][number % _BUCKETS].append(number)

    def listed(self, kind: str | None = None) -> list[Task]:
        return [task for task in self._listed.values() if kind in (None, MOVED if task.moved_to else REFUSED)]

    def total(self, kind: str) -> int:
        return len(self.listed(kind)) + sum(len(set(bucket)) for bucket in self._unlisted[kind].values())


@dataclass
class Outage:
    """One period in which an element was down, and the tasks that this moved or refused."""

    adapter: str
    model: str
    down_at: float
    last_seen_down: float
    tasks: Tasks
    back_at: float | None = None
    causes: dict[str, str] = field(default_factory=dict)  # each cause, with the detail that first came with it
    hosts: set[str] = field(default_factory=set)
    verified: bool = True


class History(NamedTuple):
    """The outages of a period. `first_at` and `last_at` are the times of its first and last sightings."""

    outages: list[Outage]
    problems: list[Finding]
    notes: list[str]
    first_at: float | None
    last_at: float | None
    hmacs_checked: bool


def history(
    folders: Sequence[Path], key: Key | None, since: float, until: float, most_tasks: float = math.inf
) -> History:
    """An outage that overlaps the period keeps its real start and end, but has only the tasks of the period.

    Each outage lists up to `most_tasks` that it moved and as many that it refused, and only counts the rest.
    """
    verifiers = [Verifier(folder, key) for folder in folders]
    logs = [Observer(each, str(folder)).observations() for each, folder in zip(verifiers, folders, strict=True)]
    story = _Story(most_tasks)
    first_at = last_at = None
    for at, seen, receipt, task in heapq.merge(*logs, key=itemgetter(0)):
        if isinstance(seen, Gap):
            story.doubt(seen.log)
        elif since <= at <= until:
            first_at = at if first_at is None or at < first_at else first_at
            last_at = at if last_at is None or at > last_at else last_at
            story.add(at, seen, receipt, task)
        else:
            story.add(at, seen, receipt, None)
    return History(
        [each for each in story.outages if each.down_at <= until and (each.back_at or since) >= since],
        [problem for each in verifiers for problem in each.findings.problems],
        list(dict.fromkeys(note for each in verifiers for note in each.findings.notes)),
        first_at,
        last_at,
        key is not None,
    )


class _Story:
    """Builds outages from sightings, in the order of their times.

    An outage lasts as long as any witness has the element down. A probe that passes on another host does not end it,
    because the trouble may be this host's own. If the cause holds for all hosts, a success on any of them does.
    """

    def __init__(self, most_tasks: float) -> None:
        self._most_tasks = most_tasks
        self.outages: list[Outage] = []
        self._open: dict[tuple[str, str], tuple[Outage, dict[Witness, Sighting]]] = {}

    def add(self, at: float, sightings: Sequence[Sighting], receipt: bytes, task: Task | None) -> None:
        for sighting in sightings:
            if sighting.cause:
                outage = self._down(at, sighting, sighting.cause)
                if task and sighting.passed_over:
                    outage.tasks.add(receipt, task)
            elif sighting.element in self._open:
                self._up(at, sighting)

    def doubt(self, log: str) -> None:
        """Mark as unverified each open outage that rests on this log."""
        for outage, witnesses in self._open.values():
            outage.verified &= all(witness.log != log for witness in witnesses)

    def _down(self, at: float, sighting: Sighting, cause: str) -> Outage:
        if sighting.element not in self._open:
            self.outages.append(Outage(*sighting.element, at, at, Tasks(self._most_tasks)))
            self._open[sighting.element] = self.outages[-1], {}
        outage, witnesses = self._open[sighting.element]
        outage.last_seen_down = at
        if witnesses.get(sighting.witness) is not sighting:  # receipts that repeat a decision share their sightings
            witnesses[sighting.witness] = sighting
            outage.causes.setdefault(cause, sighting.detail)
            outage.hosts.add(sighting.witness.host)
            outage.verified &= sighting.verified
        return outage

    def _up(self, at: float, sighting: Sighting) -> None:
        outage, witnesses = self._open[sighting.element]
        before = witnesses.get(sighting.witness)
        if sighting.released and not outage.causes.keys() <= {HOLD, *FAILURES}:
            return  # a release ends holds and cooldowns. It does not make a failed probe pass
        if sighting.proven_at is not None:
            if sighting.proven_at < outage.down_at:
                return  # the job began before the outage, so its success does not show that the outage is over
        elif not before or (sighting.presumed and not before.presumed):
            return
        outage.verified &= sighting.verified
        # If the cause held for all hosts, so does the recovery. A host that has routed nothing since cannot report it.
        for_all = sighting.proven_at is not None or (before is not None and is_shared(before.cause or ""))
        for witness, last in list(witnesses.items()):
            if last is before or (for_all and is_shared(last.cause or "")):
                del witnesses[witness]
        if not witnesses:
            outage.back_at = at
            del self._open[sighting.element]
