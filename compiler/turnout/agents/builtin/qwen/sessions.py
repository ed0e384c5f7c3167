"""Resuming a session of Qwen Code."""

from pathlib import Path

from turnout.agents.cli import Call, Copy, Draft, Flag, PastSession, Sessions, copy_to

PATTERN = "*/chats/{}.jsonl"


def home(call: Call) -> Path:
    return (
        call.place("QWEN_RUNTIME_DIR" if call.environ.get("QWEN_RUNTIME_DIR") else "QWEN_HOME", "~/.qwen") / "projects"
    )


def _resume(draft: Draft, past: PastSession) -> Copy | None:
    draft.add("--resume", past.id)
    return copy_to(home(draft.call), past, PATTERN)


SESSIONS = Sessions(
    home,
    _resume,
    prevented_by=[
        Flag(["-r", "--resume", "-c", "--continue", "--session-id", "--fork-session", "--worktree"]),
        Flag([], yields_to="--no-chat-?[rR]ecording|--chat-?[rR]ecording[ =]false"),
    ],
    not_found="No saved session found",
)
