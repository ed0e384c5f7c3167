"""What an attempt is given, and what it gives back."""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from turnout.attempt.transcript import Transcript
from turnout.attempt.windows import Report
from turnout.clis.adapters import Adapter
from turnout.clis.events import Event
from turnout.clis.failures import Verdict
from turnout.clis.sessions import PastSession
from turnout.table.settings import Limits, Role

DEADLINE, INTERRUPTED = "deadline", "interrupted"


class Stop:
    """A request to stop the job, set from a signal handler or another thread. The agent is sent the same signal."""

    signal: int | None = None


def _ignore(_: object) -> None:
    pass


@dataclass(frozen=True)
class Job:
    """What stays the same from one attempt to the next."""

    project: Path
    folder: Path
    limits: Limits
    clock: Callable[[], float] = time.time
    stop: Stop = field(default_factory=Stop)
    on_progress: Callable[[str], None] = _ignore
    on_stdout: Callable[[bytes], None] = _ignore
    role: Role = field(default_factory=Role)
    # A fallback that would read no instruction file is given the one that this adapter reads.
    primary: Adapter | None = None
    has_unconfined_roles: bool = False  # some role of the policy has `permissions: full`, and so needs no sandbox
    environ: Mapping[str, str] = field(default_factory=lambda: os.environ, repr=False)  # what the agent inherits


class Hooks(NamedTuple):
    """How the caller takes part in one attempt."""

    on_tick: Callable[[Transcript], None] = _ignore
    # Called with the mark that identifies the agent's processes, and with its `PastSession.home`. `resume` needs both
    # if Turnout dies before the attempt ends.
    on_start: Callable[[str, str | None], None] = lambda mark, session_home: None
    on_event: Callable[[Event], None] = _ignore
    has_fallback: Callable[[Verdict], bool] = lambda _: True


class Ending(NamedTuple):
    """The result of one attempt."""

    verdict: Verdict
    exit_code: int | None = None  # None if the agent never started, or Turnout ended it
    answer: str = ""
    model: str = ""
    provider_answered: bool = False
    session: PastSession | None = None
    headroom: Report | None = None
    resume_failed: bool = False
    cut_short: str | None = None  # DEADLINE or INTERRUPTED, neither of which is the provider's fault
