"""Adapters: the built-in CLIs, adjusted and extended by the policy's `turnout.adapters`."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from turnout.agents import registry
from turnout.agents.cli import MODEL_PLACEHOLDER, Account, Call, Cli, Override, Sessions
from turnout.agents.config_files import Unreadable
from turnout.agents.events import Complaint, Event, Retry
from turnout.agents.reader import Reader, is_prose
from turnout.agents.rules import Rule
from turnout.base import secrets
from turnout.table.settings import EDIT, READ, Definition, Role, Shortfall

PATH_PROBE = "binary_path"
TEXT = "text"
STDIN, FILE, ARGUMENT = "stdin", "file", "argument"
ALLOW, AVOID = "allow", "avoid"


class Adapter(NamedTuple):
    """How to launch one program and read its output, once the policy's definitions have been applied.

    The policy schema describes the fields. `args` is None for a program that Turnout can find but not launch.
    """

    name: str
    binary: str
    family: str  # the adapter at which its `extends` links end. The accounts of one family share a vendor
    args: Sequence[str] | None = None
    env: Mapping[str, str] = {}
    unset: Sequence[str] = ()  # the variables that `env` sets to null
    output: str = TEXT
    probe: Definition = {"kind": PATH_PROBE}  # noqa: RUF012 - never changed
    failures: Sequence[Definition] = ()
    multi_vendor: bool = False
    api: str | None = None
    key_env: Sequence[str] = ()
    aliases: Sequence[str] = ()
    permissions: Mapping[str, Sequence[str]] = {}
    prompt: str = STDIN
    reserve: float = 0
    overage: str = ALLOW
    max_jobs: int | None = None
    daily_usd: float | None = None
    last_resort: bool = False
    price: Mapping[str, float] = {}
    own_args: Sequence[str] = ()  # those of `args` that the user wrote
    is_built_in: bool = False
    lineage: Sequence[str] = ()  # its name, and those of the adapters that it extends

    @property
    def cli(self) -> Cli | None:
        """The built-in CLI that this adapter launches, or None if it is the user's own program."""
        return registry.get(self.family) if self.is_built_in else None

    @property
    def speaks(self) -> Cli | None:
        """The built-in CLI whose output format this adapter prints, or None for plain text."""
        return registry.find(self.output)

    @property
    def prints_events(self) -> bool:
        """Whether the program prints events as they happen. The user's `args` may have asked for plain text instead."""
        if self.cli and self.speaks is self.cli and self.binary.rpartition("/")[2] == self.cli.program:
            return bool(re.search(self.cli.asks_for_events, " ".join(self.args or ())))
        return self.speaks is not None

    @property
    def hides_a_built_in(self) -> bool:
        """Whether its family has a built-in CLI's name, but the policy defines that as the user's own program."""
        return self.family in registry.NAMES and not self.is_built_in

    @property
    def is_spared(self) -> bool:
        """Whether jobs go elsewhere when its subscription is nearly spent."""
        return self.reserve > 0 or self.overage == AVOID

    def reader(self) -> Reader:
        return self.speaks.reader() if self.speaks else _TextReader()

    def wordings(self) -> Iterable[Rule]:
        from turnout.agents.rules import common, vendors  # imported here, as routing judges no error

        if self.speaks:
            return (*self.speaks.rules, *self.speaks.vendors, *common.COMMON)
        return chain(vendors.ALL, common.COMMON, (rule for name in registry.NAMES for rule in registry.get(name).rules))

    def arguments(self, model: str | None) -> list[str]:
        """The arguments with the model filled in. With no model, the placeholder and its flag are left out."""
        arguments: list[str] = []
        for argument in self.args or ():
            if MODEL_PLACEHOLDER not in argument:
                arguments.append(argument)
            elif model is not None:
                arguments.append(argument.replace(MODEL_PLACEHOLDER, model))
            elif not argument.startswith("-") and arguments and arguments[-1].startswith("-"):
                arguments.pop()
        return arguments

    def with_args(self, added: Sequence[str]) -> "Adapter":
        """A copy with more arguments. An added flag replaces an earlier use, as most CLIs reject a repeated flag."""
        args, own = self.args or (), self.own_args
        for flag in (*self.cli.flags, *self.cli.roles.flags) if self.cli else ():
            if flag.gives_way_to(added):
                args, own = flag.removed_from(args), flag.removed_from(own)
        return self._replace(args=(*args, *added), own_args=(*own, *added))

    def args_of(self, role: Role) -> Sequence[str]:
        return role.args.get(self.name, role.args.get(self.family, ()))

    def expanded(self, environ: Mapping[str, str]) -> "Adapter":
        """A copy with each `${VAR}` in its arguments filled in. Raises ConfigError if one is not set."""

        def expanded(args: Sequence[str]) -> list[str]:
            setting = f"An argument of {self.name}"
            return [secrets.expand(each, environ, setting) if references_in(each) else each for each in args]

        return self._replace(args=expanded(self.args or ()), own_args=expanded(self.own_args))

    def shortfalls(self, role: Role) -> Iterable[Shortfall]:
        """The role's settings that this adapter cannot enforce, or enforces only in part. No I/O."""
        return list(_shortfalls(self, role))

    def environment(self, inherited: Mapping[str, str]) -> dict[str, str]:
        own = {
            name: secrets.expand(value, inherited, f"turnout.adapters.{self.name}.env.{name}")
            for name, value in self.env.items()
        }
        # Expand a leading ~ here. No shell will do it, and a CLI would make a folder named ~ in the project.
        home = inherited.get("HOME")
        own |= {name: home + own[name][1:] for name, value in self.env.items() if home and value.startswith("~/")}
        return {name: value for name, value in inherited.items() if name not in self.unset} | own

    def account(self, model: str, environ: Mapping[str, str], folder: Path) -> Account:
        """The account that a launch would use. Reads the CLI's settings files. `environ` comes from `environment`."""
        declared_key = next(filter(None, map(environ.get, self.key_env)), "")
        if cli := self.cli or self.speaks:
            try:
                account = cli.account(Call(model, self.arguments(model), environ, folder, declared=self.env))
            except Unreadable as error:
                return Account(login=f"{folder} {error}", opaque=f"its {error} cannot be read")
            return account._replace(key=declared_key, key_names=self.key_env) if self.key_env else account
        values = {name: environ.get(name, "") for name in sorted(self.env)}
        endpoint = " ".join(value for value in values.values() if "://" in value)
        # Without `key_env`, any key may be the program's. So jobs share an account only if all their keys are equal.
        names = () if self.key_env else sorted(environ.keys() - values.keys())
        inherited = [environ[name] for name in names if name.endswith("_API_KEY")]
        return Account(endpoint, declared_key or " ".join([*values.values(), *filter(None, inherited)]))

    def sessions(self, more_args: Sequence[str] = ()) -> Sessions | None:
        """How to resume this adapter's sessions, or None. It must print events, as only those give a session's id."""
        sessions = self.cli.sessions if self.cli and self.speaks is self.cli and self.prints_events else None
        return sessions if sessions and sessions.are_kept_with([*self.own_args, *more_args]) else None

    def resumes(self, other: "Adapter") -> bool:
        return self.family == other.family and bool(self.sessions() and other.sessions())

    def vendor(self, model: str) -> str | None:
        return model.partition("/")[0] if self.multi_vendor and "/" in model else None

    def upstream(self, model: str) -> str:
        """Names the vendor behind a model. One outage takes down all elements with that name, whatever the account."""
        vendor = self.vendor(model)
        return f"{self.family}/{vendor}" if vendor else self.family


class Adapters:
    """Looks up a policy's adapters by name. A name that nobody defined stands for a program of that name."""

    def __init__(self, declared: Mapping[str, Definition]) -> None:
        self._declared = declared
        self._resolved: dict[str, Adapter] = {}

    def __getitem__(self, name: str) -> Adapter:
        if name not in self._resolved:
            names = lineage(name, self._declared)
            definitions = list(filter(None, map(self._declared.get, reversed(names))))
            adapter = _root(name, names[-1], definitions)._replace(lineage=tuple(names))
            for definition in definitions:
                adapter = _adjusted(adapter, definition)
            self._resolved[name] = adapter
        return self._resolved[name]

    def spares_any(self) -> bool:
        return any("reserve" in each or "overage" in each for each in self._declared.values())

    def caps_any(self) -> bool:
        return any("daily_usd" in each for each in self._declared.values())

    def known_names(self) -> list[str]:
        return [*registry.NAMES, *self._declared, *_programs()]


def references_in(argument: str) -> list[str]:
    """The variables that Turnout expands in an argument. It leaves JSON, prose and scripts to the program."""
    is_text = argument.startswith("{") or (re.search(r"\s", argument) and not argument.startswith("${"))
    return [] if is_text else secrets.REFERENCE.findall(argument)


def lineage(name: str, declared: Mapping[str, Definition]) -> list[str]:
    """The adapter's name, then the name that it extends, and so on. A loop ends before a name would repeat."""
    names = {name: None}
    while (name := declared.get(name, {}).get("extends", name)) not in names:
        names[name] = None
    return list(names)


def _root(name: str, family: str, definitions: Sequence[Definition]) -> Adapter:
    if not _is_the_users_own(family, definitions) and (cli := registry.find(family)):
        adapter = Adapter(name, cli.program, family, output=family, multi_vendor=cli.multi_vendor, aliases=cli.aliases)
        return _adjusted(adapter, {"env": cli.env})._replace(args=cli.args, is_built_in=True)
    return Adapter(name, _programs().get(family, family), family)


def _is_the_users_own(family: str, definitions: Sequence[Definition]) -> bool:
    """Whether the policy defines its own program under this name, so that a built-in CLI of that name is not used.

    Such a policy may be older than the built-in, and must keep its meaning. To build on the built-in, a policy names
    the CLI as `output`, which no older policy could do.
    """
    if family in registry.ORIGINAL or any(each.get("output") == family for each in definitions):
        return False
    return any(key in each for each in definitions for key in ("args", "binary", "output"))


def _adjusted(adapter: Adapter, definition: Definition) -> Adapter:
    changes = {key: value for key, value in definition.items() if key != "extends"}
    env = {**dict.fromkeys(adapter.unset), **adapter.env, **definition.get("env", {})}
    changes["env"] = {name: value for name, value in env.items() if value is not None}
    changes["unset"] = [name for name, value in env.items() if value is None]
    changes["failures"] = (*definition.get("failures", ()), *adapter.failures)
    changes["permissions"] = {**adapter.permissions, **definition.get("permissions", {})}
    # Arguments that contain {model} are a whole command line. Any others are added to the inherited one.
    args = definition.get("args", ())
    if any(MODEL_PLACEHOLDER in argument for argument in args):
        changes["own_args"] = args
    else:
        extended = adapter.with_args(args)
        launchable = adapter.args is not None or "args" in definition or "binary" in definition
        changes |= {"args": extended.args if launchable else None, "own_args": extended.own_args}
    return adapter._replace(**changes)


@cache
def _programs() -> Mapping[str, str]:
    programs: Mapping[str, str] = json.loads(Path(__file__).with_name("programs.json").read_bytes())
    return programs


_RETRY_NOTICE = r"(?i)(\S+: )?(api )?error\b.*\b(retrying|reconnecting)\b"
_LINES_TRUSTED = 3


class _TextReader(Reader):
    """Reads a program that Turnout does not know, and that may wrap any CLI and any vendor."""

    lines_in_an_error = 1

    def stderr(self, line: str) -> Iterable[Event]:
        return [Retry(Complaint(line))] if re.match(_RETRY_NOTICE, line) else []

    def last_error(self, stderr: Sequence[str], stdout: str, *, killed: bool) -> str | None:
        """Looks only at the last few lines of stderr, as an unknown program may print anything before them."""
        lines = self.without_noise(stderr)
        for reader in _built_in_readers() if lines else ():
            lines = reader.without_noise(lines)
        return super().last_error(lines[-_LINES_TRUSTED:], stdout, killed=killed)

    def error_on_stdout(self, stdout: str, *, failed: bool) -> bool:
        could_be_one = " " in stdout and not is_prose(stdout)
        return could_be_one and any(each.error_on_stdout(stdout, failed=False) for each in _built_in_readers())


def _built_in_readers() -> list[Reader]:
    return [registry.get(name).reader() for name in registry.NAMES]


# Any other character is a wildcard, a separator or shell syntax in some CLI's permission rules.
_PLAIN_COMMAND = r" *[\w./][\w ./:=@+%-]*"


def _shortfalls(adapter: Adapter, role: Role) -> Iterator[Shortfall]:
    level, translation = role.level, adapter.cli.roles if adapter.cli else None
    is_declared, where = level in adapter.permissions, f"turnout.adapters.{adapter.name}.permissions.{level}"
    if level and not (translation or is_declared):
        fix = f"Give {where} the arguments that hold it to that, or take it out of this chain."
        if adapter.hides_a_built_in:
            fix = f"To build on the built-in {adapter.family}, add `output: {adapter.family}` to the adapter."
        yield Shortfall("permissions", True, f"has no known way to keep `permissions: {level}`", fix)
    if role.commands and level == READ:
        fix = "Use `permissions: edit`, or remove `commands`."
        yield Shortfall("commands", False, "is not given `commands` under `permissions: read`", fix)
    if role.commands and level == EDIT and is_declared:
        message = "is not given `commands`, as it declares its own permissions"
        yield Shortfall("commands", False, message, f"Allow them in {where}.")
    if not translation:
        if role.effort:
            fix = f"Put its own flag for that in the role's `args.{adapter.name}`."
            yield Shortfall("effort", False, "has no known way to set `effort`, and ignores it", fix)
        return
    for flag in translation.out_of_sight:
        if flag.gives_way_to([*adapter.own_args, *adapter.args_of(role)]):
            message = f"has `{flag.spellings[-1]}` in its `args`, and so works where Turnout cannot see the files"
            fix = "Make the worktree with `git worktree add`, and run the job in it."
            yield Shortfall("args", bool(role.check), message, fix)
    if level == EDIT and not is_declared:
        yield from _unsafe_commands(role.commands)
    if level:
        of_the_role = adapter.args_of(role)
        left = () if is_declared else adapter.with_args(of_the_role).own_args[: -len(of_the_role) or None]
        yield from _overridden(level, translation.overrides, left, f"turnout.adapters.{adapter.name}.args")
        yield from _overridden(level, translation.overrides, of_the_role, "the role's `args`")
    yield from translation.shortfalls(role._replace(permissions=None, commands=()) if is_declared else role)


def _unsafe_commands(commands: Sequence[str]) -> Iterator[Shortfall]:
    for command in commands:
        if not re.fullmatch(_PLAIN_COMMAND, command):
            fix = "Give only the first words of a command, with no wildcard, quote or shell syntax, or use a script."
            yield Shortfall("commands", True, f"cannot make a rule of the command {command!r}", fix)


def _overridden(level: str, overrides: Sequence[Override], args: Sequence[str], where: str) -> Iterator[Shortfall]:
    for index, argument in enumerate(args):
        for override in (each for each in overrides if each.flag.is_spelt(argument)):
            value = override.flag.values_in(args[index : index + 2])[0]
            if not re.fullmatch(override.value, value, re.S):
                continue
            # A value may hold a key, so only a plain word or the name of a setting is shown.
            shown = re.match(r"[\w.-]{1,40}(?==|$)|", value)
            name = argument.partition("=")[0] if argument.startswith("--") else argument[:2]
            flag = f"{name} {shown[0] if shown else ''}".strip()
            if level in override.breaks:
                message = f"cannot keep `permissions: {level}` with `{flag}` in {where}"
                yield Shortfall("permissions", True, message, "Remove that flag, or move it to a role that needs it.")
            elif level in override.bends:
                message = f"has `{flag}` in {where}, which may change what `permissions: {level}` allows"
                yield Shortfall("permissions", False, message, "Remove that flag, unless you mean it.")
            break
