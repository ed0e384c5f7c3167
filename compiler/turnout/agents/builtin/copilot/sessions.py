"""Naming and resuming a session of Copilot CLI."""

import uuid
from pathlib import Path

from turnout.agents.cli import Call, Copy, Draft, Flag, PastSession, Sessions, copy_to

PATTERN = "{}/events.jsonl"


def home(call: Call) -> Path:
    return call.place("COPILOT_HOME", "~/.copilot") / "session-state"


def _begin(draft: Draft) -> str:
    """Gives a new session an id. Copilot CLI prints the id only in its last line, so a killed run never shows it."""
    session = str(uuid.uuid4())
    draft.add("--session-id", session)
    return session


def _resume(draft: Draft, past: PastSession) -> Copy | None:
    draft.add(f"--resume={past.id}")  # --session-id would start a new session if this one were gone
    return copy_to(home(draft.call), past, PATTERN)


SESSIONS = Sessions(
    home,
    _resume,
    prevented_by=[
        Flag(["-r", "--resume", "--continue", "--session-id", "--connect", "--cloud", "--worktree", "--config-dir"])
    ],
    not_found="No session, task, or name matched|could not be loaded|Session file is corrupted",
    begin=_begin,
)
