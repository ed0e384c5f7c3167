"""The steps of a script. Each one says how to answer a request for a reply."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

FailureKind = Literal[
    "no_key",
    "auth",
    "model_not_found",
    "rate_limit",
    "quota",
    "usage_limit",  # a subscription's window is used up, and resets in an hour
    "overloaded",
    "server_error",
    "prompt_too_long",
    "stream_cut",  # the connection drops in the middle of the text
    "stream_cut_early",  # the connection drops before any text
]


@dataclass(frozen=True)
class Tokens:
    """What a reply reports that it used. `input` includes `cached`."""

    input: int = 1000
    cached: int = 200
    output: int = 10


@dataclass(frozen=True, kw_only=True)
class _Reply:
    seconds: int = 0  # The model first thinks for this long, and streams one thought a second.
    tokens: Tokens = field(default_factory=Tokens)
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Say(_Reply):
    """Reply with text, which ends the model's turn."""

    text: str


@dataclass(frozen=True)
class Call(_Reply):
    """Call a tool by the client's own name for it, whether or not the client offered it.

    Only the Responses protocol has free-form tools, which take a string as `input`, and tools in a `namespace`.
    `alternative` is called in its place if the client offered that tool, and not this one. It may have one too.
    """

    tool: str
    input: Mapping[str, Any] | str
    text: str = ""
    namespace: str | None = None
    alternative: "Call | None" = None


@dataclass(frozen=True)
class Fail:
    """Fail `times` requests and then go on with the script. With no `times`, fail for ever."""

    kind: FailureKind
    times: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.kind not in get_args(FailureKind):
            raise ValueError(f"unknown failure {self.kind!r}: use one of {', '.join(get_args(FailureKind))}")
        _check_times(self.times)


@dataclass(frozen=True)
class Hang:
    """Accept `times` requests and never answer them. With no `times`, hang for ever."""

    times: int | None = None

    def __post_init__(self) -> None:
        _check_times(self.times)


Reply = Say | Call
Step = Say | Call | Fail | Hang


def _check_times(times: int | None) -> None:
    if times is not None and times < 1:
        raise ValueError(f"times is {times}: use 1 or more, or None for ever")
