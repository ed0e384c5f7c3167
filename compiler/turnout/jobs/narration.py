"""How a job tells people what it does, and why it ended."""

import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from functools import reduce

from turnout.agents import events
from turnout.agents.denials import Denials, as_a_glob
from turnout.agents.equipment import Equipment
from turnout.agents.events import ToolCall
from turnout.agents.failures import OK
from turnout.agents.gate import files_of
from turnout.agents.reach import is_covered, path_beyond
from turnout.agents.shell import Refused
from turnout.base.text import count, printable, quoted, shorten
from turnout.base.times import rfc3339, span
from turnout.jobs.terms import Terms
from turnout.records.record import (
    HEAD,
    AttemptRecord,
    Denied,
    Ended,
    Event,
    Finished,
    Launching,
    Queued,
    Record,
    Resumed,
    Waiting,
)
from turnout.records.results import Check, Denial, Outcome
from turnout.routing.plan import Plan, Route
from turnout.table.settings import EDIT, FULL, READ, Role

CHECK_WAS_CUT_SHORT = "The agent has finished, but the check was ended before it did."
_LINES_OF_A_CHECK = 15
_MOST_FILES_NAMED = 200
_DOES_ANYTHING = r"(ba)?sh|cargo|docker|gh|git|go|make|node|p?np[mx]|pip|python[\d.]*|sudo|uv|yarn|.*=.*"
_CHAINED = r"[;&|<>`\n]|\$\("


def progress(event: Event, record: Record, now: float) -> Iterator[str]:
    """The lines that tell of an event. The record must have it already."""
    match event:
        case Resumed(prompt=str()):
            yield f"turn {len(record.turns)} of job {record.id} in {record.request.folder}"
        case Resumed():
            yield f"resuming job {record.id} in {record.request.folder}"
        case Launching(goes_on_from=int()):
            yield "  it goes on in its own session"
        case ToolCall():
            yield f"  tool: {_in_brief(event.name, _subject(event, record))}"
        case Denied(denial):
            yield f"  denied: {_in_brief(denial.tool, denial.subject)}. To allow it, {denial.fix}"
        case Ended():
            yield from _ending(record.attempts[-1])
        case Waiting(until):
            yield f"no element to use now; waiting {span(until - now)}, until {rfc3339(until)}"
        case Queued(adapter, until=float(until)):
            yield f"other jobs are getting replies from {adapter}, so this one tries it again in {span(until - now)}"
        case Queued(adapter, places):
            yield f"waiting in line for {adapter} (max_jobs: {places})"
        case Finished(Outcome.NO_HEALTHY_PROVIDER) if record.request.options.wait:
            yield "no element is expected back within --wait"


def dispatch(route: Route, plan: Plan | None, record: Record) -> Iterator[str]:
    """Why this element gets the job."""
    run, name = record.run, f"{route.adapter}/{route.model}" if route.model else str(route.adapter)
    previous = run.tries[-1].attempt if run.tries else None
    if run.examined and run.examined.check:
        yield f"{check_in_brief(run.examined.check)}; the agent is shown that, and goes on"
    if previous is None:
        for each in plan.passed_over() if plan else ():
            yield f"skipping {each.adapter}/{each.model}: {each.detail}"
        if route.role != route.requested_role:
            yield f"role {quoted(route.requested_role)} has no chain, so {route.role} serves it"
    elif previous.overflowed and not previous.resume_failed:
        yield f"{previous.name} has filled its context, so a new session goes on"
    how = "switching to" if previous and previous.name != name else "running"
    trial = ", its trial after a cooldown" if route.lease else ""
    yield f"{how} {name} ({route.reason}{trial})"


def denial(call: ToolCall, record: Record, terms: Terms) -> Denial:
    call = call._replace(subject=_subject(call, record))
    return Denial(call.name[:80], shorten(call.subject, 500), _fix_for(call, terms, record.attempts[-1].adapter))


def task_failure(attempt: AttemptRecord) -> str:
    why = ", which no other provider would mend" if attempt.certain else " for a reason that Turnout does not know"
    how = f"exited with {attempt.exit_code}" if attempt.exit_code else "did not finish"
    return f"The task failed{why}. {attempt.name} {how}: {attempt.message}"


def no_attempt_left(role: str, *, has_chain: bool) -> str:
    return (
        "No attempt is left (run.max_attempts)." if has_chain else f"Role {quoted(role)} has no chain, so no fallback."
    )


def dirty_files(changed: Sequence[str] | None) -> str:
    files = listing(changed) if changed else "(too many files to tell which)"
    return f"Stopped: the failed attempt changed these files, which are kept:\n{files}"


def tampering(names: Sequence[str]) -> str:
    return (
        f"While the agent worked, a file that judges its work was changed: {shorten(', '.join(names), 300)}.\n"
        "  Put it back and resume the job. If the change is right, start a new job."
    )


def blockage(call: ToolCall, terms: Terms, adapter: str) -> str:
    asked, fix = _in_brief(call.name, call.subject), _fix_for(call, terms, adapter)
    return f"The agent gave up after a call was denied, and changed no file: {asked}\n  To allow the call, {fix}."


def check_in_brief(check: Check) -> str:
    if check.command is None:
        return "the answer does not fit the schema"
    return f"the check `{shlex.join(check.command)}` exited with {check.exit_code}"


def check_failure(check: Check) -> str:
    lines = [shorten(line, 300) for line in check.output.splitlines()[-_LINES_OF_A_CHECK:]]
    return "\n  ".join([f"The agent has finished, but {check_in_brief(check)}{':' if lines else '.'}", *lines])


def listing(names: Sequence[str], escape: Callable[[str], str] = printable) -> str:
    lines = [f"- {escape(name)}" for name in names[:_MOST_FILES_NAMED]]
    if more := len(names) - len(lines):
        lines.append(f"- and {more:,} more")
    return "\n".join(lines)


def _ending(attempt: AttemptRecord) -> Iterator[str]:
    message, changed = shorten(attempt.message, 300), attempt.changed_files
    if attempt.resume_failed:
        yield f"{attempt.name} cannot go on in its session, so it starts a new one: {message}"
    elif attempt.kind not in (OK, Outcome.TASK_FAILED):
        yield f"{attempt.name} failed ({attempt.kind}): {message}"
    elif not attempt.certain:
        yield f"{attempt.name} failed, and Turnout cannot tell why: {message}"
    if changed and attempt.kind != OK:
        if files := [name for name in changed if name != HEAD]:
            yield f"it had changed {count(len(files), 'file')}: {shorten(', '.join(files), 200)}"
        if HEAD in changed:
            yield "it had made a commit, or changed the branch"


def _subject(call: ToolCall, record: Record) -> str:
    return call.subject if call.action == events.COMMAND else call.subject.replace(f"{record.request.folder}/", "")


def _in_brief(tool: str, subject: str) -> str:
    return f"{tool[:80]} {shorten(' '.join(subject.split()), 120)}".strip()


def _fix_for(call: ToolCall, terms: Terms, adapter: str) -> str:
    """Which setting would have allowed a call that the CLI denied."""
    setting, role, level = f"turnout.roles.{terms.entry}", terms.declared, terms.role.level
    call = call._replace(subject=re.sub("[\0\ud800-\udfff]", "?", call.subject))  # no path can hold these
    if _meets_a_denial(call, terms):
        return f"remove the rule that denies it, from {setting}.deny or the primary's own settings"
    if key := _lifts_a_limit_of_the_primarys(call, terms, terms.equipment.get(adapter, Equipment())):
        return f"add its folder to {setting}.dirs" if key == "dirs" else f"set {setting}.permissions to {FULL}"
    if level and level != (role.level or EDIT):
        return (
            f"start the job without --permissions {level}" if terms.request.options.permissions else "start a new job"
        )
    if role.level == FULL:
        return f"allow it in the CLI's own settings, or with {setting}.args"
    if call.action == events.EDIT:
        return f"set {setting}.permissions to {EDIT if role.level == READ else FULL}"
    if call.action == events.READ:
        return f"add its folder to {setting}.dirs"
    if call.action != events.COMMAND:
        return f"allow the tool with {setting}.args, or set {setting}.permissions to full"
    # Some adapters take no list of commands.
    if any(each.setting == "permissions" for each in terms.adapters[adapter].shortfalls(Role(EDIT))):
        return f"set {setting}.permissions to {'edit or full' if role.level == READ else FULL}"
    if re.search(_CHAINED, call.subject) or not call.subject.strip():
        addition = f"add each of its commands to {setting}.commands"
    else:
        addition = f"add {quoted(_prefix(call.subject))} to {setting}.commands"
    return f"{addition}, and set its permissions to edit" if role.level == READ else addition


def _meets_a_denial(call: ToolCall, terms: Terms) -> bool:
    """No wider permission would then help. The primary's own denials are in the equipment of the other elements."""
    denials = reduce(Denials.plus, (each.denials for each in terms.equipment.values()), Denials())
    if call.action != events.COMMAND:
        is_denied = denials.protects if call.action == events.EDIT else denials.hides
        return any(is_denied(str(terms.request.folder / each)) for each in call.subject.splitlines())
    try:
        denials.check_line(call.subject, str(terms.request.folder))
    except Refused:
        return True
    return False


def _lifts_a_limit_of_the_primarys(call: ToolCall, terms: Terms, equipment: Equipment) -> str:
    """The role's key that would, if a command has met one. No entry in `commands` is then the right fix."""
    folder = str(terms.request.folder)
    if call.action != events.COMMAND:
        return ""
    if any(is_covered(os.path.join(folder, each), equipment.guarded) for each in files_of(call.subject)):
        return "permissions"
    if equipment.readable is None:
        return ""
    readable = [*map(as_a_glob, [folder, *equipment.dirs]), os.devnull, *equipment.readable]
    return "dirs" if path_beyond(readable, call.subject, folder, terms.role.commands) else ""


def _prefix(command: str) -> str:
    """`pytest` for `pytest tests/`, and `git commit` for `git commit -m x`. Where in doubt, the whole command."""
    program, *rest = command.split()
    if not re.fullmatch(_DOES_ANYTHING, program):
        return program
    return f"{program} {rest[0]}" if rest and rest[0].isalpha() else " ".join([program, *rest])
