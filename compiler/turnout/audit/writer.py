"""Appending to the log, while any number of other threads, processes and programs do the same."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from turnout.audit import anchor, records, segments, spare
from turnout.audit.anchor import AnchorFile
from turnout.audit.key import Key, UnusableKey, create_key, key_path, read_key
from turnout.audit.records import Event
from turnout.audit.segments import Segment
from turnout.audit.spare import Spare
from turnout.audit.tail import Tail, inspect_end, truncation, why_nothing_matches
from turnout.base import descriptors, files, places
from turnout.base.locks import Lock
from turnout.base.log import warn
from turnout.errors import ReceiptError

# After this long the key, the anchor and the log are opened afresh, in case someone has replaced one.
_MEMORY_SECONDS = 1.0
_MOST_TRIES, _SECONDS_BETWEEN_TRIES = 50, 0.01
_ERRORS = (*segments.READ_ERRORS, UnusableKey)

_Result = TypeVar("_Result")


@dataclass(slots=True)
class _End:
    """The end of the log as this writer left it. The next append first checks that nobody has changed it."""

    key: Key
    head: bytes
    anchor: AnchorFile | None
    segment: str
    spare: Spare | None
    size: int = 0
    last_line: bytes = b""
    file: files.Descriptor | None = None
    copy: files.Descriptor | None = None  # the file's spare, if that is no link
    folder_version: int | None = None
    forget_at: float = 0


class AuditLog:
    """Writes to the log in one folder. The folder's lock guards this object too, so threads may share it."""

    def __init__(self, folder: Path, *, sync: bool = True, clock: Callable[[], float] = time.time) -> None:
        self.folder = folder
        self._folder_name, self._lock_name = str(folder), str(folder / segments.LOCK_NAME)
        self._lock = Lock(self._lock_name, os.O_RDONLY, keep_open=True)
        self._sync, self._clock = sync, clock
        self._key_path, self._state_home = key_path(), places.state_home()
        self._end: _End | None = None
        self._anchor_failed = False

    def append(self, event: Event | None) -> str:
        """Returns the new head once the record is in the file, and with `sync` on the disk.

        Damage at the end of the log is put on record first. With no event, that is all that happens.
        """
        try:
            with self._lock:
                return self._append(event).decode()
        except FileNotFoundError:
            pass
        except _ERRORS as error:
            raise ReceiptError(_explain(self.folder, error)) from error
        return self._in_a_folder_that_may_go(lambda: self._append(event)).decode()

    def restore(self) -> None:
        """Bring back from the spare whatever the log has lost. Every append does so too."""

        def mend() -> None:
            with self._holding_the_spare() as kept:
                self._files(kept)

        self._in_a_folder_that_may_go(mend)

    def retire(self, target: Path) -> None:
        """Move the log to another folder, so that the next record begins a new one and nothing is missed."""

        def move() -> None:
            with self._holding_the_spare() as kept:
                self._files(kept)
                earlier = {each: target / "earlier" / each.name for each in kept.earlier_logs()} if kept else {}
                for folder, new_folder in {self.folder: target, **earlier}.items():
                    spare.copy_log(folder, new_folder)
                    anchor.hand_over(self._state_home, folder, new_folder)
                if kept:
                    kept.empty()
                for each in segments.list_segments(self.folder):
                    os.unlink(each.path)

        self._in_a_folder_that_may_go(move)

    def _in_a_folder_that_may_go(self, work: Callable[[], _Result]) -> _Result:
        """Do it under the lock, though the log may be new, or its files may be deleted one by one as we go."""
        tries_left = _MOST_TRIES
        while True:
            try:
                self._create_folder_and_lock()
                with self._lock:
                    return work()
            except _ERRORS as error:
                tries_left -= 1
                if not (tries_left and isinstance(error, FileNotFoundError | FileExistsError)):
                    raise ReceiptError(_explain(self.folder, error)) from error
            time.sleep(_SECONDS_BETWEEN_TRIES)

    def _create_folder_and_lock(self) -> None:
        if not os.path.exists(self._lock_name):
            _create_folder(self.folder)
            if kept := spare.find(self.folder, self._state_home):
                kept.bring_back_the_lock()
            os.close(os.open(self._lock_name, os.O_RDONLY | os.O_CREAT, 0o644))

    def _append(self, event: Event | None) -> bytes:
        end, self._end = self._end, None  # forgotten if anything below fails
        timestamp = records.timestamp(self._clock())
        today = timestamp[:10].decode() + ".jsonl"
        folder_version = os.stat(self._folder_name).st_ctime_ns
        if end and event and _still_holds(end, folder_version, today):
            self._write(end, [event], timestamp)
        else:
            with self._holding_the_spare() as kept:
                end = self._recover(kept, timestamp, today)
                if today > end.segment:  # if the clock goes back, stay in the newer file
                    end = _End(end.key, end.head, end.anchor, today, kept)
                if event:
                    self._write(end, [event], timestamp)
            end.folder_version = folder_version if _has_settled(folder_version) else None
            end.forget_at = time.monotonic() + _MEMORY_SECONDS
        self._end = end
        return end.head

    @contextmanager
    def _holding_the_spare(self) -> Iterator[Spare | None]:
        kept = spare.make(self.folder, self._state_home)
        with kept.lock() if kept else nullcontext():
            self._lock.confirm()  # only needed here: replacing the lock's file would have changed the folder
            yield kept

    def _files(self, kept: Spare | None) -> list[Segment]:
        return kept.mend(self._key_path) if kept else segments.list_segments(self.folder)

    def _recover(self, kept: Spare | None, timestamp: bytes, today: str) -> _End:
        """Read the end of the log afresh, and put a torn tail, a truncation or the loss of a whole log on record."""
        log = self._files(kept)
        first_line = segments.first_line(log)
        if first_line is None:
            create_key(self._key_path)
            key = read_key(self._key_path)
            end = _End(key, records.GENESIS, None, max([today, *(each.name for each in log)]), kept)
            lost = AnchorFile(self._state_home, b"", self.folder).of_the_log_before(key)
            tail = Tail(end.head, None, ends_in_newline=True)
            damage = [truncation(tail, lost.segment, lost)] if lost else []
        else:
            key, anchor_file = read_key(self._key_path), AnchorFile(self._state_home, first_line, self.folder)
            found = inspect_end(log, key, anchor_file)
            if found is None:
                raise why_nothing_matches(first_line, self._key_path)
            tail, damage = found
            size = os.path.getsize(log[-1].path) if log[-1].live else 0
            end = _End(key, tail.head, anchor_file, log[-1].name, kept, size)
        if damage:
            self._write(end, damage, timestamp, b"" if tail.ends_in_newline else b"\n")
            state = "damaged" if first_line else "gone"
            warn(f"The audit log in {self.folder} was {state}. That is now on record: see `turnout audit verify`.")
        return end

    def _write(self, end: _End, events: list[Event], timestamp: bytes, data: bytes = b"") -> None:
        """One write for all the events, after `data`."""
        head, line = end.head, b""
        for event in events:
            line, head = records.sign(event, head, timestamp, end.key)
            data += line
        if end.file is None:
            path = f"{self._folder_name}/{end.segment}"
            end.file = files.Descriptor(path, os.O_RDWR | os.O_APPEND | (0 if end.size else os.O_CREAT), 0o666)
            end.copy = end.spare.follow(end.segment, end.file.number) if end.spare else None
        self._commit(end.file.number, data, end.size)
        if end.copy:
            with suppress(OSError):  # the next append finds the copy short, and mends it
                os.write(end.copy.number, data)
        end.head, end.last_line, end.size = head, line, end.size + len(data)
        self._move_anchor(end)

    def _commit(self, descriptor: int, data: bytes, size_before: int) -> None:
        try:
            while data:
                data = data[os.write(descriptor, data) :]
            if self._sync:
                files.sync(descriptor)
                if not size_before:
                    files.sync_folder(self.folder)
        except OSError:
            # Undo the partial write. Otherwise a full disk would leave a tear that an operator has to sign off.
            with suppress(OSError):
                os.ftruncate(descriptor, size_before)
            raise

    def _move_anchor(self, end: _End) -> None:
        end.anchor = end.anchor or AnchorFile(self._state_home, end.last_line, self.folder)
        try:
            end.anchor.write(end.segment, end.size - len(end.last_line), end.size, end.head, end.key)
        except OSError as error:
            if not self._anchor_failed:
                warn(f"Cannot write {end.anchor.path} ({error.strerror}): a cut-off log would go unnoticed.")
            self._anchor_failed = True


def _still_holds(end: _End, folder_version: int, today: str) -> bool:
    """Whether the log is as we left it: no file was added or removed, and ours ends in the line that we wrote."""
    known = len(end.last_line)
    return (
        end.file is not None
        and end.copy is None  # a copy is written only under the spare's own lock
        and end.folder_version == folder_version
        and today <= end.segment
        and time.monotonic() < end.forget_at
        and os.pread(end.file.number, known + 1, end.size - known) == end.last_line
    )


def _has_settled(changed_ns: int) -> bool:
    """Whether the folder's next change will give it a new time. Two changes within one clock tick get the same."""
    tick_ns = 20_000_000 if changed_ns % 10**9 else 2 * 10**9
    return time.time_ns() - changed_ns > tick_ns


def _create_folder(folder: Path) -> None:
    work_folder = folder.parent
    is_ours = work_folder.name == places.WORK_FOLDER and not work_folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    if is_ours:
        files.create_once(work_folder / ".gitignore", b"*\n")
    files.sync_folder(work_folder)


def _explain(folder: Path, error: Exception) -> str:
    if descriptors.are_out(error):
        return f"Cannot write to the audit log in {folder}: Too many open files.\n  {descriptors.ADVICE}"
    if isinstance(error, UnusableKey):
        return f"Cannot write to the audit log in {folder}.\n  {error}"
    if isinstance(error, TimeoutError) and not error.errno:
        return f"Cannot write to the audit log in {folder}: {error}.\n  Look for a writer that is stopped or hangs."
    cause = getattr(error, "strerror", None) or str(error)
    culprit = f" ({error.filename})" if isinstance(error, OSError) and error.filename else ""
    return (
        f"Cannot write to the audit log in {folder}: {cause}{culprit}.\n"
        "  Free some space or mend the permissions, or move the log with TURNOUT_AUDIT_DIR."
    )
