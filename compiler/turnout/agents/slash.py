"""Expands a prompt such as `/fix 42` as the primary would, for a CLI that does not know that command."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from turnout.agents import config_files, registry, skills
from turnout.agents.adapters import Adapter
from turnout.agents.cli import Call, CommandFiles, Invocation
from turnout.agents.config_files import Unreadable
from turnout.agents.denials import Denials
from turnout.agents.fields import Document, text
from turnout.agents.gate import Gate
from turnout.agents.reader import NEVER
from turnout.agents.shell import commands_in, literal
from turnout.base.checkouts import up_to_the_top

_MOST_ATTACHED, _MOST_LISTED = 256 * 1024, 1000
_QUOTED = r"""'([^']*)'|"((?:[^"\\]|\\.)*)"|\\([\s'"])"""
_WORD = rf"""(?:{_QUOTED}|[^\s'"])++"""
# For a skill in a folder that no CLI calls by name.
_ANY_SKILL = CommandFiles(
    skills=lambda call: skills.project_folders(call.folder),
    fill=lambda template, called: template.replace("$ARGUMENTS", called.arguments),
)


class Command(NamedTuple):
    dialect: CommandFiles
    called: Invocation
    file: Path | None = None
    is_portable: bool = True  # False if its file is a link that leads out of the repository

    @property
    def is_for_people(self) -> bool:
        return str(self.called.head.get("user-invocable")).lower() != "false"

    @property
    def starts_programs(self) -> bool:
        return "hooks" in self.called.head or bool(re.search(self.dialect.shell_line or NEVER, self.called.template))


def dialect_of(adapter: Adapter) -> CommandFiles:
    cli = adapter.cli or adapter.speaks
    return cli.roles.command_files if cli else CommandFiles()


def only_known_to(primary: Adapter, prompt: str, call: Call) -> str:
    """The command that the prompt calls, such as `/compact`, if no other CLI can be given it. Otherwise ""."""
    dialect, name = dialect_of(primary), _split(prompt)[0]
    if command := in_dialect(dialect, prompt, call):
        return "" if command.is_portable and command.is_for_people else f"/{name}"
    with suppress(Unreadable):
        return f"/{name}" if name and dialect.is_own(name, call) else ""
    return ""


def find(primary: Adapter, prompt: str, call: Call) -> Command | None:
    """The primary's command, or else one that the project has for any CLI. `call` is the primary's."""
    if (command := in_dialect(dialect_of(primary), prompt, call)) or only_known_to(primary, prompt, call):
        return command
    others = [*(registry.get(name).roles.command_files for name in registry.NAMES), _ANY_SKILL]
    found = (in_dialect(each, prompt, call._replace(args=()), in_the_project=True) for each in others)
    return next((each for each in found if each and each.is_portable and each.is_for_people), None)


def as_plain_text(dialect: CommandFiles, prompt: str, call: Call) -> str:
    """The prompt in a form that this CLI does not take for one of its commands."""
    if not prompt.startswith("/"):
        return prompt
    word = prompt.split()[0][1:]
    is_taken = bool(re.fullmatch(dialect.misreads or NEVER, word) or in_dialect(dialect, prompt, call))
    with suppress(Unreadable):
        is_taken = is_taken or (bool(_split(prompt)[0]) and dialect.is_own(word, call))
    return dialect.text_prefix + prompt if is_taken else prompt


# --- Finding a command ---


def _split(prompt: str) -> tuple[str, str]:
    found = re.fullmatch(r"/(\w[\w.:/+@-]{0,200})(?:\s(.*))?", prompt, re.S)
    return (found[1], (found[2] or "").strip()) if found else ("", "")


def in_dialect(dialect: CommandFiles, prompt: str, call: Call, *, in_the_project: bool = False) -> Command | None:
    name, arguments = _split(prompt)
    if not name:
        return None
    top = up_to_the_top(call.folder)[-1]
    with suppress(Unreadable):
        for file, head, template, skill in _definitions(dialect, name, call):
            is_the_projects = file.is_relative_to(top)
            if is_the_projects or not in_the_project:
                called = Invocation(name, arguments, _words(arguments), head, skill, call.folder, template)
                is_portable = not is_the_projects or skills.is_in_the_repository(file, call)
                return Command(dialect, called, file, is_portable)
        if not in_the_project and (inline := dialect.in_settings(call).get(name)):
            return Command(dialect, Invocation(name, arguments, _words(arguments), {}, None, call.folder, inline))
    return None


def _definitions(dialect: CommandFiles, name: str, call: Call) -> Iterator[tuple[Path, Document, str, Path | None]]:
    """The file, the front matter, the text and the skill's folder of each that has this name. Skills come first."""
    for folder in dialect.skills(call) if name.startswith(dialect.skill_prefix) else ():
        for skill in skills.in_folder(folder):
            if name.removeprefix(dialect.skill_prefix) in (skill.name, skill.file.parent.name):
                yield skill.file, skill.head, skill.body, skill.file.parent
    parts = name.split(dialect.separator) if dialect.separator else [name]
    if any(each in ("", ".", "..") or "/" in each for each in parts):
        return
    for file in (folder / f"{'/'.join(parts)}{end}" for folder in dialect.folders(call) for end in dialect.suffixes):
        if (content := skills.text_of(file)) is None:
            continue
        if file.suffix != ".toml":
            yield file, *skills.with_front_matter(content), None
            continue
        with suppress(Unreadable):  # the CLI skips such a file too
            if template := text(config_files.parsed(content, file, config_files.toml), "prompt"):
                yield file, {}, template, None


def _words(arguments: str) -> list[str]:
    """Quotes join words, unless one is left open, as in `it's broken`. Nothing else of a shell's syntax counts."""
    if re.sub(_WORD, "", arguments, flags=re.S).strip():
        return arguments.split()
    return [re.sub(_QUOTED, r"\1\2\3", each[0], flags=re.S) for each in re.finditer(_WORD, arguments, re.S)]


# --- Expanding it ---


class Reach(NamedTuple):
    """What Turnout may do on the agent's behalf."""

    call: Call
    dirs: Sequence[str]
    denials: Denials
    gate: Gate
    run: Callable[[Sequence[str]], str | None]  # gives a program's output, or None if it did not start


def expanded(command: Command, reach: Reach, *, attaches: bool = True) -> str:
    """Shell lines are looked for before the arguments go in, so that an argument cannot become one."""
    dialect, called, template = command.dialect, command.called, command.called.template
    bare = called._replace(arguments="", words=())
    pieces, position = [], 0  # text, and between each two the outcome of a shell line
    for found in re.finditer(dialect.shell_line or NEVER, template):
        text_before, written = template[position : found.start()], _last_group(found)
        pieces += [dialect.fill(text_before, called), _outcome(written, command, reach)]
        position = found.end()
    pieces.append(dialect.fill(template[position:], called))
    if called.arguments and dialect.fill(template, called) == dialect.fill(template, bare):
        pieces[-1] += dialect.unused.format(name=called.name, arguments=called.arguments)
    files: dict[str, str] = {}
    pieces[::2] = [_with_references_noted(each, command, reach, files) for each in pieces[::2]]
    opening = f"Base directory for this skill: {called.skill}\n\n" if called.skill else ""
    attached = (f"\n\nContents of {name}:\n\n{content}" for name, content in files.items() if attaches)
    return "".join([opening, *pieces, *attached]).strip() or f"The command {called.name} is empty."


def _last_group(found: re.Match[str]) -> str:
    return (found[found.lastindex or 0] or "").strip()


def _outcome(written: str, command: Command, reach: Reach) -> str:
    """The line's output, or words that leave it to the agent."""
    fill, called = command.dialect.fill, command.called
    line, left = fill(written, called), "The output of a command belongs here. Run it yourself, if you are allowed to"
    # Anyone may have written the arguments, so they must not add an option or any syntax to the line.
    has_arguments = line != fill(written, called._replace(arguments="", words=()))
    if has_arguments and not re.fullmatch(r"(?:\w[\w./:@~-]*+ *+)*+", called.arguments):
        quoted = called._replace(arguments=shlex.join(called.words), words=list(map(shlex.quote, called.words)))
        return f"[{left}. Its arguments come from the prompt, and must stay plain text: `{fill(written, quoted)}`]"
    return _output_of(line, reach) or f"[{left}: `{line}`]"


def _output_of(line: str, reach: Reach) -> str | None:
    """None if the line needs a shell, or the role does not plainly allow it."""
    try:
        (words, outputs, inputs, _), *more = commands_in(line.removesuffix("2>&1"))
        reach.gate.check_line(line, str(reach.call.folder))
    except ValueError:
        return None
    is_plain = words and not (more or outputs or inputs)
    # A shell leaves the ~ of HEAD~1 alone.
    if not is_plain or any(literal(re.sub(r"(?<=\w)~", "_", each)) is None for each in words):
        return None
    return reach.run(shlex.split(" ".join(words)))


def _with_references_noted(piece: str, command: Command, reach: Reach, files: dict[str, str]) -> str:
    """Adds what the piece refers to to `files`. A denied path loses its @, so that no CLI attaches it either."""

    def noted(found: re.Match[str]) -> str:
        name = _last_group(found)
        written, first, last = re.findall(r"(?s)^(.*?)(?:#L(\d{1,9})(?:-L?(\d{1,9}))?)?$", name)[0]
        if "\0" in written:
            return found[0]
        path = reach.call.place("", written)
        if reach.denials.hides(str(path)):
            return f"{written} (a denied path, which you may not read)"
        skill = command.called.skill
        is_within = skills.is_in_the_repository(path, reach.call, [*reach.dirs, *([str(skill)] if skill else [])])
        room = _MOST_ATTACHED - sum(map(len, files.values()))
        if is_within and room > 0 and name not in files and (content := _content_of(path, reach.denials)) is not None:
            content = "\n".join(content.split("\n")[max(int(first) - 1, 0) : int(last or first)]) if first else content
            files[name] = content[:room] + "\n[Cut here. Read the rest in the file.]" * (len(content) > room)
        return found[0]

    return re.sub(command.dialect.file_reference or NEVER, noted, piece)


def _content_of(path: Path, denials: Denials) -> str | None:
    """A file's text, or the names in a folder."""
    with suppress(OSError):
        names = sorted(os.listdir(path))[:_MOST_LISTED]
        return "\n".join(each for each in names if not denials.hides(str(path / each)))
    content = skills.text_of(path)
    return None if content is None or "\0" in content else content
