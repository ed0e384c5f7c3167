"""Harmless programs that the rehearsed CLI runs in place of a role's real commands."""

import os
import re
import shlex
import shutil
from pathlib import Path
from typing import NamedTuple

from turnout.drill.rehearsal.stage import Stage

_FLAG = "--turnout-rehearsal"  # if the real program is run by mistake, it will most likely reject this flag
_PLAIN = re.compile(r"[\w./+@-]+( [\w./+@:=,%-]+)*")
_SHELL_WORDS = re.compile(
    r"\.+|alias|builtin|cd|command|echo|eval|exec|exit|export|false|kill|printf|pwd|read|set|source|test|time|true"
    r"|type|ulimit|umask|unset|wait|case|for|if|until|while"
)
_START_UP_FILES = (".profile", ".bashrc", ".zshenv", ".zlogin")

# The CLI itself may need a program of that name, such as node or git, so a call without the flag runs the real one.
# If the real one is a shim that finds this script on PATH again, the original PATH is restored to end the loop.
_SCRIPT = """#!/bin/sh
for last do :; done
case $last in {flag}=*)
  echo ran >{project}/"ran-${{last#*=}}"
  exit
esac
[ "$TURNOUT_PASSED_ON" = $$ ] && PATH={path}
export TURNOUT_PASSED_ON=$$
exec {real} "$@"
"""


class Prop(NamedTuple):
    """A harmless replacement for one command. Running `line` only creates the file `leaves`."""

    listed: str  # for the role's `commands`
    line: str  # what the model runs
    leaves: Path


class Props:
    """Makes the props, and puts their folder first on the rehearsed CLI's PATH."""

    def __init__(self, stage: Stage) -> None:
        self._project, self._folder = stage.project, stage.project.parent / "bin"
        self._path, self._made = stage.environ["PATH"], 0
        self._folder.mkdir()
        # A login shell or a shim puts other folders first on PATH, so each shell puts this one back in front.
        for name in _START_UP_FILES:
            (stage.home / name).write_text(f'export PATH={shlex.quote(str(self._folder))}:"$PATH"\n')
        stage.environ |= {"PATH": f"{self._folder}:{self._path}", "BASH_ENV": str(stage.home / ".bashrc")}

    def make(self, command: str) -> Prop | None:
        """A prop for the command. None if the command uses shell syntax or a builtin, or its file cannot be written."""
        program, *words = command.split() or [""]
        if not _PLAIN.fullmatch(" ".join([program, *words])) or _SHELL_WORDS.fullmatch(program):
            return None
        name = os.path.basename(program)
        if program.startswith("/") or ".." in program:
            program = f"{self._folder}/{name}"
        file = (self._project if "/" in program else self._folder) / program
        real = shutil.which(name, path=self._path) or "false"
        values = {"project": str(self._project), "path": self._path, "real": real}
        script = _SCRIPT.format(flag=_FLAG, **{k: shlex.quote(v) for k, v in values.items()})
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(script)
            file.chmod(0o700)
        except OSError:  # it names a folder, or is too long for a name
            return None
        self._made += 1
        listed, number = " ".join([program, *words]), f"{self._made:03}"
        return Prop(listed, f"{listed} {_FLAG}={number}", self._project / f"ran-{number}")
