"""Correcting health entries that were written while a clock was ahead. Pure.

Once the clock is right, such entries would bench for too long, and win every merge against true reports. So each copy
of the state is corrected as it is read.
"""

from dataclasses import replace

from turnout.agents.failures import FAILURES, HOLD
from turnout.health import machine
from turnout.health.machine import CLOCK_TOLERANCE, LONGEST_WITHOUT_TRIAL, MEMORY, Entry, State


def merge(one: State, other: State, now: float) -> State:
    return machine.merge(corrected(one, now, other), corrected(other, now, one))


def corrected(state: State, now: float, other_copy: State | None = None) -> State:
    """The state with its entries from the future corrected or dropped. If it has none, the very same object."""
    ahead = [key for key, entry in state.items() if _is_ahead(entry, now)]
    if not ahead:
        return state
    result = dict(state)
    for key in ahead:
        entry, rival = result.pop(key), (other_copy or {}).get(key)
        if mended := _order(entry, rival, now) if key.realm == HOLD else _cooldown(entry, now):
            result[key] = mended
    return result


def _is_ahead(entry: Entry, now: float) -> bool:
    return max(entry.reported_at, entry.changed_at) > now + CLOCK_TOLERANCE


def _order(entry: Entry, rival: Entry | None, now: float) -> Entry | None:
    """Restart an operator's hold or release from now, as nobody can say when it was really given.

    The entry keeps its far-off `keep_until`, and whatever replaces it inherits that. So if `rival`, from the other copy
    of the state, is kept at least as long, this entry was already corrected or replaced, and is dropped.
    """
    if rival and not _is_ahead(rival, now) and rival.keep_until >= entry.keep_until:
        return None
    length = entry.until - entry.changed_at
    return replace(entry, reported_at=now, changed_at=now, until=now + length if length > 0 else entry.until)


def _cooldown(entry: Entry, now: float) -> Entry | None:
    """Keep a cooldown only if a failure of its class could bench for that long from now.

    Its times of report and change become 0, so that any real report replaces it.
    """
    failure = FAILURES.get(entry.cause or "")
    if not failure or entry.trial_at > now + min(failure.longest_cooldown, LONGEST_WITHOUT_TRIAL):
        return None
    keep_until = min(entry.keep_until, max(entry.until, now) + MEMORY)
    return replace(entry, reported_at=0, changed_at=0, keep_until=keep_until, lease=None)
