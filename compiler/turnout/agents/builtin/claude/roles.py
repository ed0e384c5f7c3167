"""Giving Claude Code a role."""

import json
import re
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from turnout.agents import config_files, schemas
from turnout.agents.builtin.claude import settings
from turnout.agents.cli import Call, Draft, Flag, Override, Translation
from turnout.agents.fields import items
from turnout.table.settings import EDIT, FULL, READ, Role

MODE = Flag(["--permission-mode"], yields_to="--dangerously-skip-permissions")
_TOOLS, _EFFORT, _SCHEMA = Flag(["--tools"]), Flag(["--effort"]), Flag(["--json-schema"])
_APPENDED, _APPENDED_FILE = Flag(["--append-system-prompt"]), Flag(["--append-system-prompt-file"])
_ALLOWED, _DISALLOWED = Flag(["--allowedTools"]), Flag(["--disallowedTools"])
_HARMLESS = ["Read", "Glob", "Grep", "WebFetch", "WebSearch", "TodoWrite", "TaskCreate", "TaskUpdate", "TaskList"]


def _apply(role: Role, draft: Draft) -> None:
    if role.level == FULL:  # bypassPermissions refuses to run as root
        draft.set(MODE, "acceptEdits")
        draft.add("--allowedTools", "Bash,Monitor,Edit,Read,WebFetch,WebSearch")
    elif role.level:
        _confine(role, draft)
    if role.effort:
        draft.set(_EFFORT, role.effort)
    if schema := schemas.for_a_tool(role.output_schema):
        draft.set(_SCHEMA, schema)
    if role.instructions:
        theirs = [*draft.take(_APPENDED), *(_read(draft.call.folder / name) for name in draft.take(_APPENDED_FILE))]
        draft.add(_APPENDED_FILE.spellings[0], draft.file("instructions.md", "\n\n".join([*theirs, role.instructions])))


def _confine(role: Role, draft: Draft) -> None:
    """Enforces `read` or `edit`. The mode is dontAsk, because acceptEdits would also allow `rm`, `mv` and `sed`."""
    writing = ["Edit", "Write", "NotebookEdit"] if role.level == EDIT else []
    draft.set(MODE, "dontAsk")
    draft.set(_TOOLS, ",".join([*_HARMLESS, *writing, *["Bash"] * bool(role.commands)]))
    draft.add("--strict-mcp-config")
    if writing:
        # One slash stands for the folder in which Claude Code started, whereas `./` would follow each `cd`.
        rules = ["Edit(/**)", *(f"Bash({each} *)" for each in role.commands)]
        draft.add("--allowedTools", ",".join(rules))
        # Only a managed setting makes Claude Code ignore what the user's and the project's settings allow.
        managed = {
            "allowManagedPermissionRulesOnly": True,
            "permissions": {"allow": [*rules, *_ALLOWED.values_in(draft.own_args)], "deny": [*_denials(draft.call)]},
            "sandbox": {"autoAllowBashIfSandboxed": False},
        }
        draft.add("--managed-settings", json.dumps(managed))


def _denials(call: Call) -> Iterator[str]:
    """The denials in the user's settings and flags. The managed setting turns them off, so it must repeat them.

    An `ask` rule counts as a denial, since nobody is there to answer.
    """
    user_file = settings.user_file(call)
    files = config_files.upwards(call.folder, settings.SHARED, settings.LOCAL)
    places = [(user_file.parent, user_file)]
    places += [(file.parents[1], file) for file in files if file.parent != call.place("", "~/.claude")]
    places += [(call.folder, settings.repository_file(call))]
    sources = [*((base, config_files.read(file)) for base, file in dict.fromkeys(places)), *settings.from_flags(call)]
    for base, found in sources:
        for rule in map(str, [*items(found, "permissions", "deny"), *items(found, "permissions", "ask")]):
            yield from _anchored(rule, base, call.folder)
    for index, argument in enumerate(call.args):
        if _DISALLOWED.is_spelt(argument):
            values = [argument.partition("=")[2], *takewhile(lambda each: each[:1] != "-", call.args[index + 1 :])]
            yield from re.findall(r"[\w*-]+(?:\([^)]*\))?", " ".join(values))


def _anchored(rule: str, base: Path, folder: Path) -> list[str]:
    """The rule with an absolute path, which takes two slashes. `base` is the folder of its settings."""
    found = re.fullmatch(r"(Read|Edit|Write)\((/(?!/)|\./|(?![/~]|\.\.))(.+)\)", rule)
    if not found:
        return [rule]
    tool, start, path = found.groups()
    literal = re.sub(r"[\\*?[\]]", r"\\\g<0>", str(base if start == "/" else folder))
    if start == "/":
        return [f"{tool}(/{literal}/{path})"]
    # A relative path follows each `cd`, and would then no longer guard the file in the job's folder.
    return [rule, f"{tool}(/{literal}/{path if '/' in path.rstrip('/') else f'**/{path}'})"]


def _read(file: Path) -> str:
    return str(config_files.read(file, lambda text: {"text": text}).get("text", ""))


TRANSLATION = Translation(
    _apply,
    instruction_files=["CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md"],
    flags=[_EFFORT, _SCHEMA],
    overrides=[
        Override(MODE, "dontAsk|manual|default", bends=[FULL]),
        Override(MODE, "plan", bends=[READ, EDIT, FULL]),
        Override(MODE, breaks=[EDIT]),  # under `read`, the agent has no tool that another mode could allow
        Override(Flag(["--dangerously-skip-permissions"], False), breaks=[EDIT]),
        Override(_TOOLS, breaks=[READ, EDIT], bends=[FULL]),
        Override(_ALLOWED, r"mcp__[\w*-]+|WebSearch|WebFetch(\([^()]*\))?"),
        Override(_ALLOWED, breaks=[EDIT]),
        Override(Flag(["--managed-settings"]), breaks=[EDIT]),
        Override(Flag(["--permission-prompt-tool"]), breaks=[EDIT]),
        Override(Flag(["--add-dir"]), bends=[EDIT]),
        Override(Flag(["--settings"]), bends=[EDIT]),
        Override(Flag(["--mcp-config"]), bends=[READ, EDIT]),
        Override(Flag(["--restricted"], False), bends=[FULL]),
    ],
)
