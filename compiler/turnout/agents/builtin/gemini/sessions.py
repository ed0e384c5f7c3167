"""Resuming a session of Gemini CLI."""

from pathlib import Path

from turnout.agents.cli import Call, Draft, Flag, PastSession, Sessions, file_of


def _home(call: Call) -> Path:
    return call.place("GEMINI_CLI_HOME", "~") / ".gemini/tmp"


def _resume(draft: Draft, past: PastSession) -> None:
    if str(_home(draft.call)) == past.home:
        draft.add("--resume", past.id)
    else:  # each account names the project's folder in its own way, so Turnout cannot tell where to put a copy
        draft.add("--session-file", str(file_of(past._replace(id=past.id[:8]), "*/chats/session-*-{}.jsonl")))


SESSIONS = Sessions(
    _home,
    _resume,
    prevented_by=[Flag(["-r", "--resume", "--session-id", "--session-file", "-w", "--worktree"])],
    not_found="Error (resuming|importing) session",
    needs_a_reply=True,
    renames=True,
)
