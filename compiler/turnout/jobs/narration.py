"""How a run tells people what it does, and why it ended. No I/O."""

import shlex
from collections.abc import Iterator, Sequence

from turnout.attempt.context import Ending
from turnout.base.text import count, quoted, shorten
from turnout.clis.events import ToolCall
from turnout.clis.failures import OK
from turnout.jobs.changes import HEAD
from turnout.records.results import Check
from turnout.routing.plan import Plan
from turnout.routing.route import Route

_LINES_OF_A_CHECK = 15


def name_of(route: Route) -> str:
    return f"{route.adapter}/{route.model}" if route.model else str(route.adapter)


def start(route: Route, plan: Plan | None, previous: Route | None) -> Iterator[str]:
    if previous is None:
        for each in plan.passed_over() if plan else ():
            yield f"skipping {each.adapter}/{each.model}: {each.detail}"
        if route.role != route.requested_role:
            yield f"role {quoted(route.requested_role)} has no chain, so {route.role} serves it"
    how = "switching to" if previous and name_of(previous) != name_of(route) else "running"
    trial = ", its trial after a cooldown" if route.lease else ""
    yield f"{how} {name_of(route)} ({route.reason}{trial})"


def end(route: Route, ending: Ending, changed: Sequence[str] | None) -> Iterator[str]:
    verdict, message = ending.verdict, shorten(ending.verdict.message, 300)
    if ending.resume_failed:
        yield f"{name_of(route)} cannot go on in its session, so it starts a new one: {message}"
    elif verdict.fails_over:
        yield f"{name_of(route)} failed ({verdict.kind}): {message}"
    elif not verdict.certain:
        yield f"{name_of(route)} failed, and Turnout cannot tell why: {message}"
    if changed and verdict.kind != OK:
        if files := [name for name in changed if name != HEAD]:
            yield f"it had changed {count(len(files), 'file')}: {shorten(', '.join(files), 200)}"
        if HEAD in changed:
            yield "it had made a commit, or changed the branch"


def task_failure(route: Route, ending: Ending) -> str:
    why = (
        ", which no other provider would mend" if ending.verdict.certain else " for a reason that Turnout does not know"
    )
    how = f"exited with {ending.exit_code}" if ending.exit_code else "did not finish"
    return f"The task failed{why}. {name_of(route)} {how}: {ending.verdict.message}"


def tampering(names: Sequence[str]) -> str:
    return (
        f"While the agent worked, a file that judges its work was changed: {shorten(', '.join(names), 300)}.\n"
        "  Put it back and resume the job. If the change is right, start a new job."
    )


def blockage(call: ToolCall, fix: str) -> str:
    asked = shorten(" ".join(f"{call.name} {call.subject}".split()), 200)
    return f"The agent gave up after a call was denied, and changed no file: {asked}\n  To allow the call, {fix}."


def check_in_brief(check: Check) -> str:
    if check.command is None:
        return "the answer does not fit the schema"
    return f"the check `{shlex.join(check.command)}` exited with {check.exit_code}"


def check_failure(check: Check) -> str:
    lines = [shorten(line, 300) for line in check.output.splitlines()[-_LINES_OF_A_CHECK:]]
    return "\n  ".join([f"The agent has finished, but {check_in_brief(check)}{':' if lines else '.'}", *lines])
