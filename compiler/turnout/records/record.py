"""A job's only state, and the events that change it. No I/O.

The loop of a job adds each event to the record, and chooses its next step from the record alone.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

from turnout.agents import events
from turnout.agents.events import Session, ToolCall
from turnout.attempt.context import Ending, Notice, Printed, Started
from turnout.records.request import Options, Request, Source
from turnout.records.results import REPORTED, Attempt, Check, Denial, Outcome, RunResult, Usage, total, with_estimate
from turnout.table.settings import FROM_NARROWEST, FULL

RUNNING, WAITING = ACTIVE = ("running", "waiting")  # the states of a job that has an owner. The others are outcomes
HEAD = ".git/HEAD"  # among the changed files, it stands for a commit or a change of branch
_MOST_DENIALS = 100


class Resumed(NamedTuple):
    """Another run has taken the job over. With `may_hand_over`, it lets another agent have the unfinished work.

    With a `prompt` it begins a new turn. That is one event, so that no kill can reopen a job and lose its prompt.
    """

    options: Options
    source: Source | None
    may_hand_over: bool = False
    prompt: str | None = None

    def level_after(self, level: str | None) -> str | None:
        """The most permissions that the job has now. Only whoever gives it a new prompt can ask for more."""
        asked = self.options.permissions
        return asked if asked and self.prompt is not None else min(level, asked or FULL, key=FROM_NARROWEST.index)

    def request_after(self, request: Request) -> Request:
        prompt = request.prompt if self.prompt is None else self.prompt
        return request._replace(prompt=prompt, options=self.options.over(request.options), source=self.source)


class Launching(NamedTuple):
    """An attempt has its receipt. `goes_on_from` is the number of the attempt whose session it resumes."""

    adapter: str
    model: str | None
    receipt: str | None = None
    decision_hash: str | None = None
    goes_on_from: int | None = None
    head: str = ""  # the commit and the branch
    protected: Mapping[str, str] = {}  # the digests of the files that judge the work
    hides_calls: bool = False  # its CLI reports a call only once that has ended


class Denied(NamedTuple):
    denial: Denial


class Metered(NamedTuple):
    """All that the last attempt has used so far, with its subagents and its estimate."""

    usage: Usage


class Changed(NamedTuple):
    """What the last attempt did to the files. `changed_files` is None if there is no telling."""

    changed_files: Sequence[str] | None
    deleted: Sequence[str] = ()
    commits: Sequence[str] = ()
    shared_folder: bool = False  # another job worked there meanwhile
    tampered: Mapping[str, str] = {}  # the digests with which it left the protected files that it changed


class Ended(NamedTuple):
    """The last attempt is over. `answer` is there only if it may be stored: it is whole, and holds no secret."""

    ending: Ending
    seconds: float = 0
    answer: str | None = None


class Unshared(NamedTuple):
    """The health store could not be told of an ending, so only this run knows of it."""


class Checking(NamedTuple):
    """The role's check is running, and its processes carry this mark."""

    mark: str


class Examined(NamedTuple):
    """The answer was held to the role's schema and check. `output` is the parsed answer, if it fits a schema."""

    answer: str
    check: Check | None = None
    output: Any = None
    can_be_mended: bool = True  # by the agent
    was_cut_short: bool = False  # by the deadline or a signal


class Discarded(NamedTuple):
    """Someone has thrown away these parts of an attempt's work."""

    attempt: int
    files: Sequence[str]
    commits: Sequence[str]


class CaughtUp(NamedTuple):
    """The record knows of all that happened while no run was watching."""


class Refused(NamedTuple):
    """A dispatch started no agent: every element is down, or the receipt could not be written."""

    outcome: Outcome
    error: str
    retry_at: float | None = None


class Waiting(NamedTuple):
    until: float


class Queued(NamedTuple):
    """The job waits for one of an account's `places`, or else `until` it may try a crowded account again."""

    adapter: str
    places: int | None = None
    until: float | None = None


class Finished(NamedTuple):
    """The run is over. It is a `setback` if the work or its check was at fault, so that a resume may well fail too."""

    outcome: Outcome
    error: str | None = None
    answer: str = ""
    check: Check | None = None
    output: Any = None
    retry_at: float | None = None
    setback: bool = False


# What a job's loop yields. `Notice` and `Printed` are only passed on, and the others change the record.
Event = (
    events.Event
    | Resumed
    | Launching
    | Started
    | Denied
    | Metered
    | Changed
    | Ended
    | Unshared
    | Checking
    | Examined
    | Discarded
    | CaughtUp
    | Refused
    | Waiting
    | Queued
    | Finished
    | Notice
    | Printed
)


class Moment(NamedTuple):
    at: float
    event: events.Event


@dataclass
class AttemptRecord:
    """One launch. `kind` is its class. It is None while the attempt runs, and for good if its owner died."""

    number: int  # from 1, across resumes
    adapter: str
    model: str | None
    started_at: float = 0
    receipt: str | None = None
    decision_hash: str | None = None
    resumed: bool = False
    head: str = ""
    protected: Mapping[str, str] = field(default_factory=dict)
    hides_calls: bool = False
    mark: str | None = None

    # While it runs.
    moments: dict[int, Moment] = field(default_factory=dict)  # by their number within the job
    dropped_events: int = 0  # to stay within the job's budget
    dropped_commands: int = 0  # those of the dropped events that called a command
    denied: tuple[Denial, ...] = ()
    usage: Usage = Usage()  # noqa: RUF009 - frozen
    session_id: str | None = None
    session_home: str | None = None
    session_usage: Usage = Usage()  # noqa: RUF009 - frozen. It includes the session's earlier attempts

    # How it ended.
    kind: str | None = None
    certain: bool = True
    exit_code: int | None = None
    duration_seconds: float | None = None
    reported_model: str | None = None
    message: str = ""
    cut_short: str | None = None
    overflowed: bool = False
    resume_failed: str | None = None  # the session that could not be resumed

    # What it did to the files.
    was_compared: bool = False
    changed_files: Sequence[str] | None = None
    deleted: Sequence[str] = ()
    commits: Sequence[str] = ()
    shared_folder: bool = False
    tampered: Mapping[str, str] = field(default_factory=dict)
    discarded_files: Sequence[str] = ()
    discarded_commits: Sequence[str] = ()

    # How its work was judged.
    answer: str | None = None  # kept until it is judged, so that a resume need not ask for it again
    check_mark: str | None = None
    check: Check | None = None
    blocked: bool = False
    failed_runs: int = 0

    @property
    def events(self) -> list[events.Event]:
        return [each.event for each in self.moments.values()]

    @property
    def name(self) -> str:
        return f"{self.adapter}/{self.model}" if self.model else self.adapter

    def call(self, call_id: str) -> ToolCall | None:
        """The latest with this id, as a CLI may use an id again."""
        earlier = (each.event for each in reversed(self.moments.values()))
        return next((each for each in earlier if isinstance(each, ToolCall) and each.id == call_id), None)

    def as_result(self) -> Attempt:
        return Attempt(**{each.name: getattr(self, each.name) for each in fields(Attempt)})


class Try(NamedTuple):
    """An attempt of the present run, with all of its ending."""

    attempt: AttemptRecord
    ending: Ending
    at: float

    @property
    def counts(self) -> bool:
        """A lost session or a crowd is no fault of the element, and does not use up the job's attempts."""
        return not (self.ending.lost_session or self.ending.was_crowded_out)


@dataclass
class Run:
    """The part of a job that one process does. It dies with the process: a resume has its own limits and failures."""

    first: int = 0  # how many attempts came before it
    may_hand_over: bool = False
    is_behind: bool = False  # things may have happened that the record does not know
    tries: list[Try] = field(default_factory=list)
    health_knows: bool = True  # the health store was told of every ending
    answer: str | None = None  # of an agent that has finished, until the next one starts
    examined: Examined | None = None  # that answer
    last_check: Check | None = None
    failed_checks: int = 0
    refusal: Refused | None = None
    session_before: Usage = Usage()  # noqa: RUF009 - frozen. What the running attempt's session had already used
    is_metered: bool = False  # the running attempt is, so its CLI's totals no longer set its usage
    finished: Finished | None = None


@dataclass
class Turn:
    """One prompt, and what came of it. It takes one run, or several if it is resumed."""

    prompt: str = field(repr=False)  # for agents only, as it may hold a secret
    started_at: float
    first: int = 0  # how many attempts came before it
    pause: float = 0  # the seconds for which the job had lain idle
    shown_prompt: str = ""  # redacted and clipped

    # Its last run's result, as it may be shown.
    answer: str = ""
    error: str | None = None
    check: Check | None = None
    outcome: str | None = None  # set when the next turn begins. Until then it is the job's state


@dataclass
class Record:
    id: str
    request: Request  # as it stands now, and so with the latest turn's prompt
    project: str
    level: str | None  # the permissions that the job began with. No resume gets more
    started_at: float
    updated_at: float = 0
    state: str = RUNNING
    turns: list[Turn] = field(default_factory=list)  # there is always one
    attempts: list[AttemptRecord] = field(default_factory=list)
    last_moment: int = 0  # the highest number of any
    run: Run = field(default_factory=Run)
    changed_files: Sequence[str] | None = None  # by all its turns, as of the end of the last run

    def __post_init__(self) -> None:
        self.turns = self.turns or [Turn(self.request.prompt, self.started_at)]

    @property
    def usage(self) -> Usage:
        return total(each.usage for each in self.attempts)

    @property
    def turn(self) -> Turn:
        return self.turns[-1]

    @property
    def attempts_of_turn(self) -> list[AttemptRecord]:
        return self.attempts[self.turn.first :]

    def by_turn(self) -> list[tuple[Turn, list[AttemptRecord]]]:
        ends = [*(each.first for each in self.turns[1:]), None]
        return [(turn, self.attempts[turn.first : end]) for turn, end in zip(self.turns, ends, strict=True)]

    def add(self, event: Event, at: float = 0) -> None:
        run = self.run
        match event:
            case Resumed():
                self._resume(event, at)
            case Launching():
                self._begin_attempt(event, at)
            case Discarded(number, files, commits):
                self.attempts[number - 1].discarded_files, self.attempts[number - 1].discarded_commits = files, commits
                self.attempts[-1].answer = run.answer = None  # it may tell of work that is gone
            case CaughtUp():
                self.state, run.is_behind, run.refusal = RUNNING, False, None
            case Refused():
                run.refusal = event
            case Waiting() | Queued():
                self.state = WAITING
            case Unshared():
                run.health_knows = False
            case Finished():
                self._finish(event, at)
            case _ if not isinstance(event, Notice | Printed):
                self._add_to_attempt(self.attempts[-1], event, at)

    def result(self) -> RunResult:
        """Of the run that has just finished."""
        finished, ours = self.run.finished, self.attempts[self.run.first :]
        assert finished
        failed = standing_changes([each for each in ours if each.kind != Outcome.OK])
        return RunResult(
            outcome=str(finished.outcome),
            answer=finished.answer,
            attempts=tuple(each.as_result() for each in ours),
            error=finished.error,
            changed_files=tuple(failed or ()),
            retry_at=finished.retry_at,
            check=self.turn.check,
            output=finished.output,
            job_id=self.id,
            usage=self.usage,
            all_changed_files=None if self.changed_files is None else tuple(self.changed_files),
        )

    def _resume(self, event: Resumed, at: float) -> None:
        self.request, self.level = event.request_after(self.request), event.level_after(self.level)
        if event.prompt is not None:
            self._begin_turn(event.prompt, at)
        self.state, self.changed_files = RUNNING, None
        self.turn.answer, self.turn.error, self.turn.check = "", None, None
        answer = self.attempts[-1].answer if self.attempts else None
        self.run = Run(len(self.attempts), event.may_hand_over, bool(self.attempts), answer=answer)

    def _begin_turn(self, prompt: str, at: float) -> None:
        self.turn.outcome = Outcome.INTERRUPTED if self.state in ACTIVE else self.state
        for last in self.attempts_of_turn[-1:]:  # it may have been killed in its check
            self.turn.answer, last.answer = self.turn.answer or last.answer or "", None
        self.turns.append(Turn(prompt, at, len(self.attempts), round(max(at - self.updated_at, 0), 3)))

    def _begin_attempt(self, event: Launching, at: float) -> None:
        run, given = self.run, event._asdict()
        earlier = given.pop("goes_on_from")
        run.session_before = self.attempts[earlier - 1].session_usage if earlier else Usage()
        run.answer = run.examined = run.refusal = None
        run.is_metered = False
        given |= {"started_at": at, "resumed": bool(earlier), "session_usage": run.session_before}
        self.attempts.append(AttemptRecord(len(self.attempts) + 1, **given))

    def _add_to_attempt(self, attempt: AttemptRecord, event: Event, at: float) -> None:
        match event:
            case Started(mark, session_home):
                attempt.mark, attempt.session_home = mark, session_home
            case Denied(denial):
                if denial not in attempt.denied and len(attempt.denied) < _MOST_DENIALS:
                    attempt.denied = (*attempt.denied, denial)
            case Metered(usage):
                attempt.usage, self.run.is_metered = usage, True
            case Changed():
                vars(attempt).update(event._asdict(), was_compared=True)
            case Ended():
                self._end_attempt(attempt, event, at)
            case Checking(mark):
                attempt.check_mark = mark
            case Examined():
                self._judge(attempt, event)
            case _ if isinstance(event, events.Event):
                self.keep(self.last_moment + 1, Moment(at, event))

    def keep(self, number: int, moment: Moment) -> None:
        """Add one of the agent's events, or put it in the place of the one that has this number."""
        attempt, event = self.attempts[-1], moment.event
        attempt.moments[number], self.last_moment = moment, max(number, self.last_moment)
        if isinstance(event, Session):
            attempt.session_id = attempt.session_id or event.id[:200] or None
        elif isinstance(event, events.Usage):
            own = own_usage(event, self.run.session_before)
            attempt.usage = attempt.usage if self.run.is_metered else with_estimate(own)
            attempt.session_usage = total([self.run.session_before, own])

    def _end_attempt(self, attempt: AttemptRecord, event: Ended, at: float) -> None:
        ending, verdict = event.ending, event.ending.verdict
        attempt.kind, attempt.certain, attempt.message = verdict.kind, verdict.certain, verdict.message
        attempt.exit_code, attempt.duration_seconds = ending.exit_code, event.seconds
        attempt.reported_model, attempt.cut_short = ending.model or None, ending.cut_short
        attempt.overflowed, attempt.resume_failed = verdict.overflowed, ending.lost_session
        attempt.mark, attempt.session_home = None, ending.session.home if ending.session else None
        self.run.tries.append(Try(attempt, ending, at))
        if verdict.kind == Outcome.OK:
            self.run.answer, attempt.answer = ending.answer, event.answer

    def _judge(self, attempt: AttemptRecord, event: Examined) -> None:
        run = self.run
        run.examined, run.last_check, attempt.check, attempt.check_mark = event, event.check, event.check, None
        if event.check and not (event.check.passed or event.was_cut_short):
            run.failed_checks, attempt.answer = run.failed_checks + 1, None

    def _finish(self, event: Finished, at: float) -> None:
        self.run.finished, self.state, self.updated_at, turn = event, event.outcome, at, self.turn
        turn.answer, turn.error, turn.check = event.answer, event.error, event.check or self.run.last_check
        self.changed_files = certain_changes(self.attempts)
        for last in self.attempts_of_turn[-1:]:
            last.failed_runs += event.setback
            last.blocked |= event.outcome == Outcome.BLOCKED
            if event.outcome in (Outcome.OK, Outcome.BLOCKED):
                last.answer = None


class Effects(NamedTuple):
    """How much a job has done, and how often it was refused. `files_changed` is None if there is no telling."""

    files_changed: int | None = None
    commits: int = 0
    denials: int = 0


def effects_of(attempts: Sequence[AttemptRecord]) -> Effects:
    files = standing_changes(attempts)
    commits = {commit for each in attempts for commit in each.commits if commit not in each.discarded_commits}
    denials = sum(len(each.denied) for each in attempts)
    return Effects(None if files is None else len({*files} - {HEAD}), len(commits), denials)


def standing_changes(attempts: Sequence[AttemptRecord]) -> list[str] | None:
    """The files that these attempts changed, less those discarded since. None if that is unknown for any of them."""
    found: set[str] = set()
    for each in attempts:
        if each.changed_files is None:
            return None
        lost_its_commits = each.discarded_commits and set(each.commits) <= set(each.discarded_commits)
        found |= set(each.changed_files) - {*each.discarded_files, HEAD if lost_its_commits else ""}
    return sorted(found)


def certain_changes(attempts: Sequence[AttemptRecord]) -> list[str] | None:
    """The same, but None too if Turnout was killed during one of them, as what that one changed is only a guess."""
    return standing_changes(attempts) if all(each.kind for each in attempts) else None


def own_usage(reported: events.Usage, session_before: Usage) -> Usage:
    """An attempt's own share, where its CLI counts the whole session."""
    own = {}
    for name in REPORTED:
        value, before = getattr(reported, name), getattr(session_before, name)
        # If the total has shrunk, the CLI has started counting again, as it does after a kill.
        is_cumulative = name in reported.cumulative and value is not None and value >= (before or 0)
        own[name] = value - (before or 0) if is_cumulative else value
    return total([replace(session_before, **own)])
