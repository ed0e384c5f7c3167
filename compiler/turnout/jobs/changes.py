"""Which files an attempt changed. This only ever reads."""

import math
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from turnout.base import awake, descriptors, places, process
from turnout.jobs import history
from turnout.records.record import HEAD, AttemptRecord, Changed, Discarded, Record

MOST_FILES = 200_000
_MOST_COMMITS = 50
_SECONDS_TO_LOOK, _SECONDS_FRESH = 60, 2
_TICK_SECONDS = 0.004  # a file's time may lag the clock by this much
_MOST_RECENT = 1000
# Git sets these for its hooks. They describe the outer repository, and would mislead it in a nested one.
_OUTER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_STATUS = ("status", "--porcelain", "-z", "--untracked-files=all", "--no-renames", "--ignore-submodules=all")
# In `git ls-files -v --stage`: a submodule, or a file that git was told to assume unchanged.
_UNSEEN_BY_STATUS = rb"\0(?:. 160000|[a-z] \d+) [^\t]*\t([^\0]*)"

Environ = Mapping[str, str]
_Stamp = tuple[int, int, int] | None  # size, time and mode. None for a file that is missing


class Snapshot(NamedTuple):
    """The tree at one moment. Without `files`, a later look goes by the files' times alone."""

    taken_at: float
    head: str = ""  # the commit and the branch, as two words. Empty where there is no commit
    files: Mapping[str, _Stamp] | None = None  # those that git does not vouch for
    others: Mapping[str, "Snapshot"] = {}  # those of the job's other folders


class Tree:
    """The files around a job's folder. `ours` are folders that Turnout itself writes to, which are left out.

    In a repository it asks git what differs from HEAD, so that its size matters little and build output does not count.
    """

    def __init__(self, folder: Path, ours: Sequence[Path], environ: Environ) -> None:
        self._root, self._environ = os.path.realpath(folder), environ
        home = os.path.realpath(environ.get("HOME") or os.path.expanduser("~"))
        # Cron starts its jobs in the home folder. The CLIs keep their sessions in dot files there, which are not work.
        excluded = (*(os.path.realpath(each) + "/" for each in ours), f"{home}/.")
        self._skipped = tuple(prefix for prefix in excluded if not f"{self._root}/".startswith(prefix))
        self._latest: tuple[float, Snapshot] | None = None  # what `changes` last saw, and until when that will do
        self._differing: dict[str, set[str] | None] = {}  # from a commit. One look serves all the attempts of a job
        self._recent: bytes | None = None  # the latest commits, likewise
        self._index, self._unseen_as_of = "", ""
        self._unseen: list[bytes] = []

    def snapshot(self) -> Snapshot:
        """Straight after `changes`, as in a failover, this need not look again."""
        if self._latest and time.time() < self._latest[0]:
            return self._latest[1]
        taken_at, (top, head) = time.time(), self._top_and_head()
        paths = list(islice(self._candidates(top), MOST_FILES + 1))
        return Snapshot(taken_at, head, {p: _stamp(p) for p in paths} if len(paths) <= MOST_FILES else None)

    def forget(self) -> None:
        """Call this before anything that may change files and is no attempt."""
        self._latest, self._differing, self._recent = None, {}, None

    def changes(self, before: Snapshot) -> Changed:
        try:
            return self._changes(before)
        except descriptors.OutOfDescriptors:  # the agent's answer is worth more than this list
            return Changed(None)

    def _changes(self, before: Snapshot) -> Changed:
        self.forget()
        taken_at, (top, head) = time.time(), self._top_and_head()
        stamps: dict[str, _Stamp] = {}
        committed = self._committed(top, before.head, head)
        found, own_output = set(), _own_output()
        deadline, folders = awake.now() + _SECONDS_TO_LOOK, set()
        for path in _each_once(_stamped(self._candidates(top), stamps), before.files or (), committed):
            if awake.now() > deadline:
                return Changed(None, commits=self._commits(before.head, head))
            if _has_changed(path, stamps, before) and _identity(path) not in own_output:
                found.add(path)
            if before.files is None and not top:
                folders.add(os.path.dirname(path))
        # With no list from before, all that shows of a deletion is its folder's time.
        emptied = folders - {os.path.dirname(each) for each in found}
        names = [self._name(each) for each in found]
        names += [f"{self._name(each)}/" for each in emptied if _was_touched(each, before.taken_at)]
        if head != before.head:  # even if every file is as it was
            names.append(HEAD)
        deleted = [self._name(each) for each in found if not os.path.lexists(each)]
        now = Snapshot(taken_at, head, stamps if len(stamps) <= MOST_FILES else None)
        self._latest = time.time() + _SECONDS_FRESH, now
        return Changed(sorted(names), deleted, self._commits(before.head, head))

    def discarded(self, attempt: AttemptRecord, record: Record) -> Discarded:
        """The attempt's files and commits that someone has thrown away since."""
        names = set(attempt.changed_files or ())
        if attempt.kind is None:  # its changes were listed only afterwards
            names.update(history.edited_files(attempt, record.request.folder))
        names -= {each for each in attempt.deleted if not os.path.lexists(f"{self._root}/{each}")}  # that is its work
        last_seen = dict.fromkeys(sorted(names), _end_of(attempt))
        for later in record.attempts[attempt.number :] if names else ():  # what a later agent undid is its work too
            for name in names.intersection(later.changed_files or ()):
                last_seen[name] = math.inf if name in later.deleted else _end_of(later)
        files = self._undone(last_seen, record.attempts[0].head) if names else []
        commits = [each for each in attempt.commits if not each.startswith("(")]
        return Discarded(attempt.number, files, [each for each in commits if not self._has(each.partition(" ")[0])])

    def _undone(self, last_seen: Mapping[str, float], head: str) -> list[str]:
        """Those of these files that were removed or put back after their times. `head` is from before any change."""
        if head not in self._differing:
            top, new_head = self._top_and_head()
            self._differing[head] = {*self._candidates(top), *self._committed(top, head, new_head)} if top else None
        differing = self._differing[head]

        def is_undone(name: str) -> bool:
            path = os.path.normpath(f"{self._root}/{name}")
            is_as_before = not os.path.lexists(path) if differing is None else path not in differing
            return is_as_before and _was_touched(path, last_seen[name])

        return [name for name in last_seen if name != HEAD and is_undone(name)]

    def _commits(self, old_head: str, new_head: str) -> list[str]:
        """What has become of HEAD, in words, oldest first."""
        (old, _, old_branch), (new, _, new_branch) = old_head.partition(" "), new_head.partition(" ")
        found = []
        if old and new and old_branch != new_branch:
            branch = new_branch.removeprefix("refs/heads/") if new_branch != "HEAD" else new[:7]
            found.append(f"(switched to {branch})")
        if new and new != old:
            flags = "--no-show-signature", "--reverse", f"-{_MOST_COMMITS}", "--format=%h %s"
            log = self._git("log", *flags, f"{old}..{new}" if old else new)
            found += (log or b"").decode(errors="replace").splitlines() or [f"(moved back to {new[:7]})"]
        return found

    def _has(self, commit: str) -> bool:
        if self._recent is None:
            self._recent = b"\n" + (self._git("rev-list", f"-{_MOST_RECENT}", "HEAD", "--") or b"")
        is_recent = f"\n{commit}".encode(errors="replace") in self._recent
        return is_recent or self._git("merge-base", "--is-ancestor", commit, "HEAD") is not None

    def _name(self, path: str) -> str:
        return os.path.relpath(path, self._root)

    def _top_and_head(self) -> tuple[str | None, str]:
        """The top of the repository, unless there is none or it ignores this whole folder, and `Snapshot.head`."""
        of_head = "HEAD", "--symbolic-full-name", "HEAD"
        lines = self._parse("--git-path", "index", "--show-toplevel", *of_head, expect=None).split("\n")
        if len(lines) == 4 and lines[2].isalnum() and lines[2] != "HEAD" and os.path.isdir(lines[1]):
            index, top, *head = lines
            self._index = os.path.join(self._root, index)
        elif any(lines):  # there is no commit or no work tree, or a folder's name holds a line break
            self._index, top, head = "", self._parse("--show-toplevel"), self._parse(*of_head).split()
        else:
            return None, ""
        is_seen = top and self._git("check-ignore", "--quiet", self._root, expect=1) is not None
        return top if is_seen else None, " ".join(head)

    def _parse(self, *arguments: str, expect: int | None = 0) -> str:
        return os.fsdecode(self._git("rev-parse", *arguments, expect=expect) or b"").removesuffix("\n")

    def _candidates(self, top: str | None) -> Iterator[str]:
        status = self._git(*_STATUS) if top else None
        if not top or status is None:
            return self._walk(self._root)
        return self._listed(top, [entry[3:] for entry in status.split(b"\0")[:-1]] + self._unseen_by_status())

    def _unseen_by_status(self) -> list[bytes]:
        """They are listed again only when git has written its index."""
        version = ""
        with suppress(OSError):
            status = os.stat(self._index)
            version = f"{status.st_ino} {status.st_size} {status.st_ctime_ns}"
        if not version or version != self._unseen_as_of:
            listing = self._git("ls-files", "-z", "-v", "--stage", "--full-name", ":/")
            self._unseen = re.findall(_UNSEEN_BY_STATUS, b"\0" + (listing or b""))
            self._unseen_as_of = "" if listing is None else version
        return self._unseen

    def _committed(self, top: str | None, old_head: str, new_head: str) -> set[str]:
        """The files that differ between two commits."""
        old, new = old_head.partition(" ")[0], new_head.partition(" ")[0]
        if not (top and new) or old == new:
            return set()
        command = ("diff-tree", "--ignore-submodules", old, new) if old else ("ls-tree", "--full-tree", new)
        listing = self._git(command[0], "-r", "-z", "--name-only", *command[1:]) or b""
        return set(self._listed(top, listing.split(b"\0")[:-1]))

    def _listed(self, root: str, names: Iterable[bytes]) -> Iterator[str]:
        for name in map(os.fsdecode, names):
            path = os.path.normpath(os.path.join(root, name))
            if f"{path}/".startswith(self._skipped) or f"/{places.WORK_FOLDER}/" in f"/{name}":
                continue
            # Git lists a nested repository or a submodule as one folder.
            if os.path.isdir(path) and not os.path.islink(path):
                yield from self._walk(path, ask_git=path != root)
            else:
                yield path

    def _walk(self, root: str, *, ask_git: bool = True) -> Iterator[str]:
        """Every file, except that a repository on the way is asked for its own."""
        for parent, folders, names in os.walk(root, onerror=descriptors.raise_if_out):
            if ask_git and ".git" in (*folders, *names) and (listing := self._list_nested(parent)) is not None:
                folders.clear()
                yield from self._listed(parent, listing.split(b"\0")[:-1])
                continue
            folders[:] = [
                name
                for name in folders
                if name not in (".git", places.WORK_FOLDER) and not f"{parent}/{name}/".startswith(self._skipped)
            ]
            yield from (path for name in names if not (path := os.path.join(parent, name)).startswith(self._skipped))

    def _list_nested(self, root: str) -> bytes | None:
        """Not `git status`, which would run the filters of a repository that the agent may have made."""
        inner = {name: value for name, value in self._environ.items() if name not in _OUTER_REPOSITORY}
        inner["GIT_CEILING_DIRECTORIES"] = os.path.dirname(root)
        return _git(root, inner, "ls-files", "-z", "--cached", "--others", "--exclude-standard")

    def _git(self, *arguments: str, expect: int | None = 0) -> bytes | None:
        return _git(self._root, self._environ, *arguments, expect=expect)


def _end_of(attempt: AttemptRecord) -> float:
    return max([attempt.started_at + (attempt.duration_seconds or 0), *(each.at for each in attempt.moments.values())])


def _each_once(candidates: Iterable[str], *known: Iterable[str]) -> Iterator[str]:
    rest = {path for paths in known for path in paths}
    for path in candidates:
        rest.discard(path)
        yield path
    yield from rest


def _stamped(paths: Iterable[str], stamps: dict[str, _Stamp]) -> Iterator[str]:
    for path in paths:
        if len(stamps) <= MOST_FILES:
            stamps[path] = _stamp(path)
        yield path


def _has_changed(path: str, stamps: Mapping[str, _Stamp], before: Snapshot) -> bool:
    if before.files is None:
        return _was_touched(path, before.taken_at - _TICK_SECONDS)
    return path not in before.files or before.files[path] != (stamps.get(path) or _stamp(path))


def _stamp(path: str) -> _Stamp:
    with suppress(OSError):
        status = os.lstat(path)
        return status.st_size, status.st_mtime_ns, status.st_mode
    return None


def _was_touched(path: str, since: float) -> bool:
    """For a file that is missing, the nearest folder that is left tells."""
    try:
        return os.lstat(path).st_ctime >= since
    except OSError:
        return path != "/" and _was_touched(os.path.dirname(path), since)


def _identity(file: str | int) -> tuple[int, int] | None:
    with suppress(OSError):
        status = os.stat(file)
        return status.st_dev, status.st_ino
    return None


def _own_output() -> set[tuple[int, int]]:
    """`turnout run > run.log 2>&1` must not look like the agent's work."""
    return set(filter(None, map(_identity, (1, 2))))


def _git(root: str, environ: Environ, *arguments: str, expect: int | None = 0) -> bytes | None:
    """What it prints, if it exits with `expect`. None there accepts any exit code."""
    argv = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *arguments]
    try:
        code, printed = process.ask(argv, environ, Path(root), seconds=_SECONDS_TO_LOOK)
    except OSError:
        return None
    return printed if expect in (None, code) else None
