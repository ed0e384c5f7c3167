"""The few file primitives that all writing goes through."""

import fcntl
import os
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

LOCK_PATIENCE_SECONDS = 60.0


class Descriptor:
    """An open file for a cache to hold: it closes with its last reference."""

    def __init__(self, path: str, flags: int, mode: int) -> None:
        self.number = os.open(path, flags, mode)
        weakref.finalize(self, os.close, self.number).atexit = False


def acquire(descriptor: int, mode: int = fcntl.LOCK_EX) -> None:
    """Take an flock. A holder that was stopped or hangs costs a TimeoutError, not the whole night."""
    waited, pause = 0.0, 0.0001
    while True:
        try:
            return fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            if waited > LOCK_PATIENCE_SECONDS:
                raise TimeoutError(f"another process has held the lock for {waited:.0f} s") from None
        time.sleep(pause)
        waited += pause
        pause = min(pause * 2, 0.005)


def release(descriptor: int) -> None:
    # Closing is not enough: a child that was forked meanwhile shares the lock.
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    os.close(descriptor)


@contextmanager
def locked(path: Path) -> Iterator[int]:
    """Exclude other threads and processes. The lock dies with its holder."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        acquire(descriptor)
        yield descriptor
    finally:
        release(descriptor)


def sync_folder(folder: Path | str) -> None:
    """Make the names in a folder survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def replace(path: Path, content: bytes, *, mode: int = 0o666) -> None:
    """Readers, and whoever comes after a crash, see the old content or the new, never a part."""
    with _staged(path, content, mode) as staged:
        os.replace(staged, path)


def create_once(path: Path, content: bytes, *, mode: int = 0o666) -> None:
    """Of several racing creators one wins, and nobody ever reads the file empty."""
    with _staged(path, content, mode) as staged, suppress(FileExistsError):
        os.link(staged, path)
    sync_folder(path.parent)


@contextmanager
def _staged(path: Path, content: bytes, mode: int) -> Iterator[Path]:
    staged = path.with_name(f".{path.name}.{os.urandom(6).hex()}.tmp")
    try:
        with open(os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        yield staged
    finally:
        staged.unlink(missing_ok=True)
