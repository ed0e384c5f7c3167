"""What a job's record says about the attempts so far. No I/O."""

import os
import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path

from turnout.agents.events import COMMAND, EDIT, OTHER, READ, Event, Plan, Session, ToolCall, ToolResult
from turnout.agents.failures import FAILURES, OK
from turnout.jobs.brief import Work
from turnout.records.record import HEAD, AttemptRecord, Record, standing_changes
from turnout.records.results import Check, Outcome

_ONLY_READS = r"(cat|head|tail|grep|rg|ls|wc|sed -n|git (diff|log|show|status))\b[^;&|>`$\n]*"


def failed_check(attempts: Sequence[AttemptRecord]) -> Check | None:
    """The last check of these attempts, if it failed and was not cut short."""
    check = next((each.check for each in reversed(attempts) if each.check), None)
    return None if check is None or check.passed or (check.command and check.exit_code is None) else check


def discarded(attempts: Iterable[AttemptRecord]) -> list[str]:
    """The files and commits of these attempts that someone has thrown away."""
    return list(dict.fromkeys(name for each in attempts for name in (*each.discarded_files, *each.discarded_commits)))


def calls_that_happened(attempt: AttemptRecord, action: str) -> list[ToolCall]:
    """The calls that took effect. A call that was cut off counts too, because it may have."""
    results = [each for each in attempt.events if isinstance(each, ToolResult)]
    void = {each.id for each in results if each.denied or (each.failed and action == EDIT)}
    return [
        each for each in attempt.events if isinstance(each, ToolCall) and each.action == action and each.id not in void
    ]


def unsettled(record: Record) -> list[AttemptRecord]:
    """The attempts since the last turn that ended well. Nobody would do that turn's work again."""
    turns = pairwise(record.turns)
    return record.attempts[max((later.first for each, later in turns if each.outcome == Outcome.OK), default=0) :]


def has_run_a_command(record: Record) -> bool:
    return any(each.dropped_commands or calls_that_happened(each, COMMAND) for each in unsettled(record))


def closed_door(record: Record) -> ToolCall | None:
    """The last attempt's last call, if that was denied and the turn has changed no file."""
    calls, denied = list[ToolCall](), set()
    for event in record.attempts[-1].events:
        if isinstance(event, ToolCall):
            calls.append(event)
            denied.discard(event.id)
        elif isinstance(event, ToolResult) and event.denied:
            denied.add(event.id)
        elif isinstance(event, Plan) and calls and calls[-1].action == OTHER and calls[-1].id not in denied:
            calls.pop()  # to tick off its to-do list is not to find another way
    attempts = record.attempts_of_turn
    has_edited = any(_standing_edits(each, record.request.folder) for each in attempts)  # perhaps what git ignores
    is_idle = standing_changes(attempts) == [] and not has_edited
    return calls[-1] if calls and calls[-1].id in denied and is_idle else None


def is_worth_a_fresh_session(record: Record) -> bool:
    """After the last attempt's context overflowed. A task that fills every session and gets nowhere must not go on."""
    *earlier, last = record.attempts_of_turn
    has_worked = any(isinstance(each, ToolResult) for each in last.events)
    return bool(last.changed_files) or (has_worked and not any(each.overflowed for each in earlier))


def edited_files(attempt: AttemptRecord, folder: Path) -> list[str]:
    return [_relative(path, folder) for call in calls_that_happened(attempt, EDIT) for path in _paths(call)]


def may_have_edited(attempt: AttemptRecord, path: str) -> bool:
    """Whether one of its calls names the file, or its calls cannot all be seen."""
    calls = [each for each in attempt.events if isinstance(each, ToolCall) and each.action != READ]
    calls = [each for each in calls if not (each.action == COMMAND and re.fullmatch(_ONLY_READS, each.subject))]
    is_named = any(os.path.basename(path) in f"{each.subject} {each.input}" for each in calls)
    return is_named or bool(attempt.dropped_events) or not _shows_its_calls(attempt)


def work_of(attempt: AttemptRecord, folder: Path) -> Work:
    """The work tree cannot say who changed it, so a change is the agent's only if its events allow that."""
    commands = "\n".join(each.subject for each in calls_that_happened(attempt, COMMAND))
    changed = standing_changes([attempt])
    commits = [each for each in attempt.commits if each not in attempt.discarded_commits]
    others = [name for name in changed or () if name != HEAD]
    may_have_changed_more = not _shows_its_calls(attempt) or attempt.hides_calls or _has_unknown_effects(attempt)
    if attempt.shared_folder:  # another job was at work there too
        seen = commands + "".join(each.output for each in attempt.events if isinstance(each, ToolResult))
        others = [name for name in others if name in commands]
        commits = [each for each in commits if "commit" in commands and each[8:48].strip() in seen]
    elif not may_have_changed_more:
        others, commits = [], []
    gone = set(attempt.discarded_files)
    return Work(
        agent=attempt.name,
        ending=_ending(attempt),
        events=[each for each in attempt.events if not _edits_only(each, gone, folder)],
        files=_standing_edits(attempt, folder),
        other_files=None if changed is None and may_have_changed_more else others,
        commits=commits,
        forgotten_commands=attempt.dropped_commands,
    )


def _standing_edits(attempt: AttemptRecord, folder: Path) -> list[str]:
    return [name for name in edited_files(attempt, folder) if name not in attempt.discarded_files]


def _edits_only(event: Event, names: set[str], folder: Path) -> bool:
    if not (names and isinstance(event, ToolCall) and event.action == EDIT):
        return False
    return names.issuperset(_relative(path, folder) for path in _paths(event))


def _shows_its_calls(attempt: AttemptRecord) -> bool:
    return any(isinstance(each, Session) for each in attempt.events)


def _has_unknown_effects(attempt: AttemptRecord) -> bool:
    """A command, a subagent or an MCP tool may write anywhere."""
    calls = [each for each in attempt.events if isinstance(each, ToolCall)]
    return any(each.action == COMMAND or not each.subject for each in calls)


def _paths(call: ToolCall) -> list[str]:
    return [path for path in call.subject.split("\n") if path]


def _relative(path: str, folder: Path) -> str:
    inside = (path.removeprefix(f"{each}/") for each in (folder, os.path.realpath(folder)))
    return os.path.normpath(min(inside, key=len))


def _ending(attempt: AttemptRecord) -> str:
    if attempt.kind == OK:
        return "gave up after a call was denied" if attempt.blocked else "reported that it had finished"
    if attempt.overflowed:
        return "ran out of room in its context"
    unseen = ". A command that was running then is not shown, and its result is unknown" if attempt.hides_calls else ""
    if attempt.kind is None or attempt.cut_short:
        return f"was interrupted{unseen}"
    if attempt.kind in FAILURES:
        return f"was cut off ({FAILURES[attempt.kind].summary}){unseen if attempt.exit_code is None else ''}"
    return "stopped with an error"
