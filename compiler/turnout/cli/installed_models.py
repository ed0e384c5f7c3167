"""Asks the installed CLIs for their models, on behalf of `init`."""

import os
import shutil
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from threading import Event
from typing import IO

from turnout.agents import registry
from turnout.agents.cli import Answer, Call, Cli
from turnout.agents.models import Choice, choose
from turnout.base import spawn
from turnout.base.process import Child

_SECONDS_FOR_EACH_CLI = 25
_MOST_BYTES = 16 << 20


def choices(project: Path, names: Sequence[str]) -> list[Choice]:
    deadline, is_over = time.monotonic() + _SECONDS_FOR_EACH_CLI, Event()

    def choice(cli: Cli) -> Choice:
        return choose(cli, Call("", (), os.environ, project), partial(_ask, cli, deadline, is_over))

    with ThreadPoolExecutor(len(registry.NAMES)) as pool:
        try:
            return list(pool.map(choice, map(registry.get, names)))
        finally:
            is_over.set()  # after Ctrl-C, the pool would wait for every CLI


def _ask(cli: Cli, deadline: float, is_over: Event, arguments: Sequence[str], stdin: str) -> Answer:
    """In an empty folder, the CLI starts none of the project's hooks or plugins."""
    if time.monotonic() > deadline or not (program := shutil.which(cli.program)):
        return Answer()
    # A job forbids some CLIs to replace a model. Here we want to see them do it, so `cli.env` only unsets.
    environ = {name: value for name, value in os.environ.items() if cli.env.get(name, "") is not None}
    argv = [os.path.abspath(program), *arguments]
    with (
        suppress(OSError),
        tempfile.TemporaryDirectory(prefix="turnout-", ignore_cleanup_errors=True) as folder,
        tempfile.TemporaryFile() as printed,
        _PrintingToAFile(printed, argv, environ | {"PWD": folder}, Path(folder), stdin.encode()) as child,
    ):
        while (code := child.exit_code) is None:
            if is_over.is_set() or time.monotonic() > deadline or os.fstat(printed.fileno()).st_size > _MOST_BYTES:
                return Answer()
            child.wait(0.02)
        printed.seek(0)
        return Answer(code, printed.read(_MOST_BYTES).decode(errors="replace"))
    return Answer()


class _PrintingToAFile(Child):
    """Some CLIs exit without waiting for a full pipe, which would cut the newest models off their list."""

    def __init__(
        self, file: IO[bytes], argv: Sequence[str], environ: Mapping[str, str], folder: Path, stdin: bytes
    ) -> None:
        self._file = file
        super().__init__(argv, environ, folder, stdin)

    def _start(self, argv: Sequence[str], environ: Mapping[str, str], folder: Path) -> spawn.Process:
        return spawn.Process(argv, environ, folder, stdout=self._file)
