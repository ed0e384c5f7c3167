"""The `failures` rules that a policy gives an adapter. Their patterns are the user's, so each is held to a time."""

import math
import re
import time
from collections.abc import Mapping
from functools import cache
from typing import Any

from turnout.base.log import warn
from turnout.base.text import quoted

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
