"""Which release of a built-in CLI a program is. Nothing is remembered, so an upgrade counts at once."""

import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from turnout.agents.cli import Cli, Release
from turnout.agents.fields import text
from turnout.base.process import ask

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
    try:
        code, printed = ask([program, "--version"], environ, folder, seconds=seconds)
    except OSError:
        return ()
    return parsed(printed.decode(errors="replace")) if code == 0 else ()
