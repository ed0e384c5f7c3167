"""`Draft` collects what one launch needs. `Translation` is how a CLI's package adds a role's settings to it."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from turnout.agents.cli import Call, Flag
from turnout.table.settings import Role, Shortfall

# Linux allows 128 KiB for one argument, and macOS 256 KiB for all of them with the environment.
_LONGEST_SETTING_BYTES = 32 * 1024
# A rule that allows `pytest *` also allows `pytest > /any/file`. These patterns match a redirection that may lead out
# of the project, so that a CLI can be told to deny it.
REDIRECTIONS = ("*>*/*", "*>*$*")


class Draft:
    """A launch that is being prepared: its arguments, environment, extra files and additions to the prompt.

    A draft writes nothing to disk. The launcher puts `files` in the folder `scratch` for as long as the CLI runs.
    """

    def __init__(self, call: Call, own_args: Sequence[str], scratch: Path) -> None:
        self.call, self.own_args, self.scratch = call, own_args, scratch
        self.files: dict[str, str] = {}
        self.instructions = ""  # the project's and the role's instructions, however the CLI receives them
        self.notes: list[str] = []  # shown to the user when the CLI starts
        self._told: list[str] = []

    def add(self, *args: str) -> None:
        self.call = self.call._replace(args=[*self.call.args, *args])

    def set(self, flag: Flag, *values: str) -> None:
        """Sets a flag, replacing Turnout's usual value. Does nothing if the user's own `args` override the flag."""
        if not flag.gives_way_to(self.own_args):
            self.take(flag)
            self.add(flag.spellings[-1], *values)

    def take(self, flag: Flag) -> list[str]:
        """Removes a flag that cannot be given twice, and returns its values."""
        values = flag.values_in(self.call.args)
        self.call = self.call._replace(args=flag.removed_from(self.call.args))
        return values

    def export(self, name: str, value: str) -> None:
        self.call = self.call._replace(environ={**self.call.environ, name: value})

    def file(self, name: str, content: str) -> str:
        """Adds a file for the launcher to write, and returns the path that it will have."""
        self.files[name] = content
        return str(self.scratch / name)

    def tell(self, words: str) -> None:
        """Adds a paragraph to the end of the prompt, unless it was added before."""
        self._told += [words] if words and words not in self._told else []

    def prompt(self, task: str) -> str:
        """The whole prompt. The task comes first, because it may start with a slash command."""
        return "\n\n".join([task, *self._told])


def fits_an_argument(text: str) -> bool:
    return "\0" not in text and len(text.encode(errors="replace")) <= _LONGEST_SETTING_BYTES


class Override(NamedTuple):
    """A flag that, in the user's `args`, changes what a role's `permissions` allow.

    For each use of the flag, only the first override that matches counts.
    """

    flag: Flag
    value: str = ".*"  # a pattern for the whole value
    breaks: Sequence[str] = ()  # the permissions that the flag defeats, which is an error
    bends: Sequence[str] = ()  # those that it narrows, or widens as the user may intend, which is a warning


class Translation(NamedTuple):
    """How a role's settings become one CLI's flags, files and variables."""

    apply: Callable[[Role, Draft], None]  # adds the role to the draft. It may read the CLI's settings files
    instruction_files: Sequence[str]  # the project files that the CLI reads by itself, its own kind first
    overrides: Sequence[Override]
    flags: Sequence[Flag] = ()  # the flags that `apply` may set and that the CLI accepts only once
    shortfalls: Callable[[Role], Iterable[Shortfall]] = lambda _: ()
