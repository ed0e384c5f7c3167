"""What each account with a `daily_usd` has spent in the last 24 hours.

A state folder keeps its own spend for every ten minutes, under a name of its own. In a fleet, the server holds a copy
of each folder's. A folder writes only its own copy, which can thus be sent again, as after an outage or a restart.
"""

import json
import math
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

from turnout.agents.failures import DAILY_LIMIT, SPEND_UNKNOWN
from turnout.base import files
from turnout.base.locks import Lock
from turnout.base.log import warn
from turnout.base.text import money
from turnout.base.times import DAY, MINUTE, rfc3339
from turnout.errors import StateError
from turnout.health.status import Status

VERSION = 1
_SECONDS_UNTIL_ANOTHER_LOOK = 30

Minutes = dict[int, float]  # dollars, by the minute since the epoch on the fleet's clock


class Fleet(Protocol):
    def skew(self) -> float: ...

    def change(self, name: str, change: Callable[[bytes | None, float], bytes | None], seconds: int) -> None:
        """Changes one of the server's keys atomically. Raises StateError."""


class Spend(NamedTuple):
    minutes: Minutes
    trouble: str = ""  # why `minutes` may lack something
    skew: float = 0

    def reaches(self, limit: float) -> bool:
        return round(sum(self.minutes.values()), 9) >= limit

    def status(self, limit: float, now: float) -> Status | None:
        """None if the account may take a job."""
        if self.reaches(limit):
            left = spent = sum(self.minutes.values())
            for minute in sorted(self.minutes):
                if (left := round(left - self.minutes[minute], 9)) < limit:
                    break
            until = _expiry(minute) - self.skew
            detail = f"it has spent an estimated {money(spent)} of its daily {money(limit)}; back at {rfc3339(until)}"
            return Status(DAILY_LIMIT, detail, now, retry_at=until, next_chance=until)
        if self.trouble:
            detail = f"it has a daily limit, and its spend is not known: {self.trouble}"
            return Status(SPEND_UNKNOWN, detail, now, next_chance=now + _SECONDS_UNTIL_ANOTHER_LOOK)
        return None


class Ledger:
    """One account's spend."""

    def __init__(self, folder: Path, account: str, clock: Callable[[], float], fleet: Fleet | None) -> None:
        self._path, self._clock, self._fleet = folder / f"spend-{VERSION}" / f"{account}.json", clock, fleet
        self._unsaved = 0.0
        self._ours: Minutes = {}
        self._theirs: Minutes = {}  # as last heard

    def add(self, usd: float = 0) -> Spend:
        """Returns all that is known now. What cannot be saved still counts here, and is saved with the next."""
        skew, trouble = self._fleet.skew() if self._fleet else 0, ""
        now, self._unsaved = self._clock() + skew, self._unsaved + usd
        try:
            self._save(now)
            if self._fleet:
                self._fleet.change(f"spend-{VERSION}:{self._path.stem}", self._pooled, 2 * int(DAY))
        except StateError as error:
            trouble = str(error)
        minutes = _summed([(_slot(now), self._unsaved), *self._ours.items(), *self._theirs.items()])
        return Spend(_recent(minutes, now), trouble, skew)

    def _save(self, now: float) -> str:
        """It takes the lock even with nothing to add, as an account must not be used where nothing can be counted."""
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with Lock(str(self._path.with_suffix(".lock")), os.O_RDWR | os.O_CREAT):
                name, ours = self._load(now)
                if self._unsaved:
                    minute = _slot(now)
                    ours[minute] = round(ours.get(minute, 0) + self._unsaved, 9)
                    stored = {"format": "turnout-spend", "format_version": VERSION, "name": name, "minutes": ours}
                    files.replace(self._path, json.dumps(stored).encode(), mode=0o600)
        except OSError as error:
            raise StateError(f"the state folder cannot be used ({error.strerror or error})") from None
        self._ours, self._unsaved = ours, 0
        return name

    def _load(self, now: float) -> tuple[str, Minutes]:
        try:
            stored = json.loads(self._path.read_bytes())
            return str(stored["name"]), _recent(_minutes_in(stored["minutes"]), now)
        except FileNotFoundError:
            pass
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            if self._clock() - self._path.stat().st_mtime < DAY:
                warn(f"{self._path} is damaged. Remove it to count that account's spend from zero.")
                raise StateError("the file that holds it is damaged") from None
        return os.urandom(8).hex(), {}

    def _pooled(self, stored: bytes | None, now: float) -> bytes | None:
        """The server's value with our part in it. The file is read anew, so that no job sends a stale figure."""
        name = self._save(now)
        try:
            before = {whose: _minutes_in(each) for whose, each in json.loads(stored or "{}").items()}
        except (ValueError, TypeError, AttributeError, RecursionError):
            raise StateError("the shared state server's copy is damaged") from None
        others = {whose: _recent(each, now) for whose, each in before.items() if whose != name}
        self._theirs = _summed(entry for each in others.values() for entry in each.items())
        after = {whose: each for whose, each in (others | {name: self._ours}).items() if each}
        return stored if after == before else json.dumps(after).encode()


def _summed(entries: Iterable[tuple[int, float]]) -> Minutes:
    minutes: Minutes = {}
    for minute, usd in entries:
        minutes[minute] = minutes.get(minute, 0) + usd
    return minutes


def _expiry(minute: int) -> float:
    return (minute + 1) * MINUTE + DAY


def _slot(now: float) -> int:
    """The last minute of the present ten. Finer slots would make a busy fleet's key too large to send at each reply."""
    return int(now // MINUTE) // 10 * 10 + 9


def _recent(minutes: Minutes, now: float) -> Minutes:
    return {minute: usd for minute, usd in minutes.items() if usd and now < _expiry(minute)}


def _minutes_in(stored: Mapping[str, float]) -> Minutes:
    if not all(map(math.isfinite, stored.values())):
        raise ValueError(stored)
    return {int(minute): usd for minute, usd in stored.items()}
