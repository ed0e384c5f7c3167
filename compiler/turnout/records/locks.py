"""Who owns a job or a task: whoever holds the lock on its file. A lock dies with its holder, so no pid is trusted."""

import fcntl
import hashlib
import os
import time
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from turnout.base import awake, descriptors, forks
from turnout.base.text import quoted
from turnout.errors import ConfigError

_LAST_WORD = ".outcome"
_PATIENCE_SECONDS = 0.2  # `is_owned` holds the lock for a moment, and that is no reason to refuse a job


class Ownership:
    """Raises BlockingIOError if the job has an owner. Neither an agent nor a fork inherits the lock."""

    def __init__(self, folder: str, job_id: str, patience: float = _PATIENCE_SECONDS) -> None:
        path, deadline = _path(folder, job_id), awake.now() + patience
        while (descriptor := _locked(path)) is None:
            if awake.now() >= deadline:
                raise BlockingIOError
            time.sleep(0.002)
        self.path, self.descriptor = path, descriptor
        self.release = weakref.finalize(self, _release, path, descriptor, os.getpid())

    def leave_word(self, outcome: str) -> None:
        """For an outcome that the store did not take. A new name for the lock's file needs no room on the disk."""
        with suppress(OSError):
            os.rename(self.path, f"{self.path.removesuffix('.lock')}.{outcome}{_LAST_WORD}")


def last_words(folder: str) -> dict[str, tuple[str, str]]:
    """By job, the outcome that `leave_word` was given, and the file that tells it."""
    with suppress(OSError):
        names = [name.split(".") for name in os.listdir(folder) if name.endswith(_LAST_WORD)]
        return {words[0]: (words[1], f"{folder}/{'.'.join(words)}") for words in names}
    return {}


def ask_to_stop(folder: str, job_id: str) -> None:
    """Any byte in a job's lock file is the request. A signal would not do: one process may run many jobs."""
    with suppress(FileNotFoundError):
        os.truncate(_path(folder, job_id), 1)


def is_asked_to_stop(folder: str, job_id: str) -> bool:
    with suppress(OSError):
        return os.path.getsize(_path(folder, job_id)) > 0
    return False


class TaskIsRunning(ConfigError):
    pass


class TaskLock:
    """Keeps two runs of one task id apart, whatever the state of the job store. Raises TaskIsRunning if it is held.

    It is taken in each of `folders` that can be written, so that one bad disk does not lift it. Its files hold the mark
    of the run's latest process, which stays behind if the run is killed.
    """

    def __init__(self, folders: Sequence[Path], project: str, task_id: str) -> None:
        name = ".task-" + hashlib.sha256(f"{project} {task_id}".encode(errors="backslashreplace")).hexdigest()[:32]
        self._held: list[Ownership] = []
        self.marks_left: set[str] = set()
        if not task_id:
            return
        with suppress(OSError):
            folders[0].mkdir(0o700, parents=True, exist_ok=True)
        for folder in folders:
            try:
                self._held.append(held := Ownership(str(folder), name))
                self.marks_left.add(os.pread(held.descriptor, 64, 0).decode(errors="replace"))
            except BlockingIOError:
                self.close()
                raise TaskIsRunning(
                    f"A job of the task {quoted(task_id)} is still running.\n"
                    "  Wait for it to end, or give this job another task id."
                ) from None
            except OSError as error:
                if descriptors.are_out(error):
                    self.close()
                    raise descriptors.OutOfDescriptors from error

    def note(self, mark: str) -> None:
        for held in self._held:
            with suppress(OSError):
                os.pwrite(held.descriptor, mark.encode(), 0)

    def close(self) -> None:
        for held in self._held:
            held.release()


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
