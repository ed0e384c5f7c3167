"""Prepares a launch from an adapter and a role. Reads files, and writes none."""

import json
from collections.abc import Mapping
from pathlib import Path

from turnout.agents import project_instructions
from turnout.agents.adapters import Adapter
from turnout.agents.cli import MODEL_PLACEHOLDER, Call
from turnout.agents.config_files import Unreadable
from turnout.agents.draft import Draft
from turnout.errors import ConfigError
from turnout.table.settings import EDIT, Role


def prepare(adapter: Adapter, role: Role, primary: Adapter | None, call: Call, scratch: Path) -> Draft:
    """`call` has no arguments yet. Raises ConfigError rather than give an agent more than its role allows."""
    if adapter.args is None:
        where = f"turnout.adapters.{adapter.name}"
        raise ConfigError(f"Turnout does not know how to launch {adapter.binary}: give {where} its `args`.")
    # The policy was checked when it was loaded, but a run may have narrowed the role since.
    for shortfall in adapter.shortfalls(role) if role.level else ():
        if shortfall.is_error:
            raise ConfigError(f"{adapter.name} {shortfall.message}. {shortfall.fix}")
    declared = adapter.permissions.get(role.level or "")
    adapter = adapter.with_args(declared or ()).with_args(adapter.args_of(role))
    call = call._replace(args=adapter.arguments(call.model or None), declared=adapter.env)
    draft = Draft(call, adapter.own_args, scratch)
    if adapter.hides_a_built_in and MODEL_PLACEHOLDER not in " ".join(adapter.args or ()):
        draft.notes.append(
            f"{adapter.name} is given only the policy's own `args`, and no model. "
            f"To add them to the built-in command line, set `output: {adapter.family}`"
        )
    level = role.level if declared is None else None
    handed = project_instructions.missed_by(adapter, primary, draft) if primary else ""
    draft.instructions = "\n\n".join(filter(None, [handed, role.instructions]))
    role = role._replace(
        permissions=level,
        commands=[" ".join(each.split()) for each in role.commands] if level == EDIT else (),
        instructions=draft.instructions,
    )
    try:
        if adapter.cli:
            adapter.cli.roles.apply(role, draft)
        else:
            draft.tell(role.instructions)
    except Unreadable as error:
        raise ConfigError(f"{adapter.name} cannot be given its role, as {error.place} cannot be read.") from None
    if role.commands:
        draft.tell(f"Commands that you may run, with any arguments: {', '.join(role.commands)}.")
    if isinstance(role.output_schema, Mapping):
        draft.tell(
            "Your final answer must be one JSON value that fits this JSON Schema, with no other text and no code"
            " fence. If you have a tool for structured output, give the answer through it.\n"
            + json.dumps(role.output_schema)
        )
    return draft
