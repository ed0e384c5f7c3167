"""What a job finds when it is taken over: processes that a killed run left, and work that was discarded since."""

import os
import signal
import time
from contextlib import suppress

from turnout.base import awake, guard
from turnout.jobs import history
from turnout.jobs.changes import Snapshot, Worktree
from turnout.records.record import AttemptRecord

_SECONDS_TO_END = 2.0


def end_processes(mark: str) -> int:
    """End what is left of an agent or a check. Returns how many processes that was.

    They are found by a variable that they inherited. A stored process id could belong to another process by now.
    """
    seen = set()
    for number in (signal.SIGTERM, signal.SIGKILL) if mark else ():
        deadline, signalled = awake.now() + _SECONDS_TO_END, {os.getpid()}
        while (alive := set(guard.strays(None, mark)) - {os.getpid()}) and awake.now() < deadline:
            for pid in alive - signalled:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, number)
            signalled |= alive
            seen |= alive
            time.sleep(0.02)
    return len(seen)


def snapshot_before(attempt: AttemptRecord) -> Snapshot:
    """All that the record keeps of it."""
    return Snapshot(attempt.started_at, attempt.facts.get("head", ""))


def discarded(attempt: AttemptRecord, first: AttemptRecord, folder: str, tree: Worktree) -> dict[str, list[str]]:
    """The attempt's files and commits that someone has thrown away since. `first` is the job's first attempt."""
    names = set(attempt.facts.get("changed_files") or ())
    if attempt.kind is None:  # its changes were listed only afterwards
        names.update(history.edited_files(attempt, folder))
    # What the attempt itself deleted is still its work.
    names -= {each for each in attempt.facts.get("deleted", ()) if not os.path.lexists(os.path.join(folder, each))}
    last_seen = max([attempt.started_at + (attempt.duration_seconds or 0), *attempt.times])
    commits = [each for each in attempt.facts.get("commits", ()) if not each.startswith("(")]
    return {
        "discarded_files": tree.undone(sorted(names), first.facts.get("head", ""), last_seen) if names else [],
        "discarded_commits": [each for each in commits if not tree.is_in_history(each.partition(" ")[0])],
    }
