"""One element's health: what its probe found, and what the state machine says."""

from collections.abc import Sequence
from typing import NamedTuple

from turnout.agents.failures import FAILURES, HOLD, LOW_HEADROOM
from turnout.base.times import rfc3339
from turnout.health import machine
from turnout.health.checks import NOT_INSTALLED
from turnout.health.headroom import PAID_USAGE, Reading
from turnout.health.keys import Key, Target
from turnout.health.machine import BENCHED, DUE, HELD, ON_TRIAL, UP, Entry
from turnout.health.probes import Result
from turnout.health.store import Snapshot


class Status(NamedTuple):
    """Whether one element can take a task, and if not, why and until when. Times are on this machine's clock."""

    cause: str | None  # None if the element can take a task
    detail: str
    checked_at: float
    phase: str = UP
    retry_at: float | None = None
    next_chance: float | None = None  # when it may first be back, by a trial or a new probe

    @property
    def healthy(self) -> bool:
        return self.cause is None


class Cooldown(NamedTuple):
    """A cooldown that is in force for some jobs. `is_callers` says whether it applies to the caller's."""

    key: Key
    status: Status
    is_callers: bool


def presumed(now: float) -> Result:
    return Result(None, "probes disabled: presumed healthy", now)


def holds_only(snapshot: Snapshot) -> Snapshot:
    return snapshot._replace(state={key: entry for key, entry in snapshot.state.items() if key.realm == HOLD})


def status_of(target: Target, probe: Result, probe_ttl: float, snapshot: Snapshot) -> Status:
    """A passing probe never clears a real failure, and a finished cooldown never clears a failing probe."""
    phase, entry = machine.standing(snapshot.state, target, snapshot.now)
    if probe.cause and phase != HELD:
        next_probe = None if probe.cause == NOT_INSTALLED else probe.checked_at + probe_ttl
        if next_probe is None or phase != BENCHED:
            return Status(probe.cause, probe.detail, probe.checked_at, next_chance=next_probe)
    if entry is None:
        return Status(None, probe.detail, probe.checked_at)
    return _by_entry(target, phase, entry, probe.checked_at, snapshot)


def running_low(reading: Reading, checked_at: float, skew: float) -> Status:
    until = reading.expires_at - skew
    what = f"{reading.used:.0%} of its {reading.window} window is used"
    what = "it has begun paid extra usage" if reading.window == PAID_USAGE else what
    return Status(LOW_HEADROOM, f"{what}; spared until {rfc3339(until)}", checked_at, retry_at=until)


def sparing(statuses: Sequence[Status], shortages: Sequence[Status | None]) -> list[Status]:
    """A chain's statuses, with elements that are low on headroom marked as down, if another element can serve."""
    pairs = list(zip(statuses, shortages, strict=True))
    if not any(each.healthy and not low for each, low in pairs):
        return list(statuses)
    return [low if low and each.healthy else each for each, low in pairs]


def cooldowns(targets: Sequence[Target], snapshot: Snapshot) -> list[Cooldown]:
    """The cooldowns in force on any of these elements, under every fingerprint."""
    own = {key for target in targets for key in target.all_keys()}
    found = []
    for key, entry in sorted(snapshot.state.items()):
        if key.realm != HOLD and entry.phase(snapshot.now) != UP and any(each.is_named_by(key) for each in targets):
            its_jobs = Target(key.adapter, key.model, fingerprints={key.trait: key.fingerprint})
            alone = status_of(its_jobs, presumed(snapshot.now), 0, snapshot._replace(state={key: entry}))
            found.append(Cooldown(key, alone._replace(cause=entry.cause), key in own))
    return found


def _by_entry(target: Target, phase: str, entry: Entry, checked_at: float, snapshot: Snapshot) -> Status:
    skew = snapshot.skew
    summary = FAILURES[entry.cause].summary if entry.cause in FAILURES else str(entry.cause)
    if phase == DUE:
        return Status(None, f"due for a trial after: {summary}", checked_at, phase)
    if phase == ON_TRIAL and entry.lease:
        detail = f"another job is trying it after: {summary}"
        return Status(entry.cause, detail, checked_at, phase, entry.lease.expires_at - skew, snapshot.now - skew)
    until = rfc3339(entry.until - skew)
    detail = f"held until {until}: {entry.note}" if phase == HELD else f"{summary}; benched until {until}"
    back, first_try = machine.return_times(snapshot.state, target, snapshot.now)
    return Status(entry.cause, detail, checked_at, phase, back - skew, first_try - skew)
