"""Results go to stdout and remarks to stderr. Control characters are escaped, so text cannot control the terminal."""

import io
import json
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import click

from turnout.base import files
from turnout.base.text import printable
from turnout.cli.streams import Inlet, Remarks, Results
from turnout.errors import ConfigError
from turnout.reports.terminal import WHOLE, Screen

_USUAL_WIDTH = 80

remarks = Remarks()
results = Results(remarks)


def prepare_streams() -> None:
    """Replace Python's streams, which lose data when a descriptor is non-blocking."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # the caller closed it, and the next file opened would get its descriptor
            setattr(sys, name, open(os.open(os.devnull, os.O_RDWR), mode, closefd=False))  # noqa: SIM115
    sys.stdin = io.TextIOWrapper(io.BufferedReader(Inlet()), sys.stdin.encoding, sys.stdin.errors)
    sys.stdout = io.TextIOWrapper(results, sys.stdout.encoding, "backslashreplace", write_through=True)
    sys.stderr = io.TextIOWrapper(remarks, sys.stderr.encoding, "backslashreplace", write_through=True)


def never_outlast(must_end: Callable[[], bool]) -> None:
    """From now on, writes to stderr never block, and writes to stdout give up soon after `must_end()` is true."""
    remarks.must_end = results.must_end = must_end


def write(text: str) -> None:
    """Writes to stdout as it is, so the text must already be escaped."""
    sys.stdout.write(text)


def say(text: str) -> None:
    write(printable(text, keep="\n") + "\n")


def remark(text: str) -> None:
    sys.stderr.write(printable(text, keep="\n") + "\n")


def progress(line: str) -> None:
    remark(f"turnout: {printable(line)}")


def print_json(document: Mapping[str, object]) -> None:
    write(json.dumps(document, indent=2) + "\n")


def deliver(report: str, file: Path | None, *, at_once: bool = False) -> None:
    """Writes a report to a file or to stdout. With `at_once`, a program that polls the file never sees half of it."""
    if file is None or str(file) == "-":
        write(report)
        return
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        if at_once and (file.is_file() or not file.exists()) and not file.is_symlink():
            files.rewrite(file, report.encode())
        else:
            file.write_text(report, encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"Cannot write {file}: {error.strerror}.") from None


def screen(file: Path | None = None) -> Screen:
    """What `deliver` would write to."""
    is_a_terminal = (file is None or str(file) == "-") and os.isatty(1)
    return Screen(width_of(1), wants_colour()) if is_a_terminal else WHOLE


def width_of(terminal: int) -> int:
    """COLUMNS counts only if the terminal does not know, since it goes stale with a resize."""
    with suppress(OSError):
        if width := os.get_terminal_size(terminal).columns:
            return width
    with suppress(ValueError):
        if (width := int(os.environ.get("COLUMNS", ""))) > 0:
            return width
    return _USUAL_WIDTH


def takes_escape_codes() -> bool:
    return os.environ.get("TERM") != "dumb"


def wants_colour() -> bool:
    return takes_escape_codes() and not os.environ.get("NO_COLOR")


def show_usage_error(error: click.ClickException) -> None:
    shown = io.StringIO()
    error.show(shown)
    remark(shown.getvalue().rstrip())
