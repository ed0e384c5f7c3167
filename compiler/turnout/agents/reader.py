"""Turning one attempt's output into events. No I/O.

Each CLI's module subclasses `Reader` to parse that CLI's JSON. The base class reads plain text, where the hard part is
to tell the CLI's own errors from the agent's prose, the prompt and tool output.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, NamedTuple

from turnout.agents import fields
from turnout.agents.events import COMPLETED, IN_PROGRESS, OTHER, PENDING, Complaint, Event, Plan, Step, ToolCall, Usage
from turnout.agents.fields import Document

_NOISE = (
    r"\s*$|\s+at \S|\d{4}-\d\d-\d\dT\S+ +(ERROR|WARN|INFO)|\(node:|Node\.js v|(?i:warn(ing)?\b)|⚠"
    r"|.{0,60}\b(MCP (server|error|issues)\b|[Hh]ook \[)"
)
_OPENS_AN_ERROR = r"(✕ )?\[?API Error|\{$|(?i:(fatal|error)\b)|\w*Error\b|Traceback "
_PROSE = r"\bI(['’]\w+)? [a-z]|```|\n\s*\n|\n[-*#] | (is|was) (what|the|now) | means |[Tt]ests? (pass|fail)"
NEVER = r"(?!)"
STOPPED_ON_A_CALL = "it stopped on a tool call that never ran"
NO_REPLY_TO_A_TOOL = "it stopped after a tool call, with no reply from the model"

Tools = Mapping[str, tuple[str, str]]

MIX = "mix"  # the id of a `Reply` that adds nothing, and only shows how much of the CLI's own total was cached
_MOST_TOKENS = 10**12


class Reply(NamedTuple):
    """What one request to the model used. `input` includes the `cached` tokens, and those `stored` in the cache.

    A CLI may tell of a reply several times under one `id`, and then the highest counts hold.
    """

    id: str
    model: str
    input: int
    output: int
    cached: int = 0
    stored: int = 0
    cost_usd: float | None = None  # the CLI's own figure
    is_last: bool = False  # it is known to call no tool, though stdout may not show that yet
    is_a_sum: bool = False  # of many requests, so its size says nothing of their rate

    @classmethod
    def of(cls, reply_id: str, model: str, *counts: int | None) -> "Reply":
        read, written, cached, stored, *_ = *(each if each and 0 < each < _MOST_TOKENS else 0 for each in counts), 0, 0
        return cls(reply_id, model, read, written, cached, stored)


class Reader:
    """Reads the output of one attempt. A subclass overrides the patterns and methods that its CLI needs."""

    # Patterns that match the start of a line of stderr.
    noise = NEVER  # a line to ignore, as healthy runs print it too
    opens_an_error = NEVER  # the first line of one of the CLI's errors
    tool_error = r"AssertionError|FAILED "  # an error of a tool that the agent ran, and not of the CLI
    reached_the_model = NEVER  # a line that shows that the CLI got past its start-up
    # Errors that some release of the CLI printed as its answer, with exit code 0. This must match all of stdout.
    whole_errors = NEVER
    # For each tool's name: its action, and the key in its input that holds the command or the file.
    tools: ClassVar[Tools] = {}

    lines_in_an_error = 6  # how many of stderr's last lines to take, if none is marked as an error

    def __init__(self) -> None:
        self.echoes = False  # the CLI is copying the prompt, the answer or tool output to stderr
        self.answer_is_checked = False  # Turnout checks the answer against a schema, so a miss is no CLI failure
        self.exit_code_is_stale = False  # if the turn ends normally, exit code 1 does not mean that it failed
        self.may_omit_its_result = False  # if the CLI now exits with 0, its turn has ended well
        self.given_model = ""  # the chain's model, if the CLI was told to use it
        self.given_session = ""  # the id of the session that the CLI was told to begin or resume
        self.awaited: Sequence[str] = ()  # see `Draft.awaited`
        self.subagents: set[str] = set()  # those in the background whose work the agent is still owed
        self.sandbox_is_broken = False  # the attempt failed because the CLI's sandbox cannot start
        self.replies: list[Reply] = []  # subagents' too. Whoever counts them takes them out
        self.other_sessions: dict[str, None] = {}  # subagents' sessions, by the names that `Cli.session_file` takes

    def event(self, event: Document) -> Iterable[Event] | None:
        """The events in one JSON object from stdout. None if the object is not one of this CLI's events."""
        return None

    def stderr(self, line: str) -> Iterable[Event]:
        return ()

    def foresee(self, record: Document) -> None:
        """Is shown each record of the session file as soon as it is read, which may be before `session_record` is."""

    def session_record(self, record: Document) -> Iterable[Event]:
        """The events in one line that the CLI added to its session file during this attempt."""
        return ()

    def subagent_record(self, session: str, record: Document) -> None:
        """Is shown each line that one of the `other_sessions` has gained."""

    def complaint(self, message: str) -> Complaint:
        """Makes a complaint from an error that came as plain text."""
        return Complaint(message)

    def last_error(self, stderr: Sequence[str], stdout: str, *, killed: bool) -> str | None:
        """The error message with which stderr ends. None if there is none, or if the error is a tool's."""
        lines = self.without_noise(stderr)
        starts = [index for index, line in enumerate(lines) if self.is_marked_as_error(line)]
        start = starts[-1] if starts else max(len(lines) - self.lines_in_an_error, 0)
        if not lines or re.match(self.tool_error, lines[start]):
            return None
        return "\n".join(lines[start:])

    def error_on_stdout(self, stdout: str, *, failed: bool) -> bool:
        """Whether stdout, which normally holds the agent's answer, holds an error of the CLI instead."""
        return bool(re.fullmatch(self.whole_errors, stdout)) and not is_prose(stdout)

    def without_noise(self, stderr: Sequence[str]) -> list[str]:
        return [line for line in stderr if not (re.match(_NOISE, line) or re.match(self.noise, line))]

    def is_marked_as_error(self, line: str) -> bool:
        return bool(re.match(_OPENS_AN_ERROR, line) or re.match(self.opens_an_error, line))

    def tool_call(self, call_id: str, name: str, given: Document) -> ToolCall:
        action, key = self.tools.get(name, (OTHER, ""))
        return ToolCall(call_id, name, given, action, fields.text(given, key))


def usage_after(before: Usage, read: Iterable[int | None], written: Iterable[int | None], cost: float | None) -> Usage:
    """The totals after one more reply, for a CLI that reports each reply's own tokens and cost."""
    return Usage(
        fields.total(before.input_tokens, *read),
        fields.total(before.output_tokens, *written),
        before.cost_usd if cost is None else (before.cost_usd or 0) + cost,
    )


def tokens_written(usage: Document) -> int | None:
    """The output with its thinking, which Google's API counts only in the total."""
    read, written, both = (fields.whole(usage, f"{name}_tokens") for name in ("input", "output", "total"))
    return max(written or 0, both - read) if both and read else written


def is_prose(text: str) -> bool:
    return bool(re.search(_PROSE, text))


def plan(todos: Iterable[object], label: str) -> Plan:
    """Makes a plan from a CLI's to-do items. Each has a `status`, and its text under the key `label`."""
    steps = ((fields.text(each, label), fields.text(each, "status")) for each in todos)
    known = (IN_PROGRESS, COMPLETED)
    return Plan(tuple(Step(text, now if now in known else PENDING) for text, now in steps if now != "cancelled"))


def closing_error(stderr: Sequence[str], marker: str, trailer: str, stdout: str) -> int | None:
    """The index of the last line of stderr, if it starts with `marker` and is not also on stdout.

    This is for a CLI that copies the conversation to stderr, where an earlier error may only be quoted. Blank and
    indented lines at the end are skipped, as are those that match `trailer`.
    """
    last = len(stderr) - 1
    while last >= 0 and re.match(rf"{trailer}|\s*$|[ }}]", stderr[last]):
        last -= 1
    return last if last >= 0 and stderr[last].startswith(marker) and stderr[last] not in stdout else None
