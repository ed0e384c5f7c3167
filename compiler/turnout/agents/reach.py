"""Whether a call reads outside the places to which an agent is held. A hook imports this.

A denial may take any word for a path, as few words match it. But many patterns, such as `//` and `..`, are also paths
that lie outside. So this counts only the words that a command would open.
"""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from itertools import dropwhile, islice
from pathlib import Path

from turnout.agents.denials import as_a_glob, parts_of, path_pattern
from turnout.agents.shell import likely_commands
from turnout.base.checkouts import up_to_the_top

_OPEN_NO_FILE = r"echo|printf|tr|basename|dirname|pwd|true|false"
_BEFORE_THE_PROGRAM = r"command|env|exec|nice|nohup|time|timeout|xargs|-.*|\d.*|\w+=.*|\{\}"
_TAKES_A_PATTERN_FIRST = r"rg|[ef]?grep|git grep|sed|g?awk|jq"
_GIVES_THE_PATTERN = r"-e|--regexp|--expression|-f|--file|--files"
# For each program, the options whose value is the next word, and is no file.
_OPTIONS_WITH_TEXT = {
    r"rg|[ef]?grep|git grep": r"-[ABCegmtT]|--(regexp|i?glob|type|context|(in|ex)clude(-dir)?|max-\w+|color|sort)",
    r"sed": r"-e|--expression",
    r"g?awk": r"-[Fv]",
    r"jq": r"--arg|--argjson|--indent",
    r"cut|paste|sort|join|column": r"-[dts]",
    r"find": r"-i?(name|path|regex|wholename)|-printf",
    r"git \S+": r"-[GLSm]|--(grep|author|format|pretty)",
}
_MOST_MATCHES = 1000


def is_covered(path: str, patterns: Sequence[str]) -> bool:
    """Whether the place to which the path really leads is within one of the globs."""
    real = os.path.realpath(path)
    return any(re.fullmatch(path_pattern(each), real, re.S) for each in patterns)


def path_beyond(readable: Sequence[str], line: str, cwd: str, listed: Sequence[str]) -> str | None:
    """The first file or folder outside these globs that a line would read. A listed command may read any.

    The first of the globs is the job's folder.
    """
    # Git prints any file of its repository, whether or not that is named.
    for_git = [*readable, as_a_glob(up_to_the_top(Path(parts_of(readable[0])[0]))[-1])]
    for written, _, inputs, _ in likely_commands(line, guesses=False):
        words = _behind_any_wrapper(written)
        if words[:1] in (["cd"], ["pushd"]):
            cwd = os.path.join(cwd, _expanded(words[-1] if words[1:] else "~"))
            continue
        is_listed = any(written[: len(start)] == start for start in map(str.split, listed))
        for name in (*(_opened_by(words) if words and not is_listed else ()), *inputs):
            plain, wild = (os.path.join(each, _expanded(name)) for each in (cwd, glob.escape(cwd)))
            found = [plain] if os.path.exists(plain) else islice(glob.iglob(wild), _MOST_MATCHES)
            if not all(is_covered(each, for_git if words[:1] == ["git"] else readable) for each in found):
                return cwd if name == "." else name
    return None


def _behind_any_wrapper(words: Sequence[str]) -> list[str]:
    return list(dropwhile(lambda each: re.fullmatch(_BEFORE_THE_PROGRAM, each), words))


def _expanded(word: str) -> str:
    return os.path.expanduser(os.path.expandvars(word))


def _opened_by(words: Sequence[str]) -> Iterator[str]:
    """Its arguments that may be files, and the folder in which it runs."""
    program, rest = os.path.basename(words[0]), iter(words[1:])
    if re.fullmatch(_OPEN_NO_FILE, program):
        return
    yield "."
    has_its_pattern = any(re.fullmatch(_GIVES_THE_PATTERN, each.partition("=")[0]) for each in words[1:])
    for word in rest:
        with_text = (options for name, options in _OPTIONS_WITH_TEXT.items() if re.fullmatch(name, program))
        if re.fullmatch(next(with_text, "(?!)"), word):
            next(rest, None)
        elif program == "git" and word == "-C":
            yield next(rest, ".")
        elif word.startswith("-"):
            continue
        elif program == "git":
            program = f"git {word}"
        elif re.fullmatch(_TAKES_A_PATTERN_FIRST, program) and not has_its_pattern:
            has_its_pattern = True
        else:
            yield word
