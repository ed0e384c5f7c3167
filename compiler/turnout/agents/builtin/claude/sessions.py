"""Resuming a session of Claude Code."""

from pathlib import Path

from turnout.agents.cli import Call, Copy, Draft, Flag, PastSession, Sessions, copy_to

PATTERN = "*/{}.jsonl"


def home(call: Call) -> Path:
    return call.place("CLAUDE_CONFIG_DIR", "~/.claude") / "projects"


def _resume(draft: Draft, past: PastSession) -> Copy | None:
    draft.add("--resume", past.id)
    draft.set(Flag(["--allow-account-switch"], False))  # the key may have changed, even with the same login folder
    if draft.instructions:  # without this flag, Claude Code keeps the session's first system prompt
        draft.set(Flag(["--system-prompt-snapshot"]), "off")
    return copy_to(home(draft.call), past, PATTERN)


SESSIONS = Sessions(
    home,
    _resume,
    prevented_by=[
        Flag(["-r", "--resume", "-c", "--continue", "--session-id", "--fork-session", "--from-pr", "--teleport"]),
        Flag(["-w", "--worktree"], yields_to="--no-session-persistence"),
    ],
    not_found="No conversation found",
)
