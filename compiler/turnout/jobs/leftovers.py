"""Clearing up after an attempt during which Turnout was killed: its running commands, and its changed files."""

import os
import signal
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from turnout.base import awake, guard, secrets
from turnout.base.text import count
from turnout.jobs import worktree
from turnout.jobs.record import AttemptRecord

_SECONDS_TO_END = 2.0


def end_processes(attempt: AttemptRecord) -> str:
    """End the commands that the attempt left running. Returns their number in words, or "" if there were none.

    They are found by a variable that they inherited. A stored process id could belong to another process by now.
    """
    mark, seen = attempt.facts.get("mark"), set()
    for number in (signal.SIGTERM, signal.SIGKILL) if mark else ():
        deadline, signalled = awake.now() + _SECONDS_TO_END, {os.getpid()}
        while (alive := set(guard.strays(None, str(mark))) - {os.getpid()}) and awake.now() < deadline:
            for pid in alive - signalled:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(pid, number)
            signalled |= alive
            seen |= alive
            time.sleep(0.02)
    return count(len(seen), "command") if seen else ""


def changes(
    attempt: AttemptRecord, folder: Path, ours: Sequence[Path], environ: Mapping[str, str]
) -> dict[str, object]:
    """What the attempt changed. Its snapshot died with it, so this goes by the files' times, and misses deletions."""
    now = worktree.snapshot(folder, ours, environ)
    if now is None:
        return {"changed_files": None}
    commits = worktree.commits(folder, attempt.facts.get("head", ""), worktree.head_of(now), environ)
    changed = [secrets.redact(name, environ) for name in worktree.written_since(folder, now, attempt.started_at)]
    return {"changed_files": changed + [worktree.HEAD] * bool(commits), "commits": commits}
