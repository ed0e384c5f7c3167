"""Who owns a job: whoever holds the lock on its file. The lock dies with its holder, so no pid is ever trusted."""

import fcntl
import os
import time
import weakref
from contextlib import suppress

from turnout.base import awake, forks

_PATIENCE_SECONDS = 0.2  # `is_owned` holds the lock for a moment, and that is no reason to refuse a job


class Ownership:
    """Raises BlockingIOError if the job has an owner. Neither an agent nor a fork inherits the lock."""

    def __init__(self, folder: str, job_id: str, patience: float = _PATIENCE_SECONDS) -> None:
        path, deadline = _path(folder, job_id), awake.now() + patience
        while (descriptor := _locked(path)) is None:
            if awake.now() >= deadline:
                raise BlockingIOError
            time.sleep(0.002)
        self.release = weakref.finalize(self, _release, path, descriptor, os.getpid())


def is_owned(folder: str, job_id: str) -> bool:
    with forks.held_off:
        try:
            descriptor = os.open(_path(folder, job_id), os.O_RDONLY)
        except FileNotFoundError:
            return False
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        finally:
            os.close(descriptor)
    return False


def _path(folder: str, job_id: str) -> str:
    return f"{folder}/{os.path.basename(job_id)}.lock"


def _locked(path: str) -> int | None:
    with forks.held_off:
        descriptor, held = os.open(path, os.O_RDWR | os.O_CREAT, 0o600), False
        try:
            with suppress(BlockingIOError, FileNotFoundError):
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                held = os.path.samestat(os.fstat(descriptor), os.stat(path))  # the last owner may just have removed it
        finally:
            if held:
                forks.private.add(descriptor)
            else:
                os.close(descriptor)
    return descriptor if held else None


def _release(path: str, descriptor: int, owner: int) -> None:
    if os.getpid() == owner:
        with suppress(OSError):
            os.unlink(path)
    with forks.held_off:
        forks.private.discard(descriptor)
        os.close(descriptor)
