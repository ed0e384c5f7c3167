"""The types with which a built-in CLI's module describes its CLI, and with which a launch of it is drafted.

Each module ends in `CLI = Cli(...)`, and its name is listed in the registry.
"""

import glob
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from turnout.agents.config_files import Unreadable
from turnout.agents.denials import Denials, as_a_glob
from turnout.agents.equipment import Configured, Equipment, Limit, Variables
from turnout.agents.fields import Document, objects_in
from turnout.agents.gate import Gate
from turnout.agents.reader import Reader
from turnout.agents.rules import Rule
from turnout.table.settings import EDIT, READ, Role, Shortfall

MODEL_PLACEHOLDER = "{model}"
SECRETS = "mcp"  # the folder in a draft's scratch for the files that hold the secrets of MCP servers

Release = tuple[int, ...]  # such as (1, 19, 5). It is empty if it is not known


class Call(NamedTuple):
    """One launch of a CLI: the model, and the arguments, environment and folder that the process will get."""

    model: str
    args: Sequence[str]
    environ: Mapping[str, str]
    folder: Path
    release: Release = ()
    declared: Collection[str] = ()  # the variables that the adapter's own `env` sets
    program: str = ""  # the path or the name by which it is started, if that is known
    # Runs the CLI with these arguments, which must cost no token. It gives None where nothing may be started.
    exit_code_of: Callable[[Sequence[str]], int | None] = lambda _: None
    # The real paths of the repository's files that have one of these names, as globs, and are as git has stored them.
    unchanged_files: Callable[[Sequence[str]], Collection[str]] = lambda _: ()

    def place(self, variable: str, default: str) -> Path:
        """The path that an environment variable names, or else `default`.

        `~` is the agent's HOME, which the adapter's `env` may have changed.
        """
        path = self.environ.get(variable) or default
        if path.partition("/")[0] == "~":
            path = (self.environ.get("HOME") or str(Path.home())) + path[1:]
        return self.folder / path

    def login(self, variable: str, default: str) -> str:
        """The folder that holds the CLI's login, or "" if that is the default folder."""
        folder = self.place(variable, default)
        return "" if folder == self.place("", default) else str(folder)

    def values(self, *spellings: str) -> list[str]:
        """The value of each use of a flag, whether written as `--flag value` or `--flag=value`."""
        return Flag(spellings).values_in(self.args)


class Account(NamedTuple):
    """The account that a launch uses: its key or login, and the endpoint that receives its requests.

    An empty `endpoint` or `login` stands for the CLI's default.
    """

    endpoint: str = ""
    key: str = ""
    login: str = ""
    # The remaining fields tell the model_lookup probe how to ask the vendor.
    api: str | None = None
    key_names: Sequence[str] = ()
    bearer: bool = False  # the key is sent in `Authorization`, even if the API has a header of its own
    opaque: str = ""  # if Turnout cannot call the vendor as the CLI would: the reason
    version: str = ""  # the path that the CLI appends to `endpoint`, such as /v1


class Flag(NamedTuple):
    """One of a CLI's flags, with all its spellings, so that Turnout can find it in a command line.

    Turnout leaves out its own use of the flag if the user's `args` have it too, or match the pattern `yields_to`.
    """

    spellings: Sequence[str]
    takes_value: bool = True
    yields_to: str = ""

    def is_spelt(self, argument: str) -> bool:
        """Whether the argument is this flag. `--flag=value`, `-fvalue`, `--no-flag` and `--camelCase` count too."""
        name = argument.partition("=")[0]
        if name.startswith("--"):
            return _folded(name.replace("--no-", "--", 1)) in map(_folded, self.spellings)
        return name[:2] in self.spellings and " " not in name

    def gives_way_to(self, args: Sequence[str]) -> bool:
        conflicts = args and self.yields_to and re.search(rf"(?:^| )(?:{self.yields_to})", " ".join(args))
        return bool(conflicts) or any(map(self.is_spelt, args))

    def values_in(self, args: Sequence[str]) -> list[str]:
        """The value of each use of the flag. A use that has no value gives ""."""
        values = []
        for argument, following in zip(args, [*args[1:], ""], strict=False):
            if self.is_spelt(argument):
                joined = argument.partition("=")[2] if argument.startswith("--") else argument[2:].removeprefix("=")
                values.append(joined or (following if self.takes_value and "=" not in argument else ""))
        return values

    def removed_from(self, args: Sequence[str]) -> list[str]:
        kept, rest = [], iter(args)
        for argument in rest:
            if not self.is_spelt(argument):
                kept.append(argument)
            elif self.takes_value and "=" not in argument and (argument.startswith("--") or len(argument) == 2):
                next(rest, None)
        return kept


def _folded(name: str) -> str:
    return name[:2] + name[2:].replace("-", "").lower()


class Setup(NamedTuple):
    """The files and variables that point a CLI at the mock provider, and turn off telemetry and updates.

    The paths in `files` are relative to HOME.
    """

    files: Mapping[str, str]
    env: Mapping[str, str]


ToolUse = tuple[str, Mapping[str, object] | str]  # a tool's name and its input


def patch_that_adds(path: str, content: str) -> str:
    """The input for `apply_patch`, the tool with which OpenAI's models write files."""
    added = "".join(f"+{line}\n" for line in content.splitlines())
    return f"*** Begin Patch\n*** Add File: {path}\n{added}*** End Patch\n"


class Rehearsal(NamedTuple):
    """What a rehearsal needs to know of a CLI: how to set it up, and how the scripted model calls its tools.

    `write` and `patch` take an absolute path and the content, `read` an absolute path, and `shell` a command.
    """

    # Takes the mock provider's URL, a fake key and the model. Returns None if the mock cannot serve that model.
    setup: Callable[[str, str, str], Setup | None]
    write: Callable[[str, str], ToolUse]
    read: Callable[[str], ToolUse]
    shell: Callable[[str], ToolUse]
    patch: Callable[[str, str], ToolUse] | None = None  # for models that the CLI gives a patch tool and no `write`
    renamed: Mapping[str, str] = {}  # the names that a later release has for the tools above
    # Matches the start of an argument that needs real settings, logins or servers, and so rules out a rehearsal.
    leads_away: str = ""
    # For models that call tools only from code: the call that runs a script, which makes the given call.
    from_code: Callable[[ToolUse], ToolUse] | None = None
    mcp: Callable[[str, str, Mapping[str, object]], ToolUse] | None = None  # takes a server, its tool and the input


class Answer(NamedTuple):
    """What a CLI printed. `code` is None if it did not start, or did not end in time."""

    code: int | None = None
    text: str = ""

    @property
    def document(self) -> Document:
        """The JSON object that it printed, or an empty one."""
        return next(iter(objects_in(self.text)), {})


class Inquiry(NamedTuple):
    """What a CLI's module has to go on."""

    call: Call  # its model is the one that the user configured, or ""
    account: Account
    # Runs the CLI in an empty folder, with these arguments and this stdin. The command must cost no token.
    ask: Callable[[Sequence[str], str], Answer]


class Offer(NamedTuple):
    """What a CLI's module has found out. An empty field means that it does not know."""

    model: str = ""  # from the CLI's catalogue, for a user who has configured none that works
    objection: str = ""  # why the configured model is unlikely to work
    doubt: str = ""  # why no model may work at present


class Unusable(Exception):
    """Why the CLI is to be left out of the chains, and what to do about it."""


class Models(NamedTuple):
    """How `init` learns which model to write for one CLI. See `models.choose`."""

    configured: Callable[[Call], str]
    offer: Callable[[Inquiry], Offer]  # may raise Unusable
    aliases: Sequence[str] = ()  # names that follow the vendor's releases. The first is for hard work, the last is not
    maker: str = ""  # the word with which the names of its vendor's models start


class Rewrite(NamedTuple):
    """A later release of a CLI that takes another command line. The CLI's module finds it in `Call.release`."""

    release: Release
    rejection: str  # matches a line of the error with which it rejects the usual command line, before it does any work


# Linux allows 128 KiB for one argument, and macOS 256 KiB for all of them with the environment.
_LONGEST_SETTING_BYTES = 32 * 1024
# A rule that allows `pytest *` also allows `pytest > /any/file`. These patterns match a redirection that may lead out
# of the project, so that a CLI can be told to deny it.
REDIRECTIONS = ("*>*/*", "*>*$*")


class Draft:
    """A launch that is being prepared: its arguments, environment, extra files and additions to the prompt.

    A draft writes nothing to disk. The launcher keeps `files` and `links` in the folder `scratch` while the CLI runs.
    """

    def __init__(self, call: Call, own_args: Sequence[str], scratch: Path) -> None:
        self.call, self.own_args, self.scratch = call, own_args, scratch
        self.equipment = Equipment()
        self.files: dict[str, str] = {}
        self.links: dict[str, Path] = {}  # a name that ends in / is a folder's, which is made if it is missing
        self.awaited: list[str] = []  # what must have started before the agent works, in words for the CLI's reader
        self.guard_prompt: Callable[[str], str] = str  # for a CLI that attaches the files that a prompt mentions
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

    def gate(
        self, role: Role, shell_tools: Sequence[str], file_tools: Sequence[str], read_tools: Sequence[str] = ()
    ) -> Gate:
        """The gate that holds tools of these names to the role and the equipment."""
        secrets = [as_a_glob(self.scratch / SECRETS)] if self.equipment.servers else []
        denials = self.equipment.denials.plus(Denials(secrets))
        gate = Gate(None, None, shell_tools, file_tools, read_tools=read_tools, denials=denials)
        if role.level not in (READ, EDIT):
            return gate
        folders = [str(self.call.folder), *self.equipment.dirs] if role.level == EDIT else []
        denials = denials.plus(Denials(read_only=self.equipment.guarded))
        gate = gate._replace(denials=denials, readable=self.equipment.readable, listed=role.commands)
        return gate._replace(folders=folders, commands=role.commands, reviews=True)

    def tell(self, words: str) -> None:
        """Adds a paragraph to the end of the prompt, unless it was added before."""
        self._told += [words] if words and words not in self._told else []

    def prompt(self, task: str) -> str:
        """The whole prompt. The task comes first, because it may start with a slash command."""
        return self.guard_prompt("\n\n".join([task, *self._told]))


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


class Invocation(NamedTuple):
    """A prompt of the form `/name arguments`, and the command that it calls."""

    name: str
    arguments: str  # as they were typed
    words: Sequence[str]  # the arguments, split as a shell would
    head: Document  # the command's front matter
    skill: Path | None  # its folder, if it is a skill
    folder: Path  # the job's
    template: str = ""  # the command's whole text


class CommandFiles(NamedTuple):
    """One CLI's slash commands: where they are, and how they are written. `slash.py` expands them."""

    # The user's and the project's folders, the one that wins first. `skills` are those that `/name` can call.
    folders: Callable[[Call], Iterable[Path]] = lambda _: ()
    skills: Callable[[Call], Iterable[Path]] = lambda _: ()
    in_settings: Callable[[Call], Mapping[str, str]] = lambda _: {}  # the text of each that has no file, by name
    suffixes: Sequence[str] = (".md",)  # a `.toml` file has its text in `prompt`
    separator: str = ":"  # stands in a name for the slash after a subfolder
    skill_prefix: str = ""  # stands before a skill's name
    fill: Callable[[str, Invocation], str] = lambda text, _: text  # replaces the placeholders in a piece of the text
    unused: str = "\n\n{arguments}"  # follows a text that has no place for the arguments. It may hold {name} too
    shell_line: str = ""  # a pattern. The last group that matches is the line
    file_reference: str = ""  # a pattern. The last group that matches is the path
    # Whether the CLI, as Turnout launches it, can do a command of this name that has no such file, such as a plugin's.
    is_own: Callable[[str, Call], bool] = lambda *_: False
    misreads: str = ""  # matches any other first word, less its slash, that it would not pass on to the model
    text_prefix: str = " "  # makes it take a prompt that begins with a slash as plain text
    # For a CLI that is best left to expand its own commands: gives it words by another way than the prompt.
    tell_aside: Callable[[Draft, str], None] | None = None


class Translation(NamedTuple):
    """How a role's settings become one CLI's flags, files and variables."""

    apply: Callable[[Role, Draft], None]  # adds the role to the draft. It may read the CLI's settings files
    instruction_files: Sequence[str]  # the project files that the CLI reads by itself, its own kind first
    overrides: Sequence[Override]
    flags: Sequence[Flag] = ()  # the flags that `apply` may set and that the CLI accepts only once
    shortfalls: Callable[[Role], Iterable[Shortfall]] = lambda _: ()
    configured: Callable[[Call], Configured] = lambda _: Configured()  # may raise `Unreadable`
    variables: Callable[[Call], Variables] = lambda _: Variables()  # so may this
    cannot_keep: Callable[[Role, Equipment, Call], Iterable[Limit]] = lambda *_: ()
    notices_dead_servers: bool = False  # it fails if a required MCP server does not start, so Turnout need not try them
    skill_folders: Sequence[str] = ()  # where in a project it finds skills by itself
    command_files: CommandFiles = CommandFiles()
    folder_flags: Sequence[Flag] = ()  # each gives the agent another folder to work in, which Turnout then watches too
    out_of_sight: Sequence[Flag] = ()  # these send it to a place that Turnout cannot know, such as a new worktree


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


class Cli(NamedTuple):
    """All that Turnout knows of one built-in CLI: how to launch it, give it a role, and read what it prints."""

    program: str
    package: str  # the npm package that installs it
    oldest: str  # the oldest release that is known to work
    models: Models
    args: Sequence[str]  # the arguments that run the CLI unattended, with the prompt on stdin
    flags: Sequence[Flag]  # the flags in `args` that the user's own `args` may replace
    asks_for_events: str  # matches a command line on which the CLI prints its events as they happen
    account: Callable[[Call], Account]
    keys: Callable[[Call], Sequence[str]]  # the variables that hold this launch's own key or login. It may read files
    reader: type[Reader]
    rules: Sequence[Rule]  # for the error messages that the CLI itself writes
    vendors: Sequence[Rule]  # for the error messages of the vendors that the CLI can talk to
    rehearsal: Rehearsal
    roles: Translation
    sessions: Sessions | None = None
    other_packages: Sequence[str] = ()  # the npm packages in which other releases came
    rewrite: Rewrite | None = None
    env: Mapping[str, str | None] = {}  # None unsets a variable
    aliases: Sequence[str] = ()  # model names that only the CLI knows
    open_aliases: Sequence[str] = ()  # those of them that name no one line of models
    model_suffix: str = ""  # a suffix that the CLI accepts on a model's name, and that the vendor does not know
    multi_vendor: bool = False  # the CLI serves several vendors, and its models are named `vendor/model`
    exit_codes: Mapping[int, str | int] = {}  # the class of failure or the HTTP status that each code stands for
    # For a CLI that writes some facts only to a file: from a session's id, that file's folder and a glob for it.
    session_file: Callable[[Call, str], tuple[Path, str]] | None = None
    reports_headroom: bool = False  # its reader can tell how much of a subscription is used
    streams_unseen: bool = False  # the CLI may print nothing for a long time while the model is streaming
    retries_unseen: bool = False  # the CLI may retry for minutes and print nothing, even in the middle of a task
    tools_unseen: bool = False  # the CLI reports a tool call only after the call has ended


def keys_in_use(cli: Cli, call: Call) -> Sequence[str]:
    """The variables that hold its keys. If its settings are broken, those that it would use with none."""
    try:
        return [*cli.keys(call)]
    except Unreadable:
        return [*cli.keys(Call(call.model, (), {"HOME": os.devnull}, Path(os.devnull)))]
