"""The probes that need no network: is the program there, and does a command pass?"""

import os
import signal
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from turnout.agents.adapters import Adapter
from turnout.agents.cli import MODEL_PLACEHOLDER
from turnout.base import places, secrets

NOT_INSTALLED, PROBE_FAILED = "not_installed", "probe_failed"


class Finding(NamedTuple):
    """What a probe found. `cause` is None if it passed. `detail` goes into receipts, so it never quotes any output."""

    cause: str | None
    detail: str


def on_path(adapter: Adapter, project: Path, environ: Mapping[str, str] = os.environ) -> Finding:
    is_path = "/" in adapter.binary
    with suppress(ValueError):  # a NUL in the name
        if find_program(places.program_path(adapter.binary, project), search_path(adapter, environ)):
            return Finding(None, f"{adapter.binary} {'is executable' if is_path else 'found in PATH'}")
    return Finding(NOT_INSTALLED, f"{adapter.binary} {'is not an executable file' if is_path else 'not found in PATH'}")


def search_path(adapter: Adapter, environ: Mapping[str, str]) -> str:
    if "PATH" in adapter.env and not secrets.unset_references(adapter.env["PATH"], environ):
        return secrets.expand(adapter.env["PATH"], environ, "PATH")
    return environ.get("PATH", os.defpath)


def find_program(program: str, search: str) -> str | None:
    """As `shutil.which` decides it. Importing shutil would load three compression libraries for every route."""
    folders = [""] if "/" in program else search.split(os.pathsep) if search else []
    candidates = (os.path.join(folder, program) for folder in folders)
    return next((each for each in candidates if os.access(each, os.X_OK) and not os.path.isdir(each)), None)


def by_command(adapter: Adapter, model: str, project: Path, environ: Mapping[str, str], timeout: float) -> Finding:
    from turnout.base.process import Child  # imported late, as the PATH probe does not need it

    program, *arguments = (each.replace(MODEL_PLACEHOLDER, model) for each in adapter.probe["argv"])
    try:
        child = Child([places.program_path(program, project), *arguments], environ, project, b"")
    except (OSError, ValueError) as error:
        return Finding(PROBE_FAILED, f"probe {program} did not start: {getattr(error, 'strerror', error)}")
    with child:
        child.wait(timeout)
        code = child.exit_code
        child.end(signal.SIGKILL, spare_daemons=code is not None)
    if code is None:
        return Finding(PROBE_FAILED, f"probe {program} timed out after {timeout:g} s")
    return (
        Finding(PROBE_FAILED, f"probe {program} exited with {code}")
        if code
        else Finding(None, f"probe {program} passed")
    )
