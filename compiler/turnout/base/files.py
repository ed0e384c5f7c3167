"""The few file primitives that all writing goes through."""

import errno
import fcntl
import os
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from turnout.base.locks import Lock


class Descriptor:
    """A file descriptor that closes when nothing refers to it any more, so a cache can simply drop it."""

    def __init__(self, path: str, flags: int, mode: int) -> None:
        self.number = os.open(path, flags, mode)
        weakref.finalize(self, os.close, self.number).atexit = False


def locked(path: Path) -> Lock:
    """A lock on `path` that excludes other threads and processes. It is freed if its holder dies."""
    return Lock(str(path), os.O_RDWR | os.O_CREAT)


@contextmanager
def locked_if_possible(path: Path) -> Iterator[None]:
    """For a lock that only saves work. If it cannot be taken, the block runs without it."""
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(locked(path))
        yield


def sync(descriptor: int) -> None:
    """Make what was written survive a power cut. On macOS, fsync leaves it in the drive's cache."""
    if hasattr(fcntl, "F_FULLFSYNC"):
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            # Some file systems, such as network drives, do not support F_FULLFSYNC.
            if error.errno not in (errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY, errno.EINVAL):
                raise
    os.fsync(descriptor)


def sync_folder(folder: Path | str) -> None:
    """Make the names in a folder survive a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)


def replace(path: Path, content: bytes, *, mode: int = 0o666) -> None:
    """Replace the file atomically. Even after a crash, a reader sees all of the old content or all of the new."""
    with _staged(path, content, mode) as staged:
        os.replace(staged, path)


def rewrite(path: Path, content: bytes) -> None:
    """As `replace`, for a user's file. If it exists, it keeps its permissions, whatever the umask."""
    mode = path.stat().st_mode & 0o777 if path.exists() else None
    with _staged(path, content, 0o666 if mode is None else mode) as staged:
        if mode is not None:
            with suppress(OSError):  # some file systems have no permissions
                staged.chmod(mode)
        os.replace(staged, path)


def create_once(path: Path, content: bytes, *, mode: int = 0o666) -> None:
    """Create the file unless it exists. If several processes race, one wins, and nobody ever sees the file empty."""
    with _staged(path, content, mode) as staged, suppress(FileExistsError):
        os.link(staged, path)
    sync_folder(path.parent)


def link(source: Path, target: Path) -> None:
    """Make `target` a hard link to `source`, atomically, whether or not it or its folder exists."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with _name_beside(target) as staged:
        os.link(source, staged)
        os.replace(staged, target)


def copy(source: Path, target: Path) -> None:
    """As `link`, but the target is a file of its own."""
    import shutil  # routing seldom needs it

    target.parent.mkdir(parents=True, exist_ok=True)
    with _name_beside(target) as staged:
        with source.open("rb") as original, staged.open("xb") as file:
            with suppress(OSError):  # some file systems have no permissions
                shutil.copymode(source, staged)
            shutil.copyfileobj(original, file)
            file.flush()
            sync(file.fileno())
        os.replace(staged, target)


def link_or_copy(source: Path, target: Path) -> None:
    try:
        link(source, target)
    except OSError:
        copy(source, target)


@contextmanager
def _staged(path: Path, content: bytes, mode: int) -> Iterator[Path]:
    with _name_beside(path) as staged:
        with open(os.open(staged, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(content)
            file.flush()
            sync(file.fileno())
        yield staged


@contextmanager
def _name_beside(path: Path) -> Iterator[Path]:
    staged = path.with_name(f".{path.name}.{os.urandom(6).hex()}.tmp")
    try:
        yield staged
    finally:
        staged.unlink(missing_ok=True)
