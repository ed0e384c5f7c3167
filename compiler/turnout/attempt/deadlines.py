"""When to stop waiting for an agent. No I/O. docs/running.md tells users of the settings."""

from collections.abc import Callable, Iterable

from turnout.agents.events import Activity, Done, Error, Event, Retry, Session, Text, ToolCall
from turnout.agents.failures import FAILURES, LAUNCH_FAILED, OK, QUOTA, TASK_FAILED, TIMEOUT, UNREACHABLE, Verdict
from turnout.attempt.transcript import Transcript
from turnout.base.times import span
from turnout.table.settings import Limits

_DEFAULTS = Limits()
# Long enough for a CLI to refresh an expired token, or to exit by itself after its verdict.
_GRACE_SECONDS = 2.0
_LINGER_SECONDS = 30.0
_MOST_BETWEEN_LOOKS = 15.0
# No CLI needs this long to start. If its first request fails later than this, the server must have been silent.
_HUNG_REQUEST_SECONDS = 45.0


class Deadlines:
    """Follows one attempt's events, and says when the agent should be ended and with which verdict.

    Times count only the seconds in which Turnout was listening to the agent. `has_fallback` says whether another
    element could serve after a verdict.
    """

    def __init__(
        self, transcript: Transcript, limits: Limits, has_fallback: Callable[[Verdict], bool], started: float
    ) -> None:
        self._transcript, self._limits, self._has_fallback = transcript, limits, has_fallback
        self._adapter, self._cli = transcript.adapter, transcript.adapter.speaks
        self._retries_unseen = bool(self._cli and self._cli.retries_unseen)
        self._patience = Patience(limits.patience_seconds, hides_retries=self._retries_unseen)
        self._started = self.last_output = started
        self._opened_at: float | None = None
        self._ends_at: float | None = None  # set by an error, and cleared if the model answers before then
        self._stated_wait, self._left_to_retry = 0.0, False
        self.sees_traffic = True

    def note(self, events: Iterable[Event], moment: float) -> None:
        """Update the deadlines from new events. The transcript must have taken these events already."""
        transcript = self._transcript
        failed_requests: list[Retry] = []
        for event in events:
            match event:
                case Activity(completed=False):
                    self._patience.note_streaming(moment)
                case Activity() | Text() | ToolCall() | Done():
                    self._patience.renew()
                    failed_requests.clear()
                case Session():
                    self._opened_at = moment
                case Retry():
                    failed_requests.append(event)
                case Error(final=True) if transcript.failure and self._is_hopeless(transcript.failure):
                    # A CLI that has started without its guard or a server must get no time to work.
                    self._end_by(moment if transcript.failure.kind == LAUNCH_FAILED else moment + self._grace)
        for retry in failed_requests:
            self._note_failed_request(retry, moment)
        if not (transcript.warning or transcript.failure):
            self._ends_at, self._stated_wait, self._left_to_retry = None, 0, False

    def note_life(self, moment: float) -> None:
        """The agent has printed nothing, but has recorded some work. That does not keep one that should have exited."""
        if not self._has_only_to_exit:
            self.last_output = moment

    def excuse(self, moment: float) -> None:
        """The agent has been waiting for an answer from our side."""
        self._started = self.last_output = moment

    def note_unseen_reply(self) -> None:
        """A request has succeeded with no event to show for it, so the errors before and after it are not in a row."""
        self._patience.renew()

    def overdue(self, moment: float) -> Verdict | None:
        """The verdict with which to end the agent now, if any."""
        transcript = self._transcript
        if self._ends_at is not None and moment >= self._ends_at:
            return transcript.failure or transcript.warning
        due, limit, default = self._silence()
        if moment < due:
            return None
        if self._has_only_to_exit:
            return transcript.failure or Verdict(OK)
        return self._after_silence(limit, is_shortened=limit < default)

    def seconds_between_looks(self, moment: float, *, is_urgent: bool = False) -> float:
        """How often to look for traffic. A reply usually starts soon after the last output, and matters most near a
        deadline or while the CLI retries. In between, the looks are far apart: the kernel's counters miss nothing.
        """
        limits, transcript = self._limits, self._transcript
        least = min(min(limits.first_output_seconds, limits.silence_seconds, 2 * limits.patience_seconds) / 10, 1)
        if is_urgent or transcript.warning or transcript.failure:
            return least
        return min(max(min(moment - self.last_output, self._silence()[0] - moment) / 4, least), _MOST_BETWEEN_LOOKS)

    def _silence(self) -> tuple[float, float, float]:
        """When the agent will have been silent for too long, the limit that says so, and that limit's default."""
        transcript, since = self._transcript, self.last_output
        if self._has_only_to_exit:
            return since + _LINGER_SECONDS, _LINGER_SECONDS, _LINGER_SECONDS
        limit, default = self._limits.silence_seconds, _DEFAULTS.silence_seconds
        if self._awaits_first_word() and self._limits.first_output_seconds < limit:
            limit, default = self._limits.first_output_seconds, _DEFAULTS.first_output_seconds
            since = since if transcript.has_spoken else self._started
        return since + limit + self._stated_wait + transcript.background.wait, limit, default

    def _note_failed_request(self, retry: Retry, moment: float) -> None:
        warning = self._transcript.warning
        if warning is None or (warning.kind == TASK_FAILED and warning.certain and not warning.refused):
            return
        stated = warning.retry_at - warning.observed_at if warning.retry_at and warning.observed_at else 0
        self._stated_wait = max(retry.delay, stated, 0)
        is_out = self._patience.runs_out(moment, self._stated_wait, blind=self._is_blind)
        if warning.refused or (warning.fails_over and not FAILURES[warning.kind].transient):
            # One rejection may be a token that needs refreshing, or a route that the CLI can do without.
            if warning.kind == QUOTA or self._patience.errors > 1 or not (self._cli or warning.refused):
                self._end_by(moment + self._grace / min(self._patience.errors, 2))
            return
        self._left_to_retry = not self._has_fallback(warning)
        if not self._left_to_retry and (is_out or self._met_a_silent_server(warning, moment)):
            self._end_by(moment)

    def _met_a_silent_server(self, warning: Verdict, moment: float) -> bool:
        if self._opened_at is None or self._transcript.has_spoken or self._is_blind:
            return False
        waited = moment - self._opened_at
        return warning.kind in (TIMEOUT, UNREACHABLE) and waited >= max(
            _HUNG_REQUEST_SECONDS, self._limits.patience_seconds
        )

    def _is_hopeless(self, failure: Verdict) -> bool:
        """Whether to end the CLI after this failed turn. One with background work takes another, which may succeed."""
        if not failure.fails_over:
            return False
        may_recover = any(self._transcript.background) and FAILURES[failure.kind].transient
        return not may_recover or self._has_fallback(failure)

    def _after_silence(self, limit: float, *, is_shortened: bool) -> Verdict:
        transcript = self._transcript
        if transcript.warning and transcript.warning.fails_over and not self._is_blind:
            return transcript.warning
        hides_a_tool = bool(self._cli and self._cli.tools_unseen and transcript.has_spoken)
        if transcript.open_tools or any(transcript.background):
            return Verdict(TIMEOUT, message=f"a tool has not finished after {span(limit)} of silence", private=True)
        return Verdict(TIMEOUT, message=f"no answer for {span(limit)}", private=is_shortened or hides_a_tool)

    def _awaits_first_word(self) -> bool:
        transcript = self._transcript
        if self._is_blind or self._left_to_retry or any(transcript.background):
            return False
        return not transcript.has_spoken or (self._retries_unseen and transcript.awaits_model)

    @property
    def _has_only_to_exit(self) -> bool:
        return self._transcript.has_ended and not any(self._transcript.background)

    @property
    def _is_blind(self) -> bool:
        """Whether the model could be working with no sign of it in the CLI's events or its network traffic."""
        return not self._adapter.prints_events or (self._transcript.hides_its_stream and not self.sees_traffic)

    @property
    def _grace(self) -> float:
        return min(_GRACE_SECONDS, self._limits.patience_seconds)

    def _end_by(self, moment: float) -> None:
        self._ends_at = moment if self._ends_at is None else min(self._ends_at, moment)


# Some CLIs retry an empty reply many times a second, for ever.
_LEAST_COST_SECONDS = 0.5


class Patience:
    """Counts the time that a CLI has lost to errors in a row. Times are those of `Deadlines`."""

    def __init__(self, seconds: float, *, hides_retries: bool) -> None:
        self._seconds = seconds
        # How many errors it takes to predict the next. If the CLI hides its retries, each error that we see stands for
        # several requests, so two are enough.
        self._errors_in_a_pattern = 2 if hides_retries else 3
        self.renew()

    def renew(self) -> None:
        """Reset the count. A finished reply calls for this, but streaming does not, because a stream can be cut."""
        self.errors = 0
        self._spent = self._last_error = self._last_pause = 0.0
        self._streaming_since: float | None = None

    def note_streaming(self, moment: float) -> None:
        """Time spent streaming does not count against the provider."""
        if self._streaming_since is None:
            self._streaming_since = moment

    def runs_out(self, moment: float, stated_wait: float, *, blind: bool) -> bool:
        """Count one more error, and say whether to stop waiting for the CLI's retries.

        `blind` says that the model may have answered since the last error without our knowing.
        """
        pause = (moment if self._streaming_since is None else self._streaming_since) - self._last_error
        if self.errors == 0 or (blind and pause > self._seconds):
            self.renew()
            pause = 0
        else:
            self._spent += max(pause, min(_LEAST_COST_SECONDS, self._seconds / 20))
        # The CLIs either double their pauses, or keep them about even.
        next_pause = stated_wait or pause * (2 if pause > 1.5 * self._last_pause else 1.3)
        self.errors, self._last_error, self._last_pause, self._streaming_since = self.errors + 1, moment, pause, None
        if stated_wait > self._seconds:
            return True
        if self.errors >= self._errors_in_a_pattern:
            return self._spent + next_pause > self._seconds  # its next try would come too late
        return self._spent >= self._seconds and not blind
