"""Asks a CLI a question that costs no token, such as whether it is logged in."""

import os
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Event

from turnout.agents.cli import Answer, Cli
from turnout.base.process import PrintingToAFile

_MOST_BYTES = 16 << 20
_SECONDS_OF_A_QUICK_ANSWER = 0.1  # after one, a search of all processes for daemons would be most of the cost


def ask(
    cli: Cli,
    program: str | None,
    environ: Mapping[str, str],
    deadline: float,
    is_over: Event,
    arguments: Sequence[str],
    stdin: str,
) -> Answer:
    """In an empty folder, the CLI starts none of the project's hooks or plugins."""
    if time.monotonic() > deadline or not program:
        return Answer()
    # A job forbids some CLIs to replace a model. Here we want to see them do it, so `cli.env` only unsets.
    environ = {name: value for name, value in environ.items() if cli.env.get(name, "") is not None}
    argv, started = [os.path.abspath(program), *arguments], time.monotonic()
    with (
        suppress(OSError),
        tempfile.TemporaryDirectory(prefix="turnout-", ignore_cleanup_errors=True) as folder,
        tempfile.TemporaryFile() as printed,
        PrintingToAFile(printed, argv, environ | {"PWD": folder}, Path(folder), stdin.encode()) as child,
    ):
        while (code := child.exit_code) is None:
            if is_over.is_set() or time.monotonic() > deadline or os.fstat(printed.fileno()).st_size > _MOST_BYTES:
                return Answer()
            child.wait(0.02)
        child.end(spare_daemons=time.monotonic() - started < _SECONDS_OF_A_QUICK_ANSWER)
        printed.seek(0)
        return Answer(code, printed.read(_MOST_BYTES).decode(errors="replace"))
    return Answer()
