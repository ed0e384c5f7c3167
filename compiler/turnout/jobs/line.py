"""The line for an account's places, of which `max_jobs` says how many there are.

Each machine has a line of locked files. A job at its front then joins the fleet's line, if there is one. So that line
stays short however many jobs wait, and the limit still holds on each machine while the server is down.
"""

import json
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from turnout.base import awake
from turnout.base.locks import Lock
from turnout.base.log import warn
from turnout.health.server import Server, ServerDown
from turnout.records.locks import Ownership, is_owned
from turnout.routing.health import Health

VERSION = 1
_SECONDS_FOR_AN_AGENT_TO_DIE = 2.0  # the guard of a killed job takes one
_SECONDS_TO_MISS_A_TURN = 15.0  # a waiting job that shows no life for this long is stopped, as by Ctrl-Z
_LONGEST_LEASE_SECONDS = 30.0
_SHORTEST_PAUSE, _LONGEST_PAUSE_AT_THE_FRONT, _LONGEST_PAUSE = 0.01, 0.25, 3.0
_SECONDS_BETWEEN_TRIES = 1.0  # of a server that is down


class Ticket:
    """One job's standing in one account's line. It and its methods raise OSError if the line cannot be kept."""

    def __init__(self, health: Health, account: str, places: int) -> None:
        self.account, self.has_a_place, self._places = account, False, places
        self._here = _OnThisMachine(health.local.folder / f"lines-{VERSION}" / account, places)
        self._fleet: _InTheFleet | None = None
        if health.fleet:
            seconds = min(health.lease_seconds, _LONGEST_LEASE_SECONDS)
            self._fleet = _InTheFleet(health.fleet.server, self._here, places, seconds)
        self._ahead, self._moved_at = (0, 0), awake.now()

    def look(self) -> float:
        """Take a place if it is this job's turn. If not, returns the seconds after which to look again.

        The next jobs to start look often, and those further back seldom. All look less often while the line stands
        still, so that a freed place is idle for about a hundredth of the time for which it was held.
        """
        here = self._here.ahead()
        in_the_fleet = self._fleet.ahead() if self._fleet and here < self._places else 0
        if in_the_fleet is None:
            return _SECONDS_BETWEEN_TRIES
        if (ahead := max(here, in_the_fleet)) < self._places:
            self._here.take()
            if self._fleet:
                self._fleet.keep()
            self.has_a_place = True
            return 0
        if (here, in_the_fleet) != self._ahead:
            self._ahead, self._moved_at = (here, in_the_fleet), awake.now()
        pause = min(max((awake.now() - self._moved_at) / 50, _SHORTEST_PAUSE), _LONGEST_PAUSE_AT_THE_FRONT)
        return min(pause * (ahead // self._places) ** 2, _LONGEST_PAUSE)

    def close(self) -> None:
        try:
            if self._fleet:
                self._fleet.leave()
        finally:
            self._here.leave()


class _OnThisMachine:
    """A folder with one locked file for each job, numbered in order. A job that has its place writes a byte to it."""

    def __init__(self, folder: Path, places: int) -> None:
        self.folder, self._places = folder, places
        self._suspects: dict[str, tuple[int, float]] = {}  # by name: its last sign of life, and when we first saw that
        self.neighbours: set[str] = set()  # all that it has seen ahead of it
        self._join()

    def names(self) -> list[str]:
        return sorted(each[:-5] for each in os.listdir(self.folder) if each.endswith(".lock") and each[:12].isdigit())

    def ahead(self) -> int:
        """How many jobs have a place or an earlier claim to one."""
        try:
            os.utime(self._file.path)
            names = self.names()
            before = names[: names.index(self.name)]
        except (FileNotFoundError, ValueError):  # it has missed its turn, or somebody has removed the folder
            self.leave()
            self._join()
            return self.ahead()
        self.neighbours.update(before)
        alive = gone = 0
        for name in before:
            if alive >= self._places:
                break
            is_alive = self._is_alive(name)
            alive, gone = alive + bool(is_alive), gone + (is_alive is False)
        return len(before) - gone

    def take(self) -> None:
        os.ftruncate(self._file.descriptor, 1)  # which needs no room on the disk

    def leave(self) -> None:
        self._file.release()

    def _join(self) -> None:
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        with Lock(str(self.folder / "door"), os.O_RDWR | os.O_CREAT):
            number = max((int(each[:12]) for each in self.names()), default=0) + 1
            self.name = f"{number:012}-{os.urandom(8).hex()}"
            self._file = Ownership(str(self.folder), self.name, patience=10)

    def _is_alive(self, name: str) -> bool | None:
        """None for a job that has only just died, and whose agent may still be running. Removes one that is gone."""
        path = self.folder / f"{name}.lock"
        with suppress(FileNotFoundError):
            is_running, status = is_owned(str(self.folder), name), path.stat()
            if is_running and status.st_size:
                return True
            sign = status.st_mtime_ns if is_running else 0
            if name not in self._suspects or self._suspects[name][0] != sign:
                self._suspects[name] = sign, awake.now()
            seconds = awake.now() - self._suspects[name][1]
            if is_running and seconds < _SECONDS_TO_MISS_A_TURN:
                return True
            if status.st_size and seconds < _SECONDS_FOR_AN_AGENT_TO_DIE:
                return None
            path.unlink()
        return False


class _Lease(NamedTuple):
    name: str  # of its file
    expires_at: float  # on the server's clock
    has_a_place: bool


class _InTheFleet:
    """A list of leases in one key of the server, in order of arrival."""

    def __init__(self, server: Server, here: _OnThisMachine, places: int, seconds: float) -> None:
        self._server, self._here, self._places, self._seconds = server, here, places, seconds
        self._key, self._outage = f"line-{VERSION}:{here.folder.name}", here.folder / "outage"
        self._has_joined = self._is_down = False
        self._leaving = threading.Event()
        self._keeper = threading.Thread(target=self._renew_until_leaving, name="turnout-place", daemon=True)

    def ahead(self) -> int | None:
        """Takes a place if there is one. None while the server is down, and may yet come back in time."""
        ahead = 0

        def step_forward(line: list[_Lease], now: float) -> list[_Lease]:
            nonlocal ahead
            position = next((n for n, each in enumerate(line) if self._is_ours(each)), len(line))
            ahead = position + sum(each.has_a_place for each in line[position + 1 :])
            is_fresh = line[position:] and line[position].expires_at - now > self._seconds * 2 / 3
            return line if is_fresh and ahead >= self._places else self._renewed(line, now, ahead < self._places)

        self._has_joined = True
        if self._change(step_forward):
            return ahead
        return None if self._seconds_down() < self._seconds else 0

    def keep(self) -> None:
        """A thread does it, as the job's own may be held up by a slow start or a slow reader."""
        self._keeper.start()

    def leave(self) -> None:
        self._leaving.set()
        if self._keeper.is_alive():
            self._keeper.join()
        if self._has_joined:
            self._change(lambda line, _: [each for each in line if not self._is_ours(each)])

    def _renew_until_leaving(self) -> None:
        """It also puts back a lease that the server has lost, or never had."""
        while not self._leaving.wait(self._seconds / (10 if self._is_down else 3)):
            with suppress(OSError):
                if not self._change(lambda line, now: self._renewed(line, now, True)):
                    self._seconds_down()

    def _renewed(self, line: list[_Lease], now: float, has_a_place: bool) -> list[_Lease]:
        ours = _Lease(self._here.name, now + self._seconds, has_a_place)
        renewed = [ours if self._is_ours(each) else each for each in line]
        return renewed if ours in renewed else [*line, ours]

    def _is_ours(self, lease: _Lease) -> bool:
        return lease.name == self._here.name

    def _change(self, change: Callable[[list[_Lease], float], list[_Lease]]) -> bool:
        """Returns whether the server could be used."""

        def stored(data: bytes | None, now: float) -> bytes | None:
            line = _decode(data)
            after = change([each for each in line if each.expires_at > now and not self._is_known_dead(each)], now)
            return data if after == line else json.dumps(after).encode()

        try:
            self._server.change(self._key, stored, int(2 * _LONGEST_LEASE_SECONDS))
        except ServerDown as error:
            if not self._is_down:
                warn(f"The shared state server cannot be used ({error}). If that lasts, max_jobs is per machine.")
            self._is_down = True
            return False
        self._is_down = False
        with suppress(OSError):
            self._outage.unlink()
        return True

    def _is_known_dead(self, lease: _Lease) -> bool:
        """A job of this machine need not wait for the lease of another to run out."""
        return lease.name in self._here.neighbours and not os.path.exists(self._here.folder / f"{lease.name}.lock")

    def _seconds_down(self) -> float:
        """For how long this machine's jobs have found the server down. A file has the first and the last time."""
        first = now = time.time()
        with suppress(OSError, ValueError):
            if 0 <= now - self._outage.stat().st_mtime < 10 * self._seconds:
                first = min(float(self._outage.read_bytes()), now)
        if first == now:
            self._outage.write_text(str(now))
        self._outage.touch()
        return now - first


def _decode(data: bytes | None) -> list[_Lease]:
    """A damaged line is an empty one, which its jobs will fill again."""
    with suppress(ValueError, TypeError, RecursionError):
        return [_Lease(str(name), float(at), bool(has)) for name, at, has in json.loads(data or b"[]")]
    return []
