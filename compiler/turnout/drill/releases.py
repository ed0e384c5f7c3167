"""Finds the installed CLIs that are older than any release that is known to work."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from turnout.agents.adapters import Adapter
from turnout.agents.cli import Release
from turnout.base import places
from turnout.errors import ConfigError
from turnout.health import checks, release

_SECONDS_FOR_AN_ANSWER = 5


def installed(adapters: Iterable[Adapter], project: Path, *, may_run_scripts: bool) -> Mapping[str, Release]:
    """Each adapter's release, or () if it is not known. Only a program whose files do not tell is asked."""

    def find(adapter: Adapter) -> Release:
        with suppress(ConfigError, OSError, ValueError):  # the drill says elsewhere why it cannot be launched
            environ = adapter.environment(os.environ)
            program = checks.find_program(places.program_path(adapter.binary, project), environ.get("PATH", os.defpath))
            if not (adapter.cli and program):
                return ()
            # Another name may be a launcher, such as ssh or docker, with a version of its own.
            if (known := release.installed(adapter.cli, program, environ)) or Path(program).name != adapter.cli.program:
                return known
            if may_run_scripts or not _is_a_script(program):
                with tempfile.TemporaryDirectory(prefix="turnout-drill-", ignore_cleanup_errors=True) as folder:
                    return release.asked(os.path.abspath(program), environ, Path(folder), _SECONDS_FOR_AN_ANSWER)
        return ()

    by_name = {each.name: each for each in adapters}
    with ThreadPoolExecutor(8) as pool:
        return dict(zip(by_name, pool.map(find, by_name.values()), strict=True))


def too_old(adapter: Adapter, found: Release) -> str | None:
    """What to tell the user, if the release is too old. A build from source may call itself 0.0.0."""
    if not (adapter.cli and any(found) and (*found, 0, 0) < release.parsed(adapter.cli.oldest)):
        return None
    return (
        f"{adapter.binary} {spelt(found)} is older than {adapter.cli.oldest}, the oldest release known to work. "
        f"Upgrade it: npm install -g {adapter.cli.package}@latest"
    )


def spelt(found: Release) -> str | None:
    return ".".join(map(str, found)) or None


def _is_a_script(program: str) -> bool:
    with open(program, "rb") as file:
        return file.read(2) == b"#!"
