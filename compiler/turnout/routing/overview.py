"""All that `status` knows of health at one moment."""

from typing import Any, NamedTuple

from turnout.base.times import rfc3339, rfc3339_or_none
from turnout.health import checks, headroom
from turnout.health.keys import ACCOUNT, Key
from turnout.health.machine import UP
from turnout.health.status import Cooldown, Status
from turnout.routing.health import Health
from turnout.table.model import Element

DOWN, LOW = "down", "low"


class ElementHealth(NamedTuple):
    """One element as `status` shows it. One that is `low` on headroom is still `healthy`: it serves if no other can."""

    element: Element
    state: str
    healthy: bool
    status: Status
    obstacles: list[str]

    @property
    def can_take_a_job(self) -> bool:
        """Routing chooses a healthy element even if `run` will fail to launch it, as a scheduler may do better."""
        return self.healthy and not self.obstacles


class WindowUse(NamedTuple):
    """How much of one account's window is used. Times are on this machine's clock."""

    key: Key
    used: float
    resets_at: float | None
    read_at: float
    is_callers: bool


class Overview(NamedTuple):
    now: float
    probing: bool
    shared: str | None
    trouble: str
    elements: list[ElementHealth]
    cooldowns: list[Cooldown]
    windows: list[WindowUse]

    def as_json(self) -> dict[str, Any]:
        return {
            "ok": True,
            "probes_enabled": self.probing,
            "shared_state": self.shared,
            "elements": list(map(_element_json, self.elements)),
            "cooldowns": list(map(_cooldown_json, self.cooldowns)),
            "headroom": [_window_json(each, self.now) for each in self.windows],
        }


def overview(health: Health) -> Overview:
    elements, now = health.table.elements(), health.clock()
    probed = health.probe(elements, now)
    snapshot = health.read()
    statuses, shortages = health.statuses(elements, probed, snapshot), health.shortages(elements, snapshot)
    windows = []
    for reading in sorted(headroom.readings(snapshot.state, snapshot.now)):
        if models := [each.model for each in elements if each.adapter == reading.key.adapter]:
            accounts = [health.target(reading.key.adapter, each, [ACCOUNT]).fingerprints[ACCOUNT] for each in models]
            resets_at = reading.expires_at - snapshot.skew if reading.is_reset_known else None
            read_at, is_callers = reading.read_at - snapshot.skew, reading.key.fingerprint in accounts
            windows.append(WindowUse(reading.key, reading.used, resets_at, read_at, is_callers))
    found = [checks.in_this_environment(health.adapters[each.adapter], health.project) for each in elements]
    healths = list(map(_health, elements, statuses, shortages, found))
    cooldowns = health.cooldowns(elements, snapshot)
    return Overview(now, health.probing, snapshot.shared, snapshot.trouble, healths, cooldowns, windows)


def _health(element: Element, status: Status, shortage: Status | None, in_its_way: list[str]) -> ElementHealth:
    if status.healthy and shortage:
        return ElementHealth(element, LOW, True, shortage, in_its_way)
    state = DOWN if status.phase == UP and not status.healthy else status.phase
    return ElementHealth(element, state, status.healthy, status, in_its_way)


def _element_json(row: ElementHealth) -> dict[str, object]:
    element, state, healthy, status, notes = row
    return {
        "adapter": element.adapter,
        "model": element.model,
        "healthy": healthy,
        "state": state,
        "cause": status.cause,
        "detail": status.detail,
        "notes": notes,
        "retry_at": rfc3339_or_none(status.retry_at),
    }


def _cooldown_json(cooldown: Cooldown) -> dict[str, object]:
    key, status, is_callers = cooldown
    return {
        "adapter": key.adapter,
        "model": key.model or None,
        "state": status.phase,
        "cause": status.cause,
        "retry_at": rfc3339_or_none(status.retry_at),
        "holds_for": key.holds_for,
        "fingerprint": key.fingerprint or None,
        "applies_to_caller": is_callers,
    }


def _window_json(window: WindowUse, now: float) -> dict[str, object]:
    return {
        "adapter": window.key.adapter,
        "window": window.key.model,
        "used": window.used,
        "resets_at": rfc3339_or_none(window.resets_at),
        "read_at": rfc3339(window.read_at),
        "age_seconds": max(round(now - window.read_at), 0),
        "fingerprint": window.key.fingerprint,
        "applies_to_caller": window.is_callers,
    }
