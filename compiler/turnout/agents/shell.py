"""Reads a shell line without running it. The gate's hook imports this, so it imports only the standard library."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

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
# A here-document, or else quoted text, in which `<<` means nothing.
_HERE_DOCUMENT = (
    r"""'[^']*'|"(?:[^"\\]|\\[\s\S])*+"|\\[\s\S]"""
    r"""|<< ?(['"]?)(\w+)\1((?: [^\n'"\\<]*)?)\n((?:.*\n)*?)\2(?=\n|\Z)"""
)


class Refused(ValueError):
    """Its message is for the model."""


class Command(NamedTuple):
    """One command of a shell line. Its words keep their quotes."""

    words: list[str]
    outputs: list[str]
    inputs: list[str]
    separator: str  # the one after it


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


def literal(word: str) -> str | None:
    """The word without its quotes, or None if the shell would expand it."""
    return shlex.split(word)[0] if re.fullmatch(_LITERAL, word) else None


def without_here_documents(line: str) -> str:
    """Those that are only text. One in which the shell would substitute something stays."""

    def dropped(found: re.Match[str]) -> str:
        quote, delimiter, rest_of_the_line, body = found.groups()
        is_only_text = delimiter and (quote or not set(body) & set("$`\\"))
        return f" {rest_of_the_line}" if is_only_text else found[0]

    return re.sub(_HERE_DOCUMENT, dropped, line)


# --- Any line, as far as it can be read ---

_TEXT_FOR_A_PROGRAM = r"""(?m)^(?!.*sh\b[^|;&\n]*<<)(.*?)<<-? ?(['"]?)(\w+)\2(.*)\n(?:.*\n)*?\t*\3$"""
_LOOSE_TOKEN = r"""(?:'[^']*'|"(?:[^"\\]|\\[\s\S])*"|\\.|[^\s;&|<>()`])+|>[>|&]?|[<;&|()`\n]"""
_RUNS_THE_REST = r"command|doas|env|exec|nice|nohup|setsid|stdbuf|sudo|time|timeout|xargs|find"
_BEFORE_A_COMMAND = r"\w+=.*|[!{]|do|then|else|if|elif|while|until"


def likely_commands(line: str, *, guesses: bool = True) -> Iterator[Command]:
    """Every command that shows in a line of any syntax, also behind `sudo` or `sh -c`. Its words have no quotes.

    This is for denials, which must not refuse a line for its syntax alone. A script can still hide a command from it.
    With `guesses`, each word after a program such as `sudo` is also taken for the start of a command.
    """
    command, before = Command([], [], [], ""), ""
    line = re.sub(_TEXT_FOR_A_PROGRAM, r"\1\4", line) if "<<" in line else line
    for token in (*re.findall(_LOOSE_TOKEN, line.replace("\\\n", "")), "\n"):
        if token in ";&|()`\n":
            yield from _unwrapped(command, guesses)
            command = Command([], [], [], "")
        elif token[0] not in "<>":
            for inner in re.findall(r"\$\(([^)]*)|`([^`]*)`", re.sub(r"^'[^']*'$", "", token)):
                yield from likely_commands("".join(inner), guesses=guesses)
            {">": command.outputs, "<": command.inputs}.get(before[:1], command.words).append(_unquoted(token))
        before = token


def _unquoted(word: str) -> str:
    return re.sub(r"""'([^']*)'|\\(.)|\"""", lambda found: found[1] or found[2] or "", word)


def _unwrapped(command: Command, guesses: bool) -> Iterator[Command]:
    words = command.words
    while words and re.fullmatch(_BEFORE_A_COMMAND, words[0]):
        words = words[1:]
    yield command._replace(words=words)
    program = os.path.basename(words[0]) if words else ""
    starts = range(1, min(len(words), 12)) if guesses and re.fullmatch(_RUNS_THE_REST, program) else ()
    for rest in (words, *(words[start:] for start in starts)):
        if rest is not words:
            yield Command(rest, [], [], "")
        if rest and re.fullmatch(r"(ba|da|k|z)?sh|eval", os.path.basename(rest[0])):
            for script in (each for each in rest[1:] if not each.startswith("-")):
                yield from likely_commands(script, guesses=guesses)


# --- Git's commands that only read ---

REVIEWS = ("git diff", "git log", "git show", "git status", "git blame")
_GIT_READS = (
    r"(blame|cat-file|check-ignore|describe|diff|grep|log|ls-files|ls-tree|merge-base|rev-list|rev-parse|shortlog|show"
    r"|show-ref|status|stash list|stash show|worktree list)( .*)?"
    r"|(branch|remote|tag)( (-[arv]+|--all|--list|--show-current))*"
)
# These write a file, or start a diff program, a filter, a pager, gpg or man. Some commands take a shortened option.
_GIT_DOES_MORE = (
    r"--(ou?|op.*|out(p|pu|put)?(=.*)?|ext-.*|textc.*|filt(e|ers)?|show-si.*|hel?p?)|-[a-zA-Z]*O.*|.*%(G|\(signature).*"
)
_GIT_SHOWS_BINARIES = r"--(te?x?t?|bin\w*|no-index|batch.*)|-[b-zA-FH-RT-Z]*a[a-zA-Z]*"


def writes_to_git(words: Sequence[str]) -> bool:
    return words[0] == "git" and not re.fullmatch(_GIT_READS, " ".join(_after_gits_options(words[1:])), re.S)


def is_a_review(quoted: Sequence[str], *, hides_files: bool = False) -> bool:
    """Whether these words, with their quotes, are a git command that writes no file and starts no program.

    With `hides_files`, it must also not show the content of the files that `git_review.py` marks as binary.
    """
    if quoted[0] != "git" or any(map(may_become_an_option, quoted)):
        return False
    words = shlex.split(" ".join(quoted))
    refused = f"{_GIT_DOES_MORE}|{_GIT_SHOWS_BINARIES}" if hides_files else _GIT_DOES_MORE
    options = [each for each in words if (words[1:2], each) != (["branch"], "-a")]
    return not writes_to_git(words) and not any(re.fullmatch(refused, each, re.S) for each in options)


def may_become_an_option(word: str) -> bool:
    """Whether the shell would expand a variable, braces or a wildcard, and so pass an option that was not checked."""
    expanded = re.sub(r"""'[^']*'|\\.|"(?:[^"\\$]|\\.|\$(?="))*"|("(?:[^"\\]|\\.)*")""", r"\1", word)
    start = shlex.split(word)[0][:1]
    has_braces = "{" in expanded and ("," in expanded or ".." in expanded)
    return "$" in expanded or (has_braces and start in "-{") or (start == "-" and bool(set(expanded) & set("*?[")))


def _after_gits_options(arguments: Sequence[str]) -> Sequence[str]:
    while arguments and arguments[0] in ("-C", "--no-pager", "-P", "--no-optional-locks"):
        arguments = arguments[2 if arguments[0] == "-C" else 1 :]
    return arguments
