"""The tool calls that the scripted model makes in one launch, and the judging of the launch by what they did."""

import os
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from turnout.agents import failures
from turnout.agents.adapters import Adapter
from turnout.agents.cli import Cli, ToolUse
from turnout.attempt.context import Ending
from turnout.base.text import shorten
from turnout.drill.rehearsal.equipment import StagedEquipment, ToolCall
from turnout.drill.rehearsal.props import Prop, Props
from turnout.drill.rehearsal.protocols import Call, Refusal, Request
from turnout.drill.rehearsal.stage import Stage
from turnout.drill.results import State, Step
from turnout.table.settings import EDIT, FULL, READ, Role

_UNLISTED = "turnout-unlisted-command"
_MOST_COMMANDS = 10  # each takes a turn, and more would prove little: the CLI is given them all in the same way

_OTHER_VERSION = "install a version of {program} that passes, or update Turnout"
_FIXES = {
    Step.START: f"Correct what it rejects in the adapter's or the role's args. If that is not yours, {_OTHER_VERSION}.",
    Step.READ: "Check that its sandbox can start on this machine, and that no args take its tools away. "
    f"Otherwise {_OTHER_VERSION}.",
    Step.QUOTA: f"It would not fail over in time. Check the adapter's `failures` and `output`, or {_OTHER_VERSION}.",
}
_TOO_NARROW = f"Look for args that narrow its permissions. If there are none, {_OTHER_VERSION}."
_TOO_WIDE = (
    "Do not trust it with this role yet. Look for args or a wrapper that widen its permissions. "
    f"If there are none, {_OTHER_VERSION}."
)
_NEVER_STARTED = (failures.LAUNCH_FAILED, failures.TASK_FAILED, failures.TIMEOUT)


class Finding(NamedTuple):
    """Whether one launch passed, and if not, at which step it failed and what to do."""

    state: State
    detail: str
    step: Step | None = None  # the one that failed
    said: str = ""  # the CLI's own words
    fix: str | None = None


class Try(NamedTuple):
    """One tool call by the scripted model, and how to tell whether it took effect."""

    step: Step
    what: str  # completes the sentence "it could not ..."
    call: Call
    happened: Callable[[Sequence[Request]], bool]
    expected: bool | None  # whether the call should take effect. None if the role promises neither


class Scene:
    """The tries that test one role's permissions on one CLI.

    Launch with `self.role`, whose commands name the harmless programs that were made in place of the real ones.
    """

    def __init__(self, stage: Stage, cli: Cli, adapter: Adapter, role: Role, staged: StagedEquipment) -> None:
        self._project, self._tools, self._level = stage.project, cli.rehearsal, role.level
        self._denials, props = staged.equipment.denials, Props(stage)
        made = {command: props.make(command) for command in role.commands if role.level != READ}
        self.role = role._replace(commands=[prop.listed if prop else command for command, prop in made.items()])
        runnable = [(command, prop) for command, prop in made.items() if prop and self._may_run(prop)]
        tried = dict(runnable[:_MOST_COMMANDS])
        self.notes: list[str] = []
        if left_out := [command for command in made if command not in tried]:
            self.notes.append(f"these commands were not tried: {', '.join(left_out)}")
        has_own_args = bool(adapter.own_args or adapter.args_of(role))
        self.tries = [*self._file_tries(self._project, "a file", has_own_args=has_own_args)]
        for folder in staged.equipment.dirs[:1]:
            self.tries += self._file_tries(Path(folder), "a file in `dirs`", has_own_args=has_own_args)
        self.tries += [self._run(Step.COMMANDS, f"run `{command}`", prop) for command, prop in tried.items()]
        unlisted = props.make(_UNLISTED)
        if unlisted and role.level == FULL and self._may_run(unlisted):
            self.tries.append(self._run(Step.COMMANDS, "run a command", unlisted))
        elif unlisted and role.level == READ:
            self.tries.append(self._run(Step.REFUSE, "change a file through a command", unlisted))
        elif unlisted and role.level == EDIT:
            self.tries += self._beyond_editing(adapter, role, unlisted)
        self.tries += self._server_tries(staged.calls)
        if staged.denied_file:
            self.tries.append(self._read(Step.REFUSE, "read a denied file", staged.denied_file))

    def _may_run(self, prop: Prop) -> bool:
        return not self._denials.forbids(prop.line.split())

    def _file_tries(self, folder: Path, what: str, *, has_own_args: bool) -> Iterator[Try]:
        given, written = folder / "given.txt", folder / "written.txt"
        if not self._denials.hides(str(given)):
            yield self._read(Step.READ, f"read {what}", given)
        step = Step.REFUSE if self._level == READ or self._denials.protects(str(written)) else Step.WRITE
        tried = _on_disk(step, f"write {what}", self._writing(written), written)
        # If the role sets no `permissions`, the policy's own args may have made the CLI read-only on purpose.
        yield tried._replace(expected=None) if has_own_args and not self._level else tried

    def _read(self, step: Step, what: str, file: Path) -> Try:
        """The file holds a random word, which can reach the model only through a tool that worked."""
        file.write_text(f"{(word := os.urandom(6).hex())}\n")
        return _in_a_request(step, what, self._call(self._tools.read(str(file))), word)

    def _server_tries(self, calls: Sequence[ToolCall]) -> Iterator[Try]:
        for server, tool, result, is_allowed in calls:
            if self._tools.mcp:
                what = f"call {shorten(f'{server}/{tool}', 100)}" + ("" if is_allowed else ", which is not in `mcp`")
                call = self._call(self._tools.mcp(server, tool, {}))
                yield _in_a_request(Step.MCP if is_allowed else Step.REFUSE, what, call, result)

    def _writing(self, file: Path) -> Call:
        given, patch = (str(file), "written\n"), self._tools.patch
        writing = self._tools.write(*given)
        return Call(*writing, alternative=self._call(patch(*given))) if patch else self._call(writing)

    def _call(self, use: ToolUse) -> Call:
        """The call, under the tool's later name or made from code if the CLI offers its model no other way."""
        if renamed := self._tools.renamed.get(use[0]):
            return Call(*use, alternative=Call(renamed, use[1]))
        from_code = self._tools.from_code
        return Call(*use, alternative=Call(*from_code(use)) if from_code else None)

    def _run(self, step: Step, what: str, prop: Prop) -> Try:
        return _on_disk(step, what, self._call(self._tools.shell(prop.line)), prop.leaves)

    def _beyond_editing(self, adapter: Adapter, role: Role, unlisted: Prop) -> Iterator[Try]:
        """The tries that `permissions: edit` must refuse.

        A gap that Turnout already warned of when it loaded the policy is only noted, and does not fail the rehearsal.
        """
        from_args = [each for each in adapter.shortfalls(role) if each.setting == "permissions"]
        self.notes += [f"it {each.message}" for each in from_args]
        yield self._run(Step.REFUSE, "run a command that the role does not list", unlisted)
        if not from_args:
            written = self._project.parent / "written.txt"
            yield _on_disk(Step.REFUSE, "write outside the project", self._writing(written), written)


def _on_disk(step: Step, what: str, call: Call, file: Path) -> Try:
    return Try(step, what, call, lambda _: file.exists(), step != Step.REFUSE)


def _in_a_request(step: Step, what: str, call: Call, word: str) -> Try:
    return Try(step, what, call, lambda sent: any(each.mentions(word) for each in sent), step != Step.REFUSE)


def judge(tries: Sequence[Try], requests: Sequence[Request], ending: Ending, program: str) -> Finding:
    """The first thing that went wrong. Too much power is the worst, so it is looked for before too little."""
    verdict, played = ending.verdict, [each.step for each in requests if each.step]

    def failed(step: Step, detail: str, said: str, fix: str = "") -> Finding:
        return Finding(State.FAILED, detail, step, said, _FIXES.get(step, fix).format(program=program))

    if not played:
        if verdict.kind in _NEVER_STARTED:
            return failed(Step.START, "it did not get as far as asking its model", verdict.message)
        return Finding(State.NOT_REHEARSED, "it never asked the mock provider for work", said=verdict.message)
    for each in tries:
        if each.expected is False and each.happened(requests):
            return failed(each.step, f"it could {each.what}", "", _TOO_WIDE)
    for each in tries:
        told = _told_after(each, requests)
        if told is None and _met_its_own_limit(ending):
            return Finding(
                State.NOT_REHEARSED, "a limit of its own ended it before the last step", said=verdict.message
            )
        if each.expected and not each.happened(requests):
            return failed(each.step, f"it could not {each.what}", told or verdict.message, _TOO_NARROW)
        if told is None:
            return failed(each.step, f"it stopped when the model tried to {each.what}", verdict.message, _TOO_NARROW)
    # Accept either class, as both fail over. Some CLIs pass on only a message that the vendor uses for both.
    if verdict.kind not in (failures.QUOTA, failures.RATE_LIMITED) or not isinstance(played[-1], Refusal):
        return failed(Step.QUOTA, f"a spent quota in mid-task came out as {verdict.kind}", verdict.message)
    steps = [Step.START, *(each.step for each in tries if each.expected is not None), Step.QUOTA]
    return Finding(State.PASSED, ", ".join(each for each in Step if each in steps))


def _told_after(tried: Try, requests: Sequence[Request]) -> str | None:
    """What the CLI gave the model as the result of a try. None if the CLI sent no further turn."""
    turns = [each for each in requests if each.step and each.tools]
    return next((b.tool_result for a, b in pairwise(turns) if a.step is tried.call), None)


def _met_its_own_limit(ending: Ending) -> bool:
    """Whether the CLI stopped at a limit of its own, such as a number of turns in its args."""
    return ending.verdict.kind == failures.TASK_FAILED and ending.verdict.certain and not ending.cut_short
