"""A hook that a CLI runs before each tool call of an `edit` role. It can refuse a call, but not allow one.

It does what a CLI's own rules cannot: tell `make test` from `make clean`, and follow links, `cd` and redirections to
the file that would be written.

The argument is a `Gate` as JSON, and the call comes on stdin. A refusal is exit code 2, with the reason on stderr. The
hook runs as a separate program, so it imports only the standard library.
"""

import json
import os
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

# Shell syntax that is not named here is refused, such as a substitution, a comment or a here-document.
_VARIABLE = r"\$(?=[\w?])"
_QUOTED = rf"""'[^']*'|"(?:[^"\\`$]|\\.|\$(?=[" ])|{_VARIABLE})*+\""""
_WORD = rf"""(?:{_QUOTED}|\\.|{_VARIABLE}|(?<=\w)#|[^\s'"\\`$;&|<>()#])++"""
_TOKEN = re.compile(
    r"(?P<blank>[ \t]+|\\\n|\d?>&[12](?![^ \t\n;&|]))"
    r"|(?P<separator>&&|\|\||[;|\n]|&(?!>))"
    rf"|(?:[\d&]?>>?[ \t]*(?P<output>{_WORD})|<[ \t]*(?P<input>{_WORD})|(?P<word>{_WORD}))(?!\\\n)"
)
_LITERAL = r"""(?:'[^']*'|"[^"$\\]*"|\\.|[^'"\\$*?\[{~])+"""  # a word that the shell does not expand
_FILE_IN_A_PATCH = r"^\s*\*\*\* (?:\w+ File|Move to): *(.*\S)"


class Refused(ValueError):
    """Its message is for the model."""


class Command(NamedTuple):
    """One command of a shell line. Its words keep their quotes."""

    words: list[str]
    outputs: list[str]
    inputs: list[str]
    separator: str  # the one after it


class Gate(NamedTuple):
    folders: Sequence[str]  # where files may be written
    commands: Sequence[str] | None  # None if the CLI itself decides which commands run
    shell_tools: Sequence[str]
    file_tools: Sequence[str]
    folder_makers: Sequence[str] = ()  # the file tools that cannot make their file's folder, which the gate then makes
    # False for a shell that may stay in the folder of an earlier call, as a relative path could then be anywhere.
    may_redirect: bool = True

    def argv(self) -> list[str]:
        return [sys.executable, "-I", "-S", __file__, json.dumps(self)]

    def check(self, tool: str, given: Any, cwd: str) -> None:
        if tool in self.shell_tools:
            self._check_line(given["command"], os.path.join(cwd, given.get("directory") or ""))
        elif tool in self.file_tools:
            files = [os.path.join(cwd, os.path.expanduser(each)) for each in files_of(given)]
            for file in files:
                self._check_path(file)
                self._check_path(os.path.normpath(file))  # some tools drop a `..` before they follow links
            for file in files if tool in self.folder_makers else ():
                with suppress(OSError):
                    os.makedirs(os.path.dirname(file), exist_ok=True)

    def _check_line(self, line: str, cwd: str) -> None:
        if self.commands is None and not re.search(r">|\bcd\b", line):
            return
        here = visited = {cwd}  # where the shell may be. After a `cd` that may have failed, that is several folders
        before = ""
        for command in commands_in(line):
            for target in (*command.outputs, *command.inputs):
                if target != "/dev/null" and not self.may_redirect:
                    raise Refused("use no redirection to or from a file.")
            for target in command.outputs:
                if target != "/dev/null":
                    self._paths(target, here)
            if command.words[:1] == ["cd"]:
                reached = self._paths(command.words[-1] if len(command.words) == 2 else "", here)
                here = reached | here if before in ("|", "||") else reached
                visited = visited | here
            elif command.words:
                self._check_is_listed(command.words)
            before = command.separator
            here = here if before == "&&" else visited

    def _check_is_listed(self, words: list[str]) -> None:
        if self.commands is None:
            return
        if not any(words[: len(start)] == start for start in map(str.split, self.commands)):
            raise Refused(f"each part of a command must start with one of: {', '.join(self.commands)}.")

    def _paths(self, word: str, folders: set[str]) -> set[str]:
        """Checks the path that a shell word names from each of the folders, and returns those paths."""
        if not re.fullmatch(_LITERAL, word) or (name := shlex.split(word)[0]).startswith("-"):
            raise Refused("give `cd` and a redirection one plain path, with no variable or wildcard.")
        paths = {os.path.join(folder, name) for folder in folders}
        paths |= set(map(os.path.normpath, paths))
        return set(map(self._check_path, paths)) | set(map(os.path.normpath, paths))

    def _check_path(self, path: str) -> str:
        real = os.path.realpath(path)
        for folder in self.folders:
            parts = os.path.relpath(real, os.path.realpath(folder)).lower().split("/")
            if parts[0] != ".." and ".git" not in parts:
                return real
        raise Refused(f"work only in {', '.join(self.folders)}, and not in .git.")


def files_of(given: Any) -> list[str]:
    """The files that a call of an editing tool would write."""
    if isinstance(given, dict) and (named := [value for key, value in given.items() if key.endswith("path")]):
        return [each for each in named if isinstance(each, str)]
    texts = given.values() if isinstance(given, dict) else [given]
    return [file for each in texts if isinstance(each, str) for file in re.findall(_FILE_IN_A_PATCH, each, re.M)]


def commands_in(line: str) -> Iterator[Command]:
    """The commands of a shell line. Raises Refused for syntax that could start one unseen."""
    found: dict[str, list[str]] = {"word": [], "output": [], "input": []}
    position = 0
    while position < len(line):
        token = _TOKEN.match(line, position)
        if not token:
            raise Refused("use plain commands, with no substitution, here-document, subshell or comment.")
        if token["separator"]:
            yield Command(found["word"], found["output"], found["input"], token["separator"])
            found = {kind: [] for kind in found}
        elif token.lastgroup in found:
            found[token.lastgroup].append(token[token.lastgroup])
        position = token.end()
    yield Command(found["word"], found["output"], found["input"], "")


def _main() -> None:
    try:
        call = json.load(sys.stdin.buffer)
        given = call.get("tool_input", call.get("toolArgs"))
        if isinstance(given, str) and given.startswith("{"):
            given = json.loads(given)
        Gate(*json.loads(sys.argv[1])).check(call.get("tool_name") or call["toolName"], given, call["cwd"])
    except Exception as error:  # noqa: BLE001 - after any exit code but 2, most CLIs would run the call
        reason = f"Denied by the role: {error}"
        print(json.dumps({"permissionDecision": "deny", "permissionDecisionReason": reason}))
        print(reason, file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    _main()
