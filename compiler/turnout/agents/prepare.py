"""Prepares a launch: the role, the project's instructions, and the way that the prompt arrives. It writes no file."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from turnout.agents import equip, git_review, registry, skills
from turnout.agents.adapters import ARGUMENT, FILE, Adapter
from turnout.agents.cli import MODEL_PLACEHOLDER, SECRETS, Call, CommandFiles, Draft, keys_in_use
from turnout.agents.config_files import Unreadable
from turnout.agents.denials import Denials, as_a_glob
from turnout.agents.equipment import Equipment, Server
from turnout.agents.gate import Gate
from turnout.base.checkouts import up_to_the_top
from turnout.errors import ConfigError
from turnout.table.settings import EDIT, FULL, READ, Role


def prepare(
    adapter: Adapter, role: Role, primary: Adapter | None, call: Call, scratch: Path, equipment: Equipment | None = None
) -> Draft:
    """`call` has no arguments yet. Raises ConfigError rather than give an agent more than its role allows."""
    if adapter.args is None:
        where = f"turnout.adapters.{adapter.name}"
        raise ConfigError(f"Turnout does not know how to launch {adapter.binary}: give {where} its `args`.")
    # The policy was checked when it was loaded, but a run may have narrowed the role since.
    for shortfall in adapter.shortfalls(role) if role.level else ():
        if shortfall.is_error:
            raise ConfigError(f"{adapter.name} {shortfall.message}. {shortfall.fix}")
    declared = adapter.permissions.get(role.level or "")
    adapter = adapter.with_args(declared or ()).with_args(adapter.args_of(role)).expanded(call.environ)
    call = call._replace(args=adapter.arguments(call.model or None), declared=adapter.env)
    draft = Draft(call, adapter.own_args, scratch)
    equipment = equipment or Equipment(has_other_servers=role.level not in (READ, EDIT))
    if adapter.hides_a_built_in and MODEL_PLACEHOLDER not in " ".join(adapter.args or ()):
        draft.notes.append(
            f"{adapter.name} is given only the policy's own `args`, and no model. "
            f"To add them to the built-in command line, set `output: {adapter.family}`"
        )
    level = role.level if declared is None else None
    handed = missed_by(adapter, primary, draft, equipment.denials) if primary else ""
    offered = _skills_for(adapter, primary, draft, equipment)
    draft.instructions = "\n\n".join(filter(None, [handed, offered, role.instructions]))
    role = role._replace(
        permissions=level,
        commands=[" ".join(each.split()) for each in role.commands] if level == EDIT else (),
        instructions=draft.instructions,
    )
    try:
        _equip(adapter, role, draft, equipment)
        if adapter.cli:
            adapter.cli.roles.apply(role, draft)
        else:
            draft.tell(role.instructions)
    except Unreadable as error:
        raise ConfigError(f"{adapter.name} cannot be given its role, as {error.place} cannot be read.") from None
    if role.commands:
        draft.tell(f"Commands that you may run, with any arguments: {', '.join(role.commands)}.")
    if isinstance(role.output_schema, Mapping):
        draft.tell(
            "Your final answer must be one JSON value that fits this JSON Schema, with no other text and no code"
            " fence. If you have a tool for structured output, give the answer through it.\n"
            + json.dumps(role.output_schema)
        )
    return draft


def _equip(adapter: Adapter, role: Role, draft: Draft, equipment: Equipment) -> None:
    def behind_the_launcher(server: Server, number: int) -> Server:
        if not server.argv or server.bound:
            return server
        own_keys = keys_in_use(adapter.cli, draft.call) if adapter.cli else ()
        env = {name: value for name, value in draft.call.environ.items() if name not in own_keys} | dict(server.env)
        file = draft.file(
            f"{SECRETS}/{number}.json", json.dumps([server.argv, env, str(draft.call.folder / server.cwd)])
        )
        return server._replace(argv=[sys.executable, "-I", "-S", _MCP_LAUNCHER, file], env={}, cwd="")

    if adapter.cli and equipment.readable is not None:
        folders = [draft.call.folder, *map(Path, equipment.dirs), *skills.homes(adapter.cli.roles, draft.call)]
        equipment = equipment._replace(readable=[*map(as_a_glob, folders), "/dev/null", *equipment.readable])
    # No CLI keeps its own denials out of a diff. Where Turnout allows git, it must tell git of those too.
    own = (role.level in (READ, EDIT) and _own_denials(adapter, draft.call)) or Denials()
    draft.equipment = equipment._replace(denials=equipment.denials.plus(own))
    git_review.set_up(role, draft)
    draft.equipment = equipment._replace(servers=list(map(behind_the_launcher, equipment.servers, count())))


def _own_denials(adapter: Adapter, call: Call) -> Denials | None:
    """None if there is no telling."""
    try:
        return adapter.cli.roles.configured(call).denials if adapter.cli else Denials()
    except Unreadable:
        return None


def _skills_for(adapter: Adapter, primary: Adapter | None, draft: Draft, equipment: Equipment) -> str:
    """Turnout cannot tell which skills an unknown program finds, so it is told of none if it is like the primary."""
    cli = adapter.cli or adapter.speaks
    if not cli and (not primary or adapter.family == primary.family):
        return ""
    unseen = skills.unseen_by(cli.roles if cli else None, draft.call)
    return skills.offer(each for each in unseen if not equipment.denials.hides(str(each.file)))


class Surroundings(NamedTuple):
    """What the expansion of a slash command needs from outside the draft."""

    primary: Adapter | None
    environ: Mapping[str, str]  # before any adapter's `env`
    run: Callable[[Sequence[str]], str | None]  # gives a program's output, or None if it did not start


def whole_prompt(adapter: Adapter, role: Role, draft: Draft, task: str, note: str, around: Surroundings) -> str:
    """The task, and then `note` and all that the draft adds. None of that becomes a slash command's arguments."""
    if not task.startswith("/"):
        return draft.prompt(task + note)
    from turnout.agents import slash  # few jobs need it

    primary, own, call = around.primary or adapter, slash.dialect_of(adapter), draft.call
    primarys_call = equip.call_of(primary, "", role, equip.Place(call.folder, call.folder, around.environ))
    command = slash.find(primary, task, primarys_call)
    is_the_same_cli = own is slash.dialect_of(primary)
    if not command or not command.is_for_people or not (command.is_portable or is_the_same_cli):
        if is_the_same_cli and slash.only_known_to(primary, task, primarys_call):
            return _as_typed(own, draft, task, note)
        return draft.prompt(slash.as_plain_text(own, task, call) + note)
    # A CLI knows more of its own commands, such as their model. But it runs their shell lines past the role's gate.
    knows_it = bool(adapter.cli and own.tell_aside) and slash.in_dialect(own, task, call) == command
    is_held = role.level in (READ, EDIT) or not draft.equipment.denials.is_empty
    if knows_it and not note and not (is_held and command.starts_programs):
        return _as_typed(own, draft, task, note)
    denials = draft.equipment.denials.plus(_own_denials(adapter, call) or Denials(["/"], [], ["*"]))
    reach = slash.Reach(call, draft.equipment.dirs, denials, _gate_for_lines(role, draft, denials), around.run)
    return draft.prompt(slash.as_plain_text(own, slash.expanded(command, reach, attaches=not knows_it), call) + note)


def _as_typed(dialect: CommandFiles, draft: Draft, task: str, note: str) -> str:
    if not dialect.tell_aside or not (additions := draft.prompt(note).strip()):
        return draft.prompt(task + note)
    try:
        dialect.tell_aside(draft, additions)
    except Unreadable as error:
        raise ConfigError(f"{error.place} cannot be read.") from None
    return task


def _gate_for_lines(role: Role, draft: Draft, denials: Denials) -> Gate:
    """Turnout runs no line that a CLI's own settings might refuse, or that its sandbox would keep from a file."""
    gate = draft.gate(role, (), ())._replace(denials=denials)
    if role.level in (READ, EDIT):
        return gate._replace(commands=role.commands if role.level == EDIT else ())
    if role.level == FULL and not (denials.hidden or denials.read_only):
        return gate
    return gate._replace(folders=[], commands=(), reviews=not denials.hidden)


_MCP_LAUNCHER = str(Path(__file__).with_name("mcp_launcher.py"))
PLACEHOLDER = "{prompt}"
_LONGEST_ARGUMENT_BYTES = 120 * 1024  # Linux allows 128 KiB
# JSON that was cut inside an emoji leaves half a character. The range left out stands for bytes that are not UTF-8.
_HALF_A_CHARACTER = "[\ud800-\udc7f\udd00-\udfff]"


def deliver(adapter: Adapter, draft: Draft, prompt: str) -> bytes:
    """Puts the prompt where the adapter takes it, and returns what goes to stdin."""
    if not prompt.isascii():
        prompt = re.sub(_HALF_A_CHARACTER, "\N{REPLACEMENT CHARACTER}", prompt)
    if adapter.prompt == FILE:
        _insert(draft, draft.file("prompt.md", prompt))
    elif adapter.prompt == ARGUMENT:
        _insert(draft, _as_argument(prompt))
    else:
        return prompt.encode(errors="surrogateescape")
    return b""


def _as_argument(prompt: str) -> str:
    if "\0" in prompt:
        raise ConfigError("it takes the prompt as an argument, which cannot hold the prompt's NUL character")
    if len(prompt.encode(errors="replace")) > _LONGEST_ARGUMENT_BYTES:
        raise ConfigError("it takes the prompt as an argument, and this prompt is over the 120 KiB that one may hold")
    # Programs read a leading - as a flag, and some a leading @ as a file of more arguments.
    return f" {prompt}" if prompt.startswith(("-", "@")) else prompt


def _insert(draft: Draft, value: str) -> None:
    if any(PLACEHOLDER in each for each in draft.call.args):
        draft.call = draft.call._replace(args=[each.replace(PLACEHOLDER, value) for each in draft.call.args])
    else:
        draft.add(value)


_MOST_BYTES, _DEEPEST_IMPORT = 64 * 1024, 5
_CODE_OR_IMPORT = r"```.*?```|`[^`\n]*`|(?<!\S)@([\w./-]*\w)"


def missed_by(adapter: Adapter, primary: Adapter, draft: Draft, denials: Denials) -> str:
    """The project's instructions as text, or "" if the adapter's CLI will find a file of its own.

    Turnout cannot tell which files an unknown program reads, so it gets nothing if it is of the primary's family.
    """
    folders, own = _folders(draft.call.folder), _names(adapter)
    if _found(own, folders) or (not own and adapter.family == primary.family):
        return ""
    if not (files := _found(_names(primary), folders) or _found(_any_clis_names(folders), folders)):
        return ""
    texts: dict[Path, bytes] = {}
    for file in files:
        _read(file, folders[0], denials, texts, _DEEPEST_IMPORT)
    parts = [b"Contents of %s:\n\n%s" % (os.fsencode(file.relative_to(folders[0])), texts[file]) for file in texts]
    whole = b"\n\n".join(parts)
    if len(whole) > _MOST_BYTES:
        draft.notes.append(f"{files[0].name} is over {_MOST_BYTES // 1024} KiB, and {adapter.name} gets only its start")
        whole = whole[:_MOST_BYTES] + b"\n[Cut here. Read the rest in %s.]" % os.fsencode(" ".join(map(str, files)))
    return f"Follow this project's instructions.\n\n{whole.decode(errors='replace')}" if texts else ""


def _names(adapter: Adapter) -> Sequence[str]:
    cli = adapter.cli or adapter.speaks
    return cli.roles.instruction_files if cli else ()


def _any_clis_names(folders: Sequence[Path]) -> list[str]:
    """The names of the instruction files that any built-in CLI might read in these folders.

    Each is named after its CLI or is an AGENTS file, so a listing of the folders shows which CLIs need importing.
    """
    stems: set[str] = set()
    for folder in (each / inner for each in folders for inner in ("", ".github")):
        with suppress(OSError):
            names = {name.lower().lstrip(".") for name in os.listdir(folder)} - {"agents"}  # that is a folder of skills
            stems |= {re.split(r"[.-]", name)[0] for name in names}
    clis = (registry.get(name) for name in registry.NAMES if stems & {name, "agents"})
    return [name for cli in clis for name in cli.roles.instruction_files]


def _folders(folder: Path) -> list[Path]:
    """From the repository's root down to the job's folder. Outside a repository, only that folder."""
    return up_to_the_top(Path(os.path.realpath(folder)))[::-1]


def _found(names: Sequence[str], folders: Sequence[Path]) -> list[Path]:
    """Takes the first name that exists in any of the folders, and returns every file of that name."""
    by_name = ([each / name for each in folders if os.path.isfile(each / name)] for name in names)
    return next(filter(None, by_name), [])


def _read(file: Path, root: Path, denials: Denials, texts: dict[Path, bytes], depth: int) -> None:
    """Adds a file, and the files that it imports, to `texts`.

    Files outside the repository are skipped. Otherwise a cloned project could send any file to a vendor.
    """
    if denials.hides(str(file)):
        return
    file = Path(os.path.realpath(file))
    is_full = sum(map(len, texts.values())) > _MOST_BYTES
    if file in texts or is_full or not file.is_relative_to(root) or not os.path.isfile(file):
        return
    try:
        with file.open("rb") as stream:
            texts[file] = stream.read(_MOST_BYTES + 1).replace(b"\0", b"")
    except OSError:
        return
    for name in _imports(texts[file].decode(errors="replace")) if depth else ():
        _read(file.parent / name, root, denials, texts, depth - 1)


def _imports(text: str) -> Iterator[str]:
    """The paths that the text imports, as in `@docs/style.md`. Code spans and blocks are skipped."""
    return filter(None, re.findall(_CODE_OR_IMPORT, text, re.S))
