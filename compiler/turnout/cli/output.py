"""Results go to stdout and remarks to stderr. Neither lets other people's text drive the terminal."""

import io
import json
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import click

from turnout.base.text import printable
from turnout.errors import ConfigError


def prepare_streams() -> None:
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed by the caller, so the next file opened would take its place
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115 - for the life of the process
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def discard(descriptor: int) -> None:
    """From now on, and with what is buffered: Python exits with 120 if its last flush fails."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def flush_remarks() -> None:
    try:
        sys.stderr.flush()
    except OSError:
        discard(2)


def write(text: str) -> None:
    """For text that is already escaped."""
    print(text, end="", flush=True)


def say(text: str) -> None:
    write(printable(text, keep="\n") + "\n")


def remark(text: str) -> None:
    with suppress(OSError):  # a closed log must not end an hour's work
        print(printable(text, keep="\n"), file=sys.stderr, flush=True)


def progress(line: str) -> None:
    remark(f"turnout: {printable(line)}")


def print_json(document: Mapping[str, object]) -> None:
    write(json.dumps(document, indent=2) + "\n")


def deliver(report: str, file: Path | None) -> None:
    if file is None or str(file) == "-":
        write(report)
        return
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(report, encoding="utf-8")
    except OSError as error:
        raise ConfigError(f"Cannot write {file}: {error.strerror}.") from None


def wants_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def show_usage_error(error: click.ClickException) -> None:
    shown = io.StringIO()
    error.show(shown)
    remark(shown.getvalue().rstrip())
