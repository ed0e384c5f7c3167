"""Finding the real `claude`, and handing the whole process over to it."""

import os
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

from turnout.base import relaunch
from turnout.standin.flags import CLAUDE


class NotOurs(Exception):
    """Claude Code is to have this call as it is. The message, if any, is its answer, for when it is not installed."""


def remark(text: str) -> None:
    """One line on stderr. If that is closed, the job goes on."""
    with suppress(OSError):
        os.write(2, f"{text}\n".encode(errors="replace"))


def find(name: str, environ: Mapping[str, str], tried: Sequence[str] = ()) -> str | None:
    """The first program of this name that is not this one, and has not led back to this one."""
    ours = {os.path.realpath(each) for each in (sys.argv[0], *tried)}
    files = [name] if "/" in name else [os.path.join(folder, name) for folder in os.get_exec_path(environ)]
    programs = (each for each in files if os.path.isfile(each) and os.access(each, os.X_OK))
    return next((each for each in programs if os.path.realpath(each) not in ours), None)


def become_claude(args: Sequence[str], tried: Sequence[str] = (), or_else: str = "") -> NoReturn:
    if not (program := find(CLAUDE, os.environ, tried)):
        remark(or_else or f"turnout-claude: {CLAUDE}: command not found. Install Claude Code, or add it to PATH.")
        sys.exit(1 if or_else else 127)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and that would be inherited
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execve(program, [program, *args], relaunch.marked(os.environ, args, [*tried, program]))
    except OSError as error:
        remark(f"turnout-claude: cannot start {program}: {error.strerror}.")
        sys.exit(126)
