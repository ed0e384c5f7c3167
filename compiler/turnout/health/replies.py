"""When our agents last heard from each account, on this machine and across a fleet.

It is a board with a fixed number of slots, so it needs no lock and no cleaning. An agent may write over another's note,
but one that is still being served writes its own again within seconds.
"""

import os
import struct
import time
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from turnout.health.shared import SharedStore

VERSION = 1
# A reply has come; a request has been open for a while, and not refused; a request has just gone out; it was refused.
REPLY, OPEN, SENT, NOTHING = b"r", b"o", b"s", b"-"
_NOTE = struct.Struct(">8s8sdc7x")  # account, agent, time, kind
_SLOTS, _SLOTS_ON_THE_SERVER = 512, 8  # pairs: one for an agent's last reply, and one for its request
_SECONDS_ON_THE_SERVER = 600


class Note(NamedTuple):
    kind: bytes
    age: float


class Board:
    """One agent's view. What cannot be written or read is left out, and a rate limit then counts as an outage."""

    def __init__(self, folder: Path, fleet: "SharedStore | None", account: str) -> None:
        self._path, self._fleet, self._account = folder / f"replies-{VERSION}", fleet, account
        self._agent = os.urandom(8)

    def write(self, kind: bytes) -> None:
        with suppress(OSError):
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
            try:
                os.pwrite(descriptor, self._note(kind, time.time()), self._slot(kind, _SLOTS) * _NOTE.size)
            finally:
                os.close(descriptor)
        if self._fleet:
            name = self._name(self._slot(kind, _SLOTS_ON_THE_SERVER))
            self._fleet.if_up(lambda server, now: server.put(name, self._note(kind, now), _SECONDS_ON_THE_SERVER))

    def of_others(self) -> list[Note]:
        found: list[Note] = []
        with suppress(OSError), self._path.open("rb") as file:
            found += self._notes_in(file.read(2 * _SLOTS * _NOTE.size), time.time())
        names = [*map(self._name, range(2 * _SLOTS_ON_THE_SERVER))]
        if self._fleet and (answer := self._fleet.if_up(lambda server, _: server.get(names))):
            values, now = answer
            found += [note for each in values for note in self._notes_in(each or b"", now)]
        return found

    def _note(self, kind: bytes, now: float) -> bytes:
        return _NOTE.pack(bytes.fromhex(self._account), self._agent, now, kind)

    def _notes_in(self, data: bytes, now: float) -> list[Note]:
        """One from the future was written before the clock stepped back."""
        notes, ours = _NOTE.iter_unpack(data[: len(data) - len(data) % _NOTE.size]), bytes.fromhex(self._account)
        return [
            Note(kind, now - at)
            for account, agent, at, kind in notes
            if account == ours and agent != self._agent and at < now + 1
        ]

    def _slot(self, kind: bytes, pairs: int) -> int:
        return int.from_bytes(self._agent) % pairs * 2 + (kind == REPLY)

    def _name(self, slot: int) -> str:
        return f"replies-{VERSION}:{self._account}:{slot}"
