"""The types and helpers with which a CLI's package says how to resume one of the CLI's own sessions."""

import glob
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from turnout.agents.cli import Call, Flag
from turnout.agents.draft import Draft


class PastSession(NamedTuple):
    """A session that an earlier attempt left, and that a later one may resume."""

    id: str
    home: str  # the path at which its account keeps sessions. It holds no secret


class Lost(Exception):
    """The session cannot be resumed. The message says why."""


class Copy(NamedTuple):
    """Tells the launcher to copy a session's file, unchanged, to the account that will resume it."""

    source: Path
    target: Path


class Transfer(NamedTuple):
    """Tells the launcher to bring a session to another account with the CLI's own export and import commands.

    It runs the CLI with `print_args` and `print_env`, saves the output in `file`, then runs the CLI with `read_args`.
    With no `read_args`, it only checks that the session exists.
    """

    print_args: Sequence[str]
    print_env: Mapping[str, str]
    file: str
    read_args: Sequence[str]


class Sessions(NamedTuple):
    """Where one CLI keeps its sessions, and how to resume one."""

    home: Callable[[Call], Path]
    # Adds the flags that resume a session. For another account's session, it may return how to bring that over.
    resume: Callable[[Draft, PastSession], Copy | Transfer | None]
    prevented_by: Sequence[Flag]  # flags with which the user picks a session, or turns sessions off
    not_found: str  # matches the CLI's error for a session that is missing or damaged
    needs_a_reply: bool = False  # the CLI cannot resume a session whose first request failed
    renames: bool = False  # a session from another account gets a new id
    # For a CLI that reports a session's id too late: gives a new session an id, and returns the id.
    begin: Callable[[Draft], str] | None = None

    def are_kept_with(self, args: Sequence[str]) -> bool:
        return not any(flag.gives_way_to(args) for flag in self.prevented_by)


def file_of(past: PastSession, pattern: str) -> Path:
    """The session's file: the newest that matches the glob `pattern`, in which {} stands for the session's id."""
    with suppress(OSError, ValueError):
        return max(Path(past.home).glob(pattern.format(glob.escape(past.id))), key=lambda file: file.stat().st_mtime)
    raise Lost(f"its file is not in {past.home}")


def copy_to(home: Path, past: PastSession, pattern: str) -> Copy | None:
    """The copy that brings a session to the account at `home`, or None if it is there already.

    This suits a CLI that keeps each session in one file, at the same relative path for every account.
    """
    if str(home) == past.home:
        return None
    file = file_of(past, pattern)
    return Copy(file, home / file.relative_to(past.home))


def is_an_id(text: str) -> bool:
    """Whether the text is safe to use as a session's id, which goes on a command line and into a path."""
    return bool(re.fullmatch(r"\w[\w-]{0,99}", text))
