"""Cooldowns, trials and holds as a pure state machine. It is told the time, and knows no file or server.

    up --failure--> benched --time--> due --claim--> on trial --success--> up
                       ^               ^                |
                       |               +--- lease ends -+  (a lease from `route` ends in up instead)
                       +------------ failure -----------+

An entry is never deleted by a report, only overwritten by a newer one, so any two states can be merged.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from turnout.agents.failures import FAILURES, HOLD, Verdict
from turnout.base.times import DAY, HOUR, MINUTE
from turnout.health.keys import EVERYONE, FLEET, Key, Target

UP, HELD, BENCHED, DUE, ON_TRIAL = "up", "held", "benched", "due", "on_trial"

CLOCK_TOLERANCE = MINUTE  # an entry that is dated further ahead was written by a wrong clock
LONGEST_WITHOUT_TRIAL = HOUR
LONGEST_STATED_COOLDOWN = 35 * DAY  # covers a monthly quota, and bounds a reset time that was misread
MEMORY = DAY  # how long an entry is kept after it ends, to count strikes and to recognise late reports
# The most successes kept in each realm. Without a limit, every key and PATH that worked would leave entries for a day.
_MOST_SUCCESSES = 64


class Lease(NamedTuple):
    """One job's right to the trial. With `restores`, the element counts as up if the lease ends with no report."""

    token: str
    expires_at: float
    restores: bool


@dataclass(frozen=True)
class Entry:
    """What is known under one key: a cooldown, a hold, a success, a release or a headroom reading."""

    cause: str | None  # None if the element was seen working, or was released
    reported_at: float  # when the failure happened, or when the job that succeeded began
    changed_at: float
    keep_until: float
    until: float = 0
    trial_at: float = 0
    strikes: int = 0  # outages in a row. Each doubles the cooldown, up to the limit of its class
    note: str = ""
    lease: Lease | None = None

    def phase(self, now: float) -> str:
        if self.cause is None or now >= self.keep_until:
            return UP
        if self.cause == HOLD:
            return HELD if now < self.until else UP
        if self.lease and now < self.lease.expires_at:
            return ON_TRIAL
        if self.lease and self.lease.restores:
            return UP
        return BENCHED if now < self.trial_at else DUE

    def next_change(self, now: float) -> float:
        moments = (self.until, self.trial_at, self.keep_until, self.lease.expires_at if self.lease else 0)
        return min((moment for moment in moments if moment > now), default=float("inf"))


State = Mapping[Key, Entry]


def standing(state: State, target: Target, now: float) -> tuple[str, Entry | None]:
    """The element's phase and the entry behind it. Of several in one phase, the last to end."""
    entries = _entries(state, target, now)
    for phase in (HELD, BENCHED, ON_TRIAL, DUE):
        if found := [entry for each, entry in entries if each == phase]:
            return phase, max(found, key=lambda entry: entry.until)
    return UP, None


def return_times(state: State, target: Target, now: float) -> tuple[float, float]:
    """When a held or benched element is expected back, and when it may first be tried."""
    entries = [entry for phase, entry in _entries(state, target, now) if phase in (HELD, BENCHED)]
    return max(each.until for each in entries), max(each.trial_at or each.until for each in entries)


def _entries(state: State, target: Target, now: float) -> list[tuple[str, Entry]]:
    return [(entry.phase(now), entry) for key in target.all_keys() if (entry := state.get(key))] if state else []


def fail(state: State, target: Target, verdict: Verdict, at: float, now: float) -> State:
    failure = FAILURES[verdict.kind]
    key = target.failure_key(verdict.kind, verdict.scope)
    old = state.get(key)
    if is_late(at, old, now):
        return state
    if not (old and old.cause) and (general := state.get(key._replace(fingerprint=EVERYONE))):
        # An entry of the same class that holds for everyone passes on its strikes and its stated reset.
        old = general if general.cause == verdict.kind else None
    old = old if old and old.cause and now < old.keep_until else None
    # Jobs that were already running when the provider failed all report the same outage, so it is one strike.
    same_outage = old is not None and old.phase(now) == BENCHED
    strikes = old.strikes + (not same_outage) if old else 1
    cause, until = (
        verdict.kind,
        at + min(failure.first_cooldown * 2 ** min(strikes - 1, 16), failure.longest_cooldown),
    )
    if verdict.retry_at and verdict.retry_at > at:
        until = min(verdict.retry_at, at + LONGEST_STATED_COOLDOWN)
    elif old and old.cause == cause and (same_outage or old.until > until):
        until = old.until
    if old and old.cause and same_outage and old.cause != cause and old.until > until:
        cause, until = old.cause, old.until
    trial_at = min(until, at + LONGEST_WITHOUT_TRIAL)
    return put(state, key, Entry(cause, at, now, until + MEMORY, until, trial_at, strikes))


def succeed(state: State, target: Target, started_at: float, now: float) -> State:
    """Record a success as of the job's start. It clears no later failure, and none under another fingerprint."""
    # The success is written under these keys even if nothing failed, so that an older failure which is reported after
    # it can be ignored.
    usual = target.usual_keys()
    for key in target.all_keys():
        old = state.get(key)
        if key.realm != HOLD and (key in usual or (old and old.cause)) and not is_late(started_at, old, now):
            state = put(state, key, Entry(None, started_at, now, now + MEMORY))
    return state


def claim(state: State, target: Target, lease: Lease, now: float) -> State:
    for key in target.all_keys():
        if (entry := state.get(key)) and entry.phase(now) == DUE:
            keep_until = lease.expires_at + MEMORY
            state = put(state, key, replace(entry, lease=lease, changed_at=now, keep_until=keep_until))
    return state


def swap_lease(state: State, token: str, lease: Lease | None, now: float) -> State:
    """Extend a lease, or with None give it back, so that the next dispatch gets the trial."""
    for key, entry in state.items():
        if entry.lease and entry.lease.token == token:
            state = put(state, key, replace(entry, lease=lease, changed_at=now))
    return state


def end_trial(state: State, token: str, now: float) -> State:
    """Let other jobs use the element again, without proof that it works. Its strikes stay, in case it fails again."""
    return swap_lease(state, token, Lease(token, now, restores=True), now)


def hold_key(adapter: str, model: str | None) -> Key:
    return Key(HOLD, adapter, model or "")


def hold(state: State, adapter: str, model: str | None, until: float, note: str, now: float) -> State:
    return put(state, hold_key(adapter, model), Entry(HOLD, now, now, until + MEMORY, until, note=note))


def release(state: State, keys: list[Key], now: float) -> State:
    for key in keys:
        state = put(state, key, Entry(None, now, now, now + MEMORY))
    return state


def after_releases(state: State) -> State:
    """Apply each release to the fleet's earlier cooldowns, under every fingerprint.

    The host on which the operator gave the release may not have known of all those cooldowns.
    """
    releases = [(key, entry) for key, entry in state.items() if key.realm == HOLD and entry.cause is None]
    for released, mark in releases:
        for key, entry in state.items():
            covered = key.realm == FLEET and key.adapter == released.adapter and released.model in ("", key.model)
            if covered and key.fingerprint and entry.cause and entry.reported_at < mark.reported_at:
                state = put(state, key, mark)
    return state


def in_force(state: State, adapter: str, model: str | None, now: float) -> list[Key]:
    """The holds and cooldowns of one model, or with None of the adapter and all its models, for every account."""
    return [
        key
        for key, entry in state.items()
        if entry.cause and key.adapter == adapter and model in (None, key.model) and entry.phase(now) != UP
    ]


def merge(one: State, other: State) -> State:
    merged = dict(one)
    for key, entry in other.items():
        if (rival := merged.setdefault(key, entry)) != entry:
            merged[key] = replace(max(rival, entry, key=_order), keep_until=max(rival.keep_until, entry.keep_until))
    return merged


def prune(state: State, now: float) -> State:
    kept = {key: entry for key, entry in state.items() if now < entry.keep_until}
    # Only plain successes are limited in number. One that ended a cooldown is kept for longer than MEMORY, and must
    # stay, or a stale copy of the state could bring that cooldown back.
    successes = [
        key
        for key, entry in kept.items()
        if key.fingerprint and not (entry.cause or entry.until) and entry.keep_until <= entry.changed_at + MEMORY
    ]
    for realm in {key.realm for key in successes}:
        oldest_first = sorted((kept[key].changed_at, key) for key in successes if key.realm == realm)
        for _, key in oldest_first[:-_MOST_SUCCESSES]:
            del kept[key]
    return kept


def _order(entry: Entry) -> tuple[float, float, str]:
    return entry.reported_at, entry.changed_at, repr(entry)


def is_late(at: float, old: Entry | None, now: float) -> bool:
    """Whether a report from time `at` is older than the entry `old`, and so should be ignored.

    An entry from the future does not count: it was written before the clock stepped back.
    """
    return old is not None and at < old.reported_at <= now + CLOCK_TOLERANCE


def put(state: State, key: Key, entry: Entry) -> State:
    return {**state, key: outranking(state.get(key), entry)}


def outranking(old: Entry | None, entry: Entry) -> Entry:
    """`entry`, with its times raised so that it beats `old` in any merge and is kept at least as long.

    Otherwise a stale copy of the state could bring `old` back.
    """
    if old is None:
        return entry
    return replace(
        entry,
        reported_at=max(entry.reported_at, old.reported_at),
        changed_at=max(entry.changed_at, old.changed_at + 1e-6),
        keep_until=max(entry.keep_until, old.keep_until),
    )
