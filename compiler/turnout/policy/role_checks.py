"""Mistakes in `turnout.roles` that a schema cannot see. Like the other checks, these run on invalid files too."""

import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from turnout.agents.adapters import references_in
from turnout.base import secrets
from turnout.base.text import quoted
from turnout.errors import ConfigError, Problem
from turnout.policy import output_schema
from turnout.policy.paths import ADAPTERS, ROLE_SETTINGS, Where, describe, flow_list, list_at, mapping_at
from turnout.policy.source import Source

_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\.""")
_OPERATOR = re.compile(r"&&|\|\||\$\(|\d?>>?(?:&\d)?|[|;&<`\n]")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")


def problems(source: Source) -> Iterator[Problem]:
    roles = mapping_at(source.data, *ROLE_SETTINGS)
    yield from _repeated_names(source, ROLE_SETTINGS, roles)
    for name in mapping_at(source.data, *ADAPTERS):
        yield from _secrets_among(source, (*ADAPTERS, name, "args"))
    for name, entry in roles.items():
        where = (*ROLE_SETTINGS, name)
        yield from _repeated_names(source, (*where, "args"), mapping_at(entry, "args"))
        for index, command in enumerate(list_at(entry, "commands")):
            if isinstance(command, str) and (fault := _command_fault(command.strip())):
                message = f"{describe((*where, 'commands'))}: {quoted(command)} {fault[0]}."
                yield source.problem((*where, "commands", index), message, fault[1])
        for setting in ("deny", "dirs"):
            for index, path in enumerate(list_at(entry, setting)):
                if isinstance(path, str) and (fault := _path_fault(path.strip())):
                    message = f"{describe((*where, setting))}: {quoted(path)} {fault[0]}."
                    yield source.problem((*where, setting, index), message, fault[1])
        for adapter in mapping_at(entry, "args"):
            yield from _secrets_among(source, (*where, "args", adapter))
        check = list_at(entry, "check")
        if check and all(isinstance(each, str) for each in check) and (fault := _check_fault(check)):
            yield source.problem((*where, "check"), f"{describe((*where, 'check'))} {fault[0]}.", fault[1])
        for each in output_schema.faults(mapping_at(entry, "output_schema")):
            place = (*where, "output_schema", *each.where)
            yield source.problem(place, f"{describe(place)} {each.message}.", each.fix)


def unusable_schema_files(source: Source, project: Path) -> Iterator[Problem]:
    for name, entry in mapping_at(source.data, *ROLE_SETTINGS).items():
        path = mapping_at(entry).get("output_schema")
        if isinstance(path, str) and path.strip():
            where = (*ROLE_SETTINGS, name, "output_schema")
            try:
                output_schema.load(path.strip(), project)
            except ConfigError as error:
                message, _, fix = str(error).partition("\n  ")
                if path.lstrip().startswith("{"):
                    fix = "Text is taken for a path. To write the schema here, leave out the quotes or the `|`."
                yield source.problem(where, f"{describe(where[:3])}: {message[0].lower()}{message[1:]}", fix)


def as_a_list(where: Where, text: str) -> str | None:
    """How to write a role's `check`, `commands` or `args` that was written as one string."""
    if where[:2] != ROLE_SETTINGS or not text.strip():
        return None
    if where[3:] == ("commands",):
        commands = filter(None, map(str.strip, re.split(r"&&|[,;\n]", text)))
        return f"Write {flow_list(commands)}."
    if where[3:] in [("pass_env",), ("mcp",), ("dirs",), ("deny",)]:
        return f"Write {flow_list(text.replace(',', ' ').split())}."
    if where[3:4] == ("accept",):
        return f"Write {flow_list([text])}."
    if where[3:] != ("check",):
        return f"Write each argument by itself: {flow_list(_words(text))}."
    return f"No shell splits it. Write {flow_list(_arguments(text.strip()))}."


def _repeated_names(source: Source, where: Where, names: Iterable[Any]) -> Iterator[Problem]:
    seen = set()
    for name in names:
        if name.strip() in seen:
            message = f"{describe(where)} has {quoted(name.strip())} twice, once with spaces around it."
            yield source.problem((*where, name), message, "Keep one.")
        seen.add(name.strip())


def _secrets_among(source: Source, where: Where) -> Iterator[Problem]:
    for index, argument in enumerate(list_at(mapping_at(source.data, *where[:-1]), str(where[-1]))):
        for name in filter(secrets.suggests_a_secret, references_in(argument) if isinstance(argument, str) else ()):
            message = f"{describe(where)} would put {name} on a command line, where other users can see it."
            fix = "Pass it in the adapter's `env`. For an MCP server, define that in .mcp.json and name it in `mcp`."
            yield source.problem((*where, index), message, fix)


def _path_fault(path: str) -> tuple[str, str] | None:
    """Each of these would match nothing, and so deny nothing."""
    if rule := re.fullmatch(r"[A-Z]\w+\((.*)\)", path):
        return "is a CLI's rule, not a path", f"Write only the path, such as {flow_list([rule[1]])}."
    if path.startswith("!"):
        return "makes an exception, which not every CLI can keep", "List the paths themselves."
    if re.search(r"\$[{A-Z]", path):
        return "has a variable, which is not expanded", "Write the path out. It may start with ~/."
    if re.search(r"\{.*,.*\}|, ", path):
        return "looks like several paths", "List each by itself."
    return None


def _command_fault(command: str) -> tuple[str, str] | None:
    bare = _QUOTED.sub("x", command)
    if operator := _OPERATOR.search(bare):
        return f"has the shell operator {quoted(operator[0])}", "List each command by itself, or put them in a script."
    if "'" in command or '"' in command:
        return "has quotes in it", "Write only the first words: `git commit` allows any message."
    if "*" in command or "(" in bare or ")" in bare:
        return (
            "is a pattern, not the start of a command",
            "Write only the first words: `git commit` allows any message.",
        )
    if ", " in bare:
        return "looks like several commands", f"Write {flow_list(map(str.strip, command.split(',')))}."
    return None


def _check_fault(check: list[str]) -> tuple[str, str] | None:
    program, *rest = check[0].split() or [""]
    if not program:
        return "names no program", "Start with one, as in [make, test]."
    # A `;` is allowed with `find`, whose `-exec` needs one.
    operators = [each for each in check if _OPERATOR.fullmatch(each) and not (each == ";" and "find" in check)]
    if operators:
        line = " ".join(each if each in operators else shlex.quote(each) for each in check)
        fix = f"Write {flow_list(['sh', '-c', line])}."
        return f"has the shell operator {quoted(operators[0])}, but no shell runs it", fix
    is_a_path_with_spaces = "/" in program and not any(each.startswith(("-", "&", "|")) for each in rest)
    if rest and not is_a_path_with_spaces:
        fix = f"Write {flow_list([*_arguments(check[0]), *check[1:]])}. Start a path that has spaces with ./"
        return f"starts with {quoted(check[0])}, which would be taken for one program's name", fix
    if _ASSIGNMENT.match(program):
        return "starts with a variable, but no shell runs it", f"Write {flow_list(['env', *check])}."
    return None


def _arguments(line: str) -> list[str]:
    if _OPERATOR.search(_QUOTED.sub("x", line)) or "$" in line:
        return ["sh", "-c", line]
    return ["env", *_words(line)] if _ASSIGNMENT.match(line) else _words(line)


def _words(line: str) -> list[str]:
    try:
        return shlex.split(line)
    except ValueError:
        return line.split()
