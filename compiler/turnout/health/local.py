"""Health in a file that all of a user's processes share, with no server."""

import mmap
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from turnout.base import descriptors, files
from turnout.base.locks import Lock
from turnout.base.log import warn
from turnout.errors import StateError
from turnout.health import future, machine, store
from turnout.health.machine import State
from turnout.health.store import Change, DamagedState, Snapshot

GENERATION_BYTES = 8


class LocalStore:
    """The health state in a file. Readers take no lock, because each write replaces the whole file.

    Each write also changes the lock file's bytes, so that other processes can notice it cheaply: see `generation`.
    """

    def __init__(self, folder: Path, clock: Callable[[], float]) -> None:
        self.folder, self._clock = folder, clock
        self._path, self._lock_path = folder / "state.json", folder / "state.lock"
        self._decoded: tuple[bytes | None, State] = None, {}
        self._mapped: tuple[int, mmap.mmap] | None = None

    def read(self) -> Snapshot:
        stored, now = self.load(), self._clock()
        state = future.corrected(stored, now)
        # Save the correction. Otherwise a hold from the future would start afresh at every read.
        if state is not stored:
            with suppress(StateError):
                return self.update(lambda state, _: state)
        return Snapshot(state, now)

    def update(self, change: Change, skew: float = 0, other_copy: State | None = None) -> Snapshot:
        """Apply `change` under the lock. With a server, `skew` is its clock minus ours, and `other_copy` its state."""
        with self.lock() as lock:
            before, now = self.load(), self._clock() + skew
            after = change(future.merge(before, other_copy or {}, now), now)
            if after != before:
                self.save(machine.prune(after, now), lock)
        return Snapshot(after, now, skew)

    def report(self, change: Change) -> Snapshot:
        return self.update(change)

    def load(self) -> State:
        try:
            data = self._path.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return {}
        except OSError as error:
            warn(f"Cannot read {self._path} ({error.strerror}), so holds and cooldowns are not known.")
            return {}
        known, state = self._decoded
        if data != known:
            try:
                state = store.decode(data, str(self._path))
            except DamagedState:
                state, aside = {}, self._path.with_suffix(".damaged")
                warn(f"{self._path} is damaged, so its holds and cooldowns are lost. A copy is in {aside.name}.")
                with suppress(OSError):
                    files.replace(aside, data, mode=0o600)
            self._decoded = data, state
        return state

    @contextmanager
    def lock(self) -> Iterator[int]:
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with Lock(str(self._lock_path), os.O_RDWR | os.O_CREAT, brief=True) as descriptor:
                yield descriptor
        except OSError as error:
            fix = "Free some space or mend the permissions, or move it with XDG_STATE_HOME."
            if descriptors.are_out(error):
                fix = descriptors.ADVICE
            elif isinstance(error, TimeoutError):
                fix = f"Look for a process that has {self._lock_path.name} open, and is stopped or hangs."
            reason = error.strerror or error
            raise StateError(f"Cannot write the health state in {self.folder}: {reason}.\n  {fix}") from error

    def save(self, state: State, lock: int) -> None:
        files.replace(self._path, store.encode(state), mode=0o600)
        self.announce(lock)

    def announce(self, lock: int) -> None:
        os.pwrite(lock, os.urandom(GENERATION_BYTES), 0)

    def generation(self) -> mmap.mmap | None:
        """Shared memory whose bytes change whenever any process writes the state. Reading it needs no system call."""
        with suppress(OSError):
            if self._mapped and self._mapped[0] == self._lock_path.stat().st_ino:
                return self._mapped[1]
        # It takes no lock: announcing a change that did not happen is harmless.
        with suppress(OSError):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with open(os.open(self._lock_path, os.O_RDWR | os.O_CREAT, 0o600), "rb") as file:
                status = os.fstat(file.fileno())
                if status.st_size < GENERATION_BYTES:
                    self.announce(file.fileno())
                memory = mmap.mmap(file.fileno(), GENERATION_BYTES, access=mmap.ACCESS_READ)
            self._mapped = status.st_ino, memory
            return memory
        return None
