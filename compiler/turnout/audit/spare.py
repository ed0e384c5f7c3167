"""The spare: a second name for each file of a log that lies in a git checkout, out of the reach of `git clean`.

The names are hard links, so a record is in the spare as soon as any program has appended it. Where a link cannot be
made, the spare is a copy, and Turnout's writer appends to both.
"""

import errno
import io
import os
from contextlib import suppress
from itertools import islice
from pathlib import Path

from turnout.audit import anchor, records, segments
from turnout.audit.key import Key, read_key
from turnout.audit.segments import LOCK_NAME, Segment
from turnout.base import files
from turnout.base.checkouts import git_folders, up_to_the_top
from turnout.base.locks import Lock
from turnout.base.log import warn

_RECORDS_TRIED = 16
# Each record signs the one before it, so two files that agree on these last bytes agree on the records before them.
_BYTES_COMPARED = 4096


class Spare:
    """One log's spare. To change it, hold the log's lock and then `lock()`, which no clean can delete."""

    def __init__(self, log: Path, home: Path, state_home: Path) -> None:
        self._log, self._home, self._state_home = log, home, state_home
        self.folder = home / "current"

    def lock(self) -> Lock:
        return Lock(str(self._home / "lock"), os.O_RDONLY)

    def earlier_logs(self) -> list[Path]:
        """The logs that were once in this folder, and whose place a new log took."""
        return sorted(self._home.glob("earlier/*"))

    def may_differ(self) -> bool:
        """Whether the log or the spare may hold something that the other lacks."""
        present, kept = _days(self._log), _days(self.folder)
        return present.keys() != kept.keys() or not all(_is_linked(kept[day], present[day]) for day in kept)

    def bring_back_the_lock(self) -> None:
        """A writer may still hold the deleted lock, so the new one should be the same file."""
        try:
            os.link(self.folder / LOCK_NAME, self._log / LOCK_NAME)
        except OSError as error:
            if isinstance(error, FileNotFoundError) and os.path.exists(self.folder / LOCK_NAME):
                raise  # the log's folder has gone again

    def mend(self, key_path: Path) -> list[Segment]:
        """Give the log and the spare what each lacks, and return the log's files.

        Raises FileNotFoundError if some are being deleted at this moment.
        """
        present, kept = _days(self._log), _days(self.folder)
        unlinked = [day for day in sorted(kept) if not _is_linked(kept[day], present.get(day))]
        if unlinked and (_is_another_log(present, kept) if present else not fits_the_key(self.folder, key_path)):
            self._set_aside(segments.first_line(list(present.values())))
            kept, unlinked = {}, []
        for day in unlinked:
            self._mend_day(present.get(day), kept[day])
        for day in present.keys() - kept.keys():
            self._keep(present[day])
        if not _is_one_file(self._log / LOCK_NAME, self.folder / LOCK_NAME):
            with suppress(OSError):
                files.link(self._log / LOCK_NAME, self.folder / LOCK_NAME)
        log = segments.list_segments(self._log)
        if not kept.keys() <= {each.name for each in log}:
            raise _is_being_deleted(self._log)
        return log

    def follow(self, day: str, descriptor: int) -> files.Descriptor | None:
        """Prepare for appending to a day's open file. If its spare is a copy, returns that, to append to as well."""
        own, kept = self._log / day, self.folder / day
        if not os.path.exists(kept):
            self._keep(Segment(day, True, str(own)))
        opened = os.fstat(descriptor)
        try:
            spare = os.stat(kept)
        except OSError:
            return None
        if os.path.samestat(opened, spare):
            return None
        if spare.st_size > opened.st_size:
            raise _is_being_deleted(own)
        if spare.st_size == opened.st_size and os.access(kept, os.W_OK):
            return files.Descriptor(str(kept), os.O_WRONLY | os.O_APPEND, 0)
        return None

    def empty(self) -> None:
        import shutil  # routing never needs it

        for folder in (self.folder, self._home / "earlier"):
            with suppress(FileNotFoundError):
                shutil.rmtree(folder)

    def _mend_day(self, own: Segment | None, kept: Segment) -> None:
        if own and _holds(own, kept):
            if not (_holds(kept, own) and Path(kept.path) == _place(own, self._log, self.folder)):
                self._keep(own, instead_of=kept)
            else:
                with suppress(OSError):
                    files.link(Path(own.path), Path(kept.path))
        elif own is None or _holds(kept, own):
            target = _place(kept, self.folder, self._log)
            # A file that was moved away, and not deleted, is someone's copy now. New records must not reach it.
            if os.stat(kept.path).st_nlink > 1:
                files.copy(Path(kept.path), Path(kept.path))
            files.link_or_copy(Path(kept.path), target)
            if own and Path(own.path) != target:
                os.unlink(own.path)
        else:  # neither file holds all of the other's records, so both are kept
            aside = self._home / "replaced" / f"{os.urandom(4).hex()}-{os.path.basename(kept.path)}"
            aside.parent.mkdir(exist_ok=True)
            os.rename(kept.path, aside)
            warn(f"{own.path} was replaced by a file with other records. What it held before is in {aside}.")
            self._keep(own)

    def _keep(self, own: Segment, instead_of: Segment | None = None) -> None:
        target = _place(own, self._log, self.folder)
        try:
            files.link_or_copy(Path(own.path), target)
            if instead_of and Path(instead_of.path) != target:  # the day has been archived
                os.unlink(instead_of.path)
        except OSError as error:
            if isinstance(error, FileNotFoundError):
                raise
            warn(f"Cannot keep a spare of {own.path} ({error.strerror}), so `git clean -x` would delete it.")

    def _set_aside(self, first_line_of_the_new_log: bytes | None) -> None:
        """Two chains cannot be joined without signing one anew, so the old one stays a log of its own."""
        earlier = self._home / "earlier" / f"{min(_days(self.folder))[:10]}-{os.urandom(4).hex()}"
        earlier.parent.mkdir(exist_ok=True)
        anchor.hand_over(self._state_home, self._log, earlier, first_line_of_the_new_log)
        (self.folder / LOCK_NAME).unlink(missing_ok=True)
        self.folder.rename(earlier)
        (earlier / LOCK_NAME).touch()
        warn(f"A new audit log takes the place of the one that was deleted from {self._log}. That is now in {earlier}.")


def find(log: Path, state_home: Path) -> Spare | None:
    """The log's spare, if it has one."""
    homes = (home for home in reversed(_homes(log, state_home)) if os.path.exists(home / "lock"))
    return next((Spare(log, home, state_home) for home in homes), None)


def make(log: Path, state_home: Path) -> Spare | None:
    """The log's spare, for a writer. None if the log is in no checkout, or there is nowhere to put one."""
    homes, found = _homes(log, state_home), find(log, state_home)
    if found and os.access(found.folder.parent, os.W_OK):
        return found
    for home in homes:
        with suppress(OSError):
            home.mkdir(parents=True, exist_ok=True)
            if os.access(home, os.W_OK):
                spare = Spare(log, home, state_home)
                if found:  # git's folder has become read-only
                    copy_log(found.folder, spare.folder)
                (home / "lock").touch()
                return spare
    return None


def copy_log(folder: Path, target: Path) -> None:
    for each in segments.list_segments(folder):
        files.copy(Path(each.path), _place(each, folder, target))


def fits_the_key(log: Path, key_path: Path) -> bool:
    """A runner that has a new key for each job could never add to the log of its last job."""
    if not os.path.exists(key_path):
        return False
    flaws = [flaw for _, flaw in _first_records(segments.list_segments(log), read_key(key_path))]
    return not flaws or any(flaw != records.INVALID_HMAC for flaw in flaws)


def _homes(log: Path, state_home: Path) -> list[Path]:
    """Where the spare may be, best first."""
    real = Path(os.path.realpath(log))
    nearest = next(filter(os.path.isdir, [real, *real.parents]))
    git = git_folders(nearest)
    if not git or any(real.is_relative_to(os.path.realpath(each)) for each in git):
        return []
    inner = real.relative_to(up_to_the_top(nearest)[-1])
    return [Path(git[0], "turnout/spare", inner), state_home / "turnout/spare" / anchor.name_of(real)]


def _days(folder: Path) -> dict[str, Segment]:
    """While a day is being archived, it has two files. This gives the plain one."""
    return {each.name: each for each in segments.list_segments(folder)}


def _place(segment: Segment, folder: Path, other_folder: Path) -> Path:
    return other_folder / os.path.relpath(segment.path, folder)


def _is_linked(kept: Segment, own: Segment | None) -> bool:
    return own is not None and own.live == kept.live and _is_one_file(kept.path, own.path)


def _is_one_file(one: Path | str, other: Path | str) -> bool:
    try:
        return os.path.samefile(one, other)
    except OSError:
        return False


def _is_another_log(present: dict[str, Segment], kept: dict[str, Segment]) -> bool:
    """Whether a program that knows of no spare has begun a new chain in the folder."""
    ours, theirs = (_first_records(list(each.values()), None)[:1] for each in (kept, present))
    if not (ours and theirs) or theirs[0][0]["prev_hmac"] != records.GENESIS.decode():
        return False
    if ours[0][0]["hmac"] == theirs[0][0]["hmac"]:
        return False
    return not any(_is_linked(each, present.get(day)) for day, each in kept.items())  # else its first days came back


def _first_records(log: list[Segment], key: Key | None) -> list[tuple[records.Record, str | None]]:
    for segment in log:
        with suppress(*segments.READ_ERRORS), segment.open() as file:
            examined = [records.examine(line, key) for line in islice(segments.lines(file), _RECORDS_TRIED)]
            if found := [(record, flaw) for record, flaw in examined if record]:
                return found
    return []


def _holds(whole: Segment, part: Segment) -> bool:
    """Whether one file starts with the records of the other. Either may be gzipped."""
    if not (whole.live or part.live) and os.path.getsize(whole.path) == os.path.getsize(part.path):
        return True  # an archive does not change, and is slow to read
    try:
        with whole.open() as longer, part.open() as shorter:
            start = max(shorter.seek(0, io.SEEK_END) - _BYTES_COMPARED, 0)
            shorter.seek(start)
            end = shorter.read()
            return longer.seek(start) == start and longer.read(len(end)) == end
    except FileNotFoundError:
        raise
    except segments.READ_ERRORS:
        return False


def _is_being_deleted(path: Path) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, "It is being deleted", str(path))
