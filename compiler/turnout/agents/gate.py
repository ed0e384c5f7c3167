"""A hook that a CLI runs before each tool call. It can refuse a call, but not allow one.

It does what a CLI's own rules cannot: tell `make test` from `make clean` and `git diff` from `git diff --output`, and
follow links, `cd` and redirections to the file that would be read or written.

The argument is a `Gate` as JSON, and the call comes on stdin. A refusal is exit code 2, with the reason on stderr. The
hook runs as a separate program, so it imports little.
"""

import json
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

if __name__ == "__main__":  # it runs with no site-packages, to start fast
    sys.path.append(os.path.normpath(f"{__file__}/../../.."))

from turnout.agents.denials import Denials
from turnout.agents.reach import is_covered, path_beyond
from turnout.agents.shell import REVIEWS, Command, Refused, commands_in, is_a_review, literal

_FILE_IN_A_PATCH = r"^\s*\*\*\* (?:\w+ File|Move to): *(.*\S)"
_NAMES_A_FILE = r"(?i).*paths?"
FILTERS = ("head", "tail", "wc", "cat")  # may follow a pipe, with no file to read


class Gate(NamedTuple):
    folders: Sequence[str] | None  # where files may be written. None for anywhere
    commands: Sequence[str] | None  # None if the CLI itself decides which commands run
    shell_tools: Sequence[str]
    file_tools: Sequence[str]
    folder_makers: Sequence[str] = ()  # the file tools that cannot make their file's folder, which the gate then makes
    # False for a shell that may stay in the folder of an earlier call, as a relative path could then be anywhere.
    may_redirect: bool = True
    read_tools: Sequence[str] = ()
    denials: Denials = Denials()
    reviews: bool = False  # besides `commands`, it allows git's commands that only read
    readable: Sequence[str] | None = None  # the globs that a command may read. None for anywhere
    listed: Sequence[str] = ()  # the role's own commands, which may read anywhere
    holds_reads: bool = False  # `readable` is for `read_tools` too, as the CLI would not hold them itself

    def argv(self) -> list[str]:
        return [sys.executable, "-I", "-S", __file__, json.dumps(self)]

    def check(self, tool: str, given: Any, cwd: str) -> None:
        if tool in self.shell_tools:
            folder = next(filter(None, map(given.get, ("directory", "dir_path", "workdir", "cwd"))), "")
            self.check_line(given["command"], os.path.join(cwd, folder))
        elif tool in (*self.read_tools, *self.file_tools):
            for file in (os.path.join(cwd, os.path.expanduser(each)) for each in files_of(given)):
                if self.denials.hides(file):
                    raise Refused(f"{file} is a denied path.")
                if tool in self.read_tools and self.holds_reads:
                    self._check_read(file)
                if tool in self.file_tools:
                    self._check_write(file)
                    self._check_write(os.path.normpath(file))  # some tools drop a `..` before they follow links
                if tool in self.folder_makers:
                    with suppress(OSError):
                        os.makedirs(os.path.dirname(file), exist_ok=True)

    def check_line(self, line: str, cwd: str) -> None:
        self.check_paths(line, cwd)
        if self.commands is None and (self.folders is None or not re.search(r">|\bcd\b", line)):
            return
        here = visited = {cwd}  # where the shell may be. After a `cd` that may have failed, that is several folders
        before = ""
        for command in commands_in(line):
            for target in (*command.outputs, *command.inputs):
                if target != "/dev/null" and not self.may_redirect:
                    raise Refused("use no redirection to or from a file.")
            for target in command.outputs:
                for path in _paths(target, here) if target != "/dev/null" else ():
                    self._check_write(path)
            if command.words[:1] == ["cd"]:
                named = _paths(command.words[-1] if len(command.words) == 2 else "", here)
                reached = set(map(self._within, named)) | set(map(os.path.normpath, named))
                here = reached | here if before in ("|", "||") else reached
                visited = visited | here
            elif command.words:
                self._check_is_allowed(command, is_piped=before == "|")
            before = command.separator
            here = here if before == "&&" else visited

    def check_paths(self, line: str, cwd: str) -> None:
        """What holds for a line of any syntax."""
        self.denials.check_line(line, cwd)
        if self.readable and (name := path_beyond(self.readable, line, cwd, self.listed)):
            raise Refused(f"{name} is outside the job's folders.")

    def _check_is_allowed(self, command: Command, *, is_piped: bool) -> None:
        words = command.words
        if self.commands is None or any(words[: len(start)] == start for start in map(str.split, self.commands)):
            return
        if not self.reviews:
            raise Refused(f"each part of a command must start with one of: {', '.join(self.commands)}.")
        is_a_filter = is_piped and words[0] in FILTERS and all(re.fullmatch(r"-\w+|\+?\d+", x) for x in words[1:])
        if not (is_a_filter or is_a_review(words, hides_files=bool(self.denials.hidden))):
            raise Refused(
                f"each part of a command must start with one of: {', '.join([*self.commands, *REVIEWS])}. "
                "Git may only read, with no option that writes a file or starts a program."
            )

    def _check_read(self, path: str) -> None:
        if self.readable and os.path.exists(path) and not is_covered(path, self.readable):
            raise Refused(f"{path} is outside the job's folders.")

    def _check_write(self, path: str) -> None:
        if self.denials.protects(path):
            raise Refused(f"{path} is a denied path.")
        if self.folders is not None and not self.folders:
            raise Refused("change no file.")
        self._within(path)

    def _within(self, path: str) -> str:
        """The real path. An agent that may write nowhere may go anywhere."""
        real = os.path.realpath(path)
        if not self.folders:
            return real
        for folder in self.folders:
            parts = os.path.relpath(real, os.path.realpath(folder)).lower().split("/")
            if parts[0] != ".." and ".git" not in parts:
                return real
        raise Refused(f"work only in {', '.join(self.folders)}, and not in .git.")


def _paths(word: str, folders: set[str]) -> set[str]:
    """The paths that a shell word names from each of the folders."""
    if (name := literal(word)) is None or name.startswith("-"):
        raise Refused("give `cd` and a redirection one plain path, with no variable or wildcard.")
    paths = {os.path.join(folder, name) for folder in folders}
    return paths | set(map(os.path.normpath, paths))


def files_of(given: Any) -> list[str]:
    """The files that a tool call names."""
    if isinstance(given, dict) and (named := [given[key] for key in given if re.fullmatch(_NAMES_A_FILE, key)]):
        listed = (each for value in named for each in (value if isinstance(value, list) else [value]))
        return [each for each in listed if isinstance(each, str)]
    texts = given.values() if isinstance(given, dict) else [given]
    return [file for each in texts if isinstance(each, str) for file in re.findall(_FILE_IN_A_PATCH, each, re.M)]


def _main() -> None:
    try:
        call = json.load(sys.stdin.buffer)
        given = call.get("tool_input", call.get("toolArgs"))
        if isinstance(given, str) and given.startswith("{"):
            given = json.loads(given)
        gate = Gate(*json.loads(sys.argv[1]))
        gate = gate._replace(denials=Denials(*gate.denials))
        gate.check(call.get("tool_name") or call["toolName"], given, call["cwd"])
    except Exception as error:  # noqa: BLE001 - after any exit code but 2, most CLIs would run the call
        reason = f"Denied by the role: {error}"
        print(json.dumps({"permissionDecision": "deny", "permissionDecisionReason": reason}))
        print(reason, file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    _main()
