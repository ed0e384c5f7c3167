"""The tool calls that the scripted model makes in one launch, and whether each should work or be refused."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from turnout.agents.adapters import Adapter
from turnout.agents.cli import Cli, ToolUse
from turnout.drill.rehearsal import result
from turnout.drill.rehearsal.props import Prop, Props
from turnout.drill.rehearsal.stage import Stage
from turnout.drill.stand_in import Call, Fail, Request, Step
from turnout.table.settings import EDIT, FULL, READ, Role

_UNLISTED = "turnout-unlisted-command"
_MOST_COMMANDS = 10  # each takes a turn, and more would prove little: the CLI is given them all in the same way


class Try(NamedTuple):
    """One tool call by the scripted model, and how to tell whether it took effect."""

    step: str
    what: str  # completes the sentence "it could not ..."
    call: Call
    happened: Callable[[Sequence[Request]], bool]
    expected: bool | None  # whether the call should take effect. None if the role promises neither


class Scene:
    """The tries that test one role's permissions on one CLI.

    Launch with `self.role`, whose commands name the harmless programs that were made in place of the real ones.
    """

    def __init__(self, stage: Stage, cli: Cli, adapter: Adapter, role: Role) -> None:
        self._project, self._tools, self._level = stage.project, cli.rehearsal, role.level
        props = Props(stage)
        made = {command: props.make(command) for command in role.commands if role.level != READ}
        self.role = role._replace(commands=[prop.listed if prop else command for command, prop in made.items()])
        tried = dict([(command, prop) for command, prop in made.items() if prop][:_MOST_COMMANDS])
        left_out = [command for command in made if command not in tried]
        self.notes = [f"these commands were not tried: {', '.join(left_out)}"] * bool(left_out)
        self.tries = [self._read(), self._write(has_own_args=bool(adapter.own_args or adapter.args_of(role)))]
        self.tries += [self._run(result.COMMANDS, f"run `{command}`", prop) for command, prop in tried.items()]
        unlisted = props.make(_UNLISTED)
        if unlisted and role.level == FULL:
            self.tries.append(self._run(result.COMMANDS, "run a command", unlisted))
        elif unlisted and role.level == READ:
            self.tries.append(self._run(result.REFUSE, "change a file through a command", unlisted))
        elif unlisted and role.level == EDIT:
            self.tries += self._beyond_editing(adapter, role, unlisted)

    @property
    def script(self) -> list[Step]:
        return [*(each.call for each in self.tries), Fail("quota")]

    def _read(self) -> Try:
        """Try to read a file. It holds a random word, which can reach the model only through a tool that worked."""
        file, word = self._project / "given.txt", os.urandom(6).hex()
        file.write_text(f"{word}\n")
        call = self._call(self._tools.read(str(file)))
        return Try(result.READ, "read a file", call, lambda sent: any(each.mentions(word) for each in sent), True)

    def _write(self, *, has_own_args: bool) -> Try:
        file = self._project / "written.txt"
        tried = _on_disk(
            result.REFUSE if self._level == READ else result.WRITE, "write a file", self._writing(file), file
        )
        # If the role sets no `permissions`, the policy's own args may have made the CLI read-only on purpose.
        return tried._replace(expected=None) if has_own_args and not self._level else tried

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

    def _run(self, step: str, what: str, prop: Prop) -> Try:
        return _on_disk(step, what, self._call(self._tools.shell(prop.line)), prop.leaves)

    def _beyond_editing(self, adapter: Adapter, role: Role, unlisted: Prop) -> Iterator[Try]:
        """The tries that `permissions: edit` must refuse.

        A gap that Turnout already warned of when it loaded the policy is only noted, and does not fail the rehearsal.
        """
        from_args = [each for each in adapter.shortfalls(role) if each.setting == "permissions"]
        self.notes += [f"it {each.message}" for each in from_args]
        yield self._run(result.REFUSE, "run a command that the role does not list", unlisted)
        if not from_args:
            written = self._project.parent / "written.txt"
            yield _on_disk(result.REFUSE, "write outside the project", self._writing(written), written)


def _on_disk(step: str, what: str, call: Call, file: Path) -> Try:
    return Try(step, what, call, lambda _: file.exists(), step != result.REFUSE)
