"""Giving pi a role: a list of tools, and an extension for what its flags cannot say."""

import json
from pathlib import Path

from turnout.agents.cli import Draft, Flag, Override, Translation
from turnout.agents.gate import Gate
from turnout.errors import ConfigError
from turnout.table.settings import EDIT, FULL, READ, Role

_TOOLS, _THINKING = Flag(["-t", "--tools"]), Flag(["--thinking"])
_CHOSEN_TOOLS = Flag([*_TOOLS.spellings, "--builtin-tools", "--no-tools"], yields_to=r"-nb?t\b")
_READING, _EDITING = ["read", "grep", "find", "ls"], ["edit", "write"]
_EXTENSION = "role.mjs"


def _apply(role: Role, draft: Draft) -> None:
    if () < draft.call.release < (0, 80, 4):  # the first with the event `agent_settled`
        raise ConfigError("This release of pi is too old: it does not say when it has finished. Upgrade it.")
    if role.level in (READ, EDIT):
        _confine(role, draft)
    if role.effort:
        draft.set(_THINKING, role.effort)
    if role.level in (EDIT, FULL) or role.instructions:
        gate = Gate([str(draft.call.folder)], role.commands, ["bash"], _EDITING)
        adds_tools = role.level == FULL and not _CHOSEN_TOOLS.gives_way_to(draft.own_args)
        given = {
            "gate": gate.argv() if role.level == EDIT else None,
            "tools": ["read", "bash", *_EDITING] if adds_tools else [],
            "instructions": role.instructions,
        }
        draft.file("role.json", json.dumps(given, ensure_ascii=False))
        source = Path(__file__).with_name(_EXTENSION).read_text(encoding="utf-8")
        draft.add("--extension", draft.file(_EXTENSION, source))


def _confine(role: Role, draft: Draft) -> None:
    tools = [*_READING, *_EDITING] if role.level == EDIT else _READING
    draft.set(_TOOLS, ",".join([*tools, "bash"] if role.commands else tools))
    # An older release would reject the flag, and there the list of tools already leaves out those of MCP servers.
    lacks_the_flag = () < draft.call.release < (1, 0, 4)
    if not lacks_the_flag and not any("mcp__" in each for each in _TOOLS.values_in(draft.own_args)):
        draft.add("--no-mcp")


TRANSLATION = Translation(
    _apply,
    instruction_files=["AGENTS.md", "CLAUDE.md", "AGENTS.override.md"],
    flags=[_TOOLS, _THINKING],
    overrides=[
        # A wildcard, or a change to its default tools, may bring in any tool.
        Override(_TOOLS, r"(.*,)?\s*(powershell|\+|-[^-]|(?!\s|mcp__)[^,]*\*).*", breaks=[READ, EDIT], bends=[FULL]),
        Override(_TOOLS, r"(.*,)?\s*(bash|edit|write)\s*(,.*)?", breaks=[READ], bends=[EDIT, FULL]),
        Override(_TOOLS, bends=[READ, EDIT, FULL]),
        Override(Flag(["-x", "--exclude-tools", "--builtin-tools"]), bends=[EDIT, FULL]),
    ],
)
