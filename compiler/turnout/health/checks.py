"""What can be told of an adapter with no network: is its program there, which release is it, and could it start?"""

import json
import os
import re
import signal
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from turnout.agents.adapters import Adapter
from turnout.agents.cli import MODEL_PLACEHOLDER, Cli, Release
from turnout.agents.fields import text
from turnout.base import places, secrets
from turnout.base.text import printable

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


_SECONDS_FOR_AN_ANSWER = 60


def parsed(words: str) -> Release:
    """The first version number in the text, or () if it has none."""
    found = re.search(r"\d{1,12}(\.\d{1,12})+", words)
    return tuple(map(int, found[0].split("."))) if found else ()


def installed(cli: Cli, program: str, environ: Mapping[str, str]) -> Release:
    """The release that the program's own npm package names. It starts nothing, so behind a wrapper it gives ()."""
    files = (os.path.join(folder, program) for folder in os.get_exec_path(environ))
    file = next((each for each in files if os.path.isfile(each) and os.access(each, os.X_OK)), None)
    for folder in Path(os.path.realpath(file)).parents if file else ():
        with suppress(OSError, ValueError, RecursionError):
            package = json.loads((folder / "package.json").read_bytes())
            # A package that holds the binary for one platform has a longer name.
            if text(package, "name").startswith((cli.package, *cli.other_packages)):
                return parsed(text(package, "version"))
    return ()


def asked(program: str, environ: Mapping[str, str], folder: Path, seconds: float = _SECONDS_FOR_AN_ANSWER) -> Release:
    """The release that `--version` prints, or (). This takes up to a second, and a wrapper sees it as a launch."""
    from turnout.base.process import ask  # imported late, as routing does not need it

    try:
        code, printed = ask([program, "--version"], environ, folder, seconds=seconds)
    except OSError:
        return ()
    return parsed(printed.decode(errors="replace")) if code == 0 else ()
