"""How long a CLI may go on retrying a transient error. No I/O.

Patience is judged only when an error arrives. Silence after an error proves nothing, because the retry may have worked,
and some CLIs print nothing while the model streams.
"""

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
