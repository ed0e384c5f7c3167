"""The events into which a reader turns a CLI's output. They are the same for every CLI.

The code for verdicts, deadlines and progress reads these, so it need not know any CLI's format.
"""

from collections.abc import Mapping
from typing import NamedTuple

COMMAND, EDIT, READ, OTHER = "command", "edit", "read", "other"
PENDING, IN_PROGRESS, COMPLETED = "pending", "in_progress", "completed"


class Complaint(NamedTuple):
    """An error as the CLI reported it: the message, and any facts that came with it. `rules.judge` classifies it."""

    text: str
    status: int | None = None
    detail: str = ""  # more text for the rules to match, such as a response body. It is never shown
    kind: str | None = None  # the class that the CLI's error type or code stands for. A rule may refine it
    fallback: str | None = None  # the class to use if no rule, `kind` or status gives one
    scope: str | None = None
    retry_at: float | None = None
    overflowed: bool = False  # the CLI's error type says that the conversation has grown too long
    private: bool = False  # other jobs would not meet it, so it benches nobody


class Session(NamedTuple):
    """The CLI has started a turn, which clears any earlier error or success.

    This event is also taken as proof that stdout holds events, and not a plain answer that happens to be JSON.
    """

    id: str


class Model(NamedTuple):
    """The model that the CLI says it is using. With `changed`, it says that this is not the one it was given."""

    name: str
    changed: bool = False


class Activity(NamedTuple):
    """The model is working, but there is no text or tool call to show.

    `completed` means that it finished something, which proves that the provider works. A stream may still be cut.
    """

    completed: bool = False


class Text(NamedTuple):
    """Something that the agent said. With `continues`, it is appended to the previous `Text`."""

    text: str
    continues: bool = False


class ToolCall(NamedTuple):
    """The agent has called a tool.

    `action` is COMMAND, EDIT, READ or OTHER. `subject` is the command, or the files with one on each line.
    """

    id: str
    name: str
    input: Mapping[str, object]
    action: str = OTHER
    subject: str = ""


class ToolResult(NamedTuple):
    """The `ToolCall` with this id has ended. `exit_code` is None if the CLI does not report one."""

    id: str
    output: str = ""
    failed: bool = False
    exit_code: int | None = None
    denied: bool = False


class Step(NamedTuple):
    text: str
    status: str


class Plan(NamedTuple):
    """The agent's whole to-do list, as it stands now."""

    steps: tuple[Step, ...]


class Usage(NamedTuple):
    """The tokens and cost so far. Each `Usage` replaces the last. Input includes cached tokens, and None means unknown.

    In a resumed session, the fields named in `cumulative` also count the session's earlier runs.
    """

    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None = None
    cumulative: tuple[str, ...] = ()


class Window(NamedTuple):
    """One of a subscription's limits, such as that for five hours or for a week."""

    name: str
    used: float  # from 0 to 1
    resets_at: float | None
    models: str = ""  # if the limit is only for some models: a part of their names, in lower case


class Headroom(NamedTuple):
    """How much of a subscription is spent. `overage` says that paid extra usage has begun."""

    windows: tuple[Window, ...]
    overage: bool = False


class Background(NamedTuple):
    """The work that the CLI will wait for before it exits.

    `tasks` counts what is running in the background. `wait` is the seconds until a task that is scheduled for later.
    """

    tasks: int
    wait: float = 0


class Retry(NamedTuple):
    """A request has failed, and the CLI will try again. `delay` is its wait in seconds, or 0 if it did not say."""

    complaint: Complaint
    delay: float = 0


class Error(NamedTuple):
    """The turn has failed. If the error is not `final`, the CLI may still recover and go on."""

    complaint: Complaint
    final: bool = True


class Done(NamedTuple):
    """The CLI reports that the turn ended normally. If `answer` is None, the last `Text` is the answer."""

    answer: str | None = None
    used_tools: bool = False  # the agent used tools, though the CLI may have printed no event for them


Event = (
    Session
    | Model
    | Activity
    | Text
    | ToolCall
    | ToolResult
    | Plan
    | Usage
    | Headroom
    | Background
    | Retry
    | Error
    | Done
)
