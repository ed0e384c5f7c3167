"""When a run must end."""

from turnout.attempt.context import Job
from turnout.base import awake


class Countdown:
    """A run's deadline, counted from when this is made. Times are on the clock of `awake`."""

    def __init__(self, job: Job) -> None:
        self._stop, self._ends_at = job.stop, awake.now() + job.limits.timeout_seconds
        self.seconds_waited = 0.0  # time spent in --wait, which does not count against the deadline

    @property
    def deadline(self) -> float:
        return self._ends_at + self.seconds_waited

    def must_end(self) -> bool:
        return bool(self._stop.signal) or awake.now() >= self.deadline
