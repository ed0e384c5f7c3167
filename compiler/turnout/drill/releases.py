"""Which release of each CLI is installed, and whether it is too old."""

import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from turnout.agents.adapters import Adapter
from turnout.agents.cli import Release
from turnout.base import places
from turnout.drill.results import DrillRow, Rehearsed
from turnout.errors import ConfigError
from turnout.health import checks
from turnout.routing.health import Health

_SECONDS_FOR_AN_ANSWER = 5


def with_releases(
    rows: list[DrillRow], health: Health, rehearsals: Sequence[Rehearsed], *, is_plain: bool
) -> list[DrillRow]:
    """An old release is only noted: it may well work, and dispatch would still choose it.

    The deeper drills have just launched each wrapper script in their own way, and do not run it a second time.
    """
    adapters = [health.adapters[row.adapter] for row in rows]
    found = _installed(adapters, health.project, may_run_scripts=is_plain)
    told = {each.adapter: checks.parsed(each.version) for each in rehearsals if each.version}
    noted = []
    for row, adapter in zip(rows, adapters, strict=True):
        known = found[row.adapter] or told.get(row.adapter, ())
        note = _too_old(adapter, known)
        notes = [*row.notes, note] if note else row.notes
        noted.append(row._replace(release=_spelt(known), outdated=bool(note), notes=notes))
    return noted


def _installed(adapters: Iterable[Adapter], project: Path, *, may_run_scripts: bool) -> Mapping[str, Release]:
    """Each adapter's release, or () if it is not known. Only a program whose files do not tell is asked."""

    def find(adapter: Adapter) -> Release:
        with suppress(ConfigError, OSError, ValueError):  # the drill says elsewhere why it cannot be launched
            environ = adapter.environment(os.environ)
            program = checks.find_program(places.program_path(adapter.binary, project), environ.get("PATH", os.defpath))
            if not (adapter.cli and program):
                return ()
            # Another name may be a launcher, such as ssh or docker, with a version of its own.
            if (known := checks.installed(adapter.cli, program, environ)) or Path(program).name != adapter.cli.program:
                return known
            if may_run_scripts or not _is_a_script(program):
                with tempfile.TemporaryDirectory(prefix="turnout-drill-", ignore_cleanup_errors=True) as folder:
                    return checks.asked(os.path.abspath(program), environ, Path(folder), _SECONDS_FOR_AN_ANSWER)
        return ()

    by_name = {each.name: each for each in adapters}
    with ThreadPoolExecutor(8) as pool:
        return dict(zip(by_name, pool.map(find, by_name.values()), strict=True))


def _too_old(adapter: Adapter, found: Release) -> str | None:
    """What to tell the user, if the release is too old. A build from source may call itself 0.0.0."""
    if not (adapter.cli and any(found) and (*found, 0, 0) < checks.parsed(adapter.cli.oldest)):
        return None
    return (
        f"{adapter.binary} {_spelt(found)} is older than {adapter.cli.oldest}, the oldest release known to work. "
        f"Upgrade it: npm install -g {adapter.cli.package}@latest"
    )


def _spelt(found: Release) -> str | None:
    return ".".join(map(str, found)) or None


def _is_a_script(program: str) -> bool:
    with open(program, "rb") as file:
        return file.read(2) == b"#!"
