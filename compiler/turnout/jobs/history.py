"""What a job's record says about the attempts so far. No I/O."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from turnout.clis.events import COMMAND, EDIT, OTHER, READ, Event, Plan, Session, ToolCall, ToolResult
from turnout.clis.failures import FAILURES, OK
from turnout.jobs.brief import Work
from turnout.jobs.changes import HEAD
from turnout.records.record import AttemptRecord, JobRecord
from turnout.records.results import Check

_ONLY_READS = r"(cat|head|tail|grep|rg|ls|wc|sed -n|git (diff|log|show|status))\b[^;&|>`$\n]*"


def changed_files(attempts: Iterable[AttemptRecord]) -> list[str] | None:
    """The files that these attempts changed. None if that is unknown for any of them."""
    lists = list(map(_standing_changes, attempts))
    return None if None in lists else sorted({name for names in lists for name in names or ()})


def _standing_changes(attempt: AttemptRecord) -> list[str] | None:
    """Without those that someone has discarded since."""
    changed, gone = attempt.facts.get("changed_files"), set(attempt.facts.get("discarded_files", ()))
    if attempt.facts.get("discarded_commits") and not _standing_commits(attempt):
        gone.add(HEAD)
    return changed and [name for name in changed if name not in gone]


def _standing_commits(attempt: AttemptRecord) -> list[str]:
    gone = attempt.facts.get("discarded_commits", ())
    return [each for each in attempt.facts.get("commits", ()) if each not in gone]


def discarded(attempts: Iterable[AttemptRecord]) -> list[str]:
    """The files and commits of these attempts that someone has thrown away."""
    lists = (each.facts.get(name, ()) for each in attempts for name in ("discarded_files", "discarded_commits"))
    return list(dict.fromkeys(name for names in lists for name in names))


def all_changed_files(record: JobRecord) -> list[str] | None:
    """None if Turnout was killed during an attempt, because what that one changed is only a guess."""
    return None if any(each.kind is None for each in record.attempts) else changed_files(record.attempts)


def failed_check(record: JobRecord) -> Check | None:
    """The last check, if it failed and was not cut short."""
    facts = next((each.facts for each in reversed(record.attempts) if each.facts.get("check")), None)
    if facts is None or (stored := facts["check"])["passed"] or _was_cut_off(stored):
        return None
    command = tuple(stored["command"]) if stored["command"] else None
    return Check(command, False, stored["exit_code"], stored["output"])


def unchecked_answer(record: JobRecord) -> str | None:
    """The agent's answer, if it had finished and the job was stopped before its check had a result."""
    facts = record.attempts[-1].facts if record.attempts else {}
    check = facts.get("check")
    has_failed = check and not check["passed"] and not _was_cut_off(check)
    return None if has_failed else facts.get("answer")


def _was_cut_off(check: Mapping[str, Any]) -> bool:
    return bool(check["command"]) and check["exit_code"] is None


def calls_that_happened(attempt: AttemptRecord, action: str) -> list[ToolCall]:
    """The calls that took effect. A call that was cut off counts too, because it may have."""
    results = [each for each in attempt.events if isinstance(each, ToolResult)]
    void = {each.id for each in results if each.denied or (each.failed and action == EDIT)}
    return [
        each for each in attempt.events if isinstance(each, ToolCall) and each.action == action and each.id not in void
    ]


def has_run_a_command(record: JobRecord) -> bool:
    return any(each.dropped_commands or calls_that_happened(each, COMMAND) for each in record.attempts)


def closed_door(record: JobRecord) -> ToolCall | None:
    """The last attempt's last call, if that was denied and the job has changed no file."""
    calls, denied = list[ToolCall](), set()
    for event in record.attempts[-1].events:
        if isinstance(event, ToolCall):
            calls.append(event)
            denied.discard(event.id)
        elif isinstance(event, ToolResult) and event.denied:
            denied.add(event.id)
        elif isinstance(event, Plan) and calls and calls[-1].action == OTHER and calls[-1].id not in denied:
            calls.pop()  # to tick off its to-do list is not to find another way
    has_edited = any(_standing_edits(each, record.folder) for each in record.attempts)  # perhaps what git ignores
    is_idle = changed_files(record.attempts) == [] and not has_edited
    return calls[-1] if calls and calls[-1].id in denied and is_idle else None


def is_worth_a_fresh_session(record: JobRecord) -> bool:
    """After the last attempt's context overflowed. A task that fills every session and gets nowhere must not go on."""
    *earlier, last = record.attempts
    has_worked = any(isinstance(each, ToolResult) for each in last.events)
    return bool(last.facts.get("changed_files")) or (has_worked and not any("overflowed" in a.facts for a in earlier))


def edited_files(attempt: AttemptRecord, folder: str) -> list[str]:
    return [_relative(path, folder) for call in calls_that_happened(attempt, EDIT) for path in _paths(call)]


def may_have_edited(attempt: AttemptRecord, path: str) -> bool:
    """Whether one of its calls names the file, or its calls cannot all be seen."""
    calls = [each for each in attempt.events if isinstance(each, ToolCall) and each.action != READ]
    calls = [each for each in calls if not (each.action == COMMAND and re.fullmatch(_ONLY_READS, each.subject))]
    is_named = any(os.path.basename(path) in f"{each.subject} {each.input}" for each in calls)
    return is_named or bool(attempt.dropped_events) or not _shows_its_calls(attempt)


def work_of(attempt: AttemptRecord, folder: str) -> Work:
    """The work tree cannot say who changed it, so a change is the agent's only if its events allow that."""
    facts, commands = attempt.facts, "\n".join(each.subject for each in calls_that_happened(attempt, COMMAND))
    changed, commits = _standing_changes(attempt), _standing_commits(attempt)
    others = [name for name in changed or () if name != HEAD]
    may_have_changed_more = not _shows_its_calls(attempt) or facts.get("hides_calls") or _has_unknown_effects(attempt)
    if facts.get("shared_folder"):  # another job was at work there too
        seen = commands + "".join(each.output for each in attempt.events if isinstance(each, ToolResult))
        others = [name for name in others if name in commands]
        commits = [each for each in commits if "commit" in commands and each[8:48].strip() in seen]
    elif not may_have_changed_more:
        others, commits = [], []
    gone = set(facts.get("discarded_files", ()))
    return Work(
        agent=f"{attempt.adapter}/{attempt.model}" if attempt.model else attempt.adapter,
        ending=_ending(attempt),
        events=[each for each in attempt.events if not _edits_only(each, gone, folder)],
        files=_standing_edits(attempt, folder),
        other_files=None if changed is None and may_have_changed_more else others,
        commits=commits,
        forgotten_commands=attempt.dropped_commands,
    )


def _standing_edits(attempt: AttemptRecord, folder: str) -> list[str]:
    return [name for name in edited_files(attempt, folder) if name not in attempt.facts.get("discarded_files", ())]


def _edits_only(event: Event, names: set[str], folder: str) -> bool:
    if not (names and isinstance(event, ToolCall) and event.action == EDIT):
        return False
    return names.issuperset(_relative(path, folder) for path in _paths(event))


def _shows_its_calls(attempt: AttemptRecord) -> bool:
    return any(isinstance(each, Session) for each in attempt.events)


def _has_unknown_effects(attempt: AttemptRecord) -> bool:
    """A command, a subagent or an MCP tool may write anywhere."""
    calls = [each for each in attempt.events if isinstance(each, ToolCall)]
    return any(each.action == COMMAND or not each.subject for each in calls)


def _paths(call: ToolCall) -> Sequence[str]:
    return [path for path in call.subject.split("\n") if path]


def _relative(path: str, folder: str) -> str:
    inside = (path.removeprefix(f"{each}/") for each in (folder, os.path.realpath(folder)))
    return os.path.normpath(min(inside, key=len))


def _ending(attempt: AttemptRecord) -> str:
    facts: Mapping[str, Any] = attempt.facts
    if attempt.kind == OK:
        return "gave up after a call was denied" if facts.get("blocked") else "reported that it had finished"
    if facts.get("overflowed"):
        return "ran out of room in its context"
    unseen = ". A command that was running then is not shown, and its result is unknown" * bool(
        facts.get("hides_calls")
    )
    if attempt.kind is None or facts.get("cut_short"):
        return f"was interrupted{unseen}"
    if attempt.kind in FAILURES:
        return f"was cut off ({FAILURES[attempt.kind].summary}){unseen * (attempt.exit_code is None)}"
    return "stopped with an error"
