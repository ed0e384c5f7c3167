"""Giving Qwen Code a role, through flags and a file of system settings, which outrank all others."""

import json
import re
import shlex

from turnout.agents import config_files, schemas
from turnout.agents.builtin.qwen import logins, settings
from turnout.agents.cli import REDIRECTIONS, Draft, Flag, Override, Translation, fits_an_argument
from turnout.agents.fields import Document, items
from turnout.agents.gate import Gate
from turnout.table.settings import EDIT, FULL, READ, Role

MODE = Flag(["--approval-mode"], yields_to=r"(-y|--yolo)\b")
_SCHEMA, _APPENDED, _SERVERS = (
    Flag(["--json-schema"]),
    Flag(["--append-system-prompt"]),
    Flag(["--allowed-mcp-server-names"]),
)
_FOLDERS = Flag(["--include-directories", "--add-dir"])
_WITHOUT_HOOKS = Flag(["--bare", "--safe-mode"], False)
_SHELL, _FILE_TOOLS = "run_shell_command", ["edit", "write_file", "notebook_edit"]
# Tools that could get around the role by running code or writing files. A subagent may have its own approval mode.
_WAYS_OUT = """agent create_sub_session team_create workflow exec monitor skill enter_worktree exit_worktree
    enter_plan_mode exit_plan_mode save_memory image_gen artifact cron_create"""
# Qwen Code does not check the command inside a substitution, so these are denied. It puts spaces around a bracket
# before it compares, hence the variants.
_SUBSTITUTIONS = ("*$(*", "*$ (*", "*`*", "*<(*", "*> (*")


def _apply(role: Role, draft: Draft) -> None:
    logins.choose(draft)
    ours: Document = {"model": {"reasoningEffort": role.effort}} if role.effort else {}
    if role.level == FULL:
        draft.set(MODE, "yolo")
        if asked := _their_rules(draft, "ask"):  # yolo mode would answer yes
            draft.add("--exclude-tools", ",".join(asked))
    elif role.level:
        ours |= _confine(role, draft)
    if ours:
        content = json.dumps(config_files.merged([config_files.read(settings.system_file(draft.call)), ours]))
        draft.export(settings.DEFAULTS, str(settings.defaults_file(draft.call)))
        draft.export(settings.SYSTEM, draft.file("settings.json", content))
    if schema := schemas.for_a_tool(role.output_schema):
        draft.set(_SCHEMA, schema)
    both = "\n\n".join([*_APPENDED.values_in(draft.call.args), role.instructions])
    if role.instructions and fits_an_argument(both):
        draft.take(_APPENDED)
        draft.add(f"--append-system-prompt={both}")
    else:
        draft.tell(role.instructions)


def _confine(role: Role, draft: Draft) -> Document:
    """Enforces `read` or `edit`, and returns the settings for that.

    The mode is `default`, because auto-edit would allow writes outside the project.
    """
    layers = settings.layers(draft.call)
    # Lists of rules are merged, so only a null removes what the user's and the project's settings allow.
    ours: Document = {"permissions": None, "tools": {"allowed": []}}
    ours["memory"] = {"enableAutoSkill": False}  # that feature writes into the project after a turn
    draft.set(MODE, "default")
    draft.set(_SERVERS, "")
    denied = _WAYS_OUT.split()
    if role.level == READ:
        denied += [_SHELL, *_FILE_TOOLS]
    else:
        commands, syntax = list(role.commands), list(_SUBSTITUTIONS)
        is_hookless = config_files.merged(layers).get("disableAllHooks") or _WITHOUT_HOOKS.gives_way_to(draft.own_args)
        if is_hookless or () < draft.call.release < (0, 23, 0):  # the oldest that is known to run the hook
            syntax += REDIRECTIONS
            denied += ["edit(//**/.git)", "edit(//**/.git/**)"]
        else:
            commands.append("cd")
            ours["hooks"] = {"PreToolUse": [*items(layers[-1], "hooks", "PreToolUse"), _gate_hook(draft)]}
        denied += [f"{_SHELL}({each})" for each in syntax] if role.commands else [_SHELL]
        for rule in ("edit(./**)", "write_file(./**)", *(f"{_SHELL}({each} *)" for each in commands)):
            draft.add("--allowed-tools", _anchored(rule, draft))
    # The null removes the user's denials too. An `ask` rule counts as one, since nobody is there to answer.
    denied += [*_their_rules(draft, "deny"), *_their_rules(draft, "ask")]
    draft.add("--exclude-tools", ",".join(denied))
    return ours


def _their_rules(draft: Draft, kind: str) -> list[str]:
    rules = [rule for each in settings.layers(draft.call) for rule in items(each, "permissions", kind)]
    return [_anchored(rule, draft) for rule in rules if isinstance(rule, str)]


def _gate_hook(draft: Draft) -> Document:
    more = [name for each in _FOLDERS.values_in(draft.own_args) for name in each.split(",")]
    gate = Gate([str(draft.call.place("", each)) for each in (".", *more)], None, [_SHELL], _FILE_TOOLS)
    # Qwen Code would expand a `$NAME` in a folder's name. In JSON, the dollar can be written as an escape.
    *program, limits = gate.argv()
    command = shlex.join([*program, limits.replace("$", r"\u0024")])
    return {"matcher": "|".join([_SHELL, *_FILE_TOOLS]), "hooks": [{"type": "command", "command": command}]}


def _anchored(rule: str, draft: Draft) -> str:
    """A rule about a relative path, with the job's folder put before that path.

    Qwen Code would do so itself, but then read the brackets and stars in the folder's name as a pattern.
    """
    relative = re.fullmatch(r"(read|read_?file|edit|write|write_?file)\((?:\./|/(?!/)|(?![/~]|\.\.))(.+)", rule, re.I)
    if not relative:
        return rule
    folder = re.sub(r"[^\w/.\x80-\U0010ffff-]", lambda odd: f"\\x{ord(odd[0]):02x}", str(draft.call.folder.resolve()))
    return f"{relative[1]}(/{folder}/{relative[2]}"


TRANSLATION = Translation(
    _apply,
    instruction_files=["QWEN.md", "AGENTS.md"],
    flags=[_SCHEMA, Flag(["--auth-type"])],
    overrides=[
        Override(MODE, "default", bends=[FULL]),
        Override(MODE, "plan", bends=[EDIT, FULL]),
        Override(MODE, "auto-edit|auto_edit|auto", breaks=[READ, EDIT], bends=[FULL]),
        Override(MODE, breaks=[READ, EDIT]),
        Override(Flag(["-y", "--yolo"], False), breaks=[READ, EDIT]),
        Override(Flag(["--allowed-tools"]), breaks=[EDIT]),
        Override(_FOLDERS, bends=[EDIT]),
        Override(Flag(["--mcp-config"]), bends=[READ, EDIT]),
        Override(_SERVERS, bends=[READ, EDIT]),
    ],
)
