"""What would keep `turnout run` from launching an adapter that passes its probe."""

import os
import re
from contextlib import suppress
from pathlib import Path

from turnout.agents.adapters import Adapter
from turnout.base import places, secrets
from turnout.base.text import printable
from turnout.health.checks import find_program, search_path

_INTERPRETER = r"#! *(?:\S*/env +(?:-S +)?)?([^\s=-][^\s=]*)(?:\s|$)"


def launch_notes(adapter: Adapter, project: Path) -> list[str]:
    """Reasons why `turnout run` could not launch the adapter, although `turnout route` can choose it."""
    if adapter.args is None:
        return [f"`turnout run` cannot launch it until turnout.adapters.{adapter.name} has `args`"]
    return in_this_environment(adapter, project)


def in_this_environment(adapter: Adapter, project: Path) -> list[str]:
    """The notes that this environment is the cause of: an unset variable, or a missing interpreter."""
    unset = [name for value in adapter.env.values() for name in secrets.unset_references(value, os.environ)]
    reasons = [f"{name} is not set" for name in unset]
    if interpreter := _missing_interpreter(adapter, project):
        reasons.append(f"it is a script for {printable(interpreter)}, which was not found")
    return [f"`turnout run` cannot launch it here: {reason}" for reason in reasons]


def _missing_interpreter(adapter: Adapter, project: Path) -> str | None:
    """The program that a script's first line names, if it is not there. Under cron, that is often `node`."""
    search = search_path(adapter, os.environ)
    with suppress(OSError, ValueError):
        if script := find_program(places.program_path(adapter.binary, project), search):
            with open(script, "rb") as file:
                named = re.match(_INTERPRETER, os.fsdecode(file.readline(256)))
            return named[1] if named and not find_program(named[1], search) else None
    return None
