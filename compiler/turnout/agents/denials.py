"""The paths and commands that an agent is denied. A hook imports this, so it needs only the standard library."""

import glob
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from turnout.agents.shell import Refused, likely_commands
from turnout.base.checkouts import up_to_the_top

_GLOB_PART = r"/\*\*(?=/|$)|\\.|\[[!^]?+[^]/]+\]|."
_CHANGES_ITS_ARGUMENTS = r"(rm|rmdir|mv|tee|touch|truncate|chmod|sed( .*)? (-\w*i|--in-place)\S*) .*"
_MOST_MATCHES = 1000


class Denials(NamedTuple):
    """Paths are absolute globs, with `*`, `?`, `[ab]`, `**` and backslash escapes. A folder covers all that is in it.

    A command is a glob for its text, in which `*` is anything. `git push *` also matches `git push` alone.
    """

    hidden: Sequence[str] = ()  # neither read nor changed
    read_only: Sequence[str] = ()
    commands: Sequence[str] = ()

    @property
    def is_empty(self) -> bool:
        return not any(self)

    def plus(self, other: "Denials") -> "Denials":
        return Denials(*(tuple(dict.fromkeys([*ours, *theirs])) for ours, theirs in zip(self, other, strict=True)))

    def minus(self, other: "Denials") -> "Denials":
        pairs = zip(self, other, strict=True)
        return Denials(*(tuple(each for each in ours if each not in theirs) for ours, theirs in pairs))

    def hides(self, path: str) -> bool:
        return _is_among(path, self.hidden)

    def protects(self, path: str) -> bool:
        return _is_among(path, [*self.hidden, *self.read_only])

    def forbids(self, words: Sequence[str]) -> bool:
        texts = {" ".join([program, *words[1:]]) for program in (words[0], os.path.basename(words[0]))}
        return any(re.fullmatch(command_pattern(each), text, re.S) for each in self.commands for text in texts)

    def check_line(self, line: str, cwd: str) -> None:
        """Raises Refused if the line shows a denied command, or names a denied path."""
        folders = [cwd]
        for words, outputs, inputs, _ in () if self.is_empty else likely_commands(line):
            if words and self.forbids(words):
                raise Refused(f"`{words[0]}` is denied with these arguments.")
            named = _possible_paths(words) if words else []
            changed = named[-1:] if words[:1] == ["cp"] else []
            changed = named if re.fullmatch(_CHANGES_ITS_ARGUMENTS, " ".join(words), re.S) else changed
            for names, is_denied in (([*named, *inputs], self.hides), ([*changed, *outputs], self.protects)):
                if name := next((each for each in names if any(map(is_denied, _meanings(each, folders)))), None):
                    raise Refused(f"{name} is a denied path.")
            for before, word in pairwise(words):
                if before in ("cd", "pushd", "-C"):
                    folders.append(os.path.join(folders[-1], os.path.expanduser(word)))


def escaped(path: str) -> str:
    """The glob that matches just this path."""
    return re.sub(r"[\\*?[\]]", r"\\\g<0>", path)


def as_a_glob(path: str | os.PathLike[str]) -> str:
    """The glob that matches the place to which this path really leads."""
    return escaped(os.path.realpath(path))


def parts_of(pattern: str) -> tuple[str, str]:
    """The path up to the glob's first name with a wildcard, without escapes, and the rest of the glob."""
    plain = re.match(r"(?:/(?:\\.|[^\\*?[/])*+(?=/|$))*", pattern)
    assert plain
    return re.sub(r"\\(.)", r"\1", plain[0]) or "/", pattern[plain.end() + 1 :]


def anchored(pattern: str, folder: str, home: str) -> str:
    """A glob as in .gitignore, made absolute: a bare name counts at any depth. But `/` is the root, and `~` is home."""
    pattern = pattern.rstrip("/") or "/"
    if pattern.partition("/")[0] == "~":
        folder, pattern = home, f".{pattern[1:]}"
    elif "/" not in pattern and pattern not in (".", ".."):
        pattern = f"**/{pattern}"
    return os.path.normpath(os.path.join(escaped(folder), pattern))


def path_pattern(pattern: str) -> str:
    """A regular expression for all the paths that a glob covers. JavaScript reads it in the same way."""
    wildcards = {"/**": "(?:/[^/]+)*", "*": "[^/]*", "?": "[^/]"}

    def part(found: re.Match[str]) -> str:
        if found[0][0] == "[" and len(found[0]) > 1:
            return _one_of(found[0][1:-1])
        return wildcards.get(found[0]) or _as_it_is(found[0][-1])

    return re.sub(_GLOB_PART, part, pattern.rstrip("/"), flags=re.S) + "(?:/.*)?"


def command_pattern(pattern: str) -> str:
    """A regular expression for a command's whole text."""
    start = pattern.removesuffix(" *")
    return ".*".join(map(_as_it_is, start.split("*"))) + ("" if start == pattern else "(?: .*)?")


def _one_of(members: str) -> str:
    """What a glob has in brackets. As in git, a range that runs backwards is only its first character."""
    is_negated = members[0] in "!^"
    ranges = re.findall(r"(.)(?:-(.))?", members[is_negated:], re.S)
    ends = ([first, last] if first < last else [first] for first, last in ranges)
    listed = ("-".join(re.sub(r"[-\\^[]", r"\\\g<0>", end) for end in each) for each in ends)
    return f"[{'^' * is_negated}{''.join(listed)}]"


def _as_it_is(text: str) -> str:
    return re.sub(r"[\\^$.*+?()[\]{}|]", r"\\\g<0>", text)


def _is_among(path: str, patterns: Iterable[str]) -> bool:
    flags = re.S | re.I if sys.platform == "darwin" else re.S
    # Some tools drop a `..` before they follow links.
    paths = {plain := os.path.normpath(path), os.path.realpath(path), os.path.realpath(plain)}
    return any(re.fullmatch(path_pattern(pattern), each, flags) for pattern in patterns for each in paths)


def _possible_paths(words: Sequence[str]) -> list[str]:
    """A command's arguments, less those that are no file: what a search looks for or leaves out, or a message."""
    program, *arguments = words
    if program in ("echo", "printf"):
        return []
    if program == "git" and arguments[:1] in (["log"], ["commit"]):
        is_a_commit = arguments[0] == "commit"
        message = next((n + 1 for n, each in enumerate(arguments) if is_a_commit and each in ("-m", "-am")), None)
        return [x for n, x in enumerate(arguments) if not ((n == message or x.startswith("--grep=")) and _is_one(x))]
    if program in ("grep", "egrep", "fgrep", "rg"):
        arguments = [each for each in arguments if not re.match("--exclude(-dir)?=", each)]
        pattern = next((n for n, each in enumerate(arguments) if not re.fullmatch("-[EFHIRSchilnoqrsvw]+", each)), None)
        is_elsewhere = any(re.match(r"-\w*[ef]|--(reg|file)", each) for each in arguments)
        if pattern is not None and not is_elsewhere and arguments[pattern][:1] != "-" and _is_one(arguments[pattern]):
            del arguments[pattern]
    return arguments


def _is_one(word: str) -> bool:
    """Whether the shell would surely not make several arguments of it."""
    return not set(word) & set("*?[{$")


def _meanings(word: str, folders: Sequence[str]) -> Iterator[str]:
    """The paths that an argument may stand for, as in `.en*`, `--file=.env`, `@.env` and `HEAD:.env`."""
    for name in {word, *re.split(r"[=:@]", word)[1:][-4:]} - {""} if "\n" not in word else ():
        for folder in folders:
            path = os.path.expanduser(os.path.expandvars(name))
            yield os.path.join(folder, path)
            if set(name) & set("*?["):
                yield from islice(glob.iglob(os.path.join(glob.escape(folder), path)), _MOST_MATCHES)
            if word.endswith(f":{name}"):  # git starts such a path at the top of the repository
                yield os.path.join(up_to_the_top(Path(os.path.abspath(folder)))[-1], name)
