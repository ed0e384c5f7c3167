"""Giving Gemini CLI a role, through flags and a policy file."""

import re
from collections.abc import Iterator

from turnout.agents import config_files
from turnout.agents.builtin.gemini import policy
from turnout.agents.cli import Call, Draft, Flag, Override, Translation
from turnout.agents.fields import items
from turnout.table.settings import EDIT, FULL, READ, Role, Shortfall

MODE = Flag(["--approval-mode"], yields_to=r"(-y|--yolo)\b")
_POLICY, _SERVERS = Flag(["--policy"]), Flag(["--allowed-mcp-server-names"])
_MODES = {READ: "default", EDIT: "auto_edit", FULL: "yolo"}


def _apply(role: Role, draft: Draft) -> None:
    if role.level:
        draft.set(MODE, _MODES[role.level])
    if role.level in (READ, EDIT):
        draft.set(_SERVERS, "turnout-allows-none")
    elif role.level == FULL:
        _allow_every_command(draft)
    # --policy replaces the user's own policies, so pass those too. Ours goes first, as the first of equal rules wins.
    theirs = draft.take(_POLICY) or _usual_policies(draft.call)
    for path in (draft.file("policy.toml", policy.for_role(role, draft, theirs)), *theirs):
        draft.add("--policy", path)
    # Gemini CLI has no flag for instructions, so they go in the prompt. There, an unescaped `@name` attaches a file.
    draft.tell(re.sub(r"(?<!\\)@", r"\\@", role.instructions))


def _allow_every_command(draft: Draft) -> None:
    """If `tools.allowed` names one command, Gemini CLI denies all the others, even in yolo mode."""
    allowed = items(config_files.merged(policy.settings(draft.call)), "tools", "allowed")
    others = [str(each) for each in allowed if not re.match(r"(run_shell_command|ShellTool)\(", str(each))]
    if others != allowed:  # the flag replaces the setting, and needs a value
        draft.set(Flag(["--allowed-tools"]), ",".join(others or ["turnout-adds-none"]))


def _usual_policies(call: Call) -> list[str]:
    home = call.place("GEMINI_CLI_HOME", "~") / ".gemini"
    named = [each for each in items(config_files.read(home / "settings.json"), "policyPaths") if isinstance(each, str)]
    return named or [str(home / "policies")]


def _shortfalls(role: Role) -> Iterator[Shortfall]:
    if role.effort:
        fix = "Set a thinking budget in its own settings, under modelConfigs."
        yield Shortfall("effort", False, "has no flag for `effort`, and ignores it", fix)


TRANSLATION = Translation(
    _apply,
    instruction_files=["GEMINI.md"],
    shortfalls=_shortfalls,
    overrides=[
        Override(MODE, "default|plan", bends=[EDIT, FULL]),
        Override(MODE, "auto_edit", breaks=[READ], bends=[FULL]),
        Override(MODE, breaks=[READ, EDIT]),
        Override(Flag(["-y", "--yolo"], False), breaks=[READ, EDIT]),
        Override(Flag(["--admin-policy"]), breaks=[READ, EDIT]),
        Override(_SERVERS, bends=[READ, EDIT]),
        Override(policy.MORE_FOLDERS, bends=[EDIT]),
    ],
)
