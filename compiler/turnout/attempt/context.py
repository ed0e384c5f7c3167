"""What an attempt is given, what it yields while it runs, and what it gives back."""

import os
import time
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from signal import SIGTERM
from typing import NamedTuple

from turnout.agents.adapters import Adapter
from turnout.agents.cli import PastSession
from turnout.agents.equipment import Equipment
from turnout.agents.events import Event, Headroom
from turnout.agents.failures import QUOTA, Verdict
from turnout.agents.reader import Reply
from turnout.base.times import DAY, MINUTE
from turnout.table.settings import Role, Settings

_MOST_WINDOWS = 16
_SECONDS_BETWEEN_LOOKS = 0.25


class Report(NamedTuple):
    """The latest figure for each window, and when the last of them came."""

    headroom: Headroom
    at: float


def updated(report: Report | None, news: Headroom, now: float) -> Report:
    named = {each.name for each in news.windows}
    kept = [each for each in report.headroom.windows if each.name not in named] if report else []
    return Report(news._replace(windows=(*news.windows, *kept)[:_MOST_WINDOWS]), now)


def with_exact_reset(verdict: Verdict, report: Report | None, model: str, now: float) -> Verdict:
    """Give a quota verdict the exact reset time of the window that ran out.

    A message such as "try again at 7:50 AM" has no date, zone or seconds, but the CLI's report of the window does.
    """
    if verdict.kind != QUOTA or report is None:
        return verdict
    windows = (each for each in report.headroom.windows if each.models in model.lower())
    used = [(each.resets_at, each.used) for each in windows if each.resets_at and each.resets_at > now]
    stated = verdict.retry_at
    if any(reset == stated for reset, _ in used):
        return verdict
    spent = [reset for reset, share in used if share >= 1]
    named = [reset for reset, _ in used if stated and (reset - stated + MINUTE) % DAY < 2 * MINUTE]
    return replace(verdict, retry_at=max(spent, default=None) or min(named, default=stated))


DEADLINE, INTERRUPTED, OVER_BUDGET = "deadline", "interrupted", "over_budget"


class Stop:
    """A request to stop the job, set from a signal handler or another thread. The agent is sent the same signal.

    `is_asked` tells of another process's request, which counts as SIGTERM.
    """

    def __init__(self) -> None:
        self.is_asked: Callable[[], bool] = lambda: False
        self._signal: int | None = None
        self._next_look = 0.0

    @property
    def signal(self) -> int | None:
        if self._signal is None and time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _SECONDS_BETWEEN_LOOKS
            if self.is_asked():
                self._signal = SIGTERM
        return self._signal

    @signal.setter
    def signal(self, number: int | None) -> None:
        self._signal = number


@dataclass(frozen=True)
class Context:
    """Where an agent runs, and under which rules."""

    project: Path
    folder: Path
    settings: Settings
    role: Role = field(default_factory=Role)
    # A fallback that would read no instruction file is given the one that this adapter reads.
    primary: Adapter | None = None
    environ: Mapping[str, str] = field(default_factory=lambda: os.environ, repr=False)  # what the agent inherits
    stop: Stop = field(default_factory=Stop)
    clock: Callable[[], float] = time.time
    equipment: Equipment = field(default_factory=Equipment, repr=False)
    # For a way in that has a program to attend to. It is called at least twice a second, and says whether the agent
    # is waiting for that program, so that its silence is not held against it.
    meanwhile: Callable[[], bool] = lambda: False
    # For a job with a limit on what it spends. Once that is reached, it says how the attempt is to end.
    ceiling: "Callable[[], Ending | None] | None" = None


class Started(NamedTuple):
    """The agent is running. A resume needs both of these, if Turnout dies before the attempt ends."""

    mark: str  # what its processes carry in their environment
    session_home: str | None


class Printed(NamedTuple):
    """A piece of the agent's stdout, as it came."""

    chunk: bytes


class Notice(NamedTuple):
    """A line of progress, for people. A terminal shows one that `is_passing` only until the next."""

    text: str
    is_passing: bool = False


class Pulse(NamedTuple):
    """How the attempt stands. It comes every few seconds at least, even while the agent is silent."""

    headroom: Report | None
    has_spoken: bool
    has_progressed: bool
    is_failing: bool


class Ending(NamedTuple):
    """The result of one attempt."""

    verdict: Verdict
    exit_code: int | None = None  # None if the agent never started, or Turnout ended it
    answer: str = ""
    model: str = ""
    provider_answered: bool = False
    session: PastSession | None = None
    headroom: Report | None = None
    lost_session: str | None = None  # the id of the session that it was to resume, and could not
    cut_short: str | None = None  # DEADLINE, INTERRUPTED or OVER_BUDGET, none of which is the provider's fault
    was_crowded_out: bool = False  # by our own other jobs on the account, so this one is to wait and go on there


Sign = Event | Started | Printed | Notice | Pulse | Reply


class Running:
    """An attempt: iterate over it to run it. Afterwards it has its `ending`. Closing it early ends the agent."""

    ending: Ending

    def __init__(self, signs: Generator[Sign, None, Ending]) -> None:
        self._signs, self.close = signs, signs.close

    def __iter__(self) -> Generator[Sign, None, None]:
        self.ending = yield from self._signs

    def wait(self) -> Ending:
        for _ in self:
            pass
        return self.ending
