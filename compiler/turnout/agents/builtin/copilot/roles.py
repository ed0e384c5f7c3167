"""Giving Copilot CLI a role."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress

from turnout.agents import config_files
from turnout.agents.cli import Call, Draft, Flag, Override, Translation
from turnout.agents.fields import mapping
from turnout.agents.gate import Gate
from turnout.table.settings import EDIT, FULL, READ, Role

ALLOW_WRITING = "--allow-tool=write"
_EFFORT, _ALLOW_ALL = Flag(["--effort", "--reasoning-effort"]), Flag(["--yolo", "--allow-all"], False)
_TOOLS, _FOLDER, _MORE_FOLDERS = Flag(["--available-tools"]), Flag(["-C"]), Flag(["--add-dir"])
_INSTRUCTIONS = "COPILOT_CUSTOM_INSTRUCTIONS_DIRS"
# `sql` is harmless: it keeps the to-do list, in a database that cannot reach other files.
_HARMLESS = ["view", "grep", "glob", "sql", "update_todo", "web_fetch"]
_WRITING, _SHELL = ["create", "edit", "apply_patch"], ["bash", "read_bash", "stop_bash", "list_bash"]
# Always allowed, as the model is told to shorten output with these. None can write a file or start a program.
_FILTERS = ("pwd", "ls", "cat", "head", "tail", "grep", "wc", "echo", "true")
# Models that take no effort. With a GitHub login, Copilot CLI refuses to start if one of these is given an effort.
_WITHOUT_EFFORT = r"auto$|gpt-4|claude-haiku-4|claude-sonnet-4(\.5)?$"


def _apply(role: Role, draft: Draft) -> None:
    if role.level == FULL:
        draft.set(_ALLOW_ALL)
    elif role.level:
        _confine(role, draft)
    if role.effort and re.match(_WITHOUT_EFFORT, draft.call.model):
        draft.notes.append(f"{draft.call.model} takes no `effort` in Copilot CLI, and runs without one")
    elif role.effort:
        draft.set(_EFFORT, role.effort)
    if role.instructions:
        _instruct(role.instructions, draft)


def _confine(role: Role, draft: Draft) -> None:
    """Enforces `read` or `edit`. The list of tools leaves out subagents, skills, and those of servers and plugins."""
    tools = [*_HARMLESS, *_WRITING * (role.level == EDIT), *_SHELL * bool(role.commands)]
    draft.add(f"--available-tools={','.join(tools)}")
    draft.set(Flag(["--allow-all-urls"], False))
    draft.set(Flag(["--disable-builtin-mcps"], False))
    wanted = draft.call.values("--enable-mcp-server")
    draft.add(*(f"--disable-mcp-server={name}" for name in dict.fromkeys(_servers(draft.call)) if name not in wanted))
    if role.level == READ:
        draft.add("--deny-tool=write", "--deny-tool=shell")  # a denial outranks every approval
    else:
        draft.add(*dict.fromkeys(f"--allow-tool=shell({_rule(each)})" for each in role.commands))
        draft.add(*[ALLOW_WRITING] * (ALLOW_WRITING not in draft.call.args), "--plugin-dir", _gate_plugin(role, draft))


def _rule(command: str) -> str:
    """The rule that allows a command. It names only the program, or git's subcommand, and the gate checks the rest."""
    program, *words = [each for each in command.split() if "=" not in each] or [command]
    has_a_subcommand = program == "git" and words and words[0].isalpha()
    return f"git {words[0]}:*" if has_a_subcommand else f"{program}:*"


def _gate_plugin(role: Role, draft: Draft) -> str:
    """Adds a plugin that runs the gate before each tool call, and returns the plugin's folder.

    Without it, whatever the user once approved in this folder would stay allowed.
    """
    folder = draft.call.folder.joinpath(*_FOLDER.values_in(draft.own_args)[-1:])
    folders = [str(folder / each) for each in (".", *_MORE_FOLDERS.values_in(draft.own_args))]
    gate = Gate(folders, [*role.commands, *_FILTERS], ["bash"], _WRITING, folder_makers=["create"], may_redirect=False)
    hook = {"type": "command", "bash": shlex.join(gate.argv())}
    draft.file("plugin/hooks.json", json.dumps({"version": 1, "hooks": {"preToolUse": [hook]}}))
    return os.path.dirname(draft.file("plugin/plugin.json", json.dumps({"name": "turnout", "hooks": "hooks.json"})))


def _servers(call: Call) -> Iterator[str]:
    """The names of the configured MCP servers. Each must be disabled by name, as no flag turns them all off."""
    own = call.place("COPILOT_HOME", "~/.copilot") / "mcp-config.json"
    for file in (own, *config_files.upwards(call.folder, ".mcp.json", ".github/mcp.json")):
        with suppress(config_files.Unreadable):  # Copilot CLI cannot start that file's servers either
            document = config_files.read(file)
            yield from mapping(document, "mcpServers") or (name for name in document if mapping(document, name))


def _instruct(instructions: str, draft: Draft) -> None:
    if "--no-custom-instructions" in draft.own_args or "," in str(draft.scratch):
        draft.tell(instructions)
        return
    # The heading keeps a first line of dashes from being read as front matter.
    file = draft.file("instructions/role.instructions.md", f"# Instructions for this job\n\n{instructions}")
    draft.export(_INSTRUCTIONS, ",".join(filter(None, [draft.call.environ.get(_INSTRUCTIONS), os.path.dirname(file)])))


TRANSLATION = Translation(
    _apply,
    instruction_files=[".github/copilot-instructions.md", "AGENTS.md", "CLAUDE.md", "GEMINI.md"],
    flags=[_EFFORT],
    overrides=[
        Override(_ALLOW_ALL, breaks=[READ, EDIT]),
        Override(Flag(["--allow-all-tools"], False), breaks=[READ, EDIT]),
        Override(Flag(["--allow-tool"]), r"(?!.*\b(shell|write)\b).+"),  # a server's tools, or an address
        Override(Flag(["--allow-tool"]), "write", bends=[READ]),
        Override(Flag(["--allow-tool"]), bends=[READ, EDIT]),
        Override(_TOOLS, bends=[READ, EDIT, FULL]),
        Override(Flag(["--additional-mcp-config"]), bends=[READ, EDIT]),
        Override(Flag(["--enable-mcp-server"]), bends=[READ, EDIT]),
        Override(Flag(["--agent"]), bends=[READ, EDIT, FULL]),
        Override(Flag(["--plan"], False), bends=[EDIT, FULL]),
        Override(Flag(["--mode"]), "plan", bends=[EDIT, FULL]),
        Override(Flag(["--connect", "--cloud"], False), breaks=[READ, EDIT]),
        Override(Flag(["--share"], False), breaks=[READ]),  # this flag writes the session to a file
        Override(_MORE_FOLDERS, bends=[EDIT]),
        Override(_FOLDER, bends=[EDIT]),
    ],
)
