"""Telling a crowd from an outage: a rate limit is our own doing while other jobs on the account are getting replies."""

import time
from dataclasses import replace
from math import inf

from turnout.agents import events
from turnout.agents.adapters import Adapter
from turnout.agents.failures import OK, RATE_LIMITED, Verdict
from turnout.attempt.context import Ending, Pulse, Sign, Stop
from turnout.base import awake
from turnout.base.times import HOUR, MINUTE
from turnout.health.replies import NOTHING, OPEN, REPLY, SENT, Board
from turnout.routing.health import Health
from turnout.routing.plan import Route

_SECONDS_TO_REFUSE = 3.0  # a provider that has not refused a request by then is probably working on it
_SECONDS_BETWEEN_NOTES, _FRESH_SECONDS = 1.0, 5.0
_SECONDS_BETWEEN_LOOKS = 0.2
_LONGEST_DOUBT = MINUTE  # an open request may also hang, or be refused slowly
_LONGEST_STATED_WAIT = 5 * MINUTE  # a longer one is a spent allowance, which the others are about to meet too
_LONGEST_SHUT_OUT = HOUR  # the limit may be on this job's model, or on the size of its requests


class Crowd:
    """Tells other jobs of the replies that one run's agents get, and judges that run's rate limits by theirs."""

    _board: Board

    def __init__(self, health: Health, stop: Stop) -> None:
        self._health, self._stop, self._account = health, stop, ""
        self._shut_out_since: float | None = None  # its first refusal since its last reply
        self._doubted_since: float | None = None  # its first refusal since anybody's last reply

    def join(self, route: Route, adapter: Adapter) -> None:
        """An agent is about to start."""
        if (account := self._health.account(route)) != self._account:
            self._board = Board(self._health.local.folder, self._health.fleet, account)
            self._account, self._shut_out_since, self._doubted_since = account, None, None
        self._agent, self._started = _Agent(self._board, adapter), time.monotonic()

    def hear(self, sign: Sign) -> None:
        if self._agent.hear(sign):
            self._shut_out_since = self._doubted_since = None

    def explains(self, verdict: Verdict) -> bool:
        """Whether the CLI should be left to retry."""
        return _may_be_a_crowd(verdict) and self._others_are_served() is True and not self._is_shut_out()

    def judged(self, ending: Ending) -> Ending:
        """The agent has ended. If other jobs have only just sent their requests, this waits to see how those fare."""
        verdict = ending.verdict
        self._agent.end(was_served=verdict.kind == OK)
        if not _may_be_a_crowd(verdict):
            self._shut_out_since = self._doubted_since = None
            return ending
        deadline = awake.now() + _SECONDS_TO_REFUSE + _FRESH_SECONDS / 2
        while (are_served := self._others_are_served()) is None and awake.now() < deadline and not self._stop.signal:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        if not are_served:
            return ending
        return ending._replace(verdict=replace(verdict, private=True), was_crowded_out=not self._is_shut_out())

    def _others_are_served(self) -> bool | None:
        """None if it is too early to tell. A reply from before this agent started says nothing about its refusal."""
        notes, now = self._board.of_others(), awake.now()
        lately = max(self._health.table.settings.run.patience_seconds, _FRESH_SECONDS)
        if any(each.kind == REPLY and each.age < min(lately, time.monotonic() - self._started) for each in notes):
            self._doubted_since = None
            return True
        self._doubted_since = self._doubted_since or now
        if now - self._doubted_since > _LONGEST_DOUBT:
            return False
        fresh = {each.kind for each in notes if each.age < _FRESH_SECONDS}
        return True if OPEN in fresh else None if SENT in fresh else False

    def _is_shut_out(self) -> bool:
        self._shut_out_since = self._shut_out_since or awake.now()
        return awake.now() - self._shut_out_since > _LONGEST_SHUT_OUT


def _may_be_a_crowd(verdict: Verdict) -> bool:
    stated = verdict.retry_at - verdict.observed_at if verdict.retry_at and verdict.observed_at else 0
    return verdict.kind == RATE_LIMITED and stated <= _LONGEST_STATED_WAIT


class _Agent:
    """Follows one agent's events, and notes on the board how its requests fare."""

    def __init__(self, board: Board, adapter: Adapter) -> None:
        self._board, self._hides_retries = board, bool(adapter.speaks and adapter.speaks.retries_unseen)
        self._has_opened = False  # until then it prints plain text, which may as well be a banner or an error
        self._sent_at: float | None = None  # the request that is open, or that will go out after a pause
        self._open_tools: set[str] = set()
        self._request, self._noted_at = NOTHING, dict[bytes, float]()
        self._owes_a_reply = False  # one came too soon after the last to be noted

    def hear(self, sign: Sign) -> bool:
        """Returns whether the model has completed something."""
        now = time.monotonic()
        match sign:
            case Pulse():
                self._note_request(now)
            case events.Session():
                self._has_opened, self._sent_at = True, now
            case events.Retry(delay=delay):
                self._sent_at = now + delay if delay else None
                self._note_request(now, is_refused=True)
            case events.Error() | events.Done():
                self._sent_at = None
            case events.ToolResult(id=call):
                self._open_tools.discard(call)
                self._sent_at = now
            case events.Activity() if not self._has_opened:
                self._sent_at = self._sent_at or now
            case events.Activity(completed=False):  # a stream may yet end in a refusal
                self._sent_at = min(self._sent_at or now, now)
                if now - self._sent_at >= _SECONDS_TO_REFUSE and not self._open_tools:
                    self._note(REPLY)
            case events.Activity() | events.Text() | events.ToolCall():
                if isinstance(sign, events.ToolCall):
                    self._open_tools.add(sign.id)
                self._sent_at = now
                self._note(REPLY)
                return True
        return False

    def end(self, *, was_served: bool) -> None:
        if was_served:
            self._note(REPLY)
        self._note_request(time.monotonic(), is_refused=True)

    def _note_request(self, now: float, *, is_refused: bool = False) -> None:
        is_known = not (is_refused or self._open_tools or self._hides_retries)
        seconds = now - self._sent_at if self._sent_at and is_known else -1
        kind = NOTHING if not 0 <= seconds < _LONGEST_DOUBT else SENT if seconds < _SECONDS_TO_REFUSE else OPEN
        if self._owes_a_reply:  # others may be waiting to see how the request fared
            self._note(REPLY, at_once=kind == NOTHING)
        if kind != NOTHING or self._request != NOTHING:
            self._note(kind, at_once=kind != self._request)
        self._request = kind

    def _note(self, kind: bytes, *, at_once: bool = False) -> None:
        is_due = at_once or time.monotonic() - self._noted_at.get(kind, -inf) >= _SECONDS_BETWEEN_NOTES
        if kind == REPLY:
            self._owes_a_reply = not is_due
        if is_due:
            self._board.write(kind)
            self._noted_at[kind] = time.monotonic()
