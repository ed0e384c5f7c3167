"""Which setting would have allowed a call that the CLI denied. No I/O."""

import re

from turnout.base.text import quoted
from turnout.clis import events
from turnout.clis.adapters import Adapter
from turnout.clis.events import ToolCall
from turnout.table.settings import EDIT, FULL, READ, Role

_DOES_ANYTHING = r"(ba)?sh|cargo|docker|gh|git|go|make|node|p?np[mx]|pip|python[\d.]*|sudo|uv|yarn|.*=.*"
_CHAINED = r"[;&|<>`\n]|\$\("


def fix_for(call: ToolCall, adapter: Adapter, *, entry: str, role: Role, level: str | None) -> str:
    """`role` is as the policy has it, under the key `entry`. `level` is the job's, which may be narrower."""
    setting = f"turnout.roles.{entry}"
    if level and level != (role.level or EDIT):
        return f"start the job without --permissions {level}"
    if role.level == FULL:
        return f"allow it in the CLI's own settings, or with {setting}.args"
    if call.action == events.EDIT:
        return f"set {setting}.permissions to {EDIT if role.level == READ else FULL}"
    if call.action != events.COMMAND:
        return f"allow the tool with {setting}.args, or set {setting}.permissions to full"
    if any(each.setting == "permissions" for each in adapter.shortfalls(Role(EDIT))):  # it has no list of commands
        return f"set {setting}.permissions to {'edit or full' if role.level == READ else FULL}"
    if re.search(_CHAINED, call.subject) or not call.subject.strip():
        addition = f"add each of its commands to {setting}.commands"
    else:
        addition = f"add {quoted(_prefix(call.subject))} to {setting}.commands"
    return f"{addition}, and set its permissions to edit" if role.level == READ else addition


def _prefix(command: str) -> str:
    """`pytest` for `pytest tests/`, and `git commit` for `git commit -m x`. Where in doubt, the whole command."""
    program, *rest = command.split()
    if not re.fullmatch(_DOES_ANYTHING, program):
        return program
    return f"{program} {rest[0]}" if rest and rest[0].isalpha() else " ".join([program, *rest])
