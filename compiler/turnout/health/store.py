"""What a health store promises, and the stored form of the state.

A stored entry has no field for its fingerprint. That is appended to `model` in a host's entry, and to `realm` in any
other.
"""

import json
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from turnout.errors import ConfigError
from turnout.health.keys import FLEET, HOST, Key
from turnout.health.machine import Entry, Lease, State

FORMAT = "turnout-health"
VERSION = 1
CONNECTED, DEGRADED = "connected", "degraded"
_JOINT = "\x1f"  # ASCII's unit separator
# Stored states may hold such copies of one account's outage. Having no fingerprint, they would bench every account.
_COPY = FLEET, "copy for versions without fingerprints"

Change = Callable[[State, float], State]


class Snapshot(NamedTuple):
    """The state at one moment, and how the connection to the server stood."""

    state: State
    now: float  # on the store's clock, as all the state's times are
    skew: float = 0  # the store's clock minus ours
    shared: str | None = None  # CONNECTED or DEGRADED, when there is a server
    trouble: str = ""


class Store(Protocol):
    def read(self) -> Snapshot: ...

    def update(self, change: Change) -> Snapshot:
        """Apply `change(state, now)` atomically. It may be called more than once, and the last call counts."""

    def report(self, change: Change) -> Snapshot:
        """As `update`, but atomic on this machine alone. Other hosts' changes are merged with it, the newer winning."""


class DamagedState(Exception):
    pass


def encode(state: State) -> bytes:
    entries = [
        {**_stored_key(key), **vars(entry), "lease": entry.lease and entry.lease._asdict()}
        for key, entry in sorted(state.items())
    ]
    return json.dumps({"format": FORMAT, "format_version": VERSION, "entries": entries}).encode() + b"\n"


def decode(data: bytes, source: str) -> State:
    try:
        document = json.loads(data)
        if document["format"] == FORMAT and document["format_version"] > VERSION:
            raise ConfigError(f"{source} was written by a newer Turnout. Upgrade, or use another state.namespace.")
        return {_key(each): _entry(each) for each in document["entries"] if (each["realm"], each["note"]) != _COPY}
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        raise DamagedState from None


def _stored_key(key: Key) -> dict[str, str]:
    fields = {"realm": key.realm, "adapter": key.adapter, "model": key.model}
    if key.fingerprint:
        fields["model" if key.realm == HOST else "realm"] += _JOINT + key.fingerprint
    return fields


def _key(stored: dict[str, Any]) -> Key:
    realm, _, fingerprint = str(stored["realm"]).partition(_JOINT)
    model = str(stored["model"])
    if realm == HOST and _JOINT in model:
        model, _, fingerprint = model.rpartition(_JOINT)
    return Key(realm, str(stored["adapter"]), model, fingerprint)


def _entry(stored: dict[str, Any]) -> Entry:
    lease = stored["lease"]
    return Entry(
        cause=None if stored["cause"] is None else str(stored["cause"]),
        reported_at=_time(stored["reported_at"]),
        changed_at=_time(stored["changed_at"]),
        keep_until=_time(stored["keep_until"]),
        until=_time(stored["until"]),
        trial_at=_time(stored["trial_at"]),
        strikes=max(int(stored["strikes"]), 0),
        note=str(stored["note"]),
        lease=Lease(str(lease["token"]), _time(lease["expires_at"]), bool(lease["restores"])) if lease else None,
    )


def _time(value: float) -> float:
    if not 0 <= value < 1e11:
        raise ValueError(value)
    return value
