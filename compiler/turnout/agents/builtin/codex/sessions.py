"""Resuming a session of Codex."""

from pathlib import Path

from turnout.agents.cli import Call, Copy, Draft, Flag, PastSession, Sessions, copy_to

PATTERN = "*/*/*/rollout-*-{}.jsonl"


def home(call: Call) -> Path:
    return call.place("CODEX_HOME", "~/.codex") / "sessions"


def _resume(draft: Draft, past: PastSession) -> Copy | None:
    draft.call = draft.call._replace(args=[each for each in draft.call.args if each != "-"])
    draft.set(Flag(["-C", "--cd"]), str(draft.call.folder))
    draft.add("resume", past.id, "-")  # Codex accepts --sandbox only before `resume`
    draft.tell(draft.instructions)  # on resuming, Codex ignores new developer instructions
    return copy_to(home(draft.call), past, PATTERN)


SESSIONS = Sessions(
    home,
    _resume,
    prevented_by=[Flag(["--ephemeral", "--worktree", "--cloud", "--remote"], yields_to="(resume|review|fork)( |$)")],
    not_found="no rollout found|thread/resume",
)
