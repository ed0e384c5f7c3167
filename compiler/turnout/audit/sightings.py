"""What each record of a log says about the elements that it names: which were down, which were up, and who saw it."""

import json
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from turnout.agents.failures import FAILURES, OK, THRIFT, UNFIT, UNRECOGNISED
from turnout.audit import receipts, records, replay
from turnout.audit.findings import Finding, Findings
from turnout.audit.key import UnusableKey
from turnout.audit.records import Record
from turnout.audit.verify import Entry, Verifier
from turnout.base.times import parse_moment
from turnout.table.model import PROBES_DISABLED

_MOST_DECISIONS = 1024


class Witness(NamedTuple):
    """One host in one log. Its name alone would not do, because two hosts may share a name."""

    log: str  # the HMAC of the log's first record
    host: str


class Sighting(NamedTuple):
    """One element, as one record shows it."""

    witness: Witness
    element: tuple[str, str]  # an adapter and a model
    cause: str | None  # None when it was up
    verified: bool
    presumed: bool = False  # probes were disabled, so nobody really looked
    detail: str = ""
    passed_over: bool = False  # the receipt's task would have gone to it, had it been up
    proven_at: float | None = None  # when a job that succeeded on it began, or when an operator released it
    released: bool = False


class Task(NamedTuple):
    """A task that an outage moved to a fallback, or left with nowhere to go."""

    at: float
    task_id: str
    role: str
    host: str
    moved_to: str | None  # None when it was refused
    verified: bool


class Gap(NamedTuple):
    """Records are missing from a log at this point, and they may have told another story."""

    log: str


# A record's time and what it shows. If it is a receipt that passed over an element, its HMAC and its task follow.
# There is one for each record, so it is a plain tuple, which is several times quicker to make.
Observation = tuple[float, Sequence[Sighting] | Gap, bytes, Task | None]


class _Decision(NamedTuple):
    """All that a receipt says, apart from its time and its task's id."""

    sightings: Sequence[Sighting] = ()
    task: tuple[str, str, str | None, bool] | None = None  # the last fields of a Task, if an element was passed over


class Observer:
    """Reads one log while its verifier checks it."""

    def __init__(self, verifier: Verifier, folder: str) -> None:
        self._verifier, self._folder = verifier, folder
        self._log = ""

    def observations(self) -> Iterator[Observation]:
        """In the log's order. A wrong key becomes one of this log's problems, so that the other logs are still read."""
        decision_in = lru_cache(_MOST_DECISIONS)(lambda example: self._decision(json.loads(example), verified=True))
        try:
            for entry in self._verifier.entries():
                if isinstance(entry, Entry):
                    yield from self._in_entry(entry)
                    continue
                mac, task_id, timestamp, example = entry
                sightings, task = decision_in(example)
                if sightings and (at := _time_of(timestamp.decode())) is not None:
                    yield at, sightings, mac, task and Task(at, task_id.decode(), *task)
        except UnusableKey as error:
            fix = "For hosts with their own keys, use --no-key."
            self._verifier.findings = Findings()
            self._verifier.findings.add(Finding(self._folder, None, str(error), fix, "key"))

    def _in_entry(self, entry: Entry) -> Iterator[Observation]:
        record = entry.record
        self._log = self._log or record["hmac"]
        at = parse_moment(str(record.get("timestamp")))
        if at is None:
            return
        if entry.follows_gap:
            yield at, Gap(self._log), b"", None
        if record.get("event_type") == records.RECEIPT:
            sightings, task = self._decision(record, entry.verified)
            if sightings:
                task_id = str(records.details_of(record).get("task_id") or "")
                yield at, sightings, record["hmac"].encode(), task and Task(at, task_id, *task)
        elif sightings := self._in_outcome_or_release(entry, at):
            yield at, sightings, b"", None

    def _decision(self, receipt: Record, verified: bool) -> _Decision:
        inputs, details = replay.inputs_of(receipt), records.details_of(receipt)
        if inputs is None or details.get("kind") == receipts.DRILL:
            return _Decision()
        witness, positions = self._witness(details), range(len(inputs.elements))
        chosen = next((position for position in positions if position == details.get("chosen_index")), None)
        sightings = []
        for position, element, probe in zip(positions, inputs.elements, details["probe_results"], strict=True):
            name, presumed = (element.adapter, element.model), element.probe_kind == PROBES_DISABLED
            if probe.get("cause") in (UNFIT, UNRECOGNISED):
                continue  # one job avoided it, which says nothing of its health
            if probe.get("cause") in THRIFT:
                continue  # the provider would have served it
            if not probe["healthy"]:
                cause, detail = str(probe.get("cause") or "probe_failed"), str(probe.get("detail", ""))
                passed_over = chosen is None or position < chosen
                sightings.append(Sighting(witness, name, cause, verified, presumed, detail, passed_over))
            elif not probe.get("trial"):  # an element on trial has yet to show that it is back
                sightings.append(Sighting(witness, name, None, verified, presumed))
        if not any(each.passed_over for each in sightings):
            return _Decision(sightings)
        role = str(details.get("requested_role", inputs.role))
        moved_to = None if chosen is None else inputs.elements[chosen].name
        return _Decision(sightings, (role, witness.host, moved_to, verified))

    def _in_outcome_or_release(self, entry: Entry, at: float) -> list[Sighting]:
        details = records.details_of(entry.record)
        if details.get("kind") == receipts.DRILL:
            return []
        adapter, kind = str(details.get("adapter")), str(details.get("class"))
        seen = Sighting(self._witness(details), (adapter, str(details.get("model"))), None, entry.verified)
        match entry.record.get("event_type"):
            case records.OUTCOME if kind == OK:
                started = details.get("started_at")
                return [seen._replace(proven_at=started if isinstance(started, int | float) else at)]
            case records.OUTCOME if kind in FAILURES and not details.get("private"):
                return [seen._replace(cause=kind, detail=FAILURES[kind].summary)]
            case records.RELEASED if isinstance(models := details.get("restored"), list):
                return [seen._replace(element=(adapter, str(each)), proven_at=at, released=True) for each in models]
        return []

    def _witness(self, details: Record) -> Witness:
        return Witness(self._log, str(details.get("host") or self._folder))


def _time_of(timestamp: str) -> float | None:
    """As `parse_moment`, but three times as fast for a time in UTC, which is what every writer of the log uses."""
    try:
        return datetime.fromisoformat(timestamp).timestamp() if timestamp.endswith("Z") else parse_moment(timestamp)
    except ValueError:
        return parse_moment(timestamp)
