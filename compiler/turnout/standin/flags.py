"""Claude Code's command line, parsed as Claude Code parses it. No I/O."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

CLAUDE = "claude"
TEXT, JSON, STREAM = "text", "json", "stream-json"
PARTIALS = "--include-partial-messages"

_SPELLINGS = {
    "-p": "--print",
    "-c": "--continue",
    "-r": "--resume",
    "-d": "--debug",
    "-n": "--name",
    "-w": "--worktree",
    "-h": "--help",
    "-v": "--version",
    "--background": "--bg",
    "--allowed-tools": "--allowedTools",
    "--disallowed-tools": "--disallowedTools",
}
_SWITCHES = """--print --continue --verbose --help --version --bg --desktop --args-from-env --fork-session --bare
    --dangerously-skip-permissions --allow-dangerously-skip-permissions --allow-account-switch --await-initialize
    --include-partial-messages --include-hook-events --replay-user-messages --forward-subagent-text --debug-to-stderr
    --no-session-persistence --strict-mcp-config --disable-slash-commands --exclude-dynamic-system-prompt-sections
    --chrome --no-chrome --ide --brief --restricted --safe-mode --session-mirror --ax-screen-reader"""
_WITH_A_VALUE = """--output-format --input-format --model --fallback-model --permission-mode --permission-prompts
    --permission-prompt-tool --system-prompt --system-prompt-file --append-system-prompt --append-system-prompt-file
    --system-prompt-snapshot --json-schema --effort --max-turns --max-budget-usd --task-budget --session-id --name
    --settings --managed-settings --setting-sources --agent --agents --plugin-dir --plugin-url --debug-file --thinking
    --thinking-display --max-thinking-tokens --autocompact --resume-session-at --resume-drops-turn --initialize-fields
    --sdk-url --environment"""
_WITH_A_LIST = "--allowedTools --disallowedTools --tools --add-dir --mcp-config --betas --file"
_MAY_HAVE_A_VALUE = "--resume --debug --worktree --from-pr --cloud --teleport --remote-control --prompt-suggestions"
_SUBCOMMANDS = """accept-program agents attach auth auto-mode config doctor install kill logs mcp plugin plugins respawn
    rm setup-token stop update upgrade"""
# With these, Claude Code runs no job on this machine's stdin and stdout.
_NO_JOB = "--help --version --bg --desktop --cloud --teleport --remote-control --environment --sdk-url"


class Use(NamedTuple):
    """One use of a flag. `name` is its usual spelling, and `words` are the arguments as they were written."""

    name: str
    values: Sequence[str]
    words: Sequence[str]
    is_known: bool = True


class Flags(NamedTuple):
    uses: Sequence[Use]
    operands: Sequence[str] = ()

    def has(self, *names: str) -> bool:
        return any(each.name in names for each in self.uses)

    def values(self, name: str) -> list[str]:
        return [value for each in self.uses if each.name == name for value in each.values]

    def value(self, name: str, default: str = "") -> str:
        return [default, *self.values(name)][-1]

    def words(self, *, only: Collection[str] | None = None, without: Collection[str] = ()) -> list[str]:
        kept = (each for each in self.uses if each.name not in without and (only is None or each.name in only))
        return [word for each in kept for word in each.words]

    def plus(self, name: str, *values: str) -> "Flags":
        return self._replace(uses=[*self.uses, Use(name, values, [name, *values])])

    @property
    def output(self) -> str:
        return self.value("--output-format", TEXT)

    @property
    def streams_input(self) -> bool:
        return self.value("--input-format") == STREAM

    @property
    def prompt(self) -> str:
        return self.operands[0] if self.operands else ""

    @property
    def possible_prompt(self) -> str:
        """The word after a flag that we do not know. Only Claude Code can tell whether that is the flag's value."""
        return next((each.words[-1] for each in self.uses if not each.is_known and each.words[1:]), "")


def parse(args: Sequence[str]) -> Flags:
    uses, operands, rest = list[Use](), list[str](), list(args)
    while rest:
        word = rest.pop(0)
        if word == "--":
            operands, rest = [*operands, *rest], []
        elif not _is_a_flag(word):
            operands.append(word)
        elif word[1] != "-" and word[2:] and _SPELLINGS.get(word[:2], "") in _SWITCHES.split():
            rest[:0] = [word[:2], f"-{word[2:]}"]
        else:
            uses.append(use := _use(word, rest))
            del rest[: len(use.words) - 1]
    return Flags(uses, operands)


def _use(word: str, following: Sequence[str]) -> Use:
    name, is_joined, joined = word.partition("=") if word[1] == "-" else (word[:2], word[2:], word[2:])
    name, bare = _SPELLINGS.get(name, name), list(takewhile(lambda each: not _is_a_flag(each), following))
    if name in _WITH_A_VALUE.split():
        values = following[:1]
    elif name in _WITH_A_LIST.split():
        values = [*following[:1], *takewhile(lambda each: not _is_a_flag(each), following[1:])]
    elif name in _MAY_HAVE_A_VALUE.split():
        values = bare[:1]
    elif name in _SWITCHES.split() and not is_joined:
        values = []
    else:
        return Use(name, [], [word] if is_joined else [word, *bare], is_known=False)
    return Use(name, [joined], [word]) if is_joined else Use(name, values, [word, *values])


def _is_a_flag(word: str) -> bool:
    return word.startswith("-") and word != "-"


def is_a_job(args: Sequence[str], flags: Flags) -> bool:
    """False for interactive use, a subcommand, and a command line that Claude Code will reject in its own words."""
    before = takewhile(lambda each: each not in ("-p", "--print"), args)
    is_a_subcommand = flags.prompt in _SUBCOMMANDS.split() and flags.prompt in before
    is_headless = flags.has("--print", "--output-format", "--input-format")
    return is_headless and not (is_a_subcommand or flags.has(*_NO_JOB.split()) or any(_faults(flags)))


def _faults(flags: Flags) -> Iterator[bool]:
    needs_a_value, resumes = f"{_WITH_A_VALUE} {_WITH_A_LIST} --resume".split(), flags.has("--resume", "--continue")
    yield any(each.name in needs_a_value and not each.values for each in flags.uses)
    yield flags.has("--resume") and not flags.value("--resume").strip()
    yield flags.output not in (TEXT, JSON, STREAM) or flags.value("--input-format", TEXT) not in (TEXT, STREAM)
    yield flags.output == STREAM and not flags.has("--verbose")
    yield flags.output != STREAM and (flags.streams_input or flags.has(PARTIALS))
    yield flags.has("--replay-user-messages") and not flags.streams_input
    yield flags.has("--session-id") and not is_a_uuid(flags.value("--session-id"))
    yield flags.has("--session-id") and resumes and not flags.has("--fork-session")


def is_a_uuid(text: str) -> bool:
    return bool(re.fullmatch(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}", text, re.I | re.A))
