"""All that the user asked for. Every way in builds a `Request`, and the record keeps it, so a resume forgets none."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

from turnout.base.text import quoted
from turnout.errors import ConfigError
from turnout.routing.dispatcher import refuse_long_names
from turnout.table.settings import PERMISSIONS

STOP, STRICT = "stop", "strict"
ON_DIRTY = ("handoff", STOP, STRICT)


@dataclass(frozen=True)
class Options:
    """How a job differs from its role. None leaves it to the job's earlier runs, or the role. Raises ConfigError."""

    on_dirty: str | None = None
    permissions: str | None = None
    instructions: str | None = None
    check: Sequence[str] | None = None
    output_schema: Mapping[str, Any] | str | os.PathLike[str] | None = None
    # These two are for one run, and are not stored.
    wait: float = 0
    timeout: float | None = None
    budget_usd: float | None = None  # for the whole job, in place of the role's
    # These come from a program that was written for one CLI.
    grant: Mapping[str, Any] | None = None  # what it gave its agent, in a role's keys. It is stored, so has no secret
    own_args: Mapping[str, Sequence[str]] | None = None  # its own command line, for one run. That may hold secrets

    def __post_init__(self) -> None:
        for name, choices in (("on_dirty", ON_DIRTY), ("permissions", PERMISSIONS)):
            if (value := getattr(self, name)) not in (None, *choices):
                raise ConfigError(f"{name} is one of {', '.join(choices)}, not {quoted(str(value))}.")
        for name in ("wait", "timeout"):
            if isinstance(value := getattr(self, name), bool) or not isinstance(value, int | float | None):
                raise ConfigError(f"{name} is a number of seconds, such as 7200, not a {type(value).__name__}.")
        if self.wait and not self.wait > 0:
            raise ConfigError("The wait cannot be less than zero.")
        if self.timeout is not None and not self.timeout > 0:
            raise ConfigError("The timeout must be longer than zero.")
        if (usd := self.budget_usd) is not None and not (type(usd) in (int, float) and 0 < usd < math.inf):
            raise ConfigError(f"A budget is a number of dollars above zero, such as 2.5, not {quoted(str(usd))}.")
        if not isinstance(self.output_schema, Mapping | str | os.PathLike | None):
            raise ConfigError("output_schema is a mapping, or the path of a file.")
        if self.check is not None and not _is_a_command(self.check):
            raise ConfigError('check is a list of a program and its arguments, such as ["make", "test"].')

    def over(self, earlier: "Options") -> "Options":
        """The options of a resume: those that it gives, and for the rest those that the job had.

        An empty `output_schema` takes back the one that an earlier run gave.
        """
        joined = replace(self, **{name: getattr(earlier, name) for name in KEPT if getattr(self, name) is None})
        return replace(joined, output_schema=None) if self.output_schema == "" else joined


KEPT = tuple(each.name for each in fields(Options) if each.name not in ("wait", "timeout", "own_args"))


class Source(NamedTuple):
    """The file that routes a job. A `chain` replaces its chains, and if there is no file, `path` is the project."""

    path: Path
    is_a_table: bool = False
    chain: str = ""  # such as claude/opus,codex/gpt-5.5


class Request(NamedTuple):
    """`prompt` is for agents only, as it may hold a secret. People are shown a turn's `shown_prompt`."""

    role: str
    prompt: str
    folder: Path
    task_id: str = ""
    source: Source | None = None
    options: Options = Options()

    def check(self, *, needs_its_folder: bool = True) -> None:
        """Raises ConfigError if no job can begin from this."""
        refuse_long_names(self.role, self.task_id)
        if not isinstance(self.prompt, str):
            kind = type(self.prompt).__name__
            raise ConfigError(f"The prompt is text, not a {kind}. For a file, pass what it holds.")
        if not self.prompt.strip():
            raise ConfigError("There is no prompt.")
        as_utf8(self.prompt, "The prompt")
        as_utf8(self.options.instructions or "", "The text of the instructions")
        if needs_its_folder and not self.folder.is_dir():
            raise ConfigError(f"The agent's folder {self.folder} does not exist.")


def as_utf8(text: str, name: str) -> str:
    """The text as an agent will read it. Raises ConfigError if it stands for bytes in another encoding."""
    is_mostly_controls = len(re.findall("[\0-\x06]", text[:1000])) > len(text[:1000]) / 3
    if text.startswith(("\udcff\udcfe", "\udcfe\udcff")) or is_mostly_controls:
        fix = "Convert it, as with: iconv -f UTF-16LE -t UTF-8"
        raise ConfigError(f"{name} is UTF-16 or UTF-32, and agents read only UTF-8.\n  {fix}")
    # Python keeps each byte that it could not decode as a character of this range.
    for undecoded in re.finditer("[\udc80-\udcff]+", text):
        try:
            os.fsencode(undecoded[0]).decode()  # it was UTF-8 after all, but the locale is not
        except UnicodeError:
            line, byte = text.count("\n", 0, undecoded.start()) + 1, ord(undecoded[0][0]) - 0xDC00
            raise ConfigError(
                f"{name} is not UTF-8: line {line} has the byte 0x{byte:02X}, which an agent would read wrongly.\n"
                "  Convert it, as with: iconv -f WINDOWS-1252 -t UTF-8"
            ) from None
    return text


def _is_a_command(words: object) -> bool:
    if isinstance(words, str) or not isinstance(words, Sequence):
        return False
    return all(isinstance(each, str) and "\0" not in each for each in words)
