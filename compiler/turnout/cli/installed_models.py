"""Asks the installed CLIs for their models, on behalf of `init`."""

import os
import shutil
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from threading import Event

from turnout.agents import registry
from turnout.agents.cli import Call, Cli
from turnout.agents.models import Choice, choose
from turnout.health.inquiry import ask

_SECONDS_FOR_EACH_CLI = 25


def choices(project: Path, names: Sequence[str]) -> list[Choice]:
    deadline, is_over = time.monotonic() + _SECONDS_FOR_EACH_CLI, Event()

    def choice(cli: Cli) -> Choice:
        asker = partial(ask, cli, shutil.which(cli.program), os.environ, deadline, is_over)
        return choose(cli, Call("", (), os.environ, project), asker)

    with ThreadPoolExecutor(len(registry.NAMES)) as pool:
        try:
            return list(pool.map(choice, map(registry.get, names)))
        finally:
            is_over.set()  # after Ctrl-C, the pool would wait for every CLI
