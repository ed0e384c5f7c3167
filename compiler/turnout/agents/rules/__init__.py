"""Decides a complaint's class of failure.

The CLI's error type and the HTTP status, here called its structure, come first. They limit which rules may match.
A CLI's own rules are in its module. Those that several CLIs share are in `vendors` and `common`.
"""

import math
import re
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from turnout.agents.events import Complaint
from turnout.agents.failures import (
    AUTH,
    FAILURES,
    LAUNCH_FAILED,
    MODEL,
    MODEL_UNAVAILABLE,
    OVERLOADED,
    QUOTA,
    RATE_LIMITED,
    TASK_FAILED,
    TIMEOUT,
    UNREACHABLE,
    Verdict,
)
from turnout.base.log import warn
from turnout.base.text import quoted

# Every pattern sees at most this much, so none can be slow on a long line.
LONGEST_MESSAGE = 2000
_LONGEST_PAGE = 200_000
_LONGEST_THROTTLE = 300

Declared = Sequence["OwnRule"]  # an adapter's own `failures`


class Rule(NamedTuple):
    """Gives the class `kind` to error messages that match `pattern`.

    `example` comes from a real message, and a test checks that this rule is the first to match it.
    """

    kind: str | None  # None leaves the failure unrecognised, though its words may look like a provider's failure
    pattern: str
    example: str
    scope: str | None = None
    private: bool = False
    decisive: bool = False  # the words can mean only one thing, so the rule outranks other rules and any status
    overflowed: bool = False
    refused: bool = False


def rules(
    kind: str | None,
    examples: Mapping[str, str],
    scope: str | None = None,
    *,
    private: bool = False,
    decisive: bool = False,
    overflowed: bool = False,
    refused: bool = False,
) -> list[Rule]:
    """Makes a rule of each pattern and its example. Case is ignored, and `~` matches a gap within one sentence."""
    gap = r"(?:(?!\. ).){0,120}?"
    return [
        Rule(kind, pattern.replace("~", gap), example, scope, private, decisive, overflowed, refused)
        for pattern, example in examples.items()
    ]


def classes(names: Mapping[str, str]) -> dict[str, str]:
    """Turns {class: "name name ..."} into {name: class}. The names are a CLI's error types or codes."""
    return {name: kind for kind, listed in names.items() for name in listed.split()}


_STATUS = r"\b(?:status(?: ?code)?|code|http(?:/[\d.]+)?|error|rejected|failed with)[\\\"':=( ]{1,5}([45]\d\d)\b"
_STATUSES = {401: AUTH, 402: QUOTA, 403: AUTH, 404: MODEL_UNAVAILABLE, 408: TIMEOUT, 429: RATE_LIMITED}
_STATUSES |= {407: UNREACHABLE, 410: MODEL_UNAVAILABLE, 413: TASK_FAILED, 499: TIMEOUT}
_REFUSING = (446, 451)  # a gateway's guardrail, and "unavailable for legal reasons"
_STATUSES |= dict.fromkeys(_REFUSING, TASK_FAILED)
_ABOUT_THE_ACCOUNT = {AUTH, MODEL_UNAVAILABLE, QUOTA}
_NOT_THE_PROVIDERS = (TASK_FAILED, LAUNCH_FAILED)
_ANY = {None, TASK_FAILED, *FAILURES}
# For a class or status that the structure gave: the classes that a rule may give instead.
_REFINEMENTS: dict[str | int | None, set[Any]] = {
    AUTH: _ABOUT_THE_ACCOUNT | {RATE_LIMITED, UNREACHABLE},
    QUOTA: _ABOUT_THE_ACCOUNT,
    RATE_LIMITED: {OVERLOADED, QUOTA, RATE_LIMITED},
    LAUNCH_FAILED: {LAUNCH_FAILED},
    TASK_FAILED: {TASK_FAILED},
    400: _ABOUT_THE_ACCOUNT | {None, TASK_FAILED},
    403: _ABOUT_THE_ACCOUNT | {RATE_LIMITED, TASK_FAILED, UNREACHABLE},
    407: set(),
    413: {RATE_LIMITED, TASK_FAILED},
    422: _ABOUT_THE_ACCOUNT | {None, TASK_FAILED},
    446: set(),
    451: {AUTH},
}
_NAMES_A_MODEL = (
    r"\b(on|for|of) (this|the|the selected) model|\bmodel[:=] ?\S|(another|different) model"
    r"|(limit|quota) (reached |exceeded )?for (model|[a-z]+-?\d)"
)


def judge(complaint: Complaint, declared: Declared, wordings: Iterable[Rule], now: float) -> Verdict:
    """The verdict on a complaint. One that nothing recognises is `task_failed`, with `certain` false."""
    from turnout.agents.rules.resets import reset_time  # imported here, as its patterns would slow routing's start

    message = " ".join(complaint.text[:LONGEST_MESSAGE].split())
    evidence = f"{message} {complaint.detail[:LONGEST_MESSAGE]} {_words_of_a_page(complaint)}".strip()
    retry_at = complaint.retry_at or reset_time(evidence, now)
    if own := declared_rule(declared, evidence):
        return Verdict(own.kind, own.scope, retry_at if own.kind in FAILURES else None, message, now)
    status = status_of(complaint)
    if status in _REFUSING:
        complaint = complaint._replace(kind=None)  # a CLI that does not know the status has guessed its type
    possible = _possible(complaint.kind, status)
    is_open = complaint.kind not in _NOT_THE_PROVIDERS
    candidates = (each for each in wordings if each.kind in possible or each.private or (each.decisive and is_open))
    rule = matching_rule(candidates, evidence)
    kind = rule.kind if rule else complaint.kind or by_status(status) or complaint.fallback
    if kind is None and complaint.fallback in _NOT_THE_PROVIDERS:
        kind = complaint.fallback
    if kind is None:
        return Verdict(TASK_FAILED, message=message, observed_at=now, certain=False)
    if kind == TASK_FAILED:
        overflowed = rule.overflowed if rule else complaint.overflowed or status == 413
        refused = status in _REFUSING or bool(rule and rule.refused)
        return Verdict(TASK_FAILED, message=message, observed_at=now, overflowed=overflowed, refused=refused)
    scope = complaint.scope or (rule.scope if rule else None)
    if kind == QUOTA:
        scope = scope or (MODEL if re.search(_NAMES_A_MODEL, evidence, re.I) else None)
        if retry_at and retry_at - now <= _LONGEST_THROTTLE and re.search(r"retry (in|after) \d", evidence, re.I):
            retry_at = None  # a provider may say "retry in 5s" even when a daily quota is spent
    return Verdict(kind, scope, retry_at, message, now, private=complaint.private or bool(rule and rule.private))


def _words_of_a_page(complaint: Complaint) -> str:
    """What a proxy's HTML page says. Its styles often fill all that the rules see of a message."""
    page = f"{complaint.text[:_LONGEST_PAGE]} {complaint.detail[:_LONGEST_PAGE]}"
    if not re.search("<html", page, re.I):
        return ""
    words = re.sub(r"(?is)<(style|script)\b.*?(</\1>|\Z)|<[^<>]*>", " ", page)
    return " ".join(words.split())[:LONGEST_MESSAGE]


def matching_rule(wordings: Iterable[Rule], text: str) -> Rule | None:
    text = text.replace("’", "'")
    in_order = sorted(wordings, key=lambda rule: not rule.decisive)
    return next((rule for rule in in_order if re.search(rule.pattern, text, re.I)), None)


def declared_rule(declared: Declared, text: str) -> "OwnRule | None":
    return next((rule for rule in declared if rule.start_in(text) is not None), None)


def by_status(status: int | None) -> str | None:
    return OVERLOADED if status and 500 <= status < 600 else _STATUSES.get(status or 0)


def _possible(kind: str | None, status: int | None) -> set[Any]:
    if kind is None and status is None:
        return _ANY
    by_structure = kind if kind and kind != by_status(status) else status
    if by_structure in _REFINEMENTS and kind != TASK_FAILED:
        return _REFINEMENTS[by_structure]
    # The CLI has talked to a server, so it did start.
    return _REFINEMENTS.get(kind or by_status(status), _ANY - {LAUNCH_FAILED})


def status_of(complaint: Complaint) -> int | None:
    words = f"{complaint.text[:LONGEST_MESSAGE]} {complaint.detail[:LONGEST_MESSAGE]}"
    match = re.search(_STATUS, words, re.I) or re.match(r"([45]\d\d) [A-Z{]", words)
    return complaint.status or (int(match[1]) if match else None)


# A rule may take this long in all, and a little more for each text. So a long output does not use it up.
_ALLOWED_SECONDS, _SECONDS_FOR_A_TEXT = 0.5, 0.0005
_MOST_REPEATS = 200_000


class OwnRule:
    """One rule, for one stream of texts. Once it has run out of time, it matches nothing."""

    def __init__(self, definition: Mapping[str, Any]) -> None:
        self.kind: str = definition["class"]
        self.scope: str | None = definition.get("scope")
        self._pattern: str = definition["match"]
        self._seconds_left = _ALLOWED_SECONDS

    def start_in(self, text: str) -> int | None:
        """Where the rule first matches, or None."""
        if self._seconds_left <= 0 or (compiled := _compiled(self._pattern)) is None:
            return None
        started = time.thread_time()
        try:
            match = compiled.search(text, timeout=_ALLOWED_SECONDS)
            spent = time.thread_time() - started
        except (TimeoutError, MemoryError):
            match, spent = None, math.inf
        self._seconds_left = min(self._seconds_left + _SECONDS_FOR_A_TEXT, _ALLOWED_SECONDS) - spent
        if self._seconds_left <= 0:
            _warn_once(self._pattern)
        return match.start() if match else None


@cache
def _compiled(pattern: str) -> Any:
    import regex  # unlike `re`, it can stop a search. Imported here, as few adapters have rules

    # `regex` writes each counted repeat out, and that has no time limit.
    counts = [(closing, int(count)) for closing, count in re.findall(r"(\)?)\{(\d{1,10})", pattern)]
    of_groups = math.prod(max(count, 1) for closing, count in counts if closing)
    try:
        if of_groups * max((count for closing, count in counts if not closing), default=1) <= _MOST_REPEATS:
            return regex.compile(pattern, regex.IGNORECASE)
    except (regex.error, RecursionError, OverflowError):
        pass
    _warn_once(pattern)
    return None


@cache
def _warn_once(pattern: str) -> None:
    warn(f"the failures rule {quoted(pattern)} takes too long to match, so it is skipped. Simplify its pattern")
