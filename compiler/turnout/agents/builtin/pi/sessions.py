"""Resuming a session of pi."""

from contextlib import suppress
from pathlib import Path

from turnout.agents import config_files
from turnout.agents.builtin.pi import settings
from turnout.agents.cli import Call, Copy, Draft, Flag, PastSession, Sessions, copy_to, file_of
from turnout.agents.fields import text

_PATTERN = "**/*_{}.jsonl"  # pi has a subfolder for each project only in its default session folder


def _home(call: Call) -> Path:
    agent = settings.agent_folder(call)
    chosen = settings.last_value(call, "--session-dir") or call.environ.get("PI_CODING_AGENT_SESSION_DIR")
    for folder in (call.folder / ".pi", agent):
        with suppress(config_files.Unreadable):  # pi warns of such a file, and goes on without it
            chosen = chosen or text(config_files.read(folder / "settings.json"), "sessionDir")
    return call.place("", chosen) if chosen else agent / "sessions"


def _resume(draft: Draft, past: PastSession) -> Copy | None:
    """Names the session by its path. Given an id that it finds under another project, pi would ask on stdin."""
    copy = copy_to(_home(draft.call), past, _PATTERN)
    draft.add("--session", str(copy.target if copy else file_of(past, _PATTERN)))
    return copy


SESSIONS = Sessions(
    _home,
    _resume,
    # A `Flag` also matches its --no- form, so --session covers --no-session.
    prevented_by=[Flag(["-c", "--continue", "-r", "--resume", "--session", "--session-id", "--fork"])],
    not_found="Session file is not a valid|Stored session working directory does not exist",
)
