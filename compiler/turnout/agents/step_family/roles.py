"""Giving a CLI of the family a role, by adding an agent and a plugin to its settings for this launch only."""

import json
import os
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from turnout.agents import config_files
from turnout.agents.cli import REDIRECTIONS, Call, Draft, Flag, Override, Translation
from turnout.agents.fields import Document, items, mapping, text
from turnout.agents.gate import Gate
from turnout.agents.step_family import command_line, permissions
from turnout.agents.step_family.permissions import ALLOW, ASK, DENY, Patterns, Rule, Theirs
from turnout.agents.step_family.settings import Brand, project_folders
from turnout.base.checkouts import is_a_checkout
from turnout.table.settings import EDIT, FULL, READ, Role

_AGENT = Flag(["--agent"])
_AUTO = Flag(["--yolo", "--dangerously-skip-permissions", "--auto"], False)
_HARMLESS = ("read", "glob", "grep", "list", "lsp", "skill", "todowrite", *permissions.ON_THE_WEB, "invalid")
_NPM_RETRIES = "npm_config_fetch_retries"


def translation(brand: Brand, instruction_files: Sequence[str]) -> Translation:
    return Translation(
        partial(_apply, brand, instruction_files),
        instruction_files=instruction_files,
        flags=[_AGENT, command_line.VARIANT],
        overrides=[
            Override(_AGENT, breaks=[READ, EDIT], bends=[FULL]),
            Override(Flag(["--command"]), breaks=[READ, EDIT]),  # a custom command may choose another agent
            Override(command_line.OTHER_SERVER, breaks=[READ, EDIT]),
            Override(Flag(["--dir"]), bends=[EDIT]),
        ],
    )


def _apply(brand: Brand, instruction_files: Sequence[str], role: Role, draft: Draft) -> None:
    is_two, inline = brand.is_version_two(draft.call), partial(brand.inline, draft.call, "CONFIG_CONTENT")
    added: Document = {}
    if role.level:
        added = _unconfined(brand, draft) if role.level == FULL else _confined(brand, role, draft)
    if role.effort:
        draft.set(command_line.VARIANT, role.effort)
    variant = command_line.rewrite_for_version_two(brand, draft) if is_two else ""
    instructions = _overlooked_instructions(draft.call, *instruction_files) if is_two else []
    if role.instructions:
        instructions.append(draft.file("instructions.md", role.instructions))
    if instructions:
        added["instructions"] = [*items(inline(), "instructions"), *instructions]
    if is_two or role.level == EDIT:
        added["plugin"] = [*items(inline(), "plugin"), _plugin(role, variant, draft, is_two=is_two)]
    if added:
        draft.export(brand.variable("CONFIG_CONTENT"), json.dumps(config_files.merged([inline(), added])))


def _overlooked_instructions(call: Call, own: str, *others: str) -> list[str]:
    """Version two reads only its own kind of file, where version one falls back to others."""
    folders = project_folders(call.folder)[::-1]
    if any(os.path.isfile(each / own) for each in folders):
        return []
    return [str(each / name) for each in folders for name in others if os.path.isfile(each / name)]


def _plugin(role: Role, variant: str, draft: Draft, *, is_two: bool) -> str:
    """Adds the plugin's files, and returns its entry in the settings."""
    given: Document = {"model": draft.call.model, "variant": variant}
    if role.level == EDIT:
        gate = Gate([str(draft.call.folder)], None, ["bash", "shell"], ["write", "edit", "apply_patch", "patch"])
        given |= {"gate": gate.argv(), "gatedTools": [*gate.shell_tools, *gate.file_tools]}
        given |= {"agent": draft.scratch.name, "lifted": REDIRECTIONS}
    if not (is_two or _NPM_RETRIES in draft.call.environ):
        # Before it loads any plugin, version one waits for an `npm install`. Offline, that retries for over a minute.
        draft.export(_NPM_RETRIES, "0")
        given["unset"] = _NPM_RETRIES
    draft.file("plugin/role.json", json.dumps(given))
    file = Path(draft.file("plugin/index.mjs", Path(__file__).with_name("plugin.mjs").read_text(encoding="utf-8")))
    return (file.parent if is_two else file).as_uri()


def _unconfined(brand: Brand, draft: Draft) -> Document:
    """`--auto` says yes to every question, so those about particular commands and files become denials."""
    draft.set(_AUTO)
    theirs, is_two = _their_rules(brand, draft.call), brand.is_version_two(draft.call)
    agent = _working_agent(brand, theirs, draft.call)
    if agent != _default_agent(brand, draft.call):
        draft.set(_AGENT, agent[0])
    added = permissions.questions_denied(theirs.for_all, version_two=is_two)
    if variable := brand.inline(draft.call, "PERMISSION"):  # it outranks all other settings
        denied = config_files.merged([variable, mapping(added, "permission")])
        draft.export(brand.variable("PERMISSION"), json.dumps(denied))
    for name in _AGENT.values_in(draft.own_args) or agent:
        if denials := permissions.questions_denied(theirs.of_agent([name]), version_two=is_two):
            added.setdefault("agents" if is_two else "agent", {})[name] = denials
    return added


def _confined(brand: Brand, role: Role, draft: Draft) -> Document:
    """An agent with a new name, so that no settings file can add rules to it, and no MCP server."""
    call, name = draft.call, draft.scratch.name
    draft.set(_AGENT, name)
    servers = mapping(brand.settings(call), "mcp")
    mcp: Document = {server: {"enabled": False} for server in servers}
    if brand.is_version_two(call):  # it ignores an entry that is not a whole definition
        off = {"type": "local", "command": ["false"], "disabled": True}
        named = [server for server in servers if server not in ("servers", "timeout")]
        mcp = {"servers": dict.fromkeys([*named, *mapping(servers, "servers")], off)}
    return {"agent": {name: {"mode": "primary", "permission": _rules(brand, role, call)}}, "mcp": mcp}


def _rules(brand: Brand, role: Role, call: Call) -> Document:
    """The agent's permission rules. Whatever they do not list is denied.

    That includes subagents, which have rules of their own, and tools from MCP servers and plugins.
    """
    is_two = brand.is_version_two(call)
    ours: dict[str, Patterns] = {tool: {"*": ALLOW} for tool in _HARMLESS}
    ours["read"] |= {"*.env": DENY, "*.env.*": DENY, "*.env.example": ALLOW}  # as in the CLI's own defaults
    if role.level == EDIT:
        ours["edit"] = _edits(brand, call)
    if role.commands:
        ours["bash"] = {"*": DENY} | {f"{each} *": ALLOW for each in role.commands}
        ours["bash"] |= {} if is_two else dict.fromkeys(REDIRECTIONS, DENY)  # until the plugin lifts these
    theirs = _their_rules(brand, call)
    default, working = _default_agent(brand, call), _working_agent(brand, theirs, call)
    rules: list[Rule] = [*theirs.for_all, *theirs.of_agent(working)]
    if default != working:  # it was passed over as it cannot edit, but what it may not read stays unread
        rules += [rule for rule in theirs.of_agent(default) if rule.tool in _HARMLESS and rule.action != ALLOW]
    # Deny folders outside the project by name, as a fork may not count them under the wildcard.
    joined: dict[str, Patterns] = {"*": {"*": DENY}, "external_directory": {"*": DENY}}
    joined |= {tool: permissions.within(rules, tool, patterns) for tool, patterns in ours.items()}
    if is_two and role.commands:  # the plugin answers these questions, so no command runs without its gate
        joined["bash"] = {pattern: ASK if action == ALLOW else action for pattern, action in joined["bash"].items()}
    if is_two:  # where it keeps output that is too long to show. Version one allows this by itself
        kept = (brand.data_folder(call) / name for name in ("tool-output", "shell"))
        joined["external_directory"] |= {f"{_literally(str(folder))}/*": ALLOW for folder in kept}
    return {tool: each["*"] if each.keys() == {"*"} else each for tool, each in joined.items()}


def _edits(brand: Brand, call: Call) -> Patterns:
    """Edits in the job's folder. The CLI's own limit is the whole checkout."""
    protected = [".git", ".git/*", "*/.git", "*/.git/*", *brand.asks_before_editing]
    if brand.is_version_two(call):
        # Its paths start at the job's folder. It reloads its settings, which can start programs, as they change.
        settings = [*brand.settings_files, *(f"{folder}/*" for folder in brand.settings_folders)]
        return {"*": ALLOW} | dict.fromkeys(["../*", "/*", *protected, *settings], DENY)
    folder = Path(os.path.realpath(call.folder))
    top = project_folders(folder)[-1]
    if top == folder or not is_a_checkout(top):
        return {"*": ALLOW} | dict.fromkeys(protected, DENY)
    # Its paths start at the top of the checkout, or at / if git refuses to work there.
    allowed = (f"{_literally(str(folder.relative_to(start)))}/*" for start in (top, "/"))
    return {"*": DENY} | dict.fromkeys(allowed, ALLOW) | dict.fromkeys(protected, DENY)


def _literally(path: str) -> str:
    """A pattern has no escapes, so `?` stands in for each character that the CLI would expand."""
    return re.sub(r"^[~$]|[*{]", "?", path)


def _their_rules(brand: Brand, call: Call) -> Theirs:
    layers = list(brand.layers(call, with_agents=True))
    if brand.is_version_two(call):
        return Theirs(layers, are_merged=False)
    if variable := brand.inline(call, "PERMISSION"):
        layers.append({"permission": variable})
    return Theirs(layers, are_merged=True)


def _default_agent(brand: Brand, call: Call) -> Sequence[str]:
    """The names of the agent that the bare CLI would use."""
    name = text(brand.settings(call), "default_agent")
    return [name] if name and name not in brand.editing_agent else brand.editing_agent


def _working_agent(brand: Brand, theirs: Theirs, call: Call) -> Sequence[str]:
    """The user's default agent, unless that only reads. To start in such a mode is a habit, and not a denial."""
    default = _default_agent(brand, call)
    only_reads = default[0] in brand.reading_agents or permissions.forbids_every_edit(theirs.of_agent(default))
    return brand.editing_agent if only_reads and not theirs.is_disabled(brand.editing_agent) else default
