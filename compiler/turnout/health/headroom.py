"""How much of each subscription is used, as the CLIs last reported it. Pure.

A reading is a health entry with no cause, so it is shared and merged like any other and benches nobody. Its key names
the window in place of a model, `until` is the window's reset, and `note` holds the rest as versioned JSON.
"""

import json
from collections.abc import Iterator
from typing import NamedTuple

from turnout.agents.adapters import AVOID, Adapter
from turnout.agents.events import Headroom, Window
from turnout.base.times import HOUR
from turnout.health import machine
from turnout.health.keys import ACCOUNT, HEADROOM, Key, Target
from turnout.health.machine import LONGEST_STATED_COOLDOWN, Entry, State

_VERSION = 1
PAID_USAGE = "paid_extra_usage"  # stored like a window, which is full while the account pays for extra usage
_WITH_NO_KNOWN_RESET = HOUR
_LONGEST_NAME = 64


class Reading(NamedTuple):
    """One window of one account. Times are on the store's clock."""

    key: Key
    used: float
    models: str  # as in `Window`
    read_at: float
    expires_at: float
    is_reset_known: bool

    @property
    def window(self) -> str:
        return self.key.model

    def limits(self, target: Target) -> bool:
        is_its_account = (self.key.adapter, self.key.fingerprint) == (target.adapter, target.fingerprints.get(ACCOUNT))
        return is_its_account and self.models in target.model.lower()

    def is_too_low_for(self, adapter: Adapter) -> bool:
        if self.window == PAID_USAGE:
            return adapter.overage == AVOID
        left = round(1 - self.used, 9)  # or 1 - 0.9 would be a little under 0.1
        return adapter.reserve > 0 and left < adapter.reserve


def note(state: State, target: Target, headroom: Headroom, at: float, skew: float, now: float) -> State:
    """Add a CLI's report of its windows to the state. `at` is when the CLI made the report.

    The reset times come from the provider, so `skew` is added to put them on the store's clock.
    """
    spent = [each.resets_at for each in headroom.windows if each.used >= 1 and each.resets_at]
    paid = Window(PAID_USAGE, float(headroom.overage), max(spent, default=None))
    for window in (*headroom.windows, paid):
        key = Key(HEADROOM, target.adapter, window.name[:_LONGEST_NAME], target.fingerprints[ACCOUNT])
        if machine.is_late(at, state.get(key), now) or (window is paid and not (paid.used or key in state)):
            continue
        reset = window.resets_at + skew if window.resets_at else at + _WITH_NO_KNOWN_RESET
        until = min(reset, at + LONGEST_STATED_COOLDOWN)
        facts = json.dumps([_VERSION, window.used, window.models[:_LONGEST_NAME], bool(window.resets_at)])
        state = machine.put(state, key, Entry(None, at, now, until, until, note=facts))
    return state


def readings(state: State, now: float) -> Iterator[Reading]:
    """The readings whose window has not ended yet. Any in a newer Turnout's format are left out."""
    for key, entry in state.items():
        if key.realm != HEADROOM or now >= entry.until:
            continue
        try:
            version, used, models, is_reset_known = json.loads(entry.note)
        except (ValueError, TypeError, RecursionError):
            continue
        is_sound = version == _VERSION and isinstance(used, int | float) and 0 <= used < 1e10
        if is_sound and (used or key.model != PAID_USAGE):
            yield Reading(key, used, str(models), entry.reported_at, entry.until, bool(is_reset_known))


def shortage(state: State, target: Target, adapter: Adapter, now: float) -> Reading | None:
    """The reading that shows the element to be low on headroom, if any. Of several, the one that ends last."""
    low = [each for each in readings(state, now) if each.limits(target) and each.is_too_low_for(adapter)]
    return max(low, key=lambda each: each.expires_at, default=None)


def of_adapter(state: State, adapter: str, now: float) -> list[Reading]:
    return [each for each in readings(state, now) if each.key.adapter == adapter]
